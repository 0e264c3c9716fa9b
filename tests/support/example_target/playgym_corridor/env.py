"""The game, its environment, a reading kind and a check."""

from contextlib import nullcontext
from pathlib import Path

import numpy as np

from playgym.devices.target import Target
from playgym.diagnosis import Check
from playgym.envs.profile import load_profile
from playgym.envs.profile.env import ProfileEnv
from playgym.envs.profile.readings import Reading
from playgym.vision.frame import Frame

SIZE = 16


class CorridorGame(Target):
    """Receives keys and produces frames. A real target would drive a process or a device."""

    held = ()
    gate = ""  # input is never refused
    column = 0

    def launch(self, seed):
        self.column, self.held = 0, ()
        return 0

    def send(self, controls):
        self.held = controls.held

    def advance_frames(self, frame_count):
        velocity = ("right" in self.held) - ("left" in self.held)
        self.column = min(max(self.column + velocity * frame_count, 0), SIZE - 1)
        return 0

    def capture_frame(self):
        pixels = np.zeros((SIZE, SIZE, 3), np.uint8)
        pixels[:, self.column] = 255
        return nullcontext(Frame(pixels, owns_pixels=True))


class CorridorEnv(ProfileEnv):
    """Takes its actions, readings, rewards and ends from corridor.toml."""

    metadata = ProfileEnv.metadata | {"playgym_policies": "corridor"}  # selects the TargetSpec

    def __init__(self, render_mode=None):
        super().__init__(
            load_profile(Path(__file__).with_name("corridor.toml")),
            CorridorGame(),
            frame_size=(SIZE, SIZE),
            realtime=False,
            render_mode=render_mode,
        )


class ColumnReading(Reading):
    """The index of the brightest column in the box."""

    def create_reader(self, context, box_size):
        return lambda rgb: float(rgb.sum(axis=(0, 2)).argmax())


READING_KINDS = {"corridor_column": ColumnReading}


def run_checks(env):
    """Return the checks of `playgym doctor corridor`."""
    return [Check("corridor", "ready", f"{SIZE} columns")]

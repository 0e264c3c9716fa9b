"""Inspect a profile's readings on a screenshot or a live game."""

import os
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from playgym.agents.episode_runner import Env, is_attached, make_env, play
from playgym.agents.file_bundle import FileBundle
from playgym.envs.profile import Profile, load_profile
from playgym.envs.profile.conditions import Readings, ReadingValue
from playgym.envs.profile.env import ProfileEnv
from playgym.envs.profile.reading_extractor import ReadingExtractor
from playgym.errors import TargetLostError, UsageError
from playgym.filesystem import validate_output
from playgym.policies.factory import get_default_policy_name, make_policy
from playgym.replays.reading_recomputation import read_screenshot
from playgym.safety import explain
from playgym.tools.doctor import find_private_game
from playgym.vision.colour import mask_colour
from playgym.vision.frame import Box, Frame, Pixels
from playgym.vision.templates import read_image
from playgym.wrappers.episode_loop import EpisodeLoop, EpisodeResult

_MAX_SAMPLE_FRAMES = 12


@dataclass(slots=True)
class CalibrationImage:
    """A frame with a profile's readings and their boxes."""

    rgb: Pixels
    readings: Readings
    boxes: dict[str, Box]

    @classmethod
    def from_frame(
        cls, rgb: Pixels, profile: Profile | None, readings: Readings | None = None
    ) -> "CalibrationImage":
        """Scale the profile's boxes to `rgb`, and extract the readings if `readings` is None."""
        if profile is None:
            return cls(rgb, {}, {})
        frame = Frame(rgb)
        extractor = ReadingExtractor(profile, frame.size)
        if readings is None:
            readings = extractor.read(extractor.crop_regions(frame))
        return cls(rgb, readings, extractor.boxes)


@dataclass(slots=True)
class CalibrationStats:
    """Statistics that are collected while a policy plays.

    Attributes:
        on_frame: Called with every frame.
        sample_frames: Evenly spaced frames of the first episode, by step.
        value_changes: Each reading's values, without consecutive duplicates.
        unreadable_counts: The number of frames on which each reading was unreadable.
        episodes: The episode results.
        window_size: The size of a launched game's window.
        fps: The game's frame rate, as measured in lockstep.
    """

    on_frame: Callable[[Pixels], None] | None = None
    sample_frames: dict[int, Pixels] = field(default_factory=dict)
    value_changes: dict[str, list[ReadingValue]] = field(default_factory=dict)
    unreadable_counts: Counter[str] = field(default_factory=Counter)
    episodes: list[EpisodeResult] = field(default_factory=list)
    window_size: tuple[int, int] | None = None
    fps: float | None = None
    _stride: int = 1

    def add_frame(self, env: Env, result: EpisodeResult) -> None:
        """Update the statistics with the environment's current frame."""
        if result.error:
            return  # there is no new frame
        if self.on_frame:
            self.on_frame(np.asarray(env.render()))
        for name, value in result.readings.items():
            self.unreadable_counts[name] += value is None
            if (
                value is not None
                and [value] != (values := self.value_changes.setdefault(name, []))[-1:]
            ):
                values.append(value)
        if not self.episodes and result.steps % self._stride == 0:
            self.sample_frames[result.steps] = np.asarray(env.render())
            if len(self.sample_frames) > _MAX_SAMPLE_FRAMES:  # the episode length is unknown
                self._stride *= 2
                self.sample_frames = {
                    step: frame
                    for step, frame in self.sample_frames.items()
                    if step % self._stride == 0
                }


def crop_image(rgb: Pixels, box: Box) -> Pixels:
    """Return the region `box`, in pixels, of `rgb`."""
    height, width = rgb.shape[:2]
    if not (0 <= box.x0 < box.x1 <= width and 0 <= box.y0 < box.y1 <= height):
        raise UsageError(
            f"{list(box)} is not a box on the {width}x{height} frame",
            hint="Give left, top, right and bottom in pixels.",
        )
    return Frame(rgb).crop(box)


def validate_outputs(
    env_name: str | None,
    image: Path | None,
    *,
    views: Sequence[Path | None],
    crops: Sequence[Path | None],
) -> dict[Path, Path]:
    """Check the PNG files to write, and return the resolved path of each.

    No output may be `image` or another output. Only `crops` may replace a profile's files.
    """
    profile_files: list[Path] = []
    if env_name and os.path.isfile(os.path.expanduser(env_name)):  # noqa: PTH111, PTH113 never raise
        profile_path = load_profile(env_name).path
        profile_files = [
            profile_path.parent / name for name in FileBundle.from_path(profile_path).contents
        ]
    output_paths: dict[Path, Path] = {}
    for paths, inputs in ((views, profile_files), (crops, [])):
        for path in filter(None, paths):
            protected = [*inputs, *output_paths.values(), *([image] if image else [])]
            output_paths[path] = validate_output(
                path, [".png"], protected=protected, allow_missing_parent=True
            )
    return output_paths


def inspect_screenshot(path: Path, profile: Profile | None) -> CalibrationImage:
    """Load an image file and extract the readings of `profile`."""
    rgb = read_screenshot(path, profile) if profile else read_image(path)[..., :3].copy()
    return CalibrationImage.from_frame(rgb, profile)


def inspect_live_game(
    env_name: str,
    policy_name: str | None,
    stats: CalibrationStats,
    *,
    steps: int,
    seed: int,
    run_reset_script: bool,
    on_message: Callable[[str], None],
    **arguments: Any,
) -> CalibrationImage:
    """Start the game, play up to `steps` steps, and read the last frame.

    If `stats.on_frame` is set, further episodes are played until `steps` is reached.
    A game on the user's desktop gets no input and is observed until its window is visible;
    `on_message` receives the reason while it is not.
    """
    with closing(make_env(env_name, render_mode="rgb_array", **arguments)) as env:
        base_env = env.unwrapped
        if not isinstance(base_env, ProfileEnv):
            raise UsageError(f"{base_env} has no profile", hint="Pass a profile's name or path.")
        if is_attached(env):
            return _inspect_attached_game(env_name, stats, steps, on_message, arguments)
        policy = make_policy(policy_name or get_default_policy_name(env), env)
        if not run_reset_script:
            base_env.skip_reset_script()
        while not stats.episodes or (stats.on_frame and steps):
            episode_seed = seed + len(stats.episodes)
            result = play(
                env, policy, seed=episode_seed, max_steps=steps, watch=partial(stats.add_frame, env)
            )
            stats.episodes.append(result)
            if result.error:  # e.g. a random policy selected "Quit"; its frames are still valid
                on_message(result.error)
            steps = max(steps - max(result.steps, 1), 0)
        image = CalibrationImage.from_frame(
            np.asarray(env.render()), base_env.profile, result.readings
        )
        if private_game := find_private_game(env):
            with suppress(TargetLostError):  # some games exit when the episode ends
                stats.window_size, stats.fps = private_game.measure_size_and_fps()
        return image


def _inspect_attached_game(
    env_name: str,
    stats: CalibrationStats,
    steps: int,
    on_message: Callable[[str], None],
    arguments: dict[str, Any],
) -> CalibrationImage:
    arguments = {**arguments, "render_mode": "rgb_array", "control": "dry-run"}
    with closing(make_env(env_name, **arguments)) as env:
        loop, reported_views = EpisodeLoop(env), {""}
        loop.reset()
        while True:
            stats.add_frame(env, loop.result)
            if (view := loop.info["view"]) not in reported_views:
                reported_views.add(view)
                on_message(explain(view))
            if loop.result.steps >= steps and view not in ("covered", "minimised", "off_screen"):
                profile = env.get_wrapper_attr("profile")
                return CalibrationImage.from_frame(
                    np.asarray(env.render()), profile, loop.result.readings
                )
            loop.step(env.action_space.sample() * 0)
            if loop.result.error:
                raise TargetLostError(loop.result.error)


def find_dominant_colours(rgb: Pixels, tolerance: int) -> list[tuple[list[int], float]]:
    """Return the five most frequent colours, each with its pixel fraction within `tolerance`."""
    remaining, colours = rgb.reshape(-1, 3), list[tuple[list[int], float]]()
    while len(remaining) and len(colours) < 5:
        _, first_indices, counts = np.unique(
            remaining @ (65536, 256, 1), return_index=True, return_counts=True
        )
        colour = remaining[first_indices[counts.argmax()]].tolist()
        mask = mask_colour(remaining[None], colour, tolerance)[0] > 0
        colours.append((colour, float(mask.sum() * 3 / rgb.size)))
        remaining = remaining[~mask]
    return colours

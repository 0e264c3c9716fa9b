"""Envs on an Arena game that is already running."""

from unittest import mock

from playgym.envs.arena.env import _InProcessTarget
from playgym.envs.icey.env import IceyEnv


class RunningArena(_InProcessTarget):
    """A target that attaches without a restart, like a desktop game, and logs each key press."""

    def __init__(self, game, size):
        super().__init__(size)
        self.game, self.presses = game, []

    def launch(self, seed):
        return None

    def send(self, controls):
        delivered_keys = () if self.gate else controls.held
        self.presses += [key for key in delivered_keys if key not in self.held]
        self.held = delivered_keys


def make_icey_env(game, size=(480, 270), **arguments):
    """Return Icey-v0 attached to `game` instead of ICEY's window."""
    with mock.patch(
        "playgym.envs.icey.env.create_attached_game", return_value=RunningArena(game, size)
    ):
        return IceyEnv(**{"step_hz": 15, **arguments})

"""A scripted policy that plays the practice game from pixels."""

import math
from collections.abc import Mapping
from typing import Any

from playgym.devices.android.practice.apps import BALL_COLOUR
from playgym.envs.android.env import AndroidEnv
from playgym.envs.profile.fields import to_pixel_box
from playgym.policies.base import Outcome, Policy
from playgym.vision.colour import compute_median_position, mask_colour

_COLOUR_TOLERANCE = 50
_POSITION_TOLERANCE = 0.05
_TAP_TIMEOUT_STEPS = 5


class PopPolicy(Policy):
    """Taps the ball, then waits for it to move, since a real device has input latency."""

    def __init__(self, env: AndroidEnv) -> None:
        self._actions, task = env.actions, env.profile
        self._image_box = to_pixel_box(task.observation.box, task.size, task.size)
        self._screen_size = task.size
        self.reset()

    def reset(self, seed: int | None = None) -> None:
        """Clear the episode state."""
        self._last_tap = (-1.0, -1.0)
        self._tap_count = self._steps_since_tap = self._steps_without_ball = 0
        self._is_finger_down = False

    def inform(self, observation: Any, info: Mapping[str, Any]) -> None:
        """Set `outcome` once the round is over or the ball has stayed undetected."""
        self._steps_without_ball = (
            0 if self._find_ball(observation) else self._steps_without_ball + 1
        )
        if info.get("end") == "round_over" or self._steps_without_ball > 4 * _TAP_TIMEOUT_STEPS:
            self.outcome = Outcome.COMPLETED if self._tap_count else Outcome.FAILED

    def _find_ball(self, observation: Any) -> tuple[float, float] | None:
        mask = mask_colour(observation["image"], BALL_COLOUR, _COLOUR_TOLERANCE)
        x, y = compute_median_position(mask, 0), compute_median_position(mask, 1)
        if x is None or y is None:
            return None
        (left, top, _, _), (width, height) = self._image_box, self._image_box.size
        return (left + x * width) / self._screen_size[0], (top + y * height) / self._screen_size[1]

    def account(self) -> str:
        """Return a summary with the tap count."""
        return f"tapped the ball {self._tap_count} times" if self._tap_count else "saw no ball"

    def __call__(self, observation: Any) -> Any:
        """Return a touch on the ball, or the idle action."""
        ball = self._find_ball(observation)
        lifting, self._is_finger_down = self._is_finger_down, False
        self._steps_since_tap += 1
        if lifting or ball is None:
            self.reason = "lift the finger" if lifting else "no ball"
        elif (
            math.dist(ball, self._last_tap) < _POSITION_TOLERANCE
            and self._steps_since_tap < _TAP_TIMEOUT_STEPS
        ):
            self.reason = "the last tap has not shown yet"
        else:
            self.reason, self._last_tap, self._steps_since_tap = "tap the ball", ball, 0
            self._tap_count += 1
            self._is_finger_down = bool(self._actions.finger_count)
            return self._actions.encode_touch(ball)
        return self._actions.idle_action

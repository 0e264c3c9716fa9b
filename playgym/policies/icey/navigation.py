"""Navigation between fights, and recovery when the path is blocked."""

from random import Random
from typing import Literal

from playgym.policies.icey.combat import OPPOSITE_SIDE, Focus, Plan, sample_weighted
from playgym.policies.icey.state_estimator import StateEstimator

Preset = Literal["advance", "explore", "fight"]

MAX_STUCK_LEVEL = 9
_MOVE_DURATIONS_MS = {"advance": 700, "explore": 1100}
_MOVE_WEIGHTS = {
    "advance": {"move": 5, "light": 3, "heavy": 1, "jump": 1, "chase": 1},
    "explore": {"move": 4, "light": 2, "heavy": 1, "jump": 2, "dash": 1},
}
_BLOCKED_S = 1.6  # seconds of walking; the camera lags behind the player
_UNBLOCKED_S = 5.0  # seconds of walking; longer than the return from the last recovery move
_EXPLORE_TURN_INTERVAL = 14
_MAX_CONFIRMS, _CONFIRM_WINDOW_S = 3, 60.0


class NavigationPlanner:
    """Chooses plans outside fights.

    Attributes:
        stuck_level: Increases with each recovery attempt, and decreases while the path is free.
    """

    def __init__(self, state: StateEstimator, random: Random) -> None:
        self._state, self._random = state, random
        self._heading = "right"
        self._blocked_s = self._unblocked_s = 0.0
        self.stuck_level = self._decision_count = self._confirm_count = 0

    def record_walk(self, duration_s: float) -> None:
        """Accumulate walking time. Without a scene change, it counts as blocked time."""
        self._blocked_s = (
            self._blocked_s + duration_s if self._state.get_time_since("new scene") else 0.0
        )
        self._unblocked_s += duration_s

    def choose_plan(self, preset: Preset, focus: Focus) -> Plan:
        """Return the plan of the first matching rule."""
        state, readings = self._state, self._state.readings
        if preset == "fight":
            turn = "" if focus == "auto" else f"move:{focus}:60 "
            return Plan(f"{turn}j wait:400", "holding this ground until enemies come", "hit")
        if state.get_time_since("new scene") < 0.5:
            self._blocked_s = 0.0
        at_prompt = readings["prompt_s"] is not None and self._blocked_s >= _BLOCKED_S / 2
        if at_prompt and self._try_reserve_confirm():
            self._blocked_s = 0.0
            return Plan("confirm wait:400", "blocked at a prompt: confirming")
        if self._blocked_s >= _BLOCKED_S:
            return self._plan_recovery()
        if self.stuck_level and self._unblocked_s > _UNBLOCKED_S:
            self.stuck_level -= 1
        if readings["chest_x"] is not None and (
            state.try_trigger("chest", 20) or state.get_time_since("chest") < 5
        ):
            side = "right" if readings["chest_x"] > 0.5 else "left"
            return Plan(f"move:{side}:300 j", f"a chest to the {side}")
        if readings["enemy_arrow"] and focus == "auto":
            side = "right" if readings["enemy_arrow"] > 0 else "left"
            return Plan(f"move:{side}:460", f"the enemy arrow points {side}")
        return self._plan_random_move(preset, focus)

    def _plan_random_move(self, preset: Preset, focus: Focus) -> Plan:
        self._decision_count += 1
        guide, reason = self._state.readings["guide_arrow"], str(preset)
        if focus != "auto":
            self._heading = focus
        elif guide and preset == "advance":
            self._heading = "right" if guide > 0 else "left"
            reason = "advance, as the guide arrow points"
        elif preset == "explore" and self._decision_count % _EXPLORE_TURN_INTERVAL == 0:
            self._heading = OPPOSITE_SIDE[self._heading]
        side, move = self._heading, sample_weighted(self._random, _MOVE_WEIGHTS[preset])
        items = {
            "move": f"move:{side}:{_MOVE_DURATIONS_MS[preset]}",
            "jump": f"jump_{side} move:{side}:300",
            "chase": f"chase:{side}",
            "dash": f"dash:{side}",
        }.get(move, move)
        return Plan(items, f"{reason}: {items}")

    def _try_reserve_confirm(self) -> bool:
        """Allow one `confirm` per blockage, and at most `_MAX_CONFIRMS` per time window."""
        get_time_since = self._state.get_time_since
        if get_time_since("confirm") < max(get_time_since("new scene"), 3):
            return False
        if self._state.try_trigger("confirms counted", _CONFIRM_WINDOW_S):
            self._confirm_count = 0
        self._confirm_count += 1
        self._state.record_event("confirm")
        return self._confirm_count <= _MAX_CONFIRMS

    def _plan_recovery(self) -> Plan:
        if self._state.try_trigger("halt", 1.2):
            return Plan("wait:400", "blocked: standing still, so that a prompt can show")
        ahead, behind = self._heading, OPPOSITE_SIDE[self._heading]
        recovery_moves = (
            (f"move:{behind}:420 move:{ahead}:700", "stepping back"),
            (f"jump_{ahead} move:{ahead}:700 dash", "jumping, and dashing in case it is a fence"),
            (f"k|w+o move:{ahead}:700", "jumping with an upward dash"),
            (f"move:{behind}:1600", "trying the other way"),
        )
        items, description = recovery_moves[self.stuck_level % len(recovery_moves)]
        self.stuck_level += 1
        self._unblocked_s = 0.0
        return Plan(items, f"stuck {self.stuck_level}: {description}")

"""The reflex policy for ICEY and Arena."""

import math
from collections import defaultdict
from collections.abc import Mapping
from functools import cache
from random import Random
from typing import Any

from playgym.envs.icey.base import TAP_SPACING_S
from playgym.envs.profile import Profile
from playgym.policies.base import Decision, NumericReadings, Outcome, Reflex
from playgym.policies.icey.combat import OPPOSITE_SIDE, CombatPlanner, Focus, Plan, Style
from playgym.policies.icey.combo_parser import (
    COMBO_ACTIONS,
    ActionScheduler,
    ComboParser,
    TimedAction,
)
from playgym.policies.icey.navigation import MAX_STUCK_LEVEL, NavigationPlanner, Preset
from playgym.policies.icey.state_estimator import StateEstimator
from playgym.vision.frame import Pixels

_END_OUTCOMES = {"cleared": Outcome.COMPLETED, "time_limit": Outcome.TIMEOUT}
_MENU_RETRY_S, _MAX_MENU_ATTEMPTS = 1.5, 3
_EXECUTE_TIMEOUT_S, _SUBTITLE_TIMEOUT_S, _NO_HUD_TIMEOUT_S = 1.5, 12, 10
_FREEZE_TIMEOUT_S, _REFUSAL_TIMEOUT_S = 5, 2


class ScheduledReflex(Reflex):
    """A reflex that schedules timed actions by game time, and ends with an outcome.

    Attributes:
        elapsed_s: Game time from the start of the run to its next step.
        outcome_reason: The explanation of `outcome`.
    """

    actions = COMBO_ACTIONS

    def __init__(self, profile: Profile, tap_spacing_s: float = TAP_SPACING_S) -> None:
        self._parser = ComboParser(profile, tap_spacing_s)
        self._step_s = profile.step.frames / profile.step.fps
        super().__init__(profile)

    def reset(self, seed: int | None = None) -> None:
        """Reset the per-episode state."""
        self._scheduler = ActionScheduler(self._step_s)
        self.elapsed_s = self._last_accepted_s = 0.0
        self._start_time_s: float | None = None
        self.outcome, self.outcome_reason = None, ""

    def inform(self, observation: Any, info: Mapping[str, Any]) -> None:
        """Update `elapsed_s`, and set the outcome if the episode ended or input is refused."""
        if self._start_time_s is None:
            self._start_time_s = info["game_time_s"] - self.elapsed_s
        self.elapsed_s = info["game_time_s"] - self._start_time_s
        gate = info["gate"]
        if gate in ("", "dry_run"):
            self._last_accepted_s = self.elapsed_s
        if end := info["end"]:
            self._set_outcome(_END_OUTCOMES.get(end, Outcome.FAILED), f"the episode ended: {end}")
        elif gate == "takeover" or self.elapsed_s - self._last_accepted_s > _REFUSAL_TIMEOUT_S:
            self._set_outcome(Outcome.ABORTED, f"input is refused: {gate}")

    def stop(self) -> None:
        """End the run now, as aborted."""
        self._set_outcome(Outcome.ABORTED, "asked to stop")

    def _set_outcome(self, outcome: Outcome, reason: str) -> None:
        if self.outcome is None:
            self.outcome, self.outcome_reason = outcome, reason

    def _get_next_action(self) -> str:
        action = self._scheduler.get_next_action(self.elapsed_s)
        self.elapsed_s += self._step_s  # an estimate, which `inform` overwrites
        return action


class IceyReflex(ScheduledReflex):
    """In order of priority: closes menus, executes, fights by tier, and navigates.

    Attributes:
        preset: The behaviour outside fights.
        focus: The side to attack and walk toward. Like `style`, it can change at any step.
        style: Overrides the combat tier, unless it is "auto".
        duration_s: The time limit of the run, in game seconds.
        until_safe: Whether the run ends once a fight has started and ended.
    """

    readings = (
        *("hud", "hp", "shield", "hurt", "hit", "boss", "barrier", "fight", "enemy_arrow"),
        *("execute", "execute_x", "upgrade", "paused", "prompt_s", "subtitle_s"),
        *("guide_arrow", "chest_x"),
    )
    preset: Preset = "advance"
    focus: Focus = "auto"
    style: Style = "auto"
    duration_s = math.inf
    until_safe = False

    def reset(self, seed: int | None = None) -> None:
        """Reset the per-episode state."""
        super().reset()
        self._state, random = StateEstimator(), Random(seed)
        self._combat = CombatPlanner(self._state, random, self._parser.tap_spacing_s)
        self._navigation = NavigationPlanner(self._state, random)
        self._parse_cached = cache(self._parse_items)
        self._plan, self._facing = Plan("", ""), "right"
        self._plan_context: tuple[object, ...] = ()
        self._statistics: dict[str, float] = defaultdict(float)

    def _parse_items(self, items: str) -> list[TimedAction]:
        return [action for item in items.split() for action in self._parser.parse_item(item)]

    def inform(self, observation: Any, info: Mapping[str, Any]) -> None:
        """Set the outcome once the run is over."""
        super().inform(observation, info)
        state, readings = self._state, self._state.readings
        if not readings:
            return
        if (
            state.get_time_since("change") > _FREEZE_TIMEOUT_S
            and state.get_time_since("key") < 1
            and readings["hp"] is not None
        ):
            self._set_outcome(
                Outcome.FAILED, f"the picture has not changed for {_FREEZE_TIMEOUT_S} s"
            )
        elif state.get_time_since("no menu") > _MENU_RETRY_S * _MAX_MENU_ATTEMPTS:
            self._set_outcome(Outcome.PARTIAL, "Esc does not close this menu")
        elif state.get_time_since("hud") > _NO_HUD_TIMEOUT_S:
            self._set_outcome(Outcome.PARTIAL, "an unknown screen, on which nothing was pressed")
        elif (readings["subtitle_s"] or 0) >= _SUBTITLE_TIMEOUT_S and not state.is_fighting:
            self._set_outcome(
                Outcome.PARTIAL, "one subtitle stays: if it is a question, answer yes or no"
            )
        elif self._navigation.stuck_level >= MAX_STUCK_LEVEL:
            self._set_outcome(Outcome.PARTIAL, "stuck: nothing on the ladder led on")
        elif self.until_safe and state.fight_count and not state.is_fighting:
            self._set_outcome(Outcome.COMPLETED, "the fight is over")
        elif self.elapsed_s >= self.duration_s:
            self._set_outcome(*self._get_time_limit_outcome())

    def _get_time_limit_outcome(self) -> tuple[Outcome, str]:
        state = self._state
        if self.until_safe:
            return Outcome.TIMEOUT, "still fighting" if state.is_fighting else "no fight came"
        if (state.min_boss_hp or 0) > 0.95 and not state.emptied_bar_count:
            return Outcome.PARTIAL, "the boss's bar did not go down"
        if state.get_time_since("hud") > 1:
            return Outcome.PARTIAL, "time ran out on an unknown screen"
        return Outcome.COMPLETED, f"played for {self.duration_s:g} s"

    def account(self) -> str:
        """Return the outcome's reason and the run's statistics."""
        state = self._state
        counts = {
            "fights": state.fight_count,
            "boss bars emptied": state.emptied_bar_count,
            **self._statistics,
        }
        parts = [self.outcome_reason, f"HP {state.hp:.0%}, shield {state.shield:.0%}"]
        parts += [f"{label}: {round(count, 1):g}" for label, count in counts.items() if count]
        if state.min_boss_hp is not None:
            parts.append(f"boss down to {state.min_boss_hp:.0%}")
        return "; ".join(filter(None, parts))

    def decide(self, image: Pixels, readings: NumericReadings) -> Decision:
        """Return the plan's next action. Replan if it is finished, obsolete or for another mode."""
        state = self._state
        state.update(image, readings, self.elapsed_s)
        mode = self._get_mode()
        context = (mode, self.preset, self.focus, self.style)
        stale = context != self._plan_context or self._combat.is_obsolete(self._plan)
        if stale or not self._scheduler.is_busy(self.elapsed_s):
            self._plan_context, self._plan = context, self._choose_plan(mode)
            self._scheduler.start(self._parse_cached(self._plan.items))
            state.record_event("plan")
        action = self._get_next_action()
        if action != "noop":
            state.record_event("key")
        if (side := action.rpartition("_")[2]) in OPPOSITE_SIDE:
            self._facing = side
            self._navigation.record_walk(self._step_s)
        if state.is_fighting:
            self._statistics[f"seconds in the {self._combat.get_tier(self.style)} tier"] += (
                self._step_s
            )
        return action, self._plan.reason

    def _get_mode(self) -> str:
        state, readings = self._state, self._state.readings
        if readings["paused"] or readings["upgrade"]:
            return "menu"
        if readings["hp"] is None:
            return "unknown"
        if readings["execute"] and state.get_time_since("no keycap") < _EXECUTE_TIMEOUT_S:
            return "execute"
        if state.is_fighting:
            return "fight"
        return "roam" if readings["subtitle_s"] is None else "subtitle"

    def _choose_plan(self, mode: str) -> Plan:
        state = self._state
        if mode == "fight":
            return self._combat.choose_plan(self._facing, self.focus, self.style)
        if mode == "roam":
            return self._navigation.choose_plan(self.preset, self.focus)
        if mode == "execute":
            is_new_prompt = state.get_time_since("execute") > state.get_time_since("no keycap")
            self._statistics["executes"] += is_new_prompt
            state.record_event("execute")
            return Plan("execute", "an execute prompt shows")
        if mode == "menu" and state.try_trigger("escape", _MENU_RETRY_S):
            self._statistics["menus closed"] += 1
            return Plan("back", "a menu is open: closing it")
        if mode == "subtitle" and 0.1 < (state.readings["subtitle_s"] or 0) < 3:
            due = state.try_trigger("confirm", 0.8)
            return Plan("confirm" if due else "wait:40", "a subtitle shows: skipping it")
        wait_reasons = {
            "menu": "a menu is open",
            "unknown": "no HUD",
            "subtitle": "a subtitle shows",
        }
        return Plan("wait:40", f"{wait_reasons[mode]}: pressing nothing")

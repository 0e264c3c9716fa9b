"""A wrapper that exposes combos as discrete actions."""

import operator
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any, SupportsFloat

import gymnasium as gym
from gymnasium import spaces

from playgym.errors import UsageError
from playgym.policies.icey.combat import COMBO_WEIGHTS
from playgym.policies.icey.combo_parser import ActionScheduler, ComboParser, TimedAction
from playgym.policies.icey.goals import get_combo_timing

_MAX_COMBOS = 256


class Combos(gym.Wrapper[Any, Any, Any, Any], gym.utils.RecordConstructorArgs):
    """Adds one action per combo to ICEY or Arena, and plays sequences.

    Each `step` is one env step, so the caller observes every frame and can interrupt a combo.
    A combo continues while the action is `noop` or the same combo; any other action replaces it.
    `info["combo"]` is the name of the combo in progress, or "".

    Args:
        env: An env with ICEY's actions.
        combos: The combos to add, in sequence notation. Defaults to the reflex's 23 combos.

    Attributes:
        action_names: The env's action names, followed by `combos`.
    """

    def __init__(
        self, env: gym.Env[Any, Any], combos: Sequence[str] = tuple(COMBO_WEIGHTS)
    ) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, combos=combos)
        super().__init__(env)
        if (
            not isinstance(combos, Collection)
            or isinstance(combos, str)
            or len(combos) > _MAX_COMBOS
        ):
            raise UsageError(
                f"combos must be a list of at most {_MAX_COMBOS} strings, got {combos!r:.80}."
            )
        profile, tap_spacing_s = get_combo_timing(env)
        self._parser = ComboParser(profile, tap_spacing_s)
        self._scheduler = ActionScheduler(profile.step.frames / profile.step.fps)
        self._action_indices = {name: index for index, name in enumerate(profile.actions)}
        self._combos: list[list[TimedAction]] = []
        for combo in combos:
            timed_actions, parse_errors = self._parser.parse_sequence(combo)
            if parse_errors:
                raise UsageError(f"combos: {parse_errors[0]}.")
            self._combos.append(timed_actions)
        self.action_names = [*profile.actions, *combos]
        self.action_space = spaces.Discrete(len(self.action_names))
        self._active_combo, self._game_time_s = "", 0.0

    def queue(self, items: str | Sequence[str]) -> list[str]:
        """Schedule up to 12 `items` for the next `noop` steps. Return skipped items' errors."""
        timed_actions, parse_errors = self._parser.parse_sequence(items)
        self._scheduler.start(timed_actions)
        self._active_combo = "sequence" if timed_actions else ""
        return parse_errors

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Cancel any combo, and start an episode."""
        observation, info = self.env.reset(seed=seed, options=options)
        self._active_combo, self._game_time_s = "", info["game_time_s"]
        return observation, {**info, "combo": ""}

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        """Take one env step, with the next action of the combo in progress if there is one."""
        index = -1
        with suppress(TypeError):
            index = operator.index(action)
        if not 0 <= index < len(self.action_names):
            raise UsageError(
                f"action must be in {self.action_space}, got {action!r}", hint="See action_names."
            )
        if (name := self.action_names[index]) not in ("noop", self._active_combo):
            combo_index = index - len(self._action_indices)
            self._active_combo = name if combo_index >= 0 else ""
            self._scheduler.start(self._combos[combo_index] if combo_index >= 0 else ())
        if self._active_combo:
            index = self._action_indices[self._scheduler.get_next_action(self._game_time_s)]
        observation, reward, terminated, truncated, info = self.env.step(index)
        self._game_time_s = info["game_time_s"]
        # Cancel the combo if the gate rejects input, so that its remainder is not sent late.
        if info["gate"] not in ("", "dry_run") or not self._scheduler.is_busy(self._game_time_s):
            self._active_combo = ""
        return observation, reward, terminated, truncated, {**info, "combo": self._active_combo}

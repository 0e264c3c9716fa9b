"""Parse combo notation and sequences, and schedule them as one action per step."""

import re
import unicodedata
from collections import deque
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import NamedTuple

from playgym.envs.icey.base import TAP_S, TAP_SPACING_S, get_min_tap_frames
from playgym.envs.profile import Profile
from playgym.errors import UsageError, format_unknown_name

MAX_ITEMS = 12
_MAX_ITEM_LENGTH = 64
_HOLD_RANGE_MS = (40, 5000)
_LONG_PRESS_S, _AFTER_CHORD_S, _BETWEEN_ITEMS_S, _BETWEEN_CONFIRMS_S = 0.9, 0.12, 0.09, 0.3

_DIRECTIONS = {"w": "up", "s": "down", "a": "left", "d": "right"}
_LETTER_ACTIONS = _DIRECTIONS | {
    **{"j": "light", "i": "heavy", "l": "execute", "u": "wave", "o": "dash", "k": "jump"},
    **{"8": "whirlwind", "9": "rush", "q": "yes", "e": "no"},
}
_LONG_PRESSES = _DIRECTIONS | {"j": "overload", "i": "lunge"}
_CHORDS = {
    **{"wj": "launch", "sj": "dive", "aj": "light_left", "dj": "light_right"},
    **{"ak": "jump_left", "dk": "jump_right", "wo": "dash_up", "si": "heavy_down"},
}
_SYNONYMS = {"attack": "light", "interact": "confirm", "pause": "back"}
_HOLD_DURATIONS_S = {"overload": 1.2, "lunge": _LONG_PRESS_S, "noop": 0.26}
# For `verb:direction:ms`: the default hold in ms, and the action that is tapped afterwards.
_DIRECTIONAL_COMMANDS = {"move": (500, None), "dash": (180, "dash"), "chase": (260, "wave")}
_ITEM_PATTERN = re.compile(r"[^\s,\uff0c\u3001]+")  # includes the two CJK commas
_PHASE_PATTERN = re.compile(r"(?:([wsad])\+)?([jiluokwsad89qe]+)(_?)")

COMBO_ACTIONS = (
    *_LETTER_ACTIONS.values(),
    *_CHORDS.values(),
    *_HOLD_DURATIONS_S,
    "confirm",
    "back",
)


class TimedAction(NamedTuple):
    """An action and the duration for which it repeats, which is at least one step."""

    action: str
    duration_s: float


class ComboParser:
    """Parses combos and sequences for one profile's actions and step duration."""

    def __init__(self, profile: Profile, tap_spacing_s: float = TAP_SPACING_S) -> None:
        if missing := [name for name in COMBO_ACTIONS if name not in profile.actions]:
            raise UsageError(
                f"Combos need the actions {', '.join(missing)}.",
                hint=f"Add them to {profile.path}.",
            )
        self._actions, self.tap_spacing_s = profile.actions, tap_spacing_s
        self._step_s = profile.step.frames / profile.step.fps
        self._min_tap_s = get_min_tap_frames(profile) / profile.step.fps

    def parse_sequence(self, items: str | Sequence[str]) -> tuple[list[TimedAction], list[str]]:
        """Return the timed actions of up to 12 items, and an error for each skipped item.

        If `items` is a string, it is split at commas and whitespace.
        """
        if isinstance(items, str):
            items = [item[0] for item in islice(_ITEM_PATTERN.finditer(items), MAX_ITEMS + 1)]
        if not isinstance(items, Sequence) or not 1 <= len(items) <= MAX_ITEMS:
            raise UsageError(f"A sequence must be a string or a list of 1 to {MAX_ITEMS} items.")
        actions: list[TimedAction] = []
        skipped = []
        for item in items:
            try:
                item_actions = self.parse_item(item)
            except UsageError as error:
                skipped.append(f"{str(item)[:_MAX_ITEM_LENGTH]!r}: {error}")
            else:
                actions += (
                    [TimedAction("noop", _BETWEEN_ITEMS_S), *item_actions]
                    if actions
                    else item_actions
                )
        return actions, skipped

    def parse_item(self, item: str) -> list[TimedAction]:
        """Return the timed actions of a combo, an action name or a form like `move:left:400`."""
        if not isinstance(item, str) or len(item) > _MAX_ITEM_LENGTH:
            raise UsageError(f"an item must be a string of at most {_MAX_ITEM_LENGTH} characters")
        text = "".join(unicodedata.normalize("NFKC", item).lower().split())
        verb, *arguments = text.split(":")
        if verb in _DIRECTIONAL_COMMANDS and (arguments or verb != "dash"):
            return self._parse_directional(verb, *_pad_arguments(arguments, 2))
        if verb == "wait":
            return [TimedAction("noop", _parse_duration_s(_pad_arguments(arguments, 1)[0], 260))]
        if verb == "menu":
            return self._parse_menu(*_pad_arguments(arguments, 1))
        if (name := _SYNONYMS.get(text, text)) in self._actions:
            held_s = 0.5 if name in _DIRECTIONS.values() else _HOLD_DURATIONS_S.get(name)
            return self._build_hold(name, held_s) if held_s else self._build_tap(name)
        return [action for phase in text.split("|") for action in self._parse_phase(phase)]

    def _parse_phase(self, phase: str) -> list[TimedAction]:
        if not (parts := _PHASE_PATTERN.fullmatch(phase)):
            raise UsageError(
                f"not an action, move|dash|chase:DIRECTION:MS, menu:ITEM, wait:MS or a combo "
                f"of {' '.join(_LETTER_ACTIONS)} such as jjji, w+j, k|jjj|o or j_"
            )
        held, letters, long_press = parts.groups()
        actions: list[TimedAction] = []
        for letter in letters[: -1 if long_press else None]:
            if not held:
                actions += self._build_tap(_LETTER_ACTIONS[letter])
            elif chord := _CHORDS.get(held + letter):
                actions += self._build_tap(chord, gap_action=_DIRECTIONS[held])
            elif held in "ad":  # the character keeps facing that way
                actions += [
                    TimedAction(_DIRECTIONS[held], TAP_S),
                    *self._build_tap(_LETTER_ACTIONS[letter]),
                ]
            else:
                raise UsageError(
                    format_unknown_name("chord", f"{held}+{letter}", map("+".join, _CHORDS))
                )
        if held:
            actions.append(TimedAction(_DIRECTIONS[held], _AFTER_CHORD_S))
        if long_press:
            if letters[-1] not in _LONG_PRESSES:
                raise UsageError(f"only {' '.join(_LONG_PRESSES)} can be held with '_'")
            actions += self._build_hold(_LONG_PRESSES[letters[-1]], _LONG_PRESS_S)
        return actions

    def _parse_directional(self, command: str, direction: str, ms: str) -> list[TimedAction]:
        default_ms, next_action = _DIRECTIONAL_COMMANDS[command]
        if (direction := direction or "right") not in _DIRECTIONS.values():
            raise UsageError(format_unknown_name("direction", direction, _DIRECTIONS.values()))
        actions = [TimedAction(direction, _parse_duration_s(ms, default_ms))]
        next_action = "dash_up" if (next_action, direction) == ("dash", "up") else next_action
        return actions + self._build_tap(next_action) if next_action else actions

    def _parse_menu(self, entry: str) -> list[TimedAction]:
        if entry == "resume":
            return [
                *self._build_tap("confirm"),
                TimedAction("noop", _BETWEEN_CONFIRMS_S),
                *self._build_tap("confirm"),
            ]
        if entry == "back":
            return self._build_tap("back")
        if entry == "exit":
            raise UsageError("that would quit the game, which playgym never does")
        raise UsageError(format_unknown_name("menu entry", entry, ["resume", "back"]))

    def _build_tap(self, name: str, gap_action: str = "noop") -> list[TimedAction]:
        if not self._actions[name].tap:
            return [TimedAction(name, TAP_S), TimedAction(gap_action, self.tap_spacing_s - TAP_S)]
        if self._step_s < 2 * self._min_tap_s:  # the press and the release take separate steps
            gap_s = self.tap_spacing_s - max(self._min_tap_s, self._step_s)
            return [
                TimedAction(name, self._min_tap_s),
                TimedAction(gap_action, max(gap_s, self._min_tap_s)),
            ]
        gap_s = self.tap_spacing_s - self._step_s  # the key is released within the step
        return (
            [TimedAction(name, 0), TimedAction(gap_action, gap_s)]
            if gap_s >= self._step_s / 2
            else [TimedAction(name, 0)]
        )

    def _build_hold(self, name: str, duration_s: float) -> list[TimedAction]:
        return [TimedAction(name, duration_s), TimedAction("noop", 0)]


def _pad_arguments(arguments: list[str], count: int) -> list[str]:
    if len(arguments) > count:
        raise UsageError("too many ':'")
    return arguments + [""] * (count - len(arguments))


def _parse_duration_s(ms: str, default_ms: int) -> float:
    if ms and not (
        re.fullmatch("[0-9]+", ms) and _HOLD_RANGE_MS[0] <= int(ms) <= _HOLD_RANGE_MS[1]
    ):
        raise UsageError("a duration must be {} to {} ms".format(*_HOLD_RANGE_MS))
    return int(ms or default_ms) / 1000


class ActionScheduler:
    """Schedules timed actions by game time, so that late steps never extend a hold."""

    def __init__(self, step_s: float) -> None:
        self._tolerance_s = step_s / 2
        self.start(())

    def start(self, actions: Iterable[TimedAction]) -> None:
        """Replace the queue with `actions`, starting at the next step."""
        self._queue, self._action, self._until_s = deque(actions), "noop", -1.0

    def is_busy(self, now_s: float) -> bool:
        """Return whether an action is queued or still active at `now_s`."""
        return bool(self._queue) or now_s < self._until_s

    def get_next_action(self, now_s: float) -> str:
        """Return the action for the step that begins at `now_s`."""
        if now_s >= self._until_s:
            self._action, seconds = self._queue.popleft() if self._queue else ("noop", 0)
            self._until_s = now_s + seconds - self._tolerance_s
        return self._action

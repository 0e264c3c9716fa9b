"""`playgym/Icey-v0`."""

import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from playgym.devices.keys import normalize_key_name
from playgym.envs.base import ResetResult
from playgym.envs.icey.base import TAP_SPACING_S, BrawlerEnv, apply_step_rate, is_gameplay_screen
from playgym.envs.profile import Profile, load_profile
from playgym.envs.profile.fields import normalize_keyword
from playgym.envs.profile.loading import Functions
from playgym.envs.window.attach import create_attached_game
from playgym.errors import TargetLostError, UsageError, format_unknown_name

CONTROLS = (
    *("up", "down", "left", "right", "jump", "dash", "light", "heavy", "wave", "execute"),
    *("whirlwind", "rush", "confirm", "back", "yes", "no"),
)
_MAX_MENU_PRESSES = 3
_MAX_LOADING_WAITS = 10


def apply_key_bindings(profile: Profile, bindings: Mapping[str, str]) -> Profile:
    """Return a copy of `profile` in which every action uses the keys that `bindings` assigns."""
    if not isinstance(bindings, Mapping):
        raise UsageError(f'bindings must be a mapping such as {{"jump": "k"}}, got {bindings!r}.')
    actions = profile.actions
    keys = {
        name: (actions[name].hold + actions[name].tap)[0] for name in CONTROLS if name in actions
    }
    new_keys = dict(keys)
    for control, key in bindings.items():
        if normalize_keyword(control) not in keys:
            raise UsageError(f"bindings: {format_unknown_name('control', control, keys)}")
        new_keys[normalize_keyword(control)] = normalize_key_name(str(key))
    for key in new_keys.values():
        if len(conflicts := [name for name in keys if new_keys[name] == key]) > 1:
            raise UsageError(f"bindings: {' and '.join(conflicts)} are both bound to {key!r}.")
    if "f12" in new_keys.values():
        raise UsageError("bindings: F12 is reserved for takeover", hint="Choose another key.")
    key_map = {keys[name]: new_keys[name] for name in keys}
    actions = {
        name: action.model_copy(
            update={
                field: tuple(key_map.get(key, key) for key in getattr(action, field))
                for field in ("hold", "tap")
            }
        )
        for name, action in actions.items()
    }
    return profile.model_copy(update={"actions": actions})


class IceyEnv(BrawlerEnv):
    """ICEY, running on your desktop.

    ## Action Space
    `Discrete(27)`, as in `playgym/Arena-v0`; `action_names` lists them.

    ## Observation Space
    `"image"`, 160x90 RGB, and `"readings"`, which `reading_names` lists.

    ## Rewards
    Positive for forward progress, hits and boss damage, negative for lost health; -5 for death.

    ## Starting State
    The game's current state. `reset` closes the pause or upgrade menu, and revives after a death
    that this env observed. On any other screen it sends no input.

    ## Episode End
    `"death"`; truncated with `"unknown_screen"` after 30 s without HUD or pause menu, with
    `"time_limit"` after 600 s, and with `"target_lost"`.

    ## Arguments
    - `control`: `"live"` sends input and `"dry-run"` only observes. `reset` requires one of them.
    - `unattended`, `take_focus`, `start`, `program`: as in `playgym/Window-v0`.
    - `bindings`: key overrides by control name, such as `{"jump": "k"}`.
    - `step_hz`: steps per second, up to 60.
    - `tap_spacing_s`: the interval between the key presses of a combo.
    - `pause_between_steps`: keep the pause menu open whenever no step is running.
    - `profile`: the path of a copy of the profile, with boxes calibrated for your game.
    - `readings`, `rewards`: functions, by name, that replace or extend the profile's.
    - `render_mode`: `"rgb_array"` for the full frame.

    ## Version History
    - v0: first release.
    """

    def __init__(
        self,
        *,
        control: str | None = None,
        unattended: bool = False,
        take_focus: bool = True,
        start: str | None = None,
        program: str | None = None,
        bindings: Mapping[str, str] | None = None,
        step_hz: float = 30,
        tap_spacing_s: float = TAP_SPACING_S,
        pause_between_steps: bool = False,
        profile: str | os.PathLike[str] = "icey",
        readings: Functions | None = None,
        rewards: Functions | None = None,
        render_mode: str | None = None,
    ) -> None:
        loaded_profile = load_profile(profile, readings=readings, rewards=rewards)
        loaded_profile = apply_step_rate(
            apply_key_bindings(loaded_profile, bindings or {}), step_hz
        )
        target = create_attached_game(
            loaded_profile,
            control=control,
            unattended=unattended,
            take_focus=take_focus,
            start=start,
            program=program,
        )
        super().__init__(
            loaded_profile,
            target,
            tap_spacing_s=tap_spacing_s,
            pause_between_steps=pause_between_steps,
            frame_size=loaded_profile.size,
            realtime=True,
            render_mode=render_mode,
        )
        self._should_close_menus = True

    def skip_reset_script(self) -> None:
        """Start later episodes on the current screen, without closing menus."""
        super().skip_reset_script()
        self._should_close_menus = False

    def _start_episode(self, options: Mapping[str, Any]) -> ResetResult:
        has_died = False
        if self._is_running:
            with suppress(TargetLostError):  # the reset script attaches again
                has_died = bool(self._read_frame()["dead"])
        result = super()._start_episode(options)
        if self._should_close_menus and self._close_menus(has_died=has_died):
            return self._reset_game(relaunch=False)
        return result

    def _close_menus(self, *, has_died: bool) -> bool:
        """Return to gameplay from a recognized menu. Return whether a key was pressed."""
        values, press_count = self._read_screen(), 0
        while press_count < _MAX_MENU_PRESSES and not self.target.gate:
            if values["paused"] or values["upgrade"]:
                values = self._press_until("back", is_gameplay_screen)
            elif has_died and values["death_screen"]:
                values = self._press_until("confirm", is_gameplay_screen)
            else:
                break
            press_count += 1
        for _ in range(_MAX_LOADING_WAITS if press_count else 0):
            if not any(values[name] for name in ("hp", "paused", "death_screen")):
                values = self._press_until("noop", is_gameplay_screen)
        return press_count > 0

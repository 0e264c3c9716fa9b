"""The step timing and pause menu handling that ICEY and Arena share."""

from collections.abc import Callable, Mapping
from typing import Any

from playgym.devices.target import Controls, Target
from playgym.envs.base import ResetResult, StepResult
from playgym.envs.profile import Profile
from playgym.envs.profile.actions import ActionMapper
from playgym.envs.profile.conditions import Readings
from playgym.envs.profile.env import ProfileEnv
from playgym.errors import ProfileError, TargetLostError, UsageError

ScreenPredicate = Callable[[Readings], bool]

TAP_S = 0.07
TAP_SPACING_S = 0.14

# A game that polls its keys at 60 Hz on its own clock can miss a press or release of one frame.
_MIN_TAP_S = 1 / 30
_MENU_TIMEOUT_S = 1.5
_REQUIRED_ACTIONS = ("noop", "confirm", "back")
_REQUIRED_READINGS = ("hp", "paused", "upgrade", "death_screen", "dead")


def apply_step_rate(profile: Profile, step_hz: float) -> Profile:
    """Return a copy of `profile` with `step_hz` steps per second, rounded to whole frames."""
    fps = profile.step.fps
    if not isinstance(step_hz, int | float) or not 1 <= step_hz <= fps:
        raise UsageError(f"step_hz must be a number from 1 to {fps:g}, got {step_hz!r}.")
    step = profile.step.model_copy(update={"frames": round(fps / step_hz)})
    return profile.model_copy(update={"step": step})


def get_min_tap_frames(profile: Profile) -> int:
    """Return the minimum number of frames for which a repeated tap is down, and up."""
    return max(profile.step.to_frames(_MIN_TAP_S), 1)


def is_gameplay_screen(readings: Readings) -> bool:
    """Return whether `readings` show gameplay rather than a menu."""
    return readings["hp"] is not None and not readings["upgrade"]


def _is_pause_menu(readings: Readings) -> bool:
    return bool(readings["paused"])


class BrawlerEnv(ProfileEnv):
    """Base class for games with ICEY's keys, HUD and menus.

    Attributes:
        tap_spacing_s: The interval between the key presses of a combo.
        paused: Whether `pause` has paused the game.
    """

    metadata = {**ProfileEnv.metadata, "playgym_policies": "icey"}  # noqa: RUF012

    episode_attributes = (*ProfileEnv.episode_attributes, "paused", "_menu_reader")
    replayable_methods = (*ProfileEnv.replayable_methods, "pause", "resume")

    # Per-episode state.
    paused: bool = False

    def __init__(
        self,
        profile: Profile,
        target: Target,
        *,
        tap_spacing_s: float,
        pause_between_steps: bool = False,
        **kwargs: Any,
    ) -> None:
        if not isinstance(tap_spacing_s, int | float) or not 0 <= tap_spacing_s <= 1:
            raise UsageError(f"tap_spacing_s must be a number from 0 to 1, got {tap_spacing_s!r}.")
        missing_keys = [
            f"actions.{name}" for name in _REQUIRED_ACTIONS if name not in profile.actions
        ]
        missing_keys += [
            f"readings.{name}" for name in _REQUIRED_READINGS if name not in profile.readings
        ]
        if missing_keys:
            raise ProfileError(
                f"{profile.path}: {', '.join(missing_keys)}: missing", hint="Copy from icey.toml."
            )
        super().__init__(profile, target, **kwargs)
        self._action_mapper = ActionMapper(profile, get_min_tap_frames(profile))
        self.tap_spacing_s, self._pause_between_steps = tap_spacing_s, pause_between_steps
        self._menu_reader = self._create_frame_reader()

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> ResetResult:
        """Start an episode, and pause the game if `pause_between_steps` is set."""
        result = super().reset(seed=seed, options=options)
        if self._pause_between_steps:
            self.pause()
        return result

    def _start_episode(self, options: Mapping[str, Any]) -> ResetResult:
        self.paused = False
        return super()._start_episode(options)

    def step(self, action: Any) -> StepResult:
        """Resume the game if it is paused, step, and pause it if `pause_between_steps` is set."""
        self.resume()
        result = super().step(action)
        if self._pause_between_steps:
            self.pause()
        return result

    def pause(self) -> bool:
        """Release all keys and open the pause menu. Return whether the menu was detected.

        The last observation and `render()` keep the frame from before the pause. The next `step`
        resumes. No key is pressed unless the screen shows gameplay.
        """
        self._log_call("pause")
        readings = self._switch_screen(is_gameplay_screen, _is_pause_menu)
        self.paused = bool(readings and readings["paused"])
        return self.paused

    def resume(self) -> bool:
        """Close the menu that `pause` opened. Return whether the game is unpaused."""
        if self.paused:
            self._log_call("resume")
        if self.paused and (readings := self._switch_screen(_is_pause_menu, is_gameplay_screen)):
            self.paused = readings["hp"] is None and readings["paused"] != 0  # it may be occluded
        return not self.paused

    def _switch_screen(
        self, is_source_screen: ScreenPredicate, is_target_screen: ScreenPredicate
    ) -> Readings | None:
        """If `is_source_screen` is true, press `back` and wait until `is_target_screen` is.

        Return the final readings, or None if the target is closed or lost.
        """
        self._ownership.check_owner()
        if not self._is_running:
            return None
        try:
            self.target.send(Controls())
            self._action_mapper.reset()
            readings = self._read_screen()
            if is_source_screen(readings) and not self.target.gate:
                readings = self._press_until("back", is_target_screen)
            self.target.prepare_episode()  # the time until the next step is not an overrun
        except TargetLostError:
            return None  # the next step reports it
        except BaseException:
            self.close()
            raise
        return readings

    def _read_screen(self) -> Readings:
        """Return the current readings without changing the episode's state."""
        with self.target.capture_frame() as frame:
            regions = self._menu_reader.crop_regions(frame)
        return self._menu_reader.read(regions, 0.0)

    def _press_until(self, action_name: str, is_target_screen: ScreenPredicate) -> Readings:
        """Tap an action's keys, and wait up to `_MENU_TIMEOUT_S` for `is_target_screen`."""
        step, target = self.profile.step, self.target
        action = self.profile.actions[action_name]
        target.prepare_episode()
        target.send(Controls(action.hold + action.tap))
        frame_count = 0
        while frame_count < step.to_frames(_MENU_TIMEOUT_S):
            frame_count += 1 + target.advance_frames(1)
            if frame_count >= step.to_frames(TAP_S):
                target.send(Controls())
            if is_target_screen(readings := self._read_screen()):
                break
        target.send(Controls())
        target.advance_frames(1)  # the game must poll the release before the next press
        return readings

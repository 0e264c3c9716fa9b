"""Attach to a game on the user's desktop."""

import math
import time
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import TypeVar

from playgym.devices.desktop.launcher import start_directly, start_through_steam
from playgym.devices.desktop.protocols import Desktop, WindowInfo
from playgym.devices.desktop.window_capture import WindowCapture
from playgym.devices.desktop.window_matching import WindowMatcher, get_program_names
from playgym.devices.desktop_factory import open_desktop
from playgym.devices.keys import normalize_key_name
from playgym.devices.processes.cleanup import create_cleanup_stack
from playgym.devices.rate_limiter import RateLimiter
from playgym.devices.target import Controls, UnreadableFrame, rescale_point
from playgym.diagnosis import Check
from playgym.envs.desktop_target import DesktopTarget
from playgym.envs.profile import Profile
from playgym.envs.profile.fields import normalize_keyword
from playgym.envs.profile.schema import START_MODES, AttachConfig
from playgym.envs.window.diagnostics import is_size_compatible, run_desktop_checks
from playgym.errors import TargetLostError, TargetNotFoundError, UsageError, format_unknown_name
from playgym.safety import Gate
from playgym.safety.input_process import InputServer
from playgym.safety.input_process_client import InputProcessClient
from playgym.safety.ipc import InputProcessConfig
from playgym.safety.refusal_messages import get_message_and_hint
from playgym.vision.frame import Frame

UNATTENDED_TIMEOUT_S = 180.0
_STALL_TIMEOUT_S = 8.0  # keys are released after this long without a step
_REATTACH_TIMEOUT_S = 5.0  # for a game to replace its window
_READY_TIMEOUT_S = 3.0  # for the focus and the first frame
_HIDDEN_TIMEOUT_S = 30.0  # a window that is hidden for this long is a lost target
_SUSPENSION_TIMEOUT_S = 0.5  # garbage collectors, profilers and CPU limiters suspend a game briefly
_POLL_INTERVAL_S = 0.1
_MAX_STATUS_AGE_S = 0.01
_TRANSIENT_CODES = ("not_focused", "hands_on", "layout", "covered", "minimised", "black")

_Result = TypeVar("_Result")


def _poll_until(probe: Callable[[], _Result], timeout_s: float, interval_s: float) -> _Result:
    deadline = time.monotonic() + timeout_s
    while not (result := probe()) and time.monotonic() < deadline:
        time.sleep(interval_s)
    return result


class AttachedGame(DesktopTarget):
    """The `Target` for a window on the user's desktop. Use `create_attached_game`."""

    def __init__(
        self,
        profile: Profile,
        attach_config: AttachConfig,
        control: str | None,
        input_config: InputProcessConfig,
    ) -> None:
        self._profile, self._attach_config = profile, attach_config
        self._input_config = input_config
        self._matcher = WindowMatcher(
            attach_config.executable, attach_config.title, attach_config.min_width
        )
        self._gate, self._input_process = Gate(control), InputProcessClient()
        self._rate_limiter = RateLimiter(profile.step.fps)
        self._cleanup = create_cleanup_stack(self)
        self._window_cleanup = ExitStack()
        self._capture: WindowCapture | None = None
        self._hidden_reason, self._hidden_since = "", 0.0
        self._last_logged: tuple[Controls, str] = Controls(), ""

    @property
    def held(self) -> tuple[str, ...]:
        """The keys and buttons that the input process holds down."""
        return self._input_process.status.held

    @property
    def gate(self) -> str:
        """The current refusal code, or "" if input is allowed."""
        click_missed = self._last_logged[1] == "pointer_outside"  # known only after a send
        return self._gate.refusal_reason or ("pointer_outside" if click_missed else "")

    @property
    def has_focus(self) -> bool:
        """Whether the game has keyboard focus."""
        return self._capture is not None and self._window.has_focus()

    @property
    def audit_log_path(self) -> Path | None:
        """The audit log of sent and refused input."""
        return self._gate.log_path

    def launch(self, seed: int) -> int | None:
        """Attach, starting the game first if that is allowed. Return None if it was running."""
        with suppress(TargetLostError):
            self._input_process.call_method(InputServer.check_interlocks)
            if self._window.get_state():
                return None
        self.close()
        self._gate.require_consent("The desktop")
        self._desktop: Desktop = open_desktop()
        self._cleanup.callback(self._desktop.close)
        window_info = existing_window = self._find_window(self._matcher)
        if (
            not window_info
            and self._attach_config.start != "attach"
            and not self._input_process.status.is_taken_over
        ):
            self._start_game()
            window_info = _poll_until(
                lambda: self._find_window(self._matcher),
                self._attach_config.timeout_s,
                _POLL_INTERVAL_S,
            )
        if not window_info:
            message = self._matcher.format_no_match(self._desktop.list_windows())
            raise TargetNotFoundError(message, hint="Start the game, or correct [attach].")
        self._program = next(
            iter(get_program_names(window_info.pid)), self._attach_config.executable
        )
        self._gate.open(
            f"{self._program or window_info.title} on {self._desktop.name}",
            [lambda: self._input_process.status.refusal_reason, lambda: self._hidden_reason],
            title=window_info.title,
            pid=window_info.pid,
            unattended=math.isinf(self._input_config.unattended_timeout_s),
        )
        self._cleanup.callback(self._gate.close)
        self._cleanup.callback(self._input_process.stop)
        self._cleanup.callback(self._window_cleanup.close)
        self._input_process.start(self._input_config, self._desktop)
        self._is_input_suspended = False
        self._attach_window(window_info)
        self._wait_until_ready()
        return None if existing_window else 0

    def _find_window(self, matcher: WindowMatcher) -> WindowInfo | None:
        return matcher.find_best_match(self._desktop.list_windows())

    def _start_game(self) -> None:
        config = self._attach_config
        if self._find_window(replace(self._matcher, min_width=0)):
            return  # its splash screen is already open
        if config.start == "steam" and config.steam_id:
            start_through_steam(config.steam_id)
        else:
            start_directly(config.command, self._profile.path.parent, config.steam_id)

    def _attach_window(self, window_info: WindowInfo) -> None:
        self._window_cleanup.close()
        self._input_process.call_method(InputServer.attach_window, window_info.handle)
        self._window = self._desktop.open_window(window_info.handle)
        self._capture = WindowCapture(self._window, self._window_cleanup)

    def _wait_until_ready(self) -> None:
        can_take_focus = self._input_config.is_live and self._input_config.take_focus

        def is_ready() -> bool:
            hidden_reason = getattr(self._grab_frame(), "reason", "")
            return hidden_reason != "black" and not (
                can_take_focus and {hidden_reason, self.gate} & {*_TRANSIENT_CODES}
            )

        _poll_until(is_ready, _READY_TIMEOUT_S, _POLL_INTERVAL_S / 5)
        self._rate_limiter.reset()

    def prepare_episode(self) -> None:
        """Count frames from the next step."""
        self._rate_limiter.reset()

    def send(self, controls: Controls) -> None:
        """Send `controls` unless the gate refuses. `held` and `gate` report the outcome."""
        box = self._require_capture().box
        self._refresh_status(_MAX_STATUS_AGE_S)  # the input process checks again when it sends
        previous, refusal = self._last_logged, self._gate.refusal_reason
        has_changed = controls.point or controls.move or (controls, refusal) != previous
        if not has_changed and (refusal or {*controls.held, *dict(controls.axes)} <= {*self.held}):
            return
        details = {key: value for key, value in asdict(controls).items() if value}
        if not (refusal := self._gate.authorize_action("input", **details)):
            if point := controls.point:
                x, y = rescale_point(point, self._profile.size, box.size)
                point = box.x0 + x, box.y0 + y
            if refusal := self._input_process.call_method(
                InputServer.send, replace(controls, point=point)
            ):
                self._gate.log_event("refuse", action="input", reason=refusal, **details)
        self._last_logged = controls, refusal
        self._release_if_refused()

    def _refresh_status(self, max_age_s: float) -> None:
        if time.monotonic() - self._input_process.last_call_at > max_age_s:
            self._input_process.call_method(InputServer.check_interlocks)

    def _release_if_refused(self) -> None:
        """Release keys if this process's gate refuses. The input process enforces its own."""
        if self.held and self._gate.refusal_reason:
            self._input_process.call_method(InputServer.send, Controls())

    def advance_frames(self, frame_count: int) -> int:
        """Wait for `frame_count` frames. Return by how many frames the call was late."""
        self._refresh_status(_STALL_TIMEOUT_S / 4)  # keep-alive during a script's long key hold
        return self._rate_limiter.wait_frames(frame_count)

    def _require_capture(self) -> WindowCapture:
        if self._capture is None:
            raise TargetLostError("No game is attached")
        return self._capture

    def _reattach_window(self) -> None:
        # The replacement must belong to the same program, even if another has the same title.
        matcher = replace(self._matcher, executable=self._program)
        time.sleep(_POLL_INTERVAL_S)  # a window that is closing is still listed for a moment
        window_info = _poll_until(
            lambda: self._find_window(matcher), _REATTACH_TIMEOUT_S, _POLL_INTERVAL_S
        )
        if not window_info:
            raise TargetLostError("The game's window closed")
        self._gate.log_event("attach", title=window_info.title, pid=window_info.pid)
        self._attach_window(window_info)

    def _grab_frame(self) -> Frame:
        while (frame := self._require_capture().capture_frame()) is None:
            self._reattach_window()
        if not isinstance(frame, UnreadableFrame) and not is_size_compatible(
            frame.size, self._profile
        ):
            frame = UnreadableFrame(frame.pixels, "wrong_shape")
        reason = frame.reason if isinstance(frame, UnreadableFrame) else ""
        if not self._hidden_reason:
            self._hidden_since = time.monotonic()
        self._hidden_reason = "" if reason == "black" else reason
        self._input_process.call_method(InputServer.check_interlocks)
        self._release_if_refused()
        return frame

    def _wait_until_running(self) -> None:
        self._require_capture()
        if not _poll_until(
            lambda: not self._window.is_suspended(), _SUSPENSION_TIMEOUT_S, _MAX_STATUS_AGE_S
        ):
            raise TargetLostError("The game's process is suspended")

    def capture_frame(self) -> AbstractContextManager[Frame]:
        """Return the client area, as an `UnreadableFrame` if the game is not visible."""
        self._wait_until_running()
        frame = self._grab_frame()
        if self._hidden_reason and time.monotonic() - self._hidden_since > _HIDDEN_TIMEOUT_S:
            message, hint = get_message_and_hint(self._hidden_reason)
            raise TargetLostError(message, hint=hint)
        return nullcontext(frame)

    def finish_step(self) -> None:
        """Keep steps evenly spaced."""
        self._rate_limiter.wait_for_step_end()

    def set_input_suspended(self, is_suspended: bool) -> None:
        """Suspend or resume input. While it is suspended, user input is not a takeover."""
        if self._capture and is_suspended != self._is_input_suspended:
            self._is_input_suspended = is_suspended
            self._input_process.call_method(InputServer.set_input_suspended, is_suspended)
            if not is_suspended:
                self._wait_until_ready()

    def resume(self) -> None:
        """Clear a takeover, which `reset` never does. Input resumes once the user is idle."""
        self._input_process.status = self._input_process.status._replace(is_taken_over=False)
        if self._capture:
            self._input_process.call_method(InputServer.resume)

    def read_user_keys(self, names: Iterable[str]) -> frozenset[str]:
        """Return the keys and buttons in `names` that the user holds or tapped since last called.

        The result is empty while the game lacks focus. Only taps of the previous call's `names`
        are recorded.
        """
        key_names = frozenset(map(normalize_key_name, names))
        return self._input_process.call_method(InputServer.read_user_keys, key_names)

    def read_user_pointer(self) -> tuple[int, int] | None:
        """Return the pointer in the profile's pixels, or None unless over the focused game."""
        box = self._require_capture().box
        if not (self.has_focus and self._window.is_under_pointer()):
            return None
        x, y = self._desktop.get_pointer_position()
        return rescale_point((x - box.x0, y - box.y0), box.size, self._profile.size)

    def diagnose(self) -> list[Check]:
        """Check the desktop and the game without side effects."""
        return run_desktop_checks(
            self._profile, self._attach_config, self._matcher, self._input_config
        )

    def close(self) -> None:
        """Release every key, restore the previous focus and leave the game running."""
        self._capture, self._hidden_reason, self._last_logged = None, "", (Controls(), "")
        self._cleanup.close()


def create_attached_game(
    profile: Profile,
    *,
    control: str | None,
    unattended: bool = False,
    take_focus: bool = True,
    start: str | None = None,
    program: str | None = None,
) -> AttachedGame:
    """Return the target for a profile's `[attach]` table. Nothing is opened until `launch`.

    Args:
        profile: The profile whose `[attach]` table selects the window.
        control: "live" sends input; "dry-run" only observes. With None, `launch` raises.
        unattended: Keep sending input after 180 s without user input.
        take_focus: Focus the game once, and restore the previous focus on `close`.
        start: What to do when the game is not running: "attach" (fail), "direct" or "steam".
            The default is the profile's.
        program: The game's executable, which replaces `attach.command[0]`. It implies
            `start="direct"`.
    """
    if (config := profile.attach) is None:
        raise UsageError(f"{profile.path} has no [attach] table", hint="Add one, or omit control.")
    for name, value in (("unattended", unattended), ("take_focus", take_focus)):
        if value not in (True, False):  # a string such as "no" is truthy
            raise UsageError(f"{name} must be true or false, got {value!r}")
    start = normalize_keyword(start or ("direct" if program else config.start))
    if start not in START_MODES:
        raise UsageError(format_unknown_name("start", start, START_MODES))
    override = (str(Path(program).expanduser().absolute()),) if program else ()
    config = config.model_copy(
        update={"start": start, "command": override + config.command[len(override) :]}
    )
    if key := config.find_missing_key(start):
        raise UsageError(f"start={start!r} needs attach.{key}", hint=f"Add it to {profile.path}.")
    input_config = InputProcessConfig(
        is_live=control == "live",
        take_focus=take_focus,
        uses_gamepad=profile.uses_pad,
        unattended_timeout_s=math.inf if unattended else UNATTENDED_TIMEOUT_S,
        stall_timeout_s=_STALL_TIMEOUT_S + profile.step.frames / profile.step.fps,
        extra_anticheat_names=config.anticheat,
    )
    return AttachedGame(profile, config, control, input_config)

"""The input process: the only sender of desktop input, so none is sent after a takeover."""

import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, suppress
from dataclasses import replace
from queue import Empty, SimpleQueue
from typing import Any

from playgym.devices.desktop.gamepad import Gamepad
from playgym.devices.desktop.protocols import InputEvent, Window
from playgym.devices.desktop_factory import open_desktop
from playgym.devices.inputs import InputController
from playgym.devices.keys import BUTTON_CODES, PAD_BUTTONS
from playgym.devices.processes.parent import create_parent_check
from playgym.devices.target import Controls
from playgym.errors import PlaygymError, TargetLostError
from playgym.safety import ipc
from playgym.safety.anticheat import find_running_anticheat
from playgym.safety.gate import DRY_RUN
from playgym.safety.idle_time import save_last_user_input_time
from playgym.safety.ipc import InputProcessConfig, InputStatus
from playgym.safety.key_release_watchdog import start_watchdog
from playgym.safety.user_input_detection import UserInputDetector

_POLL_INTERVAL_S = 0.01
_LAYOUT_SWITCH_TIMEOUT_S = 0.5  # for the game to switch its keyboard layout
_SCAN_INTERVAL_S, _MAX_SCAN_AGE_S = 2.0, 15.0

Request = tuple[str, tuple[Any, ...], dict[str, Any]]  # method name, args, kwargs
MessageQueue = SimpleQueue[InputEvent | Request | None]  # None stops the process


class InputServer:
    """Sends input while the interlocks allow it, and releases all keys as soon as one trips.

    Closing `cleanup` releases the keys and restores the desktop.
    """

    def __init__(self, queue: MessageQueue, cleanup: ExitStack) -> None:
        self._queue, self._cleanup = queue, cleanup
        self._window: Window | None = None
        self._previous_window, self._saved_input_method = 0, ""
        self._is_input_suspended = False
        self._requested_keys: frozenset[str] = frozenset()
        self._tapped_keys: set[str] = set()
        self._last_request_at = self._next_layout_switch_at = time.monotonic()

    def start(self, config: InputProcessConfig, is_taken_over: bool) -> None:
        """Connect to the desktop and start listening for user input."""
        self._config, self._desktop = config, open_desktop()
        self._desktop.start_input_listener(self._queue.put)
        self._detector = UserInputDetector(self._desktop, is_taken_over=is_taken_over)
        self._inputs = InputController(self._detector)
        self._scan_anticheat()
        self._pad = Gamepad() if config.uses_gamepad and not self._get_global_refusal() else None
        threading.Thread(target=self._run_scan_loop, daemon=True).start()
        self._cleanup.callback(self._restore_desktop)
        if config.is_live:
            self._cleanup.callback(self._stop_watchdog, start_watchdog())

    def _stop_watchdog(self, watchdog: subprocess.Popen[bytes]) -> None:
        with suppress(TargetLostError):
            self._apply_controls(Controls())
        watchdog.kill()
        watchdog.wait()

    def _scan_anticheat(self) -> None:
        try:
            scan_refusal = (
                "anticheat" if find_running_anticheat(self._config.extra_anticheat_names) else ""
            )
        except OSError:
            scan_refusal = "scan_failed"
        self._last_scan = scan_refusal, time.monotonic()

    def _run_scan_loop(self) -> None:
        while self._config.is_live:
            time.sleep(_SCAN_INTERVAL_S)
            self._scan_anticheat()

    def attach_window(self, handle: int) -> None:
        """Attach to window `handle`: the game's first window, or its replacement."""
        is_first_window, self._window = self._window is None, self._desktop.open_window(handle)
        self._handle, self._is_elevated = handle, self._window.is_elevated()
        if (
            self._config.take_focus
            and not self._get_global_refusal()
            and not self._window.has_focus()
        ):
            if is_first_window:
                self._previous_window = self._desktop.get_foreground_window()
            self._desktop.activate_window(handle)

    def _restore_desktop(self) -> None:
        if not (self._config.is_live and self._window):
            return
        save_last_user_input_time(self._desktop, self._detector.last_input_at)
        if self._saved_input_method:
            self._window.set_input_method(self._saved_input_method)
        if self._previous_window and self._window.has_focus() and not self._detector.is_taken_over:
            self._desktop.activate_window(self._previous_window)

    def _get_global_refusal(self) -> str:
        """Return the refusal code that applies regardless of the window's state, or ""."""
        (scan_refusal, scanned_at), now = self._last_scan, time.monotonic()
        if not self._config.is_live:
            return DRY_RUN
        if self._detector.is_taken_over:
            return "takeover"
        if scan_refusal or now - scanned_at > _MAX_SCAN_AGE_S:
            return scan_refusal or "scan_failed"
        idle_s = now - self._detector.last_input_at
        return "unattended" if idle_s > self._config.unattended_timeout_s else ""

    def _compute_refusal(self, window: Window) -> str:
        if self._detector.is_armed:
            self._detector.detect_pointer_jump(window)
        if code := self._get_global_refusal():
            return code
        if self._is_input_suspended:
            return "resting"
        if not window.has_focus():
            return "not_focused"
        if self._is_elevated:
            return "elevated"
        if name := window.get_input_method():
            self._saved_input_method = self._saved_input_method or name
            if time.monotonic() > self._next_layout_switch_at:
                window.set_input_method("")
                self._next_layout_switch_at = time.monotonic() + _LAYOUT_SWITCH_TIMEOUT_S
            return "layout"
        self._detector.arm_if_idle()
        return "" if self._detector.is_armed else "hands_on"

    def check_interlocks(self) -> str:
        """Release all keys if input is refused or requests stall. Return the refusal code or ""."""
        if self._window is None:
            return "not_attached"
        refusal = self._compute_refusal(self._window)
        if refusal or time.monotonic() - self._last_request_at > self._config.stall_timeout_s:
            self._apply_controls(Controls())
        return refusal

    def send(self, controls: Controls) -> str:
        """Apply `controls`. Return the refusal code, or "" if they were sent."""
        if refusal := self.check_interlocks():
            return refusal
        if clicks := (BUTTON_CODES.keys() & controls.held) - {*self._inputs.held}:
            already_held = tuple(name for name in controls.held if name in self._get_held_keys())
            self._apply_controls(replace(controls, held=already_held))
            if not (self._window and self._window.is_under_pointer()):
                self._apply_controls(Controls())
                return "pointer_outside"
        self._apply_controls(replace(controls, point=None, move=None) if clicks else controls)
        return ""

    def _get_held_keys(self) -> tuple[str, ...]:
        return self._inputs.held + (self._pad.held if self._pad else ())

    def _apply_controls(self, controls: Controls) -> None:
        keys = tuple(name for name in controls.held if name not in PAD_BUTTONS)
        self._inputs.send(replace(controls, held=keys))
        if self._config.uses_gamepad and (self._pad or controls != Controls()):
            self._pad = self._pad or Gamepad()
            self._pad.send(controls)

    def set_input_suspended(self, is_suspended: bool) -> None:
        """Suspend or resume sending input. While suspended, only F12 latches a takeover."""
        self._is_input_suspended, self._detector.is_armed = is_suspended, False
        if (
            not is_suspended
            and self._window
            and self._config.take_focus
            and not self._get_global_refusal()
        ):
            self._desktop.activate_window(self._handle)

    def resume(self) -> None:
        """Clear a takeover."""
        self._detector.clear_takeover()

    def handle_event(self, event: InputEvent) -> None:
        """Process `event`. Record a user's tap only if it is a requested key sent to the game."""
        is_requested = self._detector.handle_event(event) and event.name in self._requested_keys
        if is_requested and self._window and self._window.has_focus():
            self._tapped_keys.add(event.name)
        if self._get_held_keys():  # a mouse reports thousands of moves a second
            self.check_interlocks()

    def read_user_keys(self, names: frozenset[str]) -> frozenset[str]:
        """Return the keys in `names` that the user holds, or has tapped since the last call."""
        tapped, self._tapped_keys, self._requested_keys = self._tapped_keys, set(), names
        if not (self._window and self._window.has_focus()):
            return frozenset()
        return names & (tapped | (self._desktop.get_pressed_keys(names) - {*self._inputs.held}))

    def handle_request(self, request: Request) -> tuple[object, InputStatus | None]:
        """Execute a client's request. Return the result and status, or the error and None."""
        name, args, kwargs = request
        method = getattr(self, name)
        self._last_request_at = time.monotonic()
        try:
            result = method(*args, **kwargs)
            returns_refusal = method in (self.check_interlocks, self.send)
            refusal = result if returns_refusal else self.check_interlocks()
        except PlaygymError as error:
            return error, None
        return result, InputStatus(refusal, self._get_held_keys(), self._detector.is_taken_over)


def _main() -> None:
    queue: MessageQueue = SimpleQueue()
    is_parent_alive = create_parent_check(os.getppid())
    sys.setswitchinterval(0.001)  # the anti-cheat scan must not delay a key release
    signal.signal(signal.SIGTERM, lambda *_: queue.put(None))
    ipc.start_reader_thread(os.fdopen(os.dup(0), "rb"), queue.put)
    with ExitStack() as cleanup:
        server = InputServer(queue, cleanup)
        while sys.platform == "win32" or is_parent_alive():  # Windows has no fork, so EOF suffices
            try:
                message = queue.get(timeout=_POLL_INTERVAL_S)
            except Empty:
                server.check_interlocks()
                continue
            if message is None:
                return
            if isinstance(message, InputEvent):
                server.handle_event(message)
            else:
                ipc.send_message(sys.stdout.fileno(), server.handle_request(message))


if __name__ == "__main__":
    _main()

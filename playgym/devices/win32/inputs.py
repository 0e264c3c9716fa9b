"""Send keyboard and mouse input with pydirectinput, and monitor it with low-level hooks."""

# ruff: noqa: E402
import sys

assert sys.platform == "win32"

import ctypes
import struct
import threading
from collections.abc import Callable
from ctypes.wintypes import MSG

import pydirectinput

from playgym.devices.desktop.protocols import MOTION, InputEvent
from playgym.devices.keys import KEY_CODES
from playgym.devices.win32.api import (
    HOOKPROC,
    get_cursor_position,
    kernel32,
    use_dpi_awareness,
    user32,
)
from playgym.errors import TargetLostError

_EXTENDED = 0xE000
# Linux numbers the first 88 keys by their scan codes.
_SCAN_CODES = KEY_CODES | {
    name: _EXTENDED | code
    for name, code in zip(
        (name for name, code in KEY_CODES.items() if code > KEY_CODES["f12"]),
        bytes.fromhex("1c 1d 35 37 38 47 48 49 4b 4d 4f 50 51 52 53 46"),
        strict=True,
    )
}
_SCAN_NAMES = {code: name for name, code in _SCAN_CODES.items()}
# These keys' scan codes are ambiguous, so they are identified by virtual-key code.
_VIRTUAL_KEYS = {"pause": 0x13, "print_screen": 0x2C, "num_lock": 0x90, "right_shift": 0xA1}
_VIRTUAL_NAMES = {key: name for name, key in _VIRTUAL_KEYS.items()} | {0x7B: "f12"}
_BUTTONS = {"mouse_left": "primary", "mouse_right": "secondary", "mouse_middle": "middle"}
_WHEEL = {"wheel_up": 1, "wheel_down": -1}
_MOUSE_MESSAGES = {
    0x200: MOTION,
    0x201: "mouse_left",
    0x204: "mouse_right",
    0x207: "mouse_middle",
    0x20A: "wheel_up",
    0x20B: "",  # a side button
    0x20E: "",  # the sideways wheel
}
_KEY_EVENT = struct.Struct("III")  # virtual key, scan code, flags
_MOUSE_EVENT = struct.Struct("10xhI")  # wheel delta, flags
_KEY_EXTENDED, _KEY_INJECTED, _KEY_UP, _SCAN_CODE_SIMULATED = 0x01, 0x10, 0x80, 0x200
_MOUSE_INJECTED = 0x01
_KEYBOARD_HOOK, _MOUSE_HOOK = 13, 14
_BUTTONS_SWAPPED, _SCAN_TO_VIRTUAL, _KEYEVENTF_KEYUP = 23, 3, 2
_REHOOK_INTERVAL_MS = 5000

# The pause would stall the loop, and the fail-safe can raise while a key is down.
pydirectinput.PAUSE, pydirectinput.FAILSAFE = None, False


class Win32Input:
    """The input half of the `Desktop`."""

    def send_key(self, name: str, *, down: bool) -> None:
        """Press or release a key or mouse button."""
        if name in _BUTTONS:
            (pydirectinput.mouseDown if down else pydirectinput.mouseUp)(button=_BUTTONS[name])
        elif name in _WHEEL:
            pydirectinput.scroll(_WHEEL[name] if down else 0)
        elif name == "pause":
            user32.keybd_event(_VIRTUAL_KEYS[name], 0, 0 if down else _KEYEVENTF_KEYUP, None)
        elif not down:
            pydirectinput.scancode_keyUp(_SCAN_CODES[name])
        elif not pydirectinput.scancode_keyDown(_SCAN_CODES[name]):
            raise TargetLostError("Windows rejected a key press; the screen may be locked")

    @use_dpi_awareness()
    def move_pointer(self, position: tuple[int, int], *, relative: bool) -> None:
        """Move the pointer."""
        if relative:
            pydirectinput.moveRel(*position, relative=True)
        else:
            pydirectinput.moveTo(*position, virtual=True)

    @use_dpi_awareness()
    def get_pointer_position(self) -> tuple[int, int]:
        """Return the pointer's position."""
        point = get_cursor_position()
        return point.x, point.y

    def get_pressed_keys(self, names: frozenset[str]) -> set[str]:
        """Return the keys and buttons in `names` that are pressed."""
        left, right = (2, 1) if user32.GetSystemMetrics(_BUTTONS_SWAPPED) else (1, 2)
        virtual_keys = _VIRTUAL_KEYS | {"mouse_left": left, "mouse_right": right, "mouse_middle": 4}
        game_thread = user32.GetWindowThreadProcessId(user32.GetForegroundWindow(), None)
        layout = user32.GetKeyboardLayout(game_thread)

        def get_virtual_key(name: str) -> int:
            scan_code = _SCAN_CODES.get(name, 0)
            return virtual_keys.get(name) or user32.MapVirtualKeyExW(
                scan_code, _SCAN_TO_VIRTUAL, layout
            )

        return {name for name in names if user32.GetAsyncKeyState(get_virtual_key(name)) & 0x8000}

    def start_input_listener(self, on_event: Callable[[InputEvent | None], None]) -> None:
        """Start a thread that calls `on_event` with each event, and with None if it fails."""
        hooks_installed = threading.Event()
        threading.Thread(target=_run_hooks, args=(on_event, hooks_installed), daemon=True).start()
        hooks_installed.wait()


def _decode_key_event(_: int, data: int) -> InputEvent | None:
    key, scan_code, flags = _KEY_EVENT.unpack(ctypes.string_at(data, _KEY_EVENT.size))
    if (
        flags & _KEY_UP or scan_code & _SCAN_CODE_SIMULATED
    ):  # such as the Ctrl that comes with AltGr
        return None
    scan_code = scan_code & 0xFF | (_EXTENDED if flags & _KEY_EXTENDED else 0)
    return InputEvent(
        _VIRTUAL_NAMES.get(key) or _SCAN_NAMES.get(scan_code, ""), bool(flags & _KEY_INJECTED)
    )


def _decode_mouse_event(message: int, data: int) -> InputEvent | None:
    wheel_delta, flags = _MOUSE_EVENT.unpack(ctypes.string_at(data, _MOUSE_EVENT.size))
    name, synthetic = _MOUSE_MESSAGES.get(message), bool(flags & _MOUSE_INJECTED)
    if name is None or (name == MOTION and synthetic):  # games move the pointer too
        return None
    return InputEvent("wheel_down" if name == "wheel_up" and wheel_delta < 0 else name, synthetic)


def _run_hooks(
    on_event: Callable[[InputEvent | None], None], hooks_installed: threading.Event
) -> None:
    def create_hook(decode: Callable[[int, int], InputEvent | None]) -> object:
        def handle_message(code: int, message: int, data: int) -> int:
            if code == 0 and (event := decode(message, data)):
                on_event(event)
            return int(user32.CallNextHookEx(None, code, message, data))

        return HOOKPROC(handle_message)

    callbacks = {
        _KEYBOARD_HOOK: create_hook(_decode_key_event),
        _MOUSE_HOOK: create_hook(_decode_mouse_event),
    }
    module = kernel32.GetModuleHandleW(None)
    # Windows silently removes a hook that times out once, so reinstall them periodically.
    user32.SetTimer(None, 0, _REHOOK_INTERVAL_MS, None)
    try:
        while all(
            hooks := [user32.SetWindowsHookExW(*entry, module, 0) for entry in callbacks.items()]
        ):
            hooks_installed.set()
            user32.GetMessageW(ctypes.byref(MSG()), None, 0, 0)
            for handle in hooks:
                user32.UnhookWindowsHookEx(handle)
    finally:
        on_event(None)
        hooks_installed.set()

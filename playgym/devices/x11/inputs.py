"""Send keyboard and mouse input with XTEST, and monitor it with XInput."""

import struct
from collections.abc import Iterator

from Xlib import X
from Xlib.display import Display
from Xlib.ext import ge, xinput
from Xlib.ext.xtest import fake_input

from playgym.devices.desktop.protocols import MOTION, InputEvent
from playgym.devices.keys import BUTTON_CODES, KEY_CODES

_KEYCODE_OFFSET = 8  # X key codes are Linux event codes plus this offset
_RAW_EVENT = struct.Struct("=6xIH")  # the key or button, and the device that it came from
_RAW_MASK = xinput.RawKeyPressMask | xinput.RawButtonPressMask | xinput.RawMotionMask
_RAW_NAMES = {
    **{(xinput.RawKeyPress, code + _KEYCODE_OFFSET): name for name, code in KEY_CODES.items()},
    **{(xinput.RawButtonPress, code): name for name, code in BUTTON_CODES.items()},
    (xinput.RawMotion, 0): MOTION,
}


class XTestSender:
    """Queues input events on a connection."""

    def __init__(self, display: Display) -> None:
        self._display = display

    def send_key(self, name: str, *, down: bool) -> None:
        """Press or release a key or mouse button."""
        if name in BUTTON_CODES:
            event, code = X.ButtonPress if down else X.ButtonRelease, BUTTON_CODES[name]
        else:
            event, code = X.KeyPress if down else X.KeyRelease, KEY_CODES[name] + _KEYCODE_OFFSET
        fake_input(self._display, event, code)

    def move_pointer(self, position: tuple[int, int], *, relative: bool) -> None:
        """Move the pointer to screen pixel `position`, or by that offset if `relative`."""
        fake_input(self._display, X.MotionNotify, relative, x=position[0], y=position[1])

    def get_pressed_keys(self, names: frozenset[str]) -> set[str]:
        """Return the keys and buttons in `names` that are pressed."""
        keys = int.from_bytes(bytes(self._display.query_keymap()), "little") >> _KEYCODE_OFFSET
        buttons = self._display.screen().root.query_pointer().mask // (X.Button1Mask >> 1)
        return {
            name
            for bits, codes in ((keys, KEY_CODES), (buttons, BUTTON_CODES))
            for name in names & codes.keys()
            if bits >> codes[name] & 1
        }


def iter_raw_events(display: Display) -> Iterator[InputEvent]:
    """Return an iterator over all later presses and pointer moves. It owns `display`."""
    xinput.XIQueryVersion(  # before 2.1, a grab by the game would hide them
        display=display.display,
        opcode=display.display.get_extension_major(xinput.extname),
        major_version=2,
        minor_version=2,
    )
    display.screen().root.xinput_select_events([(xinput.AllMasterDevices, _RAW_MASK)])
    devices = display.xinput_query_device(xinput.AllDevices).devices
    synthetic_device_ids = {device.deviceid for device in devices if "XTEST" in device.name}

    def read_events() -> Iterator[InputEvent]:
        while True:
            if (event := display.next_event()).type == ge.GenericEventCode:
                detail, source = _RAW_EVENT.unpack_from(event.data)
                yield InputEvent(
                    _RAW_NAMES.get((event.evtype, detail), ""), source in synthetic_device_ids
                )

    return read_events()

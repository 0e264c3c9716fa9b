"""Translate manual mouse and keyboard input into touches and key presses."""

from string import ascii_lowercase

from playgym.devices.android.keycodes import KEYCODES
from playgym.devices.android.transport import Transport
from playgym.devices.target import Controls

_ANDROID_KEYS = {
    **{name: name for name in ("home", "enter", "tab", "backspace", "page_up", "page_down")},
    **{name: f"dpad_{name}" for name in ("up", "down", "left", "right")},
    "escape": "back",
    "delete": "forward_del",
}
# The characters of each key on a US layout, without and with shift.
_CHARACTERS = {
    **{letter: letter + letter.upper() for letter in ascii_lowercase},
    **{pair[0]: pair for pair in ("1!", "2@", "3#", "4$", "5%", "6^", "7&", "8*", "9(", "0)")},
    **{"minus": "-_", "equals": "=+", "left_bracket": "[{", "right_bracket": "]}", "grave": "`~"},
    **{"semicolon": ";:", "apostrophe": "'\"", "backslash": "\\|", "comma": ",<", "period": ".>"},
    **{"slash": "/?", "space": "  "},
}


def send_manual_input(
    transport: Transport, previous: Controls, current: Controls, size: tuple[int, int]
) -> None:
    """Send the change from `previous` to `current`. The left button touches a frame of `size`."""
    if "mouse_left" not in current.held:
        transport.set_fingers({})
    elif current.point:
        x, y = (min(max((current.point[i] + 0.5) / size[i], 0), 1) for i in (0, 1))
        transport.require_fingers(1)
        transport.set_fingers({0: (x, y)})
    shift = "shift" in current.held or "right_shift" in current.held
    for key in (key for key in current.held if key not in previous.held):
        if key in _ANDROID_KEYS:
            transport.press_keys([KEYCODES[_ANDROID_KEYS[key]]])
        elif key in _CHARACTERS:
            transport.type_text(_CHARACTERS[key][shift])

"""Android key codes by name."""

from string import ascii_lowercase

from playgym.errors import UsageError, format_unknown_name

KEYCODES = {
    "home": 3,
    "back": 4,
    "dpad_up": 19,
    "dpad_down": 20,
    "dpad_left": 21,
    "dpad_right": 22,
    "dpad_center": 23,
    "volume_up": 24,
    "volume_down": 25,
    "power": 26,
    "camera": 27,
    "tab": 61,
    "space": 62,
    "enter": 66,
    "del": 67,
    "backspace": 67,
    "menu": 82,
    "notification": 83,
    "search": 84,
    "media_play_pause": 85,
    "media_next": 87,
    "media_previous": 88,
    "page_up": 92,
    "page_down": 93,
    "escape": 111,
    "forward_del": 112,
    "move_home": 122,
    "move_end": 123,
    "volume_mute": 164,
    "app_switch": 187,
    "recents": 187,
    "sleep": 223,
    "wakeup": 224,
    "paste": 279,
    **{str(digit): 7 + digit for digit in range(10)},
    **{letter: 29 + index for index, letter in enumerate(ascii_lowercase)},
}
CHARACTER_KEYS = {*range(7, 19), *range(29, 57), *range(68, 78), *range(144, 160)}


def parse_keycode(name: str) -> int:
    """Return the key code for a name such as "back", "KEYCODE_BACK" or "code_4"."""
    key = name.strip().lower().replace(" ", "_").removeprefix("keycode_")
    if key in KEYCODES:
        return KEYCODES[key]
    if key.startswith("code_") and key[5:].isdecimal() and len(key) <= 8:
        return int(key[5:])
    raise UsageError(format_unknown_name("key", name, KEYCODES))

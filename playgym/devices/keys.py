"""Names of keys and buttons. A key is a position, named after its US legend."""

from playgym.errors import UsageError, format_unknown_name


def _assign_codes(first_code: int, names: str) -> dict[str, int]:
    return {name: first_code + offset for offset, name in enumerate(names.split())}


# Linux input event codes, which run along the keyboard's rows.
KEY_CODES: dict[str, int] = {
    **_assign_codes(1, "escape 1 2 3 4 5 6 7 8 9 0 minus equals backspace"),
    **_assign_codes(15, "tab q w e r t y u i o p left_bracket right_bracket enter"),
    **_assign_codes(29, "ctrl a s d f g h j k l semicolon apostrophe grave"),
    **_assign_codes(42, "shift backslash z x c v b n m comma period slash right_shift"),
    **_assign_codes(55, "num_multiply alt space caps_lock f1 f2 f3 f4 f5 f6 f7 f8 f9 f10"),
    **_assign_codes(
        69, "num_lock scroll_lock num_7 num_8 num_9 num_minus num_4 num_5 num_6 num_plus"
    ),
    **_assign_codes(79, "num_1 num_2 num_3 num_0 num_period"),
    **_assign_codes(87, "f11 f12"),
    **_assign_codes(96, "num_enter right_ctrl num_divide print_screen right_alt"),
    **_assign_codes(102, "home up page_up left right end down page_down insert delete"),
    "pause": 119,
}

# X11 button numbers.
BUTTON_CODES: dict[str, int] = _assign_codes(
    1, "mouse_left mouse_middle mouse_right wheel_up wheel_down"
)

# An Xbox pad's buttons, as the bits of XInput's `wButtons`, and its axes with their minimum value.
PAD_BUTTONS: dict[str, int] = {
    f"pad_{name}": 1 << bit
    for name, bit in (
        _assign_codes(0, "up down left right start back ls rs lb rb") | _assign_codes(12, "a b x y")
    ).items()
}
PAD_AXES = dict.fromkeys(("left_x", "left_y", "right_x", "right_y"), -1) | {"lt": 0, "rt": 0}

_KEY_NAMES = KEY_CODES | BUTTON_CODES | PAD_BUTTONS
_ALIASES = {
    "esc": "escape",
    "return": "enter",
    "control": "ctrl",
    "left_ctrl": "ctrl",
    "left_shift": "shift",
    "left_alt": "alt",
    "-": "minus",
    "=": "equals",
    "[": "left_bracket",
    "]": "right_bracket",
    ";": "semicolon",
    "'": "apostrophe",
    "`": "grave",
    "\\": "backslash",
    ",": "comma",
    ".": "period",
    "/": "slash",
}


def normalize_key_name(raw_name: str) -> str:
    """Return the canonical name of a key or button, ignoring case and resolving aliases."""
    name = "_".join(raw_name.lower().split())
    name = _ALIASES.get(name, name)
    if name not in _KEY_NAMES:
        raise UsageError(format_unknown_name("key", raw_name, _KEY_NAMES))
    return name

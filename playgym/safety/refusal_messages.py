"""Messages and hints for the codes in `info["gate"]` and `info["view"]`."""

_MESSAGES = {
    "dry_run": 'This is a dry run. Pass control="live" (--allow-input) to send input.',
    "not_attached": "Nothing is attached. Call reset().",
    "audit_failed": "The audit log cannot be written. Free some disk space.",
    "takeover": "The user took over. Only they can return control, with Shift+F12.",
    "resting": "No goal is running, so input is suspended. The next goal resumes it.",
    "hands_on": "The keyboard or mouse is in use. Stop using them.",
    "unattended": "There was no user input for 180 s. Pass unattended=True to run unattended.",
    "anticheat": "An anti-cheat program is running. Close it and its game.",
    "scan_failed": "The running programs cannot be checked for anti-cheat. Run playgym doctor.",
    "not_focused": "The game does not have focus. Click on it.",
    "elevated": "The game runs as administrator, so input cannot reach it. Start it normally.",
    "layout": "An input method intercepts the game's keys. Switch to a layout without one.",
    "pointer_outside": "A click would miss the game. Give the action a point inside it.",
    "black": "The frame is black. If it stays black, run the game in windowed mode.",
    "covered": "Another window covers the game. Move that window away.",
    "minimised": "The game is minimised. Restore it.",
    "off_screen": "Part of the game is off the screen. Move its window.",
    "wrong_shape": "The window's aspect ratio differs from the profile's size. Resize it.",
}


def is_refusal_code(code: str) -> bool:
    """Return whether `code` is one that `explain` describes."""
    return code in _MESSAGES


def explain(code: str) -> str:
    """Return the meaning of an `info["gate"]` or `info["view"]` code, followed by a hint."""
    return _MESSAGES.get(code, f"The reason is {code!r}. Run playgym doctor.")


def get_message_and_hint(code: str) -> tuple[str, str]:
    """Return the two parts of `explain(code)`."""
    message, _, hint = explain(code).partition(". ")
    return message, hint

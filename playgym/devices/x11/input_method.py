"""Query and switch Fcitx and IBus through their command-line tools."""

import os
import shutil
import subprocess
from functools import cached_property

_FCITX_STATES = {"0": "", "1": "", "2": "fcitx"}
_DIRECT_INPUT_ENGINE = "xkb:us::eng"


def _run_command(*command: str) -> str | None:
    try:
        result = subprocess.run(command, capture_output=True, text=True, timeout=2, check=True)
    except (OSError, subprocess.SubprocessError):
        return None
    return result.stdout.strip()


class InputMethod:
    """The desktop's input method. Cached: queries are slow, and only user input changes it."""

    def __init__(self) -> None:
        self._xmodifiers = os.environ.get("XMODIFIERS", "")
        self._fcitx_command = shutil.which("fcitx5-remote") or "fcitx-remote"

    @cached_property
    def current(self) -> str | None:
        """Its name while it composes text, "" while it passes keys through, or None if unknown."""
        if "fcitx" in self._xmodifiers:
            return _FCITX_STATES.get(_run_command(self._fcitx_command) or "")
        if "ibus" in self._xmodifiers:
            engine = _run_command("ibus", "engine")
            return "" if engine and engine.startswith("xkb:") else engine
        return ""

    def switch_to(self, name: str) -> None:
        """Switch to `name`, an earlier value of `current`, or with "" to direct input."""
        if "fcitx" in self._xmodifiers:
            _run_command(self._fcitx_command, "-o" if name else "-c")
        else:
            _run_command("ibus", "engine", name or _DIRECT_INPUT_ENGINE)
        vars(self).pop("current", None)

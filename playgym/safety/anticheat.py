"""Detect anti-cheat software, which may ban an account for synthetic input."""

import os
import re
import sys
from collections.abc import Collection
from contextlib import suppress

import psutil

from playgym.devices.desktop.window_matching import list_running_programs, normalize_program_name

# Full matches only: as prefixes, the short ones would match `vgcreate` and `gamemonitor`.
_PROGRAM_PATTERN = re.compile(
    r"easyanticheat\w*|start_protected_game|beservice(_x64)?|vgtray|vgc|sguard(64|bec|svc64)"
    r"|uncheater|gamemon(64)?(\.des)?|xxd-0(\.xem)?|pnkbstr[ab]|faceitservice"
)
# Kernel drivers are in no process list.
_DRIVERS = ("vgk", "bedaisy", "easyanticheatsys", "xhunter1", "randgrid", "faceit")


def find_running_anticheat(extra_names: Collection[str] = ()) -> list[str]:
    """Return the running known anti-cheats and `extra_names`. Raise `OSError` if the scan fails."""
    if not (programs := list_running_programs()).get(os.getpid()):
        raise OSError(f"the process list is incomplete: it lacks the current pid {os.getpid()}")
    extra_programs = set(map(normalize_program_name, extra_names))
    detected = {
        name
        for name in programs.values()
        if name in extra_programs or _PROGRAM_PATTERN.fullmatch(name)
    }
    if sys.platform == "win32":
        for name in _DRIVERS:
            with suppress(psutil.Error):  # it is not installed
                if psutil.win_service_get(name).status() == "running":
                    detected.add(name)
    return sorted(detected)

"""Release all keys when the input process dies without releasing them."""

import os
import subprocess
import sys
from collections.abc import Iterable
from contextlib import closing, suppress

from playgym.devices.desktop.launcher import spawn_detached
from playgym.devices.desktop.protocols import Desktop
from playgym.devices.desktop_factory import open_desktop
from playgym.devices.keys import BUTTON_CODES, KEY_CODES
from playgym.errors import TargetLostError

_KEY_NAMES = frozenset({*KEY_CODES, *BUTTON_CODES})
# The command is passed in environment variables, so killing by command line does not match it.
_WATCHDOG_SCRIPT = (
    'set /p _= & "%PROGRAM%" -P -m %MODULE%'
    if sys.platform == "win32"
    else 'read _; exec "$PROGRAM" -P -m "$MODULE"'
)


def release_all_keys(desktop: Desktop, extra_keys: Iterable[str] = ()) -> None:
    """Release `extra_keys`, and every key and button that `desktop` reports as pressed."""
    with suppress(TargetLostError):
        for name in _KEY_NAMES & {*extra_keys} | desktop.get_pressed_keys(_KEY_NAMES):
            desktop.send_key(name, down=False)


def start_watchdog() -> subprocess.Popen[bytes]:
    """Start a shell that releases all keys when this process exits. Kill it to cancel.

    As a shell, it survives a kill of all Python processes. It inherits stdout, so EOF on that
    pipe means that the keys are released.
    """
    env = {**os.environ, "PROGRAM": sys.executable, "MODULE": __name__}
    return spawn_detached(_WATCHDOG_SCRIPT, shell=True, stdin=subprocess.PIPE, env=env)


if __name__ == "__main__":
    with closing(open_desktop()) as desktop:
        release_all_keys(desktop, KEY_CODES)  # Wine does not report which scan codes are pressed

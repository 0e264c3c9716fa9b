"""Detect that the parent process has exited.

End-of-file on a pipe is not enough, because a fork of the parent keeps the pipe open.
`graceful.py` imports this module outside the package, so it must not import playgym.
"""

import os
import sys
from collections.abc import Callable


def create_parent_check(parent_pid: int) -> Callable[[], bool]:
    """Return a function that tells whether `parent_pid`, which started this process, is alive."""
    if sys.platform != "win32":
        return lambda: os.getppid() == parent_pid  # orphans are reparented
    import psutil

    try:
        return psutil.Process(parent_pid).is_running
    except psutil.NoSuchProcess:
        return lambda: False

"""Fork detection, and cleanup that runs even if `close` is never called."""

import os
import weakref
from contextlib import ExitStack

from playgym.errors import UsageError


class ProcessOwnership:
    """Records which process has a target open, so that a forked child cannot use it.

    Attributes:
        is_fork_safe: Whether the target is entirely in this process's memory, so that a forked
            child has an independent copy.
    """

    def __init__(self) -> None:
        self.is_fork_safe = False
        self._owner_pid: int | None = None

    @property
    def is_claimed(self) -> bool:
        """Whether any process has the target open."""
        return self._owner_pid is not None

    @property
    def is_inherited(self) -> bool:
        """Whether this process is a forked child that shares its parent's open target."""
        return not self.is_fork_safe and self._owner_pid not in (None, os.getpid())

    def check_owner(self) -> None:
        """Raise `UsageError` if another process has the target open."""
        if self.is_inherited:
            raise UsageError(
                f"Process {self._owner_pid} opened this env, so forked process {os.getpid()} "
                "cannot use it",
                hint="Create the env in the child, or fork before reset().",
            )

    def claim(self) -> None:
        """Record this process as the owner, unless another process is."""
        self.check_owner()
        self._owner_pid = os.getpid()

    def release(self) -> None:
        """Record that the target is closed."""
        self._owner_pid = None


def _close_in_owner_process(cleanup: ExitStack, owner_pid: int) -> None:
    if os.getpid() == owner_pid:  # a forked child must not close its parent's game
        cleanup.close()


def create_cleanup_stack(owner: object) -> ExitStack:
    """Return a stack that is closed when `owner` is garbage-collected, or when Python exits."""
    cleanup = ExitStack()
    weakref.finalize(owner, _close_in_owner_process, cleanup, os.getpid())
    return cleanup

"""The gate that authorizes all input to a user's desktop, phone or server."""

import hashlib
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path

from filelock import FileLock, Timeout

from playgym.errors import BusyError, ConsentError, OutputError, UsageError, format_unknown_name
from playgym.filesystem import get_data_directory
from playgym.safety.audit import AuditLog

CONTROL_MODES = ("live", "dry-run")
DRY_RUN = "dry_run"
_RETRY_INTERVAL_S = 1.0  # between attempts to write to a failed audit log

Interlock = Callable[[], str]  # returns a refusal code, or "" to allow input; called each tick


class Gate:
    """Enforces consent, exclusive control, interlocks and audit logging for one target.

    No file is opened before `open`.

    Args:
        control: "live" allows input, "dry-run" only logs it, and None means no consent.

    Attributes:
        log_path: The audit log file that was last written.
    """

    def __init__(self, control: str | None) -> None:
        if control is not None and control not in CONTROL_MODES:
            raise UsageError(format_unknown_name("control", control, CONTROL_MODES))
        self._control = control
        self._interlocks: Sequence[Interlock] = ()
        self._cleanup = ExitStack()
        self._log: AuditLog | None = None
        self._failed_at = 0.0
        self.log_path: Path | None = None

    def require_consent(self, target: str) -> None:
        """Raise `ConsentError` if `control` is None. Call this before any access to `target`."""
        if self._control is None:
            raise ConsentError(
                f"{target} belongs to a person, so `control` is required",
                hint='Pass control="live" (--allow-input) to send it input, '
                'or control="dry-run" (--dry-run) to observe only.',
            )

    def open(self, target: str, interlocks: Sequence[Interlock] = (), **details: object) -> None:
        """Lock `target` (if live) and start the audit log with an "attach" record of `details`.

        `target` is the lock's key, so every process must use the same name for one target.
        """
        self.close()
        self.require_consent(target)
        try:
            if self._control == "live":
                path = (
                    get_data_directory("locks") / hashlib.sha256(target.encode()).hexdigest()[:32]
                )
                self._cleanup.enter_context(FileLock(path, blocking=False, thread_local=False))
            self._log = AuditLog()
        except Timeout:
            raise BusyError(
                f"Another controller has locked {target}", hint="Stop that controller first."
            ) from None
        except (OSError, OutputError) as error:
            self.close()
            raise OutputError(
                f"The audit log cannot be written ({error.__context__ or error})",
                hint="Free some disk space, or set PLAYGYM_HOME to a writable directory.",
            ) from None
        self._cleanup.callback(self._log.close)
        self._interlocks, self._failed_at = interlocks, 0.0
        self.log_event("attach", target=target, control=self._control, **details)

    @property
    def refusal_reason(self) -> str:
        """The current refusal code (see `explain`), or "" if input is allowed."""
        if self._log is None:
            return "not_attached"
        if self._control != "live":
            return DRY_RUN
        if self._failed_at and time.monotonic() - self._failed_at > _RETRY_INTERVAL_S:
            self._failed_at = 0.0
            self.log_event("gap")
        if self._failed_at:
            return "audit_failed"
        return next((code for interlock in self._interlocks if (code := interlock())), "")

    def authorize_action(self, action: str, **details: object) -> str:
        """Log `action` as "act" or "refuse". Return the refusal code, or "" if it may be sent."""
        if refusal := self.refusal_reason:
            self.log_event("refuse", action=action, reason=refusal, **details)
        else:
            self.log_event("act", action=action, **details)
        return refusal or ("audit_failed" if self._failed_at else "")

    def log_event(self, event: str, **details: object) -> None:
        """Append a record to the audit log. Never pass secrets or typed text."""
        if self._log is not None:
            try:
                self._log.write(event, **details)
            except (OSError, OutputError):  # raising here could prevent a key release
                self._failed_at = self._failed_at or time.monotonic()
            self.log_path = self._log.path

    def close(self) -> None:
        """Close the audit log and release the lock. Idempotent."""
        with self._cleanup:
            self.log_event("stop")
            self._log = None

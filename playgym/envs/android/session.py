"""The lifecycle of one device: selection, consent, connection, idle timeouts and loss."""

import logging
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

from playgym.devices.android import device_selection, scrcpy_jar
from playgym.devices.android.adb import AdbConnection
from playgym.devices.android.adb_transport import AdbTransport
from playgym.devices.android.connection import CommandError, DeviceConnection
from playgym.devices.android.practice.in_process import PracticeConnection, PracticeTransport
from playgym.devices.android.runtime import Runtime, get_device_identity
from playgym.devices.android.transport import Transport
from playgym.devices.processes.cleanup import ProcessOwnership
from playgym.errors import (
    BusyError,
    PlaygymError,
    RefusedError,
    TargetLostError,
    UsageError,
    format_unknown_name,
)
from playgym.safety import DRY_RUN, Gate, explain

Approver = Callable[[str], bool] | bool

TRANSPORTS = ("auto", "scrcpy", "adb")
_IDLE_CHECK_INTERVAL_S = 1.0
_log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class SessionConfig:
    """Device connection settings. `AndroidEnv` documents the fields."""

    device: str | Sequence[str] = "auto"
    control: str | None = None
    transport: str = "auto"
    scrcpy_server: str | os.PathLike[str] | None = None
    approve: Approver = False
    pause_after_s: float = 1200.0
    stop_after_s: float = 1800.0
    stream_side: int = 640
    stream_fps: int = 30

    def __post_init__(self) -> None:
        if self.transport not in TRANSPORTS:
            raise UsageError(format_unknown_name("transport", self.transport, TRANSPORTS))
        if not (isinstance(self.approve, bool) or callable(self.approve)):
            raise UsageError(f"approve must be a bool or a callable, got {self.approve!r}")
        if not (self.device_names and all(self.device_names)):
            raise UsageError(f"device must be a name or a list of names, got {self.device!r}")
        timeouts = self.pause_after_s, self.stop_after_s
        if not all(isinstance(timeout, int | float) and timeout > 0 for timeout in timeouts):
            raise UsageError(
                f"pause_after_s and stop_after_s must be greater than 0, got {timeouts}"
            )

    @property
    def device_names(self) -> list[str]:
        """The devices to try, in order. `--set` parses an all-digit serial as an int."""
        names = self.device if isinstance(self.device, list | tuple) else [self.device]
        return [str(name).strip() if isinstance(name, str | int) else "" for name in names]


class DeviceSession:
    """Connects to a device on first use and after a loss, and serializes access to it.

    Attributes:
        runtime: The selected device's runtime, fixed until `close`.
        transport: The open transport, or None.
        phase: "stopped", a boot phase, "ready", "paused" or "lost".
        ownership: Which process has the device open.
        sent_actions: The names of the actions sent since it was last cleared, as an ordered set.
        action_count: The number of actions that `authorize_action` has allowed.
    """

    def __init__(self, config: SessionConfig) -> None:
        self.config = config
        self.runtime: Runtime | None = None
        self.transport: Transport | None = None
        self.phase = "stopped"
        self.sent_actions: dict[str, None] = {}
        self.action_count = 0
        self.ownership = ProcessOwnership()
        self._gate = Gate(config.control)
        self._controlled_device = ""  # the gate stays open while this device is disconnected
        self._lock = threading.RLock()
        self._disconnect_stack = ExitStack()
        self._last_used_s = 0.0
        self._closed = threading.Event()

    @contextmanager
    def acquire_transport(self, expected: Transport | None = None) -> Iterator[Transport]:
        """Lock the device and yield its transport, starting, resuming or reconnecting as needed.

        Raises `TargetLostError` if `expected` is given and is no longer the current transport.
        """
        self.ownership.check_owner()  # before the lock, which a forked child may inherit as held
        with self._lock:
            if expected and expected is not self.transport:
                raise TargetLostError(
                    f"{expected.connection.serial} was lost, or stopped after the idle timeout"
                )
            try:
                self._resume_runtime()
                yield self.transport or self._connect_transport()
            except TargetLostError as error:
                self._gate.log_event("lost", cause=str(error))
                self.phase = "lost"
                self.disconnect()
                raise
            except KeyboardInterrupt:
                self.release_fingers()
                raise
            finally:
                self._last_used_s = time.monotonic()

    def on_disconnect(self, callback: Callable[[], None]) -> None:
        """Register `callback` to run when the current connection closes."""
        self._disconnect_stack.callback(callback)

    def _report_phase(self, phase: str) -> None:
        self.phase = phase
        # A boot can take a minute. WARNING is visible without any logging configuration.
        _log.warning("%s: %s", self.runtime.name if self.runtime else "Android", phase)

    def _connect_transport(self) -> Transport:
        connection = self._connect_runtime(self.runtime) if self.runtime else self._select_device()
        transport = self._open_transport(connection)
        self.on_disconnect(lambda: transport.close(self.phase == "lost"))
        self.transport, self.phase = transport, "ready"
        return transport

    def _select_device(self) -> DeviceConnection:
        busy_errors = []
        for name in self.config.device_names:
            for self.runtime in device_selection.find_runtimes(name):
                control = self.config.control or (None if self.runtime.is_user_owned else "live")
                self._gate = Gate(control)
                try:
                    connection = self._connect_runtime(self.runtime)
                except BaseException as error:
                    self.close()
                    if not isinstance(error, BusyError):
                        raise
                    busy_errors.append(error)
                    continue
                if self.runtime.is_managed and isinstance(connection, AdbConnection):
                    self._last_used_s, self._closed = time.monotonic(), threading.Event()
                    threading.Thread(
                        target=self._monitor_idle_time, args=(self._closed,), daemon=True
                    ).start()
                return connection
        hints = dict.fromkeys(error.hint for error in busy_errors if error.hint)
        raise BusyError("; ".join(error.message for error in busy_errors), hint=" ".join(hints))

    def _connect_runtime(self, runtime: Runtime) -> DeviceConnection:
        self.ownership.claim()
        self._gate.require_consent(runtime.name)
        connection = runtime.start(self._report_phase)
        if (
            isinstance(connection, AdbConnection)
            and (name := get_device_identity(connection)) != self._controlled_device
        ):
            self._controlled_device = ""
            self._gate.open(name, serial=connection.serial, runtime=runtime.kind)
            self._controlled_device = name
        return connection

    def _open_transport(self, connection: DeviceConnection) -> Transport:
        config = self.config
        if isinstance(connection, PracticeConnection):
            return PracticeTransport(connection)
        if config.transport != "adb" and isinstance(connection, AdbConnection):
            jar = scrcpy_jar.find_server(config.scrcpy_server)
            if jar or config.transport == "scrcpy":
                from playgym.devices.android.scrcpy import ScrcpyTransport  # PyAV is slow to import

                try:
                    return ScrcpyTransport(
                        connection,
                        jar or scrcpy_jar.install_server(),
                        max_size=config.stream_side,
                        fps=config.stream_fps,
                        power_on=not self.rejection_reason,
                    )
                except CommandError as error:
                    if config.transport == "scrcpy":
                        raise
                    _log.warning("Falling back to the adb transport: %s", error)
        return AdbTransport(connection)

    @property
    def _is_practice(self) -> bool:
        return self.runtime is not None and self.runtime.kind == "practice"

    @property
    def rejection_reason(self) -> str:
        """The reason why input is currently rejected, or ""."""
        if self._is_practice:  # it has no lock and no audit log
            return DRY_RUN if self.config.control == "dry-run" else ""
        return self._gate.refusal_reason

    def authorize_input(self, action: str, **details: object) -> str:
        """Audit-log `action`. Return the rejection reason, or "" if it may be sent."""
        if self._is_practice:
            reason = self.rejection_reason
        else:
            reason = self._gate.authorize_action(action, **details)
        if reason:
            self.release_fingers()  # later actions are rejected too, so none could release them
        return reason

    @contextmanager
    def authorize_action(self, action: str, **details: object) -> Iterator[Transport]:
        """Lock the device for one action. Raise `RefusedError` if the gate rejects it."""
        with self.acquire_transport() as transport:
            if reason := self.authorize_input(action, **details):
                raise RefusedError(f"{action} was not sent ({reason})", hint=explain(reason))
            self.action_count += 1
            transport.check_alive()
            transport.set_fingers({})
            yield transport
            self.sent_actions[action] = None

    def require_approval(self, command: str, description: str) -> None:
        """Raise unless the user approves `command`. Logs and errors show only `description`."""
        approve = self.config.approve
        if (approve(command) if callable(approve) else approve) is not True:
            self._gate.log_event("refuse", action=description, reason="not_approved")
            hint = "Pass approve=True (--approve), or a function that asks the user."
            raise RefusedError(
                f"{description} can modify the device and was not approved",
                hint="Request a different command." if callable(approve) else hint,
            )

    def _monitor_idle_time(self, closed: threading.Event) -> None:
        pause_s, stop_s = self.config.pause_after_s, self.config.stop_after_s
        while not closed.wait(_IDLE_CHECK_INTERVAL_S):
            with self._lock, suppress(PlaygymError):
                idle_s = time.monotonic() - self._last_used_s
                if closed.is_set() or not self.runtime:
                    return
                if idle_s >= stop_s:
                    self.close()
                elif idle_s >= pause_s and self.phase == "ready":
                    self.release_fingers()
                    self.runtime.set_paused(True)
                    self.phase = "paused"

    def _resume_runtime(self) -> None:
        if self.phase == "paused" and self.runtime:
            self.phase = "ready"
            with suppress(CommandError):  # if it exited while paused, the next use detects that
                self.runtime.set_paused(False)

    def release_fingers(self) -> None:
        """Release all fingers if the device is connected."""
        if self.ownership.is_inherited:
            return
        with self._lock, suppress(PlaygymError):
            if self.transport:
                self.transport.set_fingers({})

    def disconnect(self) -> None:
        """Release all fingers and close the transport, keeping the runtime."""
        with self._lock, self._disconnect_stack:
            self.transport = None

    def close(self) -> None:
        """Release the device, and stop it if it is managed. Idempotent."""
        if self.ownership.is_inherited:
            return
        with self._lock, ExitStack() as stack:
            self._closed.set()
            stack.callback(self.ownership.release)
            stack.callback(self._gate.close)
            if self.runtime:
                stack.callback(self.runtime.stop)
            stack.callback(self.disconnect)
            with suppress(PlaygymError):
                self._resume_runtime()
            self.runtime, self.phase, self._controlled_device = None, "stopped", ""

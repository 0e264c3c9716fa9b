"""The game's interval timers and timer descriptors, run on game time."""

import os
import select
import signal
from contextlib import suppress
from dataclasses import dataclass

from playgym.devices.lockstep.seccomp_listener import PendingSyscall, SeccompListener
from playgym.devices.lockstep.syscalls import SyscallKind
from playgym.devices.lockstep.timeouts import clear_times, read_times

TIMER_SYSCALL_KINDS = (
    SyscallKind.INTERVAL_TIMER,
    SyscallKind.TIMERFD_CREATE,
    SyscallKind.TIMERFD_SET,
)

_MIN_INTERVAL_NS = 1_000_000
_TFD_TIMER_ABSTIME = 1
_ITIMER_KEY = -1  # the key of a process's interval timer, in place of a descriptor


@dataclass(slots=True)
class _Timer:
    event_fd: int | None = None  # an eventfd, which reads and polls as a timerfd does
    due_ns: int | None = None
    interval_ns: int = 0


class TimerEmulator:
    """Emulates setitimer and timerfd, which the kernel would run in real time."""

    def __init__(self, listener: SeccompListener) -> None:
        self._listener = listener
        self._timers: dict[tuple[int, int], _Timer] = {}

    def handle_syscall(self, call: PendingSyscall, pid: int, now_ns: int) -> None:
        """Answer a call that creates or sets a timer."""
        kind, args = call.syscall.kind, call.args
        if kind is SyscallKind.TIMERFD_CREATE:
            event_fd = os.eventfd(0, os.EFD_CLOEXEC | (args[1] & os.O_NONBLOCK))
            key = pid, self._listener.return_descriptor(call, event_fd, args[1] & os.O_CLOEXEC)
            self._remove_timer(key)
            self._timers[key] = _Timer(event_fd)
        elif kind is SyscallKind.INTERVAL_TIMER and args[0] == signal.ITIMER_REAL:
            timer = self._timers.setdefault((pid, _ITIMER_KEY), _Timer())
            timer.interval_ns, delay_ns = read_times(call, args[1], 2, microseconds=True)
            timer.due_ns = now_ns + delay_ns if delay_ns else None
            clear_times(call, args[2], 2)
            self._listener.complete_syscall(call)
        elif kind is SyscallKind.TIMERFD_SET and (pid, args[0]) in self._timers:
            self._set_timerfd(call, self._timers[pid, args[0]], now_ns)
        else:
            self._listener.continue_syscall(call)

    def _set_timerfd(self, call: PendingSyscall, timer: _Timer, now_ns: int) -> None:
        poll = select.poll()
        poll.register(timer.event_fd or 0, select.POLLIN)
        for event_fd, _ in poll.poll(0):
            os.eventfd_read(event_fd)
        timer.interval_ns, delay_ns = read_times(call, call.args[2], 2)
        if delay_ns and call.args[1] & _TFD_TIMER_ABSTIME:
            delay_ns = max(1, delay_ns - now_ns)
        timer.due_ns = now_ns + delay_ns if delay_ns else None
        clear_times(call, call.args[3], 2)
        self._listener.complete_syscall(call)

    def fire_due_timers(self, limit_ns: int) -> bool:
        """Fire each timer that is due by `limit_ns` once. Return whether any was."""
        fired = False
        for (process, _), timer in self._timers.items():
            if timer.due_ns is None or timer.due_ns > limit_ns:
                continue
            fired, next_ns = True, timer.due_ns + max(timer.interval_ns, _MIN_INTERVAL_NS)
            timer.due_ns = None
            with suppress(ProcessLookupError):
                if timer.event_fd is None:
                    os.kill(process, signal.SIGALRM)
                else:
                    os.eventfd_write(timer.event_fd, 1)
                timer.due_ns = next_ns if timer.interval_ns else None
        return fired

    def save_state(self) -> dict[tuple[int, int], tuple[int | None, int]]:
        """Return the deadline and interval of each timer."""
        return {key: (timer.due_ns, timer.interval_ns) for key, timer in self._timers.items()}

    def restore_state(self, state: dict[tuple[int, int], tuple[int | None, int]]) -> None:
        """Restore the result of `save_state`. Timers that were created later are disarmed."""
        for key, timer in self._timers.items():
            timer.due_ns, timer.interval_ns = state.get(key, (None, 0))

    def _remove_timer(self, key: tuple[int, int]) -> None:
        if (timer := self._timers.pop(key, None)) and timer.event_fd is not None:
            os.close(timer.event_fd)

    def close(self) -> None:
        """Release the descriptors."""
        for key in list(self._timers):
            self._remove_timer(key)

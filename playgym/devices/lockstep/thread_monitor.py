"""Watch the threads of a process tree through /proc."""

import os
import time
from contextlib import suppress
from pathlib import Path

_EXITED_ERRORS = (FileNotFoundError, ProcessLookupError)
_IDLE_STATES, _STOPPED_STATES = b"SZX", b"Tt"


class ThreadMonitor:
    """Every thread of every descendant of one process.

    Attributes:
        pid_by_thread: The process id of each thread.
        is_stale: Set this when a thread or process may have started.
    """

    def __init__(self, root_pid: int) -> None:
        self._root_pid = root_pid
        self._stat_files: dict[int, int] = {}
        self.pid_by_thread: dict[int, int] = {}
        self._pids: set[int] = set()
        self.is_stale = True
        self.refresh_threads()

    def refresh_threads(self) -> None:
        """Enumerate the threads again if `is_stale` is set."""
        if not self.is_stale:
            return
        pid_by_thread: dict[int, int] = {}
        pending = [self._root_pid]
        while pending:
            process = pending.pop()
            with suppress(*_EXITED_ERRORS):
                for task in Path(f"/proc/{process}/task").iterdir():
                    if process != self._root_pid:
                        pid_by_thread[int(task.name)] = process
                    with suppress(*_EXITED_ERRORS):
                        pending += map(int, (task / "children").read_bytes().split())
        for thread in self._stat_files.keys() - pid_by_thread.keys():
            os.close(self._stat_files.pop(thread))
        for thread in pid_by_thread.keys() - self._stat_files.keys():
            with suppress(*_EXITED_ERRORS):
                path = f"/proc/{pid_by_thread[thread]}/task/{thread}/stat"
                self._stat_files[thread] = os.open(path, os.O_RDONLY)
        self.pid_by_thread, self._pids = pid_by_thread, set(pid_by_thread.values())

    def get_busy_threads(self) -> list[int]:
        """Return the threads that are runnable, in uninterruptible sleep or stopped."""
        return [
            thread for thread in self._stat_files if self._read_state(thread) not in _IDLE_STATES
        ]

    def list_live_threads(self) -> dict[int, int]:
        """Return the process id of each thread that has not exited."""
        return {
            thread: pid
            for thread, pid in self.pid_by_thread.items()
            if self._read_state(thread) not in b"ZX"
        }

    def _read_state(self, thread: int) -> int:
        try:
            stat = os.pread(self._stat_files[thread], 64, 0)
        except (KeyError, ProcessLookupError):
            return ord("X")
        return stat[stat.rindex(b")") + 2]

    def get_cpu_time_ns(self) -> int:
        """Return the total CPU time. If it is unchanged, no thread has run."""
        total = 0
        for process in self._pids:
            try:
                total += time.clock_gettime_ns((~process << 3) | 2)  # clock_getcpuclockid(3)
            except OSError:
                continue
        return total

    def has_stopped_process(self) -> bool:
        """Return whether a signal or a debugger has stopped any of the processes."""
        return any(self._read_state(process) in _STOPPED_STATES for process in self._pids)

    def close(self) -> None:
        """Release the open files."""
        while self._stat_files:
            os.close(self._stat_files.popitem()[1])

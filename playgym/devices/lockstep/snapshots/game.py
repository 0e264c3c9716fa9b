"""Snapshots of a lockstep game together with its X server and its home directory."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from playgym.devices.lockstep.scheduler import Scheduler
from playgym.devices.lockstep.snapshots.files import FileTree, read_file_tree, restore_file_tree
from playgym.devices.lockstep.snapshots.processes import (
    ProcessSnapshotter,
    ProcessState,
    StoppedThreads,
    stop_threads,
)
from playgym.devices.x11.xvfb import Xvfb

_THREAD_BYTES = 4096  # an estimate for one thread's registers


@dataclass(frozen=True, slots=True)
class GameState:
    """The contents of one snapshot. `size_bytes` excludes what it shares with earlier ones."""

    processes: dict[int, ProcessState]
    scheduler: bytes
    files: FileTree
    size_bytes: int


class GameSnapshotter:
    """Takes and restores the snapshots of one launch, between frames.

    The X server is included, so its framebuffer, resources, key state and sequence numbers stay
    consistent with the game's.
    """

    def __init__(self, scheduler: Scheduler, server: Xvfb, home: Path) -> None:
        self._scheduler, self._server, self._home = scheduler, server, home
        self._processes = ProcessSnapshotter(home)
        self._last_files: FileTree = {}

    @contextmanager
    def _stop_processes(self) -> Iterator[tuple[StoppedThreads, set[int]]]:
        """Yield the stopped threads and the X server's process ids."""
        with self._server.ping_lock:
            game_threads, server_threads = self._scheduler.list_idle_threads()
            with stop_threads(game_threads | server_threads) as stopped:
                yield stopped, set(server_threads.values())

    def save_game(self) -> GameState:
        """Return the current state. The game is unchanged, even after a `SnapshotError`."""
        scheduler, previous_files = self._scheduler, self._last_files
        try:
            with self._stop_processes() as (stopped, server_pids):
                scheduler_state = scheduler.save_state()
                with scheduler.lift_suspension() as suspended_pids:
                    processes = self._processes.save_processes(
                        stopped, server_pids, scheduler.get_timed_syscalls(), suspended_pids
                    )
        finally:
            scheduler.adopt_restarted_calls()
        files = self._last_files = read_file_tree(self._home, previous_files)
        size_bytes = sum(
            len(data)
            for name, data in files.items()
            if data and data is not previous_files.get(name)
        ) + sum(
            len(state.pages.compressed)
            + state.pages.numbers.nbytes
            + sum(map(len, state.relocated_data.values()))
            + _THREAD_BYTES * len(state.registers)
            for state in processes.values()
        )
        return GameState(processes, scheduler_state, files, size_bytes)

    def restore_game(self, state: GameState) -> None:
        """Restore `state`. After any error, the game must be closed."""
        with self._stop_processes() as (stopped, _), self._scheduler.lift_suspension():
            restore_file_tree(self._home, state.files)
            self._processes.restore_processes(stopped, state.processes)
            self._scheduler.restore_state(state.scheduler)
        self._scheduler.adopt_restarted_calls()

    def close(self) -> None:
        """Release the base images."""
        self._processes.close()

"""Run a game one frame at a time."""

import ctypes
import os
import pickle
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from playgym.devices.lockstep.busy_wait import BusyWaitDetector
from playgym.devices.lockstep.clock import SECOND_NS, GameClock
from playgym.devices.lockstep.entropy import ENTROPY_SYSCALL_KINDS, EntropySource
from playgym.devices.lockstep.frame_limiter import FrameLimiter
from playgym.devices.lockstep.ptrace import Tracee
from playgym.devices.lockstep.seccomp_listener import PendingSyscall, SeccompListener
from playgym.devices.lockstep.syscalls import Syscall, SyscallKind, get_architecture
from playgym.devices.lockstep.thread_monitor import ThreadMonitor
from playgym.devices.lockstep.timeouts import expire_wait, read_timeout
from playgym.devices.lockstep.timers import TIMER_SYSCALL_KINDS, TimerEmulator
from playgym.devices.stopwatch import Stopwatch
from playgym.devices.x11.damage import DamageMonitor
from playgym.errors import MissingDependencyError, TargetLostError

_CLOCK_INCREMENT_NS = 1_000_000
_MAX_IDLE_POLLS = 100  # more input polls without a draw mean that the thread waits for the clock
_MAX_SPIN_ROUNDS = 32  # clock increments before a frame without a draw ends
_FAST_POLL_COUNT = 8
_SAVED_ATTRIBUTES = (
    *("_start_ns", "_limit_ns", "_frame", "_frame_ns", "_slack_ns", "_limiter", "_waits"),
    *("_parked", "_overslept_ns", "_poll_count", "_has_pending_input", "_suspended_pids"),
    *("_render_thread", "_busy_wait_detector"),
)
_libc = ctypes.CDLL(None)


@dataclass(slots=True)
class _Wait:
    """A thread's sleep or timed wait, either held in its notification or blocked in the kernel."""

    call: PendingSyscall
    syscall: Syscall  # the original, since `call` may be a `restart_syscall`
    deadline_ns: int
    expires_in_real_time: bool = False
    is_held: bool = True
    is_interrupted: bool = False


class Scheduler:
    """Advances the game clock, wakes the threads that are due, and waits until all are idle.

    Args:
        listener: Reports the game's sleeps, timed waits and reads from the X server.
        clock: The clock that the game reads.
        game_threads: The game's threads.
        server_threads: The X server's threads.
        damage: Reports draw requests.
        fps: Frames per second of game time.
        timeout_s: The real time that one frame may take.
        seed: The seed of the game's random numbers.
        is_paced: Whether the game sleeps in every frame, so that its reads are not reported.
        catches_up: Whether to advance the clock by a whole step at once.
    """

    def __init__(
        self,
        listener: SeccompListener,
        clock: GameClock,
        game_threads: ThreadMonitor,
        server_threads: ThreadMonitor,
        damage: DamageMonitor,
        *,
        fps: float,
        timeout_s: float,
        seed: int,
        is_paced: bool,
        catches_up: bool,
    ) -> None:
        self._reports_reads, self._catches_up = not is_paced, catches_up
        self._entropy = EntropySource(listener, seed)
        self._listener, self._clock, self._damage = listener, clock, damage
        self._game_threads, self._server_threads = game_threads, server_threads
        self._frame_ns = SECOND_NS / fps
        self._slack_ns = int(self._frame_ns / 4)  # absorbs games' rounding to milliseconds
        self._timeout_s = timeout_s
        self._tgkill = get_architecture().tgkill
        self._start_ns = self._limit_ns = clock.now_ns
        self._frame = 0.0
        self._limiter = FrameLimiter()
        self._busy_wait_detector = BusyWaitDetector()
        self._timers = TimerEmulator(listener)
        self._waits: dict[int, _Wait] = {}
        self._parked: dict[int, PendingSyscall] = {}  # held at a poll until the clock moves
        self._overslept_ns: dict[int, int] = {}
        self._poll_count = 0
        self._has_pending_input = False
        self._suspended_pids: set[int] = set()
        self._frame_stopwatch = Stopwatch()
        self._render_thread: int | None = None
        self._has_read_input = False

    def notify_input_sent(self) -> None:
        """Record that the game has unread input."""
        self._has_pending_input = True

    def advance_frames(self, frame_count: int) -> None:
        """Run `frame_count` frames. The game is then paused, with its last frame fully drawn."""
        for length_frames in [frame_count] if self._catches_up else [1] * frame_count:
            self._run_frame(length_frames)
        self._suspend_game()

    def list_idle_threads(self) -> tuple[dict[int, int], dict[int, int]]:
        """Return the process id of each thread of the game and of the X server, once it is idle."""
        self.adopt_restarted_calls()  # input since the last frame may have woken a thread
        self._wait_for_server()
        self._game_threads.refresh_threads()
        self._server_threads.is_stale = True
        self._server_threads.refresh_threads()
        return self._game_threads.list_live_threads(), self._server_threads.list_live_threads()

    def get_timed_syscalls(self) -> dict[int, int]:
        """Return the x86-64 number of the sleep or timed wait that each thread is in."""
        return {thread: wait.syscall.x86_64 for thread, wait in self._waits.items()}

    def save_state(self) -> bytes:
        """Return the state that must be restored together with the game's memory."""
        values = [getattr(self, name) for name in _SAVED_ATTRIBUTES]
        timers, draw_count = self._timers.save_state(), self._entropy.draw_count
        return pickle.dumps((values, timers, draw_count, self._clock.now_ns))

    def restore_state(self, state: bytes) -> None:
        """Restore the result of `save_state`, within `lift_suspension`."""
        values, timers, self._entropy.draw_count, self._clock.now_ns = pickle.loads(state)
        vars(self).update(zip(_SAVED_ATTRIBUTES, values, strict=True))
        self._timers.restore_state(timers)
        self._listener.deferred_calls.clear()
        self._damage.read_draw_extent()

    @contextmanager
    def lift_suspension(self) -> Iterator[set[int]]:
        """Cancel SIGSTOP while all threads are ptrace-stopped, and yield the affected processes."""
        for pid in self._suspended_pids:
            os.kill(pid, signal.SIGCONT)
        try:
            yield self._suspended_pids
        finally:
            for thread, pid in self._game_threads.pid_by_thread.items():
                if pid in self._suspended_pids:
                    self._stop_thread(thread)

    def adopt_restarted_calls(self) -> None:
        """Hold or continue the calls that threads make again after ptrace has interrupted them."""
        pid_by_thread = self._game_threads.pid_by_thread
        busy_threads = self._game_threads.get_busy_threads
        self._frame_stopwatch = Stopwatch()
        deferred_calls, self._listener.deferred_calls = self._listener.deferred_calls, {}
        while not self._is_frame_overdue():
            is_idle = all(pid_by_thread.get(t) in self._suspended_pids for t in busy_threads())
            if not (call := self._listener.receive_syscall(0)):
                if is_idle:
                    self._listener.deferred_calls = deferred_calls
                    return
                os.sched_yield()
            elif call.thread in self._parked:
                self._parked[call.thread] = call
            elif not ((wait := self._waits.get(call.thread)) and self._is_same_call(call, wait)):
                deferred_calls[call.thread] = call  # it belongs to the next frame
            elif wait.is_held:
                wait.call = call
            else:
                self._listener.continue_syscall(call)
        raise TargetLostError(f"The game did not become idle in {self._timeout_s:g} s")

    def align_frames(self) -> None:
        """Offset the frame boundaries of a started game by half a frame.

        A game reads its start time on one of our boundaries, so rounding would otherwise decide
        which frame gets each tick. The draw statistics of the loading phase are discarded.
        """
        if not self._has_read_input:  # the filter passes the calls of any other architecture
            raise MissingDependencyError(
                "Lockstep cannot intercept the game's system calls: it is a 32-bit program, or "
                "was started by another service",
                hint="Use clock='realtime'.",
            )
        self._limiter = FrameLimiter()
        self._run_frame(1.5)
        self._limiter.reset_frames_ahead()
        self._suspend_game()

    def measure_fps(self) -> float:
        """Continue in 1 ms frames, and return the game's draw rate, from 0 to 1000 Hz."""
        self._start_ns, self._frame = self._limit_ns, 0
        self._frame_ns, self._slack_ns = _CLOCK_INCREMENT_NS, 0
        drawn_ms: list[int] = []
        while len(drawn_ms) < 40 and self._frame < 1000:
            self._run_frame(1)
            drawn_ms += [int(self._frame)] * self._limiter.has_drawn
        drawn_ms = drawn_ms[3:]  # the first draws still follow the previous frame length
        return 1000 * (len(drawn_ms) - 1) / (drawn_ms[-1] - drawn_ms[0]) if drawn_ms[1:] else 0.0

    def close(self) -> None:
        """Close the emulated timers."""
        self._timers.close()

    def _run_frame(self, length_frames: float) -> None:
        self._frame_stopwatch = Stopwatch()
        self._frame += length_frames
        now_ns = self._start_ns + round(self._frame * self._frame_ns)
        self._limit_ns = now_ns + self._slack_ns
        self._damage.read_draw_extent()
        self._limiter.start_frame()
        self._set_clock(now_ns)
        self._overslept_ns = {
            thread: min(now_ns - wait.deadline_ns, int(self._frame_ns))
            for thread, wait in self._waits.items()
        }
        due = self._get_due_waits()
        self._resume_game()
        if self._has_pending_input:
            self._deliver_input()
        self._wake_threads(due)
        while self._timers.fire_due_timers(self._limit_ns):
            self._run_until_idle()
        spin_rounds = 0
        while not self._limiter.has_drawn:
            # No draw yet: the game may have rounded its time down, or sleep twice per frame.
            if self._parked and spin_rounds < _MAX_SPIN_ROUNDS:
                spin_rounds += 1
                self._set_clock(min(self._clock.now_ns + _CLOCK_INCREMENT_NS, self._limit_ns))
                self._resume_game()
                self._run_until_idle()
            elif due := self._collect_late_waits():
                self._wake_threads(due)
            else:
                break

    def _get_due_waits(self) -> list[_Wait]:
        return [wait for wait in self._waits.values() if wait.deadline_ns <= self._limit_ns]

    def _deliver_input(self) -> None:
        """Let threads that are blocked on input read it before any other thread wakes."""
        for wait in self._waits.values():
            if not wait.call.is_sleep:
                self._forward_to_kernel(wait)
        self._run_until_idle()
        self._has_pending_input = False

    def _collect_late_waits(self) -> list[_Wait]:
        """Return the waits that began in this frame and would have ended in it."""
        now_ns = self._clock.now_ns
        due_waits = self._get_due_waits()
        if due_waits and now_ns < self._limit_ns:
            first_ns = min(wait.deadline_ns for wait in due_waits)
            self._set_clock(min(max(first_ns, now_ns + _CLOCK_INCREMENT_NS), self._limit_ns))
            return [wait for wait in due_waits if wait.deadline_ns <= self._clock.now_ns]
        due = []
        for thread, wait in self._waits.items():
            duration_ns = max(wait.deadline_ns - now_ns, _CLOCK_INCREMENT_NS)
            credit_ns = self._overslept_ns.get(thread, 0)
            if credit_ns > 0 and duration_ns <= credit_ns + self._slack_ns:
                self._overslept_ns[thread] -= duration_ns
                wait.deadline_ns = now_ns
                due.append(wait)
        return due

    def _set_clock(self, now_ns: int) -> None:
        self._clock.set_time(now_ns)
        self._busy_wait_detector.reset()
        self._poll_count = 0

    def _wake_threads(self, due: list[_Wait]) -> None:
        """Expire these waits in deadline order, running until idle after each to avoid races."""
        if not due:
            self._run_until_idle()
        for wait in sorted(due, key=lambda wait: wait.deadline_ns):
            thread = wait.call.thread
            if self._waits.get(thread) is not wait:
                continue  # an earlier thread woke it
            if wait.call.is_sleep:
                del self._waits[thread]
                expire_wait(self._listener, wait.call, wait.call)
            else:
                self._forward_to_kernel(wait)  # its descriptor or futex may be ready
            self._run_until_idle(call_expected=wait.call.is_sleep and thread == self._render_thread)
            if self._waits.get(thread) is wait:
                self._interrupt_waits([wait])
                self._continue_processes()
                self._run_until_idle()

    def _forward_to_kernel(self, wait: _Wait) -> None:
        if wait.is_held:
            wait.is_held = False
            self._listener.continue_syscall(wait.call)

    def _run_until_idle(self, *, call_expected: bool = False) -> None:
        """Handle system calls until no game thread and no X server thread is runnable."""
        polls_left = _FAST_POLL_COUNT * (
            not call_expected and (self._is_paced() or not self._limiter.frame_extent)
        )
        while True:
            if call := self._listener.receive_syscall(0 if polls_left else 1):
                polls_left = _FAST_POLL_COUNT if self._handle_syscall(call) else 0
                if polls_left:
                    os.sched_yield()  # the notification preempted the thread before it blocked
            elif self._is_idle(classify_threads=not polls_left):
                if not (call := self._listener.receive_syscall(0)):
                    break
                self._handle_syscall(call)
            elif polls_left:
                polls_left -= 1
                os.sched_yield()
            if self._is_frame_overdue():
                raise TargetLostError(f"The game did not finish a frame in {self._timeout_s:g} s")
        # An interrupted wait that was not restarted had already completed.
        self._waits = {t: wait for t, wait in self._waits.items() if not wait.is_interrupted}
        self._detect_draw()

    def _is_frame_overdue(self) -> bool:
        return self._frame_stopwatch.read_elapsed_s() > self._timeout_s

    def _is_paced(self) -> bool:
        return self._render_thread in self._waits or self._render_thread in self._parked

    def _is_idle(self, *, classify_threads: bool) -> bool:
        game, server, detector = self._game_threads, self._server_threads, self._busy_wait_detector
        cpu_ns = game.get_cpu_time_ns() + server.get_cpu_time_ns()
        game.refresh_threads()
        busy = game.get_busy_threads()
        detector.background_threads.intersection_update(busy)
        working = [t for t in busy if t not in detector.background_threads]
        if working and classify_threads:
            self._detect_draw()
            detector.classify_threads(
                working, game_is_waiting=self._is_paced() and self._render_thread not in busy
            )
        if working or server.get_busy_threads():
            return False
        # Thread states are not read atomically, so one may have woken another in between.
        if not busy and cpu_ns != game.get_cpu_time_ns() + server.get_cpu_time_ns():
            return False
        game.is_stale = False
        return True

    def _detect_draw(self) -> bool:
        if extent := self._damage.read_draw_extent():
            self._limiter.record_draw(extent)
            self._busy_wait_detector.reset()
            self._poll_count = 0
        return bool(extent)

    def _handle_syscall(self, call: PendingSyscall) -> bool:
        """Continue or hold one system call. Return whether its thread is now blocked."""
        thread, kind = call.thread, call.syscall.kind
        previous_wait = self._waits.pop(thread, None)
        self._parked.pop(thread, None)
        if kind is SyscallKind.RECEIVE:
            self._has_read_input = True
            return self._handle_poll(call)
        if kind in ENTROPY_SYSCALL_KINDS:
            self._entropy.handle_syscall(call)
            return False
        if kind is SyscallKind.BUSY_WAIT:
            return self._handle_busy_wait(call)
        if kind is SyscallKind.EXEC:
            self._handle_exec(call)
            return False
        if kind in TIMER_SYSCALL_KINDS:
            self._game_threads.refresh_threads()
            self._timers.handle_syscall(
                call, self._game_threads.pid_by_thread.get(thread, thread), self._clock.now_ns
            )
            return False
        if previous_wait and self._is_restart(call, previous_wait):
            self._restart_wait(call, previous_wait)
            return True
        if kind in (SyscallKind.SPAWN, SyscallKind.RESTART):
            self._game_threads.is_stale |= kind is SyscallKind.SPAWN
            self._listener.continue_syscall(call)
            return False
        duration_ns, expires_in_real_time = read_timeout(call, self._clock.now_ns)
        if duration_ns <= 0:
            return self._handle_poll(call)
        if not self._reports_reads:
            self._has_read_input = True
            if self._detect_draw():
                self._render_thread = thread
        wait = self._waits[thread] = _Wait(call, call.syscall, self._clock.now_ns + duration_ns)
        if not call.is_sleep:
            wait.expires_in_real_time = expires_in_real_time
            # In the kernel, a short timeout could expire in real time before this frame ends.
            is_due_next_frame = wait.deadline_ns <= self._limit_ns + self._frame_ns
            wait.is_held = expires_in_real_time and is_due_next_frame and self._limiter.has_drawn
            if not wait.is_held:
                self._listener.continue_syscall(call)
        return True

    def _handle_exec(self, call: PendingSyscall) -> None:
        """Continue an `execve`, and install the game clock in the new program."""
        self._game_threads.refresh_threads()
        process = self._game_threads.pid_by_thread.get(call.thread, call.thread)
        with suppress(ProcessLookupError), Tracee(call.thread) as tracee:
            self._listener.continue_syscall(call)
            if tracee.finish_exec(process):
                self._entropy.seed_process(tracee)
                self._clock.install_vdso(tracee)
        self._game_threads.is_stale = True

    def _handle_busy_wait(self, call: PendingSyscall) -> bool:
        """Hold a thread that keeps reading the clock until the clock moves."""
        if self._detect_draw():
            self._render_thread = call.thread
        if is_polling := self._busy_wait_detector.is_polling_clock(call.thread):
            self._parked[call.thread] = call
        else:
            self._listener.continue_syscall(call)
        return is_polling

    def _wait_for_server(self) -> None:
        while self._server_threads.get_busy_threads() and not self._is_frame_overdue():
            os.sched_yield()

    def _handle_poll(self, call: PendingSyscall) -> bool:
        """Handle a non-blocking read or poll. Return whether the thread was parked."""
        if self._limiter.frame_extent and not self._limiter.is_blocked:
            self._wait_for_server()  # it may still be processing a draw request
        if self._detect_draw():
            self._render_thread = call.thread
        self._poll_count += 1
        if self._limiter.is_blocked or self._poll_count > _MAX_IDLE_POLLS:
            self._parked[call.thread] = call
            return True
        self._listener.continue_syscall(call)
        return False

    @staticmethod
    def _is_same_call(call: PendingSyscall, wait: _Wait) -> bool:
        end = (call.syscall.timeout_index or 0) + 1
        return call.syscall == wait.syscall and call.args[:end] == wait.call.args[:end]

    def _is_restart(self, call: PendingSyscall, wait: _Wait) -> bool:
        if call.syscall.kind is SyscallKind.RESTART:
            return True
        return self._is_same_call(call, wait) and (wait.is_held or wait.is_interrupted)

    def _restart_wait(self, call: PendingSyscall, wait: _Wait) -> None:
        """Resume or expire a wait that a signal interrupted."""
        wait.is_interrupted = False
        if wait.is_held:
            wait.call = call
        elif wait.deadline_ns <= self._limit_ns and not self._has_pending_input:
            expire_wait(self._listener, call, wait.call)
            return
        else:
            self._listener.continue_syscall(call)
        self._waits[call.thread] = wait

    def _interrupt_waits(self, waits: list[_Wait]) -> None:
        """Send SIGSTOP to these waits' processes. After SIGCONT, each wait is reported again."""
        for wait in waits:
            self._stop_thread(wait.call.thread)
        for thread, wait in self._waits.items():
            if (
                not wait.is_held
                and self._game_threads.pid_by_thread.get(thread) in self._suspended_pids
            ):
                wait.is_interrupted = True
                self._stop_thread(thread)

    def _stop_thread(self, thread: int) -> None:
        if process := self._game_threads.pid_by_thread.get(thread):
            _libc.syscall(self._tgkill, process, thread, signal.SIGSTOP)
            self._suspended_pids.add(process)
        else:
            self._waits.pop(thread, None)

    def _suspend_game(self) -> None:
        """Stop the threads that would use CPU time, or time out in real time, between steps."""
        for thread in self._busy_wait_detector.background_threads:
            self._stop_thread(thread)
        self._interrupt_waits(
            [w for w in self._waits.values() if w.expires_in_real_time and not w.is_held]
        )

    def _resume_game(self) -> None:
        self._continue_processes()
        while self._parked and not self._limiter.is_blocked:
            thread, call = self._parked.popitem()
            self._overslept_ns[thread] = int(self._frame_ns)
            self._listener.continue_syscall(call)

    def _continue_processes(self) -> None:
        while self._suspended_pids:
            with suppress(ProcessLookupError):
                os.kill(self._suspended_pids.pop(), signal.SIGCONT)

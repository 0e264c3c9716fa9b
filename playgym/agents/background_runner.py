"""Run goals in the background, on one thread that owns the env."""

import atexit
import queue
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from functools import partial
from typing import Any, Self, TypeVar

from playgym.agents.episode_runner import find_desktop_target
from playgym.agents.watch import Watched
from playgym.envs.protocols import get_refusal
from playgym.errors import BusyError, PlaygymError, RefusedError, UsageError
from playgym.policies.base import Outcome
from playgym.policies.goals import Goal
from playgym.vision.frame import Pixels
from playgym.wrappers.goal_execution import GoalExecution, GoalResult
from playgym.wrappers.goals import GoalLike, GoalWrapper
from playgym.wrappers.wrapper_chain import find_wrapper, release_input

Result = TypeVar("Result")

_LIVE_VIEW_POLL_INTERVAL_S = 0.03
# Set once the request that the calling thread serves is cancelled. None outside `cancellable`.
_cancel_event: ContextVar[threading.Event | None] = ContextVar("cancel_event", default=None)


@dataclass(frozen=True, slots=True)
class Status:
    """A snapshot of a `Runner`'s state.

    Attributes:
        running: The running goal, or "".
        seconds: The goal's elapsed game time.
        reason: The policy's reason for its last action.
        news: The goal's most recent notable events.
        info: The env's latest `info`.
        chat: The most recent lines of the game's chat.
        end: Why no episode is running, or "" during an episode.
        last: The result of the last finished goal.
    """

    running: str
    seconds: float
    reason: str
    news: list[str]
    info: dict[str, Any]
    chat: list[Any]
    end: str
    last: GoalResult | None


class Runner:
    """Runs goals on a background thread that owns `env` until `close`. Methods are thread-safe.

    Args:
        env: The env, which need not have been reset.
        silence_s: The idle timeout: a goal is aborted if no method is called for this long.
        patience_s: The call timeout: how long a call waits for the env thread before `BusyError`.
        standby: Whether to run a real-time game's standby goal, if it has one, between goals.
        share_desktop: Whether the user can use their desktop between goals without a takeover.

    Attributes:
        last: The result of the last finished goal.
    """

    def __init__(
        self,
        env: GoalWrapper,
        *,
        silence_s: float = 90.0,
        patience_s: float | None = None,
        standby: bool = False,
        share_desktop: bool = False,
    ) -> None:
        self.env, self._idle_timeout_s, self._call_timeout_s = env, silence_s, patience_s
        use_standby = standby and env.realtime and not env.segments
        self._standby_goal = next(
            (
                name
                for name, goal_type in env.goals.kinds.items()
                if goal_type.is_standby and use_standby
            ),
            "",
        )
        self._live_view = find_wrapper(env, Watched)
        if self._live_view:
            self._live_view.step_waits = False  # the env thread must serve calls in a takeover
        self._desktop_target = find_desktop_target(env) if share_desktop else None
        self._jobs: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None]
        self._jobs = queue.SimpleQueue()
        self._state_changed = threading.Condition()
        self._execution: GoalExecution | None = None
        self._goal_cancel_events: list[threading.Event] = []
        self._is_standby = self._stop_requested = self._closed = False
        self._last_call_time, self._waiter_count = time.monotonic(), 0
        self.last: GoalResult | None = None
        self._thread = threading.Thread(target=self._run_loop, name="playgym-runner", daemon=True)
        self._thread.start()
        atexit.register(self.close)

    @contextmanager
    def cancellable(self, cancel_event: threading.Event) -> Iterator[None]:
        """Make the block's calls one request, which any thread cancels by setting `cancel_event`.

        Its queued calls are then dropped, and a goal that it started or steered
        stops before the next step, unless a later request has steered that goal.
        """
        token = _cancel_event.set(cancel_event)
        try:
            yield
        finally:
            _cancel_event.reset(token)

    def stop_goal_on_cancel(self) -> None:
        """Stop the running goal if the calling thread's request is cancelled."""
        if cancel_event := _cancel_event.get():
            self._goal_cancel_events.append(cancel_event)

    def call(self, job: Callable[[], Result], *, sends_input: bool = False) -> Result:
        """Run `job` on the env thread between steps. `sends_input` requires that no goal runs."""
        cancel_event = _cancel_event.get()

        def run_checked_job() -> Result:
            if cancel_event and cancel_event.is_set():
                raise RefusedError("The request was cancelled", hint="Send it again if needed.")
            if sends_input:
                self._check_no_takeover()
                if self._active_execution:
                    raise BusyError(
                        f"{self._active_execution.policy.goal} is running", hint="Stop it first."
                    )
            return job()

        future: Future[Result] = Future()
        self._last_call_time = time.monotonic()
        with self._state_changed:
            if self._closed:
                raise UsageError("The runner is closed", hint="Create a new Runner.")
            self._jobs.put((partial(copy_context().run, run_checked_job), future))
        try:
            return future.result(self._call_timeout_s)
        except TimeoutError:
            if future.done():
                raise
            state = "was dropped from the queue" if future.cancel() else "is still running"
            raise BusyError(
                f"The call timed out after {self._call_timeout_s:g} s and {state}",
                hint="Check the status again shortly.",
            ) from None
        finally:
            self._last_call_time = time.monotonic()

    def reset(self, seed: int | None = None) -> None:
        """Abort any running goal, and start an episode."""

        def reset_episode() -> None:
            self._check_no_takeover()
            self._end_goal((Outcome.ABORTED, "the episode was reset"))
            self._set_desktop_idle(False)
            self.env.reset(seed=seed)

        self.call(reset_episode)

    def start(self, goal: GoalLike, *, reset: bool = False) -> None:
        """Start `goal` and return. A running goal is steered to it if possible, else replaced.

        With `reset`, an episode is started first if none is running.
        """
        self.call(lambda: self._start_goal(self.env.goals.parse_goal(goal), reset=reset))

    def steer(self, goal: GoalLike) -> None:
        """Change the running goal to `goal`, from the next step."""

        def update_goal() -> None:
            if not self._active_execution:
                raise UsageError("No goal is running", hint="Start a goal first.")
            self._start_goal(self.env.goals.parse_goal(goal))

        self.call(update_goal)

    def status(self) -> Status:
        """Return the current status without waiting for the env thread."""
        self._last_call_time, execution, env = time.monotonic(), self._active_execution, self.env
        progress: tuple[str, float, str, list[str]] = ("", 0.0, "", [])
        if execution:
            progress = (
                execution.policy.goal,
                execution.seconds,
                execution.policy.reason,
                list(execution.notable_events.copy()),
            )
        return Status(*progress, env.info, list(env.chat.copy()), env.end, self.last)

    def look(self) -> tuple[Status, Pixels | None]:
        """Return the status and the current frame, refreshed if no goal is running."""

        def capture_state() -> tuple[Status, Pixels | None]:
            if not (self._execution or self.env.segments or self.hands_off):
                self.env.refresh_observation()
            return self.status(), self.env.get_image()

        return self.call(capture_state)

    def wait(self, timeout_s: float | None = None, *, news_after: int = -1) -> GoalResult | None:
        """Block until no goal is running and return the last result, or None if it still runs.

        Args:
            timeout_s: The maximum time to wait, or None for no limit.
            news_after: If 0 or more, also return as soon as `news_count` exceeds this value.
        """

        def should_wake() -> bool:
            return (
                not (execution := self._active_execution) or 0 <= news_after < execution.event_count
            )

        with self._state_changed:
            self._waiter_count += 1
            try:
                self._state_changed.wait_for(should_wake, timeout_s)
            finally:
                self._last_call_time, self._waiter_count = time.monotonic(), self._waiter_count - 1
            return None if self._active_execution else self.last

    @property
    def news_count(self) -> int:
        """The number of notable events of the running goal."""
        return execution.event_count if (execution := self._active_execution) else 0

    def stop(self) -> GoalResult | None:
        """Abort the running goal, release all input, and return the last result."""
        self._stop_requested = True  # takes effect even if the call below times out
        self.call(self._check_stop_conditions)
        return self.last

    def close(self) -> None:
        """Abort the running goal and join the env thread. The env is not closed."""
        atexit.unregister(self.close)
        with self._state_changed:
            self._closed = True
            self._jobs.put(None)
        self._thread.join()
        if self._live_view:
            self._live_view.step_waits = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def _active_execution(self) -> GoalExecution | None:
        return None if self._is_standby else self._execution

    @property
    def hands_off(self) -> bool:
        """Whether the user has pressed stop or started a takeover on the live page."""
        return self._live_view is not None and (self._live_view.taken or self._live_view.stopped)

    @property
    def called_off(self) -> bool:
        """Whether the user has pressed stop on the live page, or taken over their desktop."""
        return (
            bool(self._live_view and self._live_view.stopped)
            or get_refusal(self.env.info) == "takeover"
        )

    def _check_no_takeover(self) -> None:
        if self.hands_off:
            raise RefusedError(
                "A person has stopped or taken over the game on the live page",
                hint="Wait until they return control.",
            )

    def _start_goal(self, goal: Goal, *, reset: bool = False) -> None:
        self._check_no_takeover()
        if self._active_execution and self.env.update_goal(self._active_execution, goal):
            if not goal.is_concurrent:
                self._goal_cancel_events = []
                self.stop_goal_on_cancel()
            return
        self._end_goal((Outcome.ABORTED, "another goal took its place"), release_input=False)
        try:
            self._set_desktop_idle(False)
            if reset and self.env.end:
                self.env.reset()
            self._goal_cancel_events = []
            self.stop_goal_on_cancel()
            self._execution = self.env.start_goal(goal)
        except BaseException:
            release_input(self.env)
            raise

    def _end_goal(
        self, termination: tuple[Outcome, str] | None, *, release_input: bool = True
    ) -> GoalResult | None:
        if (execution := self._execution) is None:
            return None
        try:
            result = self.env.finish_goal(execution, termination, release_and_pause=release_input)
        except Exception as error:  # waiters must be notified even if the env failed
            result = execution.build_result(
                Outcome.FAILED, repr(error), self.env.info, self.env.end
            )
        with self._state_changed:
            self.last = self.last if self._is_standby else result
            self._execution, self._is_standby = None, False
            self._state_changed.notify_all()
        return result

    def _set_desktop_idle(self, is_idle: bool) -> None:
        if self._desktop_target:
            with suppress(PlaygymError):  # the next step reports it
                self._desktop_target.set_input_suspended(is_idle)

    def _check_stop_conditions(self) -> None:
        if self._stop_requested:
            self._stop_requested = False
            self._end_goal((Outcome.ABORTED, "it was stopped"))
            release_input(self.env)
        elif self._active_execution and any(map(threading.Event.is_set, self._goal_cancel_events)):
            self._end_goal((Outcome.ABORTED, "its request was cancelled"))
        elif self.hands_off:
            self._end_goal((Outcome.ABORTED, "a person stopped it"))
        elif (
            not self._waiter_count
            and time.monotonic() - self._last_call_time > self._idle_timeout_s
        ):
            self._end_goal(
                (Outcome.ABORTED, f"its supervisor was silent for {self._idle_timeout_s:g} s")
            )

    def _step_goal(self, execution: GoalExecution) -> None:
        event_count, was_standby = execution.event_count, self._is_standby
        if self.env.step_goal(execution):
            if execution.event_count != event_count:
                with self._state_changed:
                    self._state_changed.notify_all()
        elif (result := self._end_goal(None)) and self._standby_goal and not result.end:
            succeeded = result.outcome == Outcome.COMPLETED and result.steps
            if succeeded if was_standby else result.outcome != Outcome.ABORTED:
                self._is_standby = True
                self._execution = self.env.start_goal(self._standby_goal)

    def _run_iteration(self) -> None:
        try:
            self._check_stop_conditions()
            if self._execution:
                self._step_goal(self._execution)
            elif self._live_view and not self._closed:
                self._live_view.process_requests()
        except BaseException as error:  # such as a policy's sys.exit(); waiters must be notified
            cause = str(error) if isinstance(error, PlaygymError) else repr(error)
            loop = self.env.loop  # a partial step cannot be resumed
            loop.result.end, loop.result.error = loop.result.end or "error", cause
            loop.info = loop.info | {"end": "error", "error": cause}
            self._end_goal((Outcome.FAILED, cause))
            self._is_standby = False

    def _run_loop(self) -> None:
        while True:
            if not self._execution:
                self._set_desktop_idle(True)
            is_busy = bool(
                self._execution
                or (self._live_view and self._live_view.taken and not self._live_view.stopped)
            )
            try:
                entry = self._jobs.get(
                    not is_busy, _LIVE_VIEW_POLL_INTERVAL_S if self._live_view else None
                )
            except queue.Empty:
                self._run_iteration()
                continue
            if entry is None:
                self._stop_requested = True
                return self._run_iteration()
            job, future = entry
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(job())
                except BaseException as error:
                    future.set_exception(error)
            if is_busy or self._stop_requested:  # queued calls must not starve the policy
                self._run_iteration()

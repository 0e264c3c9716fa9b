"""The agent loop: request a goal, run it, and replan when it ends or reports an event."""

import html
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass, field
from typing import Any

import gymnasium as gym

from playgym.agents.background_runner import Runner
from playgym.agents.episode_runner import Env, EpisodeResult
from playgym.agents.llm.chat_planner import ChatPlanner
from playgym.agents.llm.planner import CarryOn, Finish, ModelBusyError, Plan, Planner, PlannerInput
from playgym.agents.llm.rule_planner import RulePlanner
from playgym.agents.model_tools import list_command_types, run_tool
from playgym.agents.prompt_context import build_state_summary, load_playbook
from playgym.envs.protocols import get_error
from playgym.errors import PlaygymError, UsageError, format_unknown_name
from playgym.policies.base import Outcome
from playgym.policies.goals import Command, Goal
from playgym.policies.tools import Tool
from playgym.wrappers import GoalWrapper
from playgym.wrappers.goal_execution import GoalResult

_MAX_HISTORY_LINES = 10
_MAX_LINE_CHARACTERS = 400
_MAX_TASK_CHARACTERS = 10_000
_MAX_CONSECUTIVE_FAILURES = 5
_POLL_INTERVAL_S = 0.1
_REDACTED_TEXT = "[withheld: it may hold text that was typed]"


@dataclass(frozen=True, slots=True)
class Budget:
    """Resource limits. The agent stops with the outcome "timeout" when one is exhausted.

    Attributes:
        calls: The maximum number of model requests.
        tokens: The maximum total of prompt and completion tokens.
        seconds: The maximum wall-clock time.
        reply_s: The timeout of one request, after which it is retried.
    """

    calls: int = 100
    tokens: int = 500_000
    seconds: float = 900.0
    reply_s: float = 60.0

    def __post_init__(self) -> None:
        for name, limit in asdict(self).items():
            if not limit > 0:
                raise UsageError(f"Budget.{name} must be greater than 0, got {limit!r}.")


@dataclass(slots=True)
class AgentResult:
    """The result of `run_agent`.

    Attributes:
        episode: The episode's step count, score and end.
        outcome: How the task ended.
        summary: The reason for `outcome`, in one sentence.
        calls: The number of model requests.
        tokens: Their total token count.
        cost: Their total cost, or None if the planner has no prices.
        history: The most recent goals with their results.
    """

    episode: EpisodeResult
    outcome: Outcome = Outcome.ABORTED
    summary: str = ""
    calls: int = 0
    tokens: int = 0
    cost: float | None = None
    history: list[str] = field(default_factory=list)

    def _repr_html_(self) -> str:
        lines = "".join(f"<li>{html.escape(line)}</li>" for line in self.history)
        return f"<b>{self.outcome}</b>: {html.escape(self.summary)}<ol>{lines}</ol>"


Termination = tuple[Outcome, str]


class _AgentLoop:
    def __init__(
        self,
        runner: Runner,
        task: str,
        playbook_text: str,
        planner: Planner,
        budget: Budget,
        result: AgentResult,
        on_message: Callable[[str], None],
    ) -> None:
        self._runner, self._env, self._planner = runner, runner.env, planner
        self._task, self._playbook = task, playbook_text
        self._budget, self._result, self._on_message = budget, result, on_message
        self._record_event = self._env.loop.record_event
        self._command_types = list_command_types(self._env, Finish, CarryOn)
        # Text typed on a phone also appears in the task, the replies and later screen states.
        self._has_secrets = any(command_type.has_secrets() for command_type in self._command_types)
        self._history: deque[str] = deque(maxlen=_MAX_HISTORY_LINES)
        self._deadline, self._retry_at = time.monotonic() + budget.seconds, 0.0
        self._failure_count, self._last_error, self._has_acted = 0, "", False
        self._last_reported_result: GoalResult | None = None
        self._tool_result: Any = None

    @property
    def _remaining_s(self) -> float:
        return min(max(self._deadline - time.monotonic(), 0), threading.TIMEOUT_MAX)

    def _append_history(self, line: str) -> None:
        self._history.append(line := line[:_MAX_LINE_CHARACTERS])
        self._result.history = list(self._history)
        self._on_message(line)

    def _record_failure(self, message: str) -> None:
        self._failure_count, self._last_error = self._failure_count + 1, message
        self._append_history(f"that did not work: {message}")

    def _check_termination(self) -> Termination | None:
        """Check the conditions that end the task even during a planner call."""
        status = self._runner.status()
        if status.last is not self._last_reported_result:
            self._last_reported_result = status.last
            self._append_history(str(status.last))
        if self._runner.called_off:
            return Outcome.ABORTED, "A person stopped it."
        if status.end:
            summary = f"The episode ended: {status.end}. {get_error(status.info)}".strip()
            return self._env.ending_outcome, summary
        if not self._remaining_s:
            return self._build_budget_termination("seconds", self._budget.seconds)
        return None

    def _build_budget_termination(self, name: str, limit: float) -> Termination:
        return Outcome.TIMEOUT, f"The budget of {limit:g} {name} is used up."

    def run(self) -> Termination:
        runner, result, budget = self._runner, self._result, self._budget
        while not (termination := self._check_termination()):
            if self._failure_count >= _MAX_CONSECUTIVE_FAILURES:
                return (
                    Outcome.FAILED,
                    f"{_MAX_CONSECUTIVE_FAILURES} tries in a row failed: {self._last_error}",
                )
            usage = ("calls", result.calls, budget.calls), ("tokens", result.tokens, budget.tokens)
            if exhausted := [(name, limit) for name, used, limit in usage if used >= limit]:
                runner.wait(self._remaining_s)  # let the last goal finish: it needs no more calls
                return self._check_termination() or self._build_budget_termination(*exhausted[0])
            if runner.hands_off or time.monotonic() < self._retry_at:
                time.sleep(_POLL_INTERVAL_S)
                continue
            event_count, command = runner.news_count, self._request_command()
            if isinstance(command, Finish):
                if self._has_acted or not command.success:
                    return Outcome.COMPLETED if command.success else Outcome.FAILED, command.summary
                self._record_failure("finish: nothing has been done yet")
            elif (
                command
                and not (runner.hands_off or self._env.end)
                and self._execute_command(command)
            ):
                self._failure_count, self._has_acted = 0, True
                # Without real time, the game would outrun a planner call, so goals run to the end.
                replan_on_event = self._env.realtime and not self._env.segments
                runner.wait(
                    self._remaining_s,
                    news_after=min(event_count, runner.news_count) if replan_on_event else -1,
                )
        return termination

    def _call_planner(self, planner_input: PlannerInput) -> Plan | None:
        """Call the planner on another thread, so a hung request cannot delay termination."""
        future: Future[Plan] = Future()

        def run_planner() -> None:
            try:
                future.set_result(self._planner.plan(planner_input))
            except BaseException as error:
                future.set_exception(error)

        threading.Thread(target=run_planner, name="playgym-planner", daemon=True).start()
        while not wait([future], _POLL_INTERVAL_S).done:
            if self._check_termination():
                return None
        return future.result()

    def _request_command(self) -> Command | None:
        status, image = self._runner.look()
        if self._check_termination():  # also appends the latest result to the history
            return None
        state = build_state_summary(status) | (
            {"answer": self._tool_result} if self._tool_result else {}
        )
        choices = [
            command_type
            for command_type in self._command_types
            if status.running or command_type is not CarryOn
        ]
        timeout_s = max(min(self._budget.reply_s, self._remaining_s), _POLL_INTERVAL_S)
        planner_input = PlannerInput(
            self._task, self._playbook, list(self._history), state, image, choices, timeout_s
        )
        self._result.calls += 1
        start = time.monotonic()
        try:
            if (plan := self._call_planner(planner_input)) is None:
                return None
        except ModelBusyError as error:
            self._record_event("model_call", error=str(error), seconds=time.monotonic() - start)
            self._record_failure(str(error))
            self._retry_at = time.monotonic() + (
                error.retry_after_s or 2 ** (self._failure_count - 1)
            )
            return None
        self._record_usage(plan, time.monotonic() - start)
        if plan.order is None:
            self._record_failure(plan.remark)
        elif plan.remark and not self._has_secrets:
            self._append_history(f"you noted: {plan.remark}")
        return plan.order

    def _record_usage(self, plan: Plan, duration_s: float) -> None:
        self._result.tokens += plan.tokens
        if plan.cost is not None:
            self._result.cost = (self._result.cost or 0) + plan.cost
        if plan.prompt:
            texts = {"prompt": plan.prompt, "reply": plan.reply}
            texts = dict.fromkeys(texts, _REDACTED_TEXT) if self._has_secrets else texts
            choice = plan.order and plan.order.get_name()
            usage = {"seconds": round(duration_s, 3), "tokens": plan.tokens, "cost": plan.cost}
            self._record_event("model_call", choice=choice or "an unusable reply", **usage, **texts)

    def _execute_command(self, command: Command) -> bool:
        self._tool_result = None
        try:
            if isinstance(command, Goal):
                self._on_message(f"goal: {command}"[:_MAX_LINE_CHARACTERS])
                self._runner.start(command)
            elif isinstance(command, Tool):
                self._tool_result = run_tool(command, self._runner)
                self._append_history(f"{command}: done")
        except PlaygymError as error:
            self._record_failure(f"{command.get_name()}: {error}")
            return False
        return True


def run_agent(
    env: Env,
    task: str,
    planner: Planner | str = "model",
    *,
    seed: int | None = None,
    budget: Budget = Budget(),
    compact: bool = False,
    tell: Callable[[str], None] = lambda _: None,
) -> AgentResult:
    """Reset `env` and run goals until the task finishes, the episode ends or `budget` runs out.

    Args:
        env: An env, or a `GoalWrapper` with custom settings. It is not closed.
        task: The task, in natural language.
        planner: A `Planner`; "model" for a `ChatPlanner` configured by environment variables;
            or "rules" for a `RulePlanner`.
        seed: The seed for `reset`.
        budget: The limits on requests, tokens and time.
        compact: Whether to send only the short form of the playbook.
        tell: A callback that receives one line for each goal and result.
    """
    if not 0 < len(task.strip()) <= _MAX_TASK_CHARACTERS:
        raise UsageError(
            f"task must have 1 to {_MAX_TASK_CHARACTERS} characters, got {len(task.strip())}."
        )
    goal_env = env if isinstance(env, GoalWrapper) else GoalWrapper(env, key_frames=0)
    task = task.encode(errors="replace").decode()
    result, playbook = AgentResult(EpisodeResult(seed)), load_playbook(goal_env, compact=compact)
    with ExitStack() as stack:
        if isinstance(planner, str):
            if planner not in ("model", "rules"):
                raise UsageError(format_unknown_name("planner", planner, ["model", "rules"]))
            planner = (
                RulePlanner() if planner == "rules" else stack.enter_context(closing(ChatPlanner()))
            )
        runner = stack.enter_context(Runner(goal_env, standby=True))
        runner.reset(seed)
        result.outcome, result.summary = _AgentLoop(
            runner, task, playbook, planner, budget, result, tell
        ).run()
    result.episode = goal_env.loop.finish_episode(result.outcome.value)
    return result


def play_with_agent(
    env: Env,
    task: str,
    *,
    seed: int | None = None,
    max_steps: int | None = None,
    planner: Planner | str = "model",
) -> EpisodeResult:
    """Play one episode as `play` does, with an agent instead of a policy."""
    limited_env = gym.wrappers.TimeLimit(env, max_steps) if max_steps else env
    episode = run_agent(limited_env, task, planner, seed=seed).episode
    if episode.end == "truncated" and episode.steps == max_steps:
        episode.end = "max_steps"
    return episode

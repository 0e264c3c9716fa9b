"""The skill interface, and `Job`, which runs a skill one tick at a time."""

from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

from playgym.devices.minecraft.protocol import OpError, Reply
from playgym.envs.minecraft.player_controller import ControlInput, PlayerController
from playgym.errors import RefusedError, UnsupportedError, UsageError

_Result = TypeVar("_Result")

# Each yield advances one tick, with the yielded input or with none.
SkillSteps = Generator[ControlInput | None, None, _Result]


class SkillError(Exception):
    """A skill failed. `Job` converts this into an outcome, so it never propagates to users."""


@dataclass(slots=True)
class JobReport:
    """The status of a job, updated by its skill.

    Attributes:
        outcome: Empty while running, then "completed", "partial", "failed" or "aborted".
        message: The current activity, and finally the result.
        done_count: The number of blocks or items processed.
        details: Skill-specific plain data.
    """

    outcome: str = ""
    message: str = ""
    done_count: int = 0
    details: dict[str, Any] = field(default_factory=dict)


Skill = Callable[[PlayerController, JobReport], SkillSteps[str]]  # returns the result message


class Job:
    """One run of a skill."""

    def __init__(self, controller: PlayerController, skill: Skill) -> None:
        self.report = JobReport()
        self._controller = controller
        self._steps = skill(controller, self.report)

    def get_next_control(self) -> ControlInput | None:
        """Run the skill to its next yield. It is suspended while paused or input is blocked."""
        if self._controller.is_paused or self._controller.blocked_input:
            return self._controller.blocked_input
        try:
            control = next(self._steps)
        except StopIteration as stop:
            self._set_outcome("completed", stop.value)
        except (SkillError, OpError, UnsupportedError, UsageError) as error:
            self._set_outcome("partial" if self.report.done_count else "failed", str(error))
        except RefusedError as error:
            self._set_outcome("aborted", str(error))
        else:
            if control is None or not self._controller.rejection_reason:
                return control
            self.cancel(f"input was not sent: {self._controller.rejection_reason}")
            return control  # the gate rejects it and records it in the audit log
        return None

    def cancel(self, reason: str) -> None:
        """Abort the job, unless it has finished."""
        if not self.report.outcome:
            self._steps.close()
            self._set_outcome("aborted", f"{self.report.message}; {reason}".removeprefix("; "))

    def _set_outcome(self, outcome: str, message: str) -> None:
        self.report.outcome, self.report.message = outcome, message
        self._controller.release_inputs()


def call_when_ready(controller: PlayerController, op: str, **arguments: Any) -> SkillSteps[Reply]:
    """Call `op`, retrying for up to a minute while the game is paused or a screen is open."""
    for _ in range(1200):
        try:
            return controller.call_op(op, **arguments)
        except OpError as error:
            if error.reason not in ("paused", "screen-open"):
                raise
        yield None
    raise SkillError("a screen is open in the game")


def run_without_input(steps: SkillSteps[_Result]) -> _Result:
    """Exhaust `steps`, which must send no input, without advancing game time."""
    while True:
        try:
            next(steps)
        except StopIteration as stop:
            return cast(_Result, stop.value)


def wait_ticks(ticks: int) -> SkillSteps[None]:
    """Wait for `ticks` ticks."""
    for _ in range(ticks):
        yield None


def wait_until(condition: Callable[[], object], timeout_ticks: int) -> SkillSteps[bool]:
    """Wait up to `timeout_ticks` for `condition`. Return whether it became true."""
    for _ in range(timeout_ticks):
        if condition():
            return True
        yield None
    return bool(condition())

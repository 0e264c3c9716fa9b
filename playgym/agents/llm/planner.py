"""The interface between the agent loop and the planner that selects its goals."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from pydantic import Field

from playgym.errors import PlaygymError
from playgym.policies.goals import Command
from playgym.vision.frame import Pixels


class Finish(Command):
    """End the task, because it is done or cannot be done."""

    success: bool = Field(description="Whether the task was done.")
    summary: str = Field("", max_length=1000, description="One sentence for the person.")


class CarryOn(Command):
    """Leave the running goal as it is. You are asked again when something changes."""


class ModelError(PlaygymError):
    """The model server rejected a request, or failed permanently."""

    code = "model_failed"


class ModelBusyError(ModelError):
    """The model server is overloaded, too slow or unreachable.

    Attributes:
        retry_after_s: The server's `Retry-After` delay, if it sent one.
    """

    code = "model_busy"
    retryable = True

    def __init__(self, message: str, retry_after_s: float | None = None, *, hint: str = "") -> None:
        super().__init__(message, hint=hint)
        self.retry_after_s = retry_after_s


@dataclass(frozen=True, slots=True)
class PlannerInput:
    """The input of one planner call. Its size does not grow with the length of a run.

    Attributes:
        task: The user's task.
        playbook: The game's rules.
        history: The most recent goals with their results, oldest first.
        state: The readings, the running goal and other state, as JSON values.
        picture: The current frame, if the env has one.
        choices: The command types that are currently valid.
        timeout_s: The timeout of the call.
    """

    task: str
    playbook: str
    history: Sequence[str]
    state: dict[str, Any]
    picture: Pixels | None
    choices: Sequence[type[Command]]
    timeout_s: float


@dataclass(frozen=True, slots=True)
class Plan:
    """The output of one planner call.

    Attributes:
        order: An instance of one of `PlannerInput.choices`, or None if the reply was invalid.
        remark: The model's accompanying text, or the reason that the reply was invalid.
        prompt: The prompt text, for the recording.
        reply: The reply text, for the recording.
        tokens: The total of prompt and completion tokens.
        cost: The cost of the call, if known.
    """

    order: Command | None
    remark: str = ""
    prompt: str = ""
    reply: str = ""
    tokens: int = 0
    cost: float | None = None


class Planner(Protocol):
    """Selects the agent's next command."""

    def plan(self, situation: PlannerInput) -> Plan:
        """Return the next command. Raise `ModelBusyError` to request a retry."""

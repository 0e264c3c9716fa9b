"""The `Policy` and `Reflex` base classes, and trivial policies."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from copy import deepcopy
from enum import StrEnum
from typing import Any, ClassVar

from gymnasium import Space

from playgym.envs.base import Observation
from playgym.envs.profile import Profile
from playgym.envs.profile.actions import encode_action
from playgym.envs.profile.reading_extractor import ReadingVector
from playgym.errors import UsageError, format_unknown_name
from playgym.vision.frame import Pixels

NumericReadings = Mapping[str, float | None]
Decision = tuple[str, str]  # (action name, reason)


class Outcome(StrEnum):
    """The final status of a policy's goal."""

    COMPLETED = "completed"
    PARTIAL = "partial"
    FAILED = "failed"
    ABORTED = "aborted"
    TIMEOUT = "timeout"


class Policy(ABC):
    """Base class of policies: a callable from an observation to an action.

    Attributes:
        goal: The text form of the goal that it executes, or an empty string.
        reason: A short explanation of the last action.
        outcome: None while it runs. `inform` sets it when the goal has ended.
    """

    goal: str = ""
    reason: str = ""
    outcome: Outcome | None = None

    def reset(self, seed: int | None = None) -> None:  # noqa: B027
        """Reset the per-episode state."""

    def inform(self, observation: Any, info: Mapping[str, Any]) -> None:  # noqa: B027
        """Process the result of `reset` or `step`. Called before the next action is requested."""

    def account(self) -> str:
        """Return a short summary of the notable events so far."""
        return ""

    @abstractmethod
    def __call__(self, observation: Any) -> Any:
        """Return the action for an observation."""


class RandomPolicy(Policy):
    """Samples actions from the action space."""

    def __init__(self, space: Space[Any]) -> None:
        self._space = deepcopy(space)

    def reset(self, seed: int | None = None) -> None:
        """Reseed the sampler."""
        # The env's RNG receives the same seed; the offset decorrelates the two streams.
        self._space.seed(None if seed is None else seed + 2**32)

    def __call__(self, observation: Any) -> Any:
        """Return a random action."""
        return self._space.sample()


class FunctionPolicy(Policy):
    """Adapts a function from observation to action to the `Policy` interface."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self._function = function

    def __call__(self, observation: Any) -> Any:
        """Return `function(observation)`."""
        return self._function(observation)


class Reflex(Policy):
    """A scripted policy that uses the profile's reading and action names. Implement `decide`.

    Attributes:
        actions: The action names that the profile must define.
        readings: The reading names that the profile must define.
        pointer: The target position in pixels for a profile with `[mouse]`. `decide` may set it.
            While it is None, the pointer does not move.
    """

    actions: ClassVar[tuple[str, ...]] = ()
    readings: ClassVar[tuple[str, ...]] = ()
    pointer: tuple[float, float] | None = None

    def __init__(self, profile: Profile) -> None:
        self._profile, self._reading_vector = profile, ReadingVector(profile)
        missing = [f"actions.{name}" for name in self.actions if name not in profile.actions]
        missing += [
            f"readings.{name}" for name in self.readings if name not in self._reading_vector.ranges
        ]
        if missing:
            message = f"{type(self).__name__} needs {', '.join(missing)}"
            raise UsageError(message, hint=f"Add them to {profile.path}.")
        self.reset()

    def __call__(self, observation: Observation) -> Any:
        """Decode the readings, call `decide` and encode its action."""
        readings = (
            self._reading_vector.decode(observation["readings"])
            if self._reading_vector.ranges
            else {}
        )
        decision = self.decide(observation["image"], readings)
        name, self.reason = (decision, "") if isinstance(decision, str) else decision
        if name not in self._profile.actions:
            message = format_unknown_name("action", name, self._profile.actions)
            raise UsageError(f"{type(self).__name__}.decide returned an {message}")
        return encode_action(self._profile, name, self.pointer)

    @abstractmethod
    def decide(self, image: Pixels, readings: NumericReadings) -> str | Decision:
        """Return an action name, or a tuple (action name, reason).

        `readings` are unnormalized, or None when unreadable.
        """

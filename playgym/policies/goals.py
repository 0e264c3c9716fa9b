"""Goals: typed commands that a policy executes."""

import inspect
import json
import re
import shlex
from abc import abstractmethod
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any, ClassVar, TypeVar

import gymnasium as gym
from pydantic import BaseModel, ConfigDict, SecretStr, ValidationError
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import PydanticSerializationError, to_json

from playgym.errors import UsageError, format_unknown_name
from playgym.policies.base import Policy

_MAX_TEXT_CHARACTERS = 100_000


class _UntitledSchemaGenerator(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


class Command(BaseModel):
    """A typed command. A subclass's docstring and fields are shown to users and models."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @classmethod
    @lru_cache(256)
    def get_name(cls) -> str:
        """Return the class's name in snake case."""
        return re.sub(r"(?<!^)(?=[A-Z])", "_", cls.__name__).lower()

    @classmethod
    def get_description(cls) -> str:
        """Return the docstring on one line."""
        return " ".join((inspect.getdoc(cls) or "").split())

    @classmethod
    @lru_cache(256)
    def get_parameter_schema(cls) -> Mapping[str, Any]:
        """Return the fields as a JSON schema."""
        schema = cls.model_json_schema(schema_generator=_UntitledSchemaGenerator)
        return {key: value for key, value in schema.items() if key not in ("title", "description")}

    @classmethod
    def has_secrets(cls) -> bool:
        """Return whether any field holds a `SecretStr`."""
        return '"format": "password"' in json.dumps(cls.get_parameter_schema())

    def __str__(self) -> str:
        """Return the command in its text syntax, with secret fields masked."""
        tokens = [self.get_name()]
        for name, value in self.model_dump(mode="json", exclude_defaults=True).items():
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            tokens.append(f"{name}={shlex.quote(text)}")
        return " ".join(tokens)


class Goal(Command):
    """A command that a policy executes over several steps.

    Attributes:
        is_standby: Whether it runs, with its defaults, between goals in a real-time game.
        is_concurrent: Whether `steer` acts alongside the running goal instead of modifying it.
    """

    is_standby: ClassVar[bool] = False
    is_concurrent: ClassVar[bool] = False

    def start(self, env: gym.Env[Any, Any]) -> Policy:
        """Create the policy, and set its `goal` to this goal's text."""
        policy = self.create_policy(env)
        policy.goal = str(self)
        return policy

    @abstractmethod
    def create_policy(self, env: gym.Env[Any, Any]) -> Policy:
        """Return a policy that starts from the env's current state and sets its `outcome`."""

    def steer(self, running: Policy) -> bool:
        """Apply this goal to the `running` policy from its next action. Return whether it did."""
        return False


CommandT = TypeVar("CommandT", bound=Command)


def _reveal_secret(value: object) -> str:
    return value.get_secret_value() if isinstance(value, SecretStr) else str(value)


def build_goal(name: object, fields: object, command_types: Iterable[type[CommandT]]) -> CommandT:
    """Validate `fields` and return the command `name`. Errors never include a field's value."""
    by_name = {command_type.get_name(): command_type for command_type in command_types}
    if (command_type := by_name.get(str(name).strip().lower())) is None:
        raise UsageError(format_unknown_name("goal", str(name)[:60], by_name))
    try:
        command = command_type.model_validate(fields)
        to_json(dict(command), fallback=_reveal_secret)  # reject values that cannot be serialized
        return command
    except ValidationError as error:
        detail = error.errors()[0]
        location = ".".join([command_type.get_name(), *map(str, detail["loc"])])[:80]
        names = ", ".join(command_type.model_fields) or "none"
        raise UsageError(f"{location}: {detail['msg']}.", hint=f"Its fields: {names}.") from None
    except (PydanticSerializationError, RecursionError):
        message = "the fields are nested too deeply, or contain invalid Unicode"
        raise UsageError(f"{command_type.get_name()}: {message}.") from None


def parse_goal(goal: str | Mapping[str, Any], command_types: Iterable[type[CommandT]]) -> CommandT:
    """Parse "NAME field=value ..." or {"goal": NAME, field: value, ...} into a command."""
    if isinstance(goal, Mapping):
        return build_goal(
            goal.get("goal"), {k: v for k, v in goal.items() if k != "goal"}, command_types
        )
    if len(goal) > _MAX_TEXT_CHARACTERS:
        raise UsageError(f"A goal has at most {_MAX_TEXT_CHARACTERS} characters, got {len(goal)}.")
    tokens = shlex.shlex(goal, posix=True)
    tokens.whitespace_split, tokens.commenters, tokens.escape = True, "", ""  # keeps \ in C:\plans
    try:
        name, *assignments = list(tokens) or [""]
    except ValueError as error:
        raise UsageError(f"Cannot parse the goal: {error}.", hint="Correct the quotes.") from None
    pairs = (assignment.partition("=") for assignment in assignments)
    return build_goal(name, {field.lower(): value for field, _, value in pairs}, command_types)

"""Parse and validate untrusted Chat Completions responses."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, OnErrorOmit, TypeAdapter
from pydantic_core import from_json

from playgym.errors import UsageError
from playgym.policies.goals import Command, build_goal, parse_goal

_USAGE_ADAPTER = TypeAdapter(dict[str, OnErrorOmit[Annotated[int, Field(gt=0, le=10**9)]]])


class _Function(BaseModel):
    name: str
    arguments: str | dict[str, Any] | None = None


class _ToolCall(BaseModel):
    function: _Function


class _Message(BaseModel):
    model_config = ConfigDict(extra="allow")  # retains reasoning fields for the recording

    content: Any = None
    tool_calls: list[_ToolCall] | None = None

    def parse_command(self, command_types: Sequence[type[Command]]) -> Command:
        if self.tool_calls:
            function = self.tool_calls[0].function
            arguments = function.arguments or {}
            fields = from_json(arguments) if isinstance(arguments, str) else arguments
            return build_goal(function.name, fields, command_types)
        text = re.sub(r"\A.*</think>", "", str(self.content), flags=re.DOTALL)
        parsed, _ = json.JSONDecoder().raw_decode(text, text.index("{"))
        goal = parsed.get("next", parsed)
        return parse_goal(goal if isinstance(goal, str | dict) else parsed, command_types)


class ChatResponse:
    """A parsed response body.

    Attributes:
        command: The command that the model selected, or None if the response is invalid.
        comment: The model's accompanying text, or the reason that the response is invalid.
        text: The message as JSON, or the raw body if it has no valid message.
        usage: The valid token counts.
    """

    def __init__(
        self, body: bytes, command_types: Sequence[type[Command]], expected_format: str
    ) -> None:
        self.command: Command | None = None
        self.comment = f"the reply held no valid {expected_format}"
        self.text = body.decode(errors="replace")
        self.usage: dict[str, int] = {}
        try:
            payload = from_json(body)
            with suppress(ValueError, LookupError):
                self.usage = _USAGE_ADAPTER.validate_python(payload["usage"])
            message = _Message.model_validate(payload["choices"][0]["message"])
            self.text = message.model_dump_json(exclude_unset=True)
            self.command = message.parse_command(command_types)
            self.comment = str(message.content or "") if message.tool_calls else ""
        except UsageError as error:
            self.comment = str(error)
        except (ValueError, LookupError, TypeError, RecursionError):
            pass

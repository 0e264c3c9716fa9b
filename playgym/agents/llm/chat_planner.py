"""A planner for any OpenAI-compatible Chat Completions endpoint.

Each request is stateless: one system message and one user message. This bounds the context, and
avoids provider-specific rules about resending tool calls or reasoning.
"""

import base64
import os
import re
import time
from collections.abc import Iterator
from typing import Any

from pydantic import HttpUrl

from playgym.agents.llm.planner import ModelBusyError, ModelError, Plan, PlannerInput
from playgym.agents.llm.response_parsing import ChatResponse
from playgym.agents.prompt_context import to_compact_json
from playgym.errors import UsageError, format_unknown_name, require_extra
from playgym.policies.goals import Command
from playgym.redaction import mask_values
from playgym.vision.thumbnails import encode_jpeg

MODES = ("tools", "json")
_IMAGE_WIDTH_PX = 1000  # within DeepSeek's 640,000 pixels at 16:9
_MAX_REPLY_CHARACTERS = 20_000
_MAX_BODY_BYTES = 4 << 20
_CHARACTERS_PER_TOKEN = 3
_IMAGE_ERROR_PATTERN = re.compile(r"image|vision|multimodal", re.IGNORECASE)
_SETUP_HINT = (
    "Pass --base-url and --model, or set PLAYGYM_BASE_URL and "
    "PLAYGYM_MODEL, with any key in PLAYGYM_API_KEY. Base URLs: https://api.deepseek.com, "
    "https://api.openai.com/v1, http://127.0.0.1:11434/v1 (Ollama), http://127.0.0.1:8080/v1 "
    "(llama.cpp). For a demo with no model, use --planner rules."
)


def _build_tool_schema(command_type: type[Command]) -> dict[str, Any]:
    function = {"name": command_type.get_name(), "description": command_type.get_description()}
    return {
        "type": "function",
        "function": function | {"parameters": command_type.get_parameter_schema()},
    }


def _build_response_schema(command_types: Any) -> dict[str, Any]:
    options = []
    definitions: dict[str, Any] = {}
    for command_type in command_types:
        schema = dict(command_type.get_parameter_schema())
        definitions |= schema.pop("$defs", {})
        schema["properties"] = {"goal": {"enum": [command_type.get_name()]}, **schema["properties"]}
        options.append(schema | {"required": ["goal", *schema.get("required", ())]})
    root = {"type": "object", "properties": {"next": {"anyOf": options}}, "required": ["next"]}
    return root | {"additionalProperties": False} | ({"$defs": definitions} if definitions else {})


class ChatPlanner:
    """A planner that requests each command from a language model.

    Args:
        model: The model name. Defaults to `PLAYGYM_MODEL`.
        base_url: The endpoint. Defaults to `PLAYGYM_BASE_URL`, then to the openai SDK's default.
        api_key: Defaults to `PLAYGYM_API_KEY`. `OPENAI_API_KEY` is sent only to the SDK's default
            endpoint.
        mode: "tools" for tool calls, or "json" for a JSON schema, which small models need.
        images: Whether to send the frame. None sends it until the server rejects images.
        prices: The prices per million prompt tokens and per million completion tokens.
        max_reply_tokens: The token limit of one completion, including its reasoning.
    """

    def __init__(
        self,
        model: str | None = None,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        mode: str = "tools",
        images: bool | None = None,
        prices: tuple[float, float] | None = None,
        max_reply_tokens: int = 4096,
    ) -> None:
        if mode not in MODES:
            raise UsageError(format_unknown_name("mode", mode, MODES))
        key = api_key or os.getenv("PLAYGYM_API_KEY")
        if not (base_url := base_url or os.getenv("PLAYGYM_BASE_URL")):
            base_url, key = os.getenv("OPENAI_BASE_URL"), key or os.getenv("OPENAI_API_KEY")
        self._model = model or os.getenv("PLAYGYM_MODEL")
        if not self._model or not (base_url or key):
            raise UsageError("No language model is configured", hint=_SETUP_HINT)
        if base_url:
            try:
                base_url = str(HttpUrl(base_url))
            except ValueError:
                raise UsageError("base_url must be a valid http(s) URL.") from None
        self._api_key = (key or "").strip()
        if not re.fullmatch(r"[ -~]*", self._api_key):
            raise UsageError(
                "api_key must contain only printable ASCII characters", hint="Copy the key again."
            )
        with require_extra("llm"):
            import openai
        self._client = openai.OpenAI(
            base_url=base_url,
            api_key=self._api_key or "none",
            max_retries=0,
            http_client=openai.DefaultHttpxClient(
                event_hooks={"response": [self._limit_response_body]}
            ),
        )
        self._completions = self._client.chat.completions.with_raw_response  # triggers lazy imports
        self._mode, self._send_images, self._prices = mode, images, prices
        self._token_limit_kwargs = {"max_tokens": max_reply_tokens}

    def close(self) -> None:
        """Close the HTTP client."""
        self._client.close()

    def _limit_response_body(self, response: Any) -> None:
        """Limit the body's read time and size. The SDK's timeout restarts at every byte."""

        def iter_limited_bytes(chunks: Iterator[bytes] = response.iter_bytes()) -> Iterator[bytes]:  # noqa: B008
            remaining_bytes = _MAX_BODY_BYTES
            for chunk in chunks:
                if (remaining_bytes := remaining_bytes - len(chunk)) < 0:
                    raise ModelBusyError("The reply is over 4 MB", hint="Check the base URL.")
                if time.monotonic() > self._deadline:
                    raise ModelBusyError("The reply timed out", hint="Check the model server.")
                yield chunk

        response.iter_bytes = iter_limited_bytes

    def _redact_api_key(self, text: str) -> str:
        return mask_values(text, [self._api_key], "[key]")

    def _build_prompts(self, planner_input: PlannerInput) -> tuple[str, str]:
        if self._mode == "tools":
            instructions = "Answer with exactly one tool call."
        else:
            instructions = (
                'Answer in JSON only: {"next": {"goal": NAME, FIELD: VALUE, ...}}. The goals:'
            )
            for command_type in planner_input.choices:
                signature = f"{command_type.get_name()}({', '.join(command_type.model_fields)})"
                instructions += f"\n{signature}: {command_type.get_description()}"
        playbook, task = planner_input.playbook, planner_input.task
        history, state = map(to_compact_json, (planner_input.history, planner_input.state))
        return (
            f"{playbook}\n\n{instructions}\n\nThe person's task: {task}",
            f"History: {history}\nState: {state}",
        )

    def _build_request(
        self, planner_input: PlannerInput, system_prompt: str, user_prompt: str
    ) -> dict[str, Any]:
        content: Any = user_prompt
        if self._send_images is not False and planner_input.picture is not None:
            data = base64.b64encode(encode_jpeg(planner_input.picture, _IMAGE_WIDTH_PX)).decode()
            image = {"type": "image_url", "image_url": {"url": f"data:image/jpeg;base64,{data}"}}
            content = [{"type": "text", "text": user_prompt}, image]
        messages = [
            {"role": "system", "content": system_prompt},
            {"role": "user", "content": content},
        ]
        request: dict[str, Any] = {
            "model": self._model,
            "messages": messages,
            **self._token_limit_kwargs,
        }
        # `extra_body` bypasses the SDK's schema conversion, which takes as long as an env step.
        if self._mode == "tools":  # DeepSeek's thinking mode rejects a forced tool_choice
            return request | {
                "extra_body": {"tools": list(map(_build_tool_schema, planner_input.choices))}
            }
        schema = {"name": "next_goal", "schema": _build_response_schema(planner_input.choices)}
        reply_format = {"type": "json_schema", "json_schema": schema}
        return request | {"extra_body": {"response_format": reply_format}}

    def _disable_unsupported_option(self, error_text: str) -> bool:
        """Disable the request option that `error_text` rejects. Return whether there was one."""
        if "max_completion_tokens" in error_text and "max_tokens" in self._token_limit_kwargs:
            self._token_limit_kwargs = {
                "max_completion_tokens": self._token_limit_kwargs["max_tokens"]
            }
        elif self._send_images is None and _IMAGE_ERROR_PATTERN.search(error_text):
            self._send_images = False
        else:
            return False
        return True

    def _send_request(
        self, planner_input: PlannerInput, system_prompt: str, user_prompt: str
    ) -> bytes:
        import openai

        request = self._build_request(planner_input, system_prompt, user_prompt)
        self._deadline = time.monotonic() + planner_input.timeout_s
        try:
            return bytes(
                self._completions.create(**request, timeout=planner_input.timeout_s).content
            )
        except openai.APIConnectionError as error:
            if isinstance(error.__cause__, ModelBusyError):
                raise error.__cause__ from None
            raise ModelBusyError(
                str(error), hint="Check that the model server is running."
            ) from None
        except openai.APIStatusError as error:
            text, status = error.response.text, error.status_code
            if status != 429 and self._disable_unsupported_option(text):
                return self._send_request(planner_input, system_prompt, user_prompt)
            excerpt = self._redact_api_key(text)[:300]
            message = f"The model server returned HTTP {status}: {excerpt!r}"
            if status in (408, 409, 429) or status >= 500:
                retry_after = error.response.headers.get("retry-after", "")
                raise ModelBusyError(
                    f"{message}.", float(retry_after) if retry_after.isdecimal() else None
                ) from None
            hint = "Check the base URL, model name and API key, or try the other --mode."
            raise ModelError(message, hint=hint) from None

    def plan(self, situation: PlannerInput) -> Plan:
        """Return the model's command, or the reason that its reply is invalid."""
        system_prompt, user_prompt = self._build_prompts(situation)
        expected_format = "tool call" if self._mode == "tools" else "JSON"
        reply = ChatResponse(
            self._send_request(situation, system_prompt, user_prompt),
            situation.choices,
            expected_format,
        )
        prompt = f"{system_prompt}\n\n{user_prompt}"
        text = self._redact_api_key(reply.text)[:_MAX_REPLY_CHARACTERS]
        token_counts = [  # estimated if the server reports no usage, so the budget applies
            reply.usage.get(f"{name}_tokens") or len(part) // _CHARACTERS_PER_TOKEN
            for name, part in (("prompt", prompt), ("completion", text))
        ]
        cost = (
            self._prices
            and (token_counts[0] * self._prices[0] + token_counts[1] * self._prices[1]) / 1e6
        )
        return Plan(
            reply.command,
            self._redact_api_key(reply.comment),
            prompt,
            text,
            sum(token_counts),
            cost,
        )

"""MCP tool handlers, independent of the transport: (name, arguments) -> text and images."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import asdict
from typing import Any, ClassVar, NamedTuple, cast

from pydantic import Field

from playgym.agents.background_runner import Runner
from playgym.agents.episode_runner import is_attached
from playgym.agents.model_tools import list_command_types, run_tool
from playgym.agents.prompt_context import build_state_summary, load_playbook, to_compact_json
from playgym.devices.desktop.window_matching import describe_window
from playgym.devices.desktop_factory import open_desktop
from playgym.envs.registry import load_reference
from playgym.envs.target_lookup import diagnose_env, find_env_target
from playgym.policies.goals import Command, Goal, build_goal
from playgym.policies.tools import Tool
from playgym.vision.frame import Pixels
from playgym.vision.thumbnails import encode_jpeg

CALL_TIMEOUT_S = 15.0  # for the env's thread; with the maximum wait_s, a call takes under 60 s
_LOOK_WIDTH_PX, _FULL_WIDTH_PX = 1280, 4096


class ToolResult(NamedTuple):
    """A tool's text, and its JPEG-encoded images."""

    text: str
    images: Sequence[bytes] = ()


def _build_state_result(runner: Runner, images: list[Pixels]) -> ToolResult:
    return ToolResult(
        to_compact_json(build_state_summary(runner.status())),
        [encode_jpeg(image, _LOOK_WIDTH_PX) for image in images],
    )


class _ServerCommand(Command):
    read_only: ClassVar[bool] = True

    def handle_request(self, runner: Runner) -> ToolResult:
        raise NotImplementedError


class Look(_ServerCommand):
    """See the screen, the readings and the running goal. It does not interrupt the goal."""

    full: bool = Field(False, description="A screenshot at full size, for small text.")

    def handle_request(self, runner: Runner) -> ToolResult:
        """Return the state and a screenshot. Reset first if the env was never reset."""
        if runner.call(lambda: runner.env.loop.observation is None):  # after any pending reset
            runner.reset()
        status, image = runner.look()
        if self.full and (target := find_env_target(runner.env)) and target.screenshot:
            capture_screenshot = load_reference(target.screenshot)
            image = runner.call(lambda: capture_screenshot(runner.env.unwrapped))
        width_px = _FULL_WIDTH_PX if self.full else _LOOK_WIDTH_PX
        return ToolResult(
            to_compact_json(build_state_summary(status)),
            [] if image is None else [encode_jpeg(image, width_px)],
        )


class Start(_ServerCommand):
    """Start the game or attach to it. If it runs already, begin a new episode."""

    read_only = False
    seed: int | None = Field(None, ge=0, description="For games that are deterministic by seed.")

    def handle_request(self, runner: Runner) -> ToolResult:
        """Reset the env, and return the state and a screenshot."""
        runner.reset(self.seed)
        return Look(full=False).handle_request(runner)


class Status(_ServerCommand):
    """Get the current state and the last goal's result. No image; it returns immediately."""

    def handle_request(self, runner: Runner) -> ToolResult:
        """Return the state summary."""
        return _build_state_result(runner, [])


class Wait(_ServerCommand):
    """Wait for the running goal to end. A goal stops by itself after 90 s without any call."""

    wait_s: float = Field(20, ge=0, le=30, description="Timeout of this call; the goal continues.")

    def handle_request(self, runner: Runner) -> ToolResult:
        """Wait for a goal that an earlier call started. Cancelling this call stops it too."""
        runner.stop_goal_on_cancel()
        return self.wait_for_result(runner)

    def wait_for_result(self, runner: Runner) -> ToolResult:
        """Wait up to `wait_s`; return the state, with the key frames if the goal ended."""
        result = runner.wait(self.wait_s)
        return _build_state_result(runner, result.key_frames if result else [])


class Stop(_ServerCommand):
    """Stop the running goal and release all input. The game stays open."""

    read_only = False

    def handle_request(self, runner: Runner) -> ToolResult:
        """Stop the goal, and return the state summary."""
        runner.stop()
        return _build_state_result(runner, [])


class Playbook(_ServerCommand):
    """Read this game's rules and pitfalls. Do so before the first goal."""

    compact: bool = False

    def handle_request(self, runner: Runner) -> ToolResult:
        """Return the playbook text."""
        return ToolResult(load_playbook(runner.env, compact=self.compact))


class Doctor(_ServerCommand):
    """Check, without sending input, whether the target can be played and what is missing."""

    def handle_request(self, runner: Runner) -> ToolResult:
        """Return the env's diagnostics as JSON."""
        return ToolResult(
            to_compact_json(list(map(asdict, runner.call(lambda: diagnose_env(runner.env)))))
        )


class Windows(_ServerCommand):
    """List the windows that are open on the desktop, to see why the game is not found."""

    def handle_request(self, runner: Runner) -> ToolResult:
        """Return the window descriptions as JSON."""
        with closing(open_desktop()) as desktop:
            return ToolResult(to_compact_json(list(map(describe_window, desktop.list_windows()))))


class ToolDispatcher:
    """Dispatches MCP tool calls for one env.

    Attributes:
        command_types: Each tool's type.
    """

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        commands = (Start, Status, Look, Wait, Stop, Playbook, Doctor)
        self.command_types = list_command_types(
            runner.env, *commands, *[Windows] if is_attached(runner.env) else []
        )

    @staticmethod
    def describe_tool(command_type: type[Command]) -> dict[str, Any]:
        """Return a tool's name, description and schema, as MCP lists them."""
        schema, text = dict(command_type.get_parameter_schema()), command_type.get_description()
        if issubclass(command_type, Goal):
            schema["properties"] = schema["properties"] | Wait.get_parameter_schema()["properties"]
            text += " Runs in the background; during another goal, it steers or replaces that one."
        if issubclass(command_type, _ServerCommand):
            read_only = command_type.read_only
        else:
            read_only = issubclass(command_type, Tool) and not command_type.sends_input
        entry = {"name": command_type.get_name(), "description": text, "input_schema": schema}
        return entry | {"annotations": {"read_only_hint": read_only}}

    def call_tool(self, name: str, arguments: Mapping[str, Any]) -> ToolResult:
        """Execute one tool call. Raise `PlaygymError` on failure."""
        runner, fields = self._runner, dict(arguments)
        has_wait_field = name in runner.env.goals.kinds and "wait_s" in fields
        wait_fields = {"wait_s": fields.pop("wait_s")} if has_wait_field else {}
        command = build_goal(name, fields, self.command_types)
        if isinstance(command, _ServerCommand):
            return command.handle_request(runner)
        if isinstance(command, Tool):
            result = run_tool(command, runner)
            return ToolResult(to_compact_json("done" if result is None else result))
        wait = build_goal("wait", wait_fields, [Wait])
        runner.start(cast(Goal, command), reset=True)
        return wait.wait_for_result(runner)

"""The commands that are offered to a language model or an MCP host."""

from playgym.agents.background_runner import Runner
from playgym.envs.registry import load_reference
from playgym.envs.target_lookup import find_env_target
from playgym.errors import UsageError
from playgym.policies.goals import Command
from playgym.policies.tools import Tool
from playgym.wrappers import GoalWrapper


def run_tool(tool: Tool, runner: Runner) -> object:
    """Run `tool` in the environment's thread and return its result."""
    env = runner.env.unwrapped
    return runner.call(lambda: tool.apply_to_env(env), sends_input=tool.sends_input)


def list_command_types(env: GoalWrapper, *commands: type[Command]) -> list[type[Command]]:
    """Return `commands`, then the environment's goals, then its target's available tools."""
    command_types = [*commands, *env.goals.kinds.values()]
    if (target := find_env_target(env)) and target.tools:
        tools: tuple[type[Tool], ...] = load_reference(target.tools)
        command_types += [tool for tool in tools if tool.is_available(env.unwrapped)]
    names = [command_type.get_name() for command_type in command_types]
    if duplicate := next((name for name in names if names.count(name) > 1), None):
        raise UsageError(
            f"A goal cannot be called {duplicate!r}: a tool has that name", hint="Rename the goal."
        )
    return command_types

"""`playgym agent`, `playgym mcp` and `playgym watch`."""

from __future__ import annotations

import json
import signal
import time
from contextlib import ExitStack, closing, suppress
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from playgym.cli import common
from playgym.cli.play import play_episodes
from playgym.errors import UsageError

if TYPE_CHECKING:
    from playgym.agents.episode_runner import Env
    from playgym.wrappers import GoalWrapper

Segments = Annotated[bool, typer.Option("--segments", help="Pause the game between goals.")]
GoalPolicies = Annotated[
    list[str] | None,
    typer.Option("--goal-policy", metavar="GOAL=POLICY", help="A goal's policy: fight=runs/arena."),
]


def _wrap_with_goals(
    env: Env, goal_policies: list[str] | None, segments: bool, key_frames: int
) -> GoalWrapper:
    from playgym.wrappers import GoalWrapper

    if not all("=" in assignment for assignment in goal_policies or ()):
        raise UsageError(f"--goal-policy takes GOAL=POLICY, got {goal_policies!r}")
    policies = dict(assignment.split("=", 1) for assignment in goal_policies or ())
    return GoalWrapper(env, policies=policies, segments=segments, key_frames=key_frames)


def _print_log_line(line: str) -> None:
    with suppress(OSError):  # a failed log write, as on a full disk, must not stop the agent
        typer.echo(common.sanitize_text(line), err=True)


def agent(
    env_name: common.EnvName,
    task: Annotated[str, typer.Argument(help="The task, in natural language.")],
    model: Annotated[str | None, typer.Option(help="Default: PLAYGYM_MODEL.")] = None,
    base_url: Annotated[str | None, typer.Option(help="Default: PLAYGYM_BASE_URL.")] = None,
    planner_name: Annotated[
        str, typer.Option("--planner", help="model, or rules for a demo without a model.")
    ] = "model",
    mode: Annotated[str, typer.Option(help="tools, or json for small models.")] = "tools",
    images: Annotated[
        bool | None, typer.Option(help="Send screenshots. Default: until the model rejects them.")
    ] = None,
    compact: Annotated[bool, typer.Option("--compact", help="Send the short playbook.")] = False,
    prices: Annotated[
        tuple[float, float] | None,
        typer.Option(metavar="IN OUT", help="Prices per million tokens, to compute the cost."),
    ] = None,
    max_calls: Annotated[int, typer.Option(min=1)] = 100,
    max_tokens: Annotated[int, typer.Option(min=1)] = 500_000,
    max_seconds: Annotated[float, typer.Option(min=0.1)] = 900,
    segments: Segments = False,
    goal_policies: GoalPolicies = None,
    seed: common.Seed = 0,
    clock: common.Clock = None,
    settings: common.Settings = None,
    allow_input: common.AllowInput = False,
    dry_run: common.DryRun = False,
    record: common.Record = None,
    frames: common.Frames = None,
    watch: common.Watch = False,
    as_json: common.AsJson = False,
) -> None:
    """Run a language model that sets goals for the reflexes. API key: PLAYGYM_API_KEY."""
    from playgym.agents import llm

    with common.report_errors(as_json), ExitStack() as stack:
        planner: llm.Planner | str = planner_name
        if planner_name == "model":
            chat_planner = llm.ChatPlanner(
                model, base_url=base_url, mode=mode, images=images, prices=prices
            )
            planner = stack.enter_context(closing(chat_planner))
        config = common.parse_env_config(env_name, clock, settings, allow_input, dry_run)
        env = stack.enter_context(common.open_env(config, record, frames, watch))
        result = llm.run_agent(
            _wrap_with_goals(env, goal_policies, segments, key_frames=0),
            task,
            planner,
            seed=seed,
            budget=llm.Budget(max_calls, max_tokens, max_seconds),
            compact=compact,
            tell=_print_log_line,
        )
    if as_json:
        typer.echo(json.dumps(asdict(result)))
    else:
        cost = "" if result.cost is None else f", cost {result.cost:.4f}"
        typer.echo(f"{result.outcome.title()}. {common.sanitize_text(result.summary)}")
        typer.echo(
            f"Score {result.episode.score:.2f}; {result.calls} calls, {result.tokens} tokens{cost}"
        )
    if result.outcome != "completed":
        raise typer.Exit(1)


def mcp(
    env_name: common.EnvName = "arena",
    segments: Segments = False,
    goal_policies: GoalPolicies = None,
    clock: common.Clock = None,
    settings: common.Settings = None,
    allow_input: common.AllowInput = False,
    dry_run: common.DryRun = False,
    record: common.Record = None,
    frames: common.Frames = None,
    watch: common.Watch = False,
) -> None:
    """Serve an env to an MCP host over stdio. Permissions come only from these flags."""
    from playgym.agents.mcp import serve_stdio

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # hosts stop a server with SIGTERM
    with common.report_errors(as_json=False):
        config = common.parse_env_config(env_name, clock, settings, allow_input, dry_run)
        with common.open_env(config, record, frames, watch) as env:
            serve_stdio(_wrap_with_goals(env, goal_policies, segments, key_frames=3))


def watch(
    env_name: common.EnvName,
    policy_name: Annotated[
        str | None, typer.Option("--policy", help="The policy to run. Default: manual control.")
    ] = None,
    port: Annotated[int, typer.Option(help="The port on 127.0.0.1. Default: a free port.")] = 0,
    seed: common.Seed = 0,
    clock: common.Clock = None,
    settings: common.Settings = None,
    allow_input: common.AllowInput = False,
    dry_run: common.DryRun = False,
) -> None:
    """Serve a local live view of an env, with manual control, until its stop button is used."""
    from playgym.policies import make_policy

    with common.report_errors(as_json=False), suppress(KeyboardInterrupt):
        config = common.parse_env_config(
            env_name, clock, settings, allow_input, dry_run, policy_name
        )
        with common.wrap_with_live_view(common.open_env(config), port) as env:
            if policy_name:
                policy = make_policy(policy_name, env)
                env.wait_for_page()
                play_episodes(env, policy, range(seed, 2**31), None, None, quiet=False)
                return
            env.reset(seed=seed)
            env.set_takeover(True)
            while not env.stopped:
                env.process_requests()
                if not env.taken:
                    time.sleep(0.05)

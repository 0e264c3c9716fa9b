"""`playgym eval`, and the options that distribute episodes over cores and machines."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from playgym.cli import common

Workers = Annotated[int | None, typer.Option(help="Process count. Default: one per core.")]
Ray = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run the envs on a Ray cluster.")]
Devices = Annotated[
    list[str] | None,
    typer.Option(
        "--device", metavar="NAME", help="A phone, or a Minecraft client's address. Repeatable."
    ),
]
MaxSteps = Annotated[int | None, typer.Option(help="Step limit per episode.")]


def evaluate(
    env_name: Annotated[
        str,
        typer.Argument(metavar="ENV", help=f"{common.ENV_HELP} A run directory selects its env."),
    ],
    policies: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[POLICY]...",
            help="random, reflex, constant (the best one), a run, a checkpoint, an action, a goal, "
            "file.py:name or agent:GOAL. Default: the run or the reflex, and baselines.",
        ),
    ] = None,
    extra_policies: Annotated[
        list[str] | None, typer.Option("--policy", metavar="POLICY", help="An additional policy.")
    ] = None,
    episodes: Annotated[int, typer.Option(help="Episodes per policy.")] = 30,
    seed: common.Seed = 10_000,
    max_steps: MaxSteps = None,
    random_start: Annotated[
        int | None,
        typer.Option(
            help="Start each episode with up to this many random actions. Default: by env."
        ),
    ] = None,
    success: Annotated[
        list[str] | None, typer.Option(metavar="END", help="Count this end as success. Repeatable.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="The output directory. Default: a new one in evals/.")
    ] = None,
    no_record: Annotated[bool, typer.Option("--no-record", help="Write no recordings.")] = False,
    frames: common.Frames = None,
    planner: Annotated[str, typer.Option(help="For agent:GOAL: model or rules.")] = "model",
    clock: common.Clock = None,
    settings: common.Settings = None,
    allow_input: common.AllowInput = False,
    workers: Workers = None,
    ray: Ray = None,
    devices: Devices = None,
    as_json: common.AsJson = False,
) -> None:
    """Compare policies on the same seeds: a table, JSON, a plot and recordings."""
    from playgym.agents.evaluation import EvaluationConfig, run_evaluation
    from playgym.agents.workers.pool import WorkerConfig
    from playgym.output_directory import create_output_directory

    with common.report_errors(as_json), ExitStack() as stack:
        env_config = common.parse_env_config(env_name, clock, settings, allow_input)
        frame_mode = common.parse_frames_option(frames)
        default_directory = Path("evals", env_config.short_name or "run")
        result = run_evaluation(
            replace(env_config, max_steps=max_steps, random_start=random_start),
            WorkerConfig(workers, ray, devices or ()),
            EvaluationConfig(episodes, seed, success or (), planner, not no_record, frame_mode),
            [*(policies or ()), *(extra_policies or ())],
            out or stack.enter_context(create_output_directory(default_directory, numbered=True)),
        )
    typer.echo(result.to_json() if as_json else f"{result}\nResults: {result.folder}")
    errors = [
        episode.error
        for policy_result in result.standings
        for episode in policy_result.episodes
        if episode.error
    ]
    if errors:
        typer.echo(f"{len(errors)} episodes failed. {common.sanitize_text(errors[0])}", err=True)
        raise typer.Exit(1)

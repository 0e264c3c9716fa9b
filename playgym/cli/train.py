"""`playgym train`."""

import json
import shlex
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Annotated, Any

import typer

from playgym.cli import common
from playgym.cli.evaluate import Devices, MaxSteps, Ray, Workers
from playgym.errors import UsageError

if TYPE_CHECKING:
    from playgym.agents.training import Run

_RECENT_EPISODE_COUNT = 30
_NON_TUNABLE_OPTIONS = {
    *("env", "out", "folder", "clock", "arguments", "imitate", "start_from"),
    *("workers", "ray", "devices", "view", "progress", "sb3"),
}


def train(
    env_name: Annotated[str | None, typer.Argument(metavar="ENV", help=common.ENV_HELP)] = None,
    out: Annotated[
        Path | None, typer.Option(help="The run directory. Default: a new one in runs/.")
    ] = None,
    resume: Annotated[
        Path | None, typer.Option(metavar="RUN", help="Resume this run; omit ENV.")
    ] = None,
    algorithm: Annotated[
        str | None,
        typer.Option("--algo", "--algorithm", help="ppo (the default), a2c, dqn, or bc to clone."),
    ] = None,
    steps: Annotated[int | None, typer.Option(help="Total steps. Default: by env.")] = None,
    minutes: Annotated[float | None, typer.Option(help="Total training time.")] = None,
    seed: Annotated[int | None, typer.Option(help="Default: 0.")] = None,
    copies: Annotated[int | None, typer.Option(help="Number of parallel envs. Default: 8.")] = None,
    imitate: Annotated[
        list[Path] | None,
        typer.Option(metavar="DIR", help="Pretrain on these recordings. Repeatable."),
    ] = None,
    start_from: Annotated[
        Path | None, typer.Option(help="Start from this run's or checkpoint's network.")
    ] = None,
    eval_every: Annotated[
        int | None,
        typer.Option(help="Evaluate on held-out seeds at this step interval, and at the end."),
    ] = None,
    max_steps: MaxSteps = None,
    tune: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=VALUE", help="A setting, such as width or learning_rate. Repeatable."
        ),
    ] = None,
    clock: common.Clock = None,
    settings: common.Settings = None,
    allow_input: common.AllowInput = False,
    workers: Workers = None,
    ray: Ray = None,
    devices: Devices = None,
    watch: common.Watch = False,
    as_json: common.AsJson = False,
) -> None:
    """Train a policy with Stable-Baselines3, or clone one from recordings."""
    from playgym.agents.training import resume_run, start_run
    from playgym.agents.workers.pool import WorkerConfig

    with _report_errors_with_notes(as_json):
        options = {"algorithm": algorithm, "steps": steps, "minutes": minutes, "seed": seed}
        options |= {"copies": copies, "eval_every": eval_every, "max_steps": max_steps}
        overrides = _parse_tune_options(tune)
        overrides |= {name: value for name, value in options.items() if value is not None}
        view_wrapper = common.wrap_with_live_view if watch else None
        worker_config = WorkerConfig(workers, ray, devices or (), view_wrapper)
        if resume and not (env_name or out or clock or imitate or start_from):
            arguments = common.parse_env_arguments(settings, allow_input)
            run = resume_run(resume, arguments, worker_config, overrides)
        elif env_name and not resume:
            env_config = common.parse_env_config(env_name, clock, settings, allow_input)
            overrides["imitate"] = imitate or ()
            run = start_run(env_config, worker_config, overrides, out, start_from)
        else:
            raise UsageError(
                "Pass either ENV or --resume RUN",
                hint="--resume takes no --out, --clock, --imitate or --start-from.",
            )
    _print_run_summary(run, as_json)


def _parse_tune_options(assignments: list[str] | None) -> dict[str, Any]:
    try:
        overrides = common.parse_env_arguments(assignments)
    except UsageError as error:
        raise UsageError(error.message.replace("--set", "--tune", 1), hint=error.hint) from None
    for name in overrides.keys() & _NON_TUNABLE_OPTIONS:
        raise UsageError(f"--tune cannot set {name}", hint="See: playgym train --help")
    return overrides


@contextmanager
def _report_errors_with_notes(as_json: bool) -> Iterator[None]:
    """Report errors, treat SIGTERM as Ctrl+C, and print the one-line notes of an exception."""
    notes: list[str] = []
    previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with common.report_errors(as_json):
            try:
                yield
            except BaseException as error:
                notes = [note for note in getattr(error, "__notes__", ()) if "\n" not in note]
                raise
    except KeyboardInterrupt:
        raise typer.Exit(130) from None
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
        for note in notes:
            typer.echo(note, err=True)


def _print_run_summary(run: "Run", as_json: bool) -> None:
    progress = run.progress
    scores = [episode.score for episode in run.episodes if episode.purpose == "train"]
    recent_score = fmean(scores[-_RECENT_EPISODE_COUNT:]) if scores else None
    if as_json:
        summary = {"run": str(run.folder), "episodes": len(scores), "recent_score": recent_score}
        typer.echo(json.dumps(summary | progress.model_dump(exclude={"reward_variance"})))
        return
    if progress.agreement is not None:
        typer.echo(f"The clone agrees with {progress.agreement:.0%} of the recorded actions.")
    typer.echo(
        f"{progress.steps:,} steps and {len(scores):,} episodes in {progress.elapsed_s:.0f} s."
    )
    if recent_score is not None:
        typer.echo(
            f"The last {len(scores[-_RECENT_EPISODE_COUNT:])} scored {recent_score:.2f} on average."
        )
        typer.echo(f"Curve: {run.curve}")
    directory = shlex.quote(str(run.folder))
    typer.echo(f"Run: {run.folder}\nTo compare it with baselines: playgym eval {directory}")

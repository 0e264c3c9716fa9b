"""`playgym play` and `playgym demo`."""

from __future__ import annotations

import json
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Annotated

import typer

from playgym.cli import common
from playgym.cli.common import find_unused_path, report_errors
from playgym.cli.evaluate import Ray, Workers
from playgym.errors import MissingDependencyError, UsageError

if TYPE_CHECKING:
    from playgym.agents.episode_runner import Env, EpisodeResult
    from playgym.policies import Policy

Video = Annotated[Path | None, typer.Option(help="The MP4 to write. Default: a new file here.")]


def demo(
    seed: common.Seed = 0,
    video: Video = None,
    report: Annotated[Path | None, typer.Option(help="The HTML file to write.")] = None,
    as_json: common.AsJson = False,
) -> None:
    """Play Arena, the built-in brawler, with its reflex policy; write a video and a report."""
    from playgym import agents, replays
    from playgym.filesystem import HTML_SUFFIXES, validate_output
    from playgym.policies import make_policy

    video = video or find_unused_path("arena", ".mp4")
    report = report or find_unused_path("arena", ".html")
    with report_errors(as_json), tempfile.TemporaryDirectory() as directory:
        video_file = validate_output(video, [".mp4"])
        validate_output(report, HTML_SUFFIXES)
        with common.wrap_with_recorder(
            agents.make_env("arena", render_mode="rgb_array"), Path(directory)
        ) as env:
            typer.echo("Playing arena with the reflex policy", err=True)
            seeds = range(seed, seed + 1)
            policy = make_policy("reflex", env)
            results = play_episodes(env, policy, seeds, None, video_file, as_json)
        replays.write_report(replays.audit(directory), report, videos={0: video_file})
    report_results("arena", "reflex", results, as_json, video=video, report=report)


def play(
    env_name: common.EnvName,
    policy_name: common.PolicyName = None,
    episodes: Annotated[int, typer.Option(min=1, help="Number of episodes.")] = 1,
    max_steps: Annotated[int, typer.Option(min=1, help="Step limit per episode.")] = 3000,
    seed: common.Seed = 0,
    clock: common.Clock = None,
    settings: common.Settings = None,
    allow_input: common.AllowInput = False,
    dry_run: common.DryRun = False,
    video: Video = None,
    no_video: Annotated[bool, typer.Option("--no-video", help="Write no video.")] = False,
    record: common.Record = None,
    frames: common.Frames = None,
    watch: common.Watch = False,
    workers: Workers = None,
    ray: Ray = None,
    as_json: common.AsJson = False,
) -> None:
    """Play any env with a policy, print the result and write a video."""
    from playgym.filesystem import validate_output
    from playgym.policies.factory import get_default_policy_name, make_policy

    is_parallel = bool(workers or ray)
    if not (video or no_video or is_parallel):
        video = find_unused_path(Path(env_name).stem, ".mp4")
    video = None if no_video else video
    with report_errors(as_json):
        if is_parallel and (video or watch or not record):
            raise UsageError(
                "--workers and --ray only record", hint="Pass --record, without --video or --watch."
            )
        video_file = video and validate_output(video, [".mp4"])
        config = common.parse_env_config(
            env_name, clock, settings, allow_input, dry_run, policy_name
        )
        arguments = {"render_mode": "rgb_array" if video or frames else None, **config.arguments}
        with common.open_env(replace(config, arguments=arguments), record, frames, watch) as env:
            name = policy_name or get_default_policy_name(env)
            policy = make_policy(name, env)
            label = policy.goal or name  # `goal` has typed text redacted
            typer.echo(f"Playing {env_name} with the {label} policy", err=True)
            if is_parallel and record:
                from playgym.agents.evaluation import EvaluationConfig, record_episodes
                from playgym.agents.workers.pool import WorkerConfig

                results = record_episodes(
                    replace(config, max_steps=max_steps),
                    WorkerConfig(workers, ray),
                    EvaluationConfig(episodes, seed, frames=common.parse_frames_option(frames)),
                    name,
                    record,
                )
            else:
                seeds = range(seed, seed + episodes)
                results = play_episodes(env, policy, seeds, max_steps, video_file, as_json)
    report_results(env_name, label, results, as_json, video=video, recording=record)


def play_episodes(
    env: Env, policy: Policy, seeds: range, max_steps: int | None, video: Path | None, quiet: bool
) -> list[EpisodeResult]:
    """Play an episode for each seed, showing progress and, unless `quiet`, each result."""
    from playgym import agents

    results = []
    with ExitStack() as stack:
        capture_frame = stack.enter_context(_record_video(env, video)) if video else lambda: None
        for episode_number, seed in enumerate(seeds, 1):
            with _show_progress(f"episode {episode_number}", capture_frame) as on_step:
                result = agents.play(env, policy, seed=seed, max_steps=max_steps, watch=on_step)
            results.append(result)
            if not quiet:
                typer.echo(f"Episode {episode_number}: {_format_summary(result)}")
            if result.end == "aborted":  # by the user, or by a gate
                break
    return results


def report_results(
    env_name: str, policy: str, results: list[EpisodeResult], as_json: bool, **files: Path | None
) -> None:
    """Print the result and the output paths, and exit with 1 if the game was lost."""
    mean_score = fmean(result.score for result in results)
    if as_json:
        report = {"env": env_name, "policy": policy, "mean_score": mean_score}
        episodes = [asdict(result) for result in results]
        typer.echo(json.dumps({**report, "episodes": episodes, **files}, default=str))
    else:
        if len(results) > 1:
            typer.echo(f"Mean score: {mean_score:.2f}")
        for name, path in files.items():
            if path:
                typer.echo(f"{name.title()}: {path}")
    if any(result.error for result in results):
        raise typer.Exit(1)


@contextmanager
def _record_video(env: Env, path: Path) -> Iterator[Callable[[], None]]:
    """Yield a function that appends the env's current frame to the video at `path`."""
    import gymnasium as gym
    import numpy as np

    from playgym.filesystem import stage_output
    from playgym.replays.video import VideoWriter

    # After a failure, an existing video is unchanged, and a new one has the frames so far.
    with (
        stage_output(path) if path.exists() else nullcontext(path) as temporary_path,
        closing(VideoWriter(temporary_path, env.metadata.get("render_fps", 30))) as writer,
    ):
        try:
            yield lambda: writer.add_frame(np.asarray(env.render()))
        except gym.error.DependencyNotInstalled as error:
            raise MissingDependencyError(f"{error}, or add --no-video.") from None


@contextmanager
def _show_progress(
    title: str, capture_frame: Callable[[], None]
) -> Iterator[Callable[[EpisodeResult], None]]:
    """Yield a step callback that shows a status line on a terminal, or else logs periodically."""
    with ExitStack() as stack:
        show_status: Callable[[str], None] = partial(typer.echo, err=True)
        interval_steps = 250
        if sys.stderr.isatty():
            from rich.console import Console

            show_status, interval_steps = (
                stack.enter_context(Console(stderr=True).status(title)).update,
                10,
            )

        def on_step(result: EpisodeResult) -> None:
            capture_frame()
            if result.steps and result.steps % interval_steps == 0:
                show_status(f"{title}: step {result.steps}, score {result.score:.1f}")

        yield on_step


def _format_summary(result: EpisodeResult) -> str:
    text = f"{result.end}, score {result.score:.2f}, {result.steps} steps"
    if result.game_time_s:
        speed = result.game_time_s / result.wall_time_s
        text += f", {result.game_time_s:.1f} s of game time at {speed:.1f}x real time"
    return f"{text}. {result.error}".strip()

"""`playgym replay`."""

import json
from dataclasses import asdict
from typing import Annotated

import typer

from playgym.cli import common
from playgym.cli.export import RecordingPath


def replay(
    path: RecordingPath,
    env_name: Annotated[
        str | None, typer.Option("--env", help="The env to play in. Default: the recorded one.")
    ] = None,
    settings: common.Settings = None,
    as_json: common.AsJson = False,
) -> None:
    """Play recordings again in the game, and compare every observation and reward."""
    from playgym.replays.recording import list_episodes
    from playgym.tools.verification import verify_episodes

    results = []
    with common.report_errors(as_json):
        arguments = common.parse_env_arguments(settings)
        for result in verify_episodes(list_episodes(path), env_name, **arguments):
            results.append(result)
            summary = f"all {result.steps} steps are equal"
            if result.first_difference is not None:
                summary = f"step {result.first_difference} differs: {result.detail}"
            if not as_json:
                typer.echo(common.sanitize_text(f"{result.path}: {summary}"))
    is_equal = all(result.first_difference is None for result in results)
    if as_json:
        report = {"equal": is_equal, "episodes": list(map(asdict, results))}
        typer.echo(json.dumps(report, default=str))
    raise typer.Exit(0 if is_equal else 1)

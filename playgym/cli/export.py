"""`playgym export`."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from playgym.cli.common import AsJson, report_errors
from playgym.errors import UsageError

if TYPE_CHECKING:
    from playgym.replays import Episode

RecordingPath = Annotated[Path, typer.Argument(help="A recording directory or an episode file.")]


def export(
    path: RecordingPath,
    outputs: Annotated[
        list[Path] | None, typer.Argument(metavar="[FILE]...", help=".mp4, .gif or .csv files.")
    ] = None,
    minari: Annotated[
        str | None, typer.Option(metavar="ID", help="A Minari dataset, such as arena/reflex-v0.")
    ] = None,
    episode_indices: Annotated[
        list[int] | None, typer.Option("--episode", help="An episode index, from 0. Repeatable.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Write a recording as MP4, GIF, CSV or a Minari dataset."""
    from playgym import replays
    from playgym.replays.exports import validate_export_path
    from playgym.replays.recording import list_episodes

    with report_errors(as_json):
        if not outputs and not minari:
            raise UsageError("No output specified", hint="Pass a FILE or --minari ID.")
        for output in outputs or ():
            validate_export_path(output)
        episodes: Sequence[Episode] = list_episodes(path)
        if episode_indices:
            if not all(-len(episodes) <= index < len(episodes) for index in episode_indices):
                raise UsageError(
                    f"--episode must be from 0 to {len(episodes) - 1}, got {episode_indices}"
                )
            episodes = [episodes[index] for index in episode_indices]
        written = list(outputs or ())
        for output in written:
            replays.export(episodes, output)
        if minari:
            written.append(replays.export_minari(episodes, minari))
        damage = [
            f"{episode.path}: {description}"
            for episode in episodes
            for description in episode.damage
        ]
    if as_json:
        result = {"episodes": len(episodes), "written": written, "damage": damage}
        typer.echo(json.dumps(result, default=str))
    else:
        typer.echo(f"Wrote {', '.join(map(str, written))}")
    if damage:
        typer.echo("\n".join(f"Skipped: {line}" for line in damage), err=True)
        raise typer.Exit(1)

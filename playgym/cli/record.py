"""`playgym record`."""

import json
from collections.abc import Sequence
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path
from typing import Annotated

import typer

from playgym.cli import common


def record(
    env_name: Annotated[str, typer.Argument(metavar="ENV", help="A profile's name or path.")],
    directory: Annotated[Path, typer.Argument(help="The recording directory.")] = Path(
        "recordings"
    ),
    episodes: Annotated[int | None, typer.Option(min=1, help="Maximum number of episodes.")] = None,
    attach: Annotated[
        bool, typer.Option("--attach", help="Attach to the game on your desktop; do not launch.")
    ] = False,
    seed: common.Seed = 0,
    settings: common.Settings = None,
    frames: common.Frames = None,
    as_json: common.AsJson = False,
) -> None:
    """Record your own play, for imitation learning. Only the profile's keys are recorded."""
    from playgym import agents, replays
    from playgym.agents.episode_runner import is_attached
    from playgym.tools.demonstrations import record_demonstrations

    def load_episodes() -> Sequence[replays.Episode]:
        return replays.load(directory) if directory.expanduser().is_dir() else ()

    with common.report_errors(as_json):
        arguments = common.parse_env_arguments(settings) | {"render_mode": "rgb_array"}
        env = agents.make_env(env_name, **arguments)
        if attach or is_attached(env):
            env = agents.make_env(env_name, **arguments | {"control": "dry-run"})
        existing_paths = {episode.path for episode in load_episodes()}
        typer.echo("Each episode starts at your first key. Ctrl+C here stops recording.", err=True)
        results = record_demonstrations(
            env,
            lambda inner_env: common.wrap_with_recorder(inner_env, directory, frames),
            seed=seed,
        )
        with suppress(KeyboardInterrupt), closing(results):
            for episode_number, result in enumerate(islice(results, episodes), 1):
                typer.echo(
                    f"Episode {episode_number}: {result.end}, {result.steps} steps", err=True
                )
        lengths = [
            len(episode) for episode in load_episodes() if episode.path not in existing_paths
        ]
    report = {"episodes": len(lengths), "steps": sum(lengths), "recording": str(directory)}
    summary = "Recorded {episodes} episodes, {steps} steps, in {recording}".format(**report)
    typer.echo(json.dumps(report) if as_json else summary)

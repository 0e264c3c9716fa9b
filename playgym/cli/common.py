"""Options and error reporting that the commands share."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from playgym.errors import PlaygymError, ProfileError, UsageError, format_unknown_name

if TYPE_CHECKING:
    from playgym.agents.env_config import EnvConfig
    from playgym.agents.episode_runner import Env
    from playgym.agents.watch import Watched

ENV_HELP = (
    "arena, freedoom, supertux, circus, vectoroids, icey, minecraft, android, "
    "a profile's path or a Gymnasium id."
)

EnvName = Annotated[str, typer.Argument(metavar="ENV", help=ENV_HELP)]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Seed = Annotated[int, typer.Option(min=0, help="The first episode's seed.")]
Clock = Annotated[str | None, typer.Option(help="lockstep (the default) or realtime.")]
PolicyName = Annotated[
    str | None,
    typer.Option(
        "--policy",
        help="reflex (the default where there is one), random, an action's name, or file.py:name.",
    ),
]
AllowInput = Annotated[
    bool, typer.Option("--allow-input", help="Consent to input on your desktop, phone or server.")
]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Observe and log; send no input.")]
Watch = Annotated[bool, typer.Option("--watch", help="Show it live on a local web page.")]
Record = Annotated[Path | None, typer.Option(help="Record into this directory.")]
Frames = Annotated[
    str | None, typer.Option(help="lossy or lossless: record full-size frames too, as H.264.")
]
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="NAME=VALUE", help="An argument for the env. Repeatable."),
]


def get_control_mode(allow_input: bool, dry_run: bool) -> str | None:
    """Return the `control` argument for the two consent flags."""
    if allow_input and dry_run:
        raise UsageError("--allow-input and --dry-run are mutually exclusive")
    return "live" if allow_input else "dry-run" if dry_run else None


def parse_env_arguments(
    settings: list[str] | None, allow_input: bool = False, dry_run: bool = False
) -> dict[str, Any]:
    """Return the env's arguments from `--set` and the consent flags. A value may be JSON."""
    arguments: dict[str, Any] = {}
    for setting in settings or ():
        name, equals, text = (part.strip() for part in setting.partition("="))
        if not (name.isidentifier() and equals):
            raise UsageError(f"--set takes NAME=VALUE, got {setting!r}.")
        try:
            arguments[name] = json.loads(text.lower() if text in ("True", "False") else text)
        except ValueError:
            arguments[name] = text
    if control := get_control_mode(allow_input, dry_run):
        arguments["control"] = control
    return arguments


def parse_env_config(
    name: str,
    clock: str | None,
    settings: list[str] | None,
    allow_input: bool = False,
    dry_run: bool = False,
    policy_name: str | None = None,
) -> "EnvConfig":
    """Return the config for the shared env options. A trained policy sets the default step_hz."""
    from playgym.agents.env_config import EnvConfig

    config = EnvConfig(name, clock, parse_env_arguments(settings, allow_input, dry_run))
    if not policy_name:
        return config
    from playgym.agents.training.step_rate import match_step_rate

    return match_step_rate(config, [policy_name])


@contextmanager
def report_errors(as_json: bool) -> Iterator[None]:
    """Print a `PlaygymError` without a traceback, and exit with 2 for invalid input, else 1."""
    try:
        yield
    except PlaygymError as error:
        if as_json:
            details = {
                "code": error.code,
                "message": str(error),
                "hint": error.hint,
                "retryable": error.retryable,
            }
            typer.echo(json.dumps({"error": details}))
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(2 if isinstance(error, UsageError | ProfileError) else 1) from None


def find_unused_path(stem: str, suffix: str) -> Path:
    """Return a numbered path in the working directory that does not exist."""
    paths = (Path(f"{stem}{f'-{index}' if index > 1 else ''}{suffix}") for index in count(1))
    return next(path for path in paths if not os.path.lexists(path))


def parse_frames_option(frames: str | None) -> bool | Literal["lossless"]:
    """Convert `--frames` to the recorder's `frames` argument."""
    if frames not in (None, "lossy", "lossless"):
        raise UsageError(format_unknown_name("--frames value", frames, ["lossy", "lossless"]))
    return "lossless" if frames == "lossless" else bool(frames)


def wrap_with_recorder(env: "Env", directory: Path, frames: str | None = None) -> "Env":
    """Wrap an env in a recorder."""
    from playgym.wrappers import RecordEpisodes

    return RecordEpisodes(env, directory, frames=parse_frames_option(frames))


def wrap_with_live_view(env: "Env", port: int = 0) -> "Watched":
    """Wrap an env in a live view, and print its URL."""
    from playgym.agents.watch import Watched

    view = Watched(env, port=port)
    typer.echo(f"Watch at {view.url}", err=True)
    return view


def open_env(
    config: "EnvConfig", record: Path | None = None, frames: str | None = None, watch: bool = False
) -> "Env":
    """Create the env with the requested recorder and live view. By default, it renders."""
    from playgym.agents import make_env

    if frames and not record:
        raise UsageError("--frames requires a recording", hint="Add --record DIR.")
    arguments = {"render_mode": "rgb_array", "clock": config.clock, **config.arguments}
    env = make_env(config.name, **arguments)
    env = wrap_with_recorder(env, record, frames) if record else env
    return wrap_with_live_view(env) if watch else env


def sanitize_text(text: str) -> str:
    """Replace non-printable characters, such as terminal control codes, with spaces."""
    return "".join(character if character.isprintable() else " " for character in text)


def format_reading(value: object) -> str:
    """Format a reading's value for display."""
    if value is None:
        return "unreadable"
    return f"{round(value, 3):.10g}" if isinstance(value, float) else repr(value)

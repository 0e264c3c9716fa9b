"""`playgym minecraft`."""

import json
import shlex
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from playgym.cli.common import AllowInput, AsJson, report_errors, sanitize_text
from playgym.errors import RefusedError

app = typer.Typer(help="Install, start and inspect Minecraft.", no_args_is_help=True)

GameDir = Annotated[
    Path | None, typer.Option(help="The directory with mods and saves. Default: playgym's own.")
]
Username = Annotated[
    str, typer.Option(help="The player's name if offline; else a label for the cached login.")
]


def _resolve_game_dir(game_dir: Path | None) -> Path:
    from playgym.devices.minecraft.forge import get_default_game_dir

    return game_dir.expanduser() if game_dir else get_default_game_dir()


def _print_result(result: object, lines: list[str], as_json: bool) -> None:
    """Print a result. Terminal control characters in `lines` are removed."""
    typer.echo(json.dumps(result) if as_json else "\n".join(map(sanitize_text, lines)))


@app.command()
def blueprint(
    source: Annotated[
        str, typer.Argument(help="A schematic or JSON file, or a shape: 'hollow_box 5x4x5 stone'.")
    ],
    as_json: AsJson = False,
) -> None:
    """Show a blueprint's size and its block counts."""
    from playgym.envs.minecraft.blueprints import load_blueprint

    with report_errors(as_json):
        loaded_blueprint = load_blueprint(source)
    block_counts = loaded_blueprint.census()
    total = sum(block_counts.values())
    lines = [f"{' x '.join(map(str, loaded_blueprint.size_xyz))} (x, y, z), {total:,} blocks"]
    lines += [
        f"{block_counts[name]:>10,}  {name}"
        for name in sorted(block_counts, key=lambda name: -block_counts[name])
    ]
    _print_result(
        {"size_xyz": loaded_blueprint.size_xyz, "non_air": total, "census": block_counts},
        lines,
        as_json,
    )


@app.command()
def setup(as_json: AsJson = False) -> None:
    """Install the pinned Node packages for servers and for Microsoft logins (about 550 MB)."""
    from playgym.devices.minecraft.node import install_packages

    with report_errors(as_json):
        directory = install_packages()
    _print_result({"folder": str(directory)}, [f"mineflayer is installed in {directory}."], as_json)


@app.command()
def install(
    game_dir: GameDir = None,
    forge: Annotated[
        bool, typer.Option(help="Download the game and Forge. Not needed with your own launcher.")
    ] = True,
    forge_version: Annotated[str | None, typer.Option(help="Such as 47.4.0, the default.")] = None,
    minescript: Annotated[
        Path | None, typer.Option(help="Minescript's jar, instead of a download.")
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace settings and a Minescript that differ.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Install Forge 1.20.1, Minescript and playgym's bridge. Existing files are kept."""
    from rich.console import Console
    from rich.text import Text

    from playgym.devices.minecraft.install import FORGE_VERSION, install_bridge, install_forge

    directory = _resolve_game_dir(game_dir)
    with report_errors(as_json), Console(stderr=True).status("Installing") as status:
        notes = install_bridge(directory, minescript, overwrite=overwrite)
        version = None
        if forge:
            requested_version = forge_version or FORGE_VERSION
            version = install_forge(
                directory, requested_version, lambda text: status.update(Text(text))
            )
            notes.append(f"{version} is installed. Start it with: playgym minecraft launch")
    _print_result({"game_dir": str(directory), "version": version, "notes": notes}, notes, as_json)


@app.command()
def launch(
    game_dir: GameDir = None,
    world: Annotated[str | None, typer.Option(help="Open this save at startup.")] = None,
    server: Annotated[str | None, typer.Option(help="Join HOST[:PORT] at startup.")] = None,
    username: Username = "playgym",
    auth: Annotated[str, typer.Option(help="microsoft, or offline.")] = "microsoft",
    memory_gb: Annotated[int, typer.Option(min=1, help="Java's heap size.")] = 4,
    java: Annotated[str | None, typer.Option(help="Java 17, instead of the game's own.")] = None,
    print_only: Annotated[
        bool, typer.Option("--print", help="Only print the command, without the token.")
    ] = False,
) -> None:
    """Start the client, and wait until it is closed."""
    from playgym.devices.minecraft.launch import build_launch_command

    with report_errors(False):
        launch_command = build_launch_command(
            _resolve_game_dir(game_dir),
            world=world,
            server=server,
            username=username,
            auth=auth.lower(),
            memory_gb=memory_gb,
            java=java,
        )
        if print_only:
            typer.echo(shlex.join(launch_command.command))
        elif status := launch_command.run(typer.echo):
            typer.echo(
                f"The game exited with status {status}. See {launch_command.game_dir / 'logs'}.",
                err=True,
            )
            raise typer.Exit(1)


@app.command()
def mods(
    directory: Annotated[Path | None, typer.Argument(help="A mods or game directory.")] = None,
    as_json: AsJson = False,
) -> None:
    """List the mods in a directory. Their ids are the namespaces of their blocks and items."""
    from playgym.devices.minecraft.mods import scan_mods

    directory = _resolve_game_dir(directory)
    with report_errors(as_json):
        installed_mods, unreadable = scan_mods(
            directory / "mods" if (directory / "mods").is_dir() else directory
        )
    lines = [f"{mod.id:28} {mod.version:16} {mod.name}" for mod in installed_mods] or ["No mods."]
    lines += [f"Unreadable: {file}: {reason}" for file, reason in unreadable.items()]
    _print_result(
        {"mods": [asdict(mod) for mod in installed_mods], "unreadable": unreadable}, lines, as_json
    )
    raise typer.Exit(1 if unreadable else 0)


@app.command()
def menu(
    click: Annotated[str | None, typer.Option(help="A button's index, or its text.")] = None,
    open_world: Annotated[str | None, typer.Option(help="A save's directory name.")] = None,
    game_dir: GameDir = None,
    address: Annotated[str | None, typer.Option(help="The bridge's HOST:PORT.")] = None,
    allow_input: AllowInput = False,
    as_json: AsJson = False,
) -> None:
    """Show the client's screen. With the dsh-mc-bridge mod, also click on it or open a world."""
    from playgym.devices.minecraft.forge import ForgeConnection
    from playgym.safety import Gate

    actions: dict[str, dict[str, object]] = {}
    if click is not None:
        actions["screen_click"] = {"index": int(click)} if click.isdecimal() else {"text": click}
    if open_world is not None:
        actions["open_world"] = {"world": open_world}
    with (
        report_errors(as_json),
        closing(ForgeConnection(address, game_dir)) as connection,
        closing(Gate("live" if allow_input else None)) as gate,
    ):
        if actions:
            gate.require_consent(connection.name)
        connection.connect()
        for operation, arguments in actions.items():
            gate.open(connection.name)
            if refusal := gate.authorize_action(operation, **arguments):
                raise RefusedError(f"{operation} was not sent: {refusal}.")
            connection.call(operation, **arguments)
        screen = {
            key: value
            for key, value in connection.call("screen").items()
            if key not in ("ok", "gen")
        }
    lines = [str(screen.get("title")) if screen.get("open") else "No screen is open."]
    lines += [f"{widget['index']:>4}  {widget['label']}" for widget in screen.get("widgets") or ()]
    _print_result(screen, lines, as_json)

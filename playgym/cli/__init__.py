"""The `playgym` command: argument parsing and printing. Commands import lazily."""

import typer

from playgym.cli import android, minecraft
from playgym.cli.agent import agent, mcp, watch
from playgym.cli.audit import audit
from playgym.cli.calibrate import calibrate
from playgym.cli.doctor import doctor
from playgym.cli.evaluate import evaluate
from playgym.cli.export import export
from playgym.cli.play import demo, play
from playgym.cli.record import record
from playgym.cli.replay import replay
from playgym.cli.train import train

app = typer.Typer(
    help="Real, unmodified games as Gymnasium environments.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (demo, play, watch, record, audit, replay, export, calibrate, doctor, agent, mcp):
    app.command()(command)
app.command()(train)
app.command("eval")(evaluate)
app.add_typer(minecraft.app, name="minecraft")
app.add_typer(android.app, name="android")


def main() -> None:
    """Run the command line."""
    app(prog_name="playgym")

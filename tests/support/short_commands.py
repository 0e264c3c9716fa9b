"""Runs the manual's CLI examples with reduced step and episode counts."""

from typer.testing import CliRunner

from playgym.cli import app
from tests.support.doc_examples import parse_commands

SHORT_RUN_OPTIONS = {
    "train": "--steps=8 --copies=1 --tune=n_steps=8 --tune=epochs=1",
    "eval": "--episodes=1 --max-steps=2 --no-record --workers=1",
    "play": "--episodes=1 --max-steps=20",
}


def run_shortened_commands(text):
    for _, _, _, *argv in parse_commands(text):
        result = CliRunner().invoke(app, [*argv, *SHORT_RUN_OPTIONS[argv[0]].split()])
        assert result.exit_code == 0, (argv, result.stderr, result.exception)

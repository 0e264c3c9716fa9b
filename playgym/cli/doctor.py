"""`playgym doctor`."""

import json
import textwrap
from dataclasses import asdict
from typing import Annotated

import typer

from playgym.cli.common import (
    AllowInput,
    AsJson,
    Clock,
    DryRun,
    Settings,
    parse_env_arguments,
    report_errors,
)

_COLOURS = {"ready": "green", "risk": "yellow", "missing": "red", "blocked": "red"}
_ENV_HELP = "The env to check, named as for play. Default: this machine and its open windows."


def doctor(
    env_name: Annotated[str | None, typer.Argument(metavar="[ENV]", help=_ENV_HELP)] = None,
    clock: Clock = None,
    settings: Settings = None,
    allow_input: AllowInput = False,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Check that play would work with these options.

    Only a game on a private display is launched or receives input.
    """
    from playgym.tools.doctor import run_diagnostics

    with report_errors(as_json):
        checks = run_diagnostics(
            env_name, clock=clock, **parse_env_arguments(settings, allow_input, dry_run)
        )
    verdict = checks[0].level
    if as_json:
        report = {"env": env_name, "verdict": verdict, "checks": list(map(asdict, checks))}
        typer.echo(json.dumps(report))
    else:
        width = max(len(check.name) for check in checks)
        for check in checks:
            text = textwrap.indent(f"{check.detail}\n{check.remedy}", " " * (width + 11)).strip()
            level = typer.style(f"{check.level:<7}", fg=_COLOURS[check.level])
            typer.echo(f"{level}  {check.name:<{width}}  {text}")
        typer.echo(f"Verdict: {verdict}")
    if verdict in ("missing", "blocked"):
        raise typer.Exit(1)

"""`playgym audit`."""

from __future__ import annotations

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from playgym.cli.common import (
    AsJson,
    find_unused_path,
    format_reading,
    report_errors,
    sanitize_text,
)
from playgym.cli.export import RecordingPath
from playgym.errors import UsageError

if TYPE_CHECKING:
    from playgym.replays import Rescoring

_MAX_PRINTED_FINDINGS = 50
_MAX_PRINTED_EXAMPLES = 3


def audit(
    path: RecordingPath,
    checks: Annotated[
        list[str] | None,
        typer.Option("--check", metavar="FILE.py:NAME", help="A custom check. Repeatable."),
    ] = None,
    report: Annotated[
        Path | None, typer.Option(help="The HTML file to write. Default: a new file here.")
    ] = None,
    no_report: Annotated[bool, typer.Option("--no-report", help="Write no report.")] = False,
    profile: Annotated[
        str | None, typer.Option(help="Re-score with this profile; PATH may hold screenshots.")
    ] = None,
    policy: Annotated[
        str | None, typer.Option(help="Re-score: compare this policy's actions.")
    ] = None,
    against: Annotated[
        str | None, typer.Option(help="For screenshots: the baseline profile.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Check a recording and write a report, or re-score it with another profile or policy."""
    from playgym import replays
    from playgym.envs.profile.fields import import_callable
    from playgym.filesystem import HTML_SUFFIXES, validate_output

    with report_errors(as_json):
        if profile or policy or against:
            from playgym.tools.rescoring import rescore_by_name

            if checks or report:
                raise UsageError(
                    "Re-scoring takes no --check or --report", hint="Run the audit separately."
                )
            _print_rescoring(rescore_by_name(path, profile, policy, against), as_json)
            return
        report = None if no_report else report or find_unused_path("audit", ".html")
        if report:
            validate_output(report, HTML_SUFFIXES)
        result = replays.audit(path, [import_callable(name, Path()) for name in checks or ()])
        if report:
            replays.write_report(result, report)
    totals = {"episodes": len(result.episodes), "steps": result.steps}
    if as_json:
        findings = [asdict(finding) for finding in result.findings]
        typer.echo(json.dumps({**totals, "findings": findings, "report": report}, default=str))
    else:
        for finding in result.findings[:_MAX_PRINTED_FINDINGS]:
            typer.echo(sanitize_text(str(finding)))
        if len(result.findings) > _MAX_PRINTED_FINDINGS:
            typer.echo("... --json lists them all.")
        totals["findings"] = len(result.findings)
        typer.echo(", ".join(f"{name}: {count}" for name, count in totals.items()).capitalize())
        if report:
            typer.echo(f"Report: {report}")
    if result.findings:
        raise typer.Exit(1)


def _print_rescoring(result: Rescoring, as_json: bool) -> None:
    if as_json:
        typer.echo(json.dumps(asdict(result), default=str))
        return
    for name, values in result.screenshots.items():
        formatted_readings = (
            f"{key.removeprefix('readings.')} {format_reading(value)}"
            for key, value in values.items()
        )
        typer.echo(f"{name}: {', '.join(formatted_readings)}")
    for name, difference in result.differences.items():
        typer.echo(f"{name} differs on {difference.count} of {result.frames} frames")
        for example in difference.examples[:_MAX_PRINTED_EXAMPLES]:
            typer.echo(
                f"  {example.where}: {format_reading(example.old)} -> {format_reading(example.new)}"
            )
    has_baseline = not result.screenshots or result.scores[0][0] is not None
    if has_baseline and not result.differences:
        typer.echo(f"Nothing differs on {result.frames} frames.")
    for index, (old, new) in enumerate(result.scores):
        if old is not None and abs(new - old) > 1e-6:
            typer.echo(f"episode {index}: score {old:.2f} -> {new:.2f}")
    for note in result.notes:
        typer.echo(f"Note: {note}.")

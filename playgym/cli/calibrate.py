"""`playgym calibrate`."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from playgym.cli.common import (
    AsJson,
    Clock,
    PolicyName,
    Seed,
    Settings,
    format_reading,
    parse_env_arguments,
    report_errors,
)
from playgym.errors import UsageError

if TYPE_CHECKING:
    from playgym.tools.calibration import CalibrationImage, CalibrationStats
    from playgym.vision.frame import Pixels

_MAX_PRINTED_VALUES = 16


def calibrate(
    env_name: Annotated[
        str | None, typer.Argument(metavar="[ENV]", help="A built-in profile's name, or a path.")
    ] = None,
    image: Annotated[Path | None, typer.Option(help="Read this screenshot; start no game.")] = None,
    steps: Annotated[int, typer.Option(min=0, help="Play this many steps first.")] = 0,
    policy_name: PolicyName = None,
    seed: Seed = 0,
    clock: Clock = None,
    settings: Settings = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Attach to your desktop instead of launching.")
    ] = False,
    no_script: Annotated[bool, typer.Option("--no-script", help="Skip after_launch.")] = False,
    out: Annotated[Path, typer.Option(help="The annotated PNG.")] = Path("calibration.png"),
    save_frame: Annotated[Path | None, typer.Option(help="Also save the raw frame.")] = None,
    box: Annotated[
        str | None, typer.Option(metavar="L,T,R,B", help="A region to crop; lists its colours.")
    ] = None,
    template: Annotated[Path | None, typer.Option(help="Save the box as this PNG.")] = None,
    glyphs: Annotated[
        Path | None,
        typer.Option(help="Save glyphs in this directory. Without --text, collect them from play."),
    ] = None,
    text: Annotated[str, typer.Option(help="The glyphs' names, from left to right.")] = "",
    ink: Annotated[
        str | None, typer.Option(metavar="R,G,B", help="The glyphs' colour; masks the background.")
    ] = None,
    tolerance: Annotated[int, typer.Option(min=0, max=255, help="Per colour channel.")] = 60,
    as_json: AsJson = False,
) -> None:
    """Draw every reading's box and value on a frame, and extract templates and glyphs."""
    from playgym.envs.profile import load_profile
    from playgym.tools import calibration
    from playgym.vision import glyph_extraction
    from playgym.vision.frame import Box
    from playgym.vision.glyph_extraction import GLYPH_STRIP_FILE
    from playgym.vision.overlay import append_thumbnails, draw_annotations, render_glyph_preview
    from playgym.vision.templates import read_image, write_png

    with report_errors(as_json):
        region = Box(*_parse_integers("--box", box, 4)) if box else None
        colour: Any = _parse_integers("--ink", ink, 3) if ink else None
        if glyphs and text and not (env_name or image):
            glyph_images = glyph_extraction.split_strip(read_image(glyphs / GLYPH_STRIP_FILE))
            return _print_report(_save_glyph_files(glyph_images, text, glyphs), as_json)
        if (template or glyphs) and not region:
            raise UsageError("--template and --glyphs require a region to crop", hint="Add --box.")
        if bool(glyphs) != bool(text) and not (glyphs and colour and not image):
            raise UsageError("--glyphs requires --text, or --ink to collect glyphs from play")
        strip_path = glyphs / GLYPH_STRIP_FILE if glyphs and not text else None
        output_paths = calibration.validate_outputs(
            env_name, image, views=[out, save_frame], crops=[template, strip_path]
        )
        stats = calibration.CalibrationStats()
        collector = glyph_extraction.GlyphCollector(colour, tolerance)
        if region and glyphs and not text:
            stats.on_frame = lambda rgb: collector.add_image(calibration.crop_image(rgb, region))
        if image:
            frame = calibration.inspect_screenshot(
                image, load_profile(env_name) if env_name else None
            )
        elif env_name:
            frame = calibration.inspect_live_game(
                env_name,
                policy_name,
                stats,
                steps=steps,
                seed=seed,
                run_reset_script=not no_script,
                on_message=lambda message: typer.echo(message, err=True),
                clock=clock,
                **parse_env_arguments(settings, dry_run=dry_run),
            )
        else:
            raise UsageError("No frame source specified", hint="Give ENV, --image or both.")

        labels = [
            (f"{name} = {format_reading(frame.readings[name])}", reading_box)
            for name, reading_box in frame.boxes.items()
        ]
        annotated = draw_annotations(frame.rgb, [*labels, ("--box", region)] if region else labels)
        images = {out: append_thumbnails(annotated, stats.sample_frames) if steps else annotated}
        images |= {save_frame: frame.rgb} if save_frame else {}
        report = _build_report(frame, stats)
        if region:
            crop = calibration.crop_image(frame.rgb, region)
            report["colours"] = calibration.find_dominant_colours(crop, tolerance)
            images |= {template: crop} if template else {}
            if glyphs and text:
                report |= _save_glyph_files(
                    glyph_extraction.split_glyphs(crop, len(text), colour, tolerance), text, glyphs
                )
            elif glyphs:
                strip = collector.build_strip()
                images |= {out: render_glyph_preview(strip), glyphs / GLYPH_STRIP_FILE: strip}
                report["found"] = len(glyph_extraction.split_strip(strip))
        for path, pixels in images.items():
            write_png(output_paths[path], pixels)
    _print_report(report | {"written": [*images, *report.get("written", ())]}, as_json)
    raise typer.Exit(any(result.error for result in stats.episodes[-1:]))


def _save_glyph_files(glyphs: list[Pixels], text: str, directory: Path) -> dict[str, Any]:
    from playgym.vision.glyph_extraction import find_missing_digits, save_glyphs

    existing_digits = sorted(set(text) & set("0123456789") - set(find_missing_digits(directory)))
    written = save_glyphs(glyphs, text, directory)
    return {
        "written": written,
        "kept": existing_digits,
        "missing_digits": find_missing_digits(directory),
    }


def _build_report(frame: CalibrationImage, stats: CalibrationStats) -> dict[str, Any]:
    episodes = [result for result in stats.episodes if result.steps]
    return {
        "size": frame.rgb.shape[1::-1],
        "window": stats.window_size,
        "fps": stats.fps,
        "readings": {
            name: {"value": frame.readings[name], "box": box} for name, box in frame.boxes.items()
        },
        "changes": {name: values for name, values in stats.value_changes.items() if values[1:]},
        "unreadable": +stats.unreadable_counts if len(stats.sample_frames) > 1 else {},
        "episodes": [
            {"end": result.end, "steps": result.steps, "score": result.score} for result in episodes
        ],
    }


def _parse_integers(option: str, text: str, count: int) -> tuple[int, ...]:
    parts = re.split(r"[\s,\uff0c]+", text.strip(" []()"))
    if len(parts) != count or not all(re.fullmatch(r"\d{1,5}", crop) for crop in parts):
        raise UsageError(f"{option} must be {count} comma-separated integers, got {text!r}")
    return tuple(map(int, parts))


def _print_report(report: dict[str, Any], as_json: bool) -> None:
    typer.echo(
        json.dumps(report, default=str) if as_json else "\n".join(_format_report_lines(report))
    )


def _format_report_lines(report: dict[str, Any]) -> Iterator[str]:
    if (window := report.get("window")) and window != report["size"]:
        yield f"The window is smaller than the display. Set launch.size = {list(window)}."
    if fps := report.get("fps"):
        rate = "without a frame limit, so any step.fps works" if fps > 900 else f"at {fps:.3g} fps"
        yield f"On this screen the game draws {rate}."
    for episode in report.get("episodes", ()):
        yield "Played {steps} steps to {end}, with a score of {score:.6g}.".format(**episode)
    for reading_number, (name, reading) in enumerate(report.get("readings", {}).items(), 1):
        value = format_reading(reading["value"])
        yield f"{reading_number:>2}  {name:<14} {value:<12} {list(reading['box'])}"
        if values := list(map(format_reading, report["changes"].get(name, ()))):
            if len(values) > _MAX_PRINTED_VALUES:
                values[_MAX_PRINTED_VALUES // 2 : -_MAX_PRINTED_VALUES // 2] = ["..."]
            yield f"    values: {' '.join(values)}"
        if count := report["unreadable"].get(name):
            yield f"    unreadable on {count} frames"
    for colour, fraction in report.get("colours", ()):
        yield f"colour {colour} fills {fraction:.1%} of the box"
    if count := report.get("found"):
        yield f"Found {count} glyphs. Name them: playgym calibrate --glyphs DIR --text NAMES"
    if existing_digits := report.get("kept"):
        yield f"Kept the existing {' '.join(existing_digits)}; delete a file to extract it again."
    if missing := report.get("missing_digits"):
        yield f"Missing digits: {' '.join(missing)}"
    yield f"Wrote {', '.join(map(str, report['written'])) or 'nothing'}"

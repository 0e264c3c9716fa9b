"""Write an audit as a self-contained HTML report."""

import base64
import hashlib
import json
import math
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from importlib.resources import files
from itertools import islice, takewhile
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from playgym.errors import RecordingError
from playgym.filesystem import HTML_SUFFIXES, validate_output, write_atomically
from playgym.replays.auditing import THUMBNAIL_WIDTH_PX, Audit, Finding
from playgym.replays.checks import get_step_readings
from playgym.replays.episode import Episode
from playgym.replays.episode_file import convert_parse_errors
from playgym.replays.video_frames import write_video
from playgym.vision.thumbnails import encode_jpeg

# Limits that keep the page's load time to a few seconds.
MAX_STEPS = 200_000
MAX_EPISODES = 200
MAX_VIDEO_BYTES = 200 << 20
_MAX_FINDINGS = 2000
_MAX_READINGS = 256
_MAX_ARRAY_VALUES = 4096
_MAX_TOTAL_ARRAY_VALUES = 16 * _MAX_ARRAY_VALUES  # of one row
_BASE64_BLOCK_BYTES = 3 << 18
_UNREADABLE_SUMMARY = {
    "steps": 0,
    "last": 0,
    "score": 0,
    "end": "unreadable",
    "fps": 1,
    "readings": [],
}
_encode_json = json.JSONEncoder(separators=(",", ":")).encode


def to_json_value(value: Any) -> Any:
    """Convert `value` to a JSON-serializable value, summarizing large arrays."""
    remaining = _MAX_TOTAL_ARRAY_VALUES

    def convert_value(value: Any) -> Any:
        nonlocal remaining
        if isinstance(value, float | np.floating):
            return float(f"{value:.6g}") if math.isfinite(value) else str(value)
        if isinstance(value, np.ndarray | np.generic):
            size = math.prod(filter(None, value.shape))
            if value.ndim and (size > _MAX_ARRAY_VALUES or (remaining := remaining - size) < 0):
                return f"<{value.dtype} array of shape {value.shape}>"
            return str(value) if value.dtype.kind == "c" else convert_value(value.tolist())
        if isinstance(value, dict):
            return {str(key): convert_value(item) for key, item in value.items()}
        if isinstance(value, list | tuple | frozenset):
            return list(map(convert_value, value))
        return value if value is None or isinstance(value, int | str) else repr(value)[:200]

    return convert_value(value)


def _write_rows(page: TextIO, name: str, rows: Iterable[Any]) -> None:
    page.write(f'<script type="application/x-ndjson" id="{name}">')
    try:
        for row in rows:
            # Escaping "<" prevents recorded text from closing the element.
            page.write(_encode_json(to_json_value(row)).replace("<", "\\u003c") + "\n")
    finally:
        page.write("</script>\n")


def _embed_video(page: TextIO, name: str, video: Path) -> None:
    page.write(f'<script type="text/plain" id="{name}">')
    with video.open("rb") as file:
        while block := file.read(_BASE64_BLOCK_BYTES):
            page.write(base64.b64encode(block).decode() + "\n")
    page.write("</script>\n")


def _write_episode(page: TextIO, index: int, episode: Episode, last_step: int) -> dict[str, Any]:
    reading_names: dict[str, None] = {}
    score = 0.0

    def iter_step_rows() -> Iterable[list[Any]]:
        nonlocal score
        for step in takewhile(lambda step: step.number <= last_step, episode.steps()):
            readings, score = get_step_readings(step), score + step.reward
            if len(reading_names) < _MAX_READINGS:
                reading_names.update(dict.fromkeys(islice(readings, _MAX_READINGS)))
            action = episode.format_action(step.action) if step.number else None
            time_s = step.info.get("game_time_s", step.wall_time_s)
            yield [step.number, action, step.reward, time_s, *map(readings.get, reading_names)]

    _write_rows(page, f"steps-{index}", iter_step_rows())
    _write_rows(page, f"events-{index}", (e for e in episode.iter_events() if e.step <= last_step))
    return {
        "env": episode.about.env,
        "profile": episode.about.profile and episode.about.profile.name,
        "seed": None if episode.seed is None else str(episode.seed),
        "steps": len(episode),
        "last": last_step,
        "score": score if last_step == len(episode) else episode.score,
        "end": episode.end or "unfinished",
        "fps": episode.about.steps_per_s,
        "readings": list(map(str, reading_names)),
    }


def _describe_finding(finding: Finding, episode: Episode) -> dict[str, Any]:
    thumbnail = None
    if (rgb := episode.picture(finding.step)) is not None:
        thumbnail = base64.b64encode(encode_jpeg(rgb, THUMBNAIL_WIDTH_PX)).decode()
    fields = ("check", "episode", "step", "last_step", "message")
    return {name: getattr(finding, name) for name in fields} | {"thumbnail": thumbnail}


def write_report(
    audit: Audit, path: str | os.PathLike[str], *, videos: Mapping[int, Path] | None = None
) -> None:
    """Write `audit` as a self-contained HTML file.

    If the audit exceeds the size limits, episodes with findings have priority, and the page
    states how much it includes.

    Args:
        audit: The result of `playgym.replays.audit`.
        path: The HTML file.
        videos: Existing MP4 files with one frame per observation, by episode index.
    """
    path = validate_output(path, HTML_SUFFIXES)
    resources = files(__name__)
    template, style, script = (
        resources.joinpath(name).read_text("utf-8") for name in ("page.html", "page.css", "page.js")
    )
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    head = template.replace("{digest}", digest).replace("{style}", style)
    findings: dict[int, list[Finding]] = {}
    for finding in audit.findings[:_MAX_FINDINGS]:
        findings.setdefault(finding.episode, []).append(finding)
    order = sorted(range(len(audit.episodes)), key=lambda index: index not in findings)
    summaries, finding_rows, remaining_steps = [], [], MAX_STEPS
    frame_bytes = MAX_VIDEO_BYTES // min(audit.steps + 1, MAX_STEPS)
    with (
        write_atomically(path) as temporary_path,
        temporary_path.open("w", encoding="utf-8") as page,
    ):
        page.write(head)
        video_path = temporary_path.with_name(f"{temporary_path.name}.mp4")
        for index in order[:MAX_EPISODES]:
            if remaining_steps <= 0:
                break
            episode = audit.episodes[index]
            summary = {"index": index, "file": episode.path.name, **_UNREADABLE_SUMMARY}
            summaries.append(summary)
            finding_rows += [
                _describe_finding(finding, episode) for finding in findings.get(index, ())
            ]
            # An unreadable file already has a finding, and must not abort the report.
            with suppress(RecordingError), convert_parse_errors(episode.path):
                remaining_steps -= (last_step := min(len(episode), remaining_steps))
                summary |= _write_episode(page, index, episode, last_step)
                if video := (videos or {}).get(index) or write_video(
                    [episode], video_path, last_step, frame_bytes
                ):
                    _embed_video(page, f"video-{index}", Path(video))
        totals = {"episodes": len(order), "steps": audit.steps, "findings": len(audit.findings)}
        _write_rows(page, "totals", [totals])
        _write_rows(page, "episodes", sorted(summaries, key=lambda summary: summary["index"]))
        _write_rows(page, "findings", finding_rows)
        page.write(f"<script>{script}</script>\n")

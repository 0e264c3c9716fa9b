"""Export recordings as MP4, GIF and CSV."""

import csv
import json
import os
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from playgym.errors import UsageError, format_unknown_name
from playgym.filesystem import validate_output, write_atomically
from playgym.replays.checks import get_step_readings
from playgym.replays.episode import Episode, Step
from playgym.replays.episode_file import convert_parse_errors
from playgym.replays.recording import EpisodeSource, list_episodes
from playgym.replays.video_frames import (
    compute_upscaled_size,
    find_video_size,
    iter_video_frames,
    write_video,
)
from playgym.vision.frame import Pixels, resize_nearest

_NO_IMAGES_MESSAGE = "The episodes contain no images"
_NO_IMAGES_HINT = "Record with frames=True (--frames)."
_GIF_WIDTH_PX = 480
_GIF_MAX_FPS = 25  # browsers clamp much shorter frame delays
_PALETTE_FRAMES = 24
_MAX_COLUMNS = 4096
_MAX_ARRAY_COLUMNS = 256


def _write_mp4(episodes: Sequence[Episode], path: Path) -> None:
    if not write_video(episodes, path):
        raise UsageError(_NO_IMAGES_MESSAGE, hint=_NO_IMAGES_HINT)


def _quantize_images(batch: list[Pixels]) -> tuple[list[Pixels], Pixels]:
    """Return the images as indices into a shared palette, and the palette."""
    import av
    import av.filter

    strip = av.VideoFrame.from_numpy_buffer(np.concatenate(batch), "rgb24")
    graph = av.filter.Graph()
    source = graph.add_buffer(
        width=strip.width, height=strip.height, format="rgb24", time_base=Fraction(1)
    )
    split, apply_palette = graph.add("split"), graph.add("paletteuse", "new=1:dither=none")
    subsample = graph.add(
        "scale", "ceil(iw/3):ceil(ih/3):flags=neighbor+full_chroma_inp+full_chroma_int"
    )
    palette = graph.add("palettegen", "stats_mode=single:reserve_transparent=0")
    graph.link_nodes(source, split, apply_palette, graph.add("buffersink"))
    split.link_to(subsample, 1)
    subsample.link_to(palette)
    palette.link_to(apply_palette, 0, 1)
    graph.configure()
    strip.pts = 0
    graph.vpush(strip)
    indices, colours = graph.vpull().to_ndarray()
    return np.split(indices, len(batch)), colours


def _write_gif(episodes: Sequence[Episode], path: Path) -> None:
    import av

    if (size := find_video_size(episodes)) is None:
        raise UsageError(_NO_IMAGES_MESSAGE, hint=_NO_IMAGES_HINT)
    if size[0] > _GIF_WIDTH_PX:
        size = _GIF_WIDTH_PX, max(size[1] * _GIF_WIDTH_PX // size[0], 1)
    output_size = (
        compute_upscaled_size(size) if compute_upscaled_size(size)[0] <= _GIF_WIDTH_PX else size
    )
    stride = int(np.ceil(episodes[0].about.steps_per_s / _GIF_MAX_FPS))
    rate = Fraction(episodes[0].about.steps_per_s / stride).limit_denominator(1000)
    frames = (rgb for index, rgb in iter_video_frames(episodes, size) if index % stride == 0)
    with av.open(str(path.absolute()), "w", format="gif") as file:
        stream = file.add_stream("gif", rate)
        codec = stream.codec_context
        (codec.width, codec.height), codec.pix_fmt = output_size, "pal8"
        while batch := list(islice(frames, _PALETTE_FRAMES)):
            indexed_images, palette = _quantize_images(batch)
            for indices in indexed_images:
                planes: Any = resize_nearest(indices, output_size), palette
                file.mux(stream.encode(av.VideoFrame.from_ndarray(planes, "pal8")))
        file.mux(stream.encode())


def _flatten_value(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _flatten_value(f"{name}.{key}", item)
    elif isinstance(value, np.ndarray | tuple | list):
        items = value.ravel() if isinstance(value, np.ndarray) else value
        for index, item in enumerate(items if len(items) <= _MAX_ARRAY_COLUMNS else ()):
            yield from _flatten_value(f"{name}.{index}", item)
    else:
        yield name, value


def _iter_csv_rows(episode: Episode) -> Iterator[dict[str, Any]]:
    decisions = (event for event in episode.iter_events() if event.kind == "decision")
    decision = next(decisions, None)
    for step, observation in episode.steps_seen():
        row = _build_step_cells(episode, step)
        while decision and decision.step < step.number:
            if decision.step == step.number - 1:
                row["reason"] = decision.data.get("reason")
            decision = next(decisions, None)
        if observation is not None:
            row.update(islice(_flatten_value("observation", observation), _MAX_COLUMNS))
        info = (
            step.info | {"readings": readings}
            if (readings := get_step_readings(step))
            else step.info
        )
        row.update(islice(_flatten_value("info", info), _MAX_COLUMNS))
        yield row


def _build_step_cells(episode: Episode, step: Step) -> dict[str, Any]:
    row: dict[str, Any] = {"step": step.number, "wall_time_s": round(step.wall_time_s, 6)}
    if step.number:
        row |= {name: getattr(step, name) for name in ("reward", "terminated", "truncated")}
        row.update(islice(_flatten_value("action", step.action), _MAX_COLUMNS))
        if episode.about.action_names:
            row["action_name"] = episode.format_action(step.action)
    return row


def _format_cell(value: Any) -> str:
    # The apostrophe prevents formula injection in spreadsheets.
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula else "" if value is None else str(value)


def _write_csv(episodes: Sequence[Episode], path: Path) -> None:
    columns = dict.fromkeys(["episode", "step", "wall_time_s", "reward", "terminated", "truncated"])
    # Keys can differ between steps, so rows are spooled to a file until all columns are known.
    with path.with_suffix(".rows").open("w+") as rows:
        for index, episode in enumerate(episodes):
            with convert_parse_errors(episode.path):
                for row in _iter_csv_rows(episode):
                    columns |= dict.fromkeys(row)
                    if len(columns) > _MAX_COLUMNS:
                        message = f"The CSV file would have over {_MAX_COLUMNS} columns"
                        raise UsageError(message, hint="Use playgym.replays.load.")
                    row["episode"] = index
                    rows.write(json.dumps([_format_cell(row.get(name)) for name in columns]) + "\n")
        rows.seek(0)
        names = sorted(columns, key=lambda name: name.startswith(("info", "observation")))
        # Excel detects UTF-8 only by the byte order mark.
        with path.open("w", newline="", encoding="utf-8-sig", errors="backslashreplace") as file:
            writer = csv.writer(file)
            writer.writerow(names)
            for line in rows:
                writer.writerow(map(dict(zip(columns, json.loads(line), strict=False)).get, names))


_WRITERS: dict[str, Callable[[Sequence[Episode], Path], None]] = {
    ".mp4": _write_mp4,
    ".gif": _write_gif,
    ".csv": _write_csv,
}


def validate_export_path(path: str | os.PathLike[str]) -> Path:
    """Return the file that `export` would write for `path`, or raise if `path` is invalid."""
    if (suffix := Path(path).suffix).lower() not in _WRITERS:
        raise UsageError(format_unknown_name("file type", suffix, _WRITERS))
    return validate_output(path, list(_WRITERS))


def export(source: EpisodeSource, path: str | os.PathLike[str]) -> None:
    """Export the episodes of `source`, concatenated, as MP4, GIF or CSV by the suffix of `path`."""
    path = validate_export_path(path)
    episodes = list_episodes(source)
    with write_atomically(path) as temporary_path:
        _WRITERS[path.suffix.lower()](episodes, temporary_path)

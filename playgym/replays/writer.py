"""Write episodes on a background thread."""

from __future__ import annotations

import os
import threading
import time
import weakref
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from playgym.errors import OutputError, UsageError
from playgym.replays import chunks, limits
from playgym.replays.chunks import Section
from playgym.replays.serialization import RowPacker, SectionBuffer
from playgym.replays.spaces import check_space_size

if TYPE_CHECKING:
    from playgym.replays.h264 import FrameEncoder
    from playgym.vision.frame import Pixels

_CHUNK_BYTES = 4 << 20
_CHUNK_FRAME_BYTES = 16 << 20
_MAX_CHUNK_AGE_S = 0.4
# Together these keep the write latency well below one second.
_MAX_BACKLOG_BYTES = 12 << 20
_MAX_BACKLOG_CHUNKS = 8
_SECTION_DESCRIPTIONS = ("event", "action or info", "observation")

_writers: weakref.WeakSet[RecordingWriter] = weakref.WeakSet()


def flush_writers() -> None:
    """Flush this process's writers, so that a reader sees their buffered rows."""
    for writer in list(_writers):
        if writer.owner_pid == os.getpid():
            writer.try_flush()


@dataclass(slots=True)
class _OutputFile:
    path: Path
    encoder: FrameEncoder | None
    start_time: float = field(default_factory=time.perf_counter)
    chunk_count: int = 0
    size: int = 0
    first_chunk: bytes = b""


@dataclass(slots=True)
class _Batch:
    """The buffered contents of one chunk.

    Adding a row and sealing a batch are each one `append`, so both are atomic under Ctrl+C.
    """

    file: _OutputFile
    buffers: list[SectionBuffer]  # by section
    first_row: int = 0
    has_ended: bool = False
    events: list[bytes] = field(default_factory=list)
    rows: list[tuple[bytes, bytes, Pixels | None]] = field(default_factory=list)
    size: int = 0
    frame_bytes: int = 0
    deadline: float | None = None
    should_discard: bool = False
    packets: list[bytes] = field(default_factory=list)


class RecordingWriter:
    """Thread-safe writer of rows and events. After a failed write, it keeps them for a retry.

    Attributes:
        thread: The writer thread.
        owner_pid: The id of the process that runs `thread`.
    """

    def __init__(self, directory: Path, *, lossless_frames: bool | None) -> None:
        self.owner_pid = os.getpid()
        self._directory, self._lossless = directory, lossless_frames
        self._recorder_id = os.urandom(4).hex()
        self._episode_count = 0
        self._packer, self._exact_packer = RowPacker(), RowPacker(exact=True)
        self._packet_packer = RowPacker()
        self._batches: deque[_Batch] = deque()  # the last is open; the others are queued
        self._buffer_pool: list[list[SectionBuffer]] = []
        self._error: Exception | None = None
        self._closed = False
        self._lock = threading.RLock()
        self._condition = threading.Condition(self._lock)
        self._compressor = chunks.create_compressor()
        self.thread = threading.Thread(
            target=self._write_batches, name="playgym-recorder", daemon=True
        )
        self.thread.start()
        _writers.add(self)

    def start_episode(self, metadata: dict[str, Any]) -> Path:
        """Start the next episode's file."""
        try:
            for name in ("observation_space", "action_space"):
                check_space_size(metadata.get(name))
        except limits.SizeLimitError as error:
            raise UsageError(
                f"Cannot record the space: {error}", hint=f"Make {name} smaller."
            ) from None
        encoder = None
        if self._lossless is not None:
            from playgym.replays.h264 import FrameEncoder

            encoder = FrameEncoder(lossless=self._lossless)
        now = datetime.now(UTC)
        name = f"{now:%Y%m%d-%H%M%S-%f}-{self._recorder_id}-{self._episode_count:06}{chunks.SUFFIX}"
        with self._lock:
            self._episode_count += 1
            self._open_batch(file := _OutputFile(self._directory / name, encoder))
            self.add_event("start", {**metadata, "started": now.timestamp()})
            return file.path

    def add_row(self, observation: Any, step: list[Any], frame: Pixels | None) -> None:
        """Add an observation. `step` is `[action, reward, terminated, truncated, info]`."""
        if frame is not None:
            try:
                limits.check_frame_size(frame.shape[1], frame.shape[0])
            except limits.SizeLimitError as error:
                raise UsageError(
                    f"Cannot record frames: {error}", hint="Render smaller frames."
                ) from None
        with self._lock:
            batch = self._get_open_batch()
            if batch.first_row + len(batch.rows) >= chunks.MAX_EPISODE_ROWS:
                message = f"An episode can have {chunks.MAX_EPISODE_ROWS:,} observations at most"
                raise UsageError(message, hint="Call reset().")
            step = [time.perf_counter() - batch.file.start_time, *step]
            packed_step = _pack_row(self._packer, step, batch, Section.STEPS)
            packed_observation = _pack_row(
                self._exact_packer, observation, batch, Section.OBSERVATIONS
            )
            batch.has_ended = False
            batch.rows.append((packed_step, packed_observation, frame))
            if frame is not None:
                batch.frame_bytes += frame.nbytes
            self._seal_batch_if_full(batch)

    def add_event(self, kind: str, data: dict[str, Any]) -> None:
        """Add an event at the latest observation. `kind="end"` marks the episode as finished."""
        with self._lock:
            batch = self._get_open_batch()
            step = max(batch.first_row + len(batch.rows) - 1, 0)
            row = [step, time.perf_counter() - batch.file.start_time, kind, data]
            batch.events.append(_pack_row(self._packer, row, batch, Section.EVENTS))
            batch.has_ended |= kind == "end"
            self._seal_batch_if_full(batch)
            if kind == "end":
                self._seal_batch()

    def discard_episode(self) -> None:
        """Delete the episode's file."""
        with self._lock:
            batch = self._get_open_batch()
            batch.should_discard = True
            self._open_batch(batch.file)

    def _get_open_batch(self) -> _Batch:
        if self._closed or not self._batches:
            raise UsageError("No episode is being recorded", hint="Call reset().")
        return self._batches[-1]

    def _seal_batch_if_full(self, batch: _Batch) -> None:
        if (
            batch.size >= _CHUNK_BYTES
            or batch.frame_bytes >= _CHUNK_FRAME_BYTES
            or len(batch.rows) >= chunks.MAX_CHUNK_ROWS
        ):
            self._seal_batch()
        elif batch.deadline is None:
            batch.deadline = time.monotonic() + _MAX_CHUNK_AGE_S

    def _open_batch(
        self, file: _OutputFile, first_row: int = 0, *, has_ended: bool = False
    ) -> None:
        buffers = (
            self._buffer_pool.pop() if self._buffer_pool else [SectionBuffer() for _ in Section]
        )
        self._batches.append(_Batch(file, buffers, first_row, has_ended))
        self._condition.notify_all()

    def _seal_batch(self) -> None:
        if self._batches and ((batch := self._batches[-1]).rows or batch.events):
            self._open_batch(
                batch.file, batch.first_row + len(batch.rows), has_ended=batch.has_ended
            )

    def _has_capacity(self) -> bool:
        count, size = len(self._batches) - 1, sum(b.size + b.frame_bytes for b in self._batches)
        return count < 2 or (count < _MAX_BACKLOG_CHUNKS and size < _MAX_BACKLOG_BYTES)

    def wait_for_capacity(self) -> None:
        """Block while the write backlog is full. After a failed write, retry or raise."""
        if len(self._batches) > 2 or self._error:
            with self._lock:
                self._condition.wait_for(lambda: self._error or self._has_capacity())
                if self._error:
                    self.flush()

    def try_flush(self) -> Exception | None:
        """Block until all batches are written. Return the write error, or None."""
        with self._lock:
            self._seal_batch()
            self._error = None
            self._condition.notify_all()
            self._condition.wait_for(lambda: self._error or len(self._batches) < 2)
            return self._error

    def flush(self) -> None:
        """Block until all batches are written, or raise `OutputError`."""
        with self._lock:
            if error := self.try_flush():
                cause = getattr(error, "strerror", None) or repr(error)
                raise OutputError(
                    f"Cannot write to {self._directory}: {cause}. "
                    f"{sum(len(batch.rows) for batch in self._batches)} steps are only in memory",
                    hint="Fix the cause; the next step, reset or close writes them.",
                ) from error

    def close(self) -> None:
        """Flush and stop the thread. After a failure, it can be called again."""
        with self._lock:
            self.flush()
            self._closed = True
            self._condition.notify_all()
        self.thread.join()

    def _wait_for_batch(self) -> _Batch | None:
        with self._lock:
            while not self._closed:
                deadline = self._batches[-1].deadline if self._batches else None
                if len(self._batches) > 1 and not self._error:
                    return self._batches[0]
                if deadline and time.monotonic() >= deadline:
                    self._seal_batch()
                else:
                    # Polling saves a thread wake-up in the first step of each chunk.
                    self._condition.wait(
                        deadline - time.monotonic() if deadline else _MAX_CHUNK_AGE_S
                    )
            return None

    def _write_batches(self) -> None:
        while batch := self._wait_for_batch():
            failure = None
            try:
                if batch.should_discard:
                    batch.file.path.unlink(missing_ok=True)
                elif batch.rows or batch.events:
                    _append_chunk(batch.file, self._build_chunk(batch))
            except Exception as error:  # any error is raised in the thread that calls `step`
                failure = error
            with self._lock:
                self._error = failure
                if failure is None:
                    for buffer in batch.buffers:
                        buffer.reset()
                    self._buffer_pool.append(self._batches.popleft().buffers)
                    batch.rows.clear()
                self._condition.notify_all()

    def _compress_section(self, buffer: SectionBuffer, rows: Sequence[bytes]) -> bytes:
        with buffer.finish_section(rows) as section:
            compressed = self._compressor.compress(section)
            if sum(map(len, rows)) > len(compressed) * limits.MAX_COMPRESSION_RATIO:
                return chunks.compress_bounded(section)
        return compressed

    def _build_chunk(self, batch: _Batch) -> bytes:
        steps, observations, frames = zip(*batch.rows, strict=True) if batch.rows else ((), (), ())
        if encoder := batch.file.encoder:
            for rgb in frames[len(batch.packets) :]:  # a retry must not encode them again
                row = None if rgb is None else list(encoder.encode_frame(rgb))
                batch.packets.append(
                    self._packet_packer.pack_row(row, batch.buffers[Section.FRAMES])
                )
        contents = batch.events, steps, observations, batch.packets
        sections = [
            self._compress_section(buffer, rows) if rows else b""
            for buffer, rows in zip(batch.buffers, contents, strict=True)
        ]
        rows = range(batch.first_row, batch.first_row + len(batch.rows))
        return chunks.pack_chunk(
            sections, has_ended=batch.has_ended, sequence_number=batch.file.chunk_count, rows=rows
        )


def _append_chunk(file: _OutputFile, chunk: bytes) -> None:
    try:
        with file.path.open("r+b") as output:
            output.seek(file.size)  # overwrite the partial data of a failed attempt
            output.write(chunk)
    except FileNotFoundError:
        # The file is new, or was deleted. Its first chunk contains the episode metadata.
        file.path.parent.mkdir(parents=True, exist_ok=True)
        (temporary_path := file.path.with_suffix(".part")).write_bytes(file.first_chunk + chunk)
        temporary_path.replace(file.path)  # atomic: a visible file always has its first observation
        file.size, file.first_chunk = len(file.first_chunk), file.first_chunk or chunk
    file.size, file.chunk_count = file.size + len(chunk), file.chunk_count + 1


def _pack_row(packer: RowPacker, value: Any, batch: _Batch, section: Section) -> bytes:
    buffer = batch.buffers[section]
    start = buffer.tell()
    try:
        packed = packer.pack_row(value, buffer)
        if (size := buffer.tell() - start + len(packed)) > limits.SHORT_ROW_BYTES:
            limits.check_size(size, limits.MAX_ROW_BYTES, "the row")
            limits.check_row_size(packed, chunks.ROW_LIMITS[section])
    except (TypeError, ValueError, RecursionError) as error:
        buffer.seek(start)
        message = f"Cannot record the {_SECTION_DESCRIPTIONS[section]}: {error}"
        raise UsageError(message, hint="Use built-in or NumPy types, or a smaller value.") from None
    batch.size += size
    return packed

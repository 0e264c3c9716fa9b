"""TensorBoard logging without the official writer, whose thread crashes on a full disk."""

import os
import time
from pathlib import Path
from typing import Any

from stable_baselines3.common.logger import KVWriter
from tensorboard.compat.proto.event_pb2 import Event  # type: ignore[import-untyped]
from tensorboard.summary.writer.record_writer import RecordWriter  # type: ignore[import-untyped]

from playgym.errors import OutputError


class TensorBoardWriter(KVWriter):
    """Appends each Stable-Baselines3 logger dump to a new event file in `directory`."""

    def __init__(self, directory: Path) -> None:
        self._path = directory / f"events.out.tfevents.{time.time():.3f}.{os.getpid()}"

    def write(
        self, key_values: dict[str, Any], key_excluded: dict[str, Any], step: int = 0
    ) -> None:
        """Append the scalars that are not excluded from TensorBoard."""
        event = Event(wall_time=time.time(), step=step)
        for tag, value in key_values.items():
            if "tensorboard" not in key_excluded[tag]:
                event.summary.value.add(tag=tag, simple_value=float(value))
        try:
            self._path.parent.mkdir(exist_ok=True)
            with self._path.open("ab") as file:
                RecordWriter(file).write(event.SerializeToString())
        except OSError as error:
            raise OutputError(
                f"Cannot write {self._path}: {error.strerror}", hint="Free disk space."
            ) from None

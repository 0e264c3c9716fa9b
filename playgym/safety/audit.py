"""The audit log: JSON Lines files in a size-limited directory."""

import errno
import json
import os
import time
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from playgym.filesystem import get_data_directory
from playgym.redaction import redact_data

MAX_FILE_BYTES = 8 << 20
MAX_DIRECTORY_BYTES = 256 << 20
MAX_FILES = 2000


def _prune_logs(directory: Path) -> None:
    """Delete the least recently modified logs until one more full file fits the limits."""
    logs = []
    for path in directory.glob("*.jsonl"):
        with suppress(OSError):  # another process may have deleted it
            logs.append(((stat := path.stat()).st_mtime, stat.st_size, path))
    total_bytes = MAX_FILE_BYTES
    for file_count, (_, size, path) in enumerate(sorted(logs, reverse=True), 2):
        if (total_bytes := total_bytes + size) > MAX_DIRECTORY_BYTES or file_count > MAX_FILES:
            with suppress(OSError):
                path.unlink()


class AuditLog:
    """One controller's log. Its methods raise `OSError` or `OutputError`.

    Attributes:
        path: The file being written. It is rotated at `MAX_FILE_BYTES`.
    """

    def __init__(self) -> None:
        self._open_new_file()

    def _open_new_file(self) -> None:
        _prune_logs(directory := get_data_directory("audit"))
        self.path = directory / f"{datetime.now():%Y%m%d-%H%M%S-%f}-{os.getpid()}.jsonl"
        self._file, self._bytes_written = self.path.open("ab", buffering=0), 0

    def write(self, event: str, **details: object) -> None:
        """Append one record with an unbuffered write."""
        if self._bytes_written > MAX_FILE_BYTES:
            previous_file, previous_name = self._file, self.path.name
            self._open_new_file()
            previous_file.close()
            self.write("continue", after=previous_name)
        line = json.dumps(
            {"time": time.time(), "event": event, **redact_data(details)}, default=str
        )
        if self._file.write(data := f"{line}\n".encode()) < len(data):
            self._file.truncate(self._bytes_written)  # a partial line would corrupt the next one
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        self._bytes_written += len(data)

    def close(self) -> None:
        """Close the file."""
        self._file.close()

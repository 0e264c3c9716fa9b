"""Save and restore the files in a game's home directory."""

import os
import shutil
from pathlib import Path

from playgym.devices.lockstep.snapshots.errors import SnapshotError

FileTree = dict[str, bytes | None]  # the contents by path, or None for a directory

_MAX_BYTES = 64 << 20


def read_file_tree(directory: Path, previous: FileTree) -> FileTree:
    """Return the directories and regular files. Unchanged contents are shared with `previous`."""
    tree: FileTree = {}
    pending, total_bytes = [str(directory)], 0
    while pending:
        with os.scandir(pending.pop()) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    tree[entry.path] = None
                    pending.append(entry.path)
                elif entry.is_file(follow_symlinks=False):
                    if (total_bytes := total_bytes + entry.stat().st_size) > _MAX_BYTES:
                        raise SnapshotError(f"its home directory is over {_MAX_BYTES >> 20} MiB")
                    data, previous_data = Path(entry).read_bytes(), previous.get(entry.path)
                    tree[entry.path] = previous_data if data == previous_data else data
    return tree


def restore_file_tree(directory: Path, saved: FileTree) -> None:
    """Make `directory` equal to `saved`. Files are rewritten in place, since they may be open."""
    current = read_file_tree(directory, saved)
    for name in current.keys() - saved.keys():
        if current[name] is None:
            shutil.rmtree(name, ignore_errors=True)
        else:
            Path(name).unlink(missing_ok=True)
    for name, data in saved.items():
        if data is None:
            Path(name).mkdir(exist_ok=True)
        elif current.get(name) is not data:
            Path(name).write_bytes(data)

"""playgym's data directory, and validated, atomic writes of output files."""

import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import platformdirs

from playgym.errors import OutputError, PlaygymError, UsageError

_HEADER_BYTES = 4096
_JPEG = rb"\xff\xd8\xff"
_HTML = rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype html|!--|html|head|body)"
# What a file of each output type starts with. For CSV: a line of text with a delimiter.
_SIGNATURES = {
    ".csv": rb"[^\x00-\x1f]*[,;\t][^\x00-\x08]*\Z",
    ".gif": rb"GIF8[79]a",
    ".htm": _HTML,
    ".html": _HTML,
    ".jpeg": _JPEG,
    ".jpg": _JPEG,
    ".mp4": rb"(?s).{4}ftyp",
    ".png": rb"\x89PNG",
    ".state": rb'(?s).*"playgym_state"',
}
HTML_SUFFIXES = (".html", ".htm")


def get_data_directory(name: str) -> Path:
    """Create and return a subdirectory of `PLAYGYM_HOME`, or of the user's data directory."""
    directory = Path(os.environ.get("PLAYGYM_HOME") or platformdirs.user_data_path("playgym"), name)
    with convert_write_errors(directory, "Set PLAYGYM_HOME to a writable directory."):
        directory.mkdir(0o700, parents=True, exist_ok=True)
    return directory


@contextmanager
def convert_write_errors(destination: object, hint: str = "Choose another path.") -> Iterator[None]:
    """Convert an `OSError` in the block to `OutputError`."""
    try:
        yield
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise OutputError(f"Cannot write {destination}: {cause}", hint=hint) from None


def validate_output(
    path: str | os.PathLike[str],
    suffixes: Sequence[str],
    *,
    protected: Iterable[Path] = (),
    allow_missing_parent: bool = False,
) -> Path:
    """Check a user's output path, and return the file to write, with symlinks resolved.

    Args:
        path: A new file, or an existing one whose content matches its suffix.
        suffixes: The allowed suffixes, in lower case.
        protected: The command's inputs and other outputs, which `path` must not refer to.
        allow_missing_parent: Whether the caller creates the parent directory.
    """
    path = Path(path).expanduser()
    target, suffix = Path(os.path.realpath(path)), path.suffix.lower()

    def create_error(cause: str, error_type: type[PlaygymError] = UsageError) -> PlaygymError:
        return error_type(f"Cannot write {path}: {cause}", hint="Choose another path.")

    with convert_write_errors(path):
        if (exists := os.path.lexists(target)) and not target.is_file():
            raise create_error("it is not a regular file", OutputError)
        if suffix not in suffixes:
            raise (create_error(f"the name must end in {' or '.join(suffixes)}"))
        if _SIGNATURES.get(target.suffix.lower()) != _SIGNATURES[suffix]:
            raise (create_error(f"it is a link to {target}, which is not a {suffix} file"))
        for other in protected:
            same_name = target == Path(os.path.realpath(other))
            if same_name or (exists and other.exists() and target.samefile(other)):
                raise (create_error(f"that would overwrite {other}, which is in use"))
        if exists:
            with target.open("rb") as file:
                header = file.read(_HEADER_BYTES)
            if header and not re.match(_SIGNATURES[suffix], header):
                raise (create_error(f"it exists, and its content is not {suffix} data"))
        if not (target.parent.is_dir() or allow_missing_parent):
            raise create_error("no such directory", OutputError)
        if any(part.exists() and not os.access(part, os.W_OK) for part in (target, target.parent)):
            raise create_error("it is read-only", OutputError)
    return target


@contextmanager
def stage_output(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` on success. Errors propagate unchanged."""
    with convert_write_errors(path):
        directory = tempfile.TemporaryDirectory(prefix=".playgym-", dir=path.parent)
    with directory:
        yield (temporary_path := Path(directory.name, path.name))
        with convert_write_errors(path):
            temporary_path.replace(path)


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Like `stage_output`, but an `OSError` in the block is reported as a failed write."""
    with convert_write_errors(path), stage_output(path) as temporary_path:
        yield temporary_path

"""Locate, download and verify the pinned version of the scrcpy server."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from playgym.errors import MissingDependencyError
from playgym.filesystem import get_data_directory, write_atomically

VERSION = "4.1"
FILE_NAME = f"scrcpy-server-v{VERSION}"
URL = f"https://github.com/Genymobile/scrcpy/releases/download/v{VERSION}/{FILE_NAME}"
SHA256 = "deacb991ed2509715160ffdc7907e47b4160eb30d1566217e9047fd5b8850cae"
_MAX_BYTES = 16 << 20


def _verify_checksum(content: bytes, source: object) -> bytes:
    if (digest := hashlib.sha256(content).hexdigest()) != SHA256:
        raise MissingDependencyError(
            f"{source} is not {FILE_NAME}: its sha256 is {digest}, expected {SHA256}",
            hint=f"Replace it with {URL}",
        )
    return content


def _read_verified(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return _verify_checksum(file.read(_MAX_BYTES), path)
    except OSError as error:
        raise MissingDependencyError(f"{path}: {error.strerror}", hint=f"Download {URL}") from None


def find_server(custom_path: str | os.PathLike[str] | None = None) -> Path | None:
    """Verify and return `custom_path`, or else the installed server. None if there is neither."""
    path = (
        Path(custom_path).expanduser() if custom_path else get_data_directory("android") / FILE_NAME
    )
    return path.absolute() if (custom_path or path.exists()) and _read_verified(path) else None


def _download_server() -> bytes:
    from http.client import HTTPException
    from urllib.request import urlopen

    try:
        with urlopen(URL, timeout=60) as response:
            return _verify_checksum(response.read(_MAX_BYTES), "The download")
    except (OSError, HTTPException) as error:
        raise MissingDependencyError(
            f"Cannot download {URL} ({error})",
            hint="Download it manually, then run: playgym android setup scrcpy --file PATH",
        ) from None


def install_server(source_path: Path | None = None) -> Path:
    """Install a verified copy of `source_path`, or download the server if it is not installed."""
    with suppress(MissingDependencyError):
        if not source_path and (installed_path := find_server()):
            return installed_path
    content = _read_verified(source_path) if source_path else _download_server()
    with write_atomically(path := get_data_directory("android") / FILE_NAME) as temporary_path:
        temporary_path.write_bytes(content)
    return path

"""Bundle a user's file with its dependencies, for another machine or a run directory."""

import ast
import hashlib
import logging
import os
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Self

from playgym.filesystem import get_data_directory, write_atomically
from playgym.redaction import REDACTED, find_secret_spans, format_toml, mask_spans, redact_profile

_MAX_BYTES, _MAX_FILES = 64 << 20, 2000
_MAX_CONFIG_BYTES = 1 << 20  # a larger file is game data, and is not searched for secrets
_REDACTED_SUFFIX = ".redacted"


@cache
def _warn_once(message: str) -> None:
    logging.getLogger(__name__).warning("%s", message)


def _iter_strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _iter_strings(item)


def _parse_toml(name: str, data: bytes) -> dict[str, Any] | None:
    """Return the tables of a TOML file, or None for any other file."""
    with suppress(ValueError):
        if name.lower().endswith(".toml"):
            return tomllib.loads(data.decode("utf-8-sig"))
    return None


def _is_equivalent(file: Path, data: bytes) -> bool:
    """Return whether `file` holds `data`, ignoring TOML comments and formatting."""
    if not file.is_file():
        return False
    if (current := file.read_bytes()) == data:
        return True
    tables = _parse_toml(file.name, data)
    # `repr` also compares the order of keys, which sets the indices of actions and readings.
    return tables is not None and repr(tables) == repr(_parse_toml(file.name, current))


def _find_imports(script: Path) -> Iterator[Path]:
    """Yield the modules and packages in a Python script's directory that it imports."""
    with suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse(script.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                module = getattr(node, "module", None)
                for name in [module] if module else [alias.name for alias in node.names]:
                    base = script.parent / name.partition(".")[0]
                    yield from filter(Path.is_file, [base.with_suffix(".py"), *base.rglob("*.py")])


def _iter_referenced_files(path: Path) -> Iterator[Path]:
    """Yield `path` and, if it is a profile, the files below its directory that it references."""
    yield path
    if path.suffix.lower() != ".toml":
        return
    for text in _iter_strings(tomllib.loads(path.read_text(encoding="utf-8-sig"))):
        name = Path(text.replace("\\", "/").removeprefix("{profile}/").partition(":")[0])
        is_below_directory = name.parts and not name.anchor and ".." not in name.parts
        if is_below_directory and os.path.exists(referenced_path := path.parent / name):  # noqa: PTH110 never raises
            yield from filter(
                Path.is_file,
                referenced_path.rglob("*") if referenced_path.is_dir() else [referenced_path],
            )


@dataclass(frozen=True)
class FileBundle:
    """A snapshot of a file and its dependencies.

    Attributes:
        path: The original path of the main file.
        contents: The bytes of each file, keyed by its path relative to `path.parent`.
        redacted_names: The entries of `contents` whose secrets could not be restored.
    """

    path: Path
    contents: dict[str, bytes]
    redacted_names: tuple[str, ...] = ()

    @classmethod
    def from_path(cls, path: Path) -> Self:
        """Read `path` and the images and code that it references."""
        contents: dict[str, bytes] = {}
        remaining_bytes = _MAX_BYTES
        files = list(dict.fromkeys(_iter_referenced_files(path)))
        for file in files:
            if (remaining_bytes := remaining_bytes - file.stat().st_size) < 0 or len(
                contents
            ) == _MAX_FILES:
                _warn_once(
                    f"The file bundle exceeds {_MAX_BYTES >> 20} MiB or {_MAX_FILES} files. "
                    f"Omitting {file} and all later files."
                )
                break
            contents[file.relative_to(path.parent).as_posix()] = file.read_bytes()
            if file.suffix == ".py":
                files += [
                    module_path
                    for module_path in dict.fromkeys(_find_imports(file))
                    if module_path not in files
                ]
        return cls(path, contents)

    def _matches_directory(self, directory: Path) -> bool:
        return all(_is_equivalent(directory / name, data) for name, data in self.contents.items())

    def extract_to(self, directory: Path) -> None:
        """Write `contents` into `directory`."""
        for name, data in self.contents.items():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            with write_atomically(directory / name) as temporary_path:
                temporary_path.write_bytes(data)
                if data.startswith((b"#!", b"\x7fELF")):
                    temporary_path.chmod(0o755)

    def save_redacted(self, directory: Path) -> None:
        """Write `contents` without secrets. A file with redactions gets `_REDACTED_SUFFIX`."""
        contents = {}
        for name, data in self.contents.items():
            redacted = _redact_file(name, data, is_main_file=name == self.path.name)
            has_redactions = redacted != data and REDACTED.encode() in redacted
            contents[name + _REDACTED_SUFFIX * has_redactions] = redacted
        type(self)(self.path, contents).extract_to(directory)

    @classmethod
    def load_redacted(cls, path: Path, directory: Path) -> Self:
        """Read what `save_redacted` wrote, with the secrets from the originals beside `path`."""
        contents, redacted_names = {}, []
        for file in sorted(filter(Path.is_file, directory.rglob("*"))):
            name = file.relative_to(directory).as_posix().removesuffix(_REDACTED_SUFFIX)
            contents[name] = file.read_bytes()
            if file.suffix == _REDACTED_SUFFIX:
                try:
                    contents[name] = _restore_file(contents[name], path.parent / name)
                except (OSError, LookupError, TypeError):
                    redacted_names.append(name)
        return cls(path, contents, tuple(redacted_names))

    def _link_other_files(self, root: Path, original_root: Path) -> None:
        """Symlink the original directories' unbundled files, such as game data, into `root`."""
        copied = {(self.path.parent / name).relative_to(original_root) for name in self.contents}
        directories = {parent for file in copied for parent in file.parents}
        for directory in directories:
            for original in (original_root / directory).glob("*"):
                relative = directory / original.name
                if relative not in copied | directories and original.name != "__pycache__":
                    with suppress(OSError):  # the link exists, or Windows does not permit links
                        (root / relative).symlink_to(original)

    def resolve_local_path(self) -> Path:
        """Return `path` if the local files match the bundle, else the path of an extracted copy."""
        if self._matches_directory(self.path.parent):
            return self.path
        if self.path.exists():
            _warn_once(f"{self.path} or a file it references has changed. Using the bundled copy.")
        digests = sorted((n, hashlib.sha256(d).hexdigest()) for n, d in self.contents.items())
        digest = hashlib.sha256(repr((self.path, digests)).encode()).hexdigest()[:32]
        # The copy has as many parent directories as the profile's "../" paths need.
        tables = _parse_toml(self.path.name, self.contents.get(self.path.name, b""))
        depth = max(
            (text.replace("\\", "/").count("../") for text in _iter_strings(tables)), default=0
        )
        original_root = self.path.parents[min(depth, len(self.path.parents) - 1)]
        root = get_data_directory("carried") / digest
        copy = root / self.path.relative_to(original_root)
        if not self._matches_directory(copy.parent):
            self.extract_to(copy.parent)
        self._link_other_files(root, original_root)
        return copy


def _redact_file(name: str, data: bytes, *, is_main_file: bool) -> bytes:
    """Return the bytes of a profile, a task or a referenced text file, without secrets."""
    from playgym.envs.android.task import get_parser  # slow to import

    if len(data) > _MAX_CONFIG_BYTES or b"\0" in data:
        return data
    text = data.decode("utf-8-sig", "surrogateescape")
    parse = get_parser(Path(name))
    if _parse_toml(name, data) is not None or (is_main_file and parse is not tomllib.loads):
        redacted = redact_profile(text, parse)
    else:
        spans = find_secret_spans(text)
        if name.endswith(".py"):  # in code, only a string literal is a value
            spans = (span for span in spans if text[span[0] - 1] in "\"':")
        redacted = mask_spans(text, spans)
    return data if redacted == text else redacted.encode(errors="surrogateescape")


def _restore_values(stored: Any, original: Any) -> Any:
    """Return `stored` with each redacted value replaced by the same key's value in `original`."""
    if not isinstance(stored, dict):
        return original
    return {
        key: _restore_values(value, original[key]) if REDACTED in repr(value) else value
        for key, value in stored.items()
    }


def _restore_file(stored: bytes, original: Path) -> bytes:
    """Return a redacted file with its secrets. A file other than TOML is replaced as a whole."""
    data = original.read_bytes()
    if (tables := _parse_toml(original.name, stored)) is None:
        return data
    return format_toml(_restore_values(tables, _parse_toml(original.name, data))).encode()

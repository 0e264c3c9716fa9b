"""Read mod metadata from the jars in a mods directory."""

import io
import json
import re
import tomllib
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from playgym.errors import UsageError

MAX_METADATA_BYTES = 1 << 20
MAX_NESTED_BYTES = 256 << 20
_NESTED_JAR = re.compile(r"META-INF/(jarjar|jars)/.*\.jar")
_FORGE_METADATA_FILES = ("META-INF/mods.toml", "META-INF/neoforge.mods.toml")


@dataclass(frozen=True, slots=True)
class Mod:
    """A mod, as its jar describes it. Its `id` is the namespace of its blocks and items."""

    id: str
    name: str
    version: str
    file: str


def scan_mods(directory: Path) -> tuple[list[Mod], dict[str, str]]:
    """Return the mods in `directory`, including nested jars, and an error per unreadable file."""
    if not directory.is_dir():
        raise UsageError(f"{directory} is not a directory.", hint="Pass the game's mods directory.")
    mods: list[Mod] = []
    unreadable = {}
    for path in sorted(directory.glob("*.[jJ][aA][rR]")):
        try:
            mods += _iter_jar_mods(path)
        except Exception as error:  # zipfile propagates each decompressor's own exceptions
            unreadable[path.name] = f"{error!s:.200}"
    return sorted(mods, key=lambda mod: mod.id), unreadable


def _iter_jar_mods(path: Path) -> Iterator[Mod]:
    with zipfile.ZipFile(path) as jar:
        yield from _parse_mod_metadata(jar, path.name)
        nested_entries = [
            entry for entry in jar.infolist() if _NESTED_JAR.fullmatch(entry.filename)
        ]
        if (
            sum(max(entry.file_size, MAX_METADATA_BYTES) for entry in nested_entries)
            > MAX_NESTED_BYTES
        ):
            raise ValueError(f"nested jars exceed {MAX_NESTED_BYTES >> 20} MiB")
        for entry in nested_entries:
            with zipfile.ZipFile(
                io.BytesIO(_read_entry(jar, entry, MAX_NESTED_BYTES))
            ) as nested_jar:
                yield from _parse_mod_metadata(nested_jar, path.name)


def _read_entry(jar: zipfile.ZipFile, entry: zipfile.ZipInfo, max_bytes: int) -> bytes:
    if entry.file_size > max_bytes or entry.compress_type > zipfile.ZIP_DEFLATED:
        raise ValueError(
            f"{entry.filename} exceeds {max_bytes >> 10} KiB or uses unsupported compression"
        )
    with jar.open(entry) as file:
        return file.read(entry.file_size)  # an unbounded read would decompress everything first


def _parse_mod_metadata(jar: zipfile.ZipFile, file_name: str) -> Iterator[Mod]:
    names = set(jar.namelist())

    def read_text(name: str) -> str:
        data = _read_entry(jar, jar.getinfo(name), MAX_METADATA_BYTES) if name in names else b""
        return data.decode("utf-8-sig", errors="replace")

    if metadata := next(filter(None, map(read_text, _FORGE_METADATA_FILES)), ""):
        version_match = re.search(
            r"Implementation-Version: (\S+)", read_text("META-INF/MANIFEST.MF")
        )
        for mod in tomllib.loads(metadata)["mods"]:
            mod_id = str(mod["modId"])
            version = str(mod.get("version", "")).replace(
                "${file.jarVersion}", version_match[1] if version_match else ""
            )
            yield Mod(mod_id, str(mod.get("displayName", mod_id)), version, file_name)
    elif metadata := read_text("fabric.mod.json"):
        mod = json.loads(metadata, strict=False)
        yield Mod(str(mod["id"]), str(mod.get("name", mod["id"])), str(mod["version"]), file_name)

"""Find a game's window by executable name and title."""

import sys
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from difflib import SequenceMatcher
from fnmatch import fnmatchcase
from pathlib import PureWindowsPath

import psutil

from playgym.devices.desktop.protocols import WindowInfo
from playgym.errors import TargetNotFoundError

_MAX_LISTED_WINDOWS = 20


def _normalize_text(text: str) -> str:
    """Normalize case, character width and whitespace, and remove invisible format characters."""
    visible = "".join(c for c in text if unicodedata.category(c) != "Cf")
    return " ".join(unicodedata.normalize("NFKC", visible).casefold().split())


def normalize_program_name(path: str) -> str:
    """Return a program's name without directory and ".exe", in lower case."""
    return _normalize_text(PureWindowsPath(path).name).removesuffix(".exe")


def list_running_programs() -> dict[int, str]:
    """Return the normalized program name of every process, by pid."""
    if sys.platform == "win32":
        from playgym.devices.desktop.win32_processes import list_process_names

        names = list_process_names()
    else:
        names = {
            process.pid: process.info["name"] or "" for process in psutil.process_iter(["name"])
        }
    return {pid: normalize_program_name(name) for pid, name in names.items()}


def get_program_names(pid: int) -> list[str]:
    """Return the normalized process name, `argv[0]` and executable name of `pid`, if known."""
    names = []
    if sys.platform == "win32":
        names.append(list_running_programs().get(pid, ""))
    else:
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            names.append(process.name())
            names += [*process.cmdline()[:1], process.exe()]  # Unity and Wine change the name
    return [normalize_program_name(name) for name in names if name]


def describe_window(window: WindowInfo) -> str:
    """Return the title, program and size of `window`, for messages."""
    size = "minimised" if window.is_minimised else "x".join(map(str, window.size))
    program = next(iter(get_program_names(window.pid)), "unknown program")
    return f"{window.title[:80]!r} ({program}, {size})"


@dataclass(frozen=True, slots=True)
class WindowMatcher:
    """Criteria that select a window.

    Attributes:
        executable: Its program, or None for any.
        title: Its whole title, with `*` for any text. Substrings would also match browser tabs.
        min_width: Narrower windows are splash screens.
    """

    executable: str | None
    title: str | None
    min_width: int

    def _is_match(self, window: WindowInfo) -> bool:
        pattern = _normalize_text(self.title or "*").replace("[", "[[]").replace("?", "[?]")
        return (
            window.size[0] >= self.min_width
            and fnmatchcase(_normalize_text(window.title), pattern)
            and (
                not self.executable
                or normalize_program_name(self.executable) in get_program_names(window.pid)
            )
        )

    def find_best_match(self, windows: Sequence[WindowInfo]) -> WindowInfo | None:
        """Return the best match: one that is not minimised, then the largest."""
        matches = list(filter(self._is_match, windows))
        if not self.executable and len({tuple(get_program_names(w.pid)[:1]) for w in matches}) > 1:
            raise TargetNotFoundError(
                f"The title {self.title!r} matches {', '.join(map(describe_window, matches))}",
                hint="Add attach.executable to select one.",
            )
        return max(matches, key=lambda w: (not w.is_minimised, w.size[0] * w.size[1]), default=None)

    def format_no_match(self, windows: Sequence[WindowInfo]) -> str:
        """Return a no-match message that lists `windows`, most similar first."""
        names = {"executable": self.executable, "title": self.title}
        criteria = " and ".join(f"the {key} {value!r}" for key, value in names.items() if value)
        query = _normalize_text(" ".join(filter(None, names.values())))
        descriptions = sorted(
            map(describe_window, windows),
            key=lambda text: -SequenceMatcher(None, query, text.lower()).ratio(),
        )
        return (
            f"No window at least {self.min_width} pixels wide has {criteria}. "
            f"Open windows: {', '.join(descriptions[:_MAX_LISTED_WINDOWS]) or 'none'}."
        )

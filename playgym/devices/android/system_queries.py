"""Query Android's system services, and start and stop apps."""

import re
import shlex
from typing import NamedTuple

from playgym.devices.android.connection import CommandError, DeviceConnection
from playgym.errors import UsageError, format_unknown_name

PACKAGE_PATTERN = r"[A-Za-z]\w*(?:\.\w+)+"
_MAIN_ACTION, _LAUNCHER_CATEGORY = "android.intent.action.MAIN", "android.intent.category.LAUNCHER"
_SIZE_PATTERN = re.compile(r"^(?:Physical|Override) size: ([1-9]\d{0,4})x([1-9]\d{0,4})\b", re.M)
_RESUMED_ACTIVITY_PATTERN = re.compile(
    r"(?:Resumed|Focused)Activity[:=] ?ActivityRecord\{\S+ u\d+ ([^\s}]+)}? t(\d{1,10})"
)


class ForegroundActivity(NamedTuple):
    """The foreground activity, as "package/class", and its task id."""

    activity: str
    task_id: int

    @property
    def package(self) -> str:
        """The package name."""
        return self.activity.partition("/")[0]


def expand_activity_name(name: str) -> str:
    """Expand "package/.Main" to "package/package.Main"."""
    package, _, activity = name.partition("/")
    return f"{package}/{package}{activity}" if activity.startswith(".") else name


def get_foreground_activity(connection: DeviceConnection) -> ForegroundActivity | None:
    """Return the foreground activity, or None if there is none, as during an app switch."""
    match = _RESUMED_ACTIVITY_PATTERN.search(connection.read_text("dumpsys activity activities"))
    return ForegroundActivity(expand_activity_name(match[1]), int(match[2])) if match else None


def get_rotation(connection: DeviceConnection) -> int:
    """Return the display rotation in quarter turns from the natural orientation."""
    return _parse_rotation(connection.read_text("dumpsys display"))


def _parse_rotation(output: str) -> int:
    match = re.search(r"\borientation=(\d)", output) or re.search(r"\brotation (\d)", output)
    if not match:
        raise CommandError(
            "`dumpsys display` reports no orientation", hint="Check that Android has booted."
        )
    return int(match[1]) % 4


def get_screen_size(connection: DeviceConnection) -> tuple[int, int]:
    """Return the screen's width and height in the current rotation."""
    output = connection.read_text("wm size; dumpsys display")
    if not (sizes := _SIZE_PATTERN.findall(output)):
        raise CommandError("`wm size` reports no size", hint="Check that Android has booted.")
    width, height = map(int, sizes[-1])  # an override follows the physical size
    return (height, width) if _parse_rotation(output) % 2 else (width, height)


def list_packages(connection: DeviceConnection) -> list[str]:
    """Return the sorted names of the installed packages."""
    return sorted(re.findall(r"^package:(\S+)", connection.read_text("pm list packages"), re.M))


def find_package(connection: DeviceConnection, name: str) -> str:
    """Return the installed package whose name, or a dot-separated part of it, equals `name`."""
    installed, query = list_packages(connection), name.strip().lower()
    matches = (
        [package for package in installed if package.lower() == query]
        or [package for package in installed if package.lower().endswith(f".{query}")]
        or [package for package in installed if query in package.lower().split(".")]
    )
    if len(matches) > 1:  # "settings" also matches the settings provider, which has no launcher
        matches = [
            package for package in matches if _find_launcher_activity(connection, package)
        ] or matches
    if len(matches) > 1:
        raise UsageError(
            f"name {name!r} matches {', '.join(matches[:12])}", hint="Pass the full package name."
        )
    if not matches:
        raise UsageError(format_unknown_name("app", name, installed))
    return matches[0]


def _find_launcher_activity(connection: DeviceConnection, package: str) -> str:
    output = connection.read_text(
        f"cmd package resolve-activity --brief -c {_LAUNCHER_CATEGORY} {shlex.quote(package)}"
    )
    return next(iter(re.findall(r"^(\S+/\S+)\s*\Z", output, re.M)), "")


def start_activity(
    connection: DeviceConnection, activity: str, restart: bool = False, intent: str = ""
) -> None:
    """Start `activity` ("package/class"). With `restart`, force-stop its app first."""
    output, status = connection.run(
        f"am start {restart * '-S'} -W {intent} -n {shlex.quote(activity)}"
    )
    if status or re.search(r"^Error", output, re.M):
        raise CommandError(
            f"{activity} did not start: {output.strip()[-300:]!r}", hint="Check its name."
        )


def stop_package(connection: DeviceConnection, package: str) -> None:
    """Force-stop `package`."""
    connection.run(f"am force-stop {shlex.quote(package)}")


def launch_package(connection: DeviceConnection, package: str, restart: bool = False) -> None:
    """Start the launcher activity of `package`. With `restart`, force-stop it first."""
    if activity := _find_launcher_activity(connection, package):
        # Any other intent would push a second launcher activity onto a running app's task.
        return start_activity(
            connection, activity, restart, f"-a {_MAIN_ACTION} -c {_LAUNCHER_CATEGORY}"
        )
    if restart:
        stop_package(connection, package)
    # monkey enables auto-rotate as a side effect, so use it only where `cmd` is unavailable.
    if connection.api_level >= 24 or "Events injected" not in connection.read_text(
        f"monkey -p {shlex.quote(package)} -c {_LAUNCHER_CATEGORY} 1"
    ):
        raise UsageError(f"{package} has no launcher activity", hint="Choose another app.")


def has_view_path(
    connection: DeviceConnection, package: str, path: tuple[re.Pattern[str], ...]
) -> bool:
    """Return whether the app's view hierarchy has a root-first chain that matches `path`."""
    dump = connection.read_text(shlex.join(["dumpsys", "activity", package, package]))
    matched: list[int] = []  # the indents of the heading and of the views matched so far
    for line in dump.splitlines():
        view = line.strip()
        indent = len(line) - len(line.lstrip())
        while view and matched and indent <= matched[-1]:
            matched.pop()
        if not matched:
            matched = [indent] if view.startswith("View Hierarchy") else []
        elif indent == matched[-1] + 2 and path[len(matched) - 1].match(view):
            matched.append(indent)
            if len(matched) > len(path):
                return True
    return False

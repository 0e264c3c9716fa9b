"""The allowlist of read-only shell commands."""

import re
import shlex

_PROPERTY_PATTERN = r"\w[\w.:-]*"
_PACKAGE_PATTERN = r"[A-Za-z]\w*(\.\w+)+"  # requires a dot, to exclude `dumpsys package write`
# Many services change state when given an argument (`battery unplug`), so each form is listed.
_DUMPSYS_PATTERN = (
    "-l|battery|batterystats|connectivity|cpuinfo|diskstats|display|input|input_method|power"
    "|thermalservice|wifi|SurfaceFlinger( --list| --display-id)?"
    "|window( windows| displays| policy)?|activity( activities| top| recents| services| processes)?"
    f"|(package|meminfo|gfxinfo)( {_PACKAGE_PATTERN})?"
)
_READ_ONLY_PATTERN = re.compile(
    f"getprop( {_PROPERTY_PATTERN})?|wm (size|density)|dumpsys ({_DUMPSYS_PATTERN})", re.ASCII
)


def parse_read_only_command(command: str) -> str | None:
    """Return `command` tokenized and requoted if it is on the allowlist, otherwise None."""
    try:
        normalized = shlex.join(shlex.split(command))
    except ValueError:
        return None
    return (
        normalized
        if "\n" not in command.strip() and _READ_ONLY_PATTERN.fullmatch(normalized)
        else None
    )

"""The practice device's shell: lists of simple commands, with Android's quirks."""

import re
import shlex
import struct
from collections.abc import Callable

import cv2

from playgym.devices.android.keycodes import parse_keycode
from playgym.devices.android.practice.apps import APPS
from playgym.devices.android.practice.device import PracticeDevice
from playgym.devices.android.transport import DOWN, MOVE, UP

Output = bytes | str

_WORD_PATTERN = r"""(?:[^\s'"\\;&|<>]+|\\.|'[^']*'|"(?:\\.|[^"\\])*")+"""
_TOKEN_PATTERN = re.compile(rf"(\d?[<>]/dev/null)|(;|&&|\|\||\n)|({_WORD_PATTERN})|(\S)", re.S)


class _ShellError(Exception):
    """A command failed. The message is its stderr."""


def run_command_line(device: PracticeDevice, line: str) -> tuple[bytes, int]:
    """Return a command line's output and exit status."""
    output, status, skip = [], 0, False
    tokens: list[str] = []
    hide_errors = False
    for redirect, separator, token, other in _TOKEN_PATTERN.findall(f"{line};"):
        if other:
            return f"sh: the practice shell has no {other!r}\n".encode(), 2
        hide_errors |= redirect.startswith("2>")
        if token:
            tokens += [f":{status}"] if token == ":$?" else shlex.split(token)
        elif separator:
            if tokens and not skip:
                try:
                    result, status = _run_command(device, tokens), 0
                except (_ShellError, ValueError, KeyError) as error:
                    result, status = "" if hide_errors else f"{error}\n", 1
                output.append(result.encode() if isinstance(result, str) else result)
            tokens, hide_errors, skip = [], False, separator == ("&&" if status else "||")
    return b"".join(output), status


def _run_command(device: PracticeDevice, arguments: list[str]) -> Output:
    match arguments:
        case ["sh", "-c", line]:
            output, status = run_command_line(device, line)
            if status:
                raise _ShellError(output.decode(errors="replace").strip())
            return output
        case ["true"]:
            return ""
        case ["echo", *rest]:
            return " ".join(rest) + "\n"
        case ["cat", path] if path in device.files:
            return device.files[path]
        case ["rm", "-f", path]:
            device.files.pop(path, None)
            return ""
        case ["log", "-t", tag, *message]:
            device.write_log(tag, " ".join(message))
            return ""
        case [program, *rest] if program in _PROGRAMS:
            if (result := _PROGRAMS[program](device, rest)) is not None:
                return result
    raise _ShellError(f"sh: {arguments[0]}: inaccessible or not found")


def _run_getprop(device: PracticeDevice, arguments: list[str]) -> Output:
    if arguments:
        return device.properties.get(arguments[0], "") + "\n"
    return "".join(f"[{name}]: [{value}]\n" for name, value in device.properties.items())


def _run_wm(device: PracticeDevice, arguments: list[str]) -> Output | None:
    values = {"size": "{}x{}".format(*device.natural_size), "density": "320"}
    return f"Physical {arguments[0]}: {values[arguments[0]]}\n" if len(arguments) == 1 else None


def _run_screencap(device: PracticeDevice, arguments: list[str]) -> Output:
    if "-p" in arguments:
        bgra = cv2.cvtColor(device.render_screen(), cv2.COLOR_RGB2BGRA)
        return cv2.imencode(".png", bgra)[1].tobytes()
    header = struct.pack("<IIII", *device.size, 1, 1)
    return b"".join([header, cv2.cvtColor(device.render_screen(), cv2.COLOR_RGB2RGBA).data])


def _run_input(device: PracticeDevice, arguments: list[str]) -> Output | None:
    match arguments:
        case ["tap", x, y]:
            device.fingers.clear()
            device.handle_gesture((int(x), int(y)), (int(x), int(y)), 0.0)
        case ["swipe", x0, y0, x1, y1, milliseconds]:
            device.handle_gesture((int(x0), int(y0)), (int(x1), int(y1)), int(milliseconds) / 1000)
        case ["motionevent", "CANCEL", _, _]:
            device.fingers.clear()
        case ["motionevent", action, x, y]:
            device.handle_touch({"DOWN": DOWN, "UP": UP, "MOVE": MOVE}[action], 0, int(x), int(y))
        case ["keyevent", *keys]:
            for key in keys:
                device.handle_key(int(key) if key.isdecimal() else parse_keycode(key))
        case ["text", text, *_]:
            if not text.isascii():
                raise _ShellError("java.lang.NullPointerException")
            device.handle_text(text.replace("%s", " "))
        case _:
            return None
    return ""


def _run_uiautomator(device: PracticeDevice, arguments: list[str]) -> Output:
    _, path = arguments
    if device.app.is_animating:
        return "ERROR: could not get idle state.\n"
    device.files[path] = device.dump_hierarchy()
    return f"UI hierchary dumped to: {path}\n"


def _run_dumpsys(device: PracticeDevice, arguments: list[str]) -> Output:
    app = device.app
    match arguments:
        case ["display"]:
            return f"  mViewports=[DisplayViewport{{displayId=0, orientation={device.rotation}}}]\n"
        case ["activity", "activities"]:
            return f"  topResumedActivity=ActivityRecord{{1a2b u0 {app.package}/.Main t7}}\n"
        case ["activity", app.package, *_]:
            widget_lines = "".join(
                f"        android.widget.{widget.kind}{{0}}\n" for widget in app.build_widgets()
            )
            return f"TASK\n  ACTIVITY\n    View Hierarchy:\n      DecorView@1[Main]\n{widget_lines}"
        case ["battery"]:
            return "Current Battery Service state:\n  level: 100\n"
    return f"Can't find service: {' '.join(arguments[:1])}\n"


def _run_am(device: PracticeDevice, arguments: list[str]) -> Output | None:
    match arguments:
        case ["start", *options] if "-n" in options[:-1]:
            activity = options[options.index("-n") + 1]
            package, _, name = activity.partition("/")
            if package not in APPS or name not in (".Main", f"{package}.Main"):
                return f"Error: Activity class {{{activity}}} does not exist.\n"
            if "-S" in options:
                device.stop_app(package)
            device.launch_app(package)
            return "Status: ok\n"
        case ["force-stop", package]:
            device.stop_app(package)
        case ["broadcast" | "task", *_]:
            device.input_events.append(("am", *arguments))
        case _:
            return None
    return ""


def _run_pm(device: PracticeDevice, arguments: list[str]) -> Output | None:
    match arguments:
        case ["list", "packages", *_]:
            return "".join(f"package:{package}\n" for package in sorted(device.installed_packages))
        case ["path", "android"]:
            return "package:/system/framework/framework-res.apk\n"
        case ["resolve-activity", *_, package]:
            return f"priority=0\n{package}/.Main\n" if package in APPS else "No activity found\n"
        case ["clear", package] if package in device.installed_packages:
            device.stop_app(package)
        case ["uninstall", package] if package not in APPS:
            device.installed_packages.remove(package)
        case ["grant", _, _]:
            device.input_events.append(("pm", *arguments))
        case _:
            return None
    return "Success\n"


def _run_settings(device: PracticeDevice, arguments: list[str]) -> Output | None:
    match arguments:
        case ["get", namespace, name]:
            return device.settings.get(f"{namespace}/{name}", "null") + "\n"
        case ["put", namespace, name, value]:
            device.settings[f"{namespace}/{name}"] = value
            if name == "user_rotation":
                device.set_rotation(int(value))
            return ""
    return None


_PROGRAMS: dict[str, Callable[[PracticeDevice, list[str]], Output | None]] = {
    "am": _run_am,
    "cmd": lambda device, tokens: (
        _run_pm(device, tokens[1:]) if tokens[:1] == ["package"] else None
    ),
    "dumpsys": _run_dumpsys,
    "getprop": _run_getprop,
    "input": _run_input,
    "pm": _run_pm,
    "screencap": _run_screencap,
    "settings": _run_settings,
    "uiautomator": _run_uiautomator,
    "wm": _run_wm,
}


def create_log_listener(command: str, write: Callable[[bytes], None]) -> Callable[[str, str], None]:
    """Return a listener that writes what this `logcat -v tag` command would print."""
    filters = (token.rpartition(":") for token in shlex.split(command))
    tags = {tag for tag, _, level in filters if level in ("V", "D", "I")}

    def write_line(tag: str, message: str) -> None:
        if tags & {tag, "*"}:
            write(f"I/{tag:<8}: {message}\n".encode())

    return write_line

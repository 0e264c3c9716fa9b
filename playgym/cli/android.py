"""`playgym android`."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from playgym.cli.common import AllowInput, AsJson, get_control_mode, report_errors, sanitize_text

if TYPE_CHECKING:
    from playgym.envs.android.phone import Phone

app = typer.Typer(help="Set up, list, inspect and control Android devices.", no_args_is_help=True)

Device = Annotated[
    str,
    typer.Option(
        "--device",
        "-d",
        help="A serial, host:port, emulator, redroid, auto or practice. "
        "Default: ANDROID_SERIAL, the remembered device, or the only one.",
        show_default=False,
    ),
]
Seconds = Annotated[float, typer.Option(help="The duration of the touch.")]


class SetupComponent(StrEnum):
    """A component that `setup` can install."""

    ALL = "all"
    SCRCPY = "scrcpy"
    EMULATOR = "emulator"
    REDROID = "redroid"


def _print_result(as_json: bool, result: Any, text: str) -> None:
    # Labels and output come from apps, so remove terminal control characters.
    lines = map(sanitize_text, text.expandtabs().split("\n"))
    typer.echo(json.dumps(result) if as_json else "\n".join(lines))


def _print_message(line: str) -> None:
    typer.echo(line, err=True)


def _confirm_with_user(question: str) -> bool:
    return sys.stdin.isatty() and typer.confirm(question, err=True)


@contextmanager
def _open_phone(
    device: str, as_json: bool, control: str | None, **settings: Any
) -> Iterator[Phone]:
    from playgym.envs.android.phone import Phone

    settings.setdefault("transport", "adb")  # scrcpy takes longer to start than one action does
    with report_errors(as_json), Phone(device, control=control, **settings) as phone:
        yield phone


@contextmanager
def _open_phone_for_input(
    device: str, allow_input: bool, as_json: bool, **settings: Any
) -> Iterator[Phone]:
    with _open_phone(device, as_json, get_control_mode(allow_input, False), **settings) as phone:
        yield phone
        result = {"device": phone.status()["device"], "sent": " ".join(phone.session.sent_actions)}
    _print_result(as_json, result, "Sent {sent} to {device}".format(**result))


@app.command()
def devices(as_json: AsJson = False) -> None:
    """List the attached devices."""
    from playgym.devices.android import adb, device_selection, runtime

    with report_errors(as_json):
        server, saved_serial = adb.AdbServer(), runtime.load_saved_serial()
        server.ensure_running()
        if saved_serial:
            runtime.query_device_state(server, saved_serial)
        entries = [
            asdict(entry) | {"remembered": entry.serial == saved_serial}
            for entry in server.list_devices()
        ]
    lines = [
        "{serial:<24} {state:<14} {model}".format(**entry) + entry["remembered"] * "  (remembered)"
        for entry in entries
    ]
    _print_result(
        as_json,
        {"devices": entries},
        "\n".join(lines) or f"No devices. {device_selection.get_setup_hint()}",
    )


@app.command()
def attach(
    device: Annotated[str, typer.Argument(help="A serial or host:port.")], as_json: AsJson = False
) -> None:
    """Check that a device responds, then remember it as the default device."""
    from playgym.devices.android.runtime import save_default_serial

    with report_errors(as_json):
        save_default_serial(device := device.strip())
    _print_result(as_json, {"remembered": device}, f"Remembered {device}")


@app.command()
def forget(as_json: AsJson = False) -> None:
    """Forget the remembered device."""
    from playgym.devices.android.runtime import save_default_serial

    with report_errors(as_json):
        save_default_serial("")
    _print_result(as_json, {"remembered": None}, "No device is remembered")


@app.command()
def setup(
    part: Annotated[
        SetupComponent, typer.Argument(help="all is the emulator and scrcpy.")
    ] = SetupComponent.ALL,
    count: Annotated[int, typer.Option(min=1, max=64, help="Number of virtual devices.")] = 1,
    accept_licence: Annotated[
        bool, typer.Option("--accept-licence", "--accept-license", help="For the Android SDK.")
    ] = False,
    file: Annotated[Path | None, typer.Option(help="A local scrcpy server file to copy.")] = None,
    as_json: AsJson = False,
) -> None:
    """Download scrcpy, the emulator or redroid, unless already installed."""
    from playgym.devices.android import redroid, scrcpy_jar, sdk

    question = "Accept the Android SDK's licence (https://developer.android.com/studio/terms)?"
    installed: dict[str, str] = {}
    with report_errors(as_json):
        if part in (SetupComponent.ALL, SetupComponent.SCRCPY):
            installed["scrcpy"] = str(scrcpy_jar.install_server(file))
        if part in (SetupComponent.ALL, SetupComponent.EMULATOR):
            sdk.install_emulator(
                count, lambda: accept_licence or _confirm_with_user(question), _print_message
            )
            installed["emulator"] = ", ".join(sdk.select_avds(""))
        if part is SetupComponent.REDROID:
            redroid.pull_image(_print_message)
            installed["redroid"] = redroid.IMAGE
    _print_result(
        as_json,
        installed,
        "\n".join(f"{name} is ready: {location}" for name, location in installed.items()),
    )


@app.command()
def screenshot(
    file: Annotated[Path, typer.Argument(help="The PNG or JPEG file to write.")],
    device: Device = "attach",
    as_json: AsJson = False,
) -> None:
    """Save a screenshot."""
    import cv2

    from playgym.filesystem import validate_output, write_atomically

    with report_errors(as_json):
        output_path = validate_output(file, [".png", ".jpg", ".jpeg"])
    with _open_phone(device, as_json, "dry-run") as phone:
        bgr = phone.screenshot()[..., ::-1]
        with write_atomically(output_path) as temporary_path:
            temporary_path.write_bytes(cv2.imencode(file.suffix, bgr)[1].tobytes())
    _print_result(as_json, {"file": str(file), "size": bgr.shape[1::-1]}, f"Saved {file}")


@app.command()
def ui(device: Device = "attach", as_json: AsJson = False) -> None:
    """List the labelled and tappable UI elements. The contents of text fields are omitted."""
    with _open_phone(device, as_json, "dry-run") as phone:
        elements = [entry.to_redacted_dict(str) | {"centre": entry.centre} for entry in phone.ui()]
    flags = ("tappable", "editable", "scrollable", "checked")
    lines = [
        "{centre!s:<13} {kind:<14} {label!r} ".format(**entry) + " ".join(filter(entry.get, flags))
        for entry in elements
    ]
    _print_result(as_json, {"elements": elements}, "\n".join(lines))


@app.command()
def apps(device: Device = "attach", as_json: AsJson = False) -> None:
    """List the installed apps."""
    with _open_phone(device, as_json, "dry-run") as phone:
        names = phone.apps()
    _print_result(as_json, {"apps": names}, "\n".join(names))


@app.command()
def tap(
    locator: Annotated[list[str], typer.Argument(metavar="X Y | LABEL")],
    index: Annotated[int | None, typer.Option(help="Match index, from 0.")] = None,
    device: Device = "attach",
    allow_input: AllowInput = False,
    as_json: AsJson = False,
) -> None:
    """Tap a pixel, or the element with a label."""
    with _open_phone_for_input(device, allow_input, as_json) as phone:
        if len(locator) == 2 and all(argument.isdecimal() for argument in locator):
            phone.tap(*map(int, locator))
        else:
            phone.tap_element(" ".join(locator), index)


@app.command()
def long_press(
    x: int,
    y: int,
    seconds: Seconds = 0.8,
    device: Device = "attach",
    allow_input: AllowInput = False,
    as_json: AsJson = False,
) -> None:
    """Long-press a pixel."""
    with _open_phone_for_input(device, allow_input, as_json) as phone:
        phone.long_press(x, y, seconds)


@app.command()
def swipe(
    coordinates: Annotated[tuple[int, int, int, int], typer.Argument(metavar="X1 Y1 X2 Y2")],
    seconds: Seconds = 0.3,
    device: Device = "attach",
    allow_input: AllowInput = False,
    as_json: AsJson = False,
) -> None:
    """Swipe from one pixel to another."""
    with _open_phone_for_input(device, allow_input, as_json) as phone:
        phone.swipe(*coordinates, seconds)


@app.command()
def key(
    name: str, device: Device = "attach", allow_input: AllowInput = False, as_json: AsJson = False
) -> None:
    """Press a key, such as back, home, recents or enter."""
    with _open_phone_for_input(device, allow_input, as_json) as phone:
        phone.key(name)


@app.command()
def text(
    input_text: Annotated[str, typer.Argument(metavar="TEXT", help="- reads it from stdin.")],
    device: Device = "attach",
    allow_input: AllowInput = False,
    as_json: AsJson = False,
) -> None:
    """Type into the field that has the focus."""
    input_text = sys.stdin.read().rstrip("\r\n") if input_text == "-" else input_text
    transport = "adb" if input_text.isascii() and input_text.isprintable() else "auto"
    with _open_phone_for_input(device, allow_input, as_json, transport=transport) as phone:
        phone.type_text(input_text)


@app.command()
def launch(
    name: str, device: Device = "attach", allow_input: AllowInput = False, as_json: AsJson = False
) -> None:
    """Open an app by its package name, or a part of it such as settings."""
    with _open_phone_for_input(device, allow_input, as_json) as phone:
        phone.launch_app(name)


@app.command()
def shell(
    command: Annotated[list[str], typer.Argument(help="Put -- before a command with options.")],
    approve: Annotated[bool, typer.Option("--approve", help="Skip the confirmation.")] = False,
    device: Device = "attach",
    allow_input: AllowInput = False,
    as_json: AsJson = False,
) -> None:
    """Run a shell command. Unless it is read-only, it requires --allow-input and approval."""
    from playgym.devices.android.shell_allowlist import parse_read_only_command

    line = " ".join(command)
    control = "dry-run" if parse_read_only_command(line) else get_control_mode(allow_input, False)
    approval = approve or (
        sys.stdin.isatty() and (lambda shell_command: _confirm_with_user(f"Run {shell_command!r}?"))
    )
    with _open_phone(device, as_json, control, approve=approval) as phone:
        result = phone.shell(line)
    _print_result(as_json, result._asdict(), result.output.rstrip())
    raise typer.Exit(int(result.status != 0))

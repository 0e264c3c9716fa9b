"""Resolve a `device` argument to candidate runtimes."""

import sys
from collections.abc import Sequence

from playgym.devices.android import sdk
from playgym.devices.android.adb import AdbServer
from playgym.devices.android.emulator import EmulatorRuntime
from playgym.devices.android.practice.in_process import PracticeRuntime
from playgym.devices.android.redroid import RedroidRuntime
from playgym.devices.android.runtime import (
    AttachedRuntime,
    Runtime,
    format_devices,
    get_default_serial,
)
from playgym.errors import (
    MissingDependencyError,
    TargetNotFoundError,
    UsageError,
    format_unknown_name,
)

_ATTACH_HINT = "Plug in a phone with USB debugging on, or run `playgym android attach HOST:PORT`."
_EMULATOR_HINTS = {
    "win32": "enable Windows Hypervisor Platform and run `playgym android setup`",
    "darwin": "run `playgym android setup`",
    "linux": "run `playgym android setup` (needs /dev/kvm) or `playgym android setup redroid` "
    "(needs Docker and the binder_linux module)",
}


def get_setup_hint() -> str:
    """Return the instructions for setting up a device on this platform."""
    steps = _EMULATOR_HINTS.get(sys.platform, _EMULATOR_HINTS["darwin"])
    return f'{_ATTACH_HINT} For a virtual device, {steps}. device="practice" needs nothing.'


def find_runtimes(device: str) -> Sequence[Runtime]:
    """Return the runtimes for `device` in order of preference, without sending it any input."""
    kind, _, detail = (device := device.strip()).partition(":")
    if device.lower() == "practice":
        return [PracticeRuntime()]
    server = AdbServer()
    if kind.lower() == "redroid" and not detail.isdecimal():  # "redroid:5555" is a host:port
        return [RedroidRuntime(server, detail)]
    if kind.lower() == "emulator" and not detail.isdecimal():
        if emulators := EmulatorRuntime.find_all(server, detail):
            return emulators
        if detail and sdk.find_tool("emulator"):
            raise UsageError(format_unknown_name("virtual device", detail, sdk.list_avds()))
        raise MissingDependencyError("No emulator is set up", hint="Run: playgym android setup")
    if device.lower() == "auto":
        try:
            return [RedroidRuntime(server)]
        except MissingDependencyError:
            return EmulatorRuntime.find_all(server) or [_find_default_device(server)]
    return [
        _find_default_device(server)
        if device.lower() == "attach"
        else AttachedRuntime(server, device)
    ]


def _find_default_device(server: AdbServer) -> AttachedRuntime:
    if serial := get_default_serial():
        return AttachedRuntime(server, serial)
    server.ensure_running()
    if len(devices := server.list_devices()) > 1:
        raise UsageError(
            f"Several devices are attached: {format_devices(devices)}",
            hint="Pass one serial as the device.",
        )
    if not devices:
        raise TargetNotFoundError("No Android device was found", hint=get_setup_hint())
    return AttachedRuntime(server, devices[0].serial)

"""The checks of `playgym doctor android`. They start, connect and modify nothing."""

import os
import sys
from collections.abc import Iterator

from playgym.devices.android import device_selection, scrcpy_jar, sdk
from playgym.devices.android.adb import AdbConnection, AdbServer, DeviceInfo, find_adb_executable
from playgym.devices.android.redroid import RedroidRuntime
from playgym.devices.android.runtime import STATE_HINTS, format_devices, get_default_serial
from playgym.diagnosis import Check
from playgym.envs.android.session import SessionConfig
from playgym.errors import PlaygymError


def run_diagnostics(config: SessionConfig) -> list[Check]:
    """Check the prerequisites of `config`."""
    names = [name for name in config.device_names if name.lower() != "practice"]
    if not names:
        return [Check("device", "ready", "the practice device runs in process")]
    try:
        server, executable = AdbServer(), find_adb_executable()
        known_devices = server.list_devices() if server.is_running() else None
    except PlaygymError as error:
        return [Check("adb", "missing", "adb cannot be used", str(error))]
    state = "is not running; it starts on first use" if known_devices is None else "is running"
    checks = [Check("adb", "ready", f"{executable}; its server on port {server.port} {state}")]
    for name in names:
        checks += _check_device_source(server, name, known_devices)
    return checks if config.transport == "adb" else [*checks, _check_scrcpy(config)]


def _check_device_source(
    server: AdbServer, name: str, known_devices: list[DeviceInfo] | None
) -> Iterator[Check]:
    kind, _, detail = name.partition(":")
    kind = "" if detail.isdecimal() else kind.lower()
    for runtime, check in (("redroid", _check_redroid), ("emulator", _check_emulator)):
        if kind in ("auto", runtime):
            result = check(server, detail)
            if kind == runtime or result.level != "missing":
                yield result
                return
    serial = get_default_serial() if kind in ("auto", "attach") else name
    devices = [device for device in known_devices or () if serial in ("", device.serial)]
    if known_devices is None:
        yield Check("device", "risk", "unknown while adb's server is down", "Run: adb start-server")
    elif len(devices) > 1:
        yield Check(
            "device",
            "blocked",
            f"several: {format_devices(devices)}",
            "Pass one serial as the device.",
        )
    elif devices:
        yield from _check_device(AdbConnection(server, devices[0].serial), devices[0])
    elif serial:
        remedy = f"{STATE_HINTS['absent']} An address is connected to on first use."
        yield Check("device", "risk" if ":" in serial else "missing", f"no {serial}", remedy)
    else:
        yield Check(
            "device", "missing", "no phone, emulator or redroid", device_selection.get_setup_hint()
        )


def _check_redroid(server: AdbServer, image: str) -> Check:
    try:
        RedroidRuntime(server, image)
    except PlaygymError as error:
        return Check("redroid", "missing", "it cannot run", str(error))
    return Check("redroid", "ready", "binder, Docker and the image are available")


def _check_emulator(server: AdbServer, avd: str) -> Check:
    if not (sdk.find_tool("emulator") and (names := sdk.select_avds(avd))):
        return Check(
            "emulator", "missing", f"not in {sdk.get_root()}", "Run: playgym android setup"
        )
    if sys.platform == "linux" and not os.access("/dev/kvm", os.R_OK | os.W_OK):
        remedy = "Enable virtualisation, and join the group kvm."
        return Check("emulator", "risk", "/dev/kvm cannot be used", remedy)
    return Check("emulator", "ready", ", ".join(names))


def _check_device(connection: AdbConnection, device: DeviceInfo) -> Iterator[Check]:
    if device.state != "device":
        remedy = STATE_HINTS.get(device.state, "Reconnect it.")
        yield Check("device", "blocked", f"{connection.serial} is {device.state}", remedy)
        return
    try:
        yield Check(
            "device", "ready", f"{format_devices([device])}, API level {connection.api_level}"
        )
        power = connection.read_text("dumpsys power")
        if "mWakefulness=Asleep" in power or "=Dozing" in power:
            yield Check("screen", "risk", "it is off", "Wake and unlock the device.")
    except PlaygymError as error:
        yield Check("device", "blocked", str(error), "Reconnect it.")


def _check_scrcpy(config: SessionConfig) -> Check:
    try:
        if jar := scrcpy_jar.find_server(config.scrcpy_server):
            return Check("scrcpy", "ready", f"{jar} has the expected sha256")
    except PlaygymError as error:
        return Check("scrcpy", "blocked", "its server cannot be used", str(error))
    fallback = (
        "it is downloaded" if config.transport == "scrcpy" else "the slower adb transport is used"
    )
    return Check(
        "scrcpy", "risk", f"not installed, so {fallback}", "Run: playgym android setup scrcpy"
    )

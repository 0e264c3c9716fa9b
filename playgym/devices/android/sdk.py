"""Locate the Android SDK, and install the emulator and its virtual devices (AVDs)."""

import os
import platform
import re
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

from playgym.devices.android.adb import run_with_progress
from playgym.devices.android.connection import CommandError
from playgym.errors import MissingDependencyError, RefusedError
from playgym.filesystem import write_atomically

AVD_PREFIX = "playgym-"
_SCREEN_CONFIG = "hw.lcd.width=720\nhw.lcd.height=1280\nhw.lcd.density=320\n"
_SCREEN_CONFIG_PATTERN = re.compile(r"^hw\.lcd\.(width|height|density)\b.*\n?", re.M)
_DEFAULT_ROOTS = {"win32": "AppData/Local/Android/Sdk", "darwin": "Library/Android/sdk"}


def get_root() -> Path:
    """Return the SDK's root directory."""
    root = os.environ.get("ANDROID_HOME") or os.environ.get("ANDROID_SDK_ROOT")
    return Path(root) if root else Path.home() / _DEFAULT_ROOTS.get(sys.platform, "Android/Sdk")


def find_tool(name: str) -> str | None:
    """Return the path of the SDK executable `name`, or None."""
    directories = [
        get_root() / "emulator",
        *sorted(get_root().glob("cmdline-tools/*/bin"), reverse=True),
    ]
    return shutil.which(name, path=os.pathsep.join([*map(str, directories), *os.get_exec_path()]))


def _get_avd_home() -> Path:
    user_home = os.environ.get("ANDROID_USER_HOME") or Path.home() / ".android"
    return Path(os.environ.get("ANDROID_AVD_HOME") or Path(user_home, "avd"))


def list_avds() -> list[str]:
    """Return the names of all AVDs."""
    return sorted(path.stem for path in _get_avd_home().glob("*.ini"))


def select_avds(name: str) -> list[str]:
    """Return `[name]` if that AVD exists, or all playgym AVDs if `name` is empty."""
    return [avd for avd in list_avds() if (avd == name if name else avd.startswith(AVD_PREFIX))]


def _run_tool(
    name: str, arguments: list[str], stdin_text: str, on_progress: Callable[[str], None]
) -> None:
    if not (program := find_tool(name)):
        raise MissingDependencyError(
            f"{name} was not found",
            hint="Unpack the command-line tools from https://developer.android.com/studio into "
            f"{get_root() / 'cmdline-tools' / 'latest'}; they need Java 17.",
        )
    run_with_progress([program, *arguments], on_progress, stdin_text)


def install_emulator(
    avd_count: int, accept_licence: Callable[[], bool], on_progress: Callable[[str], None]
) -> None:
    """Install the emulator, its system image and `avd_count` AVDs, skipping existing ones."""
    abi = "arm64-v8a" if platform.machine().lower() in ("arm64", "aarch64") else "x86_64"
    image = f"system-images;android-34;google_apis;{abi}"

    def find_missing_packages() -> list[str]:  # sdkmanager writes package.xml last
        required = ("platform-tools", "emulator", image)
        return [
            p for p in required if not get_root().joinpath(*p.split(";"), "package.xml").exists()
        ]

    if packages := find_missing_packages():
        if find_tool("sdkmanager") and not accept_licence():
            raise RefusedError("The SDK's licence was not accepted", hint="Add --accept-licence.")
        on_progress(f"Installing {', '.join(packages)}")
        _run_tool(
            "sdkmanager",
            [f"--sdk_root={get_root()}", "--install", *packages],
            "y\n" * 20,
            on_progress,
        )
        if packages := find_missing_packages():
            raise CommandError(f"sdkmanager did not install {packages[0]}", hint="Run this again.")
    for name in (f"{AVD_PREFIX}{index}" for index in range(1, avd_count + 1)):
        avd_directory = _get_avd_home() / f"{name}.avd"
        if name not in list_avds():
            on_progress(f"Creating {name}")
            arguments = [
                "create",
                "avd",
                "-n",
                name,
                "--package",
                image,
                "--path",
                str(avd_directory),
            ]
            _run_tool("avdmanager", arguments, "no\n", on_progress)
            with write_atomically(config := avd_directory / "config.ini") as temporary_path:
                other_settings = _SCREEN_CONFIG_PATTERN.sub("", config.read_text(encoding="utf-8"))
                temporary_path.write_text(_SCREEN_CONFIG + other_settings, encoding="utf-8")

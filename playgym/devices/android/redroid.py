"""redroid: Android in a Docker container, on Linux."""

import re
import secrets
import shutil
from contextlib import suppress
from pathlib import Path

from playgym.devices.android.adb import AdbConnection, AdbServer, run_program, run_with_progress
from playgym.devices.android.connection import CommandError
from playgym.devices.android.runtime import (
    ProgressCallback,
    Runtime,
    query_device_state,
    wait_for_boot,
)
from playgym.devices.processes.graceful import GracefulProcess
from playgym.errors import MissingDependencyError, PlaygymError

IMAGE = "redroid/redroid:14.0.0-latest"
# One of these lists binder if the kernel module is loaded.
BINDER_PROC_FILES = (Path("/proc/filesystems"), Path("/proc/misc"))
_BOOT_PROPERTIES = ("width=720", "height=1280", "dpi=320", "gpu_mode=guest", "fps=30")


def _find_docker() -> str:
    if not any(path.exists() and "binder" in path.read_text() for path in BINDER_PROC_FILES):
        raise MissingDependencyError(
            "redroid needs Linux with binder",
            hint='Run: sudo modprobe binder_linux devices="binder,hwbinder,vndbinder"',
        )
    if not (program := shutil.which("docker")):
        raise MissingDependencyError("redroid needs Docker", hint="Install Docker Engine.")
    return program


def pull_image(on_progress: ProgressCallback) -> None:
    """Pull the redroid Docker image."""
    run_with_progress([_find_docker(), "pull", IMAGE], on_progress)


class RedroidRuntime(Runtime):
    """A managed container. The constructor raises `MissingDependencyError` if it cannot run."""

    kind = "redroid"
    is_managed = True

    def __init__(self, server: AdbServer, image: str = "") -> None:
        self._server, self._docker, self._image = server, _find_docker(), image or IMAGE
        try:
            run_program(self._docker, "image", "inspect", "--", self._image)
        except CommandError:
            raise MissingDependencyError(
                f"Docker is not running or has no image {self._image}",
                hint="Run: playgym android setup redroid",
            ) from None
        self.name = f"playgym-{secrets.token_hex(4)}"
        self._connection = AdbConnection(server, "")
        self._process: GracefulProcess | None = None

    def start(self, on_progress: ProgressCallback) -> AdbConnection:
        """Connect to the container, starting it first if it is not running."""
        self._server.ensure_running(scan_usb=False)
        if not (self._process and self._process.is_running()):
            self.stop()
            self.launch_count += 1
            on_progress("launching")
            # Its adbd grants an unauthenticated root shell, so publish the port on loopback only.
            options = ["--rm", "--privileged", "--name", self.name, "-p", "127.0.0.1::5555"]
            settings = [f"androidboot.redroid_{setting}" for setting in _BOOT_PROPERTIES]
            self._process = GracefulProcess(
                [self._docker, "run", *options, self._image, *settings, "androidboot.use_memfd=1"],
                [self._docker, "rm", "--force", self.name],
            )
        wait_for_boot(self._connection, self._is_connected, self._process, on_progress)
        return self._connection

    def _is_connected(self) -> bool:
        with suppress(CommandError):  # until the container exists
            ports = run_program(self._docker, "port", self.name, "5555")
            self._connection.serial = "".join(re.findall(r"127\.0\.0\.1:\d+", ports)[:1])
        return query_device_state(self._server, self._connection.serial) == "device"

    def set_paused(self, paused: bool) -> None:
        """Pause or resume the container."""
        run_program(self._docker, "pause" if paused else "unpause", self.name)

    def stop(self) -> None:
        """Remove the container."""
        if self._connection.serial:
            with suppress(PlaygymError):
                self._server.send_request(f"disconnect:{self._connection.serial}")
            self._connection.serial = ""
        process, self._process = self._process, None
        if process:
            if not process.is_running():  # the container may have outlived its client
                with suppress(CommandError):
                    run_program(self._docker, "rm", "--force", self.name)
            process.stop()

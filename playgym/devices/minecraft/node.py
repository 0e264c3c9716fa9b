"""Node.js, its pinned packages, and the scripts that run on them."""

import filecmp
import json
import logging
import os
import shutil
import subprocess
import threading
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from playgym.devices.processes.environment import NODE_VARIABLES, build_desktop_environment
from playgym.devices.processes.executables import find_program
from playgym.errors import MissingDependencyError, TargetNotFoundError
from playgym.filesystem import convert_write_errors, get_data_directory

SCRIPTS_DIRECTORY = Path(__file__).with_name("sidecar")
MIN_NODE_VERSION = 20
_LOCK_FILE = "package-lock.json"
_SIGN_IN_TIMEOUT_S = 120
_logger = logging.getLogger(__name__)


def get_packages_directory() -> Path:
    """Return the package directory: `PLAYGYM_NODE_PACKAGES`, or playgym's default."""
    return Path(os.environ.get("PLAYGYM_NODE_PACKAGES") or get_data_directory("node")).absolute()


def get_logins_directory() -> Path:
    """Return the cache directory for Microsoft logins, readable only by this user."""
    return get_data_directory("logins")


def _get_stamp_path(directory: Path) -> Path:
    """The stamp is a copy of the lock file, written after an install completes."""
    return directory / "node_modules" / f".playgym-{_LOCK_FILE}"


def has_current_packages() -> bool:
    """Return whether the installed packages match this release's lock file."""
    stamp = _get_stamp_path(get_packages_directory())
    return stamp.is_file() and filecmp.cmp(stamp, SCRIPTS_DIRECTORY / _LOCK_FILE, shallow=False)


def find_node() -> str:
    """Return the path of Node.js, which must be `MIN_NODE_VERSION` or later."""
    node = find_program("node", ["nodejs", "npm"])
    version = subprocess.run([node, "--version"], capture_output=True, text=True).stdout.strip()
    major = version.removeprefix("v").partition(".")[0]
    if not major.isdigit() or int(major) < MIN_NODE_VERSION:
        raise MissingDependencyError(
            f"Unsupported Node.js version {version!r}.",
            hint=f"Install version {MIN_NODE_VERSION} or later.",
        )
    return node


def install_packages(*, for_tests: bool = False) -> Path:
    """Install the locked packages unless they are current. Return the package directory."""
    find_node()
    directory = get_packages_directory()
    if has_current_packages() and (
        not for_tests or (directory / "node_modules/flying-squid").is_dir()
    ):
        return directory
    manifest = directory / "package.json"
    if (text := manifest.exists() and manifest.read_bytes()) and b'"playgym-sidecar"' not in text:
        raise MissingDependencyError(
            f"{directory} contains another project.",
            hint="Set PLAYGYM_NODE_PACKAGES to an empty directory.",
        )
    with convert_write_errors(directory, "Free disk space, or set PLAYGYM_NODE_PACKAGES."):
        directory.mkdir(parents=True, exist_ok=True)
        for name in (manifest.name, _LOCK_FILE):
            shutil.copyfile(SCRIPTS_DIRECTORY / name, directory / name)
    options = ["--ignore-scripts", "--no-audit", "--no-fund", "--loglevel=error"]
    result = subprocess.run(
        [
            find_program("npm", ["npm"]),
            "ci",
            f"--{'include' if for_tests else 'omit'}=dev",
            *options,
        ],
        cwd=directory,
        capture_output=True,
    )
    if result.returncode:
        stderr = result.stderr.decode(errors="replace").strip()[-600:]
        raise MissingDependencyError(f"npm failed: {stderr}", hint="Check the network and retry.")
    shutil.copyfile(SCRIPTS_DIRECTORY / _LOCK_FILE, _get_stamp_path(directory))
    return directory


class NodeScript:
    """A Node.js subprocess that exchanges JSON lines over stdio and exits with this process."""

    def __init__(self, script: Path) -> None:
        node = find_node()
        if not has_current_packages():
            raise MissingDependencyError(
                "The Node packages are missing or out of date.", hint="Run: playgym minecraft setup"
            )
        self.process = subprocess.Popen(
            [node, str(script)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env={
                **build_desktop_environment(NODE_VARIABLES),
                "NODE_PATH": str(get_packages_directory() / "node_modules"),
            },
            # Shield it from Ctrl+C. Staying in our session gets it SIGHUP even when stopped.
            process_group=0,
        )
        assert self.process.stdin and self.process.stdout
        self._stdin, self._stdout = self.process.stdin, self.process.stdout

    def send_request(
        self, request: Mapping[str, Any], timeout_s: float = _SIGN_IN_TIMEOUT_S
    ) -> dict[str, Any]:
        """Send a JSON line and return the response. A failure or timeout stops the script."""
        timer = threading.Timer(timeout_s, self.process.kill)
        timer.start()
        try:
            with suppress(OSError):  # it has exited, and its last report has the reason
                self._stdin.write(json.dumps(request).encode() + b"\n")
                self._stdin.flush()
            while "notice" in (report := _parse_response(self._stdout.readline())):
                timer.cancel()  # a user is signing in; the device code has its own expiry
                _logger.warning("%s", report["notice"])
            if "failed" in report or not report:
                default_message = f"Node.js exited, or sent no response in {timeout_s:g} s"
                raise TargetNotFoundError(report.get("failed", default_message))
        except BaseException:
            self.stop()
            raise
        finally:
            timer.cancel()
        return report

    def stop(self) -> str:
        """Kill the script and return its failure message, or "". Idempotent."""
        if self._stdout.closed:
            return ""
        self.process.kill()
        with suppress(OSError):
            self._stdin.close()  # ends a Node.js started by a version manager's shim
        self.process.wait()
        with self._stdout:
            return "".join(_parse_response(line).get("failed", "") for line in self._stdout)


def _parse_response(line: bytes) -> dict[str, Any]:
    return dict(json.loads(line)) if line.endswith(b"\n") else {}


def sign_in(account: str) -> dict[str, str]:
    """Return a Microsoft account's `name`, `uuid` and `token`. First use logs a device code."""
    script = NodeScript(SCRIPTS_DIRECTORY / "login.js")
    try:
        return script.send_request({"account": account, "cache": str(get_logins_directory())})
    except TargetNotFoundError as error:
        raise TargetNotFoundError(
            f"Could not sign in: {error.message}.",
            hint="Check that the account owns Java Edition, and retry.",
        ) from None
    finally:
        script.stop()

"""Execute a task's `[reset]` table."""

import shlex
import tempfile
from collections.abc import Sequence
from pathlib import Path

from playgym.devices.android import system_queries
from playgym.devices.android.connection import CommandError, DeviceConnection
from playgym.devices.android.shell_allowlist import parse_read_only_command
from playgym.devices.android.ui_tree import ElementError
from playgym.envs.android.phone import Phone, get_program_name, run_shell
from playgym.envs.android.task import AndroidTask, AppScreen, ScriptStep
from playgym.errors import ProfileError, ResetError
from playgym.filesystem import convert_write_errors

_INSTALL_TIMEOUT_S = 600.0


def is_in_foreground(connection: DeviceConnection, screen: AppScreen) -> bool | None:
    """Return whether `screen` is in the foreground, or None if no activity is."""
    if not (foreground := system_queries.get_foreground_activity(connection)):
        return None
    if system_queries.expand_activity_name(screen.app) not in (
        foreground.package,
        foreground.activity,
    ):
        return False
    return not screen.views or system_queries.has_view_path(
        connection, foreground.package, screen.views
    )


def _format_approval_request(step: ScriptStep) -> str:
    """Return the command to approve for `step`, or "" if it is ordinary input or read-only."""
    if step.shell is not None:
        return "" if parse_read_only_command(step.shell) else step.shell
    if step.install is not None:
        return f"adb install {step.install if isinstance(step.install, Path) else '(embedded APK)'}"
    if step.push:
        return f"adb push ({len(step.push[1])} bytes) {step.push[0]}"
    if step.pin:
        return f"am task lock (the task of {step.pin})"
    return f"adb {shlex.join(step.adb)}" if step.adb else ""


class ResetScript:
    """Brings a device to an episode's initial state. The caller must hold the session."""

    def __init__(self, task: AndroidTask, phone: Phone) -> None:
        self._task, self._phone, self._session = task, phone, phone.session
        self._approved_runtime: object = None  # the runtime for which the steps were approved
        self._prepared_launch: object = (
            None  # (runtime, launch_count): a relaunch needs setup again
        )

    def prepare_device(self) -> None:
        """Run the setup steps once per device launch, and restore the snapshot if there is one."""
        reset, runtime, session = self._task.reset, self._session.runtime, self._session
        if runtime is None:
            return
        if self._approved_runtime is not runtime:  # approve every step before running any
            for group in ("setup", "steps"):
                for index, step in enumerate(getattr(reset, group)):
                    if command := _format_approval_request(step):
                        session.require_approval(command, self._format_location(group, index))
            if reset.snapshot and runtime.is_user_owned:
                session.require_approval(f"load the snapshot {reset.snapshot}", "reset.snapshot")
        self._approved_runtime, launch, restored = runtime, (runtime, runtime.launch_count), False
        if reset.snapshot:
            with session.authorize_action("snapshot", name=reset.snapshot):
                session.disconnect()  # no connection survives a snapshot
            restored = runtime.restore_snapshot(reset.snapshot)
        if self._prepared_launch != launch and not restored:
            self._run_steps("setup", reset.setup)
        if reset.snapshot and not restored:
            session.disconnect()
            runtime.save_snapshot(reset.snapshot)
        self._prepared_launch = launch

    def start_episode(self) -> None:
        """Restart `reset.app` and run `reset.steps`."""
        if app := self._task.reset.app:
            self._phone.launch_app(app, afresh=True)
        self._run_steps("steps", self._task.reset.steps)

    def _format_location(self, group: str, index: int) -> str:
        return f"{self._task.path.name}: reset.{group}[{index}]"

    def _run_steps(self, group: str, steps: Sequence[ScriptStep]) -> None:
        for index, step in enumerate(steps):
            for remaining_attempts in reversed(range(step.tries)):
                try:
                    with self._session.acquire_transport() as transport:
                        self._execute_step(step, transport.connection)
                        self._wait_for_conditions(step, transport.connection)
                    break
                except (CommandError, ElementError) as error:
                    if not remaining_attempts:
                        raise ResetError(
                            f"{self._format_location(group, index)}: {error.message}",
                            hint=error.hint,
                        ) from None

    def _execute_step(self, step: ScriptStep, connection: DeviceConnection) -> None:
        phone = self._phone
        if step.launch is not None:
            phone.launch_app(step.launch)
        elif step.activity:
            with self._session.authorize_action("launch", activity=step.activity):
                system_queries.start_activity(connection, step.activity, step.afresh)
        elif step.stop:
            with self._session.authorize_action("stop_app", package=step.stop):
                system_queries.stop_package(connection, step.stop)
        elif step.tap:
            phone.tap(*step.tap)
        elif step.tap_element is not None:
            phone.tap_element(step.tap_element)
        elif step.swipe:
            phone.swipe(*step.swipe)
        elif step.key:
            phone.key(step.key)
        elif step.text is not None:
            phone.type_text(step.text.get_secret_value())
        elif step.wait_s is not None:
            connection.sleep(step.wait_s)
        elif step.operations:
            with self._session.authorize_action(
                "shell", program=get_program_name(step.shell or step.operations[0])
            ):
                self._execute_privileged_step(step, connection)

    def _execute_privileged_step(self, step: ScriptStep, connection: DeviceConnection) -> None:
        command = step.shell
        if step.pin:
            if not (
                is_in_foreground(connection, AppScreen(app=step.pin))
                and (foreground := system_queries.get_foreground_activity(connection))
            ):
                raise CommandError(
                    f"cannot pin {step.pin}: it is not in the foreground", hint="Start it first."
                )
            command = f"am task lock {foreground.task_id}"
        if command is not None:
            output, status = run_shell(connection, command, step.timeout_s)
            if status or "Error: Activity class" in output:
                raise CommandError(f"the command failed: {output.strip()[-300:]!r}")
        elif step.adb:
            connection.run_adb(*step.adb, timeout_s=step.timeout_s)
        else:
            self._transfer_file(step, connection)

    def _transfer_file(self, step: ScriptStep, connection: DeviceConnection) -> None:
        source = step.push[1] if step.push else step.install
        with (
            convert_write_errors("a temporary file", "Free some disk space."),
            tempfile.TemporaryDirectory() as directory,
        ):
            file = source if isinstance(source, Path) else Path(directory, "file.apk")
            if isinstance(source, bytes):
                file.write_bytes(source)
            elif not file.is_file():
                raise ProfileError(
                    f"{self._task.path}: {file} is not a file", hint="Correct the path."
                )
            arguments = ("push", str(file), step.push[0]) if step.push else ()
            connection.run_adb(
                *arguments or ("install", "-r", "-t", "-g", str(file)), timeout_s=_INSTALL_TIMEOUT_S
            )

    def _wait_for_conditions(self, step: ScriptStep, connection: DeviceConnection) -> None:
        screen, package = step.until_shown, step.until_installed
        if screen and not connection.wait_until(
            lambda: is_in_foreground(connection, screen), step.timeout_s
        ):
            raise CommandError(
                f"{screen.app} did not reach the foreground in {step.timeout_s:g} s",
                hint="Check its name.",
            )
        if package and not connection.wait_until(
            lambda: package in system_queries.list_packages(connection), step.timeout_s
        ):
            raise CommandError(f"{package} is not installed", hint="Install it.")

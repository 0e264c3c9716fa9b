"""Fault scenarios for an attached game, on a virtual X11 desktop and under Wine."""

import json
import os
import signal
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from playgym.envs.window import attach
from playgym.safety import ipc
from tests.support.desktop.scenario import PROFILE
from tests.support.desktop.virtual_desktop import (
    TEST_DIRECTORY,
    VirtualDesktop,
    read_last_json_line,
)
from tests.support.faults.common import (
    FaultTarget,
    assert_keys_released,
    create_common_faults,
    create_injected_fault,
)
from tests.support.faults.harness import find_descendants, wait_until

INPUT_PROCESS, WATCHDOG = "playgym.safety.input_process", "MODULE"  # command-line substrings
CLIENT = "client_process.py"


class WindowTarget(FaultTarget):
    env_id, action, wine = "playgym/Window-v0", 1, False

    def __init__(self, context):
        super().__init__(context)
        attach._REATTACH_TIMEOUT_S = 1  # how long the env waits for a replacement window
        self.arguments = {"control": "live", "unattended": True}
        self.desktop = self.game = None
        self.recover_target()

    def start_game(self):
        path = self.desktop.directory / "profile.toml"
        path.write_text(PROFILE.format(attach='executable = "ICEY.exe"', actions="", tables=""))
        self.arguments["profile"] = self.desktop.to_native_path(path)
        self.game = self.desktop.start_python(
            self.desktop.to_native_path(TEST_DIRECTORY / "input_logging_window.py"), name="ICEY.exe"
        )
        self.game("show_window()")

    def recover_target(self):
        if not (self.desktop and self.desktop.server.process.is_running()):
            if self.desktop:
                self.desktop.close()
            directory = Path(tempfile.mkdtemp(dir=self.context.directory))
            self.desktop = self.enter_context(VirtualDesktop(directory, wine=self.wine))
            os.environ |= {name: self.desktop.env[name] for name in ("DISPLAY", "XAUTHORITY")}
            self.display = self.desktop.server.connect()
        if not self.game or self.game.process.poll() is not None:
            self.wait_for_key_release()
            self.start_game()
            wait_until(
                lambda: self.desktop.send_user_input("getactivewindow"), "the game has no window"
            )
        self.game.process.send_signal(signal.SIGCONT)

    def wait_for_key_release(self):
        """Check the X server's keymap, since a game clears its key state when it loses focus."""
        wait_until(lambda: not any(self.display.query_keymap()), "the desktop has a key down")

    def get_pressed_keys(self):
        return self.game.held

    def get_owned_pids(self):
        return [
            self.desktop.server.process.subreaper_pid,
            self.game.process.pid,
            *self.desktop.server_pids,
        ]

    def __exit__(self, error_type, *error):
        if not error_type:
            self.wait_for_key_release()
            assert self.game.process.poll() is None, "the game was closed"
        return super().__exit__(error_type, *error)


class IceyTarget(WindowTarget):
    env_id = "playgym/Icey-v0"

    def start_game(self):
        (log := self.desktop.directory / "state.jsonl").write_text("")
        window = ("-m", "playgym.envs.arena.window", "--size", "640x360", "--state-file", log)
        self.game = self.desktop.start_python(*window, name="ICEY.exe")
        wait_until(lambda: read_last_json_line(log), "the game did not start", 60)

    def get_pressed_keys(self):
        return read_last_json_line(self.desktop.directory / "state.jsonl")["keys"]


class WineTarget(WindowTarget):
    wine = True


def create_process_injector(pattern, apply_fault):
    def inject_fault(target, env):
        def try_inject():
            for process in find_descendants(pattern):
                with suppress(psutil.NoSuchProcess, OSError):
                    apply_fault(target, process)
                    return True

        wait_until(try_inject, f"no {pattern} is running")

    return inject_fault


def create_signaller(signal_number, pattern):
    return create_process_injector(pattern, lambda _, process: process.send_signal(signal_number))


def corrupt_pipes(target, input_process):
    """Write random bytes and truncated messages to the input process's stdin and stdout."""
    rng, (read_fd, write_fd) = target.context.random, os.pipe()
    ipc.send_message(write_fd, ("resume", ()))
    message = os.read(read_fd, 4096)
    for descriptor in (0, 1) * 5:
        noise = rng.choice([rng.randbytes(3000), message[: rng.randrange(len(message) - 1)]])
        Path(f"/proc/{input_process.pid}/fd/{descriptor}").write_bytes(noise)
        time.sleep(rng.uniform(0, 0.02))


def fill_audit_log_disk(context):
    with (
        context.mount_small_disk() as disk,
        WindowTarget(context) as target,
        target.make_env(context.directory / "recording") as env,
    ):
        os.environ["PLAYGYM_HOME"] = str(disk.directory)
        env.reset()
        for _ in range(context.random.randrange(40)):
            env.step(context.random.randrange(2))
        disk.fill_space()
        wait_until(
            lambda: "audit_failed" in [env.step(action)[-1]["gate"] for action in (0, 1)],
            "input continues without an audit log",
        )
        assert not env.step(1)[-1]["held"]
        assert_keys_released(target)
        disk.free_space()
        env.reset()
        wait_until(lambda: env.step(1) and target.get_pressed_keys(), "the game gets no input")
        env.close()
        lines = env.unwrapped.target.audit_log_path.read_text().splitlines()
        assert [json.loads(line)["event"] for line in lines][-3:] == ["gap", "act", "stop"]


def create_group_kill_fault(target_type, *patterns):
    """Kill every process that matches one of `patterns` while a client holds a key."""

    def run_scenario(context):
        with target_type(context) as target:

            def start_client():
                client = target.desktop.start_python(
                    target.desktop.to_native_path(TEST_DIRECTORY / CLIENT)
                )
                client(f"make_env(**{target.arguments}); reset()")
                return client

            client = start_client()
            wait_until(
                lambda: client("step('right')") and target.get_pressed_keys(), "no input", 60
            )
            client.send_code("while not step('right')['truncated']: pass")
            time.sleep(context.random.uniform(0, 0.5))
            processes = [process for pattern in patterns for process in find_descendants(pattern)]
            assert len(processes) >= len(patterns)
            for signal_number in (
                signal.SIGSTOP,
                signal.SIGKILL,
            ):  # so that none reacts to another's exit
                for process in processes:
                    process.send_signal(signal_number)
            if WATCHDOG not in patterns:  # otherwise only the next start releases the keys
                target.wait_for_key_release()
                wait_until(
                    lambda: "ICEY" in patterns or not target.get_pressed_keys(), "a key is stuck"
                )
            if CLIENT in patterns:
                client = start_client()
            else:
                client.receive_result()
                target.recover_target()
                client("reset()")
            wait_until(
                lambda: client("step('noop')") and not target.get_pressed_keys(), "a key is stuck"
            )
            wait_until(lambda: client("step('right')") and target.get_pressed_keys(), "no input")
            client("close()")
            assert_keys_released(target)
            wait_until(
                lambda: not find_descendants("playgym.safety") + find_descendants(WATCHDOG),
                "orphans",
            )

    return run_scenario


SOAK = [IceyTarget]
FAULTS = {
    "the disk under the audit log fills": fill_audit_log_disk,
    "the key release watchdog is killed": create_injected_fault(
        WindowTarget, create_signaller(signal.SIGKILL, WATCHDOG), fatal=False
    ),
    "the input process freezes": create_injected_fault(
        WindowTarget, create_signaller(signal.SIGSTOP, INPUT_PROCESS)
    ),
    "garbage on the input process's pipes": create_injected_fault(
        WindowTarget, create_process_injector(INPUT_PROCESS, corrupt_pipes), fatal=False
    ),
    "every Python is killed": create_group_kill_fault(WindowTarget, CLIENT, INPUT_PROCESS),
    "every playgym process is killed": create_group_kill_fault(
        WindowTarget, CLIENT, INPUT_PROCESS, WATCHDOG
    ),
    "Wine: every Python is killed": create_group_kill_fault(WineTarget, CLIENT, INPUT_PROCESS),
    "Wine: the input process is killed": create_group_kill_fault(WineTarget, INPUT_PROCESS),
    "Wine: the game is killed": create_group_kill_fault(WineTarget, "ICEY"),
}
for label, target in {"Window": WindowTarget, "Icey": IceyTarget}.items():
    FAULTS |= create_common_faults(label, target) | {
        f"{label}: the game is killed": create_injected_fault(
            target, create_signaller(signal.SIGKILL, "ICEY.exe")
        ),
        f"{label}: the game freezes": create_injected_fault(
            target, create_signaller(signal.SIGSTOP, "ICEY.exe")
        ),
        f"{label}: the display is killed": create_injected_fault(
            target, create_signaller(signal.SIGKILL, "Xvfb")
        ),
        f"{label}: the input process is killed": create_injected_fault(
            target, create_signaller(signal.SIGKILL, INPUT_PROCESS)
        ),
    }

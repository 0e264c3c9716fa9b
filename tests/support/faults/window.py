"""Fault scenarios for a game on a private display, in lockstep and in real time."""

import json
import os
import signal
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from playgym.errors import PlaygymError
from tests.support.faults.common import FaultTarget, create_common_faults, create_injected_fault
from tests.support.faults.harness import assert_no_orphans, find_descendants, wait_until
from tests.support.probe_helpers import RIGHT, write_probe_profile


class LockstepTarget(FaultTarget):
    env_id, action, clock = "playgym/Window-v0", RIGHT, "lockstep"

    def __init__(self, context):
        super().__init__(context)
        profile = write_probe_profile(context.directory, launch="timeout_s = 8")
        self.arguments = {"profile": str(profile), "clock": self.clock}

    def get_pressed_keys(self):
        for game in find_descendants("probe.py"):
            with suppress(OSError, psutil.Error, ValueError):
                lines = Path(game.cwd(), "events.jsonl").read_text().splitlines()
                keys = {event.get("key"): event["type"] for event in map(json.loads, lines)}
                return [key for key, event_type in keys.items() if event_type == "KeyDown"]
        return None


class RealtimeTarget(LockstepTarget):
    clock = "realtime"


def create_signaller(signal_number, pattern):
    def try_signal():
        for process in find_descendants(pattern):
            with suppress(psutil.NoSuchProcess):
                process.send_signal(signal_number)
                return True

    return lambda target, env: wait_until(try_signal, f"no {pattern} is running")


def fill_temporary_disk(context):
    with (
        context.mount_small_disk() as disk,
        LockstepTarget(context) as target,
        target.make_env(context.directory) as env,
    ):
        tempfile.tempdir = os.environ["TMPDIR"] = str(disk.directory)
        if context.random.random() < 0.5:
            env.reset()
        disk.fill_space()
        with pytest.raises(PlaygymError, match="No space left"):
            while True:  # closing a game frees some space
                env.close()
                disk.fill_space()
                env.reset()
        assert_no_orphans()
        disk.free_space()
        assert not list(disk.directory.iterdir())
        env.reset()
        assert not env.step(RIGHT)[-1]["error"] and target.get_pressed_keys()


SOAK = [RealtimeTarget]
FAULTS = {"the temporary disk is full": fill_temporary_disk}
for target in (LockstepTarget, RealtimeTarget):
    FAULTS |= create_common_faults(target.clock, target) | {
        f"{target.clock}: the game is killed": create_injected_fault(
            target, create_signaller(signal.SIGKILL, "probe.py")
        ),
        f"{target.clock}: the game freezes": create_injected_fault(
            target, create_signaller(signal.SIGSTOP, "probe.py"), fatal=target is LockstepTarget
        ),
        f"{target.clock}: the display is killed": create_injected_fault(
            target, create_signaller(signal.SIGKILL, "Xvfb")
        ),
        f"{target.clock}: the display freezes": create_injected_fault(
            target, create_signaller(signal.SIGSTOP, "Xvfb")
        ),
        f"{target.clock}: a subreaper is killed": create_injected_fault(
            target, create_signaller(signal.SIGKILL, "subreaper.py")
        ),
    }

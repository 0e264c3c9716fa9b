"""Minecraft faults: a flying-squid server, and fake Forge clients with either bridge."""

import json
import os
import select
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from copy import deepcopy

import psutil
import pytest

from playgym.devices.minecraft import mineflayer_connection
from playgym.devices.minecraft.bridge.server import STATUS_FILE
from playgym.devices.minecraft.forge import MOD_STATUS_FILE
from playgym.errors import PlaygymError, TargetNotFoundError
from tests.support.faults.common import (
    FaultTarget,
    assert_keys_released,
    create_common_faults,
    create_injected_fault,
)
from tests.support.faults.harness import assert_no_orphans, find_descendants, wait_until
from tests.support.minecraft.flying_squid import FlyingSquidServer

TIMEOUT_S = 2
INVALID_VALUES = [None, True, 0, -1, 3, 2**70, 0.5, 1e300, float("nan"), "", "5", "\ud800", "AAAA"]
INVALID_VALUES += [[], [[]], [1, 1, 1], {}, {"x": None}]


def corrupt_json(rng, value):
    """Return `value` with one element, at any depth, removed or replaced."""
    if not (value and isinstance(value, dict | list)) or rng.random() < 0.1:
        return deepcopy(rng.choice(INVALID_VALUES))
    key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    value[key] = corrupt_json(rng, value[key])
    if rng.random() < 0.2:
        del value[key]
    return value


CORRUPTIONS = {
    "garbage": lambda rng, data: rng.randbytes(len(data)),
    "half messages": lambda rng, data: data[: rng.randrange(len(data))],
    "silence": lambda rng, data: b"",
    "wrong JSON": lambda rng, data: b"".join(
        json.dumps(corrupt_json(rng, json.loads(line))).encode() + b"\n"
        for line in data.splitlines()
    ),
}
STREAM_CORRUPTIONS = ("garbage", "half messages", "silence")


class CorruptingProxy:
    """TCP proxy to `port`. `corruptions` maps "up" and "down" to a function of the bytes."""

    def __init__(self, line_buffered):
        self.port, self.corruptions, self._line_buffered = 0, {}, line_buffered
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = self._listener.getsockname()
        threading.Thread(target=self._accept_clients, daemon=True).start()

    def _accept_clients(self):
        while True:
            threading.Thread(
                target=self._forward_traffic, args=self._listener.accept(), daemon=True
            ).start()

    def _forward_traffic(self, client, _):
        with (
            suppress(OSError),
            client,
            socket.create_connection(("127.0.0.1", self.port)) as server,
        ):
            for peer in (client, server):
                peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := (source := select.select([client, server], [], [])[0][0]).recv(1 << 16):
                while (
                    self._line_buffered and data[-1:] != b"\n" and (chunk := source.recv(1 << 16))
                ):
                    data += chunk
                direction, sink = ("up", server) if source is client else ("down", client)
                sink.sendall(self.corruptions.get(direction, bytes)(data))


class MinecraftTarget(FaultTarget):
    env_id, action = "playgym/Minecraft-v0", (0, 0, 0, 2, 0, 1, 0, 0)  # sneak, and turn

    def __init__(self, context, line_buffered, **arguments):
        super().__init__(context)
        self.proxy, self.game = CorruptingProxy(line_buffered), None
        self.arguments = {"control": "live", "task": "free", "timeout_s": TIMEOUT_S, **arguments}
        self.callback(lambda: (self.game.kill(), self.game.wait()))
        self.start_game()

    def get_owned_pids(self):
        return [self.game.pid]

    def recover_target(self):
        self.proxy.corruptions = {}
        with suppress(psutil.NoSuchProcess):
            psutil.Process(self.game.pid).resume()
        if getattr(self, "was_killed", False):
            self.start_game()


class ServerTarget(MinecraftTarget):
    def __init__(self, context):
        super().__init__(context, line_buffered=False, backend="server")
        self.arguments["address"] = "{}:{}".format(*self.proxy.address)

    def start_game(self):
        self.squid = FlyingSquidServer(view_distance=2)
        self.game, self.proxy.port = self.squid.process, self.squid.port

    def get_pressed_keys(self):
        return self.squid.list_sneaking_players()

    def recover_target(self):
        super().recover_target()
        if not find_descendants("main.js"):  # the server would reject the next login as a duplicate
            wait_until(lambda: not self.squid.list_players(), "the player stays on the server")


class ForgeTarget(MinecraftTarget):
    bridge, status_file = "playgym", STATUS_FILE

    def __init__(self, context):
        super().__init__(
            context, line_buffered=True, backend="forge", game_dir=str(context.directory)
        )

    def start_game(self):
        (game_directory := self.context.directory / "game").mkdir(exist_ok=True)
        command = [
            sys.executable,
            "-m",
            "tests.support.minecraft.fake_client",
            self.bridge,
            game_directory,
        ]
        self.game = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.enter_world()

    def send_command(self, command):
        self.game.stdin.write(f"{command}\n".encode())
        self.game.stdin.flush()
        return json.loads(self.game.stdout.readline())

    def enter_world(self):
        status = self.send_command("enter")
        self.proxy.port, status["port"] = status["port"], self.proxy.address[1]
        (self.context.directory / self.status_file).parent.mkdir(exist_ok=True)
        (self.context.directory / self.status_file).write_text(json.dumps(status))

    def get_pressed_keys(self):
        return self.send_command("keys")


class ModTarget(ForgeTarget):
    """The dsh-mc-bridge mod walks autonomously, for at most 100 ticks per request."""

    bridge, status_file, action = "mod", MOD_STATUS_FILE, (4, 0, 0, 0, 1)  # collect dirt

    def __init__(self, context):
        super().__init__(context)
        self.arguments |= {"actions": "skills", "ticks": 1}


def kill_game(target, env):
    target.game.kill()
    target.game.wait()
    target.was_killed = True


def freeze_game(target, env):
    target.game.send_signal(signal.SIGSTOP)


def create_sidecar_signaller(signal_number):
    def signal_sidecar(target, env):
        sidecars = wait_until(lambda: find_descendants("main.js"), "no sidecar process")
        sidecars[0].send_signal(signal_number)

    return signal_sidecar


def create_corruption_fault(target_type, direction, *kinds):
    """The seed selects one of `kinds`. Some corruptions may leave a valid message."""

    def run_scenario(context):
        kind = context.random.choice(kinds)

        def inject_fault(target, env):
            target.proxy.corruptions = {
                direction: lambda data: CORRUPTIONS[kind](context.random, data)
            }

        fatal = kind in ("silence", "garbage")
        create_injected_fault(target_type, inject_fault, fatal=fatal)(context)

    return run_scenario


def crash_bridge(target, env):
    """Crash the bridge with keys still pressed, then start another by re-entering the world."""
    target.send_command("crash")
    target.enter_world()


def freeze_sidecar_during_join(context):
    original_timeout_s = mineflayer_connection._JOIN_TIMEOUT_S
    mineflayer_connection._JOIN_TIMEOUT_S = 1
    with ServerTarget(context) as target, target.make_env(context.directory / "recording") as env:
        signal_thread = threading.Thread(
            target=create_sidecar_signaller(signal.SIGSTOP), args=(target, env)
        )
        signal_thread.start()
        with pytest.raises(TargetNotFoundError, match="no response"):
            env.reset()
        signal_thread.join()
        assert_no_orphans(target.get_owned_pids)
        mineflayer_connection._JOIN_TIMEOUT_S = original_timeout_s
        env.reset()
        wait_until(
            lambda: env.step(target.action) and target.get_pressed_keys(), "the game gets no input"
        )


def create_audit_disk_full_fault(target_type):
    """Input that cannot be logged is not sent; a reset with free space re-enables it."""

    def run_scenario(context):
        with context.mount_small_disk() as disk, target_type(context) as target:
            os.environ["PLAYGYM_HOME"] = str(disk.directory)
            with target.make_env(context.directory / "recording") as env:
                env.reset()
                wait_until(
                    lambda: env.step(target.action) and target.get_pressed_keys(), "no input"
                )
                time.sleep(context.random.uniform(0, 0.3))
                disk.fill_space()
                wait_until(
                    lambda: env.step(target.action)[-1]["gate"] == "audit_failed",
                    "the audit log did not fail",
                    60,
                )
                assert not env.step(target.action)[-1]["sent"]
                assert_keys_released(target)
                if context.random.random() < 0.5:
                    with suppress(PlaygymError):
                        env.reset()
                disk.free_space()
                env.reset()
                wait_until(
                    lambda: env.step(target.action) and target.get_pressed_keys(),
                    "no input again",
                )
            assert_keys_released(target)

    return run_scenario


SOAK = [ServerTarget, ForgeTarget]
FAULTS = {
    "server: the sidecar is killed": create_injected_fault(
        ServerTarget, create_sidecar_signaller(signal.SIGKILL)
    ),
    "server: the sidecar freezes": create_injected_fault(
        ServerTarget, create_sidecar_signaller(signal.SIGSTOP)
    ),
    "server: the sidecar freezes while it joins": freeze_sidecar_during_join,
    "bridge: the bridge dies": create_injected_fault(ForgeTarget, crash_bridge),
    "bridge: the audit log's disk fills": create_audit_disk_full_fault(ForgeTarget),
    "mod: the game is killed": create_injected_fault(ModTarget, kill_game),
    "mod: wrong JSON from the game": create_corruption_fault(ModTarget, "down", "wrong JSON"),
    "bridge: wrong JSON from the game": create_corruption_fault(ForgeTarget, "down", "wrong JSON"),
    "bridge: wrong JSON to the game": create_corruption_fault(ForgeTarget, "up", "wrong JSON"),
    "bridge: garbage, half messages or silence to the game": create_corruption_fault(
        ForgeTarget, "up", *STREAM_CORRUPTIONS
    ),
}
for label, target in {"server": ServerTarget, "bridge": ForgeTarget}.items():
    FAULTS |= create_common_faults(label, target) | {
        f"{label}: the game is killed": create_injected_fault(target, kill_game),
        f"{label}: the game freezes": create_injected_fault(target, freeze_game),
        f"{label}: garbage, half messages or silence from the game": create_corruption_fault(
            target, "down", *STREAM_CORRUPTIONS
        ),
    }

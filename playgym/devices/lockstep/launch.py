"""Start a game under the lockstep clock."""

import socket
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

from playgym.devices.launch_config import LaunchConfig
from playgym.devices.lockstep.clock import GameClock
from playgym.devices.lockstep.scheduler import Scheduler
from playgym.devices.lockstep.seccomp_listener import SeccompListener
from playgym.devices.lockstep.syscalls import build_seccomp_filter, get_architecture
from playgym.devices.lockstep.thread_monitor import ThreadMonitor
from playgym.devices.processes.supervised import SupervisedProcess
from playgym.devices.x11.damage import DamageMonitor
from playgym.errors import MissingDependencyError, TargetLostError


def launch_in_lockstep(
    command: Sequence[str],
    *,
    env: Mapping[str, str],
    cwd: Path,
    seed: int,
    config: LaunchConfig,
    server: SupervisedProcess,
    damage: DamageMonitor,
    cleanup: ExitStack,
) -> tuple[SupervisedProcess, Scheduler]:
    """Start the game, blocked at its first `execve`. Closing `cleanup` kills it."""
    architecture = get_architecture()
    clock = GameClock(seed)
    cleanup.callback(clock.close)
    receiver, sender = socket.socketpair()
    with receiver:
        with sender:
            process = SupervisedProcess(
                command,
                env={**env, "TZ": "UTC0"},
                cwd=cwd,
                pass_fds=[sender.fileno()],
                seccomp=(
                    architecture.seccomp,
                    build_seccomp_filter(architecture, is_paced=config.paced).hex(),
                    sender.fileno(),
                ),
            )
        cleanup.callback(process.stop)
        _, descriptors, _, _ = socket.recv_fds(receiver, 1, 1)
    if not descriptors:
        if "seccomp" not in (output := process.stop_and_describe_exit()):
            raise TargetLostError(f"The game did not start ({output})")
        raise MissingDependencyError(
            f"Lockstep needs seccomp notifications, from Linux 5.9 ({output})",
            hint="Use clock='realtime'.",
        )
    listener = SeccompListener(descriptors[0], architecture.syscalls)
    game_threads = ThreadMonitor(process.subreaper_pid)
    server_threads = ThreadMonitor(server.subreaper_pid)
    scheduler = Scheduler(
        listener,
        clock,
        game_threads,
        server_threads,
        damage,
        fps=config.fps,
        timeout_s=config.timeout_s,
        seed=seed,
        is_paced=config.paced,
        catches_up=config.catches_up,
    )
    for resource in (listener, game_threads, server_threads, scheduler):
        cleanup.callback(resource.close)
    cleanup.callback(process.stop)  # runs first: without a listener, its waits would fail
    return process, scheduler

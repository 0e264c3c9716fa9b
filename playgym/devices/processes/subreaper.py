"""Run one command, and kill it and all its descendants however the parent process exits.

This file runs as a script in a bare interpreter, so it imports only the standard library.
It reads a JSON config from stdin and exits with the command's status.
"""

import ctypes
import json
import os
import shutil
import signal
import socket
import struct
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

_SET_PDEATHSIG, _SET_CHILD_SUBREAPER, _SET_NO_NEW_PRIVS = 1, 36, 38
_ADDR_NO_RANDOMIZE = 0x40000
_SET_MODE_FILTER, _NEW_LISTENER = 1, 8
_HANDLED_SIGNALS = {signal.SIGCHLD, signal.SIGTERM}
_PARENT_POLL_INTERVAL_S = 0.1

_libc = ctypes.CDLL(None, use_errno=True)


def _install_filter(syscall: int, program: str, socket_fd: int) -> None:
    """Install the seccomp filter `program`, and send its listener descriptor over `socket_fd`."""
    code = ctypes.create_string_buffer(bytes.fromhex(program))
    header = struct.pack("HP", len(code) // 8, ctypes.addressof(code))
    _libc.prctl(_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    listener = _libc.syscall(syscall, _SET_MODE_FILTER, _NEW_LISTENER, header)
    if listener < 0:
        raise OSError(f"seccomp: {os.strerror(ctypes.get_errno())}")
    with socket.socket(fileno=socket_fd) as parent_socket:
        socket.send_fds(parent_socket, [b"."], [listener])


def _exec_command(config: dict[str, Any]) -> NoReturn:
    try:
        os.setpgid(0, 0)
        _libc.prctl(_SET_PDEATHSIG, signal.SIGKILL)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        os.chdir(config["cwd"])
        if config["seccomp"]:
            _libc.personality(_ADDR_NO_RANDOMIZE)  # lockstep offsets the layout by the seed
            _install_filter(*config["seccomp"])
        os.execve(config["command"][0], config["command"], config["env"])
    except OSError as error:
        os.write(2, f"{error}\n".encode())
    finally:
        os._exit(127)


def _kill_children() -> None:
    # Orphaned descendants become our children, so repeating this reaches all of them.
    for child_pid in Path(f"/proc/self/task/{os.getpid()}/children").read_text().split():
        with suppress(ProcessLookupError):
            os.kill(int(child_pid), signal.SIGKILL)


def _reap_descendants(child_pid: int, parent_pid: int) -> int:
    """Reap until no descendant is left. Kill them after SIGTERM or the parent's exit."""
    status, is_stopping = 0, False
    while True:
        try:
            while (reaped := os.waitpid(-1, os.WNOHANG))[0]:
                if reaped[0] == child_pid:
                    status = os.waitstatus_to_exitcode(reaped[1])
        except ChildProcessError:
            return status if status >= 0 else 128 - status
        if is_stopping or os.getppid() != parent_pid:
            _kill_children()
        received = signal.sigtimedwait(_HANDLED_SIGNALS, _PARENT_POLL_INTERVAL_S)
        is_stopping |= received is not None and received.si_signo == signal.SIGTERM


def remove_paths(paths: list[str]) -> None:
    """Delete the files and directories in `paths`, ignoring missing ones."""
    for path in map(Path, paths):
        shutil.rmtree(path, ignore_errors=True)
        with suppress(OSError):
            path.unlink()


def _main() -> int:
    signal.pthread_sigmask(signal.SIG_BLOCK, _HANDLED_SIGNALS)
    config = json.load(sys.stdin)
    _libc.prctl(_SET_CHILD_SUBREAPER, 1)
    child_pid = os.fork()
    if child_pid == 0:
        _exec_command(config)
    for descriptor in config["pass_fds"]:
        os.close(descriptor)
    try:
        return _reap_descendants(child_pid, config["parent_pid"])
    finally:
        remove_paths(config["cleanup_paths"])


if __name__ == "__main__":
    sys.exit(_main())

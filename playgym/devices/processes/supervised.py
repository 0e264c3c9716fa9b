"""Child processes that never outlive this process."""

import json
import os
import signal
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO

from playgym.devices.processes import subreaper
from playgym.devices.processes.memory_file import create_memory_file


class SupervisedProcess:
    """A command and its descendants, run under `subreaper.py`.

    Args:
        command: The program's full path, then its arguments.
        env: The whole environment.
        cwd: The working directory.
        cleanup_paths: Files and directories to delete after it exits.
        pass_fds: Descriptors that it inherits.
        seccomp: The seccomp system call's number, a filter in hex, and the socket (also in
            `pass_fds`) on which to receive the filter's listener.
    """

    def __init__(
        self,
        command: Sequence[str],
        *,
        env: Mapping[str, str],
        cwd: Path,
        cleanup_paths: Sequence[Path] = (),
        pass_fds: Sequence[int] = (),
        seccomp: tuple[int, str, int] | None = None,
    ) -> None:
        self._cleanup_paths = [str(path) for path in cleanup_paths]
        config = {
            "parent_pid": os.getpid(),
            "command": list(command),
            "env": dict(env),
            "cwd": str(cwd),
            "cleanup_paths": self._cleanup_paths,
            "pass_fds": list(pass_fds),
            "seccomp": seccomp,
        }
        with os.fdopen(create_memory_file("config"), "w+") as file:
            json.dump(config, file)
            file.seek(0)
            self._subreaper = subprocess.Popen(
                [sys.executable, "-I", "-S", subreaper.__file__],
                stdin=file,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=pass_fds,
                start_new_session=True,  # only the parent receives Ctrl+C
            )
        self._output: deque[bytes] = deque(maxlen=12)
        self._reader = threading.Thread(
            target=self._read_output, args=(self._subreaper.stdout,), daemon=True
        )
        self._reader.start()

    def _read_output(self, pipe: IO[bytes]) -> None:
        with pipe:
            while line := pipe.readline(400):
                self._output.append(line)

    @property
    def subreaper_pid(self) -> int:
        """The pid of the ancestor of every process that the command started."""
        return self._subreaper.pid

    def is_running(self) -> bool:
        """Return whether the command or any descendant is still running."""
        return self._subreaper.poll() is None

    def stop(self) -> None:
        """Kill the command and its descendants, and wait for them to exit. Idempotent."""
        self._subreaper.terminate()
        self._subreaper.send_signal(signal.SIGCONT)  # it may be suspended
        if self._subreaper.wait() < 0:  # it was killed before its own cleanup
            subreaper.remove_paths(self._cleanup_paths)

    def stop_and_describe_exit(self) -> str:
        """Stop the command, and describe its exit status and last output."""
        self.stop()
        self._reader.join(1.0)
        output = b"".join(self._output.copy()).decode(errors="replace").strip()
        status = f"exit status {self._subreaper.returncode}"
        return f"{status}, last output {output!r}" if output else status

"""Child processes that are stopped gracefully however the parent exits, on any platform.

`subreaper.py` sends SIGKILL, which would leave a container running and could corrupt an emulator's
snapshot. Here a supervisor process, this file run as a script, first runs a stop command.
"""

import json
import os
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING

if TYPE_CHECKING or __package__:
    from playgym.devices.processes.parent import create_parent_check
else:  # as a script: importing playgym would load gymnasium and delay the command
    sys.path.append(str(Path(__file__).parent))
    from parent import create_parent_check

_STOP_TIMEOUT_S = 60.0


class GracefulProcess:
    """A command that runs under a supervisor process.

    Args:
        command: The program's path and arguments.
        stop_command: The command that requests shutdown. Remaining processes are then killed.
        env: The whole environment of both commands. By default they inherit `os.environ`.
        stdin_text: The command's standard input.
        on_line: Called with each line of output.
    """

    def __init__(
        self,
        command: Sequence[str],
        stop_command: Sequence[str] = (),
        *,
        env: Mapping[str, str] | None = None,
        stdin_text: str = "",
        on_line: Callable[[str], None] = lambda _: None,
    ) -> None:
        config = json.dumps([os.getpid(), command, stop_command, stdin_text])
        self._supervisor = subprocess.Popen(
            [sys.executable, "-P", __file__, config],
            env=env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            start_new_session=True,  # only the parent receives Ctrl+C
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )
        self._output: deque[str] = deque(maxlen=6)
        self._reader = threading.Thread(
            target=self._read_output, args=(self._supervisor.stdout, on_line), daemon=True
        )
        self._reader.start()

    def _read_output(self, pipe: IO[str], on_line: Callable[[str], None]) -> None:
        with pipe:
            for line in filter(None, map(str.strip, pipe)):
                self._output.append(line[:300])
                on_line(line)

    @property
    def last_output(self) -> str:
        """The last lines of output, joined by " | "."""
        return " | ".join(self._output.copy())

    def is_running(self) -> bool:
        """Return whether the command is still running."""
        return self._supervisor.poll() is None

    def wait(self) -> int:
        """Wait for the command to exit, and return its exit status."""
        try:
            return self._supervisor.wait()
        finally:
            self.stop()

    def stop(self) -> None:
        """Stop the command and wait for it to exit. Idempotent."""
        if (pipe := self._supervisor.stdin) and not pipe.closed:
            with suppress(OSError), pipe:
                pipe.write("\n")  # a forked process may hold the pipe open
        self._supervisor.wait()
        self._reader.join(1.0)


def _supervise_process(
    parent_pid: int, command: list[str], stop_command: list[str], stdin_text: str
) -> int:
    import psutil  # only this process needs it

    stop_listener = threading.Thread(target=os.read, args=(0, 1), daemon=True)
    stop_listener.start()
    child = psutil.Popen(command, stdin=subprocess.PIPE)
    with suppress(OSError), child.stdin:
        child.stdin.write(stdin_text.encode())
    process_tree: set[psutil.Process] = {child}
    is_parent_alive = create_parent_check(parent_pid)
    while child.poll() is None and stop_listener.is_alive() and is_parent_alive():
        stop_listener.join(0.2)
    with suppress(psutil.Error):
        process_tree.update(child.children(recursive=True))
    if stop_command and child.poll() is None:  # after it exits, its port or name may be reused
        with suppress(OSError, subprocess.SubprocessError, psutil.Error):
            subprocess.run(stop_command, capture_output=True, timeout=_STOP_TIMEOUT_S, check=True)
            child.wait(_STOP_TIMEOUT_S)
    for process in process_tree:
        with suppress(psutil.Error):
            process.kill()
    return int(child.wait() or 0)


if __name__ == "__main__":
    sys.exit(_supervise_process(*json.loads(sys.argv[1])))

"""The client of the input process, which sends all input to a user's desktop.

A separate process reacts while the caller's interpreter is busy, and cleans up after it dies.
"""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import IO, Any, Concatenate, ParamSpec, TypeVar, cast

from playgym.devices.desktop.launcher import spawn_detached
from playgym.devices.desktop.protocols import Desktop
from playgym.errors import PlaygymError, TargetLostError
from playgym.safety import ipc
from playgym.safety.input_process import InputServer
from playgym.safety.ipc import InputProcessConfig, InputStatus
from playgym.safety.key_release_watchdog import release_all_keys

_START_TIMEOUT_S, _RESPONSE_TIMEOUT_S = 60.0, 5.0

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


class InputProcessClient:
    """Starts the input process, and calls methods of its `InputServer`.

    Attributes:
        status: The status returned by the last call.
        last_call_at: The monotonic time of the last call.
    """

    def __init__(self) -> None:
        self.status, self.last_call_at = InputStatus(), 0.0
        self._process: subprocess.Popen[bytes] | None = None

    def start(self, config: InputProcessConfig, desktop: Desktop) -> None:
        """Start an input process, which inherits the previous one's takeover state."""
        self._desktop = desktop
        self._process = process = spawn_detached(
            [sys.executable, "-P", "-m", InputServer.__module__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env={
                **os.environ,
                "PYTHONPATH": os.pathsep.join(sys.path),
                "OPENBLAS_NUM_THREADS": "1",
            },
        )
        self._request_pipe = cast(IO[bytes], process.stdin)
        self._responses: SimpleQueue[Any] = SimpleQueue()
        self._reader = ipc.start_reader_thread(cast(IO[bytes], process.stdout), self._responses.put)
        self.call_method(InputServer.start, config, self.status.is_taken_over)

    def call_method(
        self,
        method: Callable[Concatenate[InputServer, _Arguments], _Result],
        *args: _Arguments.args,
        **kwargs: _Arguments.kwargs,
    ) -> _Result:
        """Call `method` in the input process, update `status`, and return the result."""
        if (process := self._process) is None:
            raise TargetLostError("No game is attached")
        try:
            ipc.send_message(self._request_pipe.fileno(), (method.__name__, args, kwargs))
            is_start = method.__name__ == InputServer.start.__name__
            response = self._responses.get(
                timeout=_START_TIMEOUT_S if is_start else _RESPONSE_TIMEOUT_S
            )
        except (OSError, Empty):
            response = None
        except BaseException:  # Ctrl+C: the next call would receive this call's response
            self._stop_process(process)
            raise
        if response is None:
            process.kill()  # it may be suspended
            if self.status.held:  # immediately, and even if its watchdog has died too
                release_all_keys(self._desktop, self.status.held)
            self._stop_process(process)
            raise TargetLostError("The input process exited or stopped responding")
        result, status = response
        self.status, self.last_call_at = status or self.status, time.monotonic()
        if isinstance(result, PlaygymError):
            raise result
        return cast(_Result, result)

    def stop(self) -> None:
        """Stop the input process, and wait until it has released all keys and restored focus."""
        with suppress(TargetLostError):
            self.call_method(InputServer.check_interlocks)
        if self._process:
            self._stop_process(self._process)

    def _stop_process(self, process: subprocess.Popen[bytes]) -> None:
        self._process = None
        self.status = self.status._replace(refusal_reason="not_attached", held=())
        with suppress(OSError), self._request_pipe:
            ipc.send_message(self._request_pipe.fileno(), None)  # a fork may hold the pipe open
        with suppress(subprocess.TimeoutExpired):
            process.wait(_RESPONSE_TIMEOUT_S)
        process.kill()
        process.wait()
        self._reader.join(_RESPONSE_TIMEOUT_S)  # or its watchdog could release a successor's keys

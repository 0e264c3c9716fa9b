"""A worker in a subprocess. Unlike multiprocessing's spawn, it does not re-import `__main__`."""

import os
import pickle
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, suppress
from typing import IO, Any, cast

import psutil

from playgym.agents.workers.base import (
    ObjectFactory,
    Request,
    Worker,
    WorkerLostError,
    WorkerServer,
    deserialize_response,
    serialize_value,
)
from playgym.devices.processes.parent import create_parent_check

_BOOTSTRAP_CODE = (
    "import sys; sys.path[:] = sys.argv[3:]; "
    f"from {__name__} import serve_requests; serve_requests()"
)
_CLOSE_TIMEOUT_S, _SUSPENDED_TIMEOUT_S, _POLL_INTERVAL_S = 20, 3, 0.2


def _write_message(stream: IO[bytes], message: bytes) -> None:
    pickle.dump(message, stream)
    stream.flush()


class SubprocessWorker(Worker):
    """Exchanges pickled messages with a Python subprocess over its stdin and stdout."""

    def __init__(self, factory: ObjectFactory) -> None:
        self._pickled_factory = serialize_value(factory)
        self._busy = self._closed = False
        self._start_process()

    def _start_process(self) -> None:
        self._temporary_directory = tempfile.mkdtemp(prefix="playgym-")  # removed by either side
        self._process = subprocess.Popen(
            [
                sys.executable,
                "-c",
                _BOOTSTRAP_CODE,
                str(os.getpid()),
                self._temporary_directory,
                *sys.path,
            ],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,  # only the parent receives Ctrl+C
        )
        self._request_pipe = cast(IO[bytes], self._process.stdin)
        self._response_pipe = cast(IO[bytes], self._process.stdout)
        threading.Thread(target=_kill_if_suspended, args=(self._process,), daemon=True).start()
        self._send_message(self._pickled_factory)

    def _send_message(self, message: bytes) -> None:
        with suppress(OSError, ValueError):  # `receive` raises WorkerLostError
            _write_message(self._request_pipe, message)

    def send(self, request: Request[Any]) -> None:
        """Start `request`, in a new process if the previous one was lost."""
        if self._request_pipe.closed and not self._closed:
            self._start_process()
        self._busy = True
        self._send_message(serialize_value(request))

    def receive(self) -> Any:
        """Wait for the response."""
        try:
            response = pickle.load(self._response_pipe)
        except (EOFError, OSError, ValueError, pickle.UnpicklingError):
            self._stop_process()
            status = self._process.returncode
            raise WorkerLostError(
                f"A worker exited with status {status}", hint="Try workers=1."
            ) from None
        self._busy = False
        return deserialize_response(response)

    def _stop_process(self) -> None:
        if self._busy:
            self._process.terminate()
        with suppress(OSError):
            self._request_pipe.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_CLOSE_TIMEOUT_S)
        self._process.kill()
        self._process.wait()
        self._response_pipe.close()
        shutil.rmtree(self._temporary_directory, ignore_errors=True)

    def close(self) -> None:
        """Stop the process."""
        self._closed = True
        self._stop_process()


def _kill_if_suspended(worker: subprocess.Popen[bytes]) -> None:
    """Kill a worker that stays suspended. Requests can take any time, so they have no timeout."""
    stopped_polls = 0
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(worker.pid)
        while worker.returncode is None and stopped_polls < _SUSPENDED_TIMEOUT_S / _POLL_INTERVAL_S:
            time.sleep(_POLL_INTERVAL_S)
            stopped_polls = stopped_polls + 1 if process.status() == psutil.STATUS_STOPPED else 0
        worker.kill()


def _exit_with_parent(parent_pid: int) -> None:
    is_parent_alive = create_parent_check(parent_pid)
    while is_parent_alive():
        time.sleep(_POLL_INTERVAL_S)
    os.kill(os.getpid(), signal.SIGTERM)


def serve_requests() -> None:
    """Handle requests until the parent closes the pipe or dies."""
    requests, responses = (os.fdopen(os.dup(fd), mode) for fd, mode in ((0, "rb"), (1, "wb")))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # keep the env's stdout out of the response pipe
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    threading.Thread(target=_exit_with_parent, args=(int(sys.argv[1]),), daemon=True).start()
    tempfile.tempdir = sys.argv[2]
    ignore_disconnect = suppress(EOFError, BrokenPipeError, pickle.UnpicklingError)
    with ignore_disconnect, requests, responses, ExitStack() as cleanup:
        cleanup.callback(shutil.rmtree, tempfile.tempdir, ignore_errors=True)
        cleanup.callback((server := WorkerServer(pickle.load(requests))).close)
        cleanup.callback(signal.signal, signal.SIGTERM, signal.SIG_IGN)
        with suppress(Exception):  # the first request raises it again
            server.ensure_object()  # eagerly, to overlap with the parent's startup
        while True:
            _write_message(responses, server.handle_request(pickle.load(requests)))

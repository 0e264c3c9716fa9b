"""Standard input and output streams for the MCP SDK's `stdio_server`.

The SDK's default streams read on a thread that Ctrl+C cannot interrupt, accept lines of unbounded
length, and switch threads twice per response.
"""

import asyncio
import os
import sys
import threading
from collections.abc import AsyncIterator
from contextlib import ExitStack, suppress

_MAX_LINE_BYTES = 16 << 20


class StdioTransport(ExitStack):
    """The pipes to and from the host. Until closed, other output goes to standard error."""

    def __init__(self) -> None:
        super().__init__()
        self._input_fd, self._output_fd = os.dup(0), os.dup(1)
        self.callback(os.close, self._output_fd)
        self.callback(os.dup2, self._output_fd, 1)
        self.callback(os.dup2, self._input_fd, 0)
        with open(os.devnull, "rb") as null_file:  # noqa: PTH123
            os.dup2(null_file.fileno(), 0)
        os.dup2(2, 1)
        self.callback(sys.stdout.flush)
        self._lines: asyncio.Queue[bytes] = asyncio.Queue()

    def _read_lines(self, loop: asyncio.AbstractEventLoop) -> None:
        with (
            suppress(RuntimeError),  # the event loop is closed
            open(self._input_fd, "rb", closefd=False) as pipe,
        ):
            try:
                while line := pipe.readline(_MAX_LINE_BYTES):  # longer lines fail to parse
                    loop.call_soon_threadsafe(self._lines.put_nowait, line)
            finally:
                loop.call_soon_threadsafe(self._lines.put_nowait, b"")

    async def __aiter__(self) -> AsyncIterator[str]:
        threading.Thread(
            target=self._read_lines, args=[asyncio.get_running_loop()], daemon=True
        ).start()
        while line := await self._lines.get():
            yield line.decode("utf-8-sig", errors="replace")

    async def write(self, text: str) -> None:
        """Send a message. A write error counts as a disconnect."""
        data = memoryview(text.encode())
        try:
            while data:
                data = data[os.write(self._output_fd, data) :]
        except OSError:
            self._lines.put_nowait(b"")

    async def flush(self) -> None:
        """Do nothing, as `write` is unbuffered."""

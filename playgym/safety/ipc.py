"""Messages between the input process and its client: one pickle per line, with a CRC-32.

Anything else on the pipe, such as a library's output, is ignored.
"""

import os
import pickle
import re
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import IO, Any, NamedTuple
from zlib import crc32

_MAX_LINE_BYTES = 1 << 16
_LINE_PATTERN = re.compile(rb"([0-9a-f]{8}):((?:[0-9a-f]{2})+)\n")


@dataclass(frozen=True, slots=True)
class InputProcessConfig:
    """Settings of the input process.

    Attributes:
        is_live: Whether it may send input and change the focus.
        take_focus: Whether to bring the game to the foreground.
        uses_gamepad: Whether to connect a virtual gamepad.
        unattended_timeout_s: How long input is allowed after the last user input.
        stall_timeout_s: How long keys stay pressed after the last request.
        extra_anticheat_names: Programs to detect in addition to the known ones.
    """

    is_live: bool
    take_focus: bool
    uses_gamepad: bool
    unattended_timeout_s: float
    stall_timeout_s: float
    extra_anticheat_names: tuple[str, ...]


class InputStatus(NamedTuple):
    """The state that the input process returns with every response.

    Attributes:
        refusal_reason: The refusal code, or "" if input is allowed.
        held: The keys and buttons that it holds down.
        is_taken_over: Whether the user has taken over.
    """

    refusal_reason: str = "not_attached"
    held: tuple[str, ...] = ()
    is_taken_over: bool = False


def send_message(descriptor: int, message: object) -> None:
    """Write `message`, after a newline that terminates any partial line on the pipe."""
    data = pickle.dumps(message)
    os.write(descriptor, f"\n{crc32(data):08x}:{data.hex()}\n".encode())


def start_reader_thread(pipe: IO[bytes], on_message: Callable[[Any], None]) -> threading.Thread:
    """Start a thread that calls `on_message` with each valid message, and with None at EOF."""

    def read_messages() -> None:
        with pipe:
            while line := pipe.readline(_MAX_LINE_BYTES):
                if match := _LINE_PATTERN.fullmatch(line):
                    data = bytes.fromhex(match[2].decode())
                    if crc32(data) == int(match[1], 16):
                        on_message(pickle.loads(data))
        on_message(None)

    (thread := threading.Thread(target=read_messages, daemon=True)).start()
    return thread

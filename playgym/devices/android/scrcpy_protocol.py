"""The wire protocol of scrcpy `scrcpy_jar.VERSION`. All integers are big-endian."""

import struct
from collections.abc import Iterator
from typing import IO

import av
from av.codec.context import Flags

from playgym.devices.android.transport import MAX_SIDE
from playgym.errors import TargetLostError

KEY, TEXT, TOUCH, GET_CLIPBOARD, SET_CLIPBOARD, ROTATE, RESET_VIDEO = 0, 1, 2, 8, 9, 11, 17
SESSION_FLAG, CONFIG_FLAG = 1 << 63, 1 << 62
MAX_TEXT_BYTES = 300
_MAX_PACKET_BYTES = 16 << 20


def encode_key(action: int, keycode: int, repeat: int = 0, meta: int = 0) -> bytes:
    """Encode a key event. `action` is 0 for down and 1 for up."""
    return struct.pack(">BBIII", KEY, action, keycode, repeat, meta)


def encode_text(ascii_text: str) -> bytes:
    """Encode text that the server injects as key events."""
    return struct.pack(">BI", TEXT, len(ascii_text)) + ascii_text.encode("ascii")


def encode_touch(action: int, finger: int, point: tuple[int, int], size: tuple[int, int]) -> bytes:
    """Encode a touch event. The server drops it unless `size` equals the video size."""
    pressure = 0 if action == 1 else 0xFFFF
    return struct.pack(">BBqiiHHHII", TOUCH, action, finger, *point, *size, pressure, 0, 0)


def encode_set_clipboard(content: bytes, sequence: int = 0, paste: bool = False) -> bytes:
    """Encode a request that sets the clipboard to `content`."""
    return struct.pack(">BQ?I", SET_CLIPBOARD, sequence, paste, len(content)) + content


def decode_video(stream: IO[bytes]) -> Iterator[av.VideoFrame | tuple[int, int]]:
    """Yield the size of each session, and each frame as soon as its packet is read.

    Raises `TargetLostError` when the stream ends for any reason.
    """

    def read_exactly(size: int) -> bytes:
        if len(data := stream.read(size)) < size:
            raise TargetLostError("scrcpy disconnected")
        return data

    decoder = av.VideoCodecContext.create("h264", "r")
    decoder.flags |= Flags.low_delay
    decoder.thread_count = 1  # each additional thread adds one frame of latency
    decoder.options = {"max_pixels": str(MAX_SIDE**2 // 3)}
    config = b""
    try:
        if (codec := read_exactly(4)) != b"h264":
            raise TargetLostError(f"scrcpy could not start its video (code {codec.hex()})")
        while True:
            flags, size = struct.unpack(">QI", read_exactly(12))
            width = flags & 0xFFFFFFFF
            if flags & SESSION_FLAG and 0 < width <= MAX_SIDE and 0 < size <= MAX_SIDE:
                yield width, size
            elif flags & SESSION_FLAG or not 0 < size <= _MAX_PACKET_BYTES:
                raise TargetLostError("scrcpy's video stream has an invalid packet header")
            elif flags & CONFIG_FLAG:
                config = read_exactly(size)  # the decoder needs it prepended to the next packet
            else:
                yield from decoder.decode(av.Packet(config + read_exactly(size)))
                config = b""
    except (OSError, av.FFmpegError) as error:
        raise TargetLostError(f"scrcpy's video stream failed ({error})") from None

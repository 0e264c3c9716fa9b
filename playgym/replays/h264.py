"""H.264 codec for full-size frames: one packet per frame, in RGB to preserve thin lines."""

from collections.abc import Callable
from fractions import Fraction
from typing import Any

import av
import cv2
import numpy as np

from playgym.vision.frame import Pixels

_KEYFRAME_INTERVAL = 60
_MAX_PIXELS = 8192 * 8192
_LOSSY_OPTIONS = {"preset": "superfast", "crf": "20"}
_LOSSLESS_OPTIONS = {"preset": "ultrafast", "qp": "0"}


class FrameEncoder:
    """Encodes one episode's frames, which may change size."""

    def __init__(self, *, lossless: bool) -> None:
        options = _LOSSLESS_OPTIONS if lossless else _LOSSY_OPTIONS
        self._options: dict[str, Any] = {"tune": "zerolatency", **options}
        self._codec: av.VideoCodecContext | None = None

    def encode_frame(self, rgb: Pixels) -> tuple[bool, bytes]:
        """Return `(is_keyframe, packet)` for `rgb`."""
        height, width = rgb.shape[:2]
        codec = self._codec
        if codec is None or (codec.width, codec.height) != (width, height):
            codec = av.CodecContext.create("libx264rgb", "w")
            codec.width, codec.height, codec.pix_fmt = width, height, "rgb24"
            codec.framerate, codec.time_base = Fraction(30), Fraction(1, 30)
            codec.gop_size, codec.thread_count, codec.options = _KEYFRAME_INTERVAL, 1, self._options
            self._codec = codec
        (packet,) = codec.encode(av.VideoFrame.from_numpy_buffer(rgb, "rgb24"))
        return packet.is_keyframe, bytes(packet)


class FrameDecoder:
    """Random-access decoder. It starts at the preceding keyframe or the last decoded frame.

    Args:
        read_row: Returns the result of `FrameEncoder.encode_frame` for an index, or None.
    """

    def __init__(self, read_row: Callable[[int], Any]) -> None:
        self._read_row, self._last_index = read_row, -1
        self._codec = av.CodecContext.create("h264", "r")
        self._codec.thread_count, self._codec.options = 1, {"max_pixels": str(_MAX_PIXELS)}

    def decode_frame(self, index: int) -> Pixels | None:
        """Return frame `index`, or None if the step has none. Raise `ValueError` if malformed."""
        if self._read_row(index) is None:
            return None
        last_index, self._last_index, packets = self._last_index, -1, []
        for row_index in range(index, last_index if last_index < index else -1, -1):
            if (row := self._read_row(row_index)) is not None:
                packets.append(av.Packet(memoryview(row[1])))
                if row[0]:
                    break
                if len(packets) > _KEYFRAME_INTERVAL:
                    raise ValueError(f"no keyframe within {_KEYFRAME_INTERVAL} frames")
        try:
            for packet in reversed(packets):
                (frame,) = self._codec.decode(packet)
        except av.FFmpegError as error:
            raise ValueError(error.strerror) from None
        if frame.format.name != "gbrp":
            raise ValueError(f"pixel format must be gbrp, got {frame.format.name}")
        self._last_index = index
        green, blue, red = (
            np.asarray(plane, np.uint8).reshape(plane.height, -1)[:, : plane.width]
            for plane in frame.planes
        )
        return np.asarray(cv2.merge([red, green, blue]), np.uint8)

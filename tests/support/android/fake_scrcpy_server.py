"""A fake scrcpy server for the practice device.

It shares no code with the client. Like the real server, it drops touches for another video size
and characters without a key code, and does not release fingers on exit.
"""

import struct
import threading
import time
from fractions import Fraction
from typing import Any

import av
import cv2

from playgym.devices.android.practice.device import PracticeDevice
from playgym.vision.frame import Pixels, resize_area
from tests.support.android.fake_adbd import AdbStream

_MICROSECONDS_PER_SECOND = 1_000_000
# The NAL units that can follow the parameter sets in a key frame.
_SLICE_START_CODES = (b"\0\0\1\x06", b"\0\0\1\x65")


def create_encoder(size: tuple[int, int], fps: int) -> av.VideoCodecContext:
    """Return an H.264 encoder that, like a phone's, buffers no frames."""
    codec = av.VideoCodecContext.create("libx264", "w")
    codec.width, codec.height = size
    codec.pix_fmt, codec.time_base = "yuv420p", Fraction(1, _MICROSECONDS_PER_SECOND)
    codec.framerate, codec.gop_size, codec.thread_count = Fraction(fps), fps * 10, 1
    codec.options = {"preset": "ultrafast", "tune": "zerolatency"}
    return codec


def encode_packets(codec: av.VideoCodecContext, rgb: Pixels, time_us: int) -> bytes:
    """Encode an RGB image as scrcpy video packets."""
    planes: Any = cv2.cvtColor(
        resize_area(rgb, (codec.width, codec.height)), cv2.COLOR_RGB2YUV_I420
    )
    frame = av.VideoFrame.from_ndarray(planes, format="yuv420p")
    frame.pts = time_us
    (packet,) = codec.encode(frame)
    data, config = bytes(packet), b""
    if packet.is_keyframe:
        split = min(data.index(start) for start in _SLICE_START_CODES if start in data)
        config, data = struct.pack(">QI", 1 << 62, split) + data[:split], data[split:]
    return config + struct.pack(">QI", packet.is_keyframe << 61 | time_us, len(data)) + data


class FakeScrcpyServer:
    """One server instance. `process` is its stdout stream; it exits when that closes."""

    version = "4.1"

    def __init__(
        self,
        device: PracticeDevice,
        lock: threading.RLock,
        options: dict[str, str],
        process: AdbStream,
    ) -> None:
        self._device, self._lock, self._options = device, lock, options
        self._process = process
        self._video: AdbStream | None = None
        self._size = (0, 0)
        self._session_rotation = -1  # the rotation when the video session started
        self._connected = threading.Event()
        self.ended = threading.Event()

    def accept_socket(self, stream: AdbStream) -> None:
        """Serve the first connection as the video socket and the second as the control socket."""
        is_video, self._video = self._video is None, self._video or stream
        try:
            (self._stream_video if is_video else self._handle_control_messages)(stream)
        finally:
            self.ended.set()

    def _has_ended(self) -> bool:
        return self.ended.is_set() or self._process.ended.is_set()

    def _stream_video(self, stream: AdbStream) -> None:
        stream.write(b"\0")
        while not (self._connected.wait(0.1) or self._has_ended()):
            pass
        stream.write(b"Practice".ljust(64, b"\0") + b"h264")
        fps, start_s = int(self._options["max_fps"]), time.monotonic()
        previous_image = None
        while not self._has_ended():
            with self._lock:
                image = self._device.render_screen()
                has_rotated = self._device.rotation != self._session_rotation
                if has_rotated:
                    self._session_rotation, size = self._device.rotation, self._device.size
                    scale = min(int(self._options["max_size"]) / max(size), 1)
                    self._size = (round(size[0] * scale / 8) * 8, round(size[1] * scale / 8) * 8)
            if has_rotated:
                codec = create_encoder(self._size, fps)
                stream.write(struct.pack(">III", 1 << 31, *self._size))
            if has_rotated or image is not previous_image:
                time_us = int((time.monotonic() - start_s) * _MICROSECONDS_PER_SECOND)
                stream.write(encode_packets(codec, image, time_us))
            previous_image = image
            time.sleep(1 / fps - (time.monotonic() - start_s) % (1 / fps))

    def _handle_control_messages(self, stream: AdbStream) -> None:
        def read_fields(layout: str) -> tuple[Any, ...]:
            return struct.unpack(layout, stream.read(struct.calcsize(layout)))

        self._connected.set()
        device = self._device
        layouts = {0: ">BIII", 1: ">I", 2: ">BqiiHHHII", 8: ">B", 9: ">QBI", 11: "", 17: ""}
        while (kind := stream.read(1)[0]) in layouts and not self._has_ended():
            fields = read_fields(layouts[kind])
            text = stream.read(fields[-1]).decode() if kind in (1, 9) else ""
            with self._lock:
                if kind == 0 and fields[0] == 0:
                    device.handle_key(fields[1])
                elif kind == 1:
                    device.handle_text(text.encode("ascii", "ignore").decode())
                elif kind == 2 and fields[4:6] == self._size:
                    x, y = (fields[2 + i] * device.size[i] // self._size[i] for i in (0, 1))
                    device.handle_touch(fields[0], fields[1], x, y)
                elif kind == 8 and (content := device.clipboard.encode()):
                    stream.write(struct.pack(">BI", 0, len(content)) + content)
                elif kind == 9 and not device.settings.get("practice/clipboard_locked"):
                    device.clipboard = text
                elif kind == 11:
                    device.set_rotation(1 - device.rotation % 2)
                elif kind == 17:
                    self._session_rotation = -1

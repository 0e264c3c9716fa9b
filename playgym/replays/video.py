"""Write frames as an H.264 video."""

from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np

from playgym.errors import OutputError
from playgym.vision.frame import Pixels

# A third of the encoding time of "veryfast" at equal quality, for up to twice the file size.
_OPTIONS = {"preset": "ultrafast", "crf": "26", "x264-params": "deblock=1"}


class VideoWriter:
    """Writes an MP4 file frame by frame. The file is created with the first frame.

    `frame_bytes` limits the bitrate, as the average size of a frame.
    """

    def __init__(self, path: Path, fps: float, frame_bytes: int | None = None) -> None:
        if not path.parent.is_dir():  # fail before the episode is played
            raise OutputError(
                f"Cannot write {path}: no such directory", hint="Choose another path."
            )
        self._path, self._frame_index = path, -1
        self._rate = Fraction(fps).limit_denominator(1000)
        self._options = dict(_OPTIONS)
        if frame_bytes:
            bitrate = str(min(max(int(8 * frame_bytes * fps), 1000), 10**9))
            self._options |= {"maxrate": bitrate, "bufsize": bitrate}
        self._stream: av.VideoStream | None = None

    @contextmanager
    def _convert_write_errors(self) -> Iterator[None]:
        try:
            yield
        except (OSError, av.FFmpegError) as error:
            message = f"Cannot write {self._path}: {error.strerror}"
            raise OutputError(message, hint="Choose another path.") from None

    def add_frame(self, rgb: Pixels, index: int | None = None) -> None:
        """Append a frame. If `index` skips frames, the previous frame is displayed until then."""
        height, width = (side - side % 2 for side in rgb.shape[:2])  # 4:2:0 needs even sides
        planes = np.asarray(cv2.cvtColor(rgb[:height, :width], cv2.COLOR_RGB2YUV_I420), np.uint8)
        frame = av.VideoFrame.from_numpy_buffer(planes, "yuv420p")
        frame.pts = self._frame_index = self._frame_index + 1 if index is None else index
        with self._convert_write_errors():
            if self._stream is None:
                # FFmpeg never parses an absolute path as a network URL.
                self._file = av.open(str(self._path.absolute()), "w", format="mp4")
                self._stream = self._file.add_stream("libx264", self._rate, self._options)
                codec = self._stream.codec_context
                codec.width, codec.height = width, height
                codec.thread_type = "FRAME"  # encode in parallel with the game
                self._file.start_encoding()
            self._file.mux(self._stream.encode(frame))

    def close(self) -> None:
        """Flush the encoder and close the file."""
        stream, self._stream = self._stream, None
        if stream is not None:
            with self._convert_write_errors(), self._file:
                self._file.mux(stream.encode())

"""The low-latency transport: the scrcpy server streams H.264 and injects input events."""

import secrets
import socket
import struct
import threading
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from playgym.devices.android import scrcpy_protocol as protocol
from playgym.devices.android import system_queries
from playgym.devices.android.adb import AdbChannel, AdbConnection
from playgym.devices.android.adb_transport import INPUT_DENIED_HINT, INPUT_DENIED_MESSAGE
from playgym.devices.android.connection import COMMAND_TIMEOUT_S, RESPONSE_TIMEOUT_S, CommandError
from playgym.devices.android.keycodes import KEYCODES
from playgym.devices.android.scrcpy_jar import VERSION
from playgym.devices.android.transport import DOWN, UP, Point, Screenshot, Transport, to_pixel
from playgym.errors import PlaygymError, RefusedError, TargetLostError, UnsupportedError
from playgym.vision.frame import Frame

_HEARTBEAT_INTERVAL_S = 2.0
_FIRST_FRAME_TIMEOUT_S = 1.0
_PASTE_DELAY_S = 0.2  # the app reads the clipboard asynchronously after the paste key


class ScrcpyTransport(Transport):
    """Decodes the scrcpy video stream in a thread and keeps the latest frame.

    The server does not acknowledge input, and a static screen produces no frames, so a hung server
    is indistinguishable from an idle one. A video reset serves as the heartbeat: the new session
    proves that the server is alive and has processed all earlier input.

    Args:
        connection: The device connection.
        jar: The scrcpy server file, with its checksum already verified.
        max_size: The maximum length of a frame's longer side, in pixels.
        fps: The maximum frame rate.
        power_on: Whether to turn the screen on.
    """

    name = "scrcpy"

    def __init__(
        self, connection: AdbConnection, jar: Path, *, max_size: int, fps: int, power_on: bool
    ) -> None:
        super().__init__(connection)
        self._condition = threading.Condition()  # also guards `fingers`
        self._latest_frame: tuple[av.VideoFrame, float] | None = None
        self._cached_screenshot: tuple[av.VideoFrame, Screenshot] | None = None
        self._reformatter = VideoReformatter()
        self._rotation: int | None = None
        self._device_size: tuple[int, int] | None = None
        self._used_fingers: set[int] = set()
        self._session_count, self._last_received_s, self._last_request_s = 0, 0.0, 0.0
        self._has_unconfirmed_input = self._has_frame = False
        self._error_message = self._server_output = ""

        scid = f"{secrets.randbits(31):08x}"
        remote_path = f"/data/local/tmp/playgym-{scid}.jar"  # the server deletes it
        connection.run_adb("push", str(jar), remote_path)
        with ExitStack() as stack:
            self._server = connection.open_stream(
                f"CLASSPATH={remote_path} app_process / com.genymobile.scrcpy.Server {VERSION} "
                f"scid={scid} tunnel_forward=true audio=false clipboard_autosync=false "
                f"log_level=warn max_size={max_size} max_fps={fps} power_on={str(power_on).lower()}"
            )
            stack.callback(self._server.close)
            try:
                self._video = stack.enter_context(closing(self._open_channel(connection, scid)))
                self._video.read_exactly(1)
                self._control = stack.enter_context(closing(self._open_channel(connection, scid)))
                self._video.read_exactly(64)  # the device's name, sent once both are connected
                self._video.socket.settimeout(None)
                self._decoder_thread = threading.Thread(target=self._decode_video, daemon=True)
                self._decoder_thread.start()
                stack.callback(self._stop_decoding)
                with self._condition:
                    self._condition.wait_for(
                        lambda: self._latest_frame or self._error_message, COMMAND_TIMEOUT_S
                    )
                self.capture_frame()
            except TargetLostError as error:
                with suppress(TargetLostError):
                    self._read_server_output()
                connection.run(f"rm -f {remote_path}")  # raises if the device itself is lost
                cause = self._server_output.strip()[:400] or error
                raise CommandError(
                    f"scrcpy did not start ({cause})", hint='Use transport="adb".'
                ) from None
            self._cleanup = stack.pop_all()

    def _open_channel(self, connection: AdbConnection, scid: str) -> AdbChannel:
        deadline = connection.get_time() + COMMAND_TIMEOUT_S
        while True:
            try:
                return connection.open_service(f"localabstract:scrcpy_{scid}")
            except TargetLostError as error:
                self._read_server_output(0.03)
                if "not available" not in str(error) or connection.get_time() > deadline:
                    raise

    def _read_server_output(self, timeout_s: float = 0.0) -> None:
        """Append the server's new stdout to `_server_output`."""
        if output := self._server.poll(timeout_s):
            self._server_output = (self._server_output + output.decode(errors="replace"))[-4000:]

    def _decode_video(self) -> None:
        try:
            with self._video.socket.makefile("rb") as stream:
                for item in protocol.decode_video(stream):
                    with self._condition:
                        self._last_received_s = self.connection.get_time()
                        if isinstance(item, tuple):
                            self._begin_session(item)
                        else:
                            self._latest_frame = item, self._last_received_s
                            self._has_frame = True
                        self._condition.notify_all()
        except TargetLostError as error:
            with self._condition:
                self._error_message = f"{self.connection.serial}: {error}"
                self._condition.notify_all()

    def _begin_session(self, size: tuple[int, int]) -> None:
        self._session_count, self._has_frame = self._session_count + 1, False
        self._rotation = self._device_size = None
        if size != self.size:  # the server dropped events for the old size, including UP events
            self.size = size
            for finger in self._used_fingers:
                self._control.send(protocol.encode_touch(UP, finger, (0, 0), size))
            self._used_fingers.clear()
            self.fingers.clear()

    def _stop_decoding(self) -> None:
        with suppress(OSError):
            self._video.socket.shutdown(socket.SHUT_RDWR)
        self._decoder_thread.join()

    def _check_server(self) -> None:
        if self._error_message:
            raise TargetLostError(self._error_message)
        self._read_server_output()
        if "INJECT_EVENTS" in self._server_output:
            raise RefusedError(INPUT_DENIED_MESSAGE, hint=INPUT_DENIED_HINT)
        if self._last_request_s > self._last_received_s:
            if self.connection.get_time() > self._last_request_s + RESPONSE_TIMEOUT_S:
                raise self._create_timeout_error()
        elif self.connection.get_time() > self._last_received_s + _HEARTBEAT_INTERVAL_S:
            self._request_video_reset()

    def _create_timeout_error(self) -> TargetLostError:
        return TargetLostError(
            self._error_message or f"scrcpy on {self.connection.serial} stopped responding"
        )

    def _request_video_reset(self) -> None:
        self._last_request_s = self.connection.get_time()
        self._control.send(bytes([protocol.RESET_VIDEO]))

    def _restart_video(self) -> None:
        with self._condition:
            previous_count = self._session_count
            self._request_video_reset()
            self._condition.wait_for(
                lambda: self._session_count > previous_count or self._error_message,
                RESPONSE_TIMEOUT_S,
            )
            if self._session_count == previous_count:
                raise self._create_timeout_error()
            self._has_unconfirmed_input = False

    def _send_input(self, messages: bytes) -> None:
        self._has_unconfirmed_input = True
        self._control.send(messages)

    def _confirm_input(self) -> None:
        if self._has_unconfirmed_input:
            self._restart_video()

    def check_alive(self) -> None:
        """Send a heartbeat unless data arrived recently, and raise if it times out."""
        if self.connection.get_time() > self._last_received_s + _HEARTBEAT_INTERVAL_S:
            self._restart_video()

    def capture_frame(self) -> Screenshot:
        """Return the latest frame."""
        self._check_server()
        with self._condition:
            if not self._latest_frame:
                raise TargetLostError("scrcpy sent no frame")
            frame, timestamp_s = self._latest_frame
            if self._cached_screenshot and self._cached_screenshot[0] is frame:
                return self._cached_screenshot[1]
            if (rotation := self._rotation) is None:
                rotation = self._rotation = system_queries.get_rotation(self.connection)
        rgb = self._reformatter.reformat(frame, format="rgb24", threads=1).to_ndarray()
        self._cached_screenshot = (
            frame,
            Screenshot(Frame(np.asarray(rgb, np.uint8)), rotation, timestamp_s),
        )
        return self._cached_screenshot[1]

    def wait_for_fresh_frame(self) -> None:
        """Wait for a frame captured after this call. A screen that is off may send none."""
        self._restart_video()
        with self._condition:
            self._condition.wait_for(lambda: self._has_frame, _FIRST_FRAME_TIMEOUT_S)

    def get_screen_size(self) -> tuple[int, int]:
        """Return the screen size in device pixels, cached for the current video session."""
        self._check_server()
        with self._condition:
            self._device_size = self._device_size or super().get_screen_size()
            return self._device_size

    def set_fingers(self, fingers: Mapping[int, Point]) -> None:
        """Set the pressed fingers and their positions, releasing all others."""
        if fingers:
            self._check_server()
        with self._condition:
            super().set_fingers(fingers)

    def _send_touch(self, action: int, finger: int, point: Point) -> None:
        self._used_fingers.add(finger)
        self._send_input(
            protocol.encode_touch(action, finger, to_pixel(point, self.size), self.size)
        )

    def send_tap(self, point: Point) -> None:
        """Send the DOWN and UP events in a single write, so that the tap is atomic."""
        self._check_server()
        with self._condition:
            self._used_fingers.add(0)
            position = to_pixel(point, self.size), self.size
            self._send_input(
                protocol.encode_touch(DOWN, 0, *position) + protocol.encode_touch(UP, 0, *position)
            )

    def press_keys(self, keycodes: Sequence[int]) -> None:
        """Press and release each key."""
        self._check_server()
        self._send_input(
            b"".join(protocol.encode_key(a, code) for code in keycodes for a in (DOWN, UP))
        )

    def type_text(self, text: str) -> None:
        """Type printable ASCII as key events. Paste other text, which key events would drop."""
        self._check_server()
        if text.isascii() and text.isprintable():
            for start in range(0, len(text), protocol.MAX_TEXT_BYTES):
                self._send_input(
                    protocol.encode_text(text[start : start + protocol.MAX_TEXT_BYTES])
                )
            return
        if self.connection.api_level < 24:
            raise UnsupportedError(
                "Only ASCII can be typed before Android 7", hint="Remove other characters."
            )
        # Read the clipboard back: the server acknowledges a failure too, and pastes stale text.
        content = text.encode()
        self._control.send(
            protocol.encode_set_clipboard(content) + bytes([protocol.GET_CLIPBOARD, 0])
        )
        expected, reply = struct.pack(">BI", 0, len(content)) + content, b""
        deadline = self.connection.get_time() + RESPONSE_TIMEOUT_S
        while reply != expected:
            if (remaining_s := deadline - self.connection.get_time()) < 0:
                self._restart_video()  # raises TargetLostError if the cause is a lost device
                raise RefusedError(
                    "The device's clipboard rejected the text", hint="Unlock the device."
                )
            reply = (reply + self._control.poll(remaining_s))[-len(expected) :]
        self.press_keys([KEYCODES["paste"]])
        self.connection.sleep(_PASTE_DELAY_S)

    def rotate_screen(self) -> None:
        """Toggle between portrait and landscape."""
        self._check_server()
        with self._condition:
            previous_size = self.size
            self._control.send(bytes([protocol.ROTATE]))
            if not self._condition.wait_for(lambda: self.size != previous_size, RESPONSE_TIMEOUT_S):
                raise RefusedError(
                    "The screen did not rotate", hint="Open an app that allows rotation."
                )

    def close(self, is_lost: bool = False) -> None:
        """Release all fingers, and wait for the server to process its input before closing."""
        with self._cleanup:
            with suppress(PlaygymError):
                self.set_fingers({})  # even if lost, in case a hung server resumes
            super().close(is_lost)

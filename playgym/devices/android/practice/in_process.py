"""The in-process practice device, on a virtual clock that only `sleep` advances."""

from collections.abc import Sequence

from playgym.devices.android.connection import COMMAND_TIMEOUT_S, DeviceConnection
from playgym.devices.android.practice import shell
from playgym.devices.android.practice.device import PracticeDevice
from playgym.devices.android.runtime import ProgressCallback, Runtime
from playgym.devices.android.transport import Point, Screenshot, Transport, to_pixel
from playgym.errors import UnsupportedError
from playgym.vision.frame import Frame


class _LogStream:
    def __init__(self, device: PracticeDevice, command: str) -> None:
        self._device, self._output = device, bytearray()
        self._listener = shell.create_log_listener(command, self._output.extend)
        device.log_listeners.append(self._listener)

    def poll(self, timeout_s: float = 0.0) -> bytes:
        output = bytes(self._output)
        self._output.clear()
        return output

    def send(self, data: bytes) -> None:
        pass  # logcat ignores stdin

    def close(self) -> None:
        self._device.log_listeners.remove(self._listener)


class PracticeConnection(DeviceConnection):
    """A connection to its own in-process `PracticeDevice`."""

    serial = "practice"

    def __init__(self) -> None:
        self._now_s = 0.0
        self.device = PracticeDevice(self.get_time)

    def reset(self, seed: int) -> None:
        """Reset the clock, and reset the device with `seed`."""
        self._now_s = 0.0
        self.device.reset(seed)

    def get_time(self) -> float:
        """Return the virtual time since the last reset."""
        return self._now_s

    def sleep(self, seconds: float) -> None:
        """Advance the virtual clock by `seconds`."""
        self._now_s += max(seconds, 0.0)

    def read_bytes(self, command: str, timeout_s: float = COMMAND_TIMEOUT_S) -> bytes:
        """Run a shell command and return its output."""
        return shell.run_command_line(self.device, command)[0]

    def open_stream(self, command: str) -> _LogStream:
        """Start logcat."""
        return _LogStream(self.device, command)

    def run_adb(self, *arguments: str, timeout_s: float = COMMAND_TIMEOUT_S) -> str:
        """Raise `UnsupportedError`, since there is no adb server."""
        raise UnsupportedError(
            f"The practice device does not support `adb {arguments[0]}`", hint="Use a real device."
        )


class PracticeTransport(Transport):
    """A transport that calls the in-process device directly."""

    name = "practice"

    def __init__(self, connection: PracticeConnection) -> None:
        super().__init__(connection)
        self._device = connection.device

    def capture_frame(self) -> Screenshot:
        """Render and return the current screen."""
        self.size = self._device.size
        return Screenshot(
            Frame(self._device.render_screen()), self._device.rotation, self.connection.get_time()
        )

    def _set_watchdog(self, armed: bool) -> None:
        pass  # the device cannot outlive this process

    def _send_touch(self, action: int, finger: int, point: Point) -> None:
        self._device.handle_touch(action, finger, *to_pixel(point, self._device.size))

    def press_keys(self, keycodes: Sequence[int]) -> None:
        """Press and release each key."""
        for code in keycodes:
            self._device.handle_key(code)

    def type_text(self, text: str) -> None:
        """Send `text` to the foreground app."""
        self._device.handle_text(text)

    def rotate_screen(self) -> None:
        """Toggle between portrait and landscape."""
        self._device.set_rotation(1 - self._device.rotation % 2)


class PracticeRuntime(Runtime):
    """The runtime of the in-process practice device."""

    kind = name = "practice"
    is_managed = True

    def start(self, on_progress: ProgressCallback) -> PracticeConnection:
        """Create a practice device and return its connection."""
        return PracticeConnection()

"""The practice device's state: screen, input and log."""

import math
import random
from collections import deque
from collections.abc import Callable
from xml.etree import ElementTree

from playgym.devices.android.keycodes import KEYCODES
from playgym.devices.android.practice.apps import APPS, App, HomeApp, Size
from playgym.devices.android.transport import DOWN, UP
from playgym.vision.frame import Pixels

DEFAULT_SIZE = (720, 1280)
_TOUCH_SLOP_PX = 24
_LONG_PRESS_S = 0.5


class PracticeDevice:
    """A simulated device whose state is fully inspectable. Not thread-safe.

    Attributes:
        input_events: The most recent gestures and keys, such as ("tap", x, y).
        fingers: (start position, start time, current position) of each pressed finger.
        log_listeners: Callbacks that receive the tag and message of each log line.
    """

    def __init__(self, clock: Callable[[], float], natural_size: Size = DEFAULT_SIZE) -> None:
        self.clock, self.natural_size = clock, natural_size
        self.log_listeners: list[Callable[[str, str], None]] = []
        self.properties = {
            "ro.product.model": "Practice",
            "ro.build.version.release": "14",
            "ro.build.version.sdk": "34",
            "ro.serialno": "practice",
            "sys.boot_completed": "1",
            "init.svc.bootanim": "stopped",
        }
        self.installed_packages = set(APPS)
        self.files: dict[str, bytes] = {}
        self.settings: dict[str, str] = {}
        self.reset(0)

    def reset(self, seed: int) -> None:
        """Stop all apps and reset the rotation. Packages, files and settings persist."""
        self.random = random.Random(seed)
        self.rotation, self.clipboard = 0, ""
        self.input_events: deque[tuple[object, ...]] = deque(maxlen=200)
        self.fingers: dict[int, tuple[tuple[int, int], float, tuple[int, int]]] = {}
        self.running_apps: dict[str, App] = {}
        self.launch_app(HomeApp.package)

    @property
    def size(self) -> tuple[int, int]:
        """The screen size in the current rotation."""
        return self.natural_size[::-1] if self.rotation % 2 else self.natural_size

    @property
    def app(self) -> App:
        """The foreground app, advanced to the current time."""
        self._app.update_state()
        return self._app

    def _invalidate_screen(self) -> App:
        self._cached_image: Pixels | None = None
        return self.app

    def write_log(self, tag: str, message: str) -> None:
        """Write to logcat."""
        for listener in self.log_listeners:
            listener(tag, message)

    def launch_app(self, package: str) -> None:
        """Bring `package` to the foreground."""
        self._app: App = self.running_apps.get(package) or APPS[package](self)
        self.running_apps[package] = self._invalidate_screen()

    def stop_app(self, package: str) -> None:
        """Force-stop `package`."""
        if self.running_apps.pop(package, None) is self._app:
            self.launch_app(HomeApp.package)

    def set_rotation(self, rotation: int) -> None:
        """Set the rotation, in quarter turns."""
        self.rotation = rotation % 4
        self._invalidate_screen()

    def handle_touch(self, action: int, finger: int, x: int, y: int) -> None:
        """Handle one DOWN, UP or MOVE event."""
        if action == DOWN:
            self.fingers[finger] = (x, y), self.clock(), (x, y)
        elif action != UP and finger in self.fingers:
            self.fingers[finger] = (*self.fingers[finger][:2], (x, y))
        elif finger in self.fingers:
            start, pressed_s, _ = self.fingers.pop(finger)
            self.handle_gesture(start, (x, y), self.clock() - pressed_s)

    def handle_gesture(
        self, start: tuple[int, int], end: tuple[int, int], duration_s: float
    ) -> None:
        """Handle a completed touch as a swipe, long press or tap."""
        if math.dist(start, end) > _TOUCH_SLOP_PX:
            self.input_events.append(("swipe", *start, *end))
            self._invalidate_screen().handle_scroll(start[1] - end[1])
        elif duration_s >= _LONG_PRESS_S:
            self.input_events.append(("long_press", *start))
        else:
            self.input_events.append(("tap", *start))
            self._invalidate_screen().handle_tap(*start)

    def handle_key(self, code: int) -> None:
        """Handle a key press."""
        self.input_events.append(("key", code))
        if code == KEYCODES["home"]:
            self.launch_app(HomeApp.package)
        elif code == KEYCODES["back"]:
            self.stop_app(self._app.package)
        elif code == KEYCODES["paste"]:
            self.handle_text(self.clipboard)
        else:
            self._invalidate_screen().handle_key(code)

    def handle_text(self, text: str) -> None:
        """Send typed text to the foreground app."""
        self._invalidate_screen().handle_text(text)

    def render_screen(self) -> Pixels:
        """Return the screen image. The same array is returned until the screen changes."""
        app = self.app
        frame_time_s = self.clock() if app.is_animating else None
        if self._cached_image is None or frame_time_s != self._drawn_s:
            self._cached_image = app.draw_screen()
        self._drawn_s: float | None = frame_time_s
        return self._cached_image

    def dump_hierarchy(self) -> bytes:
        """Return the UI tree in uiautomator's XML format."""
        app, (width, height) = self.app, self.size
        root = ElementTree.Element("hierarchy", rotation=str(self.rotation))
        page = {"class": "android.widget.ScrollView", "package": app.package, "scrollable": "true"}
        parent = ElementTree.SubElement(root, "node", page, bounds=f"[0,0][{width},{height}]")
        for widget in app.build_widgets():
            flags = {
                "clickable": widget.on_tap is not None,
                "checkable": widget.checked is not None,
                "checked": bool(widget.checked),
                "focused": widget.focused,
                "password": widget.password,
                "enabled": True,
            }
            attributes = {
                "text": widget.text,
                "resource-id": widget.id and f"{app.package}:id/{widget.id}",
                "class": f"android.widget.{widget.kind}",
                "package": app.package,
                "bounds": "[{},{}][{},{}]".format(*widget.box),
                **{name: str(value).lower() for name, value in flags.items()},
            }
            ElementTree.SubElement(parent, "node", attributes)
        return bytes(ElementTree.tostring(root, "UTF-8", xml_declaration=True))

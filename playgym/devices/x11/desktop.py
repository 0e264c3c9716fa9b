"""The user's X11 desktop."""

import os
import threading
from collections.abc import Callable
from contextlib import suppress

from Xlib import X, error
from Xlib.display import Display
from Xlib.protocol.event import ClientMessage
from Xlib.xobject.drawable import Window

from playgym.devices.desktop.protocols import InputEvent, WindowInfo
from playgym.devices.x11.desktop_window import X11Window, convert_display_errors, get_window_pid
from playgym.devices.x11.inputs import XTestSender, iter_raw_events
from playgym.devices.x11.text_property import decode_text_property
from playgym.devices.x11.xvfb import DISPLAY_ERRORS
from playgym.diagnosis import Check
from playgym.errors import TargetNotFoundError, UnsupportedError

_REQUIRED_EXTENSIONS = ("XTEST", "XInputExtension", "X-Resource", "DAMAGE", "MIT-SCREEN-SAVER")
_SOURCE_PAGER = 2  # window managers obey these requests, and may ignore an application's


class X11Desktop:
    """The `Desktop` that `DISPLAY` names."""

    @convert_display_errors
    def __init__(self) -> None:
        try:
            self._display = display = Display()
        except (error.DisplayError, OSError, OverflowError, *DISPLAY_ERRORS):
            raise TargetNotFoundError(
                f"No X display is reachable at DISPLAY={os.environ.get('DISPLAY', '')!r}",
                hint="Run this from the desktop that shows the game.",
            ) from None
        if missing := [name for name in _REQUIRED_EXTENSIONS if not display.has_extension(name)]:
            self.close()
            raise UnsupportedError(
                f"The X server lacks the extensions {', '.join(missing)}", hint="Enable them."
            )
        display.set_error_handler(lambda *_: None)  # a window can close at any time
        self.name = ":" + display.get_display_name().rpartition(":")[2].partition(".")[0]
        self._root = display.screen().root
        self._input = XTestSender(display)

    def _get_property(self, window: Window, name: str) -> bytes | list[int]:
        reply = window.get_full_property(self._display.get_atom(name), X.AnyPropertyType)
        return reply.value if reply else b""

    @convert_display_errors
    def list_windows(self) -> list[WindowInfo]:
        """Return the window manager's windows or, without one, the mapped windows."""
        managed = self._get_property(self._root, "_NET_CLIENT_LIST")
        windows = []
        for handle in managed or [child.id for child in self._root.query_tree().children]:
            window = self._display.create_resource_object("window", handle)
            with suppress(error.XError):
                attributes, geometry = window.get_attributes(), window.get_geometry()
                hidden = attributes.map_state != X.IsViewable
                if not managed and (hidden or attributes.override_redirect):
                    continue
                title = self._get_property(window, "_NET_WM_NAME") or self._get_property(
                    window, "WM_NAME"
                )
                pid, size = get_window_pid(self._display, handle), (geometry.width, geometry.height)
                text = decode_text_property(bytes(title))
                windows.append(WindowInfo(handle, pid, text, size, hidden))
        return windows

    @convert_display_errors
    def open_window(self, handle: int) -> X11Window:
        """Return the `Window` for `handle`."""
        return X11Window(self._display, handle)

    @convert_display_errors
    def get_foreground_window(self) -> int:
        """Return the handle of the foreground window, or 0."""
        if active := self._get_property(self._root, "_NET_ACTIVE_WINDOW"):
            return active[0]
        return int(getattr(self._display.get_input_focus().focus, "id", 0))

    @convert_display_errors
    def activate_window(self, handle: int) -> None:
        """Request that window `handle` is restored and brought to the foreground."""
        window = self._display.create_resource_object("window", handle)
        if self._get_property(self._root, "_NET_CLIENT_LIST"):
            request = ClientMessage(
                window=window,
                client_type=self._display.get_atom("_NET_ACTIVE_WINDOW"),
                data=(32, [_SOURCE_PAGER, X.CurrentTime, 0, 0, 0]),
            )
            self._root.send_event(request, X.SubstructureRedirectMask | X.SubstructureNotifyMask)
        else:
            window.configure(stack_mode=X.Above)
            window.set_input_focus(X.RevertToPointerRoot, X.CurrentTime)
        self._display.sync()

    @convert_display_errors
    def get_pointer_position(self) -> tuple[int, int]:
        """Return the pointer's position."""
        pointer = self._root.query_pointer()
        return pointer.root_x, pointer.root_y

    @convert_display_errors
    def send_key(self, name: str, *, down: bool) -> None:
        """Press or release a key or mouse button."""
        self._input.send_key(name, down=down)
        self._display.get_input_focus()  # the cheapest round trip

    @convert_display_errors
    def move_pointer(self, position: tuple[int, int], *, relative: bool) -> None:
        """Move the pointer."""
        self._input.move_pointer(position, relative=relative)
        self._display.get_input_focus()

    @convert_display_errors
    def get_pressed_keys(self, names: frozenset[str]) -> set[str]:
        """Return the keys and buttons in `names` that are pressed."""
        return self._input.get_pressed_keys(names)

    @convert_display_errors
    def get_idle_time_s(self) -> float:
        """Return the time since the last input."""
        return float(self._root.screensaver_query_info().idle / 1000)

    @convert_display_errors
    def start_input_listener(self, on_event: Callable[[InputEvent | None], None]) -> None:
        """Start a thread that calls `on_event` with each event, and with None if it fails."""
        events = iter_raw_events(Display())

        def forward_events() -> None:
            try:
                for event in events:
                    on_event(event)
            finally:
                on_event(None)

        threading.Thread(target=forward_events, daemon=True).start()

    @convert_display_errors
    def run_diagnostics(self) -> list[Check]:
        """Report a risk if the server is XWayland."""
        if not self._display.query_extension("XWAYLAND"):
            return [Check("desktop", "ready", f"X11 display {self.name}")]
        detail = "Wayland: only X11 windows, and input to them, can be detected"
        return [Check("desktop", "risk", detail, "Log in to an X11 session.")]

    def close(self) -> None:
        """Disconnect."""
        with suppress(*DISPLAY_ERRORS):
            self._display.close()

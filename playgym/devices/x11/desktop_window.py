"""One window on the user's X11 desktop."""

from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import numpy as np
import psutil
from Xlib import X, error
from Xlib.display import Display
from Xlib.ext import damage, res
from Xlib.protocol.event import Expose
from Xlib.xobject.drawable import Window

from playgym.devices.desktop.protocols import CaptureBackend, WindowState, has_overlap
from playgym.devices.desktop.window_capture import ScreenCapture
from playgym.devices.x11.input_method import InputMethod
from playgym.devices.x11.xvfb import DISPLAY_ERRORS
from playgym.errors import TargetLostError
from playgym.vision.frame import Box, Pixels

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
_MAX_EXTENT = 0x7FFF
_WINDOW_EVENT_MASK = (
    X.StructureNotifyMask | X.ExposureMask | X.FocusChangeMask | X.PropertyChangeMask
)


def convert_display_errors(
    function: Callable[_Arguments, _Result],
) -> Callable[_Arguments, _Result]:
    """Decorate `function` to raise `TargetLostError` when the display connection is lost."""

    @wraps(function)
    def wrapper(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        try:
            return function(*args, **kwargs)
        except DISPLAY_ERRORS:
            raise TargetLostError("The display closed") from None

    return wrapper


def get_window_pid(display: Display, handle: int) -> int:
    """Return the id of the process that owns a window, or 0 for a remote or closed window."""
    # The server knows the process even in a sandbox, and without `_NET_WM_PID`.
    with suppress(error.XError):
        client_spec = {"client": handle, "mask": res.LocalClientPIDMask}
        if ids := display.res_query_client_ids([client_spec]).ids:
            return int(ids[0].value[0])
    return 0


def _get_ancestor_ids(window: Window) -> list[int]:
    """Return the ids of `window` and its ancestors, excluding the root."""
    tree = window.query_tree()
    return [window.id, *_get_ancestor_ids(tree.parent)] if tree.parent else []


class _CompositeCapture:
    """Reads the window's off-screen pixmap, which exists under a compositor."""

    name = "GetImage"
    supports_occlusion = True

    def __init__(self, display: Display, window: Window) -> None:
        self._display, self._window = display, window

    @convert_display_errors
    def grab_pixels(self, box: Box) -> Pixels | None:
        """Return the client area, or None if the window is not redirected off screen."""
        with suppress(error.XError):
            # Only a redirected window has a pixmap, and that may be the window manager's frame.
            for handle in _get_ancestor_ids(self._window):
                ancestor: Any = self._display.create_resource_object("window", handle)
                pixmap = ancestor.composite_name_window_pixmap()
                try:
                    origin = ancestor.translate_coords(self._window, 0, 0)
                    image = pixmap.get_image(origin.x, origin.y, *box.size, X.ZPixmap, 0xFFFFFFFF)
                except error.BadDrawable:
                    continue
                finally:
                    pixmap.free()
                return np.frombuffer(image.data, np.uint8).reshape(*box.size[::-1], -1)
        return None

    def close(self) -> None:
        """Do nothing: there are no resources to release."""


class X11Window:
    """A `Window` that caches its state until an X event, so a query costs one round trip."""

    def __init__(self, display: Display, handle: int) -> None:
        self._display, self._root = display, display.screen().root
        self._window: Any = display.create_resource_object("window", handle)
        self._root.change_attributes(event_mask=X.SubstructureNotifyMask | X.StructureNotifyMask)
        self._window.change_attributes(event_mask=_WINDOW_EVENT_MASK)
        self._wm_state_atom = display.get_atom("WM_STATE")
        self._window_state: WindowState | None = None
        self._ancestor_ids: list[int] = []
        self._has_moved, self._needs_redraw, self._is_keyboard_grabbed = True, False, False
        self._focus_cache, self._damage = (0, False), 0
        self._input_method = InputMethod()
        self._process: psutil.Process | None = None
        with suppress(psutil.Error):  # the process may be in another PID namespace
            self._process = psutil.Process(get_window_pid(display, handle))

    def _process_events(self) -> Window | int:
        """Process all pending events, and return the focused window."""
        focus: Window | int = self._display.get_input_focus().focus
        for _ in range(self._display.pending_events()):
            event = self._display.next_event()
            if event.type in (X.FocusIn, X.FocusOut):
                # A lock screen or a menu grabs the keyboard while the window keeps the focus.
                grab = event.type == X.FocusOut and event.mode == X.NotifyGrab
                self._is_keyboard_grabbed = grab and event.detail != X.NotifyInferior
            elif event.type == X.Expose:
                if self._damage and not event.send_event:
                    self._request_redraw()
            elif event.type == self._display.extension_event.DamageNotify:
                self._needs_redraw = False
            elif event.type != X.PropertyNotify or event.atom == self._wm_state_atom:
                self._has_moved = True
        if self._has_moved:
            self._has_moved, self._focus_cache = False, (0, False)
            try:
                self._window_state = self._query_state()
            except (error.BadWindow, error.BadDrawable):
                self._window_state = None
        return focus

    def _request_redraw(self) -> None:
        """Send `Expose`: a covering window's pixels remain until the game redraws."""
        self._needs_redraw = True
        self._display.damage_subtract(self._damage)
        event = Expose(
            window=self._window, x=0, y=0, width=_MAX_EXTENT, height=_MAX_EXTENT, count=0
        )
        self._window.send_event(event, X.ExposureMask)

    def _query_state(self) -> WindowState | None:
        self._ancestor_ids = _get_ancestor_ids(self._window)
        size, origin = self._window.get_geometry(), self._root.translate_coords(self._window, 0, 0)
        box = Box(origin.x, origin.y, origin.x + size.width, origin.y + size.height)
        if self._window.get_attributes().map_state != X.IsViewable:
            state = self._window.get_full_property(self._wm_state_atom, X.AnyPropertyType)
            is_withdrawn = not (state and state.value[0])
            return None if is_withdrawn else WindowState(box, "minimised")
        screen = self._root.get_geometry()
        if min(box) < 0 or box.x1 > screen.width or box.y1 > screen.height:
            return WindowState(box, "off_screen")
        for sibling in reversed(self._root.query_tree().children):
            if sibling.id == self._ancestor_ids[-1]:
                break
            with suppress(error.XError):
                attributes = sibling.get_attributes()
                if attributes.map_state == X.IsViewable and attributes.win_class == X.InputOutput:
                    geometry = sibling.get_geometry()
                    right, bottom = (
                        2 * geometry.border_width + side
                        for side in (geometry.width, geometry.height)
                    )
                    if has_overlap(
                        box, Box(geometry.x, geometry.y, geometry.x + right, geometry.y + bottom)
                    ):
                        return WindowState(box, "covered")
        return WindowState(box, "")

    @convert_display_errors
    def get_state(self) -> WindowState | None:
        """Return its position and visibility, or None if it has closed."""
        self._process_events()
        if self._window_state and self._needs_redraw and not self._window_state.hidden_reason:
            return WindowState(self._window_state.box, "covered")
        return self._window_state

    @convert_display_errors
    def has_focus(self) -> bool:
        """Return whether it has keyboard focus."""
        focus = self._process_events()
        if self._window_state is None or self._is_keyboard_grabbed:
            return False
        if isinstance(focus, int):
            return focus == X.PointerRoot and self.is_under_pointer()
        if focus.id != self._focus_cache[0]:  # toolkits focus a child of the top-level window
            try:
                self._focus_cache = focus.id, self._window.id in _get_ancestor_ids(focus)
            except error.BadWindow:
                return False
        return self._focus_cache[1]

    @convert_display_errors
    def is_under_pointer(self) -> bool:
        """Return whether a click would land in its client area."""
        pointer = self._root.query_pointer()
        pixel = Box(pointer.root_x, pointer.root_y, pointer.root_x + 1, pointer.root_y + 1)
        on_top = getattr(pointer.child, "id", 0) in self._ancestor_ids
        return (
            on_top and self._window_state is not None and has_overlap(pixel, self._window_state.box)
        )

    def is_suspended(self) -> bool:
        """Return whether its process is stopped by a signal or a debugger."""
        stopped_states = (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP)
        try:
            return self._process is not None and self._process.status() in stopped_states
        except psutil.Error:
            return False

    def is_elevated(self) -> bool:
        """Return False: X11 lets every client send input to every other."""
        return False

    @convert_display_errors
    def create_capture_backends(self) -> list[CaptureBackend]:
        """Return its capture backends, and start tracking its damage events."""
        self._display.damage_query_version()
        self._damage = self._window.damage_create(damage.DamageReportNonEmpty)
        composite = self._display.has_extension("Composite")
        return [ScreenCapture(), *([_CompositeCapture(self._display, self._window)] * composite)]

    def get_input_method(self) -> str | None:
        """Return the input method that intercepts its keys."""
        return self._input_method.current

    def set_input_method(self, name: str) -> None:
        """Switch the input method."""
        self._input_method.switch_to(name)

"""A minimal window manager."""

from Xlib import X
from Xlib.display import Display
from Xlib.error import BadDrawable, BadWindow
from Xlib.protocol.event import ClientMessage
from Xlib.xobject.drawable import Window

_LAYOUT_EVENTS = {X.MapNotify, X.UnmapNotify, X.ConfigureNotify}


class WindowManager:
    """Keeps the largest window at the screen's corner, and the focus on the topmost one.

    Attributes:
        size: The largest window's size, or None while there is no window.
    """

    def __init__(self, display: Display) -> None:
        self._display = display
        self._root = display.screen().root
        self._root.change_attributes(event_mask=X.SubstructureNotifyMask)
        self.size: tuple[int, int] | None = None

    def process_events(self) -> None:
        """Rearrange the windows if one was mapped, unmapped or reconfigured."""
        events = {self._display.next_event().type for _ in range(self._display.pending_events())}
        if events & _LAYOUT_EVENTS:
            try:
                self._arrange_windows()
            except (BadWindow, BadDrawable):
                return  # a window was destroyed, which generates another event

    def _arrange_windows(self) -> None:
        mapped = [
            (window, window.get_geometry(), attributes.override_redirect)
            for window in self._root.query_tree().children
            if (attributes := window.get_attributes()).map_state == X.IsViewable
        ]
        if not mapped:
            self.size = None
            return
        main, geometry, _ = max(mapped, key=lambda entry: entry[1].width * entry[1].height)
        self.size = (geometry.width, geometry.height)
        if geometry.x or geometry.y or geometry.border_width:
            main.configure(x=0, y=0, border_width=0)
        managed = [window for window, _, is_popup in mapped if not is_popup]
        self._focus_window(managed[-1] if managed else main)
        self._display.sync()

    def _focus_window(self, window: Window) -> None:
        window.set_input_focus(X.RevertToPointerRoot, X.CurrentTime)
        take_focus = self._display.get_atom("WM_TAKE_FOCUS")
        if take_focus in window.get_wm_protocols():  # Java ignores keys without this message
            protocols = self._display.get_atom("WM_PROTOCOLS")
            data = (32, [take_focus, X.CurrentTime, 0, 0, 0])
            window.send_event(ClientMessage(window=window, client_type=protocols, data=data))

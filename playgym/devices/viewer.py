"""A window that displays a game's frames, and reads the user's input while it has focus."""

import os
from collections.abc import Collection
from typing import Any

from playgym.errors import MissingDependencyError, require_extra
from playgym.vision.frame import Pixels

_MIN_WIDTH_PX = 640
_BUTTONS = ("mouse_left", "mouse_middle", "mouse_right", "wheel_up", "wheel_down")
# SDL scancode names that are not the key name in upper case without underscores.
_SCANCODES = {
    **{"enter": "RETURN", "ctrl": "LCTRL", "shift": "LSHIFT", "alt": "LALT", "num_lock": "NUMLOCK"},
    **{f"right_{key}": f"R{key.upper()}" for key in ("ctrl", "shift", "alt")},
}


def _get_scancode_name(key: str) -> str:
    return _SCANCODES.get(key) or key.replace("_", "").upper().replace("NUM", "KP_")


class Viewer:
    """A pygame window that opens at the first frame. Keys not in `key_names` are ignored.

    Attributes:
        has_focus: Whether it has keyboard focus.
        is_closed: Whether the user has closed it.
        pointer_position: The pointer's position, as fractions of the frame size.
    """

    def __init__(self, title: str, key_names: Collection[str], *, grab_mouse: bool) -> None:
        os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
        with require_extra("record"):
            import pygame
        self._pygame: Any = pygame
        self._title, self._grab_mouse = title, grab_mouse
        self._keys = {getattr(pygame, f"KSCAN_{_get_scancode_name(n)}", None): n for n in key_names}
        self._buttons = {code: n for code, n in enumerate(_BUTTONS, 1) if n in key_names}
        self._held: set[str] = set()
        self._tapped: set[str] = set()
        self._screen: Any = None
        self.has_focus = self.is_closed = False
        self.pointer_position = (0.5, 0.5)

    def show_frame(self, rgb: Pixels) -> None:
        """Draw a frame."""
        pygame, size = self._pygame, rgb.shape[1::-1]
        if self._screen is None:
            self._open_window([side * max(_MIN_WIDTH_PX // size[0], 1) for side in size])
        surface = pygame.image.frombuffer(rgb.tobytes(), size, "RGB")
        self._screen.blit(pygame.transform.scale(surface, self._screen.get_size()), (0, 0))
        pygame.display.flip()

    def _open_window(self, size: list[int]) -> None:
        pygame = self._pygame
        try:
            pygame.display.init()
            if pygame.display.get_driver() in ("offscreen", "dummy"):
                raise pygame.error("no display is available")
            pygame.display.set_caption(self._title)
            self._screen = pygame.display.set_mode(size, pygame.RESIZABLE)
        except pygame.error as error:
            raise MissingDependencyError(
                f"Cannot open the viewer window: {error}", hint="Run this on a desktop."
            ) from None
        pygame.key.stop_text_input()  # an input method would intercept letter keys
        pygame.mouse.set_relative_mode(self._grab_mouse)

    def poll_events(self) -> None:
        """Update the key, focus and pointer state from pending events."""
        pygame = self._pygame
        for event in pygame.event.get():
            self.is_closed |= event.type == pygame.QUIT
            if event.type in (pygame.KEYDOWN, pygame.KEYUP):
                self._update_key_state(self._keys.get(event.scancode), event.type == pygame.KEYDOWN)
            elif event.type in (pygame.MOUSEBUTTONDOWN, pygame.MOUSEBUTTONUP):
                self._update_key_state(
                    self._buttons.get(event.button), event.type == pygame.MOUSEBUTTONDOWN
                )
        self.has_focus = pygame.key.get_focused()
        if not self.has_focus:
            self._held, self._tapped = set(), set()
        (x, y), (width, height) = pygame.mouse.get_pos(), self._screen.get_size()
        self.pointer_position = x / width, y / height

    def _update_key_state(self, name: str | None, down: bool) -> None:
        if name and down:
            self._held.add(name)
            self._tapped.add(name)
        elif name:
            self._held.discard(name)

    def read_keys(self) -> frozenset[str]:
        """Return the keys that are down, or were tapped since the last call."""
        keys, self._tapped = frozenset(self._held | self._tapped), set()
        return keys

    def read_mouse_motion(self) -> tuple[int, int]:
        """Return how far the mouse has moved since the last call."""
        x, y = self._pygame.mouse.get_rel()
        return x, y

    def close(self) -> None:
        """Close the window."""
        self._pygame.display.quit()

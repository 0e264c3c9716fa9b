"""The practice device's apps: a launcher, a game and a form."""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import ClassVar, Protocol

import cv2
import numpy as np

from playgym.devices.android.keycodes import KEYCODES
from playgym.vision.frame import Box, Pixels

Size = tuple[int, int]
BALL_COLOUR = (255, 200, 40)
BOARD_BOX = (0.0, 0.125, 1.0, 0.875)  # the game's tiles, in fractions of the screen
COLUMNS, ROWS = 3, 4
ROUND_DURATION_S = 10.0
_BALL_MOVE_INTERVAL_S = 1.5
_GAME_BACKGROUND, _TILE_COLOUR, _APP_BACKGROUND = (16, 20, 36), (36, 46, 78), (246, 246, 250)
_TEXT_COLOUR, _BORDER_COLOUR = (30, 30, 40), (150, 150, 165)
_ACCENT, _WHITE = (60, 110, 230), (255, 255, 255)


class SystemServices(Protocol):
    """The device services available to an app."""

    random: random.Random
    clock: Callable[[], float]

    @property
    def size(self) -> Size:
        """The screen size in the current rotation."""

    def write_log(self, tag: str, message: str) -> None:
        """Write to logcat."""

    def launch_app(self, package: str) -> None:
        """Bring `package` to the foreground."""


@dataclass(slots=True)
class Widget:
    """A widget, for both rendering and the uiautomator dump."""

    kind: str
    text: str
    box: Box
    id: str = ""
    on_tap: Callable[[], None] | None = None
    checked: bool | None = None
    focused: bool = False
    password: bool = False


@cache
def _create_canvas(size: Size, colour: tuple[int, int, int]) -> Pixels:
    return np.full((size[1], size[0], 3), colour, np.uint8)


def _draw_text(canvas: Pixels, text: str, x: int, y: int, colour: tuple[int, int, int]) -> None:
    cv2.putText(canvas, text[-60:], (x, y + 12), cv2.FONT_HERSHEY_SIMPLEX, 1.1, colour, 2)


class App:
    """The base class of apps: one screen of widgets."""

    package: ClassVar[str]
    title: ClassVar[str]
    is_animating = False  # whether the screen changes without input

    def __init__(self, system: SystemServices) -> None:
        self.system = system

    def build_widgets(self) -> list[Widget]:
        """Return the current widgets."""
        return []

    def update_state(self) -> None:
        """Advance the app's state to the current clock time."""

    def handle_tap(self, x: int, y: int) -> None:
        """Dispatch a tap to the widget at (`x`, `y`)."""
        for widget in self.build_widgets():
            if (
                widget.on_tap
                and widget.box.x0 <= x < widget.box.x1
                and widget.box.y0 <= y < widget.box.y1
            ):
                return widget.on_tap()

    def handle_scroll(self, pixels: int) -> None:
        """Handle an upward swipe of `pixels`."""

    def handle_text(self, text: str) -> None:
        """Handle typed text."""

    def handle_key(self, code: int) -> None:
        """Handle a key press."""

    def draw_screen(self) -> Pixels:
        """Render the screen into a new array."""
        canvas = _create_canvas(self.system.size, _APP_BACKGROUND).copy()
        for widget in self.build_widgets():
            (x0, y0, x1, y1), text_colour, indent = widget.box, _TEXT_COLOUR, 0
            middle = (y0 + y1) // 2
            if widget.kind == "Button":
                cv2.rectangle(canvas, (x0, y0), (x1, y1), _ACCENT, -1)
                text_colour, indent = _WHITE, 32
            elif widget.kind == "EditText":
                cv2.rectangle(
                    canvas, (x0, y0), (x1, y1), _ACCENT if widget.focused else _BORDER_COLOUR, 3
                )
                indent = 16
            elif widget.kind == "CheckBox":
                corners = (x0, middle - 22), (x0 + 44, middle + 22)
                cv2.rectangle(canvas, *corners, _ACCENT, -1 if widget.checked else 3)
                indent = 68
            _draw_text(canvas, widget.text, x0 + indent, middle, text_colour)
        return canvas

    def _get_row_box(self, top: int, height: int = 96) -> Box:
        return Box(48, top, self.system.size[0] - 48, top + height)


class PopApp(App):
    """A game that scores each tap on the ball's tile in a ten-second round."""

    package, title = "org.playgym.pop", "Pop"

    def __init__(self, system: SystemServices) -> None:
        super().__init__(system)
        self._start_round()

    def _start_round(self) -> None:
        self.score, self.is_animating, self._start_time_s = 0, True, self.system.clock()
        self.ball_tile = self.system.random.randrange(COLUMNS * ROWS)
        self._ball_moved_s = self._start_time_s

    def _move_ball(self) -> None:
        tile_count = COLUMNS * ROWS
        self.ball_tile = (self.ball_tile + self.system.random.randrange(1, tile_count)) % tile_count
        self._ball_moved_s = self.system.clock()

    def update_state(self) -> None:
        """End the round or move the ball when its timer expires."""
        now = self.system.clock() + 1e-6
        if self.is_animating and now >= self._start_time_s + ROUND_DURATION_S:
            self.is_animating = False
            self.system.write_log("Pop", "round over")
        elif self.is_animating and now >= self._ball_moved_s + _BALL_MOVE_INTERVAL_S:
            self._move_ball()

    def build_widgets(self) -> list[Widget]:
        """Return the score and the restart button once the round is over."""
        score = Widget("TextView", f"Score {self.score}", self._get_row_box(160), "score")
        restart_button = Widget(
            "Button", "Play again", self._get_row_box(300), "again", self._start_round
        )
        return [] if self.is_animating else [score, restart_button]

    def handle_tap(self, x: int, y: int) -> None:
        """Score a hit or a miss."""
        if not self.is_animating:
            return super().handle_tap(x, y)
        box = _get_tile_box(self.ball_tile, self.system.size)
        if box.x0 <= x < box.x1 and box.y0 <= y < box.y1:
            self.score += 1
            self.system.write_log("Pop", f"score: {self.score}")
            self._move_ball()
        else:
            self.system.write_log("Pop", "miss")

    def draw_screen(self) -> Pixels:
        """Render the screen into a new array."""
        if not self.is_animating:
            return super().draw_screen()
        (width, height), elapsed_s = self.system.size, self.system.clock() - self._start_time_s
        canvas = _draw_board(self.system.size).copy()
        box = _get_tile_box(self.ball_tile, self.system.size)
        radius = round(min(box.size) * (0.38 + 0.03 * math.sin(elapsed_s * 9)))
        cv2.circle(
            canvas, ((box.x0 + box.x1) // 2, (box.y0 + box.y1) // 2), radius, BALL_COLOUR, -1
        )
        bar_end = 48 + round((width - 96) * (1 - elapsed_s / ROUND_DURATION_S))
        cv2.rectangle(
            canvas, (48, height * 15 // 16 - 8), (bar_end, height * 15 // 16), _ACCENT, -1
        )
        _draw_text(canvas, f"Score {self.score}", 48, height // 16, _WHITE)
        return canvas


def _get_tile_box(tile: int, size: Size) -> Box:
    row, column = divmod(tile, COLUMNS)
    width, height = size[0] / COLUMNS, size[1] * (BOARD_BOX[3] - BOARD_BOX[1]) / ROWS
    top = size[1] * BOARD_BOX[1]
    return Box.from_float_edges(
        (column * width, top + row * height, (column + 1) * width, top + (row + 1) * height)
    )


@cache
def _draw_board(size: Size) -> Pixels:
    canvas = _create_canvas(size, _GAME_BACKGROUND).copy()
    for x0, y0, x1, y1 in (_get_tile_box(tile, size) for tile in range(COLUMNS * ROWS)):
        canvas[y0 + 8 : y1 - 8, x0 + 8 : x1 - 8] = _TILE_COLOUR
    return canvas


class FormApp(App):
    """A form with three fields, a checkbox, and a submit button that needs scrolling."""

    package, title = "org.playgym.form", "Form"
    _HEIGHT = 1560

    def __init__(self, system: SystemServices) -> None:
        super().__init__(system)
        self.values = {"Name": "", "Email": "", "Password": ""}
        self.agreed = self.submitted = False
        self._focus = self._error_message = ""
        self._scroll_offset = 0

    def _set_attribute(self, name: str, value: object) -> None:
        setattr(self, name, value)

    def _submit_form(self) -> None:
        self.submitted = self.agreed and all(self.values.values())
        self._error_message = "" if self.submitted else "Fill in everything first"
        self.system.write_log("Form", "submitted" if self.submitted else "incomplete")

    def build_widgets(self) -> list[Widget]:
        """Return the form, or the confirmation once it is submitted."""
        if self.submitted:
            text = f"Thank you, {self.values['Name']}"
            return [Widget("TextView", text, self._get_row_box(160), "thanks")]
        top = -self._scroll_offset
        widgets = [Widget("TextView", "Sign up", self._get_row_box(top + 60), "title")]
        for index, (name, value) in enumerate(self.values.items()):
            y, is_password = top + 200 + index * 220, name == "Password"
            field = Widget(
                "EditText", "•" * len(value) if is_password else value, self._get_row_box(y + 64)
            )
            field.on_tap = partial(self._set_attribute, "_focus", name)
            field.focused, field.password = self._focus == name, is_password
            widgets += [Widget("TextView", name, self._get_row_box(y, 60)), field]
        toggle = partial(self._set_attribute, "agreed", not self.agreed)
        return [
            *widgets,
            Widget(
                "CheckBox", "I agree", self._get_row_box(top + 900), "agree", toggle, self.agreed
            ),
            Widget("TextView", self._error_message, self._get_row_box(top + 1300), "complaint"),
            Widget("Button", "Submit", self._get_row_box(top + 1400), "submit", self._submit_form),
        ]

    def handle_scroll(self, pixels: int) -> None:
        """Scroll by `pixels`, clamped to the form's height."""
        self._scroll_offset = max(
            min(self._scroll_offset + pixels, self._HEIGHT - self.system.size[1]), 0
        )

    def handle_text(self, text: str) -> None:
        """Append `text` to the focused field."""
        if self._focus:
            self.values[self._focus] += text

    def handle_key(self, code: int) -> None:
        """Delete the focused field's last character on the `del` key."""
        if self._focus and code == KEYCODES["del"]:
            self.values[self._focus] = self.values[self._focus][:-1]


class HomeApp(App):
    """The launcher."""

    package, title = "org.playgym.home", "Home"

    def build_widgets(self) -> list[Widget]:
        """Return a button for each app."""
        return [
            Widget(
                "Button",
                app.title,
                self._get_row_box(top),
                "icon",
                partial(self.system.launch_app, app.package),
            )
            for top, app in ((160, PopApp), (300, FormApp))
        ]


APPS = {app.package: app for app in (HomeApp, PopApp, FormApp)}

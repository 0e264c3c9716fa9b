"""Action spaces, and their mapping to touch and key input."""

from collections.abc import Callable, Iterator
from itertools import product
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from playgym.devices.android.keycodes import parse_keycode
from playgym.devices.android.transport import Point, Transport
from playgym.envs.android.task import AndroidTask
from playgym.envs.profile.fields import to_pixel_box
from playgym.errors import UsageError

# (name, function that sends it). The name is "" if there is nothing to send.
InputCommand = tuple[str, Callable[[Transport], None]]

_DIRECTIONS = {"up": (0, -1), "down": (0, 1), "left": (-1, 0), "right": (1, 0)}
_SWIPE_LENGTH = 0.4


def _to_array(action: Any) -> NDArray[Any]:
    try:
        return np.asarray(action)
    except ValueError:  # ragged nested lists
        return np.asarray(None)


class ActionMapper:
    """Maps the actions of an action space to device input.

    Attributes:
        names: The names of discrete actions, in order.
        finger_count: The number of fingers that can stay down between steps.
        idle_action: The no-op action.
    """

    space: spaces.Space[Any]
    names: list[str]
    finger_count: int
    idle_action: Any

    def __init__(self, task: AndroidTask) -> None:
        self._config, (width, height) = task.actions, task.size
        x0, y0, x1, y1 = to_pixel_box(task.actions.box, task.size, task.size)
        self._area = x0 / width, y0 / height, (x1 - x0) / width, (y1 - y0) / height
        self._max_point = (x1 - 0.5) / width, (y1 - 0.5) / height  # x1 and y1 are exclusive

    def _to_screen_point(self, x: float, y: float) -> Point:
        left, top, width, height = self._area
        return min(left + x * width, self._max_point[0]), min(top + y * height, self._max_point[1])

    def _to_box_point(self, point: Point) -> Point:
        left, top, width, height = self._area
        x, y = np.clip([(point[0] - left) / width, (point[1] - top) / height], 0, 1).tolist()
        return x, y

    def decode_action(self, action: Any, transport: Transport) -> InputCommand:
        """Return the input command for `action`. Raise `UsageError` if it is invalid."""
        raise NotImplementedError

    def encode_touch(self, point: Point) -> Any:
        """Return the action that touches the screen nearest to `point`."""
        raise NotImplementedError


class GridActionMapper(ActionMapper):
    """Discrete actions: wait, tap a grid cell, swipe, or press a key."""

    finger_count = idle_action = 0

    def __init__(self, task: AndroidTask) -> None:
        super().__init__(task)
        self._commands = list(self._iter_commands())
        self.names = [name or "wait" for name, _ in self._commands]
        self.space = spaces.Discrete(len(self._commands))

    def _iter_commands(self) -> Iterator[InputCommand]:
        config, (columns, rows) = self._config, self._config.grid
        cells = {
            f"_{column}_{row}": ((column + 0.5) / columns, (row + 0.5) / rows)
            for row, column in product(range(rows), range(columns))
        }
        yield "", lambda _: None
        for cell, centre in cells.items():
            yield f"tap{cell}", self._create_tap(self._to_screen_point(*centre))
        starts = {"cells": cells, "none": {}}.get(config.swipes, {"": (0.5, 0.5)})
        for (cell, start), (direction_name, direction) in product(
            starts.items(), _DIRECTIONS.items()
        ):
            yield f"swipe_{direction_name}{cell}", self._create_swipe(start, direction)
        for key in config.keys:
            yield f"key_{key.replace(' ', '_')}", self._create_key_press(parse_keycode(key))

    def _create_tap(self, point: Point) -> Callable[[Transport], None]:
        return lambda transport: transport.send_tap(point)

    def _create_key_press(self, key_code: int) -> Callable[[Transport], None]:
        return lambda transport: transport.press_keys([key_code])

    def _create_swipe(
        self, start: Point, direction: tuple[int, int]
    ) -> Callable[[Transport], None]:
        x, y = (
            min(max(a + _SWIPE_LENGTH * b, 0), 1) for a, b in zip(start, direction, strict=True)
        )
        endpoints = self._to_screen_point(*start), self._to_screen_point(x, y)
        return lambda transport: transport.send_swipe(*endpoints, self._config.swipe_s)

    def decode_action(self, action: Any, transport: Transport) -> InputCommand:
        """Return the input command for `action`. Raise `UsageError` if it is invalid."""
        index = _to_array(action)
        if index.shape or index.dtype.kind not in "iu" or not 0 <= int(index) < len(self._commands):
            raise UsageError(
                f"action must be an integer from 0 to {len(self._commands) - 1}, got {action!r}"
            )
        return self._commands[int(index)]

    def encode_touch(self, point: Point) -> int:
        """Return the action that taps the cell nearest to `point`."""
        (x, y), (columns, rows) = self._to_box_point(point), self._config.grid
        return 1 + min(int(y * rows), rows - 1) * columns + min(int(x * columns), columns - 1)


class TouchActionMapper(ActionMapper):
    """Continuous actions: (pressed if above 0, x, y) for each finger, all from -1 to 1."""

    def __init__(self, task: AndroidTask) -> None:
        super().__init__(task)
        self.names, self.finger_count = [], task.actions.fingers
        self.space = spaces.Box(-1, 1, (3 * self.finger_count,), np.float32)
        self.idle_action = np.full(3 * self.finger_count, -1, np.float32)

    def decode_action(self, action: Any, transport: Transport) -> InputCommand:
        """Return the input command for `action`. Raise `UsageError` if it is invalid."""
        values = _to_array(action)
        is_finite = values.dtype.kind in "fiub" and np.isfinite(values).all()
        if not is_finite or values.shape != self.idle_action.shape:
            raise UsageError(
                f"action must be {self.idle_action.size} finite numbers, got {action!r}"
            )
        rows = ((values.clip(-1, 1) + 1.0) / 2).reshape(-1, 3).tolist()
        fingers = {
            n: self._to_screen_point(x, y) for n, (press, x, y) in enumerate(rows) if press > 0.5
        }
        name = "" if fingers == transport.fingers else "touch" if fingers else "lift"
        return name, lambda transport: transport.set_fingers(fingers)

    def encode_touch(self, point: Point) -> Any:
        """Return the action that presses the first finger at `point`."""
        action = self.idle_action.copy()
        action[:3] = 1, *(2 * fraction - 1 for fraction in self._to_box_point(point))
        return action

"""The action space of a profile, and the mapping from actions to input."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from operator import contains
from typing import Any

import numpy as np
from gymnasium import spaces

from playgym.devices.target import Controls
from playgym.envs.profile import Profile
from playgym.envs.profile.fields import to_pixel_box
from playgym.envs.profile.schema import ActionConfig, MouseConfig
from playgym.errors import UsageError

Phase = tuple[Controls, int]


def compute_pointer_grid(mouse: MouseConfig, screen_size: tuple[int, int]) -> list[list[int]]:
    """Return the pixel coordinate, or the relative move, of each column and each row."""
    if mouse.mode == "relative":
        return [
            [round(reach * (2 * i / (count - 1) - 1)) if count > 1 else 0 for i in range(count)]
            for count, reach in zip(mouse.grid, mouse.reach, strict=True)
        ]
    box = to_pixel_box(mouse.box, screen_size, screen_size)
    return [
        [int(start + (i + 0.5) * length / count) for i in range(count)]
        for count, start, length in zip(mouse.grid, box[:2], box.size, strict=True)
    ]


def find_nearest_cell(pointer_grid: list[list[int]], point: Sequence[float]) -> list[int]:
    """Return the column and row of `pointer_grid` that are nearest to `point`."""
    return [
        min(range(len(values)), key=lambda index: abs(values[index] - target))
        for values, target in zip(pointer_grid, point, strict=True)
    ]


class PartialAction(np.ndarray[Any, np.dtype[np.int64]]):
    """An action of a `[mouse]` profile that leaves the column, the row or both unspecified.

    The pointer does not move along an unspecified axis. A step overwrites those entries with the
    pointer's cell, so that the array describes the step. A copy is a complete action.

    Attributes:
        unspecified_axes: 0 for the column and 1 for the row.
    """

    unspecified_axes: tuple[int, ...] = ()


def create_mouse_action(index: int, cell: Sequence[int | None], grid: Sequence[int]) -> Any:
    """Return the action `[index, column, row]`, where a None in `cell` keeps the pointer."""
    values = (n // 2 if value is None else value for value, n in zip(cell, grid, strict=True))
    action = np.array([index, *values], np.int64)
    if None not in cell:
        return action
    partial_action = action.view(PartialAction)
    partial_action.unspecified_axes = tuple(axis for axis in (0, 1) if cell[axis] is None)
    return partial_action


def encode_action(profile: Profile, name: str, point: tuple[float, float] | None = None) -> Any:
    """Return the env's action for an action's name.

    With a `[mouse]` table, it has the cell that is nearest to `point`, or else keeps the pointer.
    """
    index, mouse = list(profile.actions).index(name), profile.mouse
    if mouse is None:
        return index
    cell = (
        find_nearest_cell(compute_pointer_grid(mouse, profile.size), point) if point else [None] * 2
    )
    return create_mouse_action(index, cell, mouse.grid)


def _create_phases(
    profile: Profile, action: ActionConfig, tap_period: int, tap_offset: int
) -> list[Phase]:
    """Return the phases of a step that starts `tap_offset` frames into the tap period."""
    frames = profile.step.frames
    axes = tuple((name, value) for name, value in action.axes.items() if value)
    tapped = tuple(dict.fromkeys(action.hold + action.tap))
    keys_by_frame = (
        tapped if frame % tap_period < tap_period // 2 else action.hold
        for frame in range(tap_offset, tap_offset + frames)
    )
    (first, first_frames), *later_phases = (
        (Controls(keys, axes=axes), len(list(run))) for keys, run in groupby(keys_by_frame)
    )
    point = profile.to_pixel(action.point) if action.point else None
    return [(replace(first, point=point, move=action.move), first_frames), *later_phases]


class ActionMapper:
    """Maps an action to phases: pairs of controls and their duration in frames.

    A tapped key is down for the first half of each tap period. The period is one step or, if that
    is shorter than `2 * min_tap_frames`, continues over consecutive steps that tap the same key.

    Args:
        profile: The profile that defines the actions.
        min_tap_frames: The minimum number of frames for which a repeated tap is down, and up.

    Attributes:
        idle_action: An action that sends no input, or None.
    """

    episode_attributes = ("_previous_tap", "_tap_offset", "_pointer_cell")

    def __init__(self, profile: Profile, min_tap_frames: int = 1) -> None:
        self._profile, self._mouse = profile, profile.mouse
        self._pointer_grid = compute_pointer_grid(self._mouse, profile.size) if self._mouse else []
        self.names = list(profile.actions)
        self.space: spaces.Space[Any] = (
            spaces.MultiDiscrete([len(self.names), *self._mouse.grid])
            if self._mouse
            else spaces.Discrete(len(self.names))
        )
        self._index_ranges = [
            range(count) for count in (len(self.names), *map(len, self._pointer_grid))
        ]
        idle_name = next(
            (name for name, config in profile.actions.items() if config == ActionConfig()), None
        )
        self.idle_action: Any = None if idle_name is None else encode_action(profile, idle_name)
        self._tap_period = max(profile.step.frames, 2 * min_tap_frames)
        self._tapped_keys = [frozenset(action.tap) for action in profile.actions.values()]
        self._phase_cache: dict[tuple[int, int], list[Phase]] = {}  # by action index and tap offset
        self.reset()
        self.reset_pointer()

    def reset(self) -> None:
        """Make the next tap start a new tap period."""
        self._previous_tap: frozenset[str] = frozenset()
        self._tap_offset = 0

    def reset_pointer(self) -> None:
        """Assume the pointer position that the reset script leaves after a launch."""
        self._pointer_cell = [len(values) // 2 for values in self._pointer_grid]
        points = [line.point for line in self._profile.reset.after_launch if line.point]
        if points and self._mouse and self._mouse.mode == "absolute":
            self._pointer_cell = find_nearest_cell(
                self._pointer_grid, self._profile.to_pixel(points[-1])
            )

    def get_next_phases(self, action: Any) -> list[Phase]:
        """Return the phases of the next step. Call it once for each step."""
        array = np.asarray(action)
        index, *cell = indices = array.ravel().tolist() or [None]
        is_integer_array = array.dtype.kind in "iu" and array.shape == self.space.shape
        if not (is_integer_array and all(map(contains, self._index_ranges, indices))):
            raise UsageError(
                f"action {action!r} is not in {self.space}",
                hint=f"Pass an index into {self.names}"
                + (", then a column and a row." if self._mouse else "."),
            )
        profile, tap = self._profile, self._tapped_keys[index]
        offset = 0 if tap.isdisjoint(self._previous_tap) else self._tap_offset
        self._previous_tap = tap
        self._tap_offset = (offset + profile.step.frames) % self._tap_period
        if (phases := self._phase_cache.get((index, offset))) is None:
            phases = self._phase_cache[index, offset] = _create_phases(
                profile, profile.actions[self.names[index]], self._tap_period, offset
            )
        if self._mouse is None:
            return phases
        unspecified_axes = action.unspecified_axes if isinstance(action, PartialAction) else ()
        for axis in unspecified_axes:
            action[1 + axis] = cell[axis] = self._pointer_cell[axis]
        (first, frames), *later_phases = phases
        x, y = self._pointer_grid[0][cell[0]], self._pointer_grid[1][cell[1]]
        if self._mouse.mode == "relative":
            move = 0 if 0 in unspecified_axes else x, 0 if 1 in unspecified_axes else y
            if any(move):
                first = replace(first, move=first.move or move)
        elif first.point:
            self._pointer_cell = find_nearest_cell(self._pointer_grid, first.point)
        elif len(unspecified_axes) < 2:
            first, self._pointer_cell = replace(first, point=(x, y)), cell
        return [(first, frames), *later_phases]

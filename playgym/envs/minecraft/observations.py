"""Observations: flat arrays in [-1, 1] that Stable-Baselines3 accepts without wrappers."""

import base64
import math
from contextlib import suppress
from functools import lru_cache
from typing import Any, cast

import cv2
import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from playgym.devices.minecraft.protocol import Reply
from playgym.envs.minecraft.names import SOLID, UNLOADED, name_id
from playgym.envs.minecraft.player_controller import (
    PlayerController,
    PlayerState,
    get_entity_position,
)
from playgym.envs.minecraft.voxel_renderer import VIEW_RADII, create_sky_image, render_voxels
from playgym.envs.minecraft.voxels import (
    EYE_HEIGHT,
    Cell,
    Palette,
    Point,
    get_centre,
    shift_cell,
    to_local_axes,
)
from playgym.envs.profile.reading_extractor import UNREADABLE
from playgym.errors import TargetLostError
from playgym.vision.frame import Pixels, resize_area

Observation = dict[str, NDArray[Any]]

_MAX_ENTITIES, _SLOT_COUNT, _MAX_DISTANCE = 8, 36, 16


def build_observation_space(
    voxel_radii: Cell, image_size: tuple[int, int] | None
) -> spaces.Space[Observation]:
    """Return the observation space. It has an `"image"` only if `image_size` is set."""
    lengths = {
        "voxels": math.prod(2 * radius + 1 for radius in voxel_radii),
        "pose": 11,
        "target": 4,
    }
    lengths |= {"readings": 2, "inventory": 2 * _SLOT_COUNT, "entities": 4 * _MAX_ENTITIES}
    subspaces: dict[str, spaces.Space[Any]] = {
        name: spaces.Box(-1, 1, (length,), np.float32) for name, length in lengths.items()
    }
    if image_size:
        subspaces["image"] = spaces.Box(0, 255, (image_size[1], image_size[0], 3), np.uint8)
    return cast(spaces.Space[Observation], spaces.Dict(subspaces))


@lru_cache(64)
def _encode_palette(palette: Palette) -> NDArray[np.float32]:
    signs = np.where(palette.kinds == SOLID, 1, -1)
    ids = [-UNREADABLE if name == UNLOADED else name_id(name) for name in palette.names]
    return cast(NDArray[np.float32], (signs * ids + 0.0).astype(np.float32))


def _to_local_offset(state: PlayerState, point: Point) -> Point:
    """Return the offset of `point` in the player's frame: forward, left and up."""
    x, y, z = state.position
    return *to_local_axes(state.yaw or 0, point[0] - x, point[2] - z), point[1] - y


def _clip_values(values: list[float]) -> NDArray[np.float32]:
    return np.array(
        [-1 if value < -1 else 1 if value > 1 else value for value in values], np.float32
    )


def build_observation(
    state: PlayerState, start: Point, target: Cell | None, voxel_count: int
) -> Observation:
    """Return the observation without `"image"`. docs/guides/minecraft.md describes the layout."""
    if state.voxels:
        voxels = _encode_palette(state.voxels.palette).take(state.voxels.indices.ravel())
    else:
        voxels = np.full(voxel_count, UNREADABLE, np.float32)

    (vx, vy, vz), orientation = state.velocity, [0.0, 0.0, 0.0]
    if state.yaw is not None and state.pitch is not None:
        orientation = [*to_local_axes(-state.yaw, 0, 1), state.pitch / 90]
    pose = [
        (current - initial) / 64 for current, initial in zip(state.position, start, strict=True)
    ] + orientation
    pose += [4 * speed for speed in to_local_axes(state.yaw or 0, vx, vz)] + [vy, state.on_ground]
    pose.append(UNREADABLE if state.slot is None else state.slot / 8)

    target_features = [0.0] * 4
    if target:
        forward, left, up = _to_local_offset(state, get_centre(target, 0))
        horizontal_distance = math.hypot(forward, left) or 1e-6
        target_features = [
            forward / horizontal_distance,
            left / horizontal_distance,
            up / 4,
            horizontal_distance / _MAX_DISTANCE,
        ]

    inventory = np.zeros(2 * _SLOT_COUNT, np.float32)
    for stack in state.slots:
        if 0 <= (slot := stack["slot"]) < _SLOT_COUNT:
            inventory[2 * slot] = name_id(stack["item"])
            inventory[2 * slot + 1] = min(stack["count"] / 64, 1)
    entities = np.zeros((_MAX_ENTITIES, 4), np.float32)
    for row, entity in zip(entities, state.entities, strict=False):
        if entity["distance"] <= _MAX_DISTANCE:
            offset = (
                component / _MAX_DISTANCE
                for component in _to_local_offset(state, get_entity_position(entity))
            )
            row[:] = _clip_values([name_id(entity.get("item") or entity["name"]), *offset])
    return {
        "voxels": voxels,
        "pose": _clip_values(pose),
        "target": _clip_values(target_features),
        "readings": _clip_values(
            [state.health / 20, UNREADABLE if state.food is None else state.food / 20]
        ),
        "inventory": inventory,
        "entities": entities.ravel(),
    }


def _decode_frame(frame: Reply, size: tuple[int, int]) -> Pixels:
    with suppress(ValueError, cv2.error):
        data = np.frombuffer(base64.b64decode(frame["data"]), np.uint8)
        if frame["format"] == "rgb":
            return resize_area(data.reshape(frame["height"], frame["width"], 3), size).copy()
        if (image := cv2.imdecode(data, cv2.IMREAD_COLOR_RGB)) is not None:
            return resize_area(cast(Pixels, image), size)
    raise TargetLostError("The game sent a corrupt frame.", hint="Call reset() to reconnect.")


def render_image(
    controller: PlayerController, size: tuple[int, int], target: Cell | None, use_game_frames: bool
) -> Pixels:
    """Return the game's frame if `use_game_frames` and the backend has one, else render voxels."""
    state = controller.state
    if use_game_frames and "frame" in controller.connection.ops:
        return _decode_frame(controller.call_op("frame", width=size[0], height=size[1]), size)
    if state.yaw is None or state.pitch is None:
        image = create_sky_image(size)
        cv2.putText(
            image, f"No frames from this bridge. At {state.feet}", (8, 24), 0, 0.6, (0, 0, 0)
        )
        return image
    (rx, ry, rz), (x, y, z) = VIEW_RADII, state.position
    voxels = controller.read_voxels(
        shift_cell(state.feet, (-rx, -ry, -rz)), (2 * rx + 1, 2 * ry + 1, 2 * rz + 1)
    )
    entities = [*state.entities]
    if target:
        position = dict(zip("xyz", get_centre(target, 0), strict=True))
        entities.append({"kind": "target", "name": "target", "position": position})
    return render_voxels(voxels, (x, y + EYE_HEIGHT, z), (state.yaw, state.pitch), entities, size)

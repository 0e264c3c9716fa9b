"""First-person rendering of exposed voxel faces with the painter's algorithm."""

import math
import zlib
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from playgym.devices.minecraft.protocol import Reply
from playgym.envs.minecraft.names import OPEN, UNLOADED, classify_block
from playgym.envs.minecraft.voxels import FACE_NORMALS, Palette, Point, Voxels, compute_direction
from playgym.vision.frame import Pixels

VIEW_RADII = (20, 12, 20)
SKY_COLOUR = (168, 204, 245)

_FIELD_OF_VIEW, _NEAR_PLANE = math.radians(70), 0.05
_COLOURS = {
    **{"grass": (104, 164, 70), "dirt": (134, 96, 67), "leaves": (52, 118, 44)},
    **{"log": (102, 80, 48), "planks": (176, 142, 88), "sand": (219, 207, 160)},
    **{"water": (58, 104, 214), "lava": (240, 104, 16), "cobble": (112, 112, 116)},
    **{"coal": (56, 56, 60), "stone": (136, 136, 136), "bedrock": (60, 60, 60)},
    **{"chest": (170, 116, 40), "zombie": (44, 132, 120), "player": (64, 80, 190)},
    **{"snow": (244, 250, 250), "target": (255, 40, 70)},
}
_ENTITY_SIZES = {"item": (0.3, 0.3, 0.3), "target": (0.25, 3.0, 0.25)}
_NORMALS = np.array(FACE_NORMALS)
_FACE_BRIGHTNESS = np.array([0.5, 0.68, 0.68, 0.82, 0.82, 1.0])
# The corners of each side of a unit cube, in order around it.
_FACE_CORNERS = np.array(
    [
        [np.roll([sum(side) > 0, *corner], np.flatnonzero(side)[0]) for corner in square]
        for side in FACE_NORMALS
        for square in [((0, 0), (0, 1), (1, 1), (1, 0))]
    ],
    float,
)

FloatArray = NDArray[np.floating[Any]]


@cache
def _get_colour(name: str) -> tuple[int, ...]:
    fallback = tuple(64 + byte * 5 // 8 for byte in zlib.crc32(name.encode()).to_bytes(4)[:3])
    return next((colour for keyword, colour in _COLOURS.items() if keyword in name), fallback)


@lru_cache(16)
def _get_appearance(palette: Palette) -> tuple[NDArray[np.bool_], FloatArray]:
    invisible_blocks = (UNLOADED, "minecraft:barrier")
    is_visible = [
        classify_block(name) != OPEN and name not in invisible_blocks for name in palette.names
    ]
    return np.array(is_visible), np.array([_get_colour(name) for name in palette.names], float)


def _find_visible_faces(
    voxels: Voxels, camera: FloatArray
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return the box-relative cell and the side of each exposed face that faces `camera`."""
    is_visible = _get_appearance(voxels.palette)[0].take(voxels.indices)
    cells, sides = [], []
    for axis in range(3):
        change = np.diff(is_visible.view(np.int8), axis=axis)
        boundaries = np.flatnonzero(change)
        lower = np.stack(np.unravel_index(boundaries, change.shape), 1)
        in_upper = change.ravel()[boundaries] > 0
        facing = in_upper == (camera[axis] < voxels.origin[axis] + lower[:, axis] + 1)
        lower[:, axis] += in_upper
        cells.append(lower[facing])
        sides.append(
            np.where(in_upper[facing], _NORMALS[:, axis].argmin(), _NORMALS[:, axis].argmax())
        )
    return np.concatenate(cells), np.concatenate(sides)


def _clip_to_near_plane(corners: FloatArray) -> FloatArray:
    """Clip a face to the near plane, in camera coordinates."""
    vertices = []
    for a, b in zip(corners, corners[[1, 2, 3, 0]], strict=True):
        if a[2] >= _NEAR_PLANE:
            vertices.append(a)
        if (a[2] >= _NEAR_PLANE) != (b[2] >= _NEAR_PLANE):
            vertices.append(a + (b - a) * (_NEAR_PLANE - a[2]) / (b[2] - a[2]))
    return np.array(vertices)


def render_voxels(
    voxels: Voxels,
    camera: Point,
    yaw_pitch: tuple[float, float],
    entities: Sequence[Reply],
    size: tuple[int, int],
) -> Pixels:
    """Return the RGB view along a yaw and pitch. An entity of kind "target" is a red post."""
    origin = np.array(camera)
    cells, sides = _find_visible_faces(voxels, origin)
    colours = _get_appearance(voxels.palette)[1][voxels.indices[tuple(cells.T)]]
    cells = cells + voxels.origin
    colours *= (0.94 + (cells @ (37, 11, 23)) ** 2 % 13 / 120)[:, None]  # per-block shading
    corners = cells[:, None] + _FACE_CORNERS[sides]
    # In a grid, a cell occludes only cells at a greater Manhattan distance from the camera.
    depths = np.abs(cells - np.floor(origin)).sum(1)
    for entity in entities:
        shape = np.array(_ENTITY_SIZES.get(entity["kind"], (0.6, 1.8, 0.6)))
        feet = np.array([entity["position"][axis] for axis in "xyz"])
        box = feet + (_FACE_CORNERS - (0.5, 0, 0.5)) * shape
        facing = np.flatnonzero(((origin - box[:, 0]) * _NORMALS).sum(1) > 0)
        depth = np.abs(np.floor(feet + shape * (0, 0.6, 0)) - np.floor(origin)).sum() - 0.5
        colour = _get_colour(entity.get("item") or entity["name"])
        corners, sides = np.concatenate([corners, box[facing]]), np.append(sides, facing)
        colours = np.concatenate([colours, np.tile(colour, (len(facing), 1))])
        depths = np.append(depths, [depth] * len(facing))

    (width, height), (yaw, pitch) = size, yaw_pitch
    focal_length = height / 2 / math.tan(_FIELD_OF_VIEW / 2)
    axes = np.array(
        [
            compute_direction(yaw + 90, 0),
            compute_direction(yaw, pitch + 90),
            compute_direction(yaw, pitch),
        ]
    )
    # Camera coordinates: right, down, forward.
    quads = ((corners - origin).reshape(-1, 3) @ axes.T).reshape(-1, 4, 3)
    first_corners, half_size = quads[:, 0], np.array(size) / 2
    distances = np.sqrt((first_corners**2).sum(1))
    in_view = (
        np.abs(first_corners[:, :2]) - 4 < (first_corners[:, 2:] + 1) * half_size / focal_length
    ).all(1)
    order = np.flatnonzero(
        in_view & (distances < VIEW_RADII[0]) & (quads[..., 2].max(1) > _NEAR_PLANE)
    )
    order = order[np.argsort(-depths[order], kind="stable")]
    quads, fog = quads[order], (distances[order, None] / VIEW_RADII[0]) ** 4
    colours = colours[order] * _FACE_BRIGHTNESS[sides[order], None] * (1 - fog) + fog * SKY_COLOUR

    def project_points(points: FloatArray) -> NDArray[np.int32]:
        return np.asarray(
            points[..., :2] * focal_length / points[..., 2:].clip(_NEAR_PLANE) + half_size, np.int32
        )

    outlines = list(project_points(quads))
    for index in np.flatnonzero(quads[..., 2].min(1) < _NEAR_PLANE):
        outlines[index] = project_points(_clip_to_near_plane(quads[index]))
    image = create_sky_image(size)
    for outline, fill_colour in zip(outlines, colours.tolist(), strict=True):
        cv2.fillConvexPoly(image, outline, fill_colour)
    centre = (width // 2, height // 2)
    cv2.drawMarker(image, centre, (255, 255, 255), markerSize=max(height // 24, 2))
    return image


def create_sky_image(size: tuple[int, int]) -> Pixels:
    """Return an image filled with `SKY_COLOUR`."""
    image = np.empty((size[1], size[0], 3), np.uint8)
    cv2.rectangle(image, (0, 0), size, SKY_COLOUR, cv2.FILLED)
    return image

"""Enemy sprites. Each has a plate in `palette.ENEMY` in every pose."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

from playgym.envs.arena.game.enemies import Enemy
from playgym.envs.arena.game.rendering.palette import (
    DANGER,
    ENEMY,
    NEAR_BLACK,
    Colour,
    scale_colour,
)
from playgym.envs.arena.game.rendering.sprite import (
    Drawing,
    Point,
    Size,
    Sprite,
    compute_joint,
    move_polar,
    transform_points,
)

_METAL: Colour = (124, 112, 160)
_HIT_FLASH_METAL: Colour = (196, 190, 226)
_EYE: Colour = (255, 170, 150)
_SHADOWED_PLATE: Colour = (150, 30, 128)
_HIT_FLASH_FRAMES = 3


class EnemyPose(NamedTuple):
    """An enemy facing right.

    Attributes:
        stride: The phase of its walk, from 0 to 1.
        lean: Degrees forward.
        arm: Where the weapon points, in degrees: 0 ahead and 90 up.
        is_attacking: Whether it glows for a wind-up or strike.
        is_hit: Whether it flashes from a hit.
    """

    stride: float = 0
    lean: float = 0
    arm: float = -50
    is_attacking: bool = False
    is_hit: bool = False


# The lean and the arm's angle at the end of the wind-up, then in the strike.
_ATTACK_POSES = {
    "swipe": ((-16, 120), (24, -15)),
    "slam": ((-14, 105), (24, -42)),
    "shoot": ((4, -50), (-8, -44)),
    "charge": ((-12, -150), (30, -5)),
}


def get_enemy_pose(enemy: Enemy, clock: int) -> EnemyPose:
    """Return an enemy's pose, from a set small enough for every sprite to be cached."""
    is_hit = clock - enemy.last_hit_at < _HIT_FLASH_FRAMES
    (windup_lean, windup_arm), (strike_lean, strike_arm) = _ATTACK_POSES[enemy.attack.name]
    idle_pose = EnemyPose(is_hit=is_hit)
    if enemy.phase == "approach":
        return idle_pose._replace(stride=enemy.phase_age // 4 % 8 / 8, lean=6)
    if enemy.phase == "stagger":
        return idle_pose._replace(lean=-40 if enemy.y > 0 else -18, arm=-85)
    if enemy.phase == "windup":
        fraction = min(4, 1 + enemy.phase_age * 7 // enemy.attack.windup_frames) / 4
        return EnemyPose(
            0,
            windup_lean * fraction,
            idle_pose.arm + (windup_arm - idle_pose.arm) * fraction,
            True,
            is_hit,
        )
    if enemy.phase == "strike":
        return EnemyPose(0, strike_lean, strike_arm, True, is_hit)
    fraction = 1 - enemy.phase_age * 3 // enemy.attack.recovery_frames / 3
    return idle_pose._replace(
        lean=strike_lean * fraction, arm=idle_pose.arm + (strike_arm - idle_pose.arm) * fraction
    )


@lru_cache(maxsize=640)
def render_enemy(size: Size, kind: str, pose: EnemyPose, facing: int) -> Sprite:
    """Return an enemy's sprite, anchored on the floor beneath it."""
    drawing = Drawing()
    metal_colour = _HIT_FLASH_METAL if pose.is_hit else _METAL
    _ENEMY_DRAW_FUNCTIONS[kind](drawing, pose, metal_colour, DANGER if pose.is_attacking else _EYE)
    return drawing.render_opaque(size, facing, outlined=True)


def _draw_leg(
    drawing: Drawing, hip: Point, phase: float, bone_length: float, radius: float, colour: Colour
) -> None:
    """Add a walking leg. A negative `bone_length` bends the knee backward."""
    reach = abs(bone_length)
    x = 0.7 * reach * math.cos(phase * math.tau)
    y = max(0.0, -0.35 * reach * math.sin(phase * math.tau))
    knee = compute_joint(hip, (x, y + radius * 0.6), bone_length)
    drawing.add_limb([hip, knee], [radius, radius * 0.7], scale_colour(colour, 0.7))
    drawing.add_limb([knee, (x, y + radius * 0.6)], [radius * 0.85, radius * 0.5], colour)
    foot = [(-radius, 0), (radius * 1.9, 0), (radius * 0.6, radius), (-radius * 0.7, radius)]
    drawing.add_rotated((x, y), 0, foot, colour)


def _draw_stalker(
    drawing: Drawing, pose: EnemyPose, metal_colour: Colour, eye_colour: Colour
) -> None:
    hip, tilt = (0.0, 23.0), -pose.lean - 12
    shoulder, head = transform_points(hip, tilt, [(0, 15), (5, 21)])

    def draw_scythe(angle: float, colour: Colour, edge: Colour) -> None:
        hand = move_polar(shoulder, angle, 14)
        drawing.add_limb(
            [shoulder, compute_joint(shoulder, hand, -8), hand], [2.2, 1.6, 1.8], colour
        )
        blade = [(-2, -1.5), (2, 3), (13, 3), (23, -4), (12, -0.8)]
        drawing.add_rotated(hand, angle + 35, blade, edge, glows=pose.is_attacking)

    draw_scythe(pose.arm - 30, scale_colour(metal_colour, 0.6), scale_colour(metal_colour, 0.75))
    _draw_leg(drawing, hip, pose.stride + 0.5, -13.5, 2.8, scale_colour(metal_colour, 0.65))
    _draw_leg(drawing, hip, pose.stride, -13.5, 2.8, metal_colour)
    drawing.add_rotated(
        hip, tilt, [(-5, 9), (-14, 15), (-7, 15), (-11, 24), (-2, 18)], metal_colour
    )
    shell = [(-3, 0), (3, 0), (8, 11), (6, 18), (-4, 19), (-8, 12)]
    drawing.add_rotated(hip, tilt, shell, ENEMY, glows=True)
    drawing.add_rotated(
        hip, tilt, [(-3.6, -2), (3.6, -2), (4, 2.5), (-4, 2.5)], scale_colour(metal_colour, 0.6)
    )
    skull = [(-4, -2), (-8, 7), (0, 4), (6, 2.5), (10, -2), (3, -4)]
    drawing.add_rotated(head, tilt * 0.4, skull, metal_colour)
    drawing.add_rotated(
        head, tilt * 0.4, [(0, 1.6), (7.6, 0.6), (8.4, -1.6), (1, -1.6)], NEAR_BLACK
    )
    drawing.add_rotated(
        head, tilt * 0.4, [(2, 1), (7, 0.2), (7, -1), (3, -1)], eye_colour, glows=True
    )
    draw_scythe(pose.arm, metal_colour, DANGER if pose.is_attacking else (176, 168, 206))


def _draw_drone(
    drawing: Drawing, pose: EnemyPose, metal_colour: Colour, eye_colour: Colour
) -> None:
    core, tilt = (0.0, 38 + 1.4 * math.sin(pose.stride * math.tau)), -pose.lean

    def draw_part(points: list[Point], colour: Colour, *, glows: bool = False) -> None:
        drawing.add_rotated(core, tilt, points, colour, glows=glows)

    draw_part([(-2, 6), (-8, 17), (-17, 19), (-9, 4)], scale_colour(metal_colour, 0.65))
    draw_part(
        [(-15, -3), (-25 - 4 * (pose.stride * 4 % 1), -1), (-15, 2)], (150, 110, 255), glows=True
    )
    draw_part([(-16, -4), (-6, -6), (-6, 5), (-16, 3)], metal_colour)
    draw_part([(-3, -7), (3, -7), (4, -12), (-2, -12)], scale_colour(metal_colour, 0.6))
    draw_part(
        [(-6, -11), (8, -11), (9, -12.6), (18, -12.6), (18, -15.4), (-4, -16.5)], metal_colour
    )
    draw_part([move_polar((0, 0), angle, 10) for angle in range(22, 382, 45)], ENEMY, glows=True)
    draw_part([(-8, 5), (-13, 13), (-2, 11), (7, 8), (9.5, 4.5), (0, 7)], metal_colour)
    lens, muzzle = transform_points(core, tilt, [(5.5, -0.5), (19, -14)])
    drawing.add_circle(lens, 4.2, NEAR_BLACK)
    drawing.add_circle((lens[0] + 0.8, lens[1]), 2.2, eye_colour, glows=True)
    if pose.is_attacking:
        drawing.add_circle(muzzle, 2.6, DANGER, glows=True)


def _draw_brute(
    drawing: Drawing, pose: EnemyPose, metal_colour: Colour, eye_colour: Colour
) -> None:
    hip, tilt = (0.0, 24.0), -pose.lean
    shoulder, head = transform_points(hip, tilt, [(-5, 27), (9, 33)])

    def draw_hammer(angle: float, colour: Colour) -> None:
        fist = move_polar(shoulder, angle, 32)
        elbow = compute_joint(shoulder, fist, -17)
        drawing.add_limb([shoulder, elbow], [4.4, 3.4], scale_colour(colour, 0.7))
        drawing.add_limb([elbow, fist], [4, 5.4], colour)
        block = [(-3, -8), (7, -8), (10, -5), (10, 5), (7, 8), (-3, 8)]
        drawing.add_rotated(fist, angle + 15, block, scale_colour(colour, 0.85))
        stripe = [(4, -7), (6, -7), (6, 7), (4, 7)]
        drawing.add_rotated(fist, angle + 15, stripe, eye_colour, glows=pose.is_attacking)

    draw_hammer(pose.arm + 14, scale_colour(metal_colour, 0.6))
    _draw_leg(drawing, hip, pose.stride + 0.5, 12.5, 5.2, scale_colour(metal_colour, 0.65))
    _draw_leg(drawing, hip, pose.stride, 12.5, 5.2, metal_colour)
    for x in (-15, -9):
        stack = [(x, 26), (x + 4, 26), (x + 2.5, 41), (x - 1.5, 40)]
        drawing.add_rotated(hip, tilt, stack, scale_colour(metal_colour, 0.7))
    shell = [(-8, 2), (8, 2), (17, 18), (14, 31), (-8, 35), (-17, 24)]
    drawing.add_rotated(hip, tilt, shell, ENEMY, glows=True)
    drawing.add_rotated(hip, tilt, [(-8, 2), (-3, 2), (-10, 23), (-17, 24)], _SHADOWED_PLATE)
    drawing.add_rotated(
        hip, tilt, [(-9, -3), (9, -3), (10, 5), (-10, 5)], scale_colour(metal_colour, 0.6)
    )
    drawing.add_rotated(head, tilt, [(-6, -4), (-5, 5), (4, 6), (9, 1), (8, -5)], metal_colour)
    drawing.add_rotated(head, tilt, [(-1, 2.4), (8, 2), (8.6, -1.8), (-1, -1.4)], NEAR_BLACK)
    drawing.add_rotated(
        head, tilt, [(1, 1.2), (8, 1), (8, -0.8), (1, -0.6)], eye_colour, glows=True
    )
    draw_hammer(pose.arm - 14, metal_colour)
    drawing.add_rotated(shoulder, tilt, [(-8, -3), (-6, 6), (3, 8), (7, 1), (3, -5)], metal_colour)


def _draw_boss(drawing: Drawing, pose: EnemyPose, metal_colour: Colour, eye_colour: Colour) -> None:
    hip, tilt = (0.0, 40.0), -pose.lean
    shoulder, head, core = transform_points(hip, tilt, [(-10, 33), (6, 45), (9, 22)])

    def draw_part(
        origin: Point, points: list[Point], colour: Colour, *, glows: bool = False
    ) -> None:
        drawing.add_rotated(origin, tilt, points, colour, glows=glows)

    for spread in (0, 24, 48):
        feather = [(0, -3), (20, -5), (46 - spread / 4, 0), (18, 3)]
        drawing.add_rotated(
            shoulder, tilt + 122 + spread, feather, scale_colour(metal_colour, 0.55)
        )
        vein = [(14, -1), (40 - spread / 4, 0), (14, 0.8)]
        drawing.add_rotated(shoulder, tilt + 122 + spread, vein, (150, 84, 255), glows=True)
    draw_part(hip, [(-12, 8), (-27, -26), (-17, -19), (-13, -30), (0, 0)], (66, 24, 82))
    _draw_leg(drawing, hip, pose.stride + 0.5, 20.5, 6.4, scale_colour(metal_colour, 0.65))
    cannon = move_polar(hip, -32, 30)
    drawing.add_limb(
        [core, compute_joint(core, cannon, -24)], [4.5, 4], scale_colour(metal_colour, 0.5)
    )
    drawing.add_limb(
        [compute_joint(core, cannon, -24), cannon], [5.6, 4.6], scale_colour(metal_colour, 0.65)
    )
    drawing.add_circle((cannon[0] + 2, cannon[1]), 2.6, eye_colour, glows=True)
    _draw_leg(drawing, hip, pose.stride, 20.5, 6.4, metal_colour)

    draw_part(hip, [(-8, 4), (8, 4), (21, 25), (16, 38), (-12, 41), (-21, 28)], ENEMY, glows=True)
    draw_part(hip, [(-8, 4), (-3, 4), (-13, 27), (-21, 28)], _SHADOWED_PLATE)
    draw_part(
        hip, [(-12, -5), (0, -10), (12, -5), (10, 7), (-10, 7)], scale_colour(metal_colour, 0.7)
    )
    drawing.add_circle(core, 6, NEAR_BLACK)
    drawing.add_circle(core, 3.6, eye_colour, glows=True)
    draw_part(head, [(-3, 4), (-13, 17), (-8, 1)], (176, 168, 206))
    draw_part(head, [(-7, -6), (-7, 5), (2, 8), (9, 4), (11, -3), (5, -9)], metal_colour)
    draw_part(head, [(2, 6), (7, 19), (7.5, 4)], (176, 168, 206))
    draw_part(head, [(-1, 3), (9.6, 1.6), (10.6, -2.6), (1, -2.6)], NEAR_BLACK)
    draw_part(head, [(1.5, 1.6), (9.6, 0.2), (9.6, -1.4), (3, -1)], eye_colour, glows=True)

    hand = move_polar(shoulder, pose.arm - 12, 33)
    elbow = compute_joint(shoulder, hand, -18)
    blade_angle = pose.arm + 18
    blade = [(5, -5), (48, -6), (62, 4), (5, 4)]
    drawing.add_rotated(hand, blade_angle, blade, scale_colour(metal_colour, 0.8))
    edge = [(7, -5.4), (48, -6.4), (62, 4), (47, -3.4), (7, -3)]
    drawing.add_rotated(hand, blade_angle, edge, eye_colour, glows=True)
    drawing.add_limb(
        [move_polar(hand, blade_angle, -9), move_polar(hand, blade_angle, 6)],
        [2, 2.6],
        scale_colour(metal_colour, 0.6),
    )
    drawing.add_limb([shoulder, elbow], [5, 3.8], scale_colour(metal_colour, 0.7))
    drawing.add_limb([elbow, hand], [5, 4.2], metal_colour)
    draw_part(shoulder, [(-11, -4), (-16, 13), (-5, 9), (5, 10), (9, 1), (3, -7)], metal_colour)


_ENEMY_DRAW_FUNCTIONS: dict[str, Callable[[Drawing, EnemyPose, Colour, Colour], None]] = {
    "stalker": _draw_stalker,
    "drone": _draw_drone,
    "brute": _draw_brute,
    "boss": _draw_boss,
}

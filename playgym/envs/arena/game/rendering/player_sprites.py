"""Player sprites, drawn from a parameterized skeleton."""

import math
from functools import lru_cache
from typing import NamedTuple

from playgym.envs.arena.game.moves import Move
from playgym.envs.arena.game.player_controller import PlayerController
from playgym.envs.arena.game.rendering.palette import (
    NEAR_BLACK,
    PLAYER,
    SWORD_LIGHT,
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
)

_ARMOUR: Colour = (180, 192, 220)
_SHADED: Colour = (98, 108, 150)
_SUIT: Colour = (40, 46, 82)
_SCARF: Colour = (24, 158, 168)
_BLADE: Colour = (140, 204, 255)
_ANIMATION_STEPS = 8


class Pose(NamedTuple):
    """Skeleton parameters, facing right. Angles are in degrees: 0 is forward and 90 is up."""

    hip_y: float = 25
    lean: float = 8
    front_x: float = 9
    front_y: float = 0
    back_x: float = -10
    back_y: float = 0
    arm: float = -60
    sword: float = -22
    off_arm: float = -125
    wind: float = 0.25
    flutter: float = 0


_LUNGE = Pose(hip_y=20, lean=24, front_x=15, back_x=-18, off_arm=-165, wind=0.9)
_WINDUP = Pose(hip_y=23, lean=-6, front_x=11, back_x=-12, off_arm=-40, wind=0.4)
_JUMP = Pose(hip_y=27, lean=6, front_x=7, front_y=12, back_x=-7, back_y=4, arm=-130, sword=-160)
_FLINCH = Pose(hip_y=23, lean=-26, front_x=12, back_x=-7, arm=-10, sword=50, off_arm=20)
_KNOCKED_DOWN = Pose(6, -68, 22, 0, 15, 0, arm=-20, sword=-4, off_arm=-150, wind=0.6)
_SPRINT = Pose(17, 52, 10, 2, -23, 6, arm=-170, sword=178, off_arm=-160, wind=1)

# Each swing has three keyframes: start, strike and end.
_SWING_KEYFRAMES: dict[str, tuple[Pose, Pose, Pose]] = {
    "down": (
        _WINDUP._replace(arm=100, sword=150),
        _LUNGE._replace(arm=0, sword=5),
        _LUNGE._replace(arm=-50, sword=-32, lean=30),
    ),
    "up": (
        _LUNGE._replace(arm=-90, sword=-150),
        _LUNGE._replace(arm=10, sword=20, lean=12),
        _WINDUP._replace(arm=75, sword=110, hip_y=26, off_arm=-140),
    ),
    "level": (
        _WINDUP._replace(arm=-170, sword=-190),
        _LUNGE._replace(arm=-10, sword=-4),
        _LUNGE._replace(arm=15, sword=28, lean=16),
    ),
    "thrust": (
        _WINDUP._replace(arm=-150, sword=2),
        _LUNGE._replace(arm=0, sword=0, lean=38, hip_y=17, back_x=-23),
        _LUNGE._replace(arm=-4, sword=-3, lean=32, hip_y=18, back_x=-22),
    ),
    "spin": (
        _WINDUP._replace(arm=170, sword=180),
        _LUNGE._replace(arm=0, sword=0, lean=8),
        _LUNGE._replace(arm=-700, sword=-720, lean=12),
    ),
    "slam": (
        _WINDUP._replace(arm=115, sword=200, lean=-18, hip_y=26, off_arm=100),
        _LUNGE._replace(arm=-10, sword=0, lean=36, hip_y=17),
        _LUNGE._replace(arm=-42, sword=-24, lean=44, hip_y=15),
    ),
    "rise": (
        _LUNGE._replace(arm=-70, sword=-30),
        _JUMP._replace(arm=45, sword=50, lean=0),
        _JUMP._replace(arm=88, sword=95, lean=-10),
    ),
    "dive": (
        _JUMP._replace(arm=95, sword=130),
        _LUNGE._replace(arm=-35, sword=-42, lean=40, hip_y=15),
        _LUNGE._replace(arm=-45, sword=-30, lean=34, hip_y=17),
    ),
    "dash": (_SPRINT, _SPRINT, _SPRINT._replace(lean=36, hip_y=20, flutter=1)),
}


def get_strike_frame(move: Move) -> int:
    """Return the frame on which a move's swing passes through its target."""
    return move.hit_frames[0] if move.hit_frames else 1


def get_player_pose(player: PlayerController, clock: int) -> Pose:
    """Return the player's pose, from a set small enough for every sprite to be cached."""
    if player.move is not None:
        start, strike, end = _SWING_KEYFRAMES[player.move.swing]
        age, strike_frame = player.move_age, get_strike_frame(player.move)
        if age < strike_frame:
            return _interpolate_pose(start, strike, (age * 3 // strike_frame / 3) ** 2)
        steps = _ANIMATION_STEPS if player.move.swing == "spin" else 4
        progress = (age - strike_frame) * steps // (player.move.frames - strike_frame) / (steps - 1)
        return _interpolate_pose(
            strike, end, progress if player.move.swing == "spin" else progress**0.5
        )
    if player.stun_frames:
        return _KNOCKED_DOWN if player.is_knocked_down else _FLINCH
    if player.y > 0:
        return _JUMP if player.vy > 0 else _JUMP._replace(front_y=5, back_y=8, sword=-195, wind=1)
    if player.is_running:
        return _compute_running_pose(clock // 2 % 12 / 12)
    idle_phase = clock // 7 % _ANIMATION_STEPS / _ANIMATION_STEPS
    return Pose(hip_y=24.6 + 0.6 * math.sin(idle_phase * math.tau), flutter=idle_phase)


@lru_cache(maxsize=512)
def render_player(size: Size, pose: Pose, facing: int) -> Sprite:
    """Return the player's sprite, anchored between the feet."""
    return _build_player_drawing(pose).render_opaque(size, facing, outlined=True)


@lru_cache(maxsize=96)
def render_afterimage(size: Size, pose: Pose, facing: int, brightness: float) -> Sprite:
    """Return the blue afterimage of a fast move."""
    sprite = render_player(size, pose, facing)
    rgb = sprite.rgb[..., 1:2] / 255 * scale_colour(SWORD_LIGHT, brightness)
    return Sprite(rgb.astype(sprite.rgb.dtype), None, sprite.left, sprite.top)


def _interpolate_pose(start: Pose, end: Pose, fraction: float) -> Pose:
    return Pose(*(a + (b - a) * fraction for a, b in zip(start, end, strict=True)))


def _compute_running_pose(phase: float) -> Pose:
    swing, lift = math.cos(phase * math.tau), -math.sin(phase * math.tau)
    return Pose(
        hip_y=23 + 1.6 * abs(swing),
        lean=26,
        front_x=15 * swing - 2,
        front_y=max(0, 10 * lift) + 3 * max(0, -swing),
        back_x=-15 * swing - 2,
        back_y=max(0, -10 * lift) + 3 * max(0, swing),
        arm=-140 + 8 * swing,
        sword=-172 + 4 * swing,
        off_arm=-70 + 55 * swing,
        wind=1,
        flutter=phase * 2,
    )


def _build_player_drawing(pose: Pose) -> Drawing:
    drawing = Drawing()
    hip = (0.0, pose.hip_y)
    shoulder = move_polar(hip, 90 - pose.lean, 15)
    head = move_polar(shoulder, 90 - pose.lean * 0.6, 8.2)

    _draw_scarf(drawing, move_polar(shoulder, 90 - pose.lean, 3), pose)
    _draw_arm(drawing, shoulder, move_polar(shoulder, pose.off_arm, 13), _SHADED)
    _draw_leg(drawing, hip, (pose.back_x, pose.back_y), _SHADED)
    tail = [(2, 2), (-4, 3), (-8 - 7 * pose.wind, -12 + 8 * pose.wind), (-2, -8)]
    drawing.add_rotated(hip, -pose.lean * 0.4, tail, scale_colour(_SCARF, 0.75))
    _draw_leg(drawing, hip, (pose.front_x, pose.front_y), _ARMOUR)

    drawing.add_limb([hip, shoulder], [3.6, 3.6], _SUIT)
    jacket = [(-4.2, 2), (3.6, 2), (4, 7), (6.4, 12), (4.4, 17.5), (-4.6, 18), (-5.8, 12)]
    drawing.add_rotated(hip, -pose.lean, jacket, PLAYER, glows=True)
    drawing.add_rotated(hip, -pose.lean, [(-4.4, 1), (4, 0.6), (4, 2.6), (-4.4, 3)], _SUIT)

    tilt = -pose.lean * 0.4
    drawing.add_rotated(head, tilt, [(1, 4.6), (-10.5, 7), (-5, 2), (-9, 0.5), (-3, -2)], PLAYER)
    helmet = [(-4.4, 1), (-2.6, 4.4), (2, 4.8), (5, 2), (5, -2), (2.6, -4.8), (-3, -3.4)]
    drawing.add_rotated(head, tilt, helmet, _ARMOUR)
    drawing.add_rotated(head, tilt, [(-1, 1.8), (5.4, 1.8), (5.2, -1.8), (1, -1.4)], NEAR_BLACK)
    drawing.add_rotated(head, tilt, [(1.4, 0.8), (5.4, 0.6), (5.4, -0.5), (2, -0.3)], _BLADE)

    hand = move_polar(shoulder, pose.arm, 14)
    drawing.add_rotated(hand, pose.sword, [(-5, -1), (3, -1), (3, 1), (-5, 1)], _SUIT)
    blade = [(3, -1.5), (30, -1.3), (37, 1.4), (3, 1.2)]
    drawing.add_rotated(hand, pose.sword, blade, SWORD_LIGHT, glows=True)
    drawing.add_rotated(hand, pose.sword, [(3, -0.4), (30, -0.3), (36, 1.2), (3, 1.1)], _BLADE)
    drawing.add_rotated(hand, pose.sword, [(2, -3), (3.6, -2.4), (3.6, 2.4), (2, 3)], _ARMOUR)
    _draw_arm(drawing, shoulder, hand, _ARMOUR)
    return drawing


def _draw_scarf(drawing: Drawing, neck: Point, pose: Pose) -> None:
    joints = [neck]
    for index in range(6):
        ripple = 24 * math.sin(index * 1.1 - pose.flutter * math.tau)
        joints.append(move_polar(joints[-1], 238 - 58 * pose.wind + ripple, 4.4))
    drawing.add_limb(joints, [2.2, 2.2, 2.1, 1.9, 1.6, 1.1, 0.3], _SCARF)


def _draw_arm(drawing: Drawing, shoulder: Point, hand: Point, colour: Colour) -> None:
    elbow = compute_joint(shoulder, hand, -7.6)
    drawing.add_limb([shoulder, elbow], [1.9, 1.5], _SUIT)
    drawing.add_limb([elbow, hand], [2, 1.6], colour)
    drawing.add_circle(shoulder, 2.5, colour)


def _draw_leg(drawing: Drawing, hip: Point, sole: Point, colour: Colour) -> None:
    ankle = (sole[0], sole[1] + 2)
    knee = compute_joint(hip, ankle, 13.2)
    drawing.add_limb([hip, knee], [3.4, 2.2], _SHADED if colour == _ARMOUR else _SUIT)
    drawing.add_limb([knee, ankle], [2.7, 1.5], colour)
    drawing.add_rotated(sole, -3 * sole[1], [(-2, 0), (5, 0), (1.6, 3.2), (-1.8, 3.2)], colour)

"""The player controller: converts key presses to movement and move chains."""

from collections.abc import Set

from playgym.envs.arena.game.moves import (
    AIR_MOVES,
    DASH,
    GROUND_MOVES,
    SPECIAL_MOVES,
    UP_DASH,
    Move,
)
from playgym.envs.arena.game.units import GRAVITY

Interval = tuple[float, float]

MAX_HP = 100
MAX_SHIELD = 7
CHEST_HEIGHT = 34

_WALK_SPEED = 2.8
_JUMP_SPEED = 4.6
_AIR_MOVE_FALL_SPEED = 0.3
_CHAIN_TIMEOUT_FRAMES = 24
_DASH_COOLDOWN_FRAMES = 26
_MAX_QUEUED_KEYS = 4  # a five-press combo can be typed faster than it plays
_QUEUED_KEYS = ("space", "j", "i", "u", "8", "9")
_FLINCH_FRAMES = 12
_KNOCK_DOWN_FRAMES = 48
_IMMUNITY_FRAMES = 16
_SHIELD_DELAY_FRAMES = 240
_DAMAGE_PER_SHIELD_POINT = 5


class PlayerController:
    """The player's physical state and input queue."""

    def __init__(self, x: float) -> None:
        self.x = x
        self.y = 0.0
        self.vy = 0.0
        self.facing = 1
        self.hp = MAX_HP
        self.shield = MAX_SHIELD
        self.move: Move | None = None
        self.move_age = 0
        self.last_move: str | None = None
        self.is_running = False
        self.stationary_frames = 0
        self.stun_frames = 0
        self.is_knocked_down = False
        self.charge_frames = 0
        self._requested_facing = 1
        self._key_queue: list[str] = []
        self._chain = ""
        self._is_air_chain = False
        self._idle_frames = 0
        self._dash_cooldown = 0
        self._has_dashed_up = False
        self._immunity_frames = 0
        self._frames_since_damage = 0

    @property
    def is_immune(self) -> bool:
        """Whether attacks pass through the player."""
        return self._immunity_frames > 0 or (self.move is not None and self.move.grants_immunity)

    @property
    def striking_move(self) -> Move | None:
        """The current move if it hits on this frame, else None."""
        return (
            self.move if self.move is not None and self.move_age in self.move.hit_frames else None
        )

    def handle_input(self, pressed: Set[str], held: Set[str]) -> None:
        """Process the keys newly `pressed` on this frame."""
        if ("a" if self._requested_facing > 0 else "d") in pressed:
            self._requested_facing = -self._requested_facing
            self._key_queue.clear()
        if self.stun_frames:
            if self.is_knocked_down and "space" in pressed:
                self.stun_frames = 1
            return
        if "o" in pressed:
            self._try_dash(upward="w" in held)
        for key in _QUEUED_KEYS:
            if key in pressed and len(self._key_queue) < _MAX_QUEUED_KEYS:
                modifier = "w+" if "w" in held else "s+" if "s" in held else ""
                self._key_queue.append(modifier + key if key == "j" else key)

    def advance(self, held: Set[str], wall_bounds: Interval, enemy_bounds: Interval) -> None:
        """Advance one frame within `wall_bounds` and, unless piercing, `enemy_bounds`."""
        direction = ("d" in held) - ("a" in held)
        self._requested_facing = direction or self._requested_facing
        self._dash_cooldown -= 1
        self._immunity_frames -= 1
        self.charge_frames = self.charge_frames + 1 if "j" in held and not self.stun_frames else 0
        if self.move is not None:
            self.move_age += 1
            if self.move_age >= self.move.frames:
                self.move = None
        if self.move is None and self._key_queue:
            self._handle_queued_key(self._key_queue.pop(0))

        speed = 0.0
        if self.stun_frames:
            self.stun_frames -= 1
            self.is_knocked_down = self.is_knocked_down and self.stun_frames > 0
        elif self.move is None:
            self.facing = self._requested_facing
            self._idle_frames += 1
            speed = direction * _WALK_SPEED
        else:
            speed = self.facing * self.move.lunge_speed
        x = self.x + speed
        if self.move is None or not self.move.pierces:
            x = min(max(x, enemy_bounds[0]), enemy_bounds[1])
        x = min(max(x, wall_bounds[0]), wall_bounds[1])
        self.is_running = self.move is None and x != self.x
        self.stationary_frames = self.stationary_frames + 1 if x == self.x and self.y == 0 else 0
        self.x = x
        if self.y > 0 or self.vy > 0:
            self._apply_gravity()

    def interrupt_with(self, move: Move, facing: int) -> None:
        """Start `move` immediately, cancelling the current move, stun and queued keys."""
        self._reset_action_state()
        self._requested_facing = facing
        self._start_move(move)

    def update_shield(self, frames_per_point: int) -> None:
        """Recharge the shield after `_SHIELD_DELAY_FRAMES` without damage."""
        self._frames_since_damage += 1
        if self._frames_since_damage >= _SHIELD_DELAY_FRAMES + frames_per_point:
            self._frames_since_damage = _SHIELD_DELAY_FRAMES
            self.restore_health(0, 1)

    def restore_health(self, hp: int, shield_points: int) -> None:
        """Restore health and shield."""
        self.hp = min(MAX_HP, self.hp + hp)
        self.shield = min(MAX_SHIELD, self.shield + shield_points)

    def take_damage(self, damage: int, *, knocks_down: bool) -> None:
        """Apply `damage`. The shield halves it and prevents the flinch."""
        shielded = self.shield > 0
        self.shield = max(0, self.shield - max(1, damage // _DAMAGE_PER_SHIELD_POINT))
        self.hp = max(0, self.hp - (damage // 2 if shielded else damage))
        self._frames_since_damage = 0
        if knocks_down or not shielded:
            self._reset_action_state()
            self.is_knocked_down = knocks_down
            self.stun_frames = _KNOCK_DOWN_FRAMES if knocks_down else _FLINCH_FRAMES
        self._immunity_frames = self.stun_frames + _IMMUNITY_FRAMES

    def _reset_action_state(self) -> None:
        self._key_queue.clear()
        self._chain = ""
        self.move = None
        self.stun_frames = 0
        self.is_knocked_down = False

    def _try_dash(self, *, upward: bool) -> None:
        if self._dash_cooldown > 0 or (self.move is not None and not self.move.is_cancellable):
            return
        upward = upward and self.y > 0 and not self._has_dashed_up
        self._has_dashed_up |= upward
        self._dash_cooldown = _DASH_COOLDOWN_FRAMES
        self.interrupt_with(UP_DASH if upward else DASH, self._requested_facing)
        self.move_age = -1  # `advance` increments it on this same frame

    def _handle_queued_key(self, key: str) -> None:
        in_air = self.y > 0
        if self._idle_frames > _CHAIN_TIMEOUT_FRAMES or in_air != self._is_air_chain:
            self._chain = ""
        self._is_air_chain = in_air
        if key == "space":
            self._chain = ""
            if not in_air:
                self.vy = _JUMP_SPEED
        elif key in SPECIAL_MOVES:
            self._chain = ""
            if self.hp > SPECIAL_MOVES[key].hp_cost:
                self._start_move(SPECIAL_MOVES[key])
        else:
            table = AIR_MOVES if in_air else GROUND_MOVES
            key = key if key in table else "j"  # there is no rising slash in the air
            self._chain = self._chain + key if self._chain + key in table else key
            self._start_move(table[self._chain])

    def _start_move(self, move: Move) -> None:
        self.move = move
        self.move_age = 0
        self.last_move = move.name
        self.facing = self._requested_facing
        self.hp -= move.hp_cost
        self.vy = move.rise_speed if move.rise_speed > 0 or self.y > 0 else 0.0
        self._idle_frames = 0

    def _apply_gravity(self) -> None:
        if self.move is not None and self.move.rise_speed == 0:
            self.y -= _AIR_MOVE_FALL_SPEED
        else:
            self.y += self.vy
            self.vy -= GRAVITY
        if self.y <= 0:
            self.y = self.vy = 0.0
            self._has_dashed_up = False

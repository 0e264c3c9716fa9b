"""Combat planning. Enemies cannot be segmented from the scenery, so hits reveal their position."""

from collections.abc import Iterator, Mapping
from itertools import chain, cycle, repeat
from random import Random
from typing import Literal, NamedTuple

from playgym.policies.icey.state_estimator import StateEstimator, Tier

Focus = Literal["auto", "left", "right"]
Style = Literal["auto", "aggressive", "steady", "cautious"]

OPPOSITE_SIDE = {"left": "right", "right": "left"}
COMBO_WEIGHTS = {
    **{"jjiii": 6, "jjji": 5, "jjjji": 4, "jjjjj": 3, "ji": 3, "w+j": 2, "s+j": 2},
    **{"iii": 1, "iiij": 2, "a+jjj": 2, "jo": 2},
    **{"jjiii|jjj": 3, "jjj|s+j": 3, "jjjjj|s+j": 2, "iii|s+j": 1, "w+j|s+j": 2, "k|s+j": 2},
    **{"k|jjjj|o": 5, "k|jjj|o": 4, "w+j|jjj|o": 4, "k|ji": 2, "k|jjii": 2, "k|jjji": 2},
}
_MOVES = ("combo", "heavy", "light", "chase", "dash", "wait", "whirlwind", "rush")
_TIER_WEIGHTS: dict[Tier, tuple[float, ...]] = {
    "healthy": (14, 6, 4, 1, 2, 0, 0.4, 0.3),
    "cautious": (7, 4, 3, 2, 3, 1, 0.2, 0.2),
    "danger": (4, 2, 2, 2, 3, 3, 0.1, 0.1),
}
_STYLE_TIERS: dict[Style, Tier] = {
    "aggressive": "healthy",
    "steady": "cautious",
    "cautious": "danger",
}
_MOVE_MS, _MOVES_PER_SWEEP = 300, 8


class Plan(NamedTuple):
    """A short action sequence, and the reason for it.

    Attributes:
        items: Space-separated sequence items.
        reason: The value for `Policy.reason`.
        ends_on: "hit" to cancel the rest when an attack hits, or "miss" when attacks stop hitting.
    """

    items: str
    reason: str
    ends_on: Literal["", "hit", "miss"] = ""


def sample_weighted(random: Random, weights: Mapping[str, float]) -> str:
    """Sample a key with probability proportional to its weight."""
    return random.choices(list(weights), list(weights.values()))[0]


class CombatPlanner:
    """Chooses plans during fights. It never retreats: low health only makes it dodge more."""

    def __init__(self, state: StateEstimator, random: Random, tap_spacing_s: float) -> None:
        self._state, self._random = state, random
        self._contact_s = max(3 * tap_spacing_s, 0.4)  # a hit this recent implies an enemy in range
        self._search_plans = self._iter_search_plans("right", initial_moves=2)
        self._facing = "right"
        self._chained_combo_count = self._dodge_count = 0

    def get_tier(self, style: Style) -> Tier:
        """Return the tier that `style` forces, or else the one derived from HP and shield."""
        return _STYLE_TIERS.get(style, self._state.tier)

    def is_obsolete(self, plan: Plan) -> bool:
        """Return whether the plan's `ends_on` condition is met."""
        get_time_since = self._state.get_time_since
        if plan.ends_on == "hit":
            return get_time_since("hit") < get_time_since("plan")
        return (
            plan.ends_on == "miss"
            and min(get_time_since("hit"), get_time_since("plan")) > self._contact_s
        )

    def choose_plan(self, facing: str, focus: Focus, style: Style) -> Plan:
        """Return the plan of the first matching rule."""
        state, self._facing = self._state, facing
        in_contact = state.get_time_since("hit") <= min(
            self._contact_s, state.get_time_since("left it")
        )
        if state.get_time_since("hit") < state.get_time_since("panic") - self._contact_s:
            self._dodge_count = 0
        maybe_knocked_down = (
            state.get_time_since("blow") < 0.5 or state.get_time_since("motion") > 0.6
        )
        if maybe_knocked_down and state.try_trigger("get up", 1):
            return Plan("jump", "maybe knocked down: getting up")
        if state.get_time_since("flash") < 0.3 and state.try_trigger("dodge", 0.9):
            return self._plan_dodge("a flash: dodging")
        if (
            self._is_hp_critical
            and in_contact
            and state.try_trigger("panic", 2 if self._dodge_count < 3 else 6)
        ):
            self._dodge_count = self._dodge_count % 3 + 1
            return self._plan_dodge(f"HP is {state.hp:.0%}: dodging, then facing back")
        if 0.7 <= state.get_time_since("execute") <= 3.2 and state.try_trigger("overload", 3.2):
            return Plan("overload", "absorbing an execute's crystals")
        if focus != "auto" and not (in_contact and facing == focus):
            return self._plan_approach(focus, f"focus is {focus}")
        if in_contact:
            return self._plan_attack(self.get_tier(style))
        if side := self._enemy_side:
            self._search_plans = self._iter_search_plans(side, initial_moves=3)
            return self._plan_approach(side, f"a sign points {side}")
        return next(self._search_plans)

    @property
    def _is_hp_critical(self) -> bool:
        hp, shield = self._state.hp, self._state.shield
        return hp < 0.3 or (hp < 0.45 and shield < 0.2)

    @property
    def _enemy_side(self) -> str | None:
        readings = self._state.readings
        keycap_x = 0.5 if readings["execute_x"] is None else readings["execute_x"]
        offset = readings["enemy_arrow"] or keycap_x - 0.5
        return None if abs(offset) <= 0.08 else "right" if offset > 0 else "left"

    def _plan_dodge(self, reason: str) -> Plan:
        self._state.record_event("left it")
        self._search_plans = self._iter_search_plans(self._facing, initial_moves=2)
        return Plan(f"dash:{OPPOSITE_SIDE[self._facing]}:60 wait:60", reason)

    def _plan_approach(self, side: str, reason: str, duration_ms: int = _MOVE_MS) -> Plan:
        return Plan(f"move:{side}:{duration_ms} light_{side} wait:60", reason, "hit")

    def _plan_attack(self, tier: Tier) -> Plan:
        weights = dict(zip(_MOVES, _TIER_WEIGHTS[tier], strict=True))
        if self._is_hp_critical:
            weights |= {"whirlwind": 0, "rush": 0}  # they cost HP
        continues_combo = 0 < self._chained_combo_count < 3 and tier != "danger"
        move = "combo" if continues_combo else sample_weighted(self._random, weights)
        self._chained_combo_count = self._chained_combo_count % 3 + 1 if move == "combo" else 0
        ahead = self._facing
        items = {
            "combo": sample_weighted(self._random, COMBO_WEIGHTS).replace(
                "a+", "d+" if ahead == "right" else "a+"
            ),
            "chase": f"chase:{ahead}",
            "wait": "wait:260 j",
        }.get(move, move)
        self._search_plans = self._iter_search_plans(ahead, initial_moves=1)
        return Plan(items, f"{tier}: {items}", "miss")

    def _iter_search_plans(self, side: str, initial_moves: int) -> Iterator[Plan]:
        """Search for an enemy: `initial_moves` toward `side`, then longer alternating sweeps."""
        extras = cycle(("dash", "k|jjj|o", "u"))
        for move_count in chain((initial_moves, initial_moves + 3), repeat(_MOVES_PER_SWEEP)):
            for move_index in range(move_count):
                ms = _MOVE_MS if move_index else _MOVE_MS // 2
                yield self._plan_approach(side, f"no enemy in reach: sweeping {side}", ms)
            if self._state.get_time_since("hit") > 5:
                yield Plan(extra := next(extras), f"no hit for 5 s: trying {extra}", "hit")
            side = OPPOSITE_SIDE[side]

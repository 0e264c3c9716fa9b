"""Game state estimation from readings and frames."""

import math
from typing import Literal

from playgym.policies.base import NumericReadings
from playgym.vision.colour import compute_coverage, mask_above, to_luma
from playgym.vision.frame import Pixels
from playgym.vision.motion import measure_motion

Tier = Literal["healthy", "cautious", "danger"]

_FIGHT_TIMEOUT_S = 6.0
_HEAVY_DAMAGE = 0.065  # fraction of HP lost in one step
_PIXEL_THRESHOLD = 12  # per channel
_NEW_SCENE_FRACTION, _MOTION_FRACTION, _FLASH_FRACTION = 0.15, 0.008, 0.03  # of the image area


class StateEstimator:
    """The latest readings, and the time of each event's last occurrence, in game seconds.

    Attributes:
        readings: The latest readings.
        now_s: The time of `readings`.
        hp: The last readable HP.
        shield: The last readable shield.
        tier: The combat tier, derived from `hp` and `shield`.
        is_fighting: Whether a fight is in progress.
        fight_count: The number of fights that have started.
        min_boss_hp: The minimum of the boss bar, or None if none was detected.
        emptied_bar_count: The number of times that the boss bar has refilled.
    """

    def __init__(self) -> None:
        self.readings: NumericReadings = {}
        self.now_s = 0.0
        self.hp = self.shield = 1.0
        self.tier: Tier = "cautious"
        self.is_fighting = self._is_barrier_fight = False
        self.fight_count = self.emptied_bar_count = 0
        self.min_boss_hp: float | None = None
        self._last_boss_hp = 1.0
        self._event_times_s: dict[str, float] = {}
        self._scene_image: Pixels | None = None
        self._previous_image: Pixels | None = None

    def record_event(self, event: str) -> None:
        """Record that `event` occurs at `now_s`."""
        self._event_times_s[event] = self.now_s

    def get_time_since(self, event: str) -> float:
        """Return the seconds since `event` last occurred, or infinity if it never did."""
        return self.now_s - self._event_times_s.get(event, -math.inf)

    def try_trigger(self, event: str, cooldown_s: float) -> bool:
        """Record `event` and return True, unless it occurred within `cooldown_s`."""
        if is_due := self.get_time_since(event) >= cooldown_s:
            self.record_event(event)
        return is_due

    def update(self, image: Pixels, readings: NumericReadings, now_s: float) -> None:
        """Update the state from one step's observation."""
        is_first, self.readings, self.now_s = not self.readings, readings, now_s
        if readings["hp"] is not None:
            self.hp, self.shield = readings["hp"], readings["shield"] or 0.0
            tiers: tuple[Tier, ...] = ("healthy", "cautious", "danger")
            self.tier = tiers[(self.hp < 0.6) + (self.shield < 0.5)]
        events = {
            "hit": readings["hit"],
            "blow": (readings["hurt"] or 0) >= _HEAVY_DAMAGE,
            "fight": readings["fight"],
            "no keycap": is_first or not readings["execute"],
            "no menu": is_first or not (readings["paused"] or readings["upgrade"]),
            "hud": is_first or readings["hp"] is not None or readings["paused"],
        }
        self._event_times_s |= {event: now_s for event, occurred in events.items() if occurred}
        self._update_fight_state()
        self._detect_image_events(image)

    def _update_fight_state(self) -> None:
        readings, was_fighting = self.readings, self.is_fighting
        if readings["hp"] is None:
            return
        # A fight between barriers ends when they disappear; any other ends by timeout.
        self._is_barrier_fight = bool(readings["barrier"]) or (
            self._is_barrier_fight and not readings["hurt"] and self._has_recent_fight
        )
        self.is_fighting = bool(readings["barrier"]) or (
            self._has_recent_fight and not self._is_barrier_fight
        )
        if self.is_fighting and not was_fighting:
            self.fight_count += 1
            self.record_event("fight began")
        if (boss := readings["boss"]) is not None:
            self.emptied_bar_count += boss > self._last_boss_hp + 0.5
            self._last_boss_hp, self.min_boss_hp = boss, min(boss, self.min_boss_hp or 1.0)

    @property
    def _has_recent_fight(self) -> bool:
        return self.get_time_since("fight") < _FIGHT_TIMEOUT_S

    def _detect_image_events(self, image: Pixels) -> None:
        if (
            self.is_fighting
            and compute_coverage(mask_above(to_luma(image), 210)) >= _FLASH_FRACTION
        ):
            self.record_event("flash")
        if self._previous_image is None or self._scene_image is None:
            self._previous_image = self._scene_image = image
            self._event_times_s |= dict.fromkeys(("change", "motion", "new scene"), self.now_s)
        elif self.try_trigger("compared", 0.2):
            if moved := measure_motion(self._previous_image, image, 0):
                self.record_event("change")
            if (
                moved
                and measure_motion(self._previous_image, image, _PIXEL_THRESHOLD)
                >= _MOTION_FRACTION
            ):
                self.record_event("motion")
            if (
                self.is_fighting
                or measure_motion(self._scene_image, image, _PIXEL_THRESHOLD) >= _NEW_SCENE_FRACTION
            ):
                self._scene_image = image
                self.record_event("new scene")
            self._previous_image = image

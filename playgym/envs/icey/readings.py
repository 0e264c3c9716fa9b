"""The `icey_*` reading kinds, which a colour and a tolerance cannot express."""

import math
from collections import deque
from collections.abc import Callable
from typing import Annotated, ClassVar

import cv2
from pydantic import Field

from playgym.envs.icey import detectors
from playgym.envs.profile.conditions import ReadingValue
from playgym.envs.profile.fields import Seconds, UnitInterval
from playgym.envs.profile.readings import Reader, ReaderContext, Reading
from playgym.vision.colour import compute_coverage, mask_above, to_luma
from playgym.vision.frame import Pixels

_LOW_HP = 0.35


class _DetectorReading(Reading):
    """A pure function of the box, recomputed at most once per `every_s`."""

    is_stateful = True  # comparing a large box with the previous one costs more than it saves
    every_s: Seconds = 0.0

    def detect_value(self, rgb: Pixels) -> float | None:
        raise NotImplementedError

    def create_reader(self, context: ReaderContext, box_size: tuple[int, int]) -> Reader:
        next_read_s, value = -math.inf, None

        def read(rgb: Pixels) -> ReadingValue:
            nonlocal next_read_s, value
            if context.time_s >= next_read_s:
                next_read_s, value = context.time_s + self.every_s, self.detect_value(rgb)
            return None if value is None else float(value)

        return read


def _create_detector_reading(
    detector: Callable[[Pixels], float | None], *, is_coarse: bool
) -> type[Reading]:
    class FunctionReading(_DetectorReading):
        is_subsampled = is_coarse

        def detect_value(self, rgb: Pixels) -> float | None:
            return detector(rgb)

    return FunctionReading


class _FractionReading(Reading):
    """The matching fraction of the box divided by `full`, or `empty_value` up to `floor`."""

    empty_value: ClassVar[float | None] = 0.0
    full: Annotated[float, Field(gt=0, le=1)]
    floor: UnitInterval = 0.0

    def measure_fraction(self, rgb: Pixels) -> float:
        raise NotImplementedError

    def create_reader(self, context: ReaderContext, box_size: tuple[int, int]) -> Reader:
        def read(rgb: Pixels) -> ReadingValue:
            fraction = self.measure_fraction(rgb)
            return min(fraction / self.full, 1.0) if fraction > self.floor else self.empty_value

        return read


class _HudReading(_FractionReading):
    is_stateful = True  # the background moves, so caching by pixels never hits

    def measure_fraction(self, rgb: Pixels) -> float:
        return compute_coverage(mask_above(to_luma(rgb), 150))


class _HpReading(_FractionReading):
    empty_value = None  # the bar is never empty during play, so empty means hidden

    def measure_fraction(self, rgb: Pixels) -> float:
        return detectors.measure_hp_fraction(rgb)


class _ShieldReading(_FractionReading):
    def measure_fraction(self, rgb: Pixels) -> float:
        return compute_coverage(detectors.SHIELD_YELLOW(rgb))


class _ComboReading(_FractionReading):
    is_stateful = True

    def measure_fraction(self, rgb: Pixels) -> float:
        return compute_coverage(detectors.COMBO_GOLD(rgb))


class _HitReading(Reading):
    """1 when the combo counter gains gold pixels. Between hits its bar only shrinks."""

    is_stateful = True
    required_readings = ("combo",)

    def create_reader(self, context: ReaderContext, box_size: tuple[int, int]) -> Reader:
        latest: Pixels | None = None

        def read(rgb: Pixels) -> ReadingValue:
            nonlocal latest
            previous, latest = (
                latest,
                detectors.COMBO_GOLD(rgb) if context.readings["combo"] else None,
            )
            if latest is None or previous is None:
                return float(latest is not None)
            return float(cv2.countNonZero(cv2.subtract(latest, previous)) > 0.0004 * latest.size)

        return read


class _DamageReading(Reading):
    """HP lost relative to the recent minimum, because glare can only increase the reading."""

    is_stateful = is_subsampled = True
    required_readings = ("hp",)

    def create_reader(self, context: ReaderContext, box_size: tuple[int, int]) -> Reader:
        recent: deque[float] = deque(maxlen=3)

        def read(_: Pixels) -> ReadingValue:
            if not isinstance(hp := context.readings["hp"], float):
                return None
            lost = min(recent, default=hp) - hp
            recent.append(hp)
            return lost if lost > 0.015 else 0.0

        return read


class _TextDurationReading(Reading):
    """Seconds for which the same white text has been visible; unreadable without text."""

    is_stateful = True
    level: Annotated[int, Field(ge=40, le=254)]
    floor: UnitInterval
    range: tuple[float, float] = (0, 20)

    def create_reader(self, context: ReaderContext, box_size: tuple[int, int]) -> Reader:
        latest: Pixels | None = None
        since_s = 0.0

        def read(rgb: Pixels) -> ReadingValue:
            nonlocal latest, since_s
            previous = latest
            latest = detectors.find_white_text(rgb, self.level, self.floor, context.frame_size[0])
            if latest is None:
                return None
            if (
                previous is None
                or cv2.countNonZero(latest ^ previous) > cv2.countNonZero(latest) / 2
            ):
                since_s = context.time_s
            return context.time_s - since_s

        return read


class _DeathReading(Reading):
    """1 on a red-brown screen after a fight or low HP. Neither signal alone is sufficient."""

    is_stateful = is_subsampled = True
    required_readings = ("hp", "fight", "death_screen")

    def create_reader(self, context: ReaderContext, box_size: tuple[int, int]) -> Reader:
        in_danger = False

        def read(_: Pixels) -> ReadingValue:
            nonlocal in_danger
            readings = context.readings
            if isinstance(hp := readings["hp"], float):
                in_danger = hp < _LOW_HP or bool(readings["fight"])
            return float(in_danger and bool(readings["death_screen"]))

        return read


ICEY_KINDS: dict[str, type[Reading]] = {
    "icey_hud": _HudReading,
    "icey_hp": _HpReading,
    "icey_shield": _ShieldReading,
    "icey_combo": _ComboReading,
    "icey_hit": _HitReading,
    "icey_hurt": _DamageReading,
    "icey_text": _TextDurationReading,
    "icey_dead": _DeathReading,
    "icey_boss": _create_detector_reading(detectors.measure_boss_health, is_coarse=False),
    "icey_red_line": _create_detector_reading(detectors.has_red_line, is_coarse=False),
    "icey_guide_arrow": _create_detector_reading(detectors.detect_guide_arrow, is_coarse=False),
    "icey_chest": _create_detector_reading(detectors.find_chest_x, is_coarse=False),
    "icey_keycap": _create_detector_reading(detectors.find_keycap_x, is_coarse=False),
    "icey_enemy_arrow": _create_detector_reading(detectors.detect_enemy_arrow, is_coarse=True),
    "icey_barrier": _create_detector_reading(detectors.has_barrier, is_coarse=True),
    "icey_upgrade": _create_detector_reading(detectors.is_upgrade_screen, is_coarse=True),
    "icey_death_screen": _create_detector_reading(detectors.is_death_screen, is_coarse=True),
}

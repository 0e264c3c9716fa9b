"""The built-in reading kinds. Each is a configuration table that creates a reader."""

import math
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, PlainValidator, ValidationInfo, model_validator
from typing_extensions import override

from playgym.envs.profile.conditions import Conditions, Readings, ReadingValue, evaluate_conditions
from playgym.envs.profile.fields import (
    ColourChannel,
    Function,
    KeyedError,
    Region,
    Seconds,
    UnitInterval,
    create_choice_validator,
    normalize_keyword,
    resolve_profile_path,
)
from playgym.envs.profile.validated_table import ValidatedTable, to_numeric_conditions
from playgym.envs.registry import find_target, load_reference
from playgym.errors import UsageError, format_unknown_name
from playgym.vision import motion, ocr
from playgym.vision.colour import (
    Direction,
    compute_coverage,
    compute_median_position,
    mask_colour,
    measure_bar_fill,
)
from playgym.vision.digits import GLYPH_FILES, GlyphMatcher
from playgym.vision.frame import Pixels
from playgym.vision.number_layout import Alignment, NumberLayout, NumberReader
from playgym.vision.templates import Template

_SCROLL_WIDTH_PX = 320
_REALTIME_OCR_INTERVAL_S = 0.5
_MAX_GLYPH_PX, _MAX_GLYPH_COMPARISONS = 512, 20_000_000


@dataclass(slots=True)
class ReaderContext:
    """The state that is available to a reader in addition to its pixels.

    Attributes:
        time_s: Game time in seconds.
        can_wait: Whether the game is suspended during a read, so that a reader may block.
        frame_size: The (width, height) of the full frame.
        readings: The readings computed so far for this frame.
    """

    time_s: float = 0.0
    can_wait: bool = True
    frame_size: tuple[int, int] = (1, 1)
    readings: Readings = field(default_factory=dict)


Reader = Callable[[Pixels], ReadingValue]
Axis = Annotated[Literal["x", "y"], create_choice_validator("x", "y")]


class Reading(ValidatedTable):
    """Base class of reading kinds, with the keys that they share."""

    is_stateful: ClassVar[bool] = False  # whether identical pixels can yield different values
    is_subsampled: ClassVar[bool] = False  # whether a sparse sample of the box is sufficient
    required_readings: ClassVar[tuple[str, ...]] = ()  # readings that must be defined before it

    kind: str
    box: Region = (0, 0, 1, 1)
    range: tuple[float, float] = (0, 1)
    requires: Conditions = ()
    observed: bool = True

    @model_validator(mode="after")
    def _validate_range(self) -> Self:
        if self.range[0] >= self.range[1]:
            raise KeyedError("range", f"a range is [lowest, highest], got {list(self.range)}")
        return self

    @property
    def is_text(self) -> bool:
        """Whether the value is a string instead of a number."""
        return False

    @property
    def dependencies(self) -> tuple[str, ...]:
        """The names of the readings that it depends on."""
        return tuple(c.reading for group in self.get_conditions().values() for c in group)

    @override
    def get_box(self) -> Region:
        return self.box

    @override
    def get_conditions(self) -> dict[str, Conditions]:
        return {"requires": self.requires, "kind": to_numeric_conditions(*self.required_readings)}

    def get_input_size(self, box_size: tuple[int, int]) -> tuple[int, int] | None:
        """Return the size to which the box is resized for the reader, or None for any size."""
        return None

    def create_reader(self, context: ReaderContext, box_size: tuple[int, int]) -> Reader:
        """Return a new function from the box's RGB pixels to the value, for one episode."""
        raise NotImplementedError


class _ColourReading(Reading):
    colour: tuple[ColourChannel, ColourChannel, ColourChannel]
    tolerance: ColourChannel = 30


class PositionReading(_ColourReading):
    """The median position of `colour` in the box, from 0 to 1; unreadable if it is absent."""

    axis: Axis = "x"

    def create_reader(self, context: ReaderContext, box_size: tuple[int, int]) -> Reader:
        """Return a reader of the median position along `axis`."""
        axis = "xy".index(self.axis)
        return lambda rgb: compute_median_position(
            mask_colour(rgb, self.colour, self.tolerance), axis
        )


class ColourFractionReading(_ColourReading):
    """The fraction of the box that matches `colour`, divided by `full`."""

    full: Annotated[float, Field(gt=0, le=1)] = 1.0

    def _measure_fraction(self, mask: Pixels) -> float:
        return compute_coverage(mask)

    def create_reader(self, context: ReaderContext, box_size: tuple[int, int]) -> Reader:
        """Return a reader of the fraction, clipped to 1."""
        return lambda rgb: min(
            self._measure_fraction(mask_colour(rgb, self.colour, self.tolerance)) / self.full, 1.0
        )


class BarReading(ColourFractionReading):
    """The fill level of a bar that grows in `direction`."""

    direction: Annotated[Direction, create_choice_validator("right", "left", "up", "down")] = (
        "right"
    )

    def _measure_fraction(self, mask: Pixels) -> float:
        return measure_bar_fill(mask, self.direction)


def load_template(name: Any, info: ValidationInfo) -> Template:
    """Load the template image at `name`, relative to the profile."""
    return Template.from_file(_require_path(resolve_profile_path(name, info)))


def _load_glyphs(name: Any, info: ValidationInfo) -> GlyphMatcher:
    directory = _require_path(resolve_profile_path(name, info))
    files = {path.name.lower(): path for path in directory.glob("*")}
    templates = {}
    for character, stem in GLYPH_FILES.items():
        if path := files.get(f"{stem}.png"):
            templates[character] = Template.from_file(path)
            if max(size := templates[character].size) > _MAX_GLYPH_PX:
                raise ValueError("{} is {}x{}; crop it to one digit".format(path, *size))
    if not templates:
        raise ValueError(
            f"{directory} has none of 0.png to 9.png; create them with playgym calibrate"
        )
    return GlyphMatcher(templates)


def _require_path(path: Path) -> Path:
    if not path.exists():
        raise ValueError(
            format_unknown_name("file", path.name, (p.name for p in path.parent.glob("*")))
        )
    return path


def _check_box_size(box_size: tuple[int, int], min_size: tuple[int, int]) -> tuple[int, int]:
    if box_size[0] < min_size[0] or box_size[1] < min_size[1]:
        sizes = "{}x{} but needs {}x{}".format(*box_size, *min_size)
        raise KeyedError("box", f"the box is {sizes} pixels; widen it")
    return box_size


class DigitsReading(Reading):
    """A number rendered in the game's glyphs. `NumberLayout` describes the optional keys."""

    glyphs: Annotated[Any, PlainValidator(_load_glyphs)]
    threshold: UnitInterval = 0.85
    range: tuple[float, float] = (0, 999)
    min_digits: Annotated[int, Field(ge=1)] | None = None
    align: Annotated[Alignment, create_choice_validator("left", "right")] | None = None
    max_gap: Annotated[int, Field(ge=0)] | None = None
    pitch: Annotated[int, Field(ge=1)] | None = None
    background: Annotated[Any, PlainValidator(load_template)] = None
    prefix: Annotated[Any, PlainValidator(load_template)] = None

    def get_input_size(self, box_size: tuple[int, int]) -> tuple[int, int]:
        """Validate and return `box_size`, because the glyphs have the profile's resolution."""
        glyph = self.glyphs.max_glyph_size
        width, height = _check_box_size(box_size, glyph)
        position_count = (width - glyph[0] + 1) * (height - glyph[1] + 1)
        if position_count * glyph[0] * glyph[1] > _MAX_GLYPH_COMPARISONS:
            raise KeyedError(
                "box", f"{width}x{height} is too large to search; fit it to the number"
            )
        if self.prefix:
            _check_box_size(box_size, (self.prefix.size[0] + glyph[0], self.prefix.size[1]))
            if self.prefix.size[1] != height:
                message = f"the image is {self.prefix.size[1]} pixels high but the box is {height}"
                raise KeyedError("prefix", f"{message}; crop it with the box's top and bottom")
        if self.background and self.background.size != box_size:
            sizes = "{}x{} but the box is {}x{}".format(*self.background.size, *box_size)
            raise KeyedError("background", f"the image is {sizes} pixels; crop it to the box")
        return box_size

    def create_reader(self, context: ReaderContext, box_size: tuple[int, int]) -> Reader:
        """Return a glyph-matching reader."""
        max_gap = self.glyphs.max_glyph_size[0] // 2 if self.max_gap is None else self.max_gap
        layout = NumberLayout(
            self.min_digits, self.align, max_gap, self.pitch, self.background, self.prefix
        )
        return NumberReader(self.glyphs, self.threshold, layout)


class TemplateReading(Reading):
    """1 if the template `image` matches anywhere in the box, else 0."""

    image: Annotated[Any, PlainValidator(load_template)]
    threshold: UnitInterval = 0.85

    def get_input_size(self, box_size: tuple[int, int]) -> tuple[int, int]:
        """Validate and return `box_size`, because the template has the profile's resolution."""
        return _check_box_size(box_size, self.image.size)

    def create_reader(self, context: ReaderContext, box_size: tuple[int, int]) -> Reader:
        """Return a reader that compares the best match score with `threshold`."""
        return lambda rgb: float(self.image.compute_best_score(rgb) >= self.threshold)


class MotionReading(Reading):
    """The fraction of the box that changed since the previous step."""

    is_stateful = True
    threshold: ColourChannel = 12

    def create_reader(self, context: ReaderContext, box_size: tuple[int, int]) -> Reader:
        """Return a reader that compares consecutive frames."""
        latest: Pixels | None = None

        def read(rgb: Pixels) -> ReadingValue:
            nonlocal latest
            previous, latest = latest, rgb
            return (
                None if previous is None else motion.measure_motion(previous, rgb, self.threshold)
            )

        return read


class ScrollReading(Reading):
    """Pixels scrolled right (or down) since the previous step, or since reset if `total`."""

    is_stateful = True
    axis: Axis = "x"
    total: bool = False
    threshold: UnitInterval = 0.1
    range: tuple[float, float] = (-100, 100)

    def get_input_size(self, box_size: tuple[int, int]) -> tuple[int, int]:
        """Return `box_size`, repeatedly halved to bound the cost of a read."""
        width, height = _check_box_size(box_size, (8, 8))
        while max(width, height) > _SCROLL_WIDTH_PX and min(width, height) >= 16:
            width, height = width // 2, height // 2
        return width, height

    def create_reader(self, context: ReaderContext, box_size: tuple[int, int]) -> Reader:
        """Return a reader that estimates the shift between consecutive frames."""
        axis = "xy".index(self.axis)
        scale = box_size[axis] / self.get_input_size(box_size)[axis]
        latest: motion.Edges | None = None
        total = 0.0

        def read(rgb: Pixels) -> ReadingValue:
            nonlocal latest, total
            previous, latest = latest, motion.compute_edges(rgb)
            if previous is None:
                return total if self.total else None
            if (shift := motion.estimate_scroll(previous, latest, self.threshold)) is None:
                return None
            total += shift[axis] * scale
            return total if self.total else shift[axis] * scale

        return read


class OcrReading(Reading):
    """Text, or the first number in it, recognised whenever the box changes.

    In lockstep the step waits for the result. In real time a worker thread computes it.
    """

    is_stateful = True
    number: bool = False
    search: bool = False
    every_s: Annotated[float, Field(ge=0)] | None = None
    range: tuple[float, float] = (0, 999)

    @property
    def is_text(self) -> bool:
        """Whether the value is a string instead of a number."""
        return not self.number

    def create_reader(self, context: ReaderContext, box_size: tuple[int, int]) -> Reader:
        """Return an OCR reader, or raise if the `ocr` extra is missing."""
        ocr.require_ocr()
        return _OcrReader(self, context)


class _OcrReader:
    def __init__(self, config: OcrReading, context: ReaderContext) -> None:
        self._config, self._context = config, context
        self._executor = ThreadPoolExecutor(1)
        self._future: Future[ReadingValue] | None = None
        self._last_pixels: Pixels | None = None
        default_interval_s = 0.0 if context.can_wait else _REALTIME_OCR_INTERVAL_S
        self._interval_s = default_interval_s if config.every_s is None else config.every_s
        self._next_read_s = 0.0
        self._value: ReadingValue = None

    def _run_ocr(self, rgb: Pixels) -> ReadingValue:
        text = ocr.read_text(rgb, search=self._config.search)
        return ocr.parse_first_number(text) if self._config.number else text or None

    def __call__(self, rgb: Pixels) -> ReadingValue:
        if self._future and self._future.done():
            self._value, self._future = self._future.result(), None
        context = self._context
        if self._future or context.time_s < self._next_read_s:
            return self._value
        if self._last_pixels is None or not np.array_equal(rgb, self._last_pixels):
            if context.can_wait or self._last_pixels is None:
                self._value = self._run_ocr(rgb)
            else:
                self._future = self._executor.submit(self._run_ocr, rgb)
            self._last_pixels, self._next_read_s = rgb, context.time_s + self._interval_s
        return self._value


class PythonReading(Reading):
    """The result of `call` on the box's RGB pixels: a number, or None for unreadable."""

    is_stateful = True
    call: Function

    def create_reader(self, context: ReaderContext, box_size: tuple[int, int]) -> Reader:
        """Return a reader that invokes `call` and validates its result."""

        def read(rgb: Pixels) -> ReadingValue:
            result = self.call(rgb.copy())  # readings share their pixels
            try:
                number = math.nan if result is None else float(result)
            except (TypeError, ValueError):
                message = f"{self.call!r} returned {result!r}"
                raise UsageError(message, hint="Return a number or None.") from None
            return number if math.isfinite(number) else None

        return read


class FlagReading(Reading):
    """1 while conditions on earlier readings are met, else 0."""

    is_stateful = is_subsampled = True
    when: Conditions = ()
    any: Conditions = ()
    for_s: Seconds = 0.0
    linger_s: Seconds = 0.0

    @override
    def get_conditions(self) -> dict[str, Conditions]:
        return {"when": self.when, "any": self.any, **super().get_conditions()}

    def create_reader(self, context: ReaderContext, box_size: tuple[int, int]) -> Reader:
        """Return a reader that applies the `for_s` delay and the `linger_s` hold."""
        since_s, until_s = math.inf, -math.inf

        def read(_: Pixels) -> ReadingValue:
            nonlocal since_s, until_s
            now_s, readings = context.time_s, context.readings
            if evaluate_conditions(self.when, readings) and (
                not self.any or any(c.is_met(readings) for c in self.any)
            ):
                since_s = min(since_s, now_s)
                if now_s - since_s >= self.for_s:
                    until_s = now_s + self.linger_s
            else:
                since_s = math.inf
            return float(now_s <= until_s)

        return read


READING_KINDS: dict[str, type[Reading]] = {
    "bar": BarReading,
    "colour": ColourFractionReading,
    "position": PositionReading,
    "digits": DigitsReading,
    "template": TemplateReading,
    "motion": MotionReading,
    "scroll": ScrollReading,
    "ocr": OcrReading,
    "python": PythonReading,
    "flag": FlagReading,
}


def get_reading_kinds(kind: str) -> Mapping[str, type[Reading]]:
    """Return the kinds of the target whose name prefixes `kind`, or else the generic kinds."""
    target = None if kind in READING_KINDS else find_target(kind.partition("_")[0])
    return (
        load_reference(target.reading_kinds) if target and target.reading_kinds else READING_KINDS
    )


def _parse_reading(data: Any, info: ValidationInfo) -> Reading:
    if not isinstance(data, dict):
        raise ValueError(f"expected a table with a kind, got {data!r}")
    kind = next(
        (
            normalize_keyword(value)
            for key, value in data.items()
            if normalize_keyword(key) == "kind"
        ),
        None,
    )
    if kind is None:
        raise KeyedError("kind", f"missing; add one of {', '.join(READING_KINDS)}")
    kinds = get_reading_kinds(str(kind))
    if not isinstance(kind, str) or kind not in kinds:
        raise KeyedError("kind", format_unknown_name("kind", kind, kinds))
    return kinds[kind].model_validate(data, context=info.context)


AnyReading = Annotated[Reading, PlainValidator(_parse_reading)]

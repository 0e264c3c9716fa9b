"""The tables that all screen-based targets share: readings, rewards and ends."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, PrivateAttr, model_validator
from typing_extensions import override

from playgym.envs.profile.conditions import Condition, Conditions
from playgym.envs.profile.fields import (
    IN_BATCHES,
    MAX_SIDE_PX,
    Function,
    KeyedError,
    Region,
    Seconds,
    Size,
    Table,
    create_choice_validator,
    normalize_keyword,
    to_pixel_box,
)
from playgym.envs.profile.readings import AnyReading, Reading
from playgym.envs.profile.validated_table import ValidatedTable, to_numeric_conditions
from playgym.errors import format_unknown_name
from playgym.vision.frame import Box

_IMAGE_WIDTH = 160


def _validate_reading_name(name: str) -> str:
    if not re.fullmatch(r"\w+", name):
        raise ValueError(f"a reading's name is letters, digits and '_', got {name!r}")
    return name


def _parse_start(value: Any) -> Any:
    if type(value) not in (int, float) and normalize_keyword(value) != "first":
        raise ValueError(f'expected a number or "first", got {value!r:.80}')
    return normalize_keyword(value)


class StepConfig(Table):
    """The `[step]` table: the game's frame rate and the frames per step."""

    fps: Annotated[float, Field(ge=1, le=1000)] = 60.0
    frames: Annotated[int, Field(ge=1, le=10_000)] = 4

    def to_frames(self, seconds: float) -> int:
        """Convert `seconds` to the nearest whole number of frames."""
        return round(seconds * self.fps)


class ObservationConfig(ValidatedTable):
    """The `[observation]` table: the crop and size of `obs["image"]`."""

    size: Size | None = None
    box: Region = (0, 0, 1, 1)

    @override
    def get_box(self) -> Region:
        return self.box

    def get_image_size(self, box: Box) -> tuple[int, int]:
        """Return `size`, or else a default size with the aspect ratio of `box`."""
        width, height = box.size
        rows = min(max(round(_IMAGE_WIDTH * height / width), 1), MAX_SIDE_PX)
        return self.size or (_IMAGE_WIDTH, rows)


class RewardConfig(ValidatedTable):
    """One reward term: from a reading, from a function, or a constant."""

    reading: str | None = None
    on: Annotated[
        str, create_choice_validator("change", "increase", "decrease", "record", "value")
    ] = "change"
    start: Annotated[float | Literal["first"] | None, BeforeValidator(_parse_start)] = None
    call: Function | None = None
    scale: float = 1.0
    ignore_above: Annotated[float, Field(gt=0)] | None = None
    when: Conditions = ()
    once: bool = False

    @override
    def get_conditions(self) -> dict[str, Conditions]:
        return {"reading": to_numeric_conditions(self.reading), "when": self.when}

    @model_validator(mode="after")
    def _validate_source(self) -> Self:
        if self.reading is not None and self.call is not None:
            raise KeyedError("call", "a reward takes a reading or a call; remove one")
        if self.reading is None and self.model_fields_set & {"on", "ignore_above", "start"}:
            raise KeyedError("reading", "missing; 'on', 'ignore_above' and 'start' need it")
        return self


class EndConfig(ValidatedTable):
    """One termination or truncation condition."""

    when: Conditions = ()
    for_s: Seconds = 0.0
    reward: float = 0.0
    truncate: bool = False

    @override
    def get_conditions(self) -> dict[str, Conditions]:
        return {"when": self.when}

    @model_validator(mode="after")
    def _validate_trigger(self) -> Self:
        if not self.when and not self.for_s:
            raise KeyedError("when", "missing; give a condition, or for_s alone for a time limit")
        return self


class Task(Table):
    """Readings, rewards and ends. Subclasses add the target-specific tables."""

    step: StepConfig = Field(default_factory=StepConfig)
    observation: ObservationConfig = Field(default_factory=ObservationConfig)
    readings: Annotated[
        dict[Annotated[str, AfterValidator(_validate_reading_name)], AnyReading],
        IN_BATCHES,
        Field(max_length=256),
    ] = Field(default_factory=dict)
    rewards: Annotated[dict[str, RewardConfig], IN_BATCHES] = Field(default_factory=dict)
    ends: Annotated[dict[str, EndConfig], IN_BATCHES] = Field(default_factory=dict)
    reflex: str | None = None

    _path: Path = PrivateAttr()
    _text: str = PrivateAttr()

    def model_post_init(self, context: Any, /) -> None:
        """Store the source file's path and text from the validation context."""
        self._path, self._text = context["path"], context["text"]

    @property
    def path(self) -> Path:
        """The path of the source file."""
        return self._path

    @property
    def text(self) -> str:
        """The contents of the source file at load time."""
        return self._text

    @property
    def size(self) -> tuple[int, int]:
        """The reference resolution (width, height) of boxes and points."""
        raise NotImplementedError

    @property
    def text_reading_names(self) -> frozenset[str]:
        """The names of the readings whose value is a string."""
        return frozenset(name for name, reading in self.readings.items() if reading.is_text)

    @model_validator(mode="after")
    def _validate_tables(self) -> Self:
        for path, table in self._iter_tables():
            try:
                self._check_table(table)
                self._check_reading_references(table)
            except KeyedError as error:
                raise KeyedError(f"{path}.{error.key}", str(error)) from None
        return self

    def _iter_tables(self) -> Iterator[tuple[str, ValidatedTable]]:
        yield "observation", self.observation
        yield from ((f"readings.{name}", table) for name, table in self.readings.items())
        yield from ((f"rewards.{name}", table) for name, table in self.rewards.items())
        yield from ((f"ends.{name}", table) for name, table in self.ends.items())

    def _check_table(self, table: ValidatedTable) -> None:
        if box := table.get_box():
            pixel_box = to_pixel_box(box, self.size, self.size)
            if isinstance(table, Reading):
                table.get_input_size(pixel_box.size)

    def _check_reading_references(self, table: ValidatedTable) -> None:
        for key, conditions in table.get_conditions().items():
            for condition in conditions:
                self._check_condition(key, condition)
                name = condition.reading
                if isinstance(table, Reading) and not self._is_defined_before(name, table):
                    raise KeyedError(key, f"move {name!r} above this reading")

    def _check_condition(self, key: str, condition: Condition) -> None:
        name = condition.reading
        if name not in self.readings:
            raise KeyedError(key, format_unknown_name("reading", name, self.readings))
        is_text = self.readings[name].is_text
        if "readable" not in condition.test and is_text != (condition.test == "contains"):
            description = "text; use 'contains', or set number = true" if is_text else "a number"
            raise KeyedError(key, f"{name!r} is {description}")

    def _is_defined_before(self, name: str, reading: Reading) -> bool:
        order = [id(other) for other in self.readings.values()]
        return order.index(id(self.readings[name])) < order.index(id(reading))

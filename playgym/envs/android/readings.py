"""Reading kinds whose source is logcat or the UI tree instead of pixels."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Self, cast

from pydantic import (
    AfterValidator,
    Field,
    PlainValidator,
    PrivateAttr,
    TypeAdapter,
    ValidationInfo,
    model_validator,
)

from playgym.devices.android.logcat import LEVELS, LogLine
from playgym.devices.android.ui_tree import Element, match_elements
from playgym.envs.profile.conditions import ReadingValue
from playgym.envs.profile.fields import (
    KeyedError,
    Region,
    create_choice_validator,
    normalize_keyword,
)
from playgym.envs.profile.readings import (
    AnyReading,
    Reader,
    ReaderContext,
    Reading,
    get_reading_kinds,
)
from playgym.errors import format_unknown_name
from playgym.vision.ocr import parse_first_number

_MAX_NUMBER = 1e30  # keeps sums and rewards finite


def _compile_pattern(pattern: Any) -> re.Pattern[str]:
    if not isinstance(pattern, str) or len(pattern) > 2000:
        raise ValueError(f"expected a regular expression in quotes, got {pattern!r:.80}")
    try:
        return re.compile(pattern)
    except (re.error, RecursionError, OverflowError) as error:
        raise ValueError(f"{pattern!r} is not a valid regular expression: {error}") from None


def _normalize_log_filter(text: str) -> str:
    if not (match := re.fullmatch(r"([^\s:,-][^\s:,]*)(?::([VDIWEFS]))?", text.strip(), re.I)):
        raise ValueError(f"expected a tag with no spaces, or 'Tag:I', got {text!r}")
    return f"{match[1]}:{(match[2] or 'V').upper()}"


Pattern = Annotated[re.Pattern[str], PlainValidator(_compile_pattern)]
LogFilter = Annotated[str, AfterValidator(_normalize_log_filter)]


@dataclass(slots=True)
class DeviceState:
    """The non-pixel device output of an episode's latest step.

    Attributes:
        log_lines: The new log lines.
        elements: The UI tree, or None if there is none for this step.
        log_values: Each log reading's value, stored here because a rotation recreates the readers.
    """

    log_lines: Sequence[LogLine] = ()
    elements: Sequence[Element] | None = None
    log_values: dict[int, ReadingValue] = field(default_factory=dict)


class DeviceReading(Reading):
    """The base class of readings computed from a `DeviceState`."""

    is_stateful = True
    box: Region = (0, 0, 1e-5, 1e-5)  # a one-pixel placeholder that is never read
    value: str
    _device_state: DeviceState = PrivateAttr(default_factory=DeviceState)

    @property
    def is_text(self) -> bool:
        """Whether the value is a string instead of a number."""
        return self.value == "text"

    def bind_state(self, state: DeviceState) -> Self:
        """Return a copy that reads from `state`."""
        copy = self.model_copy()
        copy._device_state = state
        return copy


class LogReading(DeviceReading):
    """Aggregates the episode's log lines whose start matches `pattern`."""

    tag: LogFilter | None = None
    pattern: Pattern
    value: Annotated[str, create_choice_validator("count", "last", "sum", "text")] = "count"
    start: float | None = None
    range: tuple[float, float] = (0, 999)

    @model_validator(mode="after")
    def _validate_options(self) -> Self:
        if self.value != "count" and not self.pattern.groups:
            raise KeyedError("pattern", f"value = {self.value!r} needs a capture group")
        if self.requires:
            raise KeyedError("requires", "lines would be missed; put the condition on the reward")
        return self

    def create_reader(self, context: ReaderContext, box_size: tuple[int, int]) -> Reader:
        """Return a reader that accumulates the matching log lines."""
        state, kind, pattern = self._device_state, self.value, self.pattern
        expected_tag, _, level_name = (self.tag or "*:V").partition(":")
        min_level = LEVELS.index(level_name)  # another reading's filter may pass lower levels
        initial_value = (
            None if self.is_text else self.start if kind == "last" else self.start or 0.0
        )

        def read_log(_: object) -> ReadingValue:
            value = state.log_values.get(id(self), initial_value)
            for level, tag, message in state.log_lines:
                if (
                    expected_tag in (tag, "*")
                    and level >= min_level
                    and (match := pattern.match(message))
                ):
                    if kind == "text":
                        value = match[1]
                    elif (
                        number := 1.0 if kind == "count" else _parse_number(match[1])
                    ) is not None:
                        value = number if kind == "last" else cast(float, value) + number
            state.log_values[id(self)] = value
            return value

        return read_log


def _parse_number(text: str | None) -> float | None:
    try:
        return number if abs(number := float(text or "")) < _MAX_NUMBER else None
    except ValueError:
        return None


class UiReading(DeviceReading):
    """A property of the elements that match `element`. Unreadable while there is no UI tree."""

    element: Annotated[str, Field(pattern=r"\S")]
    value: Annotated[
        str, create_choice_validator("present", "count", "checked", "number", "text")
    ] = "present"

    def create_reader(self, context: ReaderContext, box_size: tuple[int, int]) -> Reader:
        """Return a reader that queries the current UI tree."""

        def read_elements(_: object) -> ReadingValue:
            if (elements := self._device_state.elements) is None:
                return None
            matches = match_elements(elements, self.element)
            if self.value in ("present", "count"):
                return float(len(matches) if self.value == "count" else bool(matches))
            if self.value == "checked":
                return next((float(e.checked) for e in matches if e.checked is not None), None)
            if not matches or matches[0].editable:  # never expose typed text
                return None
            return matches[0].label if self.is_text else parse_first_number(matches[0].label)

        return read_elements


_ANDROID_KINDS: dict[str, type[Reading]] = {"logcat": LogReading, "ui": UiReading}
_GENERIC_ADAPTER: TypeAdapter[Reading] = TypeAdapter(AnyReading)


def _parse_reading(data: Any, info: ValidationInfo) -> Reading:
    items = data.items() if isinstance(data, dict) else ()
    kind = next(
        (str(normalize_keyword(value)) for key, value in items if normalize_keyword(key) == "kind"),
        "",
    )
    if kind in _ANDROID_KINDS:
        return _ANDROID_KINDS[kind].model_validate(data, context=info.context)
    if kind and kind not in (kinds := get_reading_kinds(kind)):
        raise KeyedError("kind", format_unknown_name("kind", kind, [*kinds, *_ANDROID_KINDS]))
    return _GENERIC_ADAPTER.validate_python(data, context=info.context)


AndroidReading = Annotated[Reading, PlainValidator(_parse_reading)]

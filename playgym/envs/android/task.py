"""The schema of an Android task: the shared profile tables and the device-specific ones."""

import os
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainValidator,
    SecretStr,
    ValidationInfo,
    model_validator,
)
from typing_extensions import override

from playgym.devices.android.keycodes import parse_keycode
from playgym.devices.android.logcat import LEVELS
from playgym.devices.android.system_queries import PACKAGE_PATTERN
from playgym.devices.android.transport import MAX_FINGERS
from playgym.envs.android import textproto
from playgym.envs.android.readings import AndroidReading, LogFilter, LogReading, Pattern
from playgym.envs.profile.fields import (
    KeyedError,
    Region,
    Seconds,
    Size,
    Table,
    create_choice_validator,
    normalize_keyword,
    resolve_profile_path,
    to_list,
)
from playgym.envs.profile.loading import Functions, Parser, load_task
from playgym.envs.profile.task import ObservationConfig, Task
from playgym.envs.profile.validated_table import ValidatedTable
from playgym.errors import ProfileError, format_unknown_name
from playgym.redaction import redact_profile
from playgym.vision.frame import Box

ACTION_KINDS = ("grid", "touch")
_IMAGE_SIDE = 160
_BUILTIN_DIRECTORY = Path(__file__).parent / "tasks"
_OPERATIONS = (
    "launch", "activity", "stop", "tap", "tap_element", "swipe", "key", "text", "wait_s",
    "shell", "adb", "install", "push", "pin",
)  # fmt: skip


def _normalize_key(name: str) -> str:
    parse_keycode(name)
    return name.strip().lower()


def _resolve_apk(source: Any, info: ValidationInfo) -> Path | bytes:
    return source if isinstance(source, bytes) else resolve_profile_path(source, info)


Key = Annotated[str, AfterValidator(_normalize_key)]
Package = Annotated[str, Field(pattern=f"^{PACKAGE_PATTERN}$")]
Activity = Annotated[str, Field(pattern=r"^[\w.]+/[\w.$]+$")]
Pixel = Annotated[int, Field(ge=0)]
CellCount = Annotated[int, Field(ge=1, le=100)]


class ScreenConfig(Table):
    """The reference screen size for boxes, and the size of scrcpy's video."""

    size: Size = (720, 1280)
    stream_side: Annotated[int, Field(ge=128, le=4096)] | None = None


class ImageConfig(ObservationConfig):
    """The region and size of `obs["image"]`."""

    def get_image_size(self, box: Box) -> tuple[int, int]:
        """Return `size` if it is set, otherwise the size of `box` with a longer side of 160."""
        width, height = (max(round(side * _IMAGE_SIDE / max(box.size)), 1) for side in box.size)
        return self.size or (width, height)


class ActionsConfig(ValidatedTable):
    """The action space."""

    kind: Annotated[str, create_choice_validator(*ACTION_KINDS)] = "grid"
    box: Region = (0, 0, 1, 1)
    grid: tuple[CellCount, CellCount] = (6, 10)
    swipes: Annotated[str, create_choice_validator("centre", "center", "cells", "none")] = "centre"
    swipe_s: Annotated[float, Field(gt=0, le=10)] = 0.1
    keys: Annotated[tuple[Key, ...], BeforeValidator(to_list)] = ()
    fingers: Annotated[int, Field(ge=1, le=MAX_FINGERS)] = 1

    @override
    def get_box(self) -> Region:
        return self.box


class AppScreen(Table):
    """A package or activity, optionally with patterns for a path in its view hierarchy."""

    app: Package | Activity
    views: tuple[Pattern, ...] = ()

    @model_validator(mode="before")
    @classmethod
    def _expand_shorthand(cls, data: Any) -> Any:
        return {"app": data} if isinstance(data, str) else data


class ScriptStep(Table):
    """One reset operation and its success condition."""

    launch: str | None = None
    activity: Activity | None = None
    afresh: bool = False
    stop: Package | None = None
    tap: tuple[Pixel, Pixel] | None = None
    tap_element: str | None = None
    swipe: tuple[Pixel, Pixel, Pixel, Pixel] | None = None
    key: Key | None = None
    text: SecretStr | None = None
    wait_s: Seconds | None = None
    shell: str | None = None
    adb: Annotated[tuple[str, ...], Field(min_length=1)] | None = None
    install: Annotated[Path | bytes, PlainValidator(_resolve_apk)] | None = None
    push: tuple[str, bytes] | None = None
    pin: Activity | None = None

    until_shown: AppScreen | None = None
    until_installed: Package | None = None
    timeout_s: Annotated[float, Field(gt=0, le=3600)] = 30.0
    tries: Annotated[int, Field(ge=1, le=100)] = 1

    @property
    def operations(self) -> list[str]:
        """The names of the operations that are set. A valid step has at most one."""
        return [name for name in _OPERATIONS if getattr(self, name) is not None]

    @model_validator(mode="after")
    def _validate_single_operation(self) -> Self:
        if len(self.operations) > 1:
            raise KeyedError(
                self.operations[1],
                f"a step has one operation; separate it from {self.operations[0]!r}",
            )
        if not (self.operations or self.until_shown or self.until_installed):
            raise ValueError(f"the step has no operation; add one of {', '.join(_OPERATIONS)}")
        return self


ScriptSteps = Annotated[tuple[ScriptStep, ...], Field(max_length=1000)]


class ResetConfig(Table):
    """How an episode starts."""

    setup: ScriptSteps = ()
    snapshot: Annotated[str, Field(pattern=r"^\w[\w.-]*$")] | None = None
    app: Package | None = None
    steps: ScriptSteps = ()


class LimitsConfig(Table):
    """The conditions that truncate an episode."""

    steps: Annotated[int, Field(ge=1)] | None = None
    seconds: Annotated[float, Field(gt=0)] | None = None
    stay_in: AppScreen | None = None


class LogConfig(Table):
    """Logcat filters in addition to the readings' tags, and the patterns for extras."""

    filters: tuple[LogFilter, ...] = ()
    extras: tuple[Pattern, ...] = ()

    @model_validator(mode="after")
    def _validate_group_names(self) -> Self:
        for names in (set(pattern.groupindex) for pattern in self.extras):
            if not (names >= {"name", "extra"} or "json_extra" in names):
                raise KeyedError("extras", "name the groups 'name' and 'extra', or 'json_extra'")
        return self


class AndroidTask(Task):
    """The device-independent definition of an Android episode."""

    description: str = ""
    screen: ScreenConfig = Field(default_factory=ScreenConfig)
    observation: ImageConfig = Field(default_factory=ImageConfig)
    actions: ActionsConfig = Field(default_factory=ActionsConfig)
    reset: ResetConfig = Field(default_factory=ResetConfig)
    limits: LimitsConfig = Field(default_factory=LimitsConfig)
    log: LogConfig = Field(default_factory=LogConfig)
    readings: dict[Annotated[str, Field(pattern=r"^\w+$")], AndroidReading] = Field(
        default_factory=dict, max_length=256
    )

    @property
    def size(self) -> tuple[int, int]:
        """The reference screen size for boxes."""
        return self.screen.size

    @property
    def text(self) -> str:
        """The file's text with typed text and other secrets redacted."""
        return redact_profile(super().text, get_parser(self.path))

    @property
    def log_filters(self) -> list[str]:
        """The logcat filters, with the lowest requested level for each tag."""
        tags = [r.tag for r in self.readings.values() if isinstance(r, LogReading) and r.tag]
        ordered = sorted({*self.log.filters, *tags}, key=lambda f: (-LEVELS.index(f[-1]), f))
        return list({name[:-2]: name for name in ordered}.values())

    def _iter_tables(self) -> Iterator[tuple[str, ValidatedTable]]:
        yield from super()._iter_tables()
        yield "actions", self.actions

    def _check_table(self, table: ValidatedTable) -> None:
        super()._check_table(table)
        if isinstance(table, LogReading) and not (table.tag or self.log.filters):
            raise KeyedError("tag", "missing; add the tag that the app logs under")


def get_parser(path: Path) -> Parser:
    """Return the parser for a task file, chosen by its suffix."""
    return textproto.parse_task if path.suffix.lower() in textproto.SUFFIXES else tomllib.loads


def load_android_task(
    task: str | os.PathLike[str],
    *,
    readings: Functions | None = None,
    rewards: Functions | None = None,
) -> AndroidTask:
    """Load a built-in task by name, a TOML file, or an android_env .textproto file."""
    task = os.fspath(task) if isinstance(task, os.PathLike) else str(task)
    builtin_tasks = {path.stem: path for path in sorted(_BUILTIN_DIRECTORY.glob("*.toml"))}
    path = builtin_tasks.get(normalize_keyword(task)) or Path(task).expanduser().absolute()
    if not path.is_file():
        raise ProfileError(format_unknown_name("task", task, builtin_tasks))
    return load_task(AndroidTask, path, readings=readings, rewards=rewards, parse=get_parser(path))

"""The tables of a profile. docs/reference/profiles.md describes each key."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    FailFast,
    Field,
    PlainValidator,
    ValidationInfo,
    model_validator,
)
from typing_extensions import override

from playgym.devices.keys import PAD_AXES, PAD_BUTTONS
from playgym.envs.profile.conditions import Conditions
from playgym.envs.profile.fields import (
    IN_BATCHES,
    KeyedError,
    Keys,
    Region,
    Seconds,
    SideLength,
    Size,
    Table,
    create_choice_validator,
    resolve_profile_path,
    to_list,
)
from playgym.envs.profile.reflexes import ReflexesConfig
from playgym.envs.profile.task import Task
from playgym.envs.profile.validated_table import ValidatedTable
from playgym.errors import format_unknown_name

START_MODES = ("attach", "direct", "steam")


def _validate_home_path(name: str) -> str:
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts or not path.parts:
        raise ValueError(f"{name!r} is not a path inside the game's home directory")
    return name


def _coerce_number_to_text(value: Any) -> Any:
    return str(value) if type(value) in (int, float) else value


Text = Annotated[str, Field(pattern=r"^[^\x00]*$"), BeforeValidator(_coerce_number_to_text)]
Name = Annotated[Text, AfterValidator(str.strip), Field(min_length=1, max_length=260)]
Offset = Annotated[int, Field(ge=-32_000, le=32_000)]
Coordinate = Annotated[float, Field(ge=0)]


class LaunchConfig(Table):
    """The `[launch]` table: how to start the game on a private display."""

    command: Annotated[list[Text], Field(min_length=1)]
    size: Size
    cwd: Text = "{home}"
    env: dict[Annotated[str, Field(pattern=r"^\w+$")], Text] = Field(default_factory=dict)
    files: dict[Annotated[Text, AfterValidator(_validate_home_path)], str] = Field(
        default_factory=dict
    )
    packages: tuple[str, ...] = ()
    timeout_s: Annotated[float, Field(gt=0)] = 60.0
    seeded: bool = True
    paced: bool = False
    catches_up: bool = False


class AttachConfig(Table):
    """The `[attach]` table: how to find, and optionally start, the game on the user's desktop."""

    executable: Name | None = None
    title: Name | None = None
    size: Size | None = None
    min_width: SideLength = 100
    start: Annotated[str, create_choice_validator(*START_MODES)] = "attach"
    command: Annotated[tuple[Text, ...], BeforeValidator(to_list)] = ()
    steam_id: Annotated[int, Field(ge=1)] | None = None
    timeout_s: Annotated[float, Field(gt=0, le=3600)] = 60.0
    anticheat: Annotated[tuple[Name, ...], BeforeValidator(to_list)] = ()

    @model_validator(mode="after")
    def _validate_required_keys(self) -> Self:
        if not (self.executable or self.title):
            raise KeyedError("executable", "missing; give it, a title, or both")
        if key := self.find_missing_key(self.start):
            raise KeyedError(key, f"missing; start = {self.start!r} needs it")
        return self

    def find_missing_key(self, start_mode: str) -> str:
        """Return the key that `start_mode` requires and that is not set, or ""."""
        if start_mode == "direct" and not self.command:
            return "command"
        return "steam_id" if start_mode == "steam" and not self.steam_id else ""


def _validate_axes(axes: dict[str, float]) -> dict[str, float]:
    for name, value in axes.items():
        if not PAD_AXES[name] <= value <= 1:
            raise KeyedError(name, f"must be from {PAD_AXES[name]} to 1, got {value:g}")
    return axes


class ActionConfig(ValidatedTable):
    """The input for one step. A bare list of keys is shorthand for `hold`."""

    hold: Keys = ()
    tap: Keys = ()
    point: tuple[Coordinate, Coordinate] | None = None
    move: tuple[Offset, Offset] | None = None
    axes: Annotated[
        dict[Annotated[str, create_choice_validator(*PAD_AXES)], float],
        IN_BATCHES,
        AfterValidator(_validate_axes),
    ] = Field(default_factory=dict)


def _coerce_keys_to_action(value: Any) -> Any:
    return value if isinstance(value, dict) else {"hold": value}


class MouseConfig(ValidatedTable):
    """The `[mouse]` table: pointer dimensions that are added to the action space."""

    mode: Annotated[
        Literal["absolute", "relative"], create_choice_validator("absolute", "relative")
    ] = "absolute"
    grid: Size
    box: Region = (0, 0, 1, 1)
    reach: tuple[Offset, Offset] = (32, 32)

    @override
    def get_box(self) -> Region:
        return self.box


class ScriptStep(ValidatedTable):
    """One step of a reset script: input, then a wait, repeated `until` conditions are met."""

    press: Keys = ()
    point: tuple[Coordinate, Coordinate] | None = None
    hold_s: Seconds = 0.1
    wait_s: Seconds = 0.0
    times: Annotated[int, Field(ge=1, le=1000)] = 1
    until: Conditions = ()
    timeout_s: Seconds = 30.0
    relaunch: bool = False

    @override
    def get_conditions(self) -> dict[str, Conditions]:
        return {"until": self.until}


Script = Annotated[tuple[ScriptStep, ...], FailFast()]
_RELAUNCH_SCRIPT = (ScriptStep.model_construct(relaunch=True),)


class ResetConfig(Table):
    """The `[reset]` table: the scripts that start an episode."""

    wait_s: Seconds = 1.0
    after_launch: Script = ()
    between_episodes: Script = _RELAUNCH_SCRIPT
    start: Annotated[tuple[str, ...], BeforeValidator(to_list)] = ()

    @property
    def always_relaunches(self) -> bool:
        """Whether `between_episodes` does nothing but relaunch the game."""
        return self.between_episodes == _RELAUNCH_SCRIPT


def _resolve_state_path(name: Any, info: ValidationInfo) -> Path:
    if not (path := resolve_profile_path(name, info)).is_file():
        raise ValueError(f"there is no file {path}")
    return path


StatePath = Annotated[Any, PlainValidator(_resolve_state_path)]


class Profile(Task):
    """A validated profile: a `Task` plus a desktop game's startup, reset and action tables."""

    launch: LaunchConfig | None = None
    attach: AttachConfig | None = None
    reset: ResetConfig = Field(default_factory=ResetConfig)
    actions: Annotated[
        dict[str, Annotated[ActionConfig, BeforeValidator(_coerce_keys_to_action)]],
        Field(min_length=1),
        IN_BATCHES,
    ]
    mouse: MouseConfig | None = None
    states: Annotated[dict[str, StatePath], IN_BATCHES] = Field(default_factory=dict)
    reflexes: ReflexesConfig | None = None

    @property
    def size(self) -> tuple[int, int]:
        """The reference resolution (width, height) of boxes and points."""
        sizes = {table.size for table in (self.launch, self.attach) if table and table.size}
        if len(sizes) > 1:
            raise KeyedError("attach.size", "it differs from launch.size; remove it")
        if not sizes and self.attach:
            raise KeyedError("attach.size", "missing; add the window's inner width and height")
        if not sizes:
            raise KeyedError("launch", "missing; add it, or [attach]")
        return sizes.pop()

    @property
    def uses_pad(self) -> bool:
        """Whether any action or script needs the virtual pad."""
        actions, steps = (
            self.actions.values(),
            self.reset.after_launch + self.reset.between_episodes,
        )
        key_lists = [*(action.hold + action.tap for action in actions), *(s.press for s in steps)]
        has_buttons = any(PAD_BUTTONS.keys() & keys for keys in key_lists)
        return has_buttons or any(action.axes for action in actions)

    def to_pixel(self, point: tuple[float, float]) -> tuple[int, int]:
        """Convert `point` to pixels. If no coordinate exceeds 1, it is in fractions of `size`."""
        width, height = self.size
        if max(point) <= 1:
            return round(point[0] * (width - 1)), round(point[1] * (height - 1))
        if point[0] >= width or point[1] >= height:
            raise KeyedError("point", f"{list(point)} is outside the {width}x{height} screen")
        return round(point[0]), round(point[1])

    def _iter_tables(self) -> Iterator[tuple[str, ValidatedTable]]:
        _ = self.size  # validate first, so that errors get no table's key prefix
        for name in self.reset.start:
            if name not in self.states:
                raise KeyedError("reset.start", format_unknown_name("state", name, self.states))
        yield from super()._iter_tables()
        if self.mouse:
            yield "mouse", self.mouse
        yield from ((f"actions.{name}", action) for name, action in self.actions.items())
        scripts = {
            "after_launch": self.reset.after_launch,
            "between_episodes": self.reset.between_episodes,
        }
        for name, script in scripts.items():
            yield from ((f"reset.{name}[{index}]", step) for index, step in enumerate(script))
        if self.reflexes:
            yield from self.reflexes.iter_tables(self.actions)

    def _check_table(self, table: ValidatedTable) -> None:
        super()._check_table(table)
        if isinstance(table, ActionConfig | ScriptStep) and table.point:
            self.to_pixel(table.point)
        if any(step is table and step.relaunch for step in self.reset.after_launch):
            raise KeyedError("relaunch", "this would loop forever; move it to between_episodes")

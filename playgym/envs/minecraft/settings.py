"""Validation of the env's constructor arguments."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from playgym.devices.minecraft.protocol import Link
from playgym.envs.minecraft import tasks
from playgym.envs.minecraft.blueprint_placement import MAX_Y, MIN_Y, validate_blueprint_size
from playgym.envs.minecraft.blueprints import load_blueprint
from playgym.envs.minecraft.practice import PracticeConnection
from playgym.errors import UsageError, format_unknown_name


def _parse_sequence(value: Any) -> Any:
    if isinstance(value, str):
        return re.split(r"[\s,，]+", value.strip("()[] "))  # noqa: RUF001
    return value.tolist() if hasattr(value, "tolist") else value


_AsSequence = BeforeValidator(_parse_sequence)
_AsKeyword = BeforeValidator(
    lambda value: value.strip().lower() if isinstance(value, str) else value
)
HorizontalCoordinate = Annotated[int, Field(ge=-30_000_000, le=30_000_000)]
VerticalCoordinate = Annotated[int, Field(ge=MIN_Y, le=MAX_Y)]
Position = Annotated[
    tuple[HorizontalCoordinate, VerticalCoordinate, HorizontalCoordinate], _AsSequence
]
_Radius = Annotated[int, Field(ge=0, le=31)]
_ImageDimension = Annotated[int, Field(ge=8, le=3840)]

# Arguments that are valid only for specific backends or tasks.
_ARGUMENTS_BY_SCOPE = {
    "forge": ("address", "game_dir", "token", "world", "timeout_s"),
    "server": ("address", "username", "auth", "registry", "timeout_s"),
    "practice": ("terrain", "inventory"),
    "navigate": ("target",),
    "collect": ("block", "count"),
    "build": ("blueprint", "origin"),
}


class MinecraftConfig(BaseModel):
    """The arguments of `playgym/Minecraft-v0`. docs/guides/minecraft.md describes each field."""

    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True)

    backend: Annotated[Literal["forge", "server", "practice"], _AsKeyword] = "forge"
    task: Annotated[
        Literal["navigate", "collect", "build", "survive", "free"] | None, _AsKeyword
    ] = None
    actions: Annotated[Literal["keys", "skills"], _AsKeyword] = "keys"
    ticks: int | None = Field(None, ge=1, le=1200)
    max_ticks: int | None = Field(None, ge=1)
    radius: Annotated[tuple[_Radius, _Radius, _Radius], _AsSequence] = (3, 2, 3)
    pixels: Annotated[tuple[_ImageDimension, _ImageDimension] | None, _AsSequence] = None
    items: Annotated[tuple[str, ...], _AsSequence, Field(min_length=1)] = (
        *("oak_log", "dirt", "cobblestone", "oak_planks", "stick", "wooden_pickaxe"),
    )
    control: str | None = None
    allow_commands: bool = False

    address: str | None = None
    timeout_s: float | None = Field(None, gt=0, le=3600)
    game_dir: Path | None = None
    token: str | None = Field(None, repr=False)
    world: str | None = None
    username: str | None = None
    auth: Annotated[str | None, _AsKeyword] = None
    registry: dict[str, Any] | Path | None = None
    terrain: Annotated[Literal["hills", "flat"], _AsKeyword] = "hills"
    inventory: dict[str, Annotated[int, Field(ge=1)]] = {}

    target: Position | None = None
    block: str = "oak_log"
    count: int = Field(4, ge=1)
    blueprint: Any = "wall 3x2x1 cobblestone"
    origin: Position | None = None

    @classmethod
    def from_arguments(cls, arguments: dict[str, Any]) -> "MinecraftConfig":
        """Return the config, or raise `UsageError` for the first invalid argument."""
        values = {name: value for name, value in arguments.items() if value is not None}
        for name in values.keys() - cls.model_fields.keys():
            raise UsageError(format_unknown_name("argument", name, cls.model_fields))
        try:
            config = cls.model_validate(values)
        except ValidationError as error:
            detail = error.errors()[0]
            suffix = "" if (name := str(detail["loc"][0])) == "token" else f", got {values[name]!r}"
            raise UsageError(
                f"{name}: {detail['msg']}{suffix}.", hint="See docs/guides/minecraft.md."
            ) from None
        for name in values:
            scopes = [scope for scope, names in _ARGUMENTS_BY_SCOPE.items() if name in names]
            if scopes and not {config.backend, config.task or "navigate"} & {*scopes}:
                raise UsageError(
                    f"{name} requires the backend or task {' or '.join(scopes)}.",
                    hint=f"Select that, or omit {name}.",
                )
        return config

    def create_connection(self) -> Link:
        """Return the backend's connection, unopened."""
        if self.backend == "practice":
            return PracticeConnection(0, self.terrain)
        arguments = self.model_dump(
            include={*_ARGUMENTS_BY_SCOPE[self.backend]} - {"world"}, exclude_none=True
        )
        if self.backend == "server":
            from playgym.devices.minecraft.mineflayer_connection import MineflayerConnection

            return MineflayerConnection(**arguments)
        from playgym.devices.minecraft.forge import ForgeConnection

        return ForgeConnection(**arguments)

    def create_task(self) -> tasks.Task:
        """Return the task. For `"build"`, this loads the blueprint."""
        if self.task == "build":
            return tasks.BuildTask(
                validate_blueprint_size(load_blueprint(self.blueprint)), self.origin
            )
        if self.task == "collect":
            return tasks.CollectTask(self.block, self.count)
        if self.task in (None, "navigate"):
            return tasks.NavigateTask(self.target)
        return tasks.SurviveTask() if self.task == "survive" else tasks.Task()

"""The `[reflexes]` table of a profile. docs/guides/reflexes.md describes each key."""

from collections.abc import Collection, Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PlainValidator, model_validator
from typing_extensions import override

from playgym.envs.profile.conditions import Conditions
from playgym.envs.profile.fields import (
    ColourChannel,
    KeyedError,
    Region,
    Seconds,
    UnitInterval,
    create_choice_validator,
)
from playgym.envs.profile.readings import load_template
from playgym.envs.profile.validated_table import ValidatedTable
from playgym.errors import format_unknown_name


class _ColourFilter(ValidatedTable):
    colour: tuple[ColourChannel, ColourChannel, ColourChannel] | None = None
    tolerance: ColourChannel = 40


class PlayerConfig(_ColourFilter):
    """How the player is located: by template, by colour, or else at the fixed position `at`."""

    image: Annotated[Any, PlainValidator(load_template)] = None
    threshold: UnitInterval = 0.6
    at: tuple[UnitInterval, UnitInterval] = (0.5, 0.72)
    radius: UnitInterval = 0.06


class NavigateRule(ValidatedTable):
    """Move in one direction, interact with prompts, and use the `stuck` action when blocked."""

    action: str
    direction: Annotated[Literal["right", "left"], create_choice_validator("right", "left")] = (
        "right"
    )
    stuck: str | None = None
    stuck_after_s: Seconds = 0.6
    interact: str | None = None
    when: Conditions = ()
    hold_s: Seconds = 0.35
    cooldown_s: Seconds = 1.0

    @override
    def get_conditions(self) -> dict[str, Conditions]:
        return {"when": self.when}

    @override
    def get_action_references(self) -> dict[str, str | None]:
        return {"action": self.action, "stuck": self.stuck, "interact": self.interact}

    @model_validator(mode="after")
    def _validate_interact(self) -> Self:
        if bool(self.interact) != bool(self.when):
            raise KeyedError("when", "'interact' and 'when' go together; give both or neither")
        return self


class _ReactionRule(_ColourFilter):
    action: str
    when: Conditions = ()
    hold_s: Seconds = 0.06
    cooldown_s: Seconds = 0.35

    @override
    def get_conditions(self) -> dict[str, Conditions]:
        return {"when": self.when}

    @override
    def get_action_references(self) -> dict[str, str | None]:
        return {"action": self.action}


class AvoidRule(_ReactionRule):
    """React to a hazard's colour ahead of the player, or to a dark gap in the ground."""

    ahead: tuple[UnitInterval, UnitInterval] = (0.02, 0.32)
    gaps: bool = False
    gap_below: ColourChannel = 30
    hold_s: Seconds = 0.35
    cooldown_s: Seconds = 0.7

    @model_validator(mode="after")
    def _validate_trigger(self) -> Self:
        if self.colour is None and not self.gaps:
            raise KeyedError("colour", "missing; add it, or gaps = true")
        if self.ahead[0] >= self.ahead[1]:
            raise KeyedError("ahead", f"expected [nearest, furthest], got {list(self.ahead)}")
        return self


class DodgeRule(_ReactionRule):
    """React to an object on a collision course, detected by `colour` or else by motion."""

    within: UnitInterval = 0.18
    min_speed: Annotated[float, Field(ge=0)] = 0.1


class ParryRule(DodgeRule):
    """A `DodgeRule` for objects that can be parried. The dodge rule ignores those objects."""

    colour: tuple[ColourChannel, ColourChannel, ColourChannel]
    within: UnitInterval = 0.08


class ReflexesConfig(ValidatedTable):
    """Configuration of the game-independent reflexes."""

    box: Region = (0, 0, 1, 1)
    idle: str | None = None
    when: Conditions = ()
    player: PlayerConfig = Field(default_factory=PlayerConfig)
    navigate: NavigateRule | None = None
    avoid: AvoidRule | None = None
    dodge: DodgeRule | None = None
    parry: ParryRule | None = None

    @override
    def get_box(self) -> Region:
        return self.box

    @override
    def get_conditions(self) -> dict[str, Conditions]:
        return {"when": self.when}

    @override
    def get_action_references(self) -> dict[str, str | None]:
        return {"idle": self.idle}

    def iter_tables(self, action_names: Collection[str]) -> Iterator[tuple[str, ValidatedTable]]:
        """Validate the action references, and yield each (key path, table) for further checks."""
        parts = {f"reflexes.{key}": part for key, part in self if isinstance(part, ValidatedTable)}
        for path, table in {"reflexes": self, **parts}.items():
            for key, name in table.get_action_references().items():
                if name is not None and name not in action_names:
                    raise KeyedError(
                        f"{path}.{key}", format_unknown_name("action", name, action_names)
                    )
            yield path, table

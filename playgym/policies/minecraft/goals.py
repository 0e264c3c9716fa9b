"""Minecraft goals. Their docstrings and field descriptions are shown to the language model."""

import os
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, ClassVar

import gymnasium as gym
from pydantic import BeforeValidator, Field, StringConstraints

from playgym.envs.minecraft.blueprint_placement import validate_blueprint_size
from playgym.envs.minecraft.blueprints import load_blueprint
from playgym.envs.minecraft.settings import HorizontalCoordinate, Position, VerticalCoordinate
from playgym.envs.minecraft.skills import building, digging, interaction, navigation, placing
from playgym.envs.minecraft.skills.jobs import SkillSteps
from playgym.policies.base import Policy
from playgym.policies.goals import Goal
from playgym.policies.minecraft.skill_policy import SkillPolicy

_Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200)]
_Item = Annotated[_Name, Field(description="A registry name, such as oak_log or create:cogwheel.")]
_Count = Annotated[int, Field(ge=1, le=2304, description="How many.")]
_CountOrAll = Annotated[int | None, Field(ge=1, le=2304, description="How many. Default: all.")]
_Seconds = Annotated[float, Field(gt=0, le=86400, description="The duration, in game time.")]
_X = Annotated[HorizontalCoordinate, Field(description="The block's x, which grows to the east.")]
_Z = Annotated[HorizontalCoordinate, Field(description="The block's z, which grows to the south.")]


class _SkillGoal(Goal):
    """A goal whose fields are the keyword arguments of its `skill`."""

    skill: ClassVar[Callable[..., SkillSteps[str]]]

    def _get_arguments(self) -> dict[str, Any]:
        return dict(self)

    def create_policy(self, env: gym.Env[Any, Any]) -> SkillPolicy:
        return SkillPolicy(env, partial(type(self).skill, **self._get_arguments()))


class _CellGoal(_SkillGoal):
    x: _X
    y: VerticalCoordinate = Field(description="The block's height.")
    z: _Z

    def _get_arguments(self) -> dict[str, Any]:
        return self.model_dump(exclude={"x", "y", "z"}) | {"cell": (self.x, self.y, self.z)}


class Goto(_SkillGoal):
    """Walk to a position by a safe path, without digging. Fails with "unreachable" if none."""

    x: _X
    y: VerticalCoordinate | None = Field(None, description="The height of the feet. Default: any.")
    z: _Z
    within: float = Field(1, ge=0, le=64, description="The arrival tolerance, in blocks.")

    skill = navigation.walk_to


class Follow(_SkillGoal):
    """Stay near another player."""

    player: _Name | None = Field(None, description="Their name. Default: the nearest.")
    within: float = Field(2, ge=1, le=16, description="The distance to keep, in blocks.")
    seconds: _Seconds = 60

    skill = navigation.follow_player


class Collect(_SkillGoal):
    """Find blocks nearby, dig them with the best tool carried, and pick up what they drop."""

    block: _Item
    count: _Count = 1
    item: _Name | None = Field(None, description="The item to count, for an unusual drop.")
    radius: int = Field(32, ge=1, le=48, description="The search radius, in blocks.")

    skill = digging.collect_blocks


class Dig(_CellGoal):
    """Walk up to one block and break it."""

    skill = digging.dig_block


class Place(_CellGoal):
    """Put one block from the inventory in an empty cell that touches another block."""

    item: _Item

    skill = placing.place_block


def _convert_path(value: object) -> object:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


class Build(_SkillGoal):
    """Build from the inventory, bottom up. Repeating it with the same origin resumes it."""

    blueprint: Annotated[str | list[Any] | dict[str, Any], BeforeValidator(_convert_path)] = Field(
        description='A shape such as "hollow_box 5x4x5 cobblestone" (width x height x length; '
        "wall, floor, box, hollow_box, tower or pyramid), a list of {x, y, z, block} from the "
        "origin, or the path of a .schem, .schematic or .litematic file."
    )
    origin: Position | None = Field(
        None, description="x,y,z of its lowest corner. Default: two blocks east of the player."
    )
    dry_run: bool = Field(False, description="Only report the required materials.")
    replace: bool = Field(False, description="Dig away other blocks that are in the way.")
    partial: bool = Field(False, description="Start even if materials are missing.")

    skill = building.build_blueprint

    def _get_arguments(self) -> dict[str, Any]:
        return dict(self) | {"blueprint": validate_blueprint_size(load_blueprint(self.blueprint))}


class Craft(_SkillGoal):
    """Craft an item, with its ingredients first. Uses a nearby crafting table, or places one."""

    item: _Item
    count: _Count = 1

    skill = interaction.craft_items


class Eat(_SkillGoal):
    """Eat one item of food."""

    item: _Name | None = Field(None, description="Default: the most filling that is harmless.")

    skill = interaction.eat_food


class Drop(_SkillGoal):
    """Throw items on the ground ahead."""

    item: _Item
    count: _CountOrAll = None

    skill = interaction.drop_items


class _Transfer(_SkillGoal):
    item: _Item
    count: _CountOrAll = None
    at: Position | None = Field(None, description="x,y,z of the container. Default: the nearest.")


class Deposit(_Transfer):
    """Walk to a chest or barrel and put items in."""

    skill = partial(interaction.transfer_items, op="deposit")


class Withdraw(_Transfer):
    """Walk to a chest or barrel and take items out."""

    skill = partial(interaction.transfer_items, op="withdraw")


class Fight(_SkillGoal):
    """Attack hostile mobs until none is near. Players and animals are never attacked."""

    radius: float = Field(8, ge=3, le=32, description="The pursuit radius, in blocks.")

    skill = interaction.attack_enemies


class Survive(_SkillGoal):
    """Wait here, eating when hungry and defending against hostile mobs."""

    seconds: _Seconds = 10

    is_standby = True
    skill = interaction.wait_and_defend


class Chat(_SkillGoal):
    """Send one chat line. A running goal continues. A leading / needs commands to be allowed."""

    text: str = Field(min_length=1, max_length=256, description="What to say.")
    to: _Name | None = Field(None, description="A player to whisper to. Default: public chat.")

    is_concurrent = True
    skill = interaction.send_chat

    def steer(self, running: Policy) -> bool:
        """Send the message without interrupting the job of `running`."""
        if not isinstance(running, SkillPolicy) or running.outcome:
            return False
        running.env.say(self.text, self.to)
        return True

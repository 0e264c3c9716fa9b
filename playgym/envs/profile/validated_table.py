"""The base class of the tables that refer to other parts of a profile."""

from playgym.envs.profile.conditions import Condition, Conditions
from playgym.envs.profile.fields import Region, Table


class ValidatedTable(Table):
    """A table whose box, conditions and actions are validated against the whole profile."""

    def get_box(self) -> Region | None:
        """Return the screen region, which must lie within the screen."""
        return None

    def get_conditions(self) -> dict[str, Conditions]:
        """Return the conditions by TOML key. Each must refer to a defined reading."""
        return {}

    def get_action_references(self) -> dict[str, str | None]:
        """Return the action names by TOML key. Each must be a defined action or None."""
        return {}


def to_numeric_conditions(*reading_names: str | None) -> Conditions:
    """Return conditions whose validation requires each named reading to be a number."""
    return tuple(Condition(name, ">") for name in reading_names if name is not None)

"""Wrappers for any compatible Gymnasium env. Each is imported lazily."""

from typing import TYPE_CHECKING

from playgym.lazy_exports import export_lazily

if TYPE_CHECKING:
    from playgym.wrappers.combos import Combos
    from playgym.wrappers.goals import GoalWrapper
    from playgym.wrappers.recorder import RecordEpisodes

__all__ = ["Combos", "GoalWrapper", "RecordEpisodes"]

_MODULES = {"Combos": "combos", "GoalWrapper": "goals", "RecordEpisodes": "recorder"}

export_lazily(__name__, _MODULES)

"""The reflex, goals and combo notation of ICEY and Arena."""

from playgym.policies.icey.goals import GOALS, Advance, Explore, Fight, Sequence, reflex
from playgym.policies.icey.reflex_policy import IceyReflex

__all__ = ["GOALS", "Advance", "Explore", "Fight", "IceyReflex", "Sequence", "reflex"]

"""A reflex, a goal and a tool. A language model reads the goal's and the tool's docstrings."""

from pydantic import Field

from playgym.policies import Reflex
from playgym.policies.base import Outcome
from playgym.policies.goals import Goal
from playgym.policies.tools import Tool
from playgym_corridor.env import SIZE


class CorridorReflex(Reflex):
    """Walks to `destination`."""

    destination = SIZE - 1

    def decide(self, image, readings):
        return "right" if readings["column"] < self.destination else "left"

    def inform(self, observation, info):
        if info["readings"]["column"] == self.destination:
            self.outcome = Outcome.COMPLETED

    def reset(self, seed=None):
        self.outcome = None


class Walk(Goal):
    """Walk to a column."""

    column: int = Field(ge=0, lt=SIZE)

    def create_policy(self, env):
        policy = CorridorReflex(env.unwrapped.profile)
        policy.destination = self.column
        return policy


class Distance(Tool):
    """Return the number of columns between the player and the exit."""

    sends_input = False

    def apply_to_env(self, env):
        return SIZE - 1 - env.target.column


GOALS = (Walk,)
TOOLS = (Distance,)

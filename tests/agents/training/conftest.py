import sys

from tests.support import toy_envs
from tests.support.training_fixtures import *  # noqa: F403

# The env id stored in tests/support/data/run-format-1/ names this module.
sys.modules["toy_games"] = toy_envs

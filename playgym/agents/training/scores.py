"""The rules by which training and evaluation start and score episodes."""

from collections.abc import Sequence
from typing import Protocol

from playgym.agents.episode_runner import Env, is_attached
from playgym.envs.info import TARGET_LOST
from playgym.envs.profile import Profile
from playgym.envs.protocols import get_profile
from playgym.wrappers.episode_control import DEFAULT_RANDOM_START


class ScoredEpisode(Protocol):
    """A finished episode."""

    @property
    def score(self) -> float:
        """The sum of its rewards."""

    @property
    def end(self) -> str:
        """The reason for its end."""


def get_ranking_scores(
    episodes: Sequence[ScoredEpisode], reference_episodes: Sequence[ScoredEpisode]
) -> list[float]:
    """Return the scores of `episodes`, with the minimum of `reference_episodes` per lost game.

    A crash stops the penalties, so its partial score could otherwise exceed every complete one.
    """
    minimum = min((episode.score for episode in reference_episodes), default=0.0)
    return [minimum if episode.end == TARGET_LOST else episode.score for episode in episodes]


def get_default_random_start(env: Env) -> int:
    """Return the default `random_start`: positive for a launched game that gets no seed."""
    profile = get_profile(env.unwrapped)
    if not (isinstance(profile, Profile) and profile.launch) or is_attached(env):
        return 0
    relaunches = any(step.relaunch for step in profile.reset.between_episodes)
    is_seeded = relaunches and "{seed}" in profile.launch.model_dump_json()
    return 0 if is_seeded else DEFAULT_RANDOM_START

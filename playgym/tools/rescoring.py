"""Re-score a recording with profiles and policies that are specified by name."""

from pathlib import Path
from typing import Any

import gymnasium as gym

from playgym.agents.episode_runner import Env, make_env
from playgym.envs.profile import Task, list_builtin_profiles, load_profile
from playgym.envs.protocols import get_profile
from playgym.envs.registry import find_target_by_env_id
from playgym.errors import UsageError
from playgym.policies import make_policy
from playgym.replays import Episode, Rescoring, load, rescore
from playgym.replays.recording import list_episodes


class _SpacesOnlyEnv(gym.Env[Any, Any]):
    def __init__(self, episode: Episode) -> None:
        self.observation_space, self.action_space = episode.observation_space, episode.action_space


def _create_env_for_episode(episode: Episode) -> Env:
    """Return an env, never reset, to build a policy for. Nothing that a recording names is run."""
    stem = Path(episode.about.profile.name).stem if episode.about.profile else ""
    for name in sorted(list_builtin_profiles(), key=lambda name: name != stem) if stem else ():
        if list(load_profile(name).actions) == list(episode.about.action_names):
            return make_env(name)
    return _SpacesOnlyEnv(episode)


def _require_profile(env: Env) -> Task:
    if (profile := get_profile(env.unwrapped)) is None:
        raise UsageError(f"{env.unwrapped} has no profile.", hint="Give a profile's name or path.")
    return profile


def rescore_by_name(
    path: Path, profile: str | None, policy: str | None, baseline_profile: str | None
) -> Rescoring:
    """Call `rescore` with the profiles and the policy that a command line names."""
    target = find_target_by_env_id(next((episode.about.env for episode in load(path)[:1]), None))
    if profile and target and target.task_argument:
        env = make_env(target.name, **target.practice_arguments, **{target.task_argument: profile})
    else:
        env = make_env(profile) if profile else _create_env_for_episode(list_episodes(path)[0])
    return rescore(
        path,
        profile=_require_profile(env) if profile else None,
        policy=make_policy(policy, env) if policy else None,
        against=_require_profile(make_env(baseline_profile)) if baseline_profile else None,
    )

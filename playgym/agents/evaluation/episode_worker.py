"""A worker object that plays evaluation episodes on one env."""

import os
import tempfile
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import gymnasium as gym

from playgym.agents.env_config import EnvConfig
from playgym.agents.episode_runner import Env, EpisodeResult, play
from playgym.agents.evaluation.tracker import EpisodeTracker
from playgym.agents.file_bundle import FileBundle
from playgym.agents.workers.base import PartialResultError
from playgym.envs.protocols import get_profile
from playgym.errors import UsageError
from playgym.policies import Policy, make_policy
from playgym.policies.base import FunctionPolicy
from playgym.policies.trained.network import TrainedPolicy
from playgym.wrappers import RecordEpisodes
from playgym.wrappers.wrapper_chain import find_wrapper

PolicyLike = str | os.PathLike[str] | Policy | Callable[[Any], Any]
FrameMode = bool | Literal["lossless"]
EpisodeFileData = tuple[str, bytes]  # the name and contents of an episode file

AGENT_PREFIX = "agent:"


def get_ends(env: Env) -> Mapping[str, Any]:
    """Return the `[ends]` of the env's profile or task, if it has one."""
    return profile.ends if (profile := get_profile(env.unwrapped)) else {}


class _SB3Policy(Policy):
    """A Stable-Baselines3 policy whose action sampling is seeded per episode."""

    def __init__(self, network: Any) -> None:
        self._network = network

    def reset(self, seed: int | None = None) -> None:
        from stable_baselines3.common.utils import set_random_seed

        if seed is not None:
            set_random_seed(seed % 2**32)

    def __call__(self, observation: Any) -> Any:
        return self._network.predict(observation)[0]


@dataclass(frozen=True)
class PolicySpec:
    """A picklable description of a policy, usable on another machine.

    Attributes:
        label: Its name in results.
        policy: A `make_policy` name, with "{}" for the path of `file`, or a `Policy`.
        file: The source file that the name refers to.
        planner: The planner of an "agent:GOAL" policy.
    """

    label: str
    policy: str | Policy
    file: FileBundle | None = None
    planner: str = "model"

    @classmethod
    def from_policy(cls, policy_like: PolicyLike, env: Env, planner: str = "model") -> Self:
        """Check that the policy is compatible with `env`, and bundle its source file."""
        if isinstance(policy_like, TrainedPolicy):  # it may have been created for another step rate
            return cls(
                type(policy_like).__name__,
                TrainedPolicy(policy_like.config, policy_like.weights, env),
            )
        if isinstance(policy_like, Policy):
            if any(isinstance(value, gym.Env) for value in vars(policy_like).values()):
                raise UsageError(
                    f"This {type(policy_like).__name__} is tied to one env instance",
                    hint="Pass the policy's name.",
                )
            return cls(type(policy_like).__name__, policy_like)
        if hasattr(policy_like, "predict"):  # an SB3 model: pickle its network, not its env
            network = getattr(policy_like, "policy", policy_like)
            return cls(type(policy_like).__name__, _SB3Policy(network))
        if callable(policy_like):
            return cls(getattr(policy_like, "__name__", "function"), FunctionPolicy(policy_like))
        if not isinstance(policy_like, str | os.PathLike):
            raise UsageError(f"policy must be a name, a run or a function, got {policy_like!r}.")
        name = os.fspath(policy_like).strip()
        if name.lower().startswith(AGENT_PREFIX):
            return cls(name, AGENT_PREFIX + name[len(AGENT_PREFIX) :], planner=planner)
        policy = make_policy(name, env)
        label = policy.goal or name  # `goal` has typed text redacted
        source, _, function = name.rpartition(":")
        if isinstance(policy, TrainedPolicy):
            return cls(label, policy)
        if source.endswith(".py") and Path(source).is_file():
            return cls(label, f"{{}}:{function}", FileBundle.from_path(Path(source).absolute()))
        return cls(label, name)

    def make_policy(self, env: Env) -> Policy:
        """Return the policy for `env`."""
        if isinstance(self.policy, Policy):
            return self.policy
        return make_policy(
            self.policy.format(self.file.resolve_local_path()) if self.file else self.policy, env
        )


class EpisodeJob(NamedTuple):
    """An episode to play. A constant `action`, if not None, replaces the policy."""

    policy_index: int
    seed: int
    action: Any = None


class EpisodeWorker(ExitStack):
    """Plays episodes on one env instance and returns their recordings.

    `frames` is as for `RecordEpisodes`, except that None disables recording.
    """

    def __init__(
        self, config: EnvConfig, specs: list[PolicySpec], frames: FrameMode | None
    ) -> None:
        super().__init__()
        self._specs, self._frames = specs, frames
        self._policies: dict[int, Policy] = {}
        env = self.enter_context(
            config.make_env(self._wrap_with_recorder, enable_rendering=bool(frames))
        )
        self._env = EpisodeTracker(env)

    def _wrap_with_recorder(self, env: Env) -> Env:
        if self._frames is None:
            return env
        directory = self.enter_context(tempfile.TemporaryDirectory(prefix="playgym-"))
        return RecordEpisodes(env, directory, frames=self._frames)

    def run_episode(self, job: EpisodeJob) -> tuple[EpisodeResult, EpisodeFileData | None, int]:
        """Play one episode, and return its result, recording and checksum.

        A failure raises `PartialResultError` with the recording, so a takeover can be audited.
        """
        try:
            result = self._play_episode(*job)
        except BaseException as error:
            raise PartialResultError(error, self._finish_recording("interrupted")) from error
        episode_file = self._finish_recording(result.end)
        if not self._env.is_done and result.end in get_ends(self._env):
            result.end = f"policy_{result.end}"  # distinguish it from the env's end of that name
        return result, episode_file, self._env.checksum

    def _play_episode(self, policy_index: int, seed: int, action: Any) -> EpisodeResult:
        env, spec = self._env, self._specs[policy_index]
        if action is not None:
            return play(env, FunctionPolicy(lambda _: action), seed=seed)
        if isinstance(spec.policy, str) and spec.policy.startswith(AGENT_PREFIX):
            from playgym.agents.llm import play_with_agent

            goal = spec.policy.removeprefix(AGENT_PREFIX).strip()
            return play_with_agent(env, goal, seed=seed, planner=spec.planner)
        if policy_index not in self._policies:
            self._policies[policy_index] = spec.make_policy(env)
        return play(env, self._policies[policy_index], seed=seed)

    def _finish_recording(self, end: str) -> EpisodeFileData | None:
        recorder = find_wrapper(self._env, RecordEpisodes)
        if self._frames is None or not (recorder and recorder.path):  # skip a user's own recorder
            return None
        recorder.finish_episode(end)
        recorder.flush()
        episode_file = (
            (recorder.path.name, recorder.path.read_bytes()) if recorder.path.exists() else None
        )
        for path in recorder.directory.iterdir():
            path.unlink()
        return episode_file

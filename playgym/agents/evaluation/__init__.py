"""Policy evaluation and recording, in parallel on this machine's cores or on a Ray cluster."""

import re
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from playgym.agents.env_config import MAX_STEPS, EnvConfig
from playgym.agents.episode_runner import Env, EpisodeResult
from playgym.agents.evaluation.constant_baseline import find_best_constant_action
from playgym.agents.evaluation.episode_worker import (
    EpisodeFileData,
    EpisodeJob,
    EpisodeWorker,
    FrameMode,
    PolicyLike,
    PolicySpec,
    get_ends,
)
from playgym.agents.evaluation.results import Evaluation, Standing
from playgym.agents.evaluation.statistics import Estimate
from playgym.agents.training.run_directory import Run
from playgym.agents.training.scores import get_default_random_start
from playgym.agents.training.step_rate import match_step_rate
from playgym.agents.workers.base import PartialResultError
from playgym.agents.workers.pool import WorkerConfig, WorkerPool
from playgym.envs.registry import load_reference
from playgym.envs.target_lookup import find_env_target
from playgym.errors import UsageError, format_unknown_name
from playgym.filesystem import write_atomically
from playgym.output_directory import PathLike, create_output_directory
from playgym.policies.base import Outcome
from playgym.policies.factory import get_default_policy_name
from playgym.policies.trained.serialization import is_run_directory
from playgym.progress import ProgressCallback, show_progress

__all__ = ["Estimate", "Evaluation", "Standing", "evaluate", "record"]

CONSTANT_POLICY = "constant"
FIRST_SEED = 10_000  # above the seeds of `playgym play`, below those of training
_MAX_EPISODES = 100_000

Policies = PolicyLike | Sequence[PolicyLike] | Mapping[str, PolicyLike]


@dataclass(frozen=True)
class EvaluationConfig:
    """The options of `evaluate` that describe neither the env nor the workers."""

    episodes: int
    seed: int
    success: Sequence[str] = ()
    planner: str = "model"
    recorded: bool = True
    frames: FrameMode = False
    progress: bool = True

    @property
    def seeds(self) -> range:
        """The validated seed of each episode."""
        first = _validate_integer("seed", self.seed, 0)
        return range(first, first + _validate_integer("episodes", self.episodes, 1, _MAX_EPISODES))


def evaluate(
    env: PathLike,
    policies: PolicyLike | Sequence[PolicyLike] | Mapping[str, PolicyLike] = (),
    out: PathLike | None = None,
    *,
    episodes: int = 30,
    seed: int = FIRST_SEED,
    max_steps: int | None = None,
    random_start: int | None = None,
    success: Sequence[str] = (),
    clock: str | None = None,
    arguments: Mapping[str, Any] | None = None,
    planner: str = "model",
    recorded: bool = True,
    frames: FrameMode = False,
    workers: int | None = None,
    ray: str | None = None,
    devices: Sequence[str] = (),
    progress: bool = True,
) -> Evaluation:
    """Evaluate each policy on the same seeds.

    Args:
        env: A short name, a profile's path, a Gymnasium id, or a run, whose env is used.
        policies: `make_policy` names, runs, "constant" for the best constant action, "agent:GOAL",
            `Policy` objects, SB3 models or functions. A mapping's keys are the labels. Default:
            the run, "random" and "constant", or else the env's reflex and "random".
        out: A new or empty directory for the JSON, plot and recordings. None writes nothing.
        episodes: The number of episodes per policy.
        seed: The seed of the first episode; the following seeds are consecutive.
        max_steps: The step count at which an episode is truncated.
        random_start: The maximum number of random actions at the start of an episode. Default:
            the run's value, 8 for a launched game that takes no seed, and otherwise 0.
        success: The ends that count as success, instead of the env's own.
        clock: The clock of a profile env: "lockstep" or "realtime".
        arguments: Keyword arguments for the env's constructor.
        planner: The planner of "agent:GOAL" policies: "model" or "rules".
        recorded: Whether to write recordings to `out`.
        frames: Whether recordings include full-size frames, as for `RecordEpisodes`.
        workers: The number of episodes that run in parallel. Default: one per CPU core.
        ray: The address of a Ray cluster to run the episodes on.
        devices: Phones or Minecraft clients to distribute the episodes over.
        progress: Whether to show progress on stderr.
    """
    return run_evaluation(
        EnvConfig.from_name(env, clock, arguments, max_steps, random_start),
        WorkerConfig(workers, ray, devices),
        EvaluationConfig(episodes, seed, success, planner, recorded, frames, progress),
        policies,
        out,
    )


def record(
    env: PathLike,
    policy: PolicyLike,
    directory: PathLike,
    *,
    episodes: int = 1,
    seed: int = 0,
    max_steps: int | None = None,
    clock: str | None = None,
    arguments: Mapping[str, Any] | None = None,
    frames: FrameMode = False,
    workers: int | None = None,
    ray: str | None = None,
    devices: Sequence[str] = (),
    progress: bool = True,
) -> list[EpisodeResult]:
    """Record episodes of `policy` into the local `directory`. Arguments are as for `evaluate`."""
    return record_episodes(
        EnvConfig.from_name(env, clock, arguments, max_steps),
        WorkerConfig(workers, ray, devices),
        EvaluationConfig(episodes, seed, frames=frames, progress=progress),
        policy,
        directory,
    )


def run_evaluation(
    env_config: EnvConfig,
    worker_config: WorkerConfig,
    config: EvaluationConfig,
    policies: Policies,
    out: PathLike | None,
) -> Evaluation:
    """Implement `evaluate`. `env_config.name` may be a run directory."""
    seeds, env_name = config.seeds, env_config.name
    is_run = is_run_directory(env_name)
    use_env_random_start = env_config.random_start is None and not is_run
    env_config = _resolve_env_config(env_config, _list_policies(policies))
    is_recorded = config.recorded and out is not None
    if config.frames and not is_recorded:
        raise UsageError("frames requires a recording", hint="Enable recording, or omit frames.")
    with env_config.make_base_env() as env, ExitStack() as stack:
        if use_env_random_start:
            env_config = replace(env_config, random_start=get_default_random_start(env))
        default_policies = (
            [env_name, "random", CONSTANT_POLICY]
            if is_run
            else [*dict.fromkeys([get_default_policy_name(env), "random"])]
        )
        specs = _build_policy_specs(policies or default_policies, env, config.planner)
        success_ends = _resolve_success_ends(env, config.success)
        directory = None
        if out is not None:
            directory = stack.enter_context(create_output_directory(out, require_empty=True))
        pool = stack.enter_context(WorkerPool(env_config, worker_config))
        _start_workers(pool, specs, len(seeds), config.frames if is_recorded else None)
        standings: list[Standing] = []
        evaluation = Evaluation(env_config.name, seeds, standings, directory)
        with show_progress(config.progress) as on_progress:
            for index, spec in enumerate(specs):
                label, action = spec.label, None
                if spec.policy == CONSTANT_POLICY:
                    action, action_name = find_best_constant_action(
                        env, seeds, partial(_run_constant_actions, pool, on_progress, index)
                    )
                    label = f"{label} ({action_name})"
                slug = re.sub(r"\W+", "-", label).strip("-")[-40:]
                recording = directory / f"{index + 1}-{slug}" if is_recorded and directory else None
                jobs = [EpisodeJob(index, seed, action) for seed in seeds]
                results, checksums = _run_episodes(pool, jobs, recording, on_progress, label)
                standings.append(
                    Standing.from_episodes(label, results, success_ends, recording, checksums)
                )
                all_episodes = [episode for standing in standings for episode in standing.episodes]
                standings[:] = [s.penalize_lost_games(all_episodes) for s in standings]
                if directory:  # after each policy, so an interruption loses only the current one
                    evaluation.save_json(directory)
        if directory:
            evaluation.save_plot(directory)
    return evaluation


def record_episodes(
    env_config: EnvConfig,
    worker_config: WorkerConfig,
    config: EvaluationConfig,
    policy: PolicyLike,
    out: PathLike,
) -> list[EpisodeResult]:
    """Implement `record`. `env_config.name` may be a run directory."""
    jobs = [EpisodeJob(0, seed) for seed in config.seeds]
    env_config = _resolve_env_config(env_config, [policy])
    with env_config.make_base_env() as env, WorkerPool(env_config, worker_config) as pool:
        spec = PolicySpec.from_policy(policy, env)
        directory = pool.enter_context(create_output_directory(out))
        _start_workers(pool, [spec], len(jobs), config.frames)
        with show_progress(config.progress) as on_progress:
            results, _ = _run_episodes(pool, jobs, directory, on_progress, spec.label)
    return results


def _validate_integer(name: str, value: object, minimum: int, maximum: int = 2**31) -> int:
    if not (hasattr(value, "__index__") and minimum <= (integer := value.__index__()) <= maximum):
        raise UsageError(f"{name} must be an integer from {minimum} to {maximum:,}, got {value!r}.")
    return int(integer)


def _resolve_env_config(requested: EnvConfig, policies: Sequence[PolicyLike]) -> EnvConfig:
    """Load a run's env or bundle the env's files, apply defaults and match the step rate."""
    if is_run_directory(requested.name):
        config = Run.load(requested.name).recipe.with_arguments(**requested.arguments)
    else:
        config = requested.bundle_dependencies()
    max_steps, random_start = requested.max_steps, requested.random_start
    max_steps = (config.max_steps or MAX_STEPS) if max_steps is None else max_steps
    random_start = (config.random_start or 0) if random_start is None else random_start
    config = replace(
        config,
        clock=requested.clock or config.clock,
        max_steps=_validate_integer("max_steps", max_steps, 1),
        random_start=_validate_integer("random_start", random_start, 0, 10_000),
    )
    return match_step_rate(config, policies)


def _build_policy_specs(policies: Policies, env: Env, planner: str) -> list[PolicySpec]:
    def build_spec(policy: PolicyLike) -> PolicySpec:
        is_constant = isinstance(policy, str) and policy.strip().lower() == CONSTANT_POLICY
        return (
            PolicySpec(CONSTANT_POLICY, CONSTANT_POLICY)
            if is_constant
            else PolicySpec.from_policy(policy, env, planner)
        )

    if isinstance(policies, Mapping):
        return [replace(build_spec(policy), label=str(label)) for label, policy in policies.items()]
    return list(map(build_spec, _list_policies(policies)))


def _list_policies(policies: Policies) -> Sequence[PolicyLike]:
    if isinstance(policies, Mapping):
        return list(policies.values())
    return (
        [policies] if isinstance(policies, str) or not isinstance(policies, Sequence) else policies
    )


def _resolve_success_ends(env: Env, requested: Sequence[str]) -> list[str]:
    """Return the ends that count as success: `requested`, or else the env's own."""
    ends = get_ends(env)
    if requested := [
        name.strip() for name in ([requested] if isinstance(requested, str) else requested)
    ]:
        possible = [*ends, *Outcome, "max_steps"]
        for name in (name for name in requested if ends and name not in possible):
            raise UsageError(format_unknown_name("end", name, possible))
        return requested
    target = find_env_target(env)
    task = load_reference(target.success_end)(env) if target and target.success_end else ""
    return [name for name, end in ends.items() if end.reward > 0] + [task] * bool(task)


def _start_workers(
    pool: WorkerPool, specs: list[PolicySpec], episodes: int, frames: FrameMode | None
) -> None:
    pool.assign_envs(None, episodes)
    pool.start(
        [
            partial(EpisodeWorker, env_configs[0], specs, frames)
            for env_configs in pool.env_configs_by_worker
        ],
        include_inline=False,
    )


def _run_episodes(
    pool: WorkerPool,
    jobs: Sequence[EpisodeJob],
    directory: Path | None,
    on_progress: ProgressCallback,
    label: str,
) -> tuple[list[EpisodeResult], set[int]]:
    """Return the results in the order of `jobs`, and the distinct checksums of the episodes."""
    results: dict[int, EpisodeResult] = {}
    checksums = set()
    requests = [partial(EpisodeWorker.run_episode, job=job) for job in jobs]
    try:
        for index, (result, episode_file, checksum) in pool.map_unordered(requests):
            results[index] = result
            checksums.add(checksum)
            _save_episode_file(episode_file, directory)
            on_progress(len(results) / len(jobs), f"{label}: episode {len(results)} of {len(jobs)}")
    except PartialResultError as failure:
        _save_episode_file(failure.partial_result, directory)
        raise failure.error from failure.error.__cause__
    return [results[index] for index in range(len(jobs))], checksums


def _save_episode_file(episode_file: EpisodeFileData | None, directory: Path | None) -> None:
    if episode_file and directory:
        with (
            create_output_directory(directory),
            write_atomically(directory / Path(episode_file[0]).name) as temporary_path,
        ):
            temporary_path.write_bytes(episode_file[1])


def _run_constant_actions(
    pool: WorkerPool,
    on_progress: ProgressCallback,
    policy_index: int,
    pairs: Sequence[tuple[Any, int]],
) -> list[EpisodeResult]:
    jobs = [EpisodeJob(policy_index, seed, action) for action, seed in pairs]
    return _run_episodes(pool, jobs, None, on_progress, "trying constant actions")[0]

"""Stable-Baselines3 training and behaviour cloning. PyTorch is imported when a run starts."""

import hashlib
import os
import shlex
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from playgym.agents.env_config import EnvConfig, WrapperFactory
from playgym.agents.training.rollout_worker import RolloutWorker
from playgym.agents.training.run_directory import Played, Progress, Run
from playgym.agents.training.settings import Settings
from playgym.agents.workers.pool import WorkerConfig, WorkerPool
from playgym.envs.protocols import is_realtime
from playgym.errors import BusyError, UsageError, require_extra
from playgym.filesystem import get_data_directory
from playgym.output_directory import PathLike, create_output_directory
from playgym.policies.trained.serialization import is_run_directory, read_policy
from playgym.progress import show_progress

__all__ = ["Played", "Run", "resume", "train"]

_LIMIT_SETTINGS = {"steps", "minutes"}
_MUTABLE_SETTINGS = (
    *("steps", "minutes", "copies", "epochs", "eval_every", "eval_episodes"),
    *("checkpoint_s", "keep", "threads"),
)


def train(
    env: PathLike,
    out: PathLike | None = None,
    *,
    clock: str | None = None,
    arguments: Mapping[str, Any] | None = None,
    imitate: PathLike | Sequence[PathLike] = (),
    start_from: PathLike | None = None,
    workers: int | None = None,
    ray: str | None = None,
    devices: Sequence[str] = (),
    view: WrapperFactory | None = None,
    progress: bool = True,
    **settings: Any,
) -> Run:
    """Train a policy in a new run directory. After any interruption, `resume` can continue it.

    Args:
        env: A short name, a profile's path or a Gymnasium id.
        out: The run directory. Default: a new one under runs/.
        clock: The clock of a profile env: "lockstep" or "realtime".
        arguments: Keyword arguments for the env's constructor.
        imitate: Directories of recordings for behaviour cloning before reinforcement learning.
        start_from: A run or checkpoint whose weights initialize the network.
        workers: The number of processes that host the envs. Default: one per CPU core.
        ray: The address of a Ray cluster to run the envs on.
        devices: Phones or Minecraft clients, one per env.
        view: A wrapper that displays the first env, such as `playgym.agents.watch.Watched`.
        progress: Whether to show progress on stderr.
        **settings: Run settings such as `algorithm`, `steps`, `minutes`, `seed` and `copies` (the
            number of envs), and Stable-Baselines3 hyperparameters such as `learning_rate`.
    """
    return start_run(
        EnvConfig.from_name(env, clock, arguments),
        WorkerConfig(workers, ray, devices, view),
        {**settings, "imitate": [imitate] if isinstance(imitate, str | os.PathLike) else imitate},
        out,
        start_from,
        progress=progress,
    )


def resume(
    folder: PathLike,
    *,
    arguments: Mapping[str, Any] | None = None,
    workers: int | None = None,
    ray: str | None = None,
    devices: Sequence[str] = (),
    view: WrapperFactory | None = None,
    progress: bool = True,
    **settings: Any,
) -> Run:
    """Continue the run in `folder` from its last checkpoint. Arguments are as for `train`.

    `steps` and `minutes` are totals for the run, and passing either replaces both. Consent and
    secrets are never stored, so pass them again in `arguments`.
    """
    worker_config = WorkerConfig(workers, ray, devices, view)
    return resume_run(folder, arguments or {}, worker_config, settings, progress=progress)


def start_run(
    env_config: EnvConfig,
    worker_config: WorkerConfig,
    overrides: Mapping[str, Any],
    out: PathLike | None,
    start_from: PathLike | None,
    *,
    progress: bool = True,
) -> Run:
    """Implement `train`. `overrides` holds the settings that the caller specified."""
    start_time, env_config = time.monotonic(), env_config.bundle_dependencies()
    sources = [str(Path(source).expanduser().absolute()) for source in overrides["imitate"]]
    with env_config.make_base_env() as env:
        settings = Settings.from_env(env, {**overrides, "imitate": sources})
    if out is not None and is_run_directory(out):
        raise UsageError(
            f"{os.fspath(out)} already contains a run", hint="Resume it, or use another directory."
        )
    path = out or Path("runs", f"{env_config.short_name}-{settings.algorithm}")
    with (
        create_output_directory(path, numbered=not out, require_empty=True) as directory,
        _lock_run_directory(directory),
    ):
        run = Run(directory, env_config, settings, Progress())
        with WorkerPool(run.recipe, worker_config) as pool:
            pool.assign_envs(overrides.get("copies") and settings.copies, settings.copies)
            _run_training_session(run, start_from, pool, progress, start_time)
    return run


def resume_run(
    directory: PathLike,
    env_arguments: Mapping[str, Any],
    worker_config: WorkerConfig,
    overrides: Mapping[str, Any],
    *,
    progress: bool = True,
) -> Run:
    """Implement `resume`. `env_arguments` and `overrides` replace the stored values."""
    start_time = time.monotonic()
    with _lock_run_directory(Run.load(directory).folder):
        run = Run.load(directory)  # the previous lock holder may have saved a checkpoint
        run.remove_temporary_files()
        settings = Settings.from_mapping({**run.settings.model_dump(), **overrides})
        for name in overrides.keys() & Settings.model_fields.keys() - {*_MUTABLE_SETTINGS}:
            if (value := getattr(settings, name)) != (stored := getattr(run.settings, name)):
                raise UsageError(
                    f"resume cannot change {name} from {stored!r} to {value!r}",
                    hint="Start a new run from this one.",
                )
        if _LIMIT_SETTINGS & overrides.keys():
            settings = settings.model_copy(update=dict.fromkeys(_LIMIT_SETTINGS - overrides.keys()))
        run.settings, run.recipe = settings, run.recipe.with_arguments(**env_arguments)
        with WorkerPool(run.recipe, worker_config) as pool:
            pool.assign_envs(overrides.get("copies") and settings.copies, settings.copies)
            _run_training_session(run, run.folder, pool, progress, start_time)
    return run


@contextmanager
def _lock_run_directory(directory: Path) -> Iterator[None]:
    name = hashlib.sha256(os.fsencode(directory.resolve())).hexdigest()[:32]
    try:
        lock = FileLock(get_data_directory("locks") / f"run-{name}", blocking=False).acquire()
    except Timeout:
        raise BusyError(f"{directory} is being trained", hint="Stop that process first.") from None
    with lock:
        yield


def _run_training_session(
    run: Run, start_from: PathLike | None, pool: WorkerPool, progress: bool, start_time: float
) -> None:
    run.to_dict()  # fail early if the run is not serializable
    with pool.env_configs_by_worker[0][-1].make_base_env() as env:
        network_config, weights = run.settings.build_network_config(env), None
        if start_from is not None:
            stored_config, weights = read_policy(start_from)
            stored_config.check_compatibility(env, f"{os.fspath(start_from)} was trained")
            current = network_config.model_dump(include={"temperature", "epsilon", "step_hz"})
            network_config = stored_config.model_copy(update=current)
        realtime = is_realtime(env.unwrapped, run.recipe.is_exclusive)
    run.settings = run.settings.resolve_defaults(
        network_config,
        sum(map(len, pool.env_configs_by_worker)),
        realtime=realtime,
        warm_start=start_from is not None,
    )
    if run.settings.algorithm != "bc" or run.settings.eval_every:  # overlaps importing PyTorch
        pool.start(
            [
                partial(RolloutWorker, env_configs, network_config)
                for env_configs in pool.env_configs_by_worker
            ],
            include_inline=True,
        )
    with require_extra("train"):
        from playgym.agents.training.model import configure_torch
        from playgym.agents.training.trainer import Trainer
        from playgym.agents.training.vec_env import WorkerVecEnv

    envs = WorkerVecEnv(
        pool, network_config, env.action_space, (run.settings.seed, run.progress.steps)
    )
    with configure_torch(run.settings.threads), show_progress(progress) as on_progress:
        trainer = Trainer(run, network_config, envs, realtime=realtime, start_time=start_time)
        if weights is not None:
            trainer.restore_checkpoint(weights)
        try:
            trainer.run(on_progress)
        except BaseException as error:
            if is_run_directory(run.folder):
                error.add_note(f"To resume: playgym train --resume {shlex.quote(str(run.folder))}")
            raise

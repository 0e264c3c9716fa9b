"""A pool of workers that host an env's instances."""

import logging
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from queue import SimpleQueue
from typing import Any

import psutil

from playgym.agents.env_config import EnvConfig, WrapperFactory
from playgym.agents.workers.base import (
    InlineWorker,
    ObjectFactory,
    Request,
    T,
    Worker,
    WorkerLostError,
)
from playgym.agents.workers.subprocess_worker import SubprocessWorker
from playgym.envs.target_lookup import find_env_target
from playgym.errors import BusyError, UsageError, format_unknown_name, require_extra

MAX_WORKERS = 1024
MAX_ATTEMPTS = 3
_NO_RESULT = object()
_UNSPECIFIED_DEVICES = (None, "auto")

log = logging.getLogger(__name__)


def _to_unique_strings(names: Any) -> list[str]:
    return list(dict.fromkeys(map(str, names if isinstance(names, list | tuple) else [names])))


def _count_cpu_cores() -> int:
    process = psutil.Process()
    return (
        len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else psutil.cpu_count() or 1
    )


@dataclass(frozen=True)
class WorkerConfig:
    """Where envs run.

    Attributes:
        count: The number of workers. Default: one per CPU core.
        ray_address: The address of a Ray cluster, or None for this machine.
        devices: Phones or Minecraft clients, one per env.
        view_wrapper: A wrapper that displays the first env.
    """

    count: int | None = None
    ray_address: str | None = None
    devices: Sequence[str] = ()
    view_wrapper: WrapperFactory | None = None

    def __post_init__(self) -> None:
        count = self.count
        if count is not None and not (type(count) is int and 1 <= count <= MAX_WORKERS):
            raise UsageError(f"workers must be an integer from 1 to {MAX_WORKERS}, got {count!r}.")
        if self.ray_address and self.view_wrapper:
            raise UsageError("An env on a Ray cluster cannot be watched", hint="Omit ray or view.")


class WorkerPool(ExitStack):
    """Workers that each host some instances of an env. Leaving the `with` block stops them.

    Attributes:
        env_configs_by_worker: The configs of each worker's envs. Set by `assign_envs`.
        workers: Set by `start`.
    """

    def __init__(self, env_config: EnvConfig, config: WorkerConfig) -> None:
        super().__init__()
        self._env_config, self._config = env_config, config
        self._loss_counts: Counter[Hashable] = Counter()
        self._resources: list[str | None] = []
        self.env_configs_by_worker: list[list[EnvConfig]] = []
        self.workers: list[Worker] = []

    def assign_envs(self, num_envs: int | None, default_num_envs: int) -> None:
        """Distribute `num_envs` envs over the workers; if None, the default or one per device."""
        env_config, config, count_cpus = self._env_config, self._config, _count_cpu_cores
        if config.ray_address:
            with require_extra("ray"):
                from playgym.agents.workers import ray_worker
            self.enter_context(ray_worker.connect_to_cluster(config.ray_address.strip()))
            count_cpus = ray_worker.count_available_cpus
        if config.devices or env_config.is_exclusive:
            self._assign_devices()
            if num_envs not in (None, count := len(self.env_configs_by_worker)):
                raise UsageError(
                    f"copies must equal the number of devices ({count}), got {num_envs}",
                    hint="Omit copies.",
                )
        else:
            num_envs = num_envs or default_num_envs
            count = min(config.count or count_cpus(), num_envs)
            self.env_configs_by_worker = [
                [env_config] * len(range(index, num_envs, count)) for index in range(count)
            ]
            self._resources = [None] * count
        first_configs = self.env_configs_by_worker[0]
        first_configs[0] = replace(first_configs[0], view_wrapper=config.view_wrapper)

    def _assign_devices(self) -> None:
        env_config, devices = self._env_config, _to_unique_strings(self._config.devices)
        with env_config.make_base_env() as env:
            target = find_env_target(env)
        argument = target.device_argument if target else None
        kind = target.name if target and argument else "desktop"
        if (
            not devices
            and argument
            and (device_argument := env_config.arguments.get(argument)) not in _UNSPECIFIED_DEVICES
        ):
            devices = _to_unique_strings(device_argument)
        if self._config.ray_address:
            from playgym.agents.workers.ray_worker import list_devices

            declared = list_devices(kind)
            hint = f"""Start its node with --resources='{{"{kind}:NAME": 1}}'."""
            for name in (name for name in devices if name not in declared):
                raise UsageError(
                    f"On the cluster: {format_unknown_name(kind, name, declared)}", hint=hint
                )
            if not (devices := devices or declared):
                raise UsageError(f"The cluster has no {kind}", hint=hint)
        elif devices and not argument:
            raise UsageError(
                f"{env_config.name} has no devices to choose from", hint="Omit devices."
            )
        self._resources = [f"{kind}:{name}" for name in devices] or [None]
        self.env_configs_by_worker = [
            [env_config.with_arguments(**{argument: name}) if argument else env_config]
            for name in devices
        ] or [[env_config]]

    def start(self, factories: Sequence[ObjectFactory], *, include_inline: bool) -> None:
        """Start one worker per factory. With `include_inline`, the first runs in this process."""
        assignments = [*enumerate(zip(factories, self._resources, strict=True))]
        for index, (factory, resource) in reversed(assignments):  # the inline worker blocks: last
            worker: Worker
            if self._config.ray_address:
                from playgym.agents.workers.ray_worker import RayWorker

                worker = RayWorker(factory, resource)
            elif index == 0 and (include_inline or len(factories) == 1):
                worker = InlineWorker(factory)
            else:
                worker = SubprocessWorker(factory)
            self.callback(worker.close)
            self.workers.insert(0, worker)
        self.callback(self.workers.clear)  # stops the retries of `map_unordered`

    def receive_or_recover(self, worker: Worker, key: Hashable, recover: Callable[[], T]) -> T:
        """Return the result of `worker`, or that of `recover()` if the worker was lost.

        Raises `WorkerLostError` on the `MAX_ATTEMPTS`-th consecutive loss with the same `key`.
        """
        try:
            result: T = worker.receive()
        except WorkerLostError as error:
            self._loss_counts[key] += 1
            if self._loss_counts[key] == MAX_ATTEMPTS or not self.workers:
                raise
            log.warning("Replacing a lost worker: %s", error)
            return recover()
        del self._loss_counts[key]
        return result

    def map_unordered(self, requests: Sequence[Request[T]]) -> Iterator[tuple[int, T]]:
        """Run each request on an idle worker, and yield its index and result exactly once."""
        idle_workers: SimpleQueue[Worker] = SimpleQueue()
        for worker in self.workers:
            idle_workers.put(worker)
        run_request = partial(self._run_on_idle_worker, idle_workers)
        if isinstance(self.workers[0], InlineWorker):
            yield from enumerate(map(run_request, requests))
            return
        executor = ThreadPoolExecutor(len(self.workers))
        try:
            indices = {executor.submit(run_request, r): i for i, r in enumerate(requests)}
            for future in as_completed(indices):
                yield indices.pop(future), future.result()
        finally:
            executor.shutdown(wait=False, cancel_futures=True)

    def _run_on_idle_worker(self, idle_workers: SimpleQueue[Worker], request: Request[Any]) -> Any:
        result = _NO_RESULT
        while result is _NO_RESULT:
            worker = idle_workers.get()
            try:
                try:
                    worker.send(request)
                except BusyError:  # its device was lost too, so the other workers take over
                    if len(self.workers) == 1:
                        raise
                    self.workers.remove(worker)
                else:
                    result = self.receive_or_recover(worker, request, lambda: _NO_RESULT)
            finally:
                if worker in self.workers or not self.workers:
                    idle_workers.put(worker)
        return result

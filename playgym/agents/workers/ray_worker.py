"""Workers on a Ray cluster."""

import logging
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

import ray
from ray.exceptions import RayError
from ray.util.placement_group import placement_group, remove_placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from playgym.agents.workers.base import (
    ObjectFactory,
    Request,
    Worker,
    WorkerLostError,
    WorkerServer,
    deserialize_response,
    serialize_value,
)
from playgym.errors import BusyError, TargetNotFoundError, UsageError

PLACEMENT_TIMEOUT_S = 30
_CLOSE_TIMEOUT_S = 20
# Each worker leaves 0.01 CPU free, so that replacement workers can be scheduled on a full cluster.
_WORKER_CPUS, _REPLACEMENT_CPUS = 0.99, 0.001

_RemoteWorkerServer: Any = ray.remote(WorkerServer)


@contextmanager
def connect_to_cluster(address: str) -> Iterator[None]:
    """Connect to a running cluster for the `with` block, or reuse this process's connection."""
    if ray.is_initialized():
        yield
        return
    start_hint = "Start one with: ray start --head"
    try:
        if address != "auto":  # `ray.init` would retry for minutes, or start a new cluster
            url = urlsplit(f"//{address.removeprefix('ray://')}")
            if not (url.hostname and url.port):
                raise ValueError
            socket.create_connection((url.hostname, url.port), 5).close()
    except ValueError:
        raise UsageError(f"ray must be HOST:PORT or auto, got {address!r}.") from None
    except OSError as error:
        raise TargetNotFoundError(
            f"No Ray cluster is at {address}: {error}", hint=start_hint
        ) from None
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (RayError, RuntimeError) as error:  # a wrong token, or another version of Ray
        raise UsageError(f"Cannot connect to {address}: {error}") from None
    except ConnectionError:
        raise TargetNotFoundError(
            f"No Ray cluster responds at {address}", hint=start_hint
        ) from None
    try:
        yield
    finally:
        ray.shutdown()


def count_available_cpus() -> int:
    """Return the cluster's number of free CPUs, and at least 1."""
    return max(int(ray.available_resources().get("CPU", 0)), 1)


def list_devices(kind: str) -> list[str]:
    """Return the devices that nodes declare as the resources "KIND:NAME"."""
    quantities = {
        name: count
        for name, count in ray.cluster_resources().items()
        if name.startswith(f"{kind}:")
    }
    for name in (name for name, count in quantities.items() if count != 1):
        raise UsageError(
            f"The cluster has {quantities[name]:g} of {name}, so it could get several owners",
            hint="Declare it on one node, with quantity 1.",
        )
    return sorted(name.removeprefix(f"{kind}:") for name in quantities)


class RayWorker(Worker):
    """A Ray actor that reserves one CPU, or the device `resource` if that is set."""

    def __init__(self, factory: ObjectFactory, resource: str | None) -> None:
        self._pickled_factory, self._resource = serialize_value(factory), resource
        self._actor: Any = None
        self._pending_response: Any = None
        self._closed = False
        self._start_actor(_WORKER_CPUS)

    def _start_actor(self, cpus: float) -> None:
        devices, cpus = ({self._resource: 1.0}, 0) if self._resource else ({}, cpus)
        self._placement_group = placement_group([devices or {"CPU": cpus}])
        try:
            if not self._placement_group.wait(PLACEMENT_TIMEOUT_S):
                if self._resource:
                    message = f"{self._resource} has another owner, or its node is down"
                    raise BusyError(message, hint="See: ray status")
                raise BusyError("The cluster has no free CPU", hint="Wait, or lower workers.")
            strategy = PlacementGroupSchedulingStrategy(self._placement_group)
            self._actor = _RemoteWorkerServer.options(
                num_cpus=cpus,
                resources=devices,
                scheduling_strategy=strategy,
                enable_task_events=False,
            ).remote(self._pickled_factory)
        except BaseException:
            remove_placement_group(self._placement_group)
            raise

    def send(self, request: Request[Any]) -> None:
        """Start `request`, on a new actor if the previous one was lost."""
        if self._closed:
            raise WorkerLostError("The worker is closed.")
        if self._actor is None:
            self._start_actor(_REPLACEMENT_CPUS)
        self._pending_response = self._actor.handle_request.remote(serialize_value(request))

    def receive(self) -> Any:
        """Wait for the response."""
        try:
            response = ray.get(self._pending_response)
        except RayError as error:
            self._stop_actor()
            raise WorkerLostError(
                f"A Ray worker was lost: {error}", hint="See: ray status"
            ) from None
        self._pending_response = None
        return deserialize_response(response)

    def _stop_actor(self) -> None:
        actor, self._actor = self._actor, None
        if actor is not None:
            if self._pending_response is None:
                with suppress(RayError):
                    ray.get(actor.close.remote(), timeout=_CLOSE_TIMEOUT_S)
            ray.kill(actor)
            remove_placement_group(self._placement_group)

    def close(self) -> None:
        """Stop the actor and release its resources."""
        self._closed = True
        self._stop_actor()

"""The client and server sides of a remote call to an object."""

import pickle
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, TypeVar

import cloudpickle  # type: ignore[import-untyped]

from playgym.errors import TargetLostError, UsageError

T = TypeVar("T")
ObjectFactory = Callable[[], Any]  # creates a worker's object, which must have `close`
Request = Callable[[Any], T]  # called with the worker's object: `partial(Class.method, name=value)`


class WorkerLostError(TargetLostError):
    """A worker's process or node died. The next `send` starts a replacement."""

    code = "worker_lost"


class PartialResultError(Exception):
    """Carries `error` to the caller, with the output that the request produced before it failed."""

    def __init__(self, error: BaseException, partial_result: Any) -> None:
        super().__init__(error, partial_result)
        self.error, self.partial_result = error, partial_result


def serialize_value(value: object) -> bytes:
    """Pickle `value` with cloudpickle, which also handles lambdas and local functions."""
    try:
        return bytes(cloudpickle.dumps(value))
    except (TypeError, pickle.PicklingError) as error:
        raise UsageError(
            f"Cannot pickle a value for a worker: {error}", hint="Use workers=1."
        ) from None


class WorkerServer:
    """The server side: creates the object and runs requests on it."""

    def __init__(self, pickled_factory: bytes) -> None:
        self._pickled_factory = pickled_factory
        self._object: Any = None

    def ensure_object(self) -> None:
        """Create the object on the first call."""
        if self._object is None:
            self._object = pickle.loads(self._pickled_factory)()

    def handle_request(self, request: bytes) -> bytes:
        """Run a pickled `Request`, and return the pickled pair `(result, error)`."""
        try:
            self.ensure_object()
            return pickle.dumps((pickle.loads(request)(self._object), None))
        except (Exception, KeyboardInterrupt) as error:
            cause = error.error if isinstance(error, PartialResultError) else error
            if isinstance(cause, SystemExit):  # SIGTERM must end the worker
                raise cause from None
            traceback_text = "".join(traceback.format_exception(cause))
            cause.add_note(f"In a worker:\n{traceback_text}")
            try:
                pickle.loads(response := pickle.dumps((None, error)))
            except Exception:
                return pickle.dumps((None, RuntimeError(traceback_text)))
            return response

    def close(self) -> None:
        """Close the object."""
        if self._object is not None:
            self._object.close()


class Worker(ABC):
    """The client side. At most one request is in flight."""

    @abstractmethod
    def send(self, request: Request[Any]) -> None:
        """Start `request` without waiting for its result."""

    @abstractmethod
    def receive(self) -> Any:
        """Return the request's result, or raise its exception or `WorkerLostError`."""

    @abstractmethod
    def close(self) -> None:
        """Close the object, even if a request is in flight."""


class InlineWorker(Worker):
    """Runs requests in this process during `receive`, concurrently with remote workers."""

    def __init__(self, factory: ObjectFactory) -> None:
        self._object = factory()

    def send(self, request: Request[Any]) -> None:
        """Store `request` for `receive`."""
        self._request = request

    def receive(self) -> Any:
        """Run the stored request."""
        return self._request(self._object)

    def close(self) -> None:
        """Close the object."""
        self._object.close()


def deserialize_response(response: bytes) -> Any:
    """Return the result in a `WorkerServer` response, or raise its error."""
    value, error = pickle.loads(response)
    if error:
        raise error
    return value

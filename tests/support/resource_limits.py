"""CPU time and memory limits for fuzz tests."""

import resource
import signal
from contextlib import contextmanager

import psutil

from playgym.errors import PlaygymError


class CpuTimeExceeded(BaseException):
    """Not an `Exception`, so that a parser's error handling cannot catch it."""


def _raise_cpu_time_exceeded(*_):
    raise CpuTimeExceeded


@contextmanager
def limit_resources(cpu_s=2.0, megabytes=512):
    """Require the block to return or raise `PlaygymError` within `cpu_s` and `megabytes` more.

    A `PlaygymError` caused by `MemoryError` fails too: the parser enforced no limit of its own.
    """
    limits = resource.getrlimit(resource.RLIMIT_DATA)
    used_bytes = psutil.Process().memory_info().data
    handler = signal.signal(signal.SIGPROF, _raise_cpu_time_exceeded)
    signal.setitimer(signal.ITIMER_PROF, cpu_s)
    resource.setrlimit(resource.RLIMIT_DATA, (used_bytes + (megabytes << 20), limits[1]))
    try:
        yield
    except PlaygymError as error:
        assert str(error) and not isinstance(error.__context__, MemoryError)
    except CpuTimeExceeded as error:  # Hypothesis shows the input only for an `Exception`
        raise AssertionError(f"over {cpu_s} s") from error
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, limits)
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, handler)

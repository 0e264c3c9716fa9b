from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.faults.harness import load_faults, run_fault


@pytest.mark.parametrize("transport", ["adb", "scrcpy"])
def test_env_recovers_from_faults(transport):
    names = [name for name in load_faults("android") if name.startswith(transport)]
    with ThreadPoolExecutor(4) as pool:  # the scenarios are I/O-bound
        problems = pool.map(lambda name: run_fault("android", name, seed=0), names)
    assert not {name: problem for name, problem in zip(names, problems, strict=True) if problem}

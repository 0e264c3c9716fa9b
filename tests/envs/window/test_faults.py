import pytest

from tests.support.faults.harness import load_faults, run_fault


@pytest.mark.parametrize("name", load_faults("window"))
def test_launched_env_recovers_from_fault(name):
    assert not (failure := run_fault("window", name, seed=0)), failure

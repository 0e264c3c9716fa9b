import pytest

from tests.support.faults.harness import load_faults, run_fault


@pytest.mark.parametrize("name", load_faults("minecraft"))
def test_env_recovers_from_fault(name):
    assert not (problem := run_fault("minecraft", name, seed=0)), problem

import pytest

from tests.support.faults.harness import load_faults, run_fault


@pytest.mark.parametrize("name", load_faults("replays"))
def test_recorder_and_exports_recover_from_fault(name):
    assert not (problem := run_fault("replays", name, seed=0)), problem

import pytest

from tests.support.faults.harness import load_faults, run_fault


@pytest.mark.parametrize("name", load_faults("training"))
def test_training_and_evaluation_recover_from_fault(name):
    assert not (failure := run_fault("training", name, seed=0)), failure

import pytest

from tests.support.faults.harness import run_fault


@pytest.mark.parametrize(
    "name",
    [  # other tests in this directory cover the remaining faults
        "the disk under the audit log fills",
        "the input process freezes",
        "garbage on the input process's pipes",
        "every playgym process is killed",
        "Window: the display is killed",
    ],
)
def test_attached_env_recovers_from_fault(name):
    assert not (failure := run_fault("desktop", name, seed=0)), failure

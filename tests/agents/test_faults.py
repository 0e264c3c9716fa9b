import pytest

from tests.support.faults.harness import run_fault


@pytest.mark.parametrize(
    "name",
    [
        "the model freezes, and the user stops the run",
        "the model sends empty lines without end",
        "the model sends a huge reply",
        "agent: the disk fills",
        "mcp: the host dies",
        "mcp: the host terminates the server",
        "page: partial requests and disconnecting viewers",
    ],
)
def test_agent_interfaces_recover_from_fault(name):
    assert not (failure := run_fault("agents", name, seed=0)), failure

import time

import pytest
from typer.testing import CliRunner

from playgym.cli import app
from playgym.devices.minecraft.protocol import OpError
from tests.support.doc_examples import parse_commands


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return result


def get_rejection_reason(connection, op, **arguments):
    with pytest.raises(OpError) as caught:
        connection.call(op, **arguments)
    return caught.value.reason


def run_example(text):
    """Run the commands of a documentation example and return the output of each."""
    results = [
        CliRunner().invoke(app, argv[3:], catch_exceptions=False) for argv in parse_commands(text)
    ]
    assert [result.exit_code for result in results] == [0] * len(results), [
        result.output for result in results
    ]
    return [result.output for result in results]

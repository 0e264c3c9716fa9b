import pytest

from playgym.agents.evaluation import record
from playgym.agents.training import train
from tests.support.toy_envs import CUE_ENV_ID, choose_expert_action


@pytest.fixture(autouse=True)
def chdir_to_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def log_path(tmp_path):
    return tmp_path / "log.jsonl"


@pytest.fixture(scope="session")
def demonstrations(tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("demonstrations")
    record(CUE_ENV_ID, choose_expert_action, output_directory, episodes=40, workers=1)
    return output_directory


@pytest.fixture(scope="session")
def bc_run(demonstrations, tmp_path_factory):
    """A behavior cloning run that solves Cue-v0."""
    output_directory = tmp_path_factory.mktemp("bc_run") / "克隆 run"
    return train(
        CUE_ENV_ID, output_directory, algorithm="bc", imitate=demonstrations, width=24, hidden=32
    )

"""Guards against silent training errors."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from stable_baselines3.common.distributions import MultiCategoricalDistribution

from playgym.agents import make_env
from playgym.agents.training import Run, model, resume, train, trainer
from playgym.agents.training.distributions import BatchedMultiCategorical
from playgym.agents.training.encoder import Encoder
from playgym.agents.training.settings import Settings
from playgym.errors import OutputError, PlaygymError
from playgym.policies.trained.network import Network
from playgym.policies.trained.serialization import read_policy
from tests.support.toy_envs import CUE_ENV_ID, ENDLESS_ENV_ID, CueEnv

SMALL_SETTINGS = {"width": 24, "hidden": 16, "workers": 1, "n_steps": 16, "copies": 2}


@pytest.mark.parametrize("actions", ["discrete", "multi_discrete", "multi_binary", "box"])
def test_custom_rollouts_and_optimizer_match_stable_baselines3(actions, monkeypatch):
    options = {
        "arguments": {"actions": actions},
        "steps": 128,
        "last_action": True,
        **SMALL_SETTINGS,
    }
    optimized_runs = [train(CUE_ENV_ID, max_steps=max_steps, **options) for max_steps in (7, None)]
    monkeypatch.setattr(CueEnv, "realtime", True, raising=False)  # selects SB3's rollout loop
    monkeypatch.setattr(model, "Adam", lambda *a, **k: torch.optim.Adam(*a, **k, eps=1e-5))
    monkeypatch.setattr(
        model, "BatchedMultiCategorical", lambda sizes, _: MultiCategoricalDistribution(sizes)
    )
    for run in optimized_runs:
        reference_run = train(CUE_ENV_ID, max_steps=run.settings.max_steps, **options)
        assert [e[2:] for e in run.episodes] == [e[2:] for e in reference_run.episodes]
        for name, weights in read_policy(reference_run)[1].items():
            assert read_policy(run)[1][name] == pytest.approx(weights, abs=1e-4), name


@pytest.mark.parametrize(
    "overrides", [{"colour": True, "width": 75}, {"inputs": "image"}, {"inputs": "readings"}]
)
def test_numpy_inference_matches_the_torch_network(overrides):
    with make_env("arena") as env:
        network_config = Settings.from_mapping(overrides).build_network_config(env)
    torch.manual_seed(0)
    layers = torch.nn.Sequential()
    layers.encoder = Encoder(network_config.input_space, network_config.hidden)
    layers.head = torch.nn.Linear(network_config.hidden, sum(network_config.action_sizes))
    weights = {n: t.add_(torch.randn_like(t) / 9).numpy() for n, t in layers.state_dict().items()}
    inputs = network_config.input_space.sample()
    expected = layers({name: torch.tensor(array[None]) for name, array in inputs.items()})
    assert Network(network_config, weights)(inputs) == pytest.approx(expected[0].tolist(), abs=1e-4)


def test_batched_multi_categorical_samples_match_stable_baselines3():
    logits, actions = torch.randn(50, 10), []
    for distribution in (
        BatchedMultiCategorical([2, 5, 3], "cpu"),
        MultiCategoricalDistribution([2, 5, 3]),
    ):
        torch.manual_seed(0)
        actions.append(
            [
                distribution.actions_from_params(logits, deterministic).tolist()
                for deterministic in (True, False)
            ]
        )
    assert actions[0] == actions[1]


def test_non_finite_weights_never_replace_a_checkpoint():
    with pytest.raises(PlaygymError, match="contain NaN or infinity"):
        train(
            ENDLESS_ENV_ID,
            "run",
            arguments={"nan_from_step": 40},
            steps=256,
            checkpoint_s=0,
            **SMALL_SETTINGS,
        )
    assert Run.load("run").progress.steps == 64
    assert np.isfinite(read_policy("run")[1]["head.weight"]).all()


def test_keyboard_interrupt_in_a_finalizer_stops_the_run(monkeypatch):
    class InterruptingFinalizer:
        def __del__(self):
            raise KeyboardInterrupt

    monkeypatch.setattr(model.PPO, "train", lambda _: InterruptingFinalizer())
    with pytest.raises(KeyboardInterrupt):
        train(CUE_ENV_ID, "run", steps=256, **SMALL_SETTINGS)
    assert Run.load("run").progress.steps == 32


def test_evaluation_truncates_non_terminating_episodes(monkeypatch):
    monkeypatch.setattr(trainer, "MAX_STEPS", 30)
    run = train(ENDLESS_ENV_ID, steps=32, eval_every=32, eval_episodes=3, **SMALL_SETTINGS)
    assert [e[2:] for e in run.episodes] == [
        ("eval", 900_000 + n, 30, 30, "max_steps") for n in range(3)
    ]


def test_evaluations_are_complete_and_on_schedule_after_resume(log_path):
    def get_evaluation_steps():
        return [episode.step for episode in Run.load("run").episodes if episode.purpose == "eval"]

    arguments = {
        "log": log_path,
        "fault": "interrupt",
        "fault_step": 32 + 15,
    }  # midway through evaluation
    with pytest.raises(KeyboardInterrupt):
        train(
            CUE_ENV_ID,
            "run",
            arguments=arguments,
            steps=128,
            eval_every=64,
            eval_episodes=4,
            **SMALL_SETTINGS,
        )
    assert get_evaluation_steps() == []
    for _ in range(2):
        resume("run", workers=1)
        assert get_evaluation_steps() == [64] * 4 + [128] * 4


def test_failed_checkpoint_write_preserves_the_previous_checkpoint(monkeypatch):
    def read_run_files():
        return {
            path: path.read_bytes() for path in run.folder.rglob("*.*") if ".tf" not in path.name
        }

    def write_until_disk_full(path, data):
        if path.name == "episodes.csv" and data.count(b"\n") > 7:
            raise OSError(28, "No space left on device")
        return original_write(path, data)

    run = train(CUE_ENV_ID, steps=64, **SMALL_SETTINGS)
    before, original_write = read_run_files(), Path.write_bytes
    monkeypatch.setattr(Path, "write_bytes", write_until_disk_full)
    with pytest.raises(OutputError, match="No space left"):
        resume(run, steps=128, workers=1)
    changed = {path.name for path, data in read_run_files().items() if data != before.get(path)}
    assert changed == {"run.json"} and Run.load(run).progress.steps == 64


def test_resume_removes_stale_files_of_a_killed_process():
    run = train(CUE_ENV_ID, steps=32, keep=1, **SMALL_SETTINGS)
    shutil.copy(run.folder / "policy.npz", run.folder / "checkpoints/0000009999.npz")
    (run.folder / ".playgym-draft").mkdir()
    resume(run, steps=64, workers=1)
    assert [path.name for path in run.folder.glob("checkpoints/*")] == ["0000000064.npz"]
    assert not list(run.folder.glob(".*"))


def test_resume_loads_legacy_optimizer_state_and_discards_incompatible_state(caplog):
    run = train(CUE_ENV_ID, steps=32, **SMALL_SETTINGS)
    state = torch.load(path := run.folder / "optimizer.pt")["state"]
    tensors = [parameter_state["exp_avg"].clone() for parameter_state in state.values()]
    torch_adam = torch.optim.Adam(tensors, fused=True)
    for tensor in tensors:
        tensor.grad = tensor.clone()
    torch_adam.step()
    torch.save(torch_adam.state_dict(), path)
    resume(run, steps=64, workers=1)
    assert torch.load(path)["state"][0]["step"] == 1 + 32 and not caplog.text
    shutil.copy(
        train(CUE_ENV_ID, steps=32, **SMALL_SETTINGS | {"hidden": 1}).folder / "optimizer.pt", path
    )
    resume(run, steps=96, workers=1)
    assert torch.load(path)["state"][0]["step"] == 32 and "is incompatible" in caplog.text


def test_untrusted_optimizer_state_executes_no_code():
    class PicklePayload:
        def __reduce__(self):
            return open, ("payload_executed", "w")

    run = train(CUE_ENV_ID, steps=32, **SMALL_SETTINGS)
    torch.save({"state": PicklePayload()}, run.folder / "optimizer.pt")
    assert resume(run, steps=64, workers=1).progress.finished
    assert not Path("payload_executed").exists()

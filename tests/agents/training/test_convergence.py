import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from playgym import replays
from playgym.agents import make_env, play
from playgym.agents.evaluation import evaluate, record
from playgym.agents.training import imitation, train
from playgym.agents.training.imitation import _iter_shuffled
from playgym.errors import UsageError
from playgym.policies import make_policy
from playgym.policies.trained.serialization import read_policy
from tests.support.toy_envs import CUE_ENV_ID, EPISODE_LENGTH, choose_expert_action, read_events

SMALL_SETTINGS = {"width": 24, "hidden": 32, "workers": 1}


def evaluate_mean_score(run, **options):
    return evaluate(run, run, episodes=10, workers=1, **options)[0].mean.value


def test_ppo_learns_minecraft_navigation_with_default_settings():
    run = train("minecraft", arguments={"backend": "practice"}, steps=25_000, seed=0, workers=1)
    trained, random = evaluate(run, [run, "random"], episodes=10, workers=1).standings
    assert trained.success_rate >= 0.9
    assert trained.mean.low > max(1.3, 2 * random.mean.high)


@pytest.mark.parametrize(
    ("algorithm", "actions", "hyperparameters"),
    [
        ("a2c", "discrete", {"n_steps": 2, "learning_rate": 0.005}),
        ("dqn", "discrete", {"learning_starts": 200}),
        ("ppo", "multi_discrete", {"n_steps": 32}),
        ("ppo", "multi_binary", {"n_steps": 32}),
        ("ppo", "box", {"n_steps": 32}),
    ],
)
def test_each_algorithm_and_action_space_converges(algorithm, actions, hyperparameters):
    options = {
        "algorithm": algorithm,
        "steps": 2000,
        "gamma": 0.5,
        **hyperparameters,
        **SMALL_SETTINGS,
    }
    assert evaluate_mean_score(train(CUE_ENV_ID, arguments={"actions": actions}, **options)) > 8.5


def test_a_run_has_logs_a_curve_and_evaluations_on_unseen_seeds(log_path):
    run = train(
        CUE_ENV_ID,
        arguments={"log": log_path},
        steps=2048,
        eval_every=1024,
        eval_episodes=10,
        **SMALL_SETTINGS,
    )
    by_purpose = {p: [e for e in run.episodes if e.purpose == p] for p in ("train", "eval")}
    assert [e.step for e in by_purpose["eval"]] == [1024] * 10 + [2048] * 10
    assert not {e.seed for e in by_purpose["eval"]} & {e.seed for e in by_purpose["train"]}
    assert {e.length for e in run.episodes} == {EPISODE_LENGTH}
    assert (
        len({event["copy"] for event in read_events(log_path, "reset")}) == 8
    )  # evaluation creates no extra env
    accumulator = EventAccumulator(str(run.folder / "tensorboard")).Reload()
    assert [point.step for point in accumulator.Scalars("eval/mean_reward")] == [1024, 2048]
    assert 3 < accumulator.Scalars("rollout/ep_rew_mean")[0].value < 7
    assert run.curve.read_bytes().startswith(b"\x89PNG")
    assert "data:image/png" in run._repr_html_()


def test_weights_depend_on_the_seed_and_not_on_the_worker_count():
    options = {**SMALL_SETTINGS, "steps": 256, "n_steps": 16}
    runs = [
        train(CUE_ENV_ID, **options | overrides) for overrides in ({}, {"workers": 3}, {"seed": 1})
    ]
    single_worker, multi_worker, other_seed = (read_policy(run)[1]["head.weight"] for run in runs)
    assert np.array_equal(single_worker, multi_worker)
    assert not np.array_equal(single_worker, other_seed)


def test_workers_train_on_an_env_registered_only_in_the_parent_process():
    gym.register("OnlyHere-v0", "gymnasium.envs.classic_control:CartPoleEnv")
    run = train("OnlyHere-v0", steps=512, n_steps=32, max_steps=12, workers=2)
    del gym.registry["OnlyHere-v0"]
    assert {(e.end, e.length == 12) for e in run.episodes} >= {("max_steps", True)}
    assert max(e.length for e in run.episodes) == 12


def test_bc_run_and_its_checkpoints_load_as_policies(bc_run):
    assert bc_run.progress.agreement == 1
    with make_env(CUE_ENV_ID) as env:
        for name in (bc_run.folder, *(bc_run.folder / "checkpoints").iterdir()):
            assert play(env, make_policy(str(name), env), seed=77).score >= 9


@pytest.mark.parametrize("start", ["imitate", "start_from"])
def test_ppo_warm_starts_from_behavior_cloning(start, demonstrations, bc_run):
    warm_start = {start: {"imitate": demonstrations, "start_from": bc_run}[start]}
    run = train(CUE_ENV_ID, steps=256, n_steps=16, **warm_start, **SMALL_SETTINGS)
    assert np.mean([episode.score for episode in run.episodes[:8]]) > 8.5
    assert evaluate_mean_score(run) > 8.5


def test_behavior_cloning_learns_from_truncated_recordings():
    record(CUE_ENV_ID, choose_expert_action, "truncated", episodes=30, workers=1)
    episode_paths = [episode.path for episode in replays.load("truncated")]
    for path, fraction in zip(episode_paths, (0, 0.2, 0.9), strict=False):
        data = path.read_bytes()
        path.write_bytes(data[: int(len(data) * fraction)])
    assert (
        evaluate_mean_score(
            train(CUE_ENV_ID, algorithm="bc", imitate="truncated", **SMALL_SETTINGS)
        )
        > 8.5
    )


def test_recordings_and_policies_of_another_env_are_rejected(demonstrations, bc_run, tmp_path):
    with pytest.raises(UsageError, match=r"\.episode is incompatible.*actions"):
        train("arena", "run", algorithm="bc", imitate=demonstrations)
    assert not (tmp_path / "run").exists()
    with make_env("arena") as env, pytest.raises(UsageError, match="was trained with actions"):
        make_policy(str(bc_run.folder), env)


def test_behavior_cloning_excludes_the_idle_actions_of_a_goal():
    options = {"arguments": {"backend": "practice"}, "workers": 1}
    record("minecraft", "goto x=9 y=64 z=9", "goal_recording", max_steps=20, **options)
    with pytest.raises(UsageError, match="no usable step"):
        train("minecraft", algorithm="bc", imitate="goal_recording", **options)


def test_behavior_cloning_weights_do_not_depend_on_the_cache_size(demonstrations, monkeypatch):
    options = {"algorithm": "bc", "imitate": demonstrations, "epochs": 3, **SMALL_SETTINGS}
    cached_weights = read_policy(train(CUE_ENV_ID, **options))[1]["head.weight"]
    monkeypatch.setattr(imitation, "_MAX_CACHE_BYTES", 100_000)
    assert np.array_equal(
        cached_weights, read_policy(train(CUE_ENV_ID, **options))[1]["head.weight"]
    )


def test_shuffle_buffer_is_bounded_and_yields_every_item():
    consumed = []
    source = (consumed.append(index) or index for index in range(1000))
    yielded = []
    for item in _iter_shuffled(source, 50, np.random.default_rng(0)):
        yielded.append(item)
        assert len(consumed) - len(yielded) <= 50
    assert sorted(yielded) == consumed != yielded


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("Arena", {}),
        ("Minecraft", {"backend": "practice"}),
        ("Android", {"device": "practice"}),
        ("Window", {"profile": "freedoom"}),
    ],
)
def test_stable_baselines3_trains_on_registered_envs_without_wrappers(name, arguments):
    envs = make_vec_env(f"playgym:playgym/{name}-v0", 1, env_kwargs=arguments)
    model = PPO("MultiInputPolicy", envs, n_steps=8, batch_size=8, n_epochs=1)
    initial_parameters = model.policy.parameters_to_vector()
    model.learn(8)
    envs.close()
    assert not np.array_equal(initial_parameters, model.policy.parameters_to_vector())

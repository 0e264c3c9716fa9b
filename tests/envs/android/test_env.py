import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from playgym import agents
from playgym.devices.target import Controls
from playgym.envs.info import NAN
from playgym.errors import BusyError, TargetNotFoundError, UnsupportedError, UsageError
from playgym.policies import make_policy
from playgym.policies.base import FunctionPolicy
from playgym.vision.frame import resize_area
from tests.support.android.adb_server import wait_until

TWO_DOWN = [1, -0.5, 0.5, 1, 0.5, 0.5]


def make_practice_env(**arguments):
    return gym.make("playgym/Android-v0", device="practice", **arguments)


@pytest.fixture
def two_finger_task(tmp_path):
    (path := tmp_path / "two.toml").write_text('actions = {kind = "touch", fingers = 2}')
    return path


@pytest.mark.parametrize("arguments", [{}, {"actions": "touch"}, {"task": "practice-form"}])
def test_gymnasium_and_sb3_env_checkers_pass(arguments):
    from stable_baselines3.common.env_checker import check_env as check_for_sb3

    with make_practice_env(**arguments) as env:
        check_env(env.unwrapped)
        check_for_sb3(env.unwrapped)


def test_the_practice_device_is_deterministic_for_a_seed():
    def collect_images(env, seed):
        images = [env.reset(seed=seed)[0]["image"]]
        return np.array(images + [env.step(n % 13)[0]["image"] for n in range(40)])

    with make_practice_env() as env:
        first = collect_images(env, 1)
        assert not np.array_equal(first, collect_images(env, 2))
        assert np.array_equal(first, collect_images(env, 1))


def test_reflex_outscores_random_and_constant_policies():
    with make_practice_env() as env, make_practice_env(actions="touch") as touch:
        result = agents.play(env, make_policy("reflex", env), seed=0)
        assert (result.score, result.end) == (100, "round_over")
        assert agents.play(touch, make_policy("reflex", touch), seed=0).score == 50
        assert agents.play(env, make_policy("random", env), seed=0).score < 15
        for action in (0, 1, 5):
            assert agents.play(env, FunctionPolicy(lambda _, a=action: a), seed=0).score <= 0


def test_rewards_through_adb_match_the_game_score(make_env, adb_device, transport):
    env = make_env(task="practice-game", transport=transport)
    policy, (observation, info), total_reward = make_policy("reflex", env), env.reset(), 0.0
    assert info["transport"] == transport
    while info["readings"]["score"] < 5:
        observation, reward, terminated, truncated, info = env.step(policy(observation))
        total_reward += reward
        assert not (terminated or truncated)
    assert adb_device.device.app.score >= 5
    assert total_reward == pytest.approx(
        info["readings"]["score"] - 0.05 * info["readings"]["misses"]
    )
    assert env.reset()[1]["readings"] == {"score": 0, "misses": 0, "over": 0}


def test_grid_actions_and_observations_match_the_device(make_env, adb_device, transport):
    env = make_env(transport=transport, render_mode="rgb_array")
    observation, first = env.reset()
    expected = resize_area(adb_device.device.render_screen(), (90, 160)).astype(int)
    assert np.abs(observation["image"] - expected).mean() < 4
    for name in ("tap_5_9", "swipe_up", "key_back", "wait"):
        info = env.step(env.unwrapped.action_names.index(name))[4]
        assert (info["sent"], info["held"], info.keys()) == (
            name.removeprefix("wait"),
            "",
            first.keys(),
        )
    wait_until(lambda: len(adb_device.device.input_events) == 3)
    assert list(adb_device.device.input_events) == [
        ("tap", 660, 1216),
        ("swipe", 360, 640, 360, pytest.approx(128, abs=2)),
        ("key", 4),
    ]
    adb_device.device.set_rotation(3)
    wait_until(lambda: env.step(0)[0]["orientation"].tolist() == [0, 0, 0, 1])
    assert env.observation_space.contains(env.step(0)[0])
    assert env.render().shape[1] > env.render().shape[0]


def get_finger_positions(adb_device):
    with adb_device.lock:
        return {finger: state[2] for finger, state in adb_device.device.fingers.items()}


def test_two_fingers_are_held_moved_and_released(make_env, adb_device, two_finger_task):
    env = make_env(task=two_finger_task, transport="scrcpy")
    env.reset()
    assert env.step(TWO_DOWN)[4]["held"] == "finger_0 finger_1"
    wait_until(lambda: get_finger_positions(adb_device) == {0: (180, 960), 1: (540, 960)})
    assert env.step([-1, 0, 0, 1, 0, 0])[4]["held"] == "finger_1"
    wait_until(lambda: get_finger_positions(adb_device) == {1: (360, 640)})
    adb_device.device.set_rotation(1)  # rotation can drop UP events, so all fingers are released
    wait_until(lambda: not get_finger_positions(adb_device))
    wait_until(
        lambda: (
            env.step(TWO_DOWN)
            and get_finger_positions(adb_device) == {0: (320, 540), 1: (960, 540)}
        )
    )
    with pytest.raises(UsageError):
        env.step([np.nan] * 6)
    wait_until(lambda: not get_finger_positions(adb_device))


def test_adb_transport_holds_one_finger_and_rejects_two(make_env, adb_device, two_finger_task):
    with make_env(task=two_finger_task, transport="adb") as env, pytest.raises(UnsupportedError):
        env.reset()
    with make_env(actions="touch", transport="adb") as env:
        env.reset()
        env.step([1, 1, -1])
        assert get_finger_positions(adb_device) == {0: (719, 0)}
    assert not get_finger_positions(adb_device)


def test_disconnect_truncates_and_the_next_reset_reconnects(make_env, adb_device, transport):
    env = make_env(task="practice-game", actions="touch", transport=transport)
    env.reset()
    env.step([1, 0, 0])
    wait_until(lambda: get_finger_positions(adb_device))
    adb_device.stop_listening()
    observation, reward, terminated, _, info = wait_until(
        lambda: (result := env.step([1, 0, 0]))[3] and result
    )
    assert (reward, terminated, info["end"], info["held"]) == (0, False, "target_lost", "")
    assert adb_device.address in info["error"]
    assert set(info["readings"].values()) == {NAN}
    assert env.observation_space.contains(observation)
    wait_until(lambda: not get_finger_positions(adb_device))
    with pytest.raises(TargetNotFoundError):
        env.reset()
    adb_device.start_listening()
    assert env.reset()[1]["transport"] == transport
    adb_device.stop_listening()  # an undetected disconnect between episodes
    adb_device.start_listening()
    env.reset()
    env.step([1, 0, 0])
    wait_until(lambda: get_finger_positions(adb_device))


def test_a_dry_run_steps_without_input_or_reset_script(make_env, adb_device):
    env = make_env(task="practice-game", control="dry-run")
    env.reset()
    info = env.step(1)[4]
    assert (info["gate"], info["sent"]) == ("dry_run", "")
    assert not adb_device.device.input_events
    assert adb_device.device.app.title == "Home"


def test_each_vector_env_worker_claims_its_own_device(adb_device, make_adb_device, make_env):
    devices = [adb_device, make_adb_device()]
    names = [device.address for device in devices]
    envs = gym.make_vec(
        "playgym/Android-v0", 2, "async", {"context": "spawn"}, device=names, control="live"
    )
    try:
        assert sorted(envs.reset()[1]["device"]) == sorted(names)
        envs.step([1, 1])
        with pytest.raises(BusyError):
            make_env(device=names).reset()
    finally:
        envs.close()
    assert [len(device.device.input_events) for device in devices] == [1, 1]


def test_a_late_step_is_an_overrun_unless_an_action_or_release_preceded_it():
    with make_practice_env(task="free") as env:
        env.reset()
        unwrapped_env = env.unwrapped
        for between_steps, overruns in (
            (str, 0),
            (unwrapped_env.release, 0),
            (unwrapped_env.phone.rotate, 0),
            (str, 1),
        ):
            between_steps()
            unwrapped_env.phone.session.transport.connection.sleep(1)
            assert env.step(0)[4]["overruns"] == overruns


def test_manual_input_reaches_the_device_and_release_clears_fingers():
    with make_practice_env(task="practice-form", render_mode="rgb_array") as env:
        env.reset()
        unwrapped_env = env.unwrapped
        device = unwrapped_env.phone.session.transport.connection.device
        for held in (["mouse_left"], [], ["shift", "a"], ["shift", "a"], ["1"], ["mouse_left"]):
            unwrapped_env.drive(Controls(tuple(held), (360, 300)))
        assert (device.app.values["Name"], len(device.fingers)) == ("A1", 1)
        assert np.array_equal(env.render(), device.render_screen())
        unwrapped_env.release()
        assert not device.fingers


@pytest.mark.parametrize(
    "arguments",
    [
        {"transport": "usb"},
        {"actions": "keys"},
        {"device": []},
        {"device": None},
        {"stop_after_s": 0},
    ],
)
def test_invalid_argument_errors_name_the_parameter(arguments):
    with pytest.raises(UsageError, match=next(iter(arguments))):
        gym.make("playgym/Android-v0", **arguments)

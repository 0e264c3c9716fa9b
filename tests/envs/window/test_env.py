import json
import os
import subprocess
from contextlib import closing

import gymnasium as gym
import psutil
import pytest
from gymnasium.utils.env_checker import check_env
from stable_baselines3.common.env_checker import check_env as check_env_for_sb3

from playgym.devices.processes import executables
from playgym.envs.info import NAN
from playgym.errors import MissingDependencyError, ProfileError, ResetError, UsageError
from tests.support import doom_ground_truth
from tests.support.probe_helpers import (
    CRASH,
    FRAMES_PER_STEP,
    NOOP,
    RIGHT,
    decode_counters,
    make_window_env,
    read_events,
    write_probe_profile,
)

# The middle stripe's red channel is the number of ticks with the right arrow down.
HELD_FOR_40 = """
    [readings]
    forty = { kind = "colour", box = [0, 50, 9, 60], colour = [46, 0, 200], tolerance = 6 }
"""


@pytest.mark.parametrize(
    ("env_id", "arguments"),
    [
        ("playgym/Arena-v0", {}),
        ("playgym/Window-v0", {"profile": "freedoom"}),
        ("playgym/Window-v0", {"profile": str(doom_ground_truth.EXAMPLE_PROFILE)}),
    ],
)
def test_both_checkers_pass_without_a_warning(env_id, arguments):
    with gym.make(f"playgym:{env_id}", **arguments) as env:
        check_env(env.unwrapped)
        check_env_for_sb3(env.unwrapped)


def test_the_constructor_starts_no_process_and_close_is_idempotent(tmp_path):
    children = psutil.Process().children()
    env = make_window_env(write_probe_profile(tmp_path))
    assert psutil.Process().children() == children
    env.reset()
    env.close()
    env.close()
    with pytest.raises(UsageError, match="reset"):
        env.step(NOOP)


@pytest.mark.parametrize(
    ("mode", "options"), [("sync", {}), ("async", {"context": "spawn"})], ids=["sync", "spawned"]
)
def test_vectorized_envs_receive_independent_input(tmp_path, mode, options):
    profile = write_probe_profile(tmp_path)
    envs = gym.make_vec("playgym:playgym/Window-v0", 4, mode, options, profile=profile)
    with closing(envs):
        envs.reset(seed=0)
        for step in range(3):
            images = envs.step([RIGHT if step < env_index else NOOP for env_index in range(4)])[0][
                "image"
            ]
    assert [decode_counters({"image": image})[1] for image in images] == [0, 4, 8, 12]


def test_the_game_is_isolated_from_the_users_desktop_and_files(tmp_path, monkeypatch):
    user_variables = (
        "HOME",
        "XDG_DATA_HOME",
        "XDG_RUNTIME_DIR",
        "WAYLAND_DISPLAY",
        "DISPLAY",
        "XAUTHORITY",
    )
    for name in user_variables:
        monkeypatch.setenv(name, f"/the-users/{name}")
    launch = """
        env = { LEVEL = 3, ASSETS = "{profile}/a b", QUOTED = "$(touch x) {other}" }
        files = { "设置/game.cfg" = "saves={home}" }
    """
    with make_window_env(write_probe_profile(tmp_path, launch=launch)) as env:
        env.reset()
        home = env.unwrapped.target.home
        game_environment = json.loads((home / "environment.json").read_text())
        assert (home / "设置/game.cfg").read_text() == f"saves={home}"
        unauthorized_command = ["xdotool", "key", "a"]
        result = subprocess.run(
            unauthorized_command, env={"DISPLAY": game_environment["DISPLAY"]}, capture_output=True
        )
        assert result.returncode and b"Authorization required" in result.stderr
    assert game_environment["HOME"] == str(home) and not home.exists()
    assert not [name for name in user_variables if "the-users" in game_environment.get(name, "")]
    assert (game_environment["LEVEL"], game_environment["ASSETS"]) == ("3", f"{tmp_path}/a b")
    assert game_environment["QUOTED"] == "$(touch x) {other}"
    assert os.environ["XAUTHORITY"] == "/the-users/XAUTHORITY"


@pytest.mark.parametrize("clock", ["lockstep", "realtime"])
@pytest.mark.parametrize("process_name", ["Xvfb", "python"])
def test_a_lost_target_truncates_and_the_next_reset_works(tmp_path, clock, process_name):
    with make_window_env(write_probe_profile(tmp_path, tables=HELD_FOR_40), clock=clock) as env:
        env.reset()
        keys = env.step(NOOP)[4].keys()
        processes = [
            child for subreaper in psutil.Process().children() for child in subreaper.children()
        ]
        [process] = [child for child in processes if child.name().startswith(process_name)]
        process.kill()
        psutil.wait_procs([process], 10)
        steps = (env.step(RIGHT) for _ in range(50))
        observation, reward, terminated, _, info = next(step for step in steps if step[3])
        assert (reward, terminated, info["end"]) == (0, False, "target_lost")
        assert info.keys() == keys and "exited" in info["error"]
        assert observation in env.observation_space and observation["readings"].tolist() == [-1]
        env.reset()
        assert not env.step(NOOP)[3]


def test_a_crash_reports_the_games_last_output(tmp_path):
    with make_window_env(write_probe_profile(tmp_path)) as env:
        env.reset()
        error = env.step(CRASH)[4]["error"]
    assert "exit status 1" in error and "crashed on purpose" in error


def test_an_interrupted_step_ends_the_game_and_reset_recovers(tmp_path):
    def raise_interrupt(previous, current):
        raise KeyboardInterrupt

    with make_window_env(write_probe_profile(tmp_path), rewards={"r": raise_interrupt}) as env:
        env.reset()
        with pytest.raises(KeyboardInterrupt):
            env.step(RIGHT)
        assert env.unwrapped.target.home is None
        assert decode_counters(env.reset()[0])[1] == 0


def test_keys_are_released_when_the_episode_ends(tmp_path):
    profile = write_probe_profile(
        tmp_path, reset="between_episodes = [{ wait_s = 0.2 }]", tables="[ends.up]\nfor_s = 0.16"
    )
    with make_window_env(profile) as env:
        env.reset()
        assert [env.step(RIGHT)[3] for _ in range(2)] == [False, True]
        assert decode_counters(env.reset()[0])[1] == 2 * FRAMES_PER_STEP


def test_the_reset_script_presses_waits_and_repeats(tmp_path):
    reset = """after_launch = [
        { press = "a", times = 2 },
        { press = "mouse_left", point = [20, 30], wait_s = 0.2 },
        { press = "right", hold_s = 0.2, until = "forty > 0.5" },
    ]"""
    with make_window_env(write_probe_profile(tmp_path, reset=reset, tables=HELD_FOR_40)) as env:
        observation, info = env.reset()
        presses = read_events(env, "KeyDown", "MouseButtonDown")
    assert decode_counters(observation)[1] == 40 and info["readings"] == {"forty": 1}
    assert [event["tick"] - presses[0]["tick"] for event in presses] == [0, 10, 20, 40, 60, 80, 100]
    assert presses[2]["pos"] == [20, 30]


def test_a_script_timeout_names_its_line_and_the_readings(tmp_path):
    reset = 'after_launch = [{ wait_s = 0 }, { until = "forty > 0.5", timeout_s = 1 }]'
    expected = r"probe.toml: reset.after_launch\[1\]: forty > 0.5 .* \{'forty': 0.0\}"
    profile = write_probe_profile(tmp_path, reset=reset, tables=HELD_FOR_40)
    with make_window_env(profile) as env, pytest.raises(ResetError, match=expected):
        env.reset()


def test_later_episodes_use_the_running_game_until_their_script_fails(tmp_path, caplog):
    reset = 'between_episodes = [{ press = "right", until = "forty > 0.5", timeout_s = 3 }]'
    with make_window_env(write_probe_profile(tmp_path, reset=reset, tables=HELD_FOR_40)) as env:
        env.reset()
        assert decode_counters(env.reset()[0])[1] == 40
        assert decode_counters(env.reset(options={"relaunch": True})[0])[1] == 0
        for _ in range(20):
            env.step(RIGHT)
        assert decode_counters(env.reset()[0])[1] == 0
    assert "Relaunching" in caplog.text


def test_functions_override_readings_and_rewards(tmp_path):
    (tmp_path / "rules.py").write_text("def double(previous, current): return 2 * current['forty']")
    tables = HELD_FOR_40 + '[rewards]\ndouble = { call = "rules.py:double" }'
    readings = {"forty": lambda rgb: rgb[0, 0, 0], "unreadable": lambda rgb: None}
    rewards = {"gain": lambda previous, current: current["forty"] - previous["forty"]}
    with make_window_env(
        write_probe_profile(tmp_path, tables=tables), readings=readings, rewards=rewards
    ) as env:
        env.reset()
        env.step(RIGHT)
        _, reward, _, _, info = env.step(RIGHT)
    assert info["readings"] == {"forty": 8, "unreadable": NAN} and reward == 2 * 8 + 4


@pytest.mark.parametrize(
    ("old", "new", "error", "message"),
    [
        ("{python}", "no-such-game", MissingDependencyError, "apt-get install the-game"),
        ("probe.py", "absent.py", ResetError, r"exit status 2.*absent.py.*probe.toml"),
        ('["{python}"', '["sh", "-c", "sleep 999"', ResetError, "opened no window in 5 s"),
        ("[160, 120]", "[100, 120]", ProfileError, r"launch.size: .* \[160, 120\]"),
    ],
)
def test_a_launch_failure_reports_its_cause(tmp_path, old, new, error, message):
    profile = write_probe_profile(tmp_path, launch='packages = ["the-game"]\ntimeout_s = 5')
    profile.write_text(profile.read_text().replace(old, new))
    with make_window_env(profile) as env, pytest.raises(error, match=message):
        env.reset()


def test_a_failed_first_reset_can_be_retried(tmp_path):
    with make_window_env(write_probe_profile(tmp_path, launch='cwd = "later"')) as env:
        with pytest.raises(ProfileError, match=r"probe.toml: launch.cwd"):
            env.reset()
        (tmp_path / "later").mkdir()
        env.reset()
        assert decode_counters(env.step(RIGHT)[0])[1] == FRAMES_PER_STEP


def test_missing_xvfb_gives_the_install_command(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(executables, "_GAME_DIRECTORIES", ())
    with (
        make_window_env("freedoom") as env,
        pytest.raises(MissingDependencyError, match="install xvfb"),
    ):
        env.reset()


def test_an_invalid_clock_suggests_the_nearest_name():
    with pytest.raises(UsageError, match="did you mean 'realtime'"):
        make_window_env("freedoom", clock="real-time")

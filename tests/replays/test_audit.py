import csv
import json
import shutil
import time

import av
import gymnasium as gym
import minari
import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

from playgym.agents import make_env, play
from playgym.cli import app
from playgym.envs.profile import list_builtin_profiles, load_profile
from playgym.errors import UsageError
from playgym.policies import make_policy
from playgym.replays import audit, export, export_minari, load, rescore
from playgym.vision.templates import write_png
from playgym.wrappers import RecordEpisodes
from tests.support.recording_helpers import CounterEnv, create_image, is_identical, record_episode


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MINARI_DATASETS_PATH", "minari")


def run_cli(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def list_findings(episode, *checks):
    return [(f.check, f.step, f.last_step) for f in audit(episode, checks).findings]


def make_env_with_infos(changes, length=12):
    defaults = {"readings": {"hud": 1.0}, "sent": "a", "held": "", "gate": "", "overruns": 0}
    return CounterEnv(length, make_info=lambda index: defaults | changes.get(index, {}))


GATE_CLOSED = {"gate": "takeover", "sent": ""}
NO_HUD = {"readings": {"hud": 0.0}}


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, []),
        ({4: {"gate": "takeover"}, 5: GATE_CLOSED}, []),  # the gate closed during step 4
        (
            {4: GATE_CLOSED, 5: {"gate": "takeover"}, 6: {"gate": "takeover"}},
            [("input_past_gate", 5, 6)],
        ),
        ({4: GATE_CLOSED | {"held": "a"}}, [("keys_left_down", 4, 4)]),
        ({11: {"held": "a"}, 12: {"held": "a"}}, [("keys_left_down", 12, 12)]),
        ({4: NO_HUD, 5: NO_HUD, 6: NO_HUD}, [("blind_confirm", 5, 5)]),
        ({3: {"readings": {"hud": None}}, 4: {"sent": "enter"}}, [("blind_confirm", 3, 3)]),
        ({5: NO_HUD, 6: {"sent": ""}}, []),  # no input was sent
        ({index: {"overruns": 1} for index in range(7, 13)}, [("overruns", 7, 7)]),
    ],
)
def test_input_checks_report_expected_findings(changes, expected):
    assert list_findings(record_episode(make_env_with_infos(changes), "runs", 12)) == expected


def test_realtime_stall_reports_held_keys_and_overrun():
    with RecordEpisodes(make_env("arena", clock="realtime"), "runs") as env:
        env.reset()
        env.step(2)
        time.sleep(2.1)
        env.step(0)
    assert {("keys_left_down", 1, 1), ("overruns", 2, 2)} <= set(list_findings(load("runs")))


def test_black_frozen_and_stuck_frames_are_reported():
    def make_image(index):
        if 20 <= index <= 22:
            return 3
        rgb = create_image(40 if 40 <= index <= 65 else 100 if 100 <= index <= 220 else index)
        rgb[0, 0] = index if index >= 100 else 0
        return rgb

    zero_reward_env = gym.wrappers.TransformReward(CounterEnv(make_image=make_image), lambda _: 0)
    episode = record_episode(zero_reward_env, "runs", 230)
    expected = [("black_frames", 20, 22), ("frozen_frames", 40, 65), ("stuck", 100, 220)]
    assert list_findings(episode) == expected
    assert is_identical(audit(episode).findings[1].frame, make_image(40))
    assert (
        list_findings(record_episode(CounterEnv(make_image=make_image), "runs", 230))
        == expected[:2]
    )
    assert (
        list_findings(
            record_episode(
                CounterEnv(make_image=make_image, make_info=lambda _: {"sent": ""}), "runs", 230
            )
        )
        == expected[:1]
    )


def test_cli_runs_custom_checks_and_exits_1_on_finding(tmp_path):
    record_episode(CounterEnv(), "runs/deep", 300)
    assert run_cli("audit", "runs").exit_code == 0 and (tmp_path / "audit.html").exists()
    (tmp_path / "mine.py").write_text(
        "def rich(episode):\n"
        "    return [(step, 'too\\x1b[2J much') for step in (episode.rewards > 297).nonzero()[0]]\n"
        "def noisy(episode):\n"
        "    yield from ((step, 'even') for step in range(0, 300, 2))\n"
        "def wrong(episode):\n"
        "    yield 'oops'\n"
    )
    cli_result = run_cli("audit", "runs", "--check", "mine.py:rich")
    assert cli_result.exit_code == 1 and "step 297 to 299: rich: too [2J much" in cli_result.stdout
    assert "audit-2.html" in cli_result.stdout
    cli_result = run_cli("audit", "runs", "--check", "mine.py:noisy", "--json", "--no-report")
    findings = json.loads(cli_result.stdout)["findings"]
    assert len(findings) == 101 and "only the first 100" in findings[-1]["message"]
    assert run_cli("audit", "runs", "--check", "mine.py:wrong").exit_code == 2
    (tmp_path / "empty").mkdir()
    assert "contains no episodes" in run_cli("audit", "empty").stderr


@pytest.fixture(scope="module")
def doom_directory(tmp_path_factory):
    """One Freedoom episode, recorded with and without lossless frames."""
    directory = tmp_path_factory.mktemp("doom")
    env = RecordEpisodes(make_env("freedoom", render_mode="rgb_array"), directory / "small")
    with RecordEpisodes(env, directory / "exact", frames="lossless") as env:
        play(env, make_policy("fire", env), seed=0, max_steps=40)
    shutil.copytree(list_builtin_profiles()["freedoom"].with_suffix(""), directory / "freedoom")
    return directory


def write_changed_profile(directory, old, new):
    text = list_builtin_profiles()["freedoom"].read_text()
    assert old in text
    (directory / "changed.toml").write_text(text.replace(old, new))
    return directory / "changed.toml"


def test_out_of_range_readings_are_reported(doom_directory):
    with RecordEpisodes(
        make_env(str(write_changed_profile(doom_directory, "[0, 400]", "[0, 10]"))), "runs"
    ) as env:
        play(env, make_policy("forward", env), max_steps=3)
    assert [str(f) for f in audit("runs").findings] == [
        "episode 0, step 0 to 3: out_of_range: ammo is outside 0 to 10"
    ]


def test_rescore_with_same_profile_and_policy_has_no_differences(doom_directory):
    for kind in ("exact", "small"):
        cli_result = run_cli(
            "audit", doom_directory / kind, "--profile", "freedoom", "--policy", "fire"
        )
        assert "Nothing differs on 41 frames" in cli_result.stdout
        assert ("too small" in cli_result.stdout) == (kind == "small")


def test_changed_reward_is_computed_from_recorded_readings(doom_directory):
    reward_table = '[rewards]\nwaste = { reading = "ammo", on = "decrease", scale = -1 }'
    result = rescore(
        doom_directory / "small",
        profile=load_profile(write_changed_profile(doom_directory, "[rewards]", reward_table)),
    )
    ammo = [info["readings"]["ammo"] for info in load(doom_directory / "small")[0].infos]
    ((old, new),) = result.scores
    assert ammo[0] > ammo[-1] and old - new == pytest.approx(ammo[0] - ammo[-1])
    assert list(result.differences) == ["reward"]
    assert result.differences["reward"].count == np.count_nonzero(np.diff(ammo))


def test_changed_reading_is_recomputed_only_from_full_frames(doom_directory):
    profile = write_changed_profile(
        doom_directory, "box = [179, 205, 221, 224]", "box = [48, 205, 90, 224]"
    )
    profile.write_text(profile.read_text().replace("armour_background", "health_background"))
    result = json.loads(
        run_cli("audit", doom_directory / "exact", "--profile", profile, "--json").stdout
    )
    assert result["differences"]["readings.armour"]["count"] == 41 and not result["notes"]
    first = result["differences"]["readings.armour"]["examples"][0]
    assert first == {"where": "episode 0, step 0", "old": 0, "new": 100}
    result = rescore(doom_directory / "small", profile=load_profile(profile))
    assert not result.differences
    assert "160x120 frames are too small or too narrow for health, ammo, armour" in result.notes[0]


def test_hidden_step_is_passed_to_policy_unchanged():
    class HiddenView(gym.Wrapper):
        def reset(self, **arguments):
            observation, info = self.env.reset(**arguments)
            return observation, info | {"view": "hidden", "readings": {}}

    episode = record_episode(HiddenView(env := make_env("arena")), "runs", 3, lambda _: 0)
    result = rescore(episode, profile=env.unwrapped.profile, policy=make_policy("left", env))
    assert result.differences["action"].count == 3


def test_android_log_readings_keep_recorded_values(tmp_path):
    run_cli("play", "android", "--set", "device=practice", "--record", "runs", "--no-video")
    text = load("runs")[0].about.profile.text.replace('pattern = "miss"', 'pattern = "oops"')
    (tmp_path / "task.toml").write_text(text.replace("[rewards.hit]", "[rewards.hit]\nscale = 2"))
    cli_result = run_cli("audit", "runs", "--profile", "task.toml")
    assert "score 100.00 -> 200.00" in cli_result.stdout and "for misses" in cli_result.stdout


def test_policy_actions_are_compared_per_step(doom_directory):
    cli_result = run_cli("audit", doom_directory / "small", "--policy", "left")
    assert (
        "action differs on 40 of 41 frames" in cli_result.stdout
        and "'fire' -> 'left'" in cli_result.stdout
    )


def test_screenshots_are_read_in_natural_sort_order(doom_directory, tmp_path):
    episode = load(doom_directory / "exact")[0]
    for step in (2, 10, 40):
        write_png(tmp_path / "截图" / f"shot {step}.PNG", episode.frames[step])
    profile = write_changed_profile(
        doom_directory, "box = [179, 205, 221, 224]", "box = [48, 205, 90, 224]"
    )
    arguments = ["--profile", profile, "--against", "freedoom", "--policy", "reflex", "--json"]
    result = json.loads(run_cli("audit", "截图", *arguments).stdout)
    assert [(name, values["readings.ammo"]) for name, values in result["screenshots"].items()] == [
        (f"shot {step}.PNG", episode.infos[step]["readings"]["ammo"]) for step in (2, 10, 40)
    ]
    assert list(result["differences"]) == ["readings.armour"]
    assert result["screenshots"]["shot 2.PNG"]["action"] in episode.about.action_names
    write_png(tmp_path / "small" / "a.png", episode.observations[0]["image"])
    cli_result = run_cli("audit", "small", "--profile", "freedoom")
    assert (
        "health unreadable" in cli_result.stdout
        and "160x120 screenshots are too small" in cli_result.stdout
    )


def test_videos_contain_every_step(tmp_path):
    for steps in (20, 5):
        record_episode(CounterEnv(), "runs", steps)
    assert run_cli("export", "runs", "all.MP4", "all.gif").exit_code == 0
    with av.open("all.MP4") as file:
        video_pixels = [frame.to_ndarray(format="rgb24")[9, 9] for frame in file.decode(video=0)]
    with Image.open("all.gif") as gif:
        assert gif.info["duration"] == 100
        gif_pixels = [
            gif.seek(i) or gif.convert("RGB").getpixel((9, 9)) for i in range(gif.n_frames)
        ]
    expected = np.array([create_image(index)[0, 0] for index in [*range(21), *range(6)]], int)
    assert np.abs(video_pixels - expected).max() < 10 and np.abs(gif_pixels - expected).max() < 10
    assert "did you mean" in run_cli("export", "runs", "all.mp3").stderr
    assert run_cli("export", "runs", "one.gif", "--episode", 2).exit_code == 2


@pytest.mark.parametrize(("width", "expected_width"), [(64, 320), (300, 300), (961, 480)])
def test_gif_width_is_limited_to_480(width, expected_width):
    export(record_episode(CounterEnv(size=(width, 40)), "runs", 1), "clip.gif")
    with Image.open("clip.gif") as gif:
        assert gif.width == expected_width


def test_failed_export_preserves_existing_file(tmp_path):
    (tmp_path / "old.mp4").write_text("....ftyporiginal")
    with pytest.raises(UsageError, match="no images"):
        export(record_episode(gym.make("CartPole-v1"), "runs", 3, lambda _: 0), "old.mp4")
    assert (tmp_path / "old.mp4").read_text() == "....ftyporiginal"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["old.mp4", "runs"]


def test_csv_has_one_row_per_step_and_escapes_formulas(tmp_path):
    infos = {1: {"chat": "=cmd|'x'!A1"}, 2: {"chat": '你好,\n"a"', "readings": {"hp": -1.5}}}
    with RecordEpisodes(CounterEnv(2, make_info=lambda index: infos.get(index, {})), "runs") as env:
        env.reset()
        env.step(1)
        env.note("decision", reason="a door")
        env.step(2)
    export("runs", "steps.csv")
    with (tmp_path / "steps.csv").open(encoding="utf-8-sig", newline="") as file:
        columns = ("step", "action_name", "reason", "reward", "info.chat", "info.readings.hp")
        assert [[row[name] for name in columns] for row in csv.DictReader(file)] == [
            ["0", "", "", "", "", ""],
            ["1", "left", "", "1.0", "'=cmd|'x'!A1", ""],
            ["2", "confirm", "a door", "2.0", '你好,\n"a"', "-1.5"],
        ]


def test_minari_export_round_trips():
    run_cli("play", "arena", "--episodes", 2, "--max-steps", 30, "--no-video", "--record", "runs")
    assert run_cli("export", "runs", "--minari", "arena/reflex-v0").exit_code == 0
    dataset = minari.load_dataset("arena/reflex-v0")
    assert (dataset.total_episodes, dataset.total_steps) == (2, 60)
    for exported, recorded in zip(dataset, load("runs"), strict=True):
        for key in ("image", "readings"):
            assert is_identical(
                exported.observations[key], np.stack([o[key] for o in recorded.observations])
            )
        assert is_identical(exported.actions, recorded.actions) and is_identical(
            exported.rewards, recorded.rewards
        )
        assert exported.truncations[-1] and is_identical(
            exported.infos["game_time_s"], recorded.game_times_s
        )
    assert dataset.recover_environment().observation_space == dataset.observation_space
    assert "exists" in run_cli("export", "runs", "--minari", "arena/reflex-v0").stderr
    assert run_cli("export", "runs", "--minari", "../up").exit_code == 2


def test_minari_export_pads_missing_info_keys_and_is_atomic(tmp_path):
    info = {1: {"hit": 2, "say": "嗨", "deep": {"at": np.ones(2)}}}
    export_minari(
        record_episode(CounterEnv(make_info=lambda index: info.get(index, {})), "runs", 2), "a-v0"
    )
    infos = minari.load_dataset("a-v0")[0].infos
    np.testing.assert_equal(infos["hit"], [np.nan, 2, np.nan])
    assert infos["say"][1].decode() == "嗨" and infos["deep"]["at"].shape == (3, 2)
    record_episode(CounterEnv(size=(32, 32)), "runs", 2)
    with pytest.raises(UsageError, match="different spaces"):
        export_minari("runs", "b-v0")
    assert list(minari.list_local_datasets()) == ["a-v0"]

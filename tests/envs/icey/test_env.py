"""Icey-v0: resets, pauses and keys, checked against Arena's state."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest

from playgym.agents import make_env, play
from playgym.envs.arena.game import Arena
from playgym.errors import ConsentError, UsageError
from playgym.policies import make_policy
from tests.support.arena_helpers import play_to_station, play_until, play_until_dead, tap_key
from tests.support.attached_arena import make_icey_env
from tests.support.desktop.virtual_desktop import VirtualDesktop, read_last_json_line, wait_until


def play_until_fight():
    return play_until(lambda state: state.combo > 3)


def test_reset_revives_after_an_observed_death():
    game = play_until(lambda state: state.boss_hp is not None)
    env = make_icey_env(game)
    assert play(env, make_policy("noop", env)).end == "death"
    _, info = env.reset()
    assert (game.screen, game.state().door_open, env.target.presses) == ("play", True, ["enter"])
    assert (info["readings"]["hp"], info["game_time_s"]) == (pytest.approx(1, abs=0.01), 0)


@pytest.mark.parametrize("screen", ["dead", "cleared"])
def test_no_key_is_pressed_on_an_end_screen_without_an_observed_death(screen):
    env = make_icey_env(
        play_until_dead() if screen == "dead" else play_until(lambda s: s.screen == "cleared")
    )
    policy = make_policy("reflex", env)
    assert play(env, policy).end == "partial"
    assert "unknown screen" in policy.account()
    assert play(env, make_policy("noop", env)).end == "unknown_screen"
    assert env.target.presses == []


@pytest.mark.parametrize(
    ("start", "key"), [(play_until_fight, "escape"), (play_to_station, "enter")]
)
def test_reset_leaves_a_known_menu_with_escape_unless_input_is_refused(start, key):
    game = start()
    menu = tap_key(game, key).screen
    env = make_icey_env(game)
    env.target.gate = "dry_run"
    env.reset()
    assert game.screen == menu != "play"
    env.target.gate = ""
    env.reset()
    assert (game.screen, env.target.presses) == ("play", ["escape"])


def test_a_pause_keeps_the_last_frame_and_the_next_step_resumes():
    game = play_until_fight()
    env = make_icey_env(game, render_mode="rgb_array")
    env.reset()
    env.step(env.action_names.index("right"))
    state_before, frame = game.state(), env.render()
    assert env.pause() and env.pause()
    assert (game.screen, env.target.held) == ("pause", ())
    assert (
        replace(game.state(), screen="play", menu_choice=None, frame=state_before.frame)
        == state_before
    )
    assert np.array_equal(env.render(), frame)
    *_, info = env.step(0)
    assert (game.screen, env.paused, info["readings"]["combo"]) == ("play", False, 1)
    assert env.target.presses == ["d", "escape", "escape"]


def test_pause_and_resume_press_no_key_on_an_unexpected_screen():
    env = make_icey_env(play_until_dead())
    assert not env.pause()
    env.reset()
    assert not env.pause() and env.target.presses == []
    env = make_icey_env(game := play_until_fight())
    env.reset()
    env.pause()
    tap_key(game, "escape")  # the user has already resumed
    assert env.resume() and game.screen == "play" and env.target.presses == ["escape"]


def test_pausing_between_steps_never_shows_the_menu():
    with make_env("arena", pause_between_steps=True, size=(480, 270)) as env:

        def check_step(result):
            assert env.unwrapped.true_state().screen == "pause"
            assert result.readings["hp"] is not None

        play(env, make_policy("reflex", env), seed=0, max_steps=150, watch=check_step)
        assert env.unwrapped.true_state().damage_dealt > 0


def test_bindings_apply_to_every_action():
    env = make_icey_env(Arena(0), bindings={"Light": "K", "up": "up", "rush": 7})
    env.reset()
    for name in ("light", "launch", "overload", "rush"):
        env.step(env.action_names.index(name))
    assert env.target.presses == ["k", "up", "k", "k", "7"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"bindings": {"jmup": "k"}}, "did you mean 'jump'"),
        ({"bindings": {"jump": "spcae"}}, "did you mean 'space'"),
        ({"bindings": {"jump": "enter"}}, "jump and confirm are both bound to 'enter'"),
        ({"bindings": {"jump": "F12"}}, "reserved for takeover"),
        ({"bindings": "jump=k"}, "bindings must be a mapping"),
        ({"step_hz": 0}, "step_hz"),
        ({"step_hz": "fast"}, "step_hz"),
        ({"tap_spacing_s": 140}, "tap_spacing_s"),
    ],
)
def test_an_invalid_argument_is_named_in_the_error(arguments, message):
    with pytest.raises(UsageError, match=message):
        gym.make("playgym:playgym/Icey-v0", **arguments)


def test_reset_needs_consent():
    with make_env("icey") as env, pytest.raises(ConsentError):
        env.reset()


def test_an_attached_game_is_played_paused_and_resumed(tmp_path, monkeypatch):
    (log := tmp_path / "state.jsonl").touch()
    with VirtualDesktop(tmp_path) as desktop:
        window_arguments = (
            "-m",
            "playgym.envs.arena.window",
            "--size",
            "640x360",
            "--state-file",
            log,
        )
        desktop.start_python(*window_arguments, name="ICEY.exe")
        wait_until(lambda: read_last_json_line(log))
        for name in ("DISPLAY", "XAUTHORITY"):
            monkeypatch.setenv(name, desktop.env[name])
        with make_env("icey", control="live", unattended=True) as env:
            policy = make_policy("advance seconds=60", env)
            play(env, policy, watch=lambda result: result.readings["hit"] and policy.stop())
            assert read_last_json_line(log)["damage_dealt"] > 0
            wait_until(env.unwrapped.pause)
            wait_until(lambda: read_last_json_line(log)["screen"] == "pause")
            wait_until(lambda: env.step(0)[4]["readings"]["hp"])
            assert read_last_json_line(log)["pause_confirms"] == 0

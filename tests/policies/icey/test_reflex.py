"""The ICEY reflex and its goals, checked against Arena's ground-truth state."""

from collections import Counter
from dataclasses import replace

import pytest

from playgym.agents import make_env, play
from playgym.envs.arena.game import Arena
from playgym.errors import UsageError
from playgym.policies import make_policy
from playgym.policies.icey import Advance, Fight, Sequence
from tests.support.arena_helpers import play_to_question, play_to_station, play_until, tap_key
from tests.support.attached_arena import make_icey_env


def run_goal(game, goal, watch=lambda env, policy: None, **arguments):
    env, reasons = make_icey_env(game, **arguments), []
    policy = make_policy(goal, env)

    def record_reason(result):
        reasons.append(policy.reason)
        watch(env, policy)

    result = play(env, policy, seed=0, watch=record_reason)
    assert all(reasons[1:])
    return env, policy, result, reasons


def play_to_fight():
    return play_until(lambda state: state.barrier)


def play_to_boss(hp=100, shield=7):
    game = play_until(lambda state: state.boss_hp is not None)
    game.world.player.hp, game.world.player.shield = hp, shield
    return game


@pytest.mark.parametrize("step_hz", [15, 60])
def test_until_safe_completes_when_the_wave_is_dead(step_hz):
    _, policy, result, _ = run_goal(game := play_to_fight(), "fight until=Safe", step_hz=step_hz)
    state = game.state()
    assert (result.end, state.barrier, state.enemies) == ("completed", False, ())
    assert f"executes: {state.executes_taken}" in policy.account()


def test_until_safe_times_out_in_place_without_a_fight():
    _, policy, result, _ = run_goal(game := Arena(0), "fight until=safe seconds=5")
    assert (result.end, result.game_time_s) == ("timeout", pytest.approx(5, abs=0.1))
    assert "no fight came" in policy.account() and game.state().camera_x < 0.15


def test_run_completes_at_its_time_limit():
    _, _, result, _ = run_goal(game := Arena(0), "advance seconds=3")
    assert result.end == "completed" and game.state().camera_x > 0.2


def test_a_boss_that_is_seen_but_not_hurt_is_partial():
    assert run_goal(play_to_boss(), "fight seconds=2 focus=left")[2].end == "partial"


def test_death_and_a_frozen_frame_fail():
    _, policy, result, _ = run_goal(play_to_boss(hp=3, shield=0), "fight focus=left")
    assert (result.end, policy.outcome) == ("death", "failed")
    frozen = Arena(0)
    tap_key(frozen, "enter")
    frozen.tick = lambda keys: None
    _, policy, result, _ = run_goal(frozen, "advance")
    assert result.end == "failed" and "not changed" in policy.account()


@pytest.mark.parametrize(("gate", "latest_s"), [("takeover", 0.1), ("not_focused", 2.2)])
def test_refused_input_aborts(gate, latest_s):
    _, policy, result, _ = run_goal(
        play_to_fight(), "fight", lambda env, _: setattr(env.target, "gate", gate)
    )
    assert result.end == "aborted" and gate in policy.account()
    assert latest_s - 0.3 < result.game_time_s <= latest_s


def test_recovery_moves_run_in_order_then_outcome_is_partial():
    game = Arena(0)
    game.world.level = replace(game.world.level, door_x=330)
    game.world.open_door = lambda: None  # simulates a door that only a story event opens
    env, policy, result, reasons = run_goal(game, "advance seconds=60")
    recovery_moves = [r.partition(": ")[2] for r in dict.fromkeys(reasons) if r.startswith("stuck")]
    assert (
        recovery_moves[:4]
        == recovery_moves[4:8]
        == [
            "stepping back",
            "jumping, and dashing in case it is a fence",
            "jumping with an upward dash",
            "trying the other way",
        ]
    )
    assert result.end == "partial" and "stuck" in policy.account()
    assert 2 <= env.target.presses.count("enter") <= 1 + 3  # the subtitle, and the door


def test_narrator_question_is_left_unanswered():
    game = play_to_question()
    game.world.combat.combo = 0
    env, policy, result, _ = run_goal(game, "advance")
    assert result.end == "partial" and "yes or no" in policy.account()
    assert game.state().question and not {"q", "e"} & {*env.target.presses}
    assert play(env, make_policy("sequence items=no", env)).end == "completed"
    assert not game.state().question


@pytest.mark.parametrize(("start", "key"), [(play_to_fight, "escape"), (play_to_station, "enter")])
def test_a_menu_that_opens_is_closed_without_a_confirm(start, key):
    game = start()
    assert tap_key(game, key).screen != "play"
    env = make_icey_env(game)
    env.skip_reset_script()
    play(env, make_policy("advance seconds=3", env))
    state = game.state()
    assert (state.screen, state.pause_confirms, state.upgrade_confirms) == ("play", 0, 0)


@pytest.mark.parametrize(
    ("hp", "shield", "style", "tier"),
    [
        (100, 7, "auto", "healthy"),
        (100, 0, "auto", "cautious"),
        (55, 7, "auto", "cautious"),
        (55, 0, "auto", "danger"),
        (55, 0, "aggressive", "healthy"),
        (100, 7, "cautious", "danger"),
    ],
)
def test_the_tier_follows_hp_and_shield_unless_a_style_pins_it(hp, shield, style, tier):
    game = play_to_boss()

    def hold_bars(env, policy):
        game.world.player.hp, game.world.player.shield = hp, shield

    reasons = run_goal(game, f"fight seconds=4 style={style}", hold_bars)[3]
    tiers = Counter(r.partition(":")[0] for r in reasons)
    assert max(("healthy", "cautious", "danger"), key=tiers.__getitem__) == tier and tiers[tier]


def test_low_hp_dodges_but_fights_on_without_specials():
    game = play_to_boss()
    env, _, _, reasons = run_goal(
        game, "fight seconds=12", lambda *_: setattr(game.world.player, "hp", 25)
    )
    assert any("dodging" in reason for reason in reasons)
    assert (game.state().boss_hp or 0) < 0.8 and not {"8", "9"} & {*env.target.presses}


def test_focus_changes_at_the_next_step():
    held = []

    def change_focus(env, policy):
        held.append(env.target.held)
        if len(held) == 8:
            assert Fight(focus="left").steer(policy)

    _, policy, result, _ = run_goal(play_to_fight(), "advance seconds=2 focus=right", change_focus)
    assert (held[1], held[8]) == (("d",), ("a",))
    assert result.game_time_s == pytest.approx(2, abs=0.1)
    assert not Advance().steer(policy) and not Sequence(items="j").steer(policy)


def test_explore_reverses_direction():
    game = Arena(0)
    game.world.level = replace(game.world.level, waves=game.world.level.waves[-1:])
    assert "a" in run_goal(game, "explore seconds=20")[0].target.presses


def test_the_reflex_needs_only_observations():
    with make_env("arena", size=(480, 270)) as env:
        policy, (observation, _) = make_policy("reflex", env), env.reset(seed=0)
        for _ in range(400):
            observation, *_ = env.step(policy(observation))
        assert env.unwrapped.true_state().kills >= 3


@pytest.mark.parametrize(
    "goal", ["advance seconds=61", "fight seconds=121", "fight style=retreat", "sequence items=x"]
)
def test_invalid_goal_raises(goal):
    with pytest.raises(UsageError):
        make_policy(goal, make_env("arena"))

"""Combos and sequences, checked against the moves that Arena executes."""

import pytest
from gymnasium.utils.env_checker import check_env

from playgym.agents import make_env, play
from playgym.envs.arena.game import Arena
from playgym.envs.profile import load_profile
from playgym.errors import UsageError
from playgym.policies import make_policy
from playgym.policies.icey.combat import COMBO_WEIGHTS
from playgym.policies.icey.combo_parser import ActionScheduler, ComboParser, TimedAction
from playgym.wrappers import Combos
from tests.support.attached_arena import make_icey_env

PARSER = ComboParser(load_profile("arena"))


def play_sequence(items, **env_kwargs):
    """Play `items`. Return the last move, the pressed keys and the elapsed game time."""
    game = Arena(0)
    env = Combos(make_icey_env(game, size=(320, 180), **env_kwargs))
    env.reset()
    assert env.queue(items) == []
    while (info := env.step(0)[4])["combo"]:
        assert game.frame == round(info["game_time_s"] * 60)
    for _ in range(60):
        game.tick(set())
    return game.state().last_move, " ".join(env.unwrapped.target.presses), info["game_time_s"]


@pytest.mark.parametrize("step_hz", [15, 20, 60])
@pytest.mark.parametrize(
    ("items", "move", "keys"),
    [
        ("jjiii", "vortex", "j j i i i"),
        ("w+j|s+j", "dive", "w j s j"),
        ("sj", "slash", "s j"),
        ("a+jjj", "cross_cut", "a j j j"),
        ("K|JJJI", "rebound", "space j j j i"),
        ("k|w+o", "up_dash", "space w o"),
        ("dash:left, wait:400, chase:right:100", "sword_wave", "a o d u"),
        (["attack", "menu:back", "menu:resume"], "slash", "j escape enter enter"),
    ],
)
def test_game_executes_the_combo(items, move, keys, step_hz):
    assert play_sequence(items, step_hz=step_hz)[:2] == (move, keys)


def test_hold_and_tap_spacing_durations():
    assert play_sequence("move:left:400", step_hz=60)[2] == pytest.approx(0.4, abs=0.02)
    assert play_sequence("jj_", step_hz=60)[1:] == ("j j", pytest.approx(0.14 + 0.9, abs=0.04))
    assert play_sequence("jjj", step_hz=60, tap_spacing_s=0.3)[2] == pytest.approx(0.9, abs=0.04)


def test_late_step_shortens_hold_but_never_skips_press():
    scheduler = ActionScheduler(step_s=0.1)
    scheduler.start(
        [
            TimedAction("left", 1),
            TimedAction("light", 0.07),
            TimedAction("noop", 0.07),
            TimedAction("light", 0.07),
        ]
    )
    actions = [scheduler.get_next_action(now_s) for now_s in (0, 0.9, 5, 10, 15, 20)]
    assert actions == ["left", "left", "light", "noop", "light", "noop"]


def test_other_action_interrupts_combo():
    env = Combos(make_icey_env(Arena(0)))
    env.reset()
    index = env.action_names.index
    active_combos = [
        env.step(index(name))[4]["combo"] for name in ("jjiii", "jjiii", "noop", "execute", "noop")
    ]
    assert active_combos == ["jjiii"] * 3 + [""] * 2
    assert env.unwrapped.target.presses == ["j", "j", "l"]


def test_wrapper_passes_check_env_and_validates_arguments():
    env = Combos(make_env("arena"))
    assert (env.action_space.n, len(COMBO_WEIGHTS), sum(COMBO_WEIGHTS.values())) == (
        27 + 23,
        23,
        64,
    )
    with pytest.warns(UserWarning, match="different from the unwrapped"):
        check_env(env, skip_render_check=True)
    for invalid_action in (50, 1.5):
        with pytest.raises(UsageError):
            env.step(invalid_action)
    with pytest.raises(UsageError, match="'jjx'"):
        Combos(make_env("arena"), ["jjx"])


def test_invalid_items_are_skipped_and_reported():
    env = make_icey_env(Arena(0))
    policy = make_policy("sequence items=j,jx,move:back,wait:9999,menu:exit,w+u,o_,i", env)
    assert play(env, policy).end == "partial"
    assert env.target.presses == ["j", "i"]
    assert all(
        substring in policy.account()
        for substring in ("jx", "direction", "5000", "quit", "chord", "o_")
    )


def test_undelivered_sequence_is_aborted():
    env = make_icey_env(Arena(0))
    env.target.gate = "dry_run"
    assert play(env, make_policy("sequence items=jj", env)).end == "aborted"


def test_fullwidth_characters_parse_as_ascii():
    fullwidth_text = "\uff4a\uff4a\uff5cS\uff0bJ\uff0cMove\uff1aleft\uff1a400\u3001o"
    assert PARSER.parse_sequence(fullwidth_text) == PARSER.parse_sequence(
        ["jj | s+j", "move:left:400", "o"]
    )

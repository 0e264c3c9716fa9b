"""Arena's game logic."""

import pickle
import random
from collections import Counter
from dataclasses import replace
from itertools import groupby

import numpy as np
import pytest

from playgym.envs.arena.game import FPS, KEYS, Arena, Renderer
from playgym.envs.arena.game.moves import AIR_MOVES, GROUND_MOVES
from tests.support.arena_helpers import (
    choose_keys_without_execute,
    hold_keys,
    iter_frames,
    list_combo_moves,
    play_to_door,
    play_to_question,
    play_to_station,
    play_until,
    play_until_dead,
    tap_key,
)


def test_trajectory_is_determined_by_seed():
    def record_states(seed):
        return [game.state() for game in iter_frames(Arena(seed))]

    assert record_states(1) == record_states(np.int64(1))
    assert record_states(1) != record_states(2)


def test_unpickled_game_continues_identically_regardless_of_rendering():
    original = play_until(lambda state: state.execute_prompt is not None)
    restored, renderer = pickle.loads(pickle.dumps(original)), Renderer((480, 270))
    for original_game, restored_game in zip(
        iter_frames(original), iter_frames(restored), strict=True
    ):
        if original_game.frame % 50 == 0:
            renderer.draw(original_game)
        assert original_game.state() == restored_game.state()


def test_random_input_keeps_state_valid_and_renderable():
    rng, renderer, screens = random.Random(0), Renderer((213, 160)), Counter()
    for arena in (play_to_station(), play_to_door(), play_until_dead()):
        for step in range(1500):
            keys = {key for key in sorted(KEYS) if rng.random() < (0.02 if len(key) > 1 else 0.2)}
            state = hold_keys(arena, keys | {"f13"}, rng.randint(1, 6))
            screens[state.screen] += 1
            assert all(0 <= v <= 1 for v in (state.hp, state.shield, state.progress, *state.player))
            assert state.money >= 0
            if step % 5 == 0:
                assert renderer.draw(arena).shape == (160, 213, 3)
    assert screens.keys() >= {"play", "pause", "dead"}


def test_a_held_key_is_one_press():
    arena = Arena(0)
    assert hold_keys(arena, ["j"], 100).last_move == "slash"
    assert hold_keys(arena, ["escape"], 10).screen == "pause"


@pytest.mark.parametrize("spacing", [2, 4])
@pytest.mark.parametrize(
    ("notation", "expected_suffix"),
    [
        ("jjjjj", ["slash", "backslash", "cross_cut", "twin_cut", "flurry"]),
        ("jjji", ["phantom"]),
        ("jjjji", ["tremor"]),
        ("jjiii", ["hook", "snare", "vortex"]),
        ("ji", ["uppercut"]),
        ("iii", ["cleave", "sweep", "breaker"]),
        ("iiij", ["skewer"]),
        ("w+j", ["ascent"]),
        ("s+j", ["dive"]),
        ("sj", ["slash"]),
        ("a+jjj", ["cross_cut"]),
        ("w+j|s+j", ["ascent", "dive"]),
        ("w+j|jjj", ["ascent", "air_slash", "air_backslash", "air_cross_cut"]),
        ("k|jjjj", ["air_wheel"]),
        ("k|ji", ["plunge"]),
        ("k|jjii", ["air_phantom"]),
        ("k|jjji", ["rebound"]),
        ("k|w+o", ["up_dash"]),
        ("w+o", ["dash"]),
        ("jo", ["slash", "dash"]),
        ("u", ["sword_wave"]),
        ("8", ["whirlwind"]),
        ("9", ["clone_rush"]),
    ],
)
def test_combo(notation, expected_suffix, spacing):
    assert list_combo_moves(notation, spacing)[-len(expected_suffix) :] == expected_suffix


def test_chain_resets_after_timeout():
    assert list_combo_moves("jj", spacing=25) == ["slash", "slash"]


@pytest.mark.parametrize("table", [GROUND_MOVES, AIR_MOVES])
def test_no_two_chains_are_the_same_move(table):
    assert len({replace(move, name="") for move in table.values()}) == len(table)


@pytest.mark.parametrize(("presses", "result"), [("jji", "dash"), ("jjji", "phantom")])
def test_dash_cancels_only_cancellable_moves(presses, result):
    arena = Arena(0)
    for key in presses:
        hold_keys(arena, [], 14)
        tap_key(arena, key)
    assert tap_key(arena, "o").last_move == result


def test_dash_distance_and_jump_height_match_icey():
    arena = Arena(0)
    before = arena.state()
    tap_key(arena, "o")
    after = hold_keys(arena, [], 20)
    travelled = after.player[0] + after.camera_x - before.player[0] - before.camera_x
    assert travelled == pytest.approx(0.14, abs=0.01)
    peak = min(hold_keys(arena, ["space"]).player[1] for _ in range(30))
    assert before.player[1] - peak == pytest.approx(0.1, abs=0.02)


def test_special_moves_cost_health_but_never_kill():
    arena, health = Arena(0), []
    for _ in range(12):
        tap_key(arena, "8")
        health.append(hold_keys(arena, ["a"], 60).hp)
    assert health[0] == 0.88
    assert health[-1] == health[-2] > 0


def test_barriers_confine_player_and_camera_until_wave_is_cleared():
    arena = play_until(lambda state: state.barrier)
    camera_x = arena.state().camera_x
    for key in "d" * 8 + "a" * 10:
        state = hold_keys(arena, [key, "o"], 14)
        hold_keys(arena, [key], 14)
        assert state.barrier
        assert state.camera_x == camera_x
        assert 0 < state.player[0] < 1
    assert play_until(lambda state: not state.barrier, arena=arena).state().enemies == ()


def test_arrow_is_displayed_iff_an_enemy_is_off_screen():
    observed_sides = set()
    for game in iter_frames(Arena(3)):
        state = game.state()
        xs = [enemy.position[0] for enemy in state.enemies]
        sides = {"left" if x < 0 else "right" for x in xs if not 0 <= x <= 1}
        assert state.enemy_arrow in (sides or {None})
        observed_sides.add(state.enemy_arrow)
    assert observed_sides == {"left", "right", None}


def test_execute_prompts_expire_and_repeat():
    arena = play_until(lambda state: state.execute_prompt is not None)
    is_visible = [True] + [hold_keys(arena, []).execute_prompt is not None for _ in range(4 * FPS)]
    lengths = [len(list(run)) for visible, run in groupby(is_visible) if visible][:-1]
    assert len(lengths) >= 2
    assert all(0.3 * FPS <= length <= 0.5 * FPS for length in lengths)


def test_executing_kills_and_heals_but_only_on_a_prompt():
    arena = play_until(lambda state: state.barrier and state.hp < 0.8, choose_keys_without_execute)
    play_until(lambda state: state.execute_prompt is None, choose_keys_without_execute, arena)
    assert tap_key(arena, "l").executes_taken == 0
    before = play_until(
        lambda state: state.execute_prompt, choose_keys_without_execute, arena
    ).state()
    after = hold_keys(arena, ["l"])
    assert (after.executes_taken, after.kills) == (1, before.kills + 1)
    assert after.hp > before.hp
    assert after.money > before.money


def test_attacks_are_telegraphed_and_include_projectiles():
    arena = play_until(lambda state: any(enemy.kind == "drone" for enemy in state.enemies))
    states = [game.state() for game in iter_frames(arena, lambda _: set())]
    first_damage_index = next(
        n for n, s in enumerate(states) if s.damage_taken > states[0].damage_taken
    )
    assert sum(any(e.telegraphing for e in s.enemies) for s in states[:first_damage_index]) >= 20
    assert any(state.bolts for state in states)
    assert states[-1].screen == "dead"


def test_combo_expires_and_shield_recharges():
    arena = play_until(lambda state: state.combo and state.shield < 1 and not state.barrier)
    state = hold_keys(arena, [], 12 * FPS)
    assert (state.combo, state.shield) == (0, 1)


def test_door_blocks_movement_until_enter():
    arena = play_to_door()
    blocked = hold_keys(arena, ["d", "o"], 2 * FPS)
    assert (blocked.interaction_prompt, blocked.door_open, blocked.boss_hp) == ("door", False, None)
    assert hold_keys(arena, ["a"], 2).interaction_prompt is None
    assert tap_key(arena, "enter").door_open
    assert hold_keys(arena, ["d"], 3 * FPS).boss_hp == 1


def test_enter_spends_money_in_the_upgrade_menu_and_escape_closes_it():
    arena = play_to_station()
    before = arena.state()
    assert before.interaction_prompt == "station"
    opened = tap_key(arena, "enter")
    assert (opened.screen, opened.money, opened.upgrade_confirms) == ("upgrade", before.money, 0)
    assert tap_key(arena, "up").menu_choice == "repair"
    after_purchase = tap_key(arena, "enter")
    assert (after_purchase.money, after_purchase.upgrade_confirms, after_purchase.hp) == (
        before.money - 8,
        1,
        1,
    )
    for _ in range(5):
        after_spending = tap_key(arena, "enter")
    assert after_spending.money == before.money % 8
    assert tap_key(arena, "escape").screen == "play"


def test_narrator_question_blocks_gameplay_and_yes_restarts():
    arena = play_to_question()
    question_state = tap_key(arena, "enter")
    assert question_state.question and hold_keys(arena, ["d"], 200).player == question_state.player
    assert tap_key(pickle.loads(pickle.dumps(arena)), "q").money == 0 < question_state.money
    assert not tap_key(arena, "e").question
    assert hold_keys(arena, ["d"], 10).player != question_state.player


def test_hitting_chest_awards_money():
    arena = play_until(lambda state: state.chest and state.chest[0] - state.player[0] < 0.1)
    before = arena.state()
    tap_key(arena, "j")
    after = hold_keys(arena, [], 10)
    assert (after.chest, after.money) == (None, before.money + 16)


def test_holding_j_consumes_crystals_and_triggers_overload():
    arena = play_until(lambda state: state.crystals)
    hold_keys(arena, [])
    state = hold_keys(arena, ["j"], 50)
    assert (state.last_move, state.crystals) == ("overload", False)


def test_pause_freezes_the_game():
    arena = play_until(lambda state: state.combo > 2)
    paused = tap_key(arena, "escape")
    assert replace(hold_keys(arena, ["d", "j"], 200), frame=paused.frame) == paused
    resumed = tap_key(arena, "enter")
    assert (resumed.screen, resumed.pause_confirms) == ("play", 1)


def test_enter_respawns_at_checkpoint():
    money_at_door = play_to_door().state().money
    arena = play_until_dead()
    assert tap_key(arena, "escape").screen == "dead"
    state = tap_key(arena, "enter")
    assert (state.screen, state.hp, state.deaths, state.money) == ("play", 1, 1, money_at_door)
    assert state.door_open
    assert play_until(lambda state: state.screen != "play", arena=arena).screen == "cleared"


@pytest.mark.parametrize("arrow", ["left", "right", "up", "down"])
def test_any_arrow_key_in_death_menu_selects_restart(arrow):
    arena = play_until_dead()
    assert tap_key(arena, arrow).menu_choice == "restart"
    state = tap_key(arena, "enter")
    assert (state.screen, state.progress, state.money, state.door_open) == ("play", 0, 0, False)


def test_scripted_policy_clears_most_levels_in_about_a_minute():
    final_results = [list(iter_frames(Arena(seed)))[-1].state() for seed in range(30)]
    cleared = [state for state in final_results if state.screen == "cleared"]
    assert len(cleared) >= 27
    assert all(40 * FPS <= state.frame <= 70 * FPS and state.progress == 1 for state in cleared)


def test_random_policy_rarely_clears_level():
    rng = random.Random(0)
    actions = [set(), *({key} for key in [*"wasdjilou", "space", "enter"])]
    final_results = [
        list(iter_frames(Arena(seed), lambda _: rng.choice(actions)))[-1] for seed in range(20)
    ]
    assert sum(arena.screen == "cleared" for arena in final_results) <= 1

"""Repeated taps at every step rate, checked against the keys that the game polls in each frame."""

from itertools import groupby

import pytest

from playgym.envs.arena.game import Arena
from playgym.wrappers import Combos
from tests.support.attached_arena import make_icey_env


class KeyLoggingArena(Arena):
    """Logs the keys that are down in each frame."""

    def __init__(self):
        super().__init__(0)
        self.key_log = []

    def tick(self, keys):
        self.key_log.append(keys)
        super().tick(keys)

    def get_press_lengths(self, key):
        runs = groupby(key in keys for keys in self.key_log)
        return [len(list(frames)) for is_down, frames in runs if is_down]


@pytest.mark.parametrize("step_hz", [15, 20, 30, 60])
def test_a_repeated_tap_presses_equally_often_at_any_rate(step_hz):
    env = make_icey_env(game := KeyLoggingArena(), size=(320, 180), step_hz=step_hz)
    env.reset()
    game.key_log.clear()
    for _ in range(step_hz):
        env.step(env.action_names.index("light_left"))
    assert game.get_press_lengths("j") == [2] * 15
    assert game.get_press_lengths("a") == [60]


@pytest.mark.parametrize("step_hz", [20, 30, 60])
def test_a_tap_after_another_action_or_a_reset_is_not_delayed(step_hz):
    env = make_icey_env(game := KeyLoggingArena(), size=(320, 180), step_hz=step_hz)
    for _ in range(2):
        env.reset()
        for name, key in (("light", "j"), ("heavy", "i"), ("light", "j")):
            game.key_log.clear()
            env.step(env.action_names.index(name))
            assert game.key_log[0] == {key}


@pytest.mark.parametrize("tap_spacing_s", [0, 0.14])
@pytest.mark.parametrize("step_hz", [15, 20, 30, 60])
def test_each_letter_of_a_combo_is_one_press(step_hz, tap_spacing_s):
    game = KeyLoggingArena()
    env = Combos(make_icey_env(game, size=(320, 180), step_hz=step_hz, tap_spacing_s=tap_spacing_s))
    env.reset()
    env.queue("jjj")
    while env.step(0)[4]["combo"]:
        pass
    assert game.get_press_lengths("j") == [2] * 3

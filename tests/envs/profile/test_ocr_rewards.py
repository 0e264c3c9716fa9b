"""In lockstep, an OCR reward is returned by the step whose frame shows the change."""

import json

from tests.support.probe_helpers import make_window_env

GAME = """
import pygame

pygame.display.init()
pygame.font.init()
screen, font = pygame.display.set_mode((160, 120)), pygame.font.Font(None, 48)
clock, score = pygame.time.Clock(), 10
while True:
    score += 5 * sum(event.type == pygame.KEYDOWN for event in pygame.event.get())
    screen.fill("black")
    screen.blit(font.render(str(score), True, "white"), (10, 6))
    pygame.display.flip()
    clock.tick(50)
"""


def test_ocr_reward_is_returned_by_the_scoring_step(tmp_path):
    (script := tmp_path / "game.py").write_text(GAME)
    (profile := tmp_path / "game.toml").write_text(f"""
        launch = {{ command = {json.dumps(["{python}", str(script)])}, size = [160, 120] }}
        step = {{ fps = 50, frames = 4 }}
        actions = {{ noop = [], score = {{ tap = "space" }} }}
        readings.score = {{ kind = "ocr", number = true, box = [0, 0, 64, 44] }}
        rewards.score = {{ reading = "score" }}
    """)
    actions = [0, 1, 0, 0, 1, 1, 0]
    with make_window_env(profile) as env:
        env.reset()
        assert [env.step(action)[1] for action in actions] == [5 * action for action in actions]

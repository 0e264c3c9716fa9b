"""Run Arena in a desktop window: `python -m playgym.envs.arena.window`."""

import argparse
import json
import os
import time
from collections import deque
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path
from typing import TextIO

from playgym.envs.arena.game import FPS, KEYS, Arena, Renderer
from playgym.envs.arena.game.rendering.renderer import MIN_SIZE

_MAX_LAG_S = 0.1


class KeyEventQueue:
    """Spreads key events over frames so that the game sees every press, however short."""

    def __init__(self) -> None:
        self._events: deque[tuple[str, bool]] = deque()
        self._held: set[str] = set()

    def add_event(self, key: str, *, down: bool) -> None:
        """Queue a key press or release."""
        self._events.append((key, down))

    def poll_held_keys(self) -> frozenset[str]:
        """Return the keys held on the next frame, applying at most one event per key."""
        changed: set[str] = set()
        while self._events and self._events[0][0] not in changed:
            key, down = self._events.popleft()
            changed.add(key)
            if down:
                self._held.add(key)
            else:
                self._held.discard(key)
        return frozenset(self._held)


def run_game_loop(
    size: tuple[int, int], seed: int, title: str, state_log: TextIO | None = None
) -> None:
    """Run the game, one tick per drawn frame, until its window is closed."""
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    # Otherwise Windows stretches the image on a scaled display.
    os.environ.setdefault("SDL_WINDOWS_DPI_AWARENESS", "permonitorv2")
    import pygame

    keys_by_scancode = {
        getattr(pygame, "KSCAN_RETURN" if key == "enter" else f"KSCAN_{key.upper()}"): key
        for key in KEYS
    }
    arena, renderer, keyboard = Arena(seed), Renderer(size), KeyEventQueue()
    renderer.draw(arena)  # warms the caches, so that the window never opens blank
    pygame.display.init()
    try:
        pygame.display.set_caption(title)
        surface = pygame.display.set_mode(size, pygame.RESIZABLE)
        pygame.key.stop_text_input()
        deadline = time.perf_counter()
        while True:
            for event in pygame.event.get():
                if event.type == pygame.QUIT:
                    return
                if (
                    event.type in (pygame.KEYDOWN, pygame.KEYUP)
                    and event.scancode in keys_by_scancode
                ):
                    keyboard.add_event(
                        keys_by_scancode[event.scancode], down=event.type == pygame.KEYDOWN
                    )
            size = max(surface.get_width(), MIN_SIZE[0]), max(surface.get_height(), MIN_SIZE[1])
            if size != renderer.size:
                renderer = Renderer(size)
            keys = keyboard.poll_held_keys()
            arena.tick(keys)
            surface.blit(pygame.image.frombuffer(renderer.draw(arena).data, size, "RGB"), (0, 0))
            pygame.display.flip()
            if state_log is not None:
                state_log.write(json.dumps({**asdict(arena.state()), "keys": sorted(keys)}) + "\n")
                state_log.flush()
            deadline = _wait_until(deadline + 1 / FPS)
    finally:
        pygame.display.quit()


def _wait_until(deadline: float) -> float:
    """Sleep until `deadline` and return it; if over `_MAX_LAG_S` late, return the current time."""
    now = time.perf_counter()
    if deadline > now:
        time.sleep(deadline - now)
    return deadline if now - deadline < _MAX_LAG_S else now


def _parse_size(argument: str) -> tuple[int, int]:
    width, _, height = argument.lower().partition("x")
    if width.isdecimal() and height.isdecimal():
        size = int(width), int(height)
        if size[0] >= MIN_SIZE[0] and size[1] >= MIN_SIZE[1]:
            return size
    raise argparse.ArgumentTypeError(
        f"expected WIDTHxHEIGHT of at least {MIN_SIZE[0]}x{MIN_SIZE[1]}, got {argument!r}"
    )


def main(arguments: Sequence[str] | None = None) -> None:
    """Parse the command line and run the game."""
    parser = argparse.ArgumentParser(
        prog="python -m playgym.envs.arena.window", description="Play Arena in a window."
    )
    parser.add_argument("--size", type=_parse_size, default=(1600, 900), help="default: 1600x900")
    parser.add_argument("--seed", type=int, default=0, help="level seed; default: 0")
    parser.add_argument("--title", default="Arena", help="the window's title; default: Arena")
    parser.add_argument("--state-file", type=Path, help="append each frame's state as a JSON line")
    options = parser.parse_args(arguments)
    if find_spec("pygame") is None:
        parser.exit(1, "Arena's window needs pygame-ce: pip install '.[arena-window]'\n")
    with ExitStack() as stack:
        state_log = None
        if options.state_file is not None:
            try:
                state_log = stack.enter_context(options.state_file.open("a+", encoding="utf-8"))
                state_log.seek(0)
                if state_log.read(1) not in ("", "{"):
                    parser.error(f"--state-file {options.state_file} is not a JSON Lines file")
            except (OSError, UnicodeDecodeError) as error:
                parser.error(f"cannot append to --state-file: {error}")
        run_game_loop(options.size, options.seed, options.title, state_log)


if __name__ == "__main__":
    main()

"""A window that logs its input events and executes code from stdin and from its arguments.

It is green, with a red pixel at the top left, a blue one at the bottom right, and a white bar that
fills half of the second tenth of its height.
"""

import json
import queue
import sys
import threading
import time  # noqa: F401

import pygame

from tests.support.desktop.remote_executor import execute_line

POLL_INTERVAL_S = 0.02
LOGGED_EVENT_TYPES = (pygame.KEYDOWN, pygame.KEYUP, pygame.MOUSEBUTTONDOWN, pygame.MOUSEBUTTONUP)
commands = queue.SimpleQueue()
threading.Thread(target=lambda: [commands.put(line) for line in sys.stdin], daemon=True).start()
pygame.display.init()
window = colour = None


def show_window(
    title="Desk game", size=(320, 180), position=(100, 100), fill=(0, 160, 0), **options
):
    global window, colour
    hide_window()
    window, colour = pygame.Window(title, size, position, resizable=True, **options), fill
    pygame.key.stop_text_input()


def hide_window():
    global window
    if window:
        window.destroy()
    window = None


def draw_window():
    surface = window.get_surface()
    width, height = surface.get_size()
    surface.fill(colour)
    if any(colour):
        surface.fill("white", (0, height // 10, width // 2, height // 10))
        surface.set_at((0, 0), "red")
        surface.set_at((width - 1, height - 1), "blue")
    window.flip()


def log_event(**fields):
    print(json.dumps(fields), flush=True)


for line in sys.argv[1:]:
    commands.put(json.dumps(line))
while True:
    for event in (event for event in pygame.event.get() if event.type in LOGGED_EVENT_TYPES):
        down = event.type in (pygame.KEYDOWN, pygame.MOUSEBUTTONDOWN)
        if hasattr(event, "key"):
            log_event(name=pygame.key.name(event.key), down=down)
        else:
            log_event(name=f"button {event.button}", down=down, at=event.pos)
    if window:
        draw_window()
    try:
        command = commands.get(timeout=POLL_INTERVAL_S)
    except queue.Empty:
        continue
    execute_line(command, globals())

"""A minimal game for `playgym doctor`: a 64x64 window that is redrawn 50 times a second."""

import itertools
import time

from Xlib import X
from Xlib.display import Display


def run_game() -> None:
    """Draw frames until the process is killed."""
    display = Display()
    window = display.screen().root.create_window(0, 0, 64, 64, 0, X.CopyFromParent)
    window.map()
    context = window.create_gc()
    for frame_index in itertools.count():
        context.change(foreground=frame_index % 256)
        window.fill_rectangle(context, 0, 0, 64, 64)
        display.sync()
        time.sleep(1 / 50)


if __name__ == "__main__":
    run_game()

"""Units and coordinates.

Time is in frames and length in game units. The view is 480 by 270 units at any resolution.
`x` grows to the right from the start of the level and `y` grows upward from the floor.
"""

FPS = 60
VIEW_WIDTH = 480
VIEW_HEIGHT = 270
FLOOR_SCREEN_Y = 216
GRAVITY = 0.38


def to_screen(x: float, y: float, camera_x: float) -> tuple[float, float]:
    """Convert level coordinates to fractions of the frame, from its top left corner."""
    return (x - camera_x) / VIEW_WIDTH, (FLOOR_SCREEN_Y - y) / VIEW_HEIGHT

"""RGB colours with gameplay meaning. The background avoids similar colours."""

Colour = tuple[int, int, int]

PLAYER: Colour = (56, 240, 170)
ENEMY: Colour = (255, 48, 176)
DANGER: Colour = (255, 56, 44)
EXECUTE_RIM: Colour = (255, 150, 0)
DOOR_PROMPT: Colour = (150, 240, 40)
STATION: Colour = (226, 178, 72)
ENEMY_ARROW: Colour = (251, 255, 0)

HP: Colour = (96, 140, 168)
SHIELD: Colour = (244, 212, 60)
COMBO: Colour = (255, 196, 48)
MONEY: Colour = (190, 244, 255)
BOSS_BAR: Colour = (214, 36, 44)

CLEARED_BANNER: Colour = (8, 112, 84)
DEAD_BANNER: Colour = (84, 22, 14)

SWORD_LIGHT: Colour = (70, 150, 255)
WHITE: Colour = (255, 255, 255)
SILVER: Colour = (186, 186, 198)
PANEL: Colour = (16, 14, 24)
NEAR_BLACK: Colour = (8, 6, 18)


def mix_colours(start: Colour, end: Colour, fraction: float) -> Colour:
    """Interpolate linearly from `start` to `end` by `fraction`."""
    red, green, blue = (round(a + (b - a) * fraction) for a, b in zip(start, end, strict=True))
    return red, green, blue


def scale_colour(colour: Colour, brightness: float) -> Colour:
    """Return `colour` multiplied by `brightness`."""
    return mix_colours((0, 0, 0), colour, brightness)

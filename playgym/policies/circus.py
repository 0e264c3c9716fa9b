"""A reflex policy for the game Circus Linux."""

from playgym.policies.base import Decision, NumericReadings, Reflex
from playgym.vision.frame import Pixels

_SCREEN_WIDTH_PX = 640
_SEAT_OFFSET_PX = 30  # from the seesaw's centre to a seat


class CircusReflex(Reflex):
    """Keeps the seesaw's empty end under the flying clown, and toward the nearer wall."""

    actions = ("noop", "click")
    readings = ("flying", "seated")

    def reset(self, seed: int | None = None) -> None:
        """Reset the per-episode state."""
        self._clown_x = _SCREEN_WIDTH_PX / 2
        self._unseen_steps = 0
        # The grid cell right of the centre.
        self.pointer: tuple[float, float] = (_SCREEN_WIDTH_PX / 2 + 1, 0)

    def decide(self, image: Pixels, readings: NumericReadings) -> Decision:
        """Move the pointer to the seesaw's target position; click to flip it or launch a clown."""
        flying, seated = readings["flying"], readings["seated"]
        self._unseen_steps = self._unseen_steps + 1 if flying is None else 0
        if flying is None or seated is None:
            return "click" if self._unseen_steps > 8 else "noop", "no clown is in the air"
        previous_x, self._clown_x = self._clown_x, flying * _SCREEN_WIDTH_PX
        predicted_x = self._clown_x + max(min(self._clown_x - previous_x, 16), -16) * 2
        seat = 1 if seated * _SCREEN_WIDTH_PX > self.pointer[0] else -1
        target_seat = (
            1
            if predicted_x < _SCREEN_WIDTH_PX / 3
            else -1
            if predicted_x > _SCREEN_WIDTH_PX * 2 / 3
            else seat
        )
        self.pointer = predicted_x + target_seat * _SEAT_OFFSET_PX, 0
        return (
            ("noop", "under the clown") if target_seat == seat else ("click", "turning to the wall")
        )

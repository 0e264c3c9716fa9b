"""Limit a game that never sleeps to one draw per frame."""

from playgym.devices.x11.damage import DrawExtent

# A game that draws this often in one frame is unpaced. A paced game may present twice, or
# update one image in many rectangles.
_UNPACED_DRAW_COUNTS = {DrawExtent.WHOLE: 3, DrawExtent.PART: 64}


class FrameLimiter:
    """Counts each frame's draws, and decides when the game must be blocked.

    Attributes:
        frame_extent: The draw extent that counts as a frame, once the game is known to be unpaced.
        has_drawn: Whether this frame has drawn anything.
        is_blocked: Whether the game must not continue in this frame.
    """

    def __init__(self) -> None:
        self.frame_extent: DrawExtent | None = None
        self.has_drawn = self.is_blocked = False
        self._draw_counts = dict.fromkeys(_UNPACED_DRAW_COUNTS, 0)
        self._frames_ahead = 0

    def start_frame(self) -> None:
        """Unblock the game, unless it drew this frame in advance."""
        if self.frame_extent is DrawExtent.PART and not self.is_blocked:
            self.frame_extent = None  # it is paced, so its partial draws form one frame
        self.has_drawn = self.is_blocked = self._frames_ahead > 0
        self._frames_ahead -= self.is_blocked
        self._draw_counts = dict.fromkeys(_UNPACED_DRAW_COUNTS, 0)

    def record_draw(self, extent: DrawExtent) -> None:
        """Count one draw."""
        self.has_drawn = True
        self._draw_counts[extent] += 1
        if self.frame_extent is not None and extent >= self.frame_extent:
            self.is_blocked = True
        elif self._draw_counts[extent] >= _UNPACED_DRAW_COUNTS[extent]:
            self.frame_extent, self.is_blocked = extent, True
            self._frames_ahead = self._draw_counts[extent] - 1

    def reset_frames_ahead(self) -> None:
        """Discard the count of frames that were drawn in advance."""
        self._frames_ahead = 0

"""The interface between an environment and a game."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from playgym.diagnosis import Check
from playgym.vision.frame import Frame


@dataclass(frozen=True, slots=True)
class Controls:
    """The requested state of keyboard, mouse and pad.

    Attributes:
        held: Keys and buttons that are down, in the order they go down. All others are up.
        point: A pixel to put the pointer on before any button changes.
        move: Pixels to move the pointer by.
        axes: The pad's sticks and triggers that are not neutral, with their values.
    """

    held: tuple[str, ...] = ()
    point: tuple[int, int] | None = None
    move: tuple[int, int] | None = None
    axes: tuple[tuple[str, float], ...] = ()


def rescale_point(
    point: Sequence[int], source_size: Sequence[int], target_size: Sequence[int]
) -> tuple[int, int]:
    """Map a pixel of an image of `source_size` to the same position at `target_size`."""
    x, y = (
        min(max(int((point[i] + 0.5) * target_size[i] / source_size[i]), 0), target_size[i] - 1)
        for i in (0, 1)
    )
    return x, y


@dataclass(frozen=True, slots=True)
class UnreadableFrame(Frame):
    """A frame that no reading may be taken from. It is black where the game cannot be seen.

    Attributes:
        reason: "black", "covered", "minimised", "off_screen" or "wrong_shape".
    """

    reason: str


class Snapshot(Protocol):
    """A saved state that exists only in this process."""

    @property
    def size_bytes(self) -> int:
        """The memory that it uses."""

    def restore(self) -> bool:
        """Restore the state. Return False if that is no longer possible."""


@runtime_checkable
class SupportsSnapshot(Protocol):
    """A target whose state can be restored without replaying its input."""

    def take_snapshot(self) -> Snapshot | None:
        """Return a snapshot, or None if the current state cannot be saved."""


@runtime_checkable
class SupportsVersion(Protocol):
    """A target that can identify its game's build."""

    def get_version(self) -> str:
        """Return a description that differs between builds."""


class Target(Protocol):
    """A game that can be launched, sent input and captured. Its methods raise `TargetLostError`."""

    @property
    def held(self) -> tuple[str, ...]:
        """The keys and buttons that are down."""

    @property
    def gate(self) -> str:
        """Why input is being refused, or ""."""

    def launch(self, seed: int) -> int | None:
        """Start the game again. Return the number of frames until its window appeared.

        Return None for a game that was already running and must not be restarted.
        """

    def prepare_episode(self) -> None:
        """Prepare for an episode's first step."""

    def send(self, controls: Controls) -> None:
        """Deliver input to the game."""

    def advance_frames(self, frame_count: int) -> int:
        """Run `frame_count` frames. Return the number of frames that a late caller missed."""

    def capture_frame(self) -> AbstractContextManager[Frame]:
        """Yield the current frame. Its pixels are valid only inside the block."""

    def finish_step(self) -> None:
        """Wait until the step's result is due."""

    def diagnose(self) -> list[Check]:
        """Check the target's requirements without changing it."""
        return []

    def close(self) -> None:
        """Stop the game, or detach from it if it is the user's. Idempotent."""

"""The interface of a target that is a window on the user's desktop."""

from abc import ABC, abstractmethod
from collections.abc import Iterable


class DesktopTarget(ABC):
    """What a `Target` adds when it shares the keyboard and the pointer with the user."""

    @property
    @abstractmethod
    def has_focus(self) -> bool:
        """Whether the game's window has the keyboard focus."""

    @abstractmethod
    def set_input_suspended(self, is_suspended: bool) -> None:
        """Suspend or resume input. While it is suspended, user input is not a takeover."""

    @abstractmethod
    def read_user_keys(self, names: Iterable[str]) -> frozenset[str]:
        """Return those of `names` that the user holds or has tapped since the last call."""

    @abstractmethod
    def read_user_pointer(self) -> tuple[int, int] | None:
        """Return the pointer position in profile pixels, or None if it is not over the game."""

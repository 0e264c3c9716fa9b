"""Convert a requested keyboard and mouse state into input events."""

from typing import Protocol

from playgym.devices.target import Controls


class InputSender(Protocol):
    """Sends individual input events."""

    def send_key(self, name: str, *, down: bool) -> None:
        """Press or release a key or mouse button."""

    def move_pointer(self, position: tuple[int, int], *, relative: bool) -> None:
        """Move the pointer to desktop pixel `position`, or by that offset if `relative`."""


class InputController:
    """Tracks the pressed keys, and sends only the changes."""

    def __init__(self, sender: InputSender) -> None:
        self._sender = sender
        self._held: list[str] = []

    @property
    def held(self) -> tuple[str, ...]:
        """The keys and buttons that are down."""
        return tuple(self._held)

    def assume_held(self, names: tuple[str, ...]) -> None:
        """Set `held` without sending events, after the receiver's state was restored."""
        self._held = list(names)

    def send(self, controls: Controls) -> bool:
        """Send the events that establish `controls`. Return whether any were sent."""
        released = [name for name in reversed(self._held) if name not in controls.held]
        pressed = [name for name in controls.held if name not in self._held]
        for name in released:
            self._sender.send_key(name, down=False)
            self._held.remove(name)
        for position, relative in ((controls.point, False), (controls.move, True)):
            if position is not None:
                self._sender.move_pointer(position, relative=relative)
        for name in pressed:
            self._held.append(name)
            self._sender.send_key(name, down=True)
        return bool(released or pressed or controls.point or controls.move)

"""The interface of every Minecraft backend (see docs/reference/minecraft-protocol.md)."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from playgym.diagnosis import Check
from playgym.errors import PlaygymError, UnsupportedError

Reply = dict[str, Any]

TICK_S = 0.05
KEYS = ("forward", "back", "left", "right", "jump", "sneak", "sprint", "attack", "use")
INVALID_CHAT_MESSAGE = "A chat message must be one line of 1 to 256 characters, without \u00a7."
KEY_TIMEOUT_TICKS = 4  # keys are released unless a step renews them within this time

# The ops of a bridge whose `ping` lists none: the dsh-mc-bridge mod.
BASIC_OPS = frozenset(
    {
        *("ping", "observe", "find_block", "block_at", "nearby", "inventory", "stats", "chat"),
        *("chat_log", "look", "select_slot", "select_item", "goto", "walk_status", "stop_walk"),
        *("dig", "place", "drop", "use", "screen", "screen_click", "open_world"),
    }
)
# Read-only ops. They need no consent, and only they may be retried.
READ_OPS = frozenset(
    {
        *("ping", "observe", "find_block", "block_at", "nearby", "inventory", "stats"),
        *("chat_log", "walk_status", "screen", "state", "voxels", "frame", "recipes"),
    }
)


class OpError(PlaygymError):
    """The game replied that an op failed.

    Attributes:
        reason: The reply's `error`, such as "no-item".
        reply: The whole reply.
    """

    code = "op_failed"

    def __init__(self, reason: str, message: str = "", reply: Reply | None = None) -> None:
        super().__init__(message or reason)
        self.reason = reason
        self.reply = reply or {}

    @classmethod
    def from_reply(cls, reply: Reply) -> "OpError":
        """Return the error for a reply with `ok: false`."""
        return cls(str(reply.get("error", "failed")), str(reply.get("message", "")), reply)


class Link(Protocol):
    """A connection to one player. Construction does not connect.

    Attributes:
        name: The canonical target name, used for the controller lock and in messages.
        ops: The supported ops. Set by `connect`.
    """

    name: str
    ops: frozenset[str]

    def connect(self) -> None:
        """Connect, unless connected and alive. Raises `TargetNotFoundError`."""

    def call(self, op: str, **arguments: Any) -> Reply:
        """Run one op and return its reply. Arguments that are None are omitted.

        Raises:
            OpError: The reply has `ok: false`.
            UnsupportedError: The op is not in `ops`.
            TargetLostError: The connection broke or the reply timed out.
        """

    def call_many(self, op: str, requests: Sequence[Mapping[str, Any]]) -> list[Reply]:
        """Pipeline `requests` and return their replies in order, including failed ones."""

    def diagnose(self) -> list[Check]:
        """Check the connection's prerequisites, without side effects or exceptions."""

    def close(self) -> None:
        """Disconnect, which releases all keys. Idempotent."""


def is_chat_line(text: object) -> bool:
    """Return whether `text` is a valid chat line. Other text is split or causes a kick."""
    return (
        isinstance(text, str)
        and re.fullmatch("[^\x00-\x1f\x7f\u00a7\ud800-\udfff]+", text) is not None
        and len(text.encode("utf-16-le")) <= 512
    )


def require_op(connection: Link, op: str) -> None:
    """Raise `UnsupportedError` unless `connection` supports `op`."""
    if op not in connection.ops:
        raise UnsupportedError(
            f"{connection.name} cannot do {op!r}.",
            hint="Choose a backend that supports it: see docs/guides/minecraft.md.",
        )

"""The memory snapshots of an env's saved states."""

from collections import OrderedDict
from collections.abc import Sequence
from typing import NamedTuple

from playgym.devices.target import Snapshot
from playgym.envs.state import EnvState, HistoryEntry

DEFAULT_BUDGET_BYTES = 1 << 30


class CachedSnapshot(NamedTuple):
    """The snapshots that together restore the state with this `key`, `seed` and `actions`."""

    key: str
    seed: int
    actions: tuple[HistoryEntry, ...] | None  # None if a replay must not continue from it
    parts: Sequence[Snapshot]

    @property
    def size_bytes(self) -> int:
        """The memory that it uses."""
        return sum(part.size_bytes for part in self.parts)


class SnapshotCache:
    """Keeps the most recently used snapshots.

    Attributes:
        budget_bytes: The limit on `size_bytes`.
        size_bytes: The memory that the snapshots use.
        released_keys: The keys of garbage-collected states. Any thread may append to it.
    """

    def __init__(self) -> None:
        self.budget_bytes, self.size_bytes = DEFAULT_BUDGET_BYTES, 0
        self.released_keys: list[str] = []
        self._entries: OrderedDict[str, CachedSnapshot] = OrderedDict()

    def add_snapshot(self, state: EnvState, parts: Sequence[Snapshot]) -> None:
        """Store the snapshot of `state`, and evict others until the budget is met."""
        self.remove_snapshot(state.key)
        while self.released_keys:
            self.remove_snapshot(self.released_keys.pop())
        actions = state.actions if state.is_replayable else None
        entry = self._entries[state.key] = CachedSnapshot(state.key, state.seed, actions, parts)
        self.size_bytes += entry.size_bytes
        while self._entries and self.size_bytes > self.budget_bytes:
            self.remove_snapshot(next(iter(self._entries)))

    def remove_snapshot(self, key: str) -> None:
        """Discard the snapshot with `key`, if there is one."""
        if entry := self._entries.pop(key, None):
            self.size_bytes -= entry.size_bytes

    def get_snapshot(self, key: str) -> CachedSnapshot | None:
        """Return the snapshot with `key`, and mark it as the most recently used."""
        if entry := self._entries.get(key):
            self._entries.move_to_end(key)
        return entry

    def find_ancestor(self, state: EnvState) -> CachedSnapshot | None:
        """Return the snapshot from which the fewest actions lead to `state`."""
        ancestors = (
            entry
            for entry in self._entries.values()
            if entry.seed == state.seed
            and entry.actions is not None
            and entry.actions == state.actions[: len(entry.actions)]
        )
        return max(ancestors, key=lambda entry: len(entry.actions or ()), default=None)

    def clear(self) -> None:
        """Discard every snapshot."""
        self._entries.clear()
        self.size_bytes = 0

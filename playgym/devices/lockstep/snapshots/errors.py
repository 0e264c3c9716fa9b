"""The error that makes a caller fall back from a snapshot to a replay."""


class SnapshotError(Exception):
    """The game has state that a snapshot cannot save, or cannot restore."""

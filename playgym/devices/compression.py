"""Compression of snapshots that stay in memory."""

import zstandard


def compress_snapshot(data: memoryview) -> bytes:
    """Return `data` as a Zstandard frame that occupies only its compressed size."""
    # zstandard's result keeps an allocation of the uncompressed size, so copy it.
    return bytes(memoryview(zstandard.compress(data, 1)))

"""Check what an H.264 packet would make the decoder allocate, before it is decoded."""

import re

from playgym.replays.limits import SizeLimitError, check_frame_size

_MAX_REFERENCE_FRAMES = 1
_MACROBLOCK_PX = 16
_HIGH_444_PROFILE = 244
# The start code and header of a sequence parameter set (SPS), and enough of its payload.
_SPS = re.compile(rb"\x00\x00\x01[\x07\x27\x47\x67](?=(.{0,32}))", re.DOTALL)


class _BitReader:
    def __init__(self, payload: bytes) -> None:
        self._bits = "".join(f"{byte:08b}" for byte in payload.replace(b"\0\0\3", b"\0\0"))

    def read_bits(self, count: int) -> int:
        value, self._bits = int(self._bits[:count], 2), self._bits[count:]
        return value

    def read_exp_golomb(self) -> int:
        return self.read_bits(2 * self._bits.index("1") + 1) - 1


def check_packet(packet: bytes) -> None:
    """Raise `ValueError` unless every SPS is 8-bit, progressive and within the frame limits."""
    for match in _SPS.finditer(packet):
        reader = _BitReader(match[1])
        profile = reader.read_bits(24) >> 16
        _, chroma_format = reader.read_exp_golomb(), reader.read_exp_golomb()
        # Separate planes (0), two bit depths (8), transform bypass (any), scaling matrices (0).
        if (profile, chroma_format, reader.read_bits(5) & 0b11101) != (
            _HIGH_444_PROFILE,
            3,
            0b1100,
        ):
            raise ValueError("the video is not 8-bit 4:4:4")
        _, picture_order_type = reader.read_exp_golomb(), reader.read_exp_golomb()
        if picture_order_type != 2:
            raise ValueError("the video has reordered frames")
        if (reference_count := reader.read_exp_golomb()) > _MAX_REFERENCE_FRAMES:
            raise SizeLimitError(f"the video uses {reference_count} reference frames")
        reader.read_bits(1)
        check_frame_size(*((reader.read_exp_golomb() + 1) * _MACROBLOCK_PX for _ in range(2)))
        if not reader.read_bits(1):
            raise ValueError("the video is interlaced")

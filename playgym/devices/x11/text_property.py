"""Decode ICCCM text properties such as `WM_NAME`."""

import re

_ESCAPE_SEQUENCE = re.compile(rb"\x1b(%G.*?(?:\x1b%@|\Z)|[ -/]+[0-~])", re.DOTALL)
# Compound Text's character sets, by the final byte of the escape sequence that selects them.
_ISO_8859_PARTS = dict(zip(b"ABCDLGFHMVTY_bf", (*range(1, 12), *range(13, 17)), strict=True))
_MULTIBYTE_CODECS = {ord("A"): "gb2312", ord("B"): "euc_jp", ord("C"): "euc_kr"}


def decode_text_property(value: bytes) -> str:
    """Decode a `STRING` (Latin-1), `UTF8_STRING` or `COMPOUND_TEXT` value.

    The encoding is detected from the bytes, because many programs store UTF-8 as `STRING`.
    """
    if b"\x1b" not in value:
        try:
            return value.decode()
        except UnicodeDecodeError:
            return value.decode("latin-1")
    return _decode_compound_text(value)


def _decode_compound_text(value: bytes) -> str:
    left_codec, right_codec = "ascii", "latin-1"  # for bytes below 0x80, and for the others
    parts = []
    for index, segment in enumerate(_ESCAPE_SEQUENCE.split(value)):
        if index % 2 == 0:
            for run in re.findall(rb"[\x21-\x7e]+|[\x80-\xff]+|[\x00-\x20]+", segment):
                if 0x20 < run[0] < 0x80 and left_codec != "ascii":
                    parts.append(bytes(byte | 0x80 for byte in run).decode(left_codec, "replace"))
                else:
                    parts.append(run.decode(right_codec if run[0] >= 0x80 else "ascii", "replace"))
        elif segment.startswith(b"%G"):
            parts.append(segment[2:].removesuffix(b"\x1b%@").decode(errors="replace"))
        elif segment.startswith(b"("):
            left_codec = "ascii"
        elif segment.startswith(b"$("):
            left_codec = _MULTIBYTE_CODECS.get(segment[-1], "ascii")
        elif segment.startswith(b"$)"):
            right_codec = _MULTIBYTE_CODECS.get(segment[-1], "ascii")
        elif segment.startswith(b"-"):
            right_codec = f"iso8859-{_ISO_8859_PARTS.get(segment[-1], 1)}"
    return "".join(parts)

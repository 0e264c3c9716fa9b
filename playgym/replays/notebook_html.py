"""HTML fragments for the `_repr_html_` methods that notebooks call."""

import base64
from collections.abc import Iterable, Sequence
from html import escape

MAX_TABLE_ROWS = 20


def _format_cell(value: object) -> str:
    if isinstance(value, bytes):
        return f'<td><img src="data:image/jpeg;base64,{base64.b64encode(value).decode()}"></td>'
    return f"<td>{escape(str(value))}</td>"


def format_html_table(
    columns: Sequence[str], rows: Iterable[Sequence[object]], total_count: int = 0
) -> str:
    """Return an HTML table. A `bytes` cell is a JPEG image; any other cell is escaped text."""
    lines = [f"<tr>{''.join(map(_format_cell, row))}</tr>" for row in rows]
    head = "".join(f"<th>{escape(name)}</th>" for name in columns)
    footer = f"<p>and {total_count - len(lines)} more</p>" if total_count > len(lines) else ""
    return f"<table><tr>{head}</tr>{''.join(lines)}</table>{footer}"


def format_html_video(mp4: bytes) -> str:
    """Return a `<video>` element that embeds `mp4`."""
    source = f"data:video/mp4;base64,{base64.b64encode(mp4).decode()}"
    return f'<video controls muted style="max-height:360px" src="{source}"></video>'

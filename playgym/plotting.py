"""Matplotlib figures in a shared style."""

import base64
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, Any

from playgym.errors import require_extra
from playgym.filesystem import validate_output, write_atomically

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@contextmanager
def write_figure(
    destination: str | os.PathLike[str] | BytesIO, title: str, *, height: float
) -> Iterator["Axes"]:
    """Yield axes, then write the figure as a PNG, without a GUI backend."""
    if isinstance(destination, str | os.PathLike):
        destination = validate_output(destination, [".png"])
    with require_extra("train"):
        import matplotlib as mpl
        from matplotlib.figure import Figure

    style: Any = {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}
    with mpl.rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure((6.4, height), dpi=125, layout="constrained")
        axes = figure.subplots()
        axes.set_title(title, loc="left")
        yield axes
        if isinstance(destination, Path):
            with write_atomically(destination) as temporary_path:
                figure.savefig(temporary_path, format="png")
        else:
            figure.savefig(destination, format="png")


def format_html_image(png: bytes, alt_text: str) -> str:
    """Return an HTML `img` element with the PNG as a data URL."""
    source = f"data:image/png;base64,{base64.b64encode(png).decode()}"
    return f'<img alt="{alt_text}" width="640" src="{source}">'

"""Text recognition, from the `ocr` extra."""

import re
import threading
from functools import cache
from importlib.util import find_spec
from typing import Any

from playgym.errors import MissingDependencyError
from playgym.vision.frame import Pixels

_MIN_SCORE = 0.5
_NUMBER_PATTERN = re.compile(r"-?\d+(?:,\d{3})*(?:\.\d+)?")
_engine_lock = threading.Lock()  # the engine stores per-call options


def require_ocr() -> None:
    """Raise `MissingDependencyError` unless the `ocr` extra is installed."""
    if not (find_spec("rapidocr") and find_spec("onnxruntime")):
        raise MissingDependencyError(
            "OCR readings need the 'ocr' extra",
            hint="In playgym's source directory, run: pip install '.[ocr]'",
        )


@cache
def _get_engine() -> Any:
    require_ocr()
    from rapidocr import RapidOCR

    return RapidOCR(
        params={
            "Global.log_level": "error",
            "Det.limit_type": "max",  # the default enlarges small crops, at many times the cost
            "Det.limit_side_len": 960,
            "EngineConfig.onnxruntime.intra_op_num_threads": 1,  # leave CPU time for the game
        }
    )


def read_text(rgb: Pixels, *, search: bool = False) -> str:
    """Recognize `rgb` as one line of text or, with `search`, detect and recognize all lines."""
    with _engine_lock:
        result = _get_engine()(rgb[..., ::-1].copy(), use_det=search, use_cls=False, use_rec=True)
    lines = zip(result.txts, result.scores, strict=True) if getattr(result, "txts", None) else ()
    return "\n".join(text for text, score in lines if score >= _MIN_SCORE)


def parse_first_number(text: str) -> float | None:
    """Return the first number in a text such as "HP 1,250/2,000"."""
    match = _NUMBER_PATTERN.search(text)
    return float(match[0].replace(",", "")) if match else None

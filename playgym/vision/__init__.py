"""Pure functions of frames."""

import cv2

from playgym.lazy_exports import export_lazily

__all__ = ["colour", "digits", "frame", "motion", "ocr", "shapes", "templates", "tracking"]

export_lazily(__name__)

# On images this small, OpenCV's thread pool only busy-waits, taking CPU time from the game.
cv2.setNumThreads(1)

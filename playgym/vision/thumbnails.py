"""Downscaled images for reports and language models."""

import cv2

from playgym.vision.frame import Pixels, resize_area


def downscale_to_fit(rgb: Pixels, max_side_px: int) -> Pixels:
    """Return `rgb`, halved until no side is longer than `max_side_px`.

    OpenCV halves ten times faster than it scales by any other factor.
    """
    while max(height := len(rgb), width := rgb.shape[1]) > max_side_px and min(height, width) > 1:
        rgb = resize_area(rgb[: height // 2 * 2, : width // 2 * 2], (width // 2, height // 2))
    return rgb


def encode_jpeg(rgb: Pixels, max_side_px: int, quality: int = 80) -> bytes:
    """Return `rgb` as JPEG bytes, after `downscale_to_fit`."""
    bgr = cv2.cvtColor(downscale_to_fit(rgb, max_side_px), cv2.COLOR_RGB2BGR)
    return cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, quality])[1].tobytes()

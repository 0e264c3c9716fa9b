"""Template matching, and image file I/O."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from playgym.errors import UsageError
from playgym.filesystem import convert_write_errors, write_atomically
from playgym.vision.frame import Pixels, resize_area, resize_nearest

_MAX_FILE_BYTES = _MAX_PIXELS = 64 << 20


def read_image(path: Path) -> Pixels:
    """Return an image file as RGBA."""
    try:
        # OpenCV's file functions fail on non-ASCII paths on Windows.
        with path.open("rb") as file:
            data = file.read(_MAX_FILE_BYTES + 1)
        if len(data) > _MAX_FILE_BYTES:
            raise UsageError(
                f"{path} is over {_MAX_FILE_BYTES >> 20} MB", hint="Use a smaller image."
            )
        width, height = (int.from_bytes(data[offset : offset + 4]) for offset in (16, 20))
        if data.startswith(b"\x89PNG") and width * height > _MAX_PIXELS:
            raise UsageError(
                f"{path} is {width}x{height}, over {_MAX_PIXELS:,} pixels",
                hint="Use a smaller image.",
            )
        image = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}", hint="Check the path.") from None
    except cv2.error:
        image = None
    if image is None:
        raise UsageError(f"{path} is not a valid image", hint="Save it as PNG.")
    uint8_image = cv2.convertScaleAbs(image, alpha=1 / 257) if image.dtype == np.uint16 else image
    code = cv2.COLOR_GRAY2RGBA if image.ndim == 2 else cv2.COLOR_BGRA2RGBA
    return np.asarray(cv2.cvtColor(uint8_image, code), np.uint8)


def write_png(path: Path, pixels: Pixels) -> None:
    """Save RGB or RGBA pixels."""
    code = cv2.COLOR_RGBA2BGRA if pixels.shape[2] == 4 else cv2.COLOR_RGB2BGR
    with convert_write_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(cv2.imencode(".png", cv2.cvtColor(pixels, code))[1].tobytes())


@dataclass(frozen=True, slots=True, eq=False)
class Template:
    """An image to search for. `mask` is 1 where it is opaque."""

    rgb: Pixels
    mask: Pixels

    @classmethod
    def from_file(cls, path: Path) -> "Template":
        """Load a template from `path`. Transparent pixels match anything."""
        rgba = read_image(path)
        template = cls(rgba[..., :3].copy(), (rgba[..., 3] >= 128).astype(np.uint8))
        opaque = template.rgb[template.mask == 1]
        if (opaque == opaque[:1]).all():
            raise UsageError(
                f"{path} has a single colour, so it cannot be matched", hint="Crop a larger region."
            )
        return template

    @property
    def size(self) -> tuple[int, int]:
        """Width and height."""
        return self.rgb.shape[1], self.rgb.shape[0]

    def rescale(self, scale_x: float, scale_y: float) -> "Template":
        """Return the template resized by `scale_x` and `scale_y`."""
        size = max(round(self.size[0] * scale_x), 2), max(round(self.size[1] * scale_y), 2)
        return Template(resize_area(self.rgb, size), resize_nearest(self.mask, size))

    def find_best_match(self, rgb: Pixels) -> tuple[float, tuple[float, float]]:
        """Return the highest correlation in `rgb` (1 is exact), and the centre of that match."""
        mask = None if self.mask.all() else self.mask
        scores = cv2.matchTemplate(rgb, self.rgb, cv2.TM_CCOEFF_NORMED, mask=mask)
        scores[~(np.abs(scores) < 1.001)] = 0  # flat areas divide by zero when there is a mask
        _, best, _, (x, y) = cv2.minMaxLoc(scores)
        return max(best, 0.0), (x + self.size[0] / 2, y + self.size[1] / 2)

    def compute_best_score(self, rgb: Pixels) -> float:
        """Return the highest correlation at any position in `rgb`."""
        return self.find_best_match(rgb)[0]

import cv2
import numpy as np
import pytest

from playgym.vision.frame import resize_area


@pytest.mark.parametrize("region", [np.s_[:, :], np.s_[3:, 6:], np.s_[::-1, ::2], np.s_[:3, :3]])
def test_downscaling_by_three_equals_opencv(region):
    image = np.random.default_rng(0).integers(0, 256, (243, 360, 4), np.uint8)
    image[:9], image[9:18] = 255, 0
    pixels = image[region]
    original, size = pixels.copy(), (pixels.shape[1] // 3, pixels.shape[0] // 3)
    expected = cv2.resize(original, size, interpolation=cv2.INTER_AREA)
    np.testing.assert_array_equal(resize_area(pixels, size), expected, strict=True)
    np.testing.assert_array_equal(pixels, original)

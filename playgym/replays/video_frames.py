"""Convert episodes to a stream of video frames of one size."""

from collections.abc import Iterator, Sequence, Sized
from contextlib import closing
from itertools import takewhile
from pathlib import Path
from typing import Protocol

import numpy as np

from playgym.replays.about import About
from playgym.replays.episode_file import convert_parse_errors
from playgym.vision.frame import Pixels, resize_area, resize_nearest
from playgym.vision.thumbnails import downscale_to_fit

_MIN_WIDTH_PX = 320  # 4:2:0 chroma subsampling would blur smaller images
_MAX_WIDTH_PX = 4096
_PLACEHOLDER_IMAGE = np.full((2, 2, 3), 96, np.uint8)


class _VideoSource(Protocol):
    """The members of `Episode` that this module uses. `Episode` itself depends on this module."""

    path: Path

    @property
    def about(self) -> About: ...
    @property
    def damage(self) -> Sized: ...
    @property
    def frames(self) -> Sized: ...
    @property
    def observations(self) -> Sized: ...
    def picture(self, step: int) -> Pixels | None: ...
    def pictures(self) -> Iterator[tuple[int, Pixels]]: ...


def find_video_size(episodes: Sequence[_VideoSource]) -> tuple[int, int] | None:
    """Return the size of the first image, halved to fit `_MAX_WIDTH_PX`; None without images."""
    for episode in episodes:
        image = episode.picture(0)
        if image is None and (episode.damage or episode.frames):
            image = next(episode.pictures(), (0, None))[1]
        if image is not None:
            height, width = downscale_to_fit(image, _MAX_WIDTH_PX).shape[:2]
            return min(max(width, 2), _MAX_WIDTH_PX), min(max(height, 2), _MAX_WIDTH_PX)
    return None


def compute_upscaled_size(size: tuple[int, int]) -> tuple[int, int]:
    """Return the smallest integer multiple of `size` with a side of at least `_MIN_WIDTH_PX`."""
    scale = -(-_MIN_WIDTH_PX // max(size))
    return size[0] * scale, size[1] * scale


def iter_video_frames(
    episodes: Sequence[_VideoSource], size: tuple[int, int]
) -> Iterator[tuple[int, Pixels]]:
    """Yield `(frame index, image)` across `episodes`. A gap yields one grey placeholder."""
    offset = next_index = 0
    for episode in episodes:
        with convert_parse_errors(episode.path):
            for step, image in episode.pictures():
                if offset + step > next_index:
                    yield next_index, resize_nearest(_PLACEHOLDER_IMAGE, size)
                yield (
                    offset + step,
                    (resize_nearest if image.shape[1] < size[0] else resize_area)(image, size),
                )
                next_index = offset + step + 1
        offset += len(episode.observations)
    if offset > next_index:
        yield next_index, resize_nearest(_PLACEHOLDER_IMAGE, size)


def write_video(
    episodes: Sequence[_VideoSource],
    path: Path,
    last_step: float = np.inf,
    frame_bytes: int | None = None,
) -> Path | None:
    """Write an MP4 of the observations up to `last_step`. Return `path`, or None without images."""
    from playgym.replays.video import VideoWriter

    if (size := find_video_size(episodes)) is None:
        return None
    with closing(VideoWriter(path, episodes[0].about.steps_per_s, frame_bytes)) as writer:
        for index, rgb in takewhile(
            lambda p: p[0] <= last_step, iter_video_frames(episodes, compute_upscaled_size(size))
        ):
            writer.add_frame(rgb, index)
    return path

"""Select the `Desktop` implementation of the current platform."""

import sys

from playgym.devices.desktop.protocols import Desktop
from playgym.errors import UnsupportedError


def open_desktop() -> Desktop:
    """Connect to the desktop that this process runs on."""
    if sys.platform == "win32":
        from playgym.devices.win32.desktop import Win32Desktop

        return Win32Desktop()
    if sys.platform == "linux":
        from playgym.devices.x11.desktop import X11Desktop

        return X11Desktop()
    raise UnsupportedError(
        f"Attaching needs Windows or X11, but the platform is {sys.platform!r}",
        hint="Try playgym/Arena-v0.",
    )

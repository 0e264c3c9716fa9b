"""A virtual Xbox 360 gamepad. Its driver disconnects it when the process exits."""

import sys

from playgym.devices.keys import PAD_AXES, PAD_BUTTONS
from playgym.devices.target import Controls
from playgym.errors import MissingDependencyError

INSTALL_HINT = "Run: pip install '.[gamepad]'. " + (
    "Let it install the ViGEmBus driver."
    if sys.platform == "win32"
    else "It needs libevdev, and write permission on /dev/uinput."
)


class Gamepad:
    """A connected virtual gamepad.

    Attributes:
        held: The pressed buttons and the deflected axes.
    """

    def __init__(self) -> None:
        try:
            import vgamepad

            self._pad = vgamepad.VX360Gamepad()
        except Exception as error:  # a missing driver raises various exception types at import
            raise MissingDependencyError(
                f"Cannot create a virtual gamepad ({error})", hint=INSTALL_HINT
            ) from None
        self.held: tuple[str, ...] = ()
        self._axes: dict[str, float] = {}

    def send(self, controls: Controls) -> None:
        """Set every button and axis, in one report."""
        buttons, axes = [name for name in controls.held if name in PAD_BUTTONS], dict(controls.axes)
        if (held := (*buttons, *axes)) == self.held and axes == self._axes:
            return
        self.held, self._axes = held, axes
        left_x, left_y, right_x, right_y, lt, rt = (axes.get(name, 0.0) for name in PAD_AXES)
        self._pad.reset()
        for name in buttons:
            self._pad.press_button(PAD_BUTTONS[name])
        self._pad.left_joystick_float(left_x, left_y)
        self._pad.right_joystick_float(right_x, right_y)
        self._pad.left_trigger_float(lt)
        self._pad.right_trigger_float(rt)
        self._pad.update()

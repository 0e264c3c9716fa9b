"""The tools of `playgym/Android-v0`."""

from abc import abstractmethod
from typing import Annotated, Any

import gymnasium as gym
from pydantic import Field, SecretStr

from playgym.devices.android.ui_tree import Element
from playgym.envs.android.phone import Phone
from playgym.policies.android.goals import unwrap_android_env
from playgym.policies.tools import Tool
from playgym.vision.frame import Pixels

_SHELL_TIMEOUT_S = 12
# A model receives downscaled images, so coordinates are independent of the resolution.
_COORDINATE_SCALE = 1000
_NormalizedX = Annotated[
    int, Field(ge=0, le=_COORDINATE_SCALE, description="0 is the left edge, 1000 the right.")
]
_NormalizedY = Annotated[
    int, Field(ge=0, le=_COORDINATE_SCALE, description="0 is the top, 1000 the bottom.")
]


def capture_screenshot(env: gym.Env[Any, Any]) -> Pixels:
    """Return the screen at its native resolution, which exceeds that of the video stream."""
    return unwrap_android_env(env).phone.screenshot()


def _to_pixels(x: int, y: int, size: tuple[int, int]) -> tuple[int, int]:
    width, height = size
    return round(x * (width - 1) / _COORDINATE_SCALE), round(y * (height - 1) / _COORDINATE_SCALE)


def _describe_element(element: Element, size: tuple[int, int]) -> str:
    x, y = (round(element.centre[axis] * _COORDINATE_SCALE / size[axis]) for axis in (0, 1))
    flags = {
        "tappable": element.tappable,
        "scrollable": element.scrollable,
        "focused": element.focused,
        "checked": element.checked,
    }
    traits = [name for name, is_set in flags.items() if is_set]
    if element.editable:
        traits.append("password field" if element.password else f"field with {element.text!r}")
    return " ".join([repr(element.label), f"at {x},{y}", *traits])


class _PhoneTool(Tool):
    def apply_to_env(self, env: gym.Env[Any, Any]) -> object:
        return self._apply_to_phone(unwrap_android_env(env).phone)

    @abstractmethod
    def _apply_to_phone(self, phone: Phone) -> object: ...


class Ui(_PhoneTool):
    """List the labelled and tappable elements on the phone's screen, with their positions."""

    sends_input = False

    def _apply_to_phone(self, phone: Phone) -> dict[str, str]:
        size = phone.size()
        lines = " | ".join(_describe_element(element, size) for element in phone.ui())
        return {"app": phone.current_app(), "elements": lines}


class Apps(_PhoneTool):
    """List the package names of the installed apps."""

    sends_input = False

    def _apply_to_phone(self, phone: Phone) -> str:
        return " ".join(phone.apps())


class Tap(_PhoneTool):
    """Tap a point on the screen."""

    x: _NormalizedX
    y: _NormalizedY
    hold_s: float = Field(0, ge=0, le=10, description="For a long press.")

    def _apply_to_phone(self, phone: Phone) -> None:
        point = _to_pixels(self.x, self.y, phone.size())
        if self.hold_s:
            phone.long_press(*point, self.hold_s)
        else:
            phone.tap(*point)


class Swipe(_PhoneTool):
    """Drag a finger between two points. To see what is further down, swipe up."""

    x1: _NormalizedX
    y1: _NormalizedY
    x2: _NormalizedX
    y2: _NormalizedY
    seconds: float = Field(0.3, gt=0, le=10)

    def _apply_to_phone(self, phone: Phone) -> None:
        size = phone.size()
        start, end = _to_pixels(self.x1, self.y1, size), _to_pixels(self.x2, self.y2, size)
        phone.swipe(*start, *end, self.seconds)


class Key(_PhoneTool):
    """Press a key of the phone."""

    name: str = Field(max_length=40, description="Such as back, home, recents, enter or del.")

    def _apply_to_phone(self, phone: Phone) -> None:
        phone.key(self.name)


class TypeText(_PhoneTool):
    """Type into the field that has the focus. Tap one first."""

    text: SecretStr

    def _apply_to_phone(self, phone: Phone) -> None:
        phone.type_text(self.text.get_secret_value())


class Shell(_PhoneTool):
    """Run a command on the phone. Beyond getprop, wm size and dumpsys, it needs approval."""

    command: SecretStr

    def _apply_to_phone(self, phone: Phone) -> dict[str, Any]:
        return phone.shell(self.command.get_secret_value(), _SHELL_TIMEOUT_S)._asdict()


TOOLS = (Ui, Apps, Tap, Swipe, Key, TypeText, Shell)

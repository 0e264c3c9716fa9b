"""UI automation scripts based on the UI tree.

Each script is a generator that performs one operation on the phone per step and yields its reason.
Text is sent directly to the phone, so that it is never part of an action.
"""

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

from playgym.devices.android.ui_tree import Element, ElementError, find_element, match_elements
from playgym.envs.android.env import AndroidEnv
from playgym.envs.android.phone import MAX_PRESSES, Phone
from playgym.errors import PlaygymError
from playgym.policies.base import Outcome, Policy

UiScript = Iterator[str]
ElementFinder = Callable[[list[Element]], Element | None]

_MAX_SCROLLS = 20
_APP_TIMEOUT_STEPS, _UI_TIMEOUT_STEPS = 50, 10


class UiScriptPolicy(Policy):
    """Advances a UI script by one operation per step, and returns the env's idle action."""

    def __init__(self, env: AndroidEnv, script_factory: Callable[[Phone], UiScript]) -> None:
        self._env, self._script_factory = env, script_factory
        self.reset()

    def reset(self, seed: int | None = None) -> None:
        """Restart the script."""
        self._script = self._script_factory(self._env.phone)
        self._pending_outcome: Outcome | None = None

    def inform(self, observation: Any, info: Mapping[str, Any]) -> None:
        """Publish the script's outcome, once the env has observed its last operation."""
        self.outcome = self._pending_outcome

    def account(self) -> str:
        """Return the last operation or the cause of the failure."""
        return self.reason

    def __call__(self, observation: Any) -> Any:
        """Run the script's next operation and return the idle action."""
        try:
            reason = next(self._script)
        except StopIteration:
            reason, self._pending_outcome = self.reason, self._pending_outcome or Outcome.COMPLETED
        except PlaygymError as error:
            reason, self._pending_outcome = str(error), Outcome.FAILED
        self.reason = self._env.phone.redact_typed_text(reason)
        return self._env.idle_action


def open_app(phone: Phone, app: str) -> UiScript:
    """Launch `app` and wait until it is in the foreground."""
    package = phone.launch_app(app)
    for _ in range(_APP_TIMEOUT_STEPS):
        yield f"open {package}"
        if phone.current_app() == package:
            return
    raise ElementError(f"{package} did not reach the foreground", hint="Unlock the device.")


def _scroll_to_element(
    phone: Phone, label: str, finder: ElementFinder
) -> Generator[str, None, Element]:
    """Scroll down, then up, until `finder` returns an element, and return it."""
    elements = phone.ui()
    for direction, start, end in (("down", 0.6, 0.25), ("up", 0.25, 0.6)):  # above the keyboard
        for _ in range(_MAX_SCROLLS):
            if match := finder(elements):
                return match
            if not (
                scrollable_boxes := [element.bounds for element in elements if element.scrollable]
            ):
                break
            x0, y0, x1, y1 = max(scrollable_boxes, key=lambda box: box.size[0] * box.size[1])
            x, (y_from, y_to) = (
                (x0 + x1) // 2,
                (int(y0 + (y1 - y0) * fraction) for fraction in (start, end)),
            )
            phone.swipe(x, y_from, x, y_to, 0.4)
            yield f"scroll {direction} for {label!r}"
            previous, elements = elements, phone.ui()
            if elements == previous:  # the end of the page, or a slow app
                yield "wait for the screen"
                if (elements := phone.ui()) == previous:
                    break
    if match := finder(elements):
        return match
    raise ElementError(f"No element matches {label!r}", hint="Use a label that is on the screen.")


def _create_finder(label: str, predicate: Callable[[Element], bool]) -> ElementFinder:
    """Return a finder for the element that satisfies `predicate` and has or follows `label`."""

    def find_labelled_element(elements: list[Element]) -> Element | None:
        matching_ids = {id(element) for element in match_elements(elements, label)}
        direct_matches = [
            element for element in elements if id(element) in matching_ids and predicate(element)
        ]
        successors = [
            b
            for a, b in pairwise(elements)
            if id(a) in matching_ids and not predicate(a) and predicate(b)
        ]
        # A field's text is its hint while it is empty, and otherwise arbitrary typed text.
        labelled = [
            element
            for element in direct_matches
            if not element.editable or element.label != element.text
        ]
        return next(iter(labelled + successors + direct_matches), None)

    return find_labelled_element


def tap_element(phone: Phone, label: str) -> UiScript:
    """Scroll to the element that matches `label`, and tap it."""
    match = yield from _scroll_to_element(
        phone, label, lambda e: find_element(e, label) if match_elements(e, label) else None
    )
    phone.tap(*match.centre)
    yield f"tap {label!r}"


def _wait_until(
    phone: Phone, predicate: Callable[[list[Element]], object], error: ElementError
) -> UiScript:
    """Poll the UI tree once per step until `predicate` is true. Raise `error` on timeout."""
    for _ in range(_UI_TIMEOUT_STEPS):
        if predicate(phone.ui()):
            return
        yield "wait for the screen"
    raise error


def _fill_field(phone: Phone, label: str, text: str) -> UiScript:
    finder = _create_finder(label, lambda element: element.editable)
    field = yield from _scroll_to_element(phone, label, finder)

    def has_focus(elements: list[Element]) -> bool:
        # The keyboard may have moved the field, and focusing may have removed its hint.
        same_fields = (
            e for e in elements if e.editable and (e.id, e.bounds) == (field.id, field.bounds)
        )
        return bool((current := finder(elements) or next(same_fields, None)) and current.focused)

    def has_text(elements: list[Element]) -> bool:
        focused = next((e for e in elements if e.editable and e.focused), None)
        return (
            not (focused and text)
            or focused.password
            or _filter_alphanumeric(focused.text) == _filter_alphanumeric(text)
        )

    phone.tap(*field.centre)
    yield f"go to {label!r}"
    error = ElementError(f"{label!r} did not receive focus", hint="Close whatever covers it.")
    yield from _wait_until(phone, has_focus, error)
    if old_length := len(field.text):
        phone.key("move_end")
        for deleted_count in range(0, old_length, MAX_PRESSES):
            phone.key("del", min(old_length - deleted_count, MAX_PRESSES))
    phone.type_text(text)
    yield f"type into {label!r}"
    error = ElementError(f"{label!r} did not keep its text", hint="Check which values it accepts.")
    yield from _wait_until(phone, has_text, error)


def _select_checkbox(phone: Phone, label: str) -> UiScript:
    finder = _create_finder(label, lambda element: element.checked is not None)
    if not (box := (yield from _scroll_to_element(phone, label, finder))).checked:
        phone.tap(*box.centre)
        yield f"tick {label!r}"
        error = ElementError(f"{label!r} did not stay checked", hint="Check the form.")
        yield from _wait_until(
            phone, lambda elements: (box := finder(elements)) and box.checked, error
        )


def _filter_alphanumeric(text: str) -> str:
    return "".join(filter(str.isalnum, text))  # fields add spaces and dashes, and dumps drop emoji


def fill_form(
    phone: Phone, app: str, texts: Mapping[str, str], checkboxes: Sequence[str], submit: str
) -> UiScript:
    """Fill in `texts` and select `checkboxes`, verifying each, then tap `submit`."""
    if app:
        yield from open_app(phone, app)
    for label, text in texts.items():
        yield from _fill_field(phone, label, text)
    for label in checkboxes:
        yield from _select_checkbox(phone, label)
    if submit:
        yield from tap_element(phone, submit)

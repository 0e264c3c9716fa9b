"""Parse and search uiautomator's UI tree."""

import re
import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any
from xml.parsers import expat

from playgym.devices.android.connection import CommandError, DeviceConnection
from playgym.errors import PlaygymError, format_unknown_name
from playgym.vision.frame import Box

Edges = tuple[int, int, int, int]

_MAX_CHARACTERS = 16 << 20
_MAX_NODES, _MAX_QUOTED_LENGTH = 50_000, 80
_DUMP_ATTEMPTS = 3
_MAX_INHERITED_LABELS = 3
_ROOT_BOUNDS = (0, 0, 1 << 20, 1 << 20)
_BOUNDS_PATTERN = re.compile(r"\[(-?\d{1,10}),(-?\d{1,10})\]" * 2)


class ElementError(PlaygymError):
    """No element on the screen matches a query, or the match is ambiguous."""

    code = "no_element"


@dataclass(slots=True)
class Element:
    """A visible UI node that has a label or handles touch. Its text is untrusted app data.

    Attributes:
        label: The text, description or hint; for an unlabelled button or row, its children's.
        text: The displayed text.
        description: The accessibility description.
        hint: The placeholder of an empty text field.
        id: The resource id, without the package.
        kind: The widget class, such as "Button".
        package: The package name of its app.
        bounds: The visible region, in pixels.
        tappable: Whether it is enabled, and it or an ancestor handles taps.
        editable: Whether it is a text field.
        password: Whether its text is masked.
        scrollable: Whether it scrolls.
        focused: Whether it has keyboard focus.
        checked: The checked state, or None if it is not checkable.
    """

    label: str
    text: str
    description: str
    hint: str
    id: str
    kind: str
    package: str
    bounds: Box
    tappable: bool
    editable: bool
    password: bool
    scrollable: bool
    focused: bool
    checked: bool | None

    @property
    def centre(self) -> tuple[int, int]:
        """The pixel at the centre of `bounds`."""
        x0, y0, x1, y1 = self.bounds
        return (x0 + x1) // 2, (y0 + y1) // 2

    def to_redacted_dict(self, redact: Callable[[str], str]) -> dict[str, Any]:
        """Return a dict without a text field's content, and with `redact` applied to other text."""
        data = {name: getattr(self, name) for name in self.__slots__}
        if self.editable:
            data |= {"label": self.description or self.hint, "text": ""}
        texts = {name: redact(data[name]) for name in ("label", "text", "description", "hint")}
        return data | texts | {"bounds": tuple(self.bounds)}


class _HierarchyParser:
    def __init__(self) -> None:
        self.elements: list[Element] = []
        self._node_count = 0
        # For each open node: visible bounds, tappability, and the ancestor that needs a label.
        self._stack: list[tuple[Edges, bool, tuple[Element, list[str]] | None]] = [
            (_ROOT_BOUNDS, False, None)
        ]

    def handle_start_tag(self, _: str, node: dict[str, str]) -> None:
        self._node_count += 1
        if self._node_count > _MAX_NODES:
            raise CommandError(
                f"The UI dump has over {_MAX_NODES:,} nodes", hint="Use a screenshot."
            )
        get, ((x0, y0, x1, y1), tappable, unlabelled) = node.get, self._stack[-1]
        if match := _BOUNDS_PATTERN.fullmatch(get("bounds", "")):
            left, top, right, bottom = map(int, match.groups())
            x0, y0, x1, y1 = max(x0, left), max(y0, top), min(x1, right), min(y1, bottom)
        checkable, scrollable = get("checkable") == "true", get("scrollable") == "true"
        is_interactive = checkable or "true" in (get("clickable"), get("long-clickable"))
        tappable = (tappable or is_interactive) and get("enabled") != "false"
        text, description, hint = get("text", ""), get("content-desc", ""), get("hint", "")
        label, kind, password = text or description or hint, get("class", ""), get("password")
        editable = kind.endswith(("EditText", "AutoCompleteTextView")) or password == "true"
        if match and x0 < x1 and y0 < y1 and (label or is_interactive or editable or scrollable):
            element = Element(
                label=(description or hint or text) if editable else label,
                text=text,
                description=description,
                hint=hint,
                id=get("resource-id", "").rpartition("/")[2],
                kind=kind.rpartition(".")[2],
                package=get("package", ""),
                bounds=Box(x0, y0, x1, y1),
                tappable=tappable,
                editable=editable,
                password=password == "true",
                scrollable=scrollable,
                focused=get("focused") == "true",
                checked=get("checked") == "true" if checkable else None,
            )
            self.elements.append(element)
            if is_interactive or editable:
                unlabelled = None if label else (element, [])
            elif label and unlabelled and len(unlabelled[1]) < _MAX_INHERITED_LABELS:
                unlabelled[1].append(label)
                unlabelled[0].label = ", ".join(unlabelled[1])
        self._stack.append(((x0, y0, x1, y1), tappable, unlabelled))

    def handle_end_tag(self, _: str) -> None:
        self._stack.pop()


def parse_hierarchy(dump: str) -> list[Element]:
    """Return the visible elements of a uiautomator XML dump, in document order."""
    start, end = dump.find("<hierarchy"), dump.rfind(">") + 1  # also excludes any DOCTYPE
    if start < 0 or len(dump) > _MAX_CHARACTERS:
        raise CommandError("The UI dump is missing or over 16 MB", hint="Use a screenshot.")
    reader, parser = _HierarchyParser(), expat.ParserCreate()
    parser.StartElementHandler = reader.handle_start_tag
    parser.EndElementHandler = reader.handle_end_tag
    try:
        parser.Parse(dump[start:end], True)
    except expat.ExpatError as error:
        raise CommandError(f"The UI dump is malformed ({error})", hint="Try again.") from None
    return reader.elements


def dump_elements(connection: DeviceConnection) -> list[Element]:
    """Run `uiautomator dump` and return the visible elements."""
    for _ in range(_DUMP_ATTEMPTS):
        # A failed dump exits with 0 and writes nothing, so a reused path could be stale.
        file = f"/data/local/tmp/playgym-{secrets.token_hex(8)}.xml"
        output = connection.read_text(
            f"uiautomator dump {file}; cat {file} 2>/dev/null; rm -f {file}"
        )
        if "<hierarchy" in output:
            return parse_hierarchy(output)
        if "idle state" in output:
            raise CommandError(
                "uiautomator cannot dump an animating screen", hint="Use a screenshot."
            )
        connection.sleep(0.3)
    raise CommandError(
        f"uiautomator returned no UI tree ({output[-200:] or 'it crashed'})",
        hint="Stop any other automation tool on the device, and try again.",
    )


def _normalize_text(text: str) -> str:
    return " ".join(text.casefold().split())


def match_elements(elements: Sequence[Element], text: str) -> list[Element]:
    """Return the best matches for `text`: by full label, else by id, else by whole words."""
    query = _normalize_text(text)
    pattern = re.compile(
        rf"(?<![a-z0-9]){re.escape(query)}(?![a-z0-9])"
    )  # excludes "ok" in "books"
    elements = elements if query else ()
    candidates = [
        (e, [_normalize_text(n) for n in (e.text, e.description, e.hint) if n]) for e in elements
    ]
    return (
        [element for element, names in candidates if query in names]
        or [
            element
            for element, _ in candidates
            if query in (_normalize_text(element.label), element.id.lower())
        ]
        or [element for element, names in candidates if any(map(pattern.search, names))]
    )


def find_element(elements: Sequence[Element], text: str, index: int | None = None) -> Element:
    """Return the unique match for `text`, preferring tappable ones, or the match at `index`."""
    matches = match_elements(elements, text)
    matches = [element for element in matches if element.tappable] or matches
    if not matches:
        labels = (
            e.label for e in elements if 0 < len(e.label) <= _MAX_QUOTED_LENGTH and not e.editable
        )
        raise ElementError(
            format_unknown_name("element", text[:_MAX_QUOTED_LENGTH], dict.fromkeys(labels))
        )
    if index is None and len({element.centre for element in matches}) == 1:
        return matches[0]
    if index is None or not 0 <= index < len(matches):
        positions = ", ".join(f"{n} at {element.centre}" for n, element in enumerate(matches[:12]))
        raise ElementError(f"{text!r} matches {positions}", hint="Choose one with its index.")
    return matches[index]

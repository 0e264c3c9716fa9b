"""Detection and removal of secrets and consent arguments (see docs/guides/recording.md)."""

import json
import re
import tomllib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

REDACTED = "[redacted]"
TYPED_TEXT_MASK = "•••"  # replaces typed text
CONSENT_ARGUMENTS = frozenset({"control", "unattended", "allow_commands", "approve"})

Span = tuple[int, int]

_MIN_MASKED_LENGTH = 5  # shorter values, such as the API key "none", occur in ordinary text
_MAX_TYPED_TEXTS = 1000
# Top-level tables and arguments whose entries the user names after things in the game.
_PUBLIC_TABLES = frozenset({"actions", "ends", "keys", "log", "readings", "reflexes", "rewards"})

# These match a name in snake_case.
_SECRET_NAME = re.compile(
    r"passw(or)?d|passphrase|passcode|credential|(token|secret|pgpass|authorization)$"
    r"|(^|_)(pass|pw|pwd|secrets)$"
    r"|(api|access|auth|secret|private|licen[cs]e|product|serial|steam|(^|_)cd)_?keys?$"
)
_SECRET_VARIABLE = re.compile(r"(^|_)(token|secret)_")
_METADATA_NAME = re.compile(
    r"^(no|ask)_|_(file|path|dir|stdin|prompt|required|length|count|limit|level|field)$"
)
_NAME_SUFFIX = re.compile(r"(_(txt|json|cfg|ini|dat|pem))?[\d_]*$")
# Switches, small numbers, and references to a value that is stored elsewhere.
_PUBLIC_VALUE = re.compile(
    r"(?i:true|false|yes|no|on|off|none|null)?|[-\d.]{1,3}|\$\{?[A-Z_]+\}?|\{\w+\}|[\[{]"
)
_CREDENTIAL_VALUE = re.compile(r"(?!(?i:keycode_))(?=.*\d)[\w+/=-]{12,}")

_OPTION = re.compile(r"(--?|[+/])[\w.-]+")
_ASSIGNMENT = re.compile(
    r"""(?<![\w.$-])(?P<prefix>--?|\+)?(?P<name>[A-Za-z_][\w.-]{0,80}+)
    (?=(?:\\?["']\]?)?(?P<separator>
        (?P<tag>(?:</key>\s*<string|(?<=["'])|(?:[ ][\w:]+="[^"]*"){0,8}+)>)
        | \s++value= | [ \t]*+(?:=>|:=|=(?!=)|:)(?:\s++(?=["'])|[ \t]*+)
        | (?P<space>[ \t]++|(?<=["']),\s*+(?=["']))
    ))""",
    re.VERBOSE,
)
_QUOTED = re.compile(r"""\\"(.*?)\\"|"((?:\\.|[^"\\])*+)"|'([^']*+)'""")
_ELEMENT_TEXT = re.compile(r"\s*+(<!\[CDATA\[.*?\]\]>|[^<]*+)(?=\s*</)")
_REST_OF_LINE = re.compile(r"([^\r\n]*)")
_WORD = re.compile(r"((?:\\ |\S)*)")
_POSITIONAL_SECRETS = re.compile(
    r"""://[^\s/:@]*+:([^\s/]+)@ | ://([^\s/:@]{16,}+)@
    | \bBearer[ ]+([\w.~+/=-]{8,})
    | (?<!\S)[-+]login[ ]+[^\s+-]\S*[ ]+([^\s+-]\S*)
    | \binput[ ]+text[ ]+([^\r\n]+)
    | PRIVATE[ ]KEY-----\s*+([\w\s+/=]+)""",
    re.VERBOSE,
)
_SECRET_COMMENT = re.compile(r"(?i)passw|\bpass\b|pwd|token|secret|credential|login|api.?key")


@lru_cache(maxsize=1024)
def _classify_name(name: str) -> str:
    """Return "secret", "key" (a credential or a key binding), or "" for any other name."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", "_", name).lower().strip("_")
    words = _NAME_SUFFIX.sub("", words, count=1)
    if name == "PWD" or _METADATA_NAME.search(words):
        return ""
    if _SECRET_NAME.search(words) or (name.isupper() and _SECRET_VARIABLE.search(words)):
        return "secret"
    return "key" if words.rpartition("_")[2] == "key" else ""


def _is_secret(name: str, value: object) -> bool:
    if not (kind := _classify_name(name[-100:])):
        return False
    if kind == "key":
        return isinstance(value, str) and bool(_CREDENTIAL_VALUE.fullmatch(value))
    if isinstance(value, str | int):
        return not _PUBLIC_VALUE.fullmatch(str(value))
    return isinstance(value, Collection)


def _get_first_word(value: str) -> str:
    return re.split(r"[\s&;,]", value, maxsplit=1)[0].strip("\"'}")


def _find_assigned_span(text: str, match: re.Match[str]) -> Span | None:
    """Return the span of the value that follows a name, if it is a secret."""
    name, start = match["name"], match.end("separator")
    preceding = text[max(match.start() - 80, 0) : match.start()].rpartition("\n")[2]
    starts_line = not preceding.strip() and not (match["prefix"] and match["space"])
    if match["tag"]:
        value = _ELEMENT_TEXT.match(text, start) if not preceding.endswith("/") else None
    elif not (value := _QUOTED.match(text, start)):
        to_line_end = starts_line or name.lower() == "authorization"
        value = (_REST_OF_LINE if to_line_end else _WORD).match(text, start)
    if value is None:
        return None
    content = value[group := value.lastindex or 0].strip()
    if value.re is not _QUOTED:
        content = _get_first_word(content) or content
    if match["space"] and not match["prefix"]:  # `seta rcon_password x`, but not prose or a list
        is_setting = "_" in name or ("passw" in name and (starts_line or "\n" in text))
        if "," in match["space"] or not (
            is_setting or value.re is _QUOTED or re.search(r"\d", content)
        ):
            return None
    return value.span(group) if _is_secret(name, content) else None


def find_secret_spans(text: str) -> Iterator[Span]:
    """Yield the spans of the secrets in a command line, a URL or a configuration file."""
    for match in _POSITIONAL_SECRETS.finditer(text):
        yield match.span(match.lastindex or 0)
    for match in _ASSIGNMENT.finditer(text):
        if _classify_name(match["name"]) and (span := _find_assigned_span(text, match)):
            yield span


def mask_spans(text: str, spans: Iterable[Span], marker: str = REDACTED) -> str:
    """Replace each span with `marker`. Overlapping spans get one marker."""
    parts, position = list[str](), 0
    for start, end in sorted(spans):
        if start >= position:
            parts += text[position:start], marker
        position = max(position, end)
    return "".join(parts) + text[position:]


def mask_values(text: str, secrets: Iterable[str], marker: str = REDACTED) -> str:
    """Replace every occurrence of the known `secrets`, also as `repr` escapes them."""
    spellings = {
        spelling
        for secret in secrets
        if len(secret) >= _MIN_MASKED_LENGTH
        for spelling in (secret, repr(secret)[1:-1], repr(f'"{secret}')[2:-1])
    }
    matches = (match for value in spellings for match in re.finditer(re.escape(value), text))
    return mask_spans(text, (match.span() for match in matches), marker)


def _is_secret_argument(argv: Sequence[Any], index: int) -> bool:
    second_last, last = (
        argv[i] if i >= 0 and isinstance(argv[i], str) else "" for i in (index - 2, index - 1)
    )
    if second_last in ("-login", "+login"):  # Steam's `+login USER PASSWORD`
        return not _OPTION.fullmatch(str(argv[index]))
    if (second_last, last) == ("input", "text"):
        return True
    follows_name = _OPTION.fullmatch(last) or (  # or `+set rcon_password VALUE`
        re.fullmatch(r"\+set\w?|--(set|es)", second_last) and re.fullmatch(r"[\w.-]+", last)
    )
    return bool(follows_name) and _is_secret(last, argv[index])


class _Redactor:
    """Copies plain data without its secrets, which it collects in `secrets`."""

    def __init__(self) -> None:
        self.secrets: set[str] = set()

    def redact_entry(self, name: Any, value: Any, table: str) -> Any:
        """Redact one entry of a mapping that is in the top-level `table`."""
        if table == "reset" and str(name).strip().lower() == "text":  # typed on a phone
            return self.replace_secret(value)
        if isinstance(value, str) and str(name).strip().lower() == "reflex":
            form = re.search(r"fields=(.*)", value, re.IGNORECASE | re.DOTALL)
            if form:
                return value[: form.start(1)] + self.replace_secret(form[1])
        if _is_secret(str(name), value):
            return self.replace_secret(value)
        return self.redact_value(value, table)

    def redact_value(self, value: Any, table: str = "") -> Any:
        if isinstance(value, Mapping):
            return {
                name: item
                if (item_table := table or str(name).strip().lower()) in _PUBLIC_TABLES
                else self.redact_entry(name, item, item_table)
                for name, item in value.items()
            }
        if type(value) in (list, tuple):
            return type(value)(
                self.replace_secret(item)
                if _is_secret_argument(value, index)
                else self.redact_value(item, table)
                for index, item in enumerate(value)
            )
        if isinstance(value, bytes) and table == "reset":  # a file that a task pushes
            self.redact_value(value.decode(errors="replace"))
        if isinstance(value, str) and (spans := list(find_secret_spans(value))):
            for start, end in spans:
                self.secrets |= {value[start:end].strip(), _get_first_word(value[start:end])}
            return mask_spans(value, spans)
        return value

    def replace_secret(self, value: Any) -> str:
        if isinstance(value, Mapping | list | tuple):
            for item in value.values() if isinstance(value, Mapping) else value:
                self.replace_secret(item)
        else:
            self.secrets.add(str(value).strip())
            self.redact_value(value)  # a whole file is secret, and so is each setting in it
        return REDACTED


def redact_data(value: Any) -> Any:
    """Return a copy of arguments or a parsed profile with `REDACTED` in place of each secret."""
    return _Redactor().redact_value(value)


def find_secrets(value: Any) -> set[str]:
    """Return the values that `redact_data` replaces."""
    (redactor := _Redactor()).redact_value(value)
    return redactor.secrets


def remove_consent(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Return `arguments` without `CONSENT_ARGUMENTS`: a stored file cannot give consent."""
    return {name: value for name, value in arguments.items() if name not in CONSENT_ARGUMENTS}


def redact_arguments(
    arguments: Mapping[str, Any], secret_names: Collection[str] = ()
) -> dict[str, Any]:
    """Return `arguments` without consent, and with secrets and all of `secret_names` redacted."""
    redacted = redact_data(remove_consent(arguments))
    return {name: REDACTED if name in secret_names else item for name, item in redacted.items()}


def get_public_arguments(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Like `redact_arguments`, but omit arguments that are secret, so their defaults apply."""
    redacted = redact_arguments(arguments).items()
    return {name: item for name, item in redacted if not (type(item) is str and item == REDACTED)}


def _format_toml_value(value: Any) -> str:
    if isinstance(value, dict):
        return f"{{ {', '.join(map(_format_toml_pair, value.items()))} }}"
    if isinstance(value, list):
        return f"[{', '.join(map(_format_toml_value, value))}]"
    if isinstance(value, str | bool):
        return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
    return str(value)


def _format_toml_key(key: str) -> str:
    return key if re.fullmatch(r"[\w-]+", key, re.ASCII) else _format_toml_value(key)


def _format_toml_pair(pair: tuple[str, Any]) -> str:
    return f"{_format_toml_key(pair[0])} = {_format_toml_value(pair[1])}"


def format_toml(document: Mapping[str, Any]) -> str:
    """Serialize parsed TOML, keeping the order of each table's keys.

    TOML libraries move subtables behind other values, which would change the actions' indices.
    """
    lines = [_format_toml_pair(pair) for pair in document.items() if type(pair[1]) is not dict]
    for name, table in document.items():
        if type(table) is dict:
            lines += f"[{_format_toml_key(name)}]", *map(_format_toml_pair, table.items())
    return "".join(f"{line}\n" for line in lines)


def redact_profile(text: str, parse: Callable[[str], dict[str, Any]] = tomllib.loads) -> str:
    """Return a profile or task file that may be stored. Without secrets, that is `text` itself.

    TOML is written again from its redacted tables, which drops all comments. A file with secrets
    in another format is replaced as a whole.
    """
    tables = (redactor := _Redactor()).redact_value(parse(text))
    comments = "\n".join(line.partition("#")[2] for line in text.splitlines())
    has_secret_comment = _SECRET_COMMENT.search(comments) or any(find_secret_spans(comments))
    if not (redactor.secrets or has_secret_comment):
        return text
    if parse is tomllib.loads:
        return format_toml(tables)
    return REDACTED if redactor.secrets else re.sub(r"(?m)(^|\s)#[^\"\n]*$", "", text)


def _normalize_text(text: str) -> str:
    return "".join(text.casefold().split())


class TypedTextRedactor:
    """Masks the most recently typed texts, up to `_MAX_TYPED_TEXTS`."""

    def __init__(self) -> None:
        self._patterns: dict[str, re.Pattern[str]] = {}

    def add_text(self, text: str) -> None:
        """Mask `text` from now on, in any case and spacing, but not inside a longer word."""
        if not (key := _normalize_text(text)):
            return
        spaced_pattern = r"\s*".join(map(re.escape, "".join(text.split())))
        before, after = (edge.isascii() and edge.isalnum() for edge in (key[0], key[-1]))
        pattern = f"{before * '(?<![a-z0-9])'}(?=({spaced_pattern}){after * '(?![a-z0-9])'})"
        older = [item for item in self._patterns.items() if item[0] != key][1 - _MAX_TYPED_TEXTS :]
        self._patterns = dict([*older, (key, re.compile(pattern, re.IGNORECASE))])

    def redact_text(self, text: str) -> str:
        """Replace each occurrence of a typed text with the mask. Occurrences may overlap."""
        if not (self._patterns and text):
            return text
        normalized = _normalize_text(text)
        present = (pattern for key, pattern in self._patterns.items() if key in normalized)
        spans = (match.span(1) for pattern in present for match in pattern.finditer(text))
        return mask_spans(text, spans, TYPED_TEXT_MASK)

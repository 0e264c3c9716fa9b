"""The manual's examples. test_docs.py runs those fenced as `python` or `sh`.

An example that needs a desktop, a phone or a server is fenced as `py` or `console`. Its target's
tests load it with `find_example(page, substring)` and run it against a fake. test_docs.py checks
that each has such a call, so write the arguments as literals.
"""

import re
import shlex
import sys

from tests.support.paths import ROOT


def find_code_blocks(page):
    """Return the language and text of each fenced block of a page."""
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.M | re.S)


def find_example(page, substring):
    """Return the text of the one block of docs/`page` that contains `substring`."""
    (text,) = [
        text for _, text in find_code_blocks(next(ROOT.glob(f"docs/*/{page}"))) if substring in text
    ]
    return text


def parse_commands(text):
    """Return a block's `playgym` lines as argument lists for `subprocess`."""
    lines = re.findall(r"^(?:\$ )?(playgym .*)", text.replace("\\\n", ""), re.M)
    return [[sys.executable, "-m", *shlex.split(line, comments=True)] for line in lines]

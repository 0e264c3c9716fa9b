import ast
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from tests.support.doc_examples import ROOT, find_code_blocks, find_example, parse_commands

PAGES = [*sorted(ROOT.glob("README*.md")), *sorted(ROOT.glob("docs/**/*.md"))]
INSTALL_COMMAND = re.compile(r"(\$ )?(sudo apt-get|pip|python3? -m venv|scripts/test)\b")


def generate_commands(page):
    """Yield the page's example commands. Save each TOML block that starts with `# NAME.toml`."""
    for language, text in find_code_blocks(page):
        if language == "python":
            yield [sys.executable, "-c", text]
        elif language == "toml" and (name := re.match(r"# (\S+\.toml)\n", text)):
            Path(name[1]).write_text(text)
        elif language == "sh":
            yield from parse_commands(text)


def list_runnable_examples(page):
    return [
        re.sub(r"\s*#.*", "", text)
        for language, text in find_code_blocks(page)
        if language in ("python", "sh")
    ]


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if list_runnable_examples(page) and "zh" not in page.name],
    ids=lambda page: page.name,
)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for command in generate_commands(page):
        process = subprocess.run(command, capture_output=True, text=True)
        assert process.returncode == 0, f"{command}\n{process.stderr}"


def test_chinese_and_english_readmes_have_same_examples():
    assert list_runnable_examples(ROOT / "README.zh.md") == list_runnable_examples(
        ROOT / "README.md"
    )


def find_examples_used_by_tests():
    for file in [*ROOT.glob("tests/**/*.py"), *ROOT.glob("benchmarks/**/*.py")]:
        for node in ast.walk(ast.parse(file.read_text())):
            match node:
                case ast.Call(
                    ast.Name("find_example"), [ast.Constant(page), ast.Constant(substring)]
                ):
                    yield find_example(page, substring)


def test_every_example_is_tested():
    tested, untested = set(find_examples_used_by_tests()), []
    for page in PAGES:
        for language, text in find_code_blocks(page):
            lines = [line for line in text.splitlines() if not INSTALL_COMMAND.match(line)]
            if language == "toml":
                assert tomllib.loads(text)
            elif lines and language not in ("python", "sh", "text") and text not in tested:
                untested.append(f"{page.name}: {lines[0]}")
    assert not untested


def test_relative_links_resolve():
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name}: {path}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
                assert anchor in [
                    re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings
                ]

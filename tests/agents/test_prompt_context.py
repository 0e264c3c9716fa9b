import pytest

from playgym.agents import make_env
from playgym.agents.prompt_context import SYSTEM_INSTRUCTIONS, load_playbook
from playgym.wrappers import GoalWrapper
from tests.support.probe_helpers import write_probe_profile


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("separator", ["--- ", "---\t", "  ---", "------", "- - -", "---\xa0"])
def test_compact_playbook_ends_at_separator(tmp_path, separator, newline):
    profile = write_probe_profile(tmp_path)
    short_form = "Short --- form.\n| a |\n|---|"
    text = f"{short_form}\n{separator}\nDetails.\n"
    profile.with_suffix(".md").write_text(text, "utf-8-sig", newline=newline)
    with GoalWrapper(make_env(str(profile))) as env:
        assert load_playbook(env, compact=True) == f"{SYSTEM_INSTRUCTIONS}\n{short_form}"
        assert load_playbook(env) == f"{SYSTEM_INSTRUCTIONS}\n{short_form}\nDetails."

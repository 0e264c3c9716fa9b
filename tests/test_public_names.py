import pydoc
from importlib import import_module
from types import ModuleType

import pytest

PACKAGES = """
    agents agents.evaluation agents.llm agents.mcp agents.training agents.watch
    envs envs.android envs.arena envs.arena.game envs.icey envs.minecraft envs.minecraft.blueprints
    envs.profile envs.window policies policies.android policies.icey policies.minecraft
    policies.trained replays safety vision wrappers
"""


@pytest.mark.parametrize("name", ["playgym", *(f"playgym.{name}" for name in PACKAGES.split())])
def test_dir_and_help_show_every_public_name(name):
    package = import_module(name)
    assert package.__all__ and set(package.__all__) <= set(dir(package))
    help_text = pydoc.render_doc(package, renderer=pydoc.plaintext)
    for public_name in package.__all__:
        is_module = isinstance(getattr(package, public_name), ModuleType)
        assert (f"\n    {public_name}" if is_module else public_name) in help_text
    assert not hasattr(package, "undefined_name")

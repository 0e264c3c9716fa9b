"""Public names of a package that are imported on first access (PEP 562)."""

import sys
from collections.abc import Mapping
from importlib import import_module
from typing import Any


def export_lazily(package_name: str, module_by_name: Mapping[str, str] | None = None) -> None:
    """Give a package a `__getattr__` and a `__dir__` that cover every name in its `__all__`.

    Args:
        package_name: The package's `__name__`.
        module_by_name: The submodule that defines each name. Any other name is a submodule.
    """
    namespace = vars(sys.modules[package_name])

    def import_attribute(name: str) -> Any:
        if name not in namespace["__all__"]:
            raise AttributeError(f"module {package_name!r} has no attribute {name!r}")
        if module_by_name and name in module_by_name:
            return getattr(import_module(f"{package_name}.{module_by_name[name]}"), name)
        return import_module(f"{package_name}.{name}")

    namespace["__getattr__"] = import_attribute
    namespace["__dir__"] = lambda: list({*namespace, *namespace["__all__"]})

"""Registering with another library if and when the user imports it, since importing it ourselves would be slow."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType


def import_with(package: str, module: str) -> None:
    """Import a module as soon as a package has been imported, which may be now."""
    if sys.modules.get(package) is not None:
        import_module(module)
    else:
        sys.meta_path.insert(0, _Follower(package, module))


@dataclass(frozen=True)
class _Follower:
    """Finds one package as Python would, and has its loader go on to import the module."""

    package: str
    module: str

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target) if name == self.package else None
        if spec is None or spec.loader is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_follow(loaded: ModuleType) -> None:
            execute(loaded)
            if loaded.__name__ == self.package:  # The loader of an archive serves all its modules.
                import_module(self.module)

        spec.loader.exec_module = execute_and_follow  # type: ignore[assignment, method-assign]
        return spec

"""An extension for Griffe, which reads the API reference's docstrings from the source."""

from typing import Any

import griffe


class InspectKernels(griffe.Extension):
    """Import `fusedmlp.kernels`, whose activations and their docstrings exist only once it has run."""

    def on_package(self, *, pkg: griffe.Module, loader: griffe.GriffeLoader, **_: Any) -> None:
        """Replace the module that was read from the source."""
        pkg["kernels"] = griffe.inspect("kernels", parent=pkg, docstring_parser=loader.docstring_parser)

"""Pictures of a model: its loss curves, a diagram, its first layer's weights as images, and its explanations.

Each function draws on the `Axes` that it is given, or on a new figure, and returns it. Matplotlib is loaded by the
first call. Labels are drawn as they are written, never as mathematics.
"""

from fusedmlp.plots._curves import loss_curves
from fusedmlp.plots._diagram import diagram
from fusedmlp.plots._explanations import contributions, importances
from fusedmlp.plots._images import weight_images

__all__ = ["contributions", "diagram", "importances", "loss_curves", "weight_images"]

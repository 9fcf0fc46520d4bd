"""The loss of each epoch."""

from __future__ import annotations

import math
import weakref
from typing import TYPE_CHECKING, Any

import numpy as np

from fusedmlp._errors import ArgumentError
from fusedmlp._training.history import History
from fusedmlp._utils import checks
from fusedmlp._utils.typing import Array
from fusedmlp.plots._drawing import PLAIN, axes_for

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from fusedmlp._estimators import MLPClassifier, MLPRegressor

_our_curves: weakref.WeakSet[object] = weakref.WeakSet()  # Others on the same Axes may want their mathematics.


def loss_curves(fit: History | MLPClassifier | MLPRegressor, ax: Axes | None = None, *, label: object = None) -> Axes:
    """Draw the training and validation loss of each epoch, counted from 1, and mark the best.

    Parameters
    ----------
    fit : History, MLPClassifier or MLPRegressor
        What `Trainer.fit` returned, or a fitted estimator. The best epoch of an estimator with validation rows
        is the one with the highest score in its last call.
    ax : matplotlib.axes.Axes, optional
    label : str, optional
        Names this fit in the legend, to tell it from others on the same `Axes`.

    Returns
    -------
    matplotlib.axes.Axes
        With a logarithmic scale if the losses are positive and span more than a factor of 10.
    """
    training, validation, best, merit = _curves(fit)
    ax = axes_for(ax, 6.4, 4)
    from matplotlib.ticker import MaxNLocator

    suffix, epochs = "" if label is None else f" ({label})", np.arange(1, len(training) + 1)
    style: dict[str, Any] = {"marker": "." if len(training) == 1 else None}
    (watched,) = ax.plot(epochs, training, label=f"training{suffix}", **style)
    _our_curves.add(watched)
    if np.isfinite(validation).any():
        if label is not None:  # one colour for each fit
            style |= {"color": watched.get_color(), "linestyle": "--"}
        (watched,) = ax.plot(epochs, validation, label=f"validation{suffix}", **style)
        _our_curves.add(watched)
    height = np.asarray(watched.get_ydata())[best]
    mark: dict[str, Any] = {"color": watched.get_color(), "markeredgecolor": "black", "markersize": 7, "zorder": 3}
    ax.plot(best + 1, height, "o", label=f"{merit}: epoch {best + 1}", **mark)

    _choose_loss_scale(ax)
    ax.set(xlabel="epoch", ylabel="loss")
    ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    ax.grid(alpha=0.25)
    handles, names = ax.get_legend_handles_labels()
    for handle, text in zip(handles, ax.legend(handles, names).get_texts(), strict=True):
        if handle in _our_curves:
            text.set(**PLAIN)
    return ax


def _curves(fit: Any) -> tuple[Array, Array, int, str]:
    """Return the training and validation losses, with NaN where there is none to draw, and the best epoch and why."""
    last_call = 0
    if isinstance(fit, History):
        losses, held_out, best = fit.loss, fit.validation_loss, fit.best_epoch
    elif hasattr(fit, "to_network"):
        from sklearn.utils.validation import check_is_fitted

        check_is_fitted(fit)
        losses, held_out = fit.loss_curve_, fit.validation_loss_curve_ or []
        last_call = fit.n_iter_ if held_out and fit.best_validation_score_ is not None else 0
        if len(held_out) != len(losses):  # Some calls had no validation rows, and only the last one's place is known.
            held_out = held_out[len(held_out) - last_call :]
        merits = fit.validation_scores_[-last_call:] if last_call else np.negative(losses)
        best = len(losses) - len(merits) + int(np.argmax(np.fmax(merits, -np.inf))) if losses else 0
    else:
        checks.refuse("fit", fit, "the History that Trainer.fit returns, or a fitted MLPClassifier or MLPRegressor")
    if not losses:
        raise ArgumentError("There is no loss to draw, since no epoch was recorded. Train first.")
    curves = np.array([losses, [math.nan] * (len(losses) - len(held_out)) + held_out], float)
    curves[np.isinf(curves)] = math.nan
    return curves[0], curves[1], best, "best score" if last_call else "lowest loss"


def _choose_loss_scale(ax: Axes) -> None:
    from matplotlib.ticker import LogLocator, NullLocator

    lowest, highest = ax.dataLim.intervaly
    if highest > 10 * lowest > 0:
        ax.set_yscale("log")
        ax.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if highest < 1000 * lowest else (1,)))
        ax.yaxis.set_major_formatter("{x:g}")
        ax.yaxis.set_minor_locator(NullLocator())
    elif lowest <= 0 and ax.get_yscale() == "log":  # as an earlier fit may have left it
        ax.set_yscale("linear")

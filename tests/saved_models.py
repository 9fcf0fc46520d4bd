"""The models in tests/saved beyond one of each kind: every kind of column, and every state of an MLP's scaling.

The functions and classes here are a user's own, so the pickles in tests/saved name them. Never change the data.
"""

import fusedmlp as fm
import numpy as np
import pandas as pd
from scipy import sparse

ROWS = 48
_RANDOM = np.random.RandomState(0)  # whose stream NumPy keeps the same in every version
UNIT = _RANDOM.normal(size=(ROWS, 4))
RAW = UNIT * [1, 1000, 0.001, 0] + [0, 50_000, 0, 7]
TARGET = 300 + 40 * UNIT[:, 0] - 25 * UNIT[:, 1]
LABELS = np.array(["low", "mid", "high"])[np.digitize(TARGET, [280, 320])]


def own_rate(epoch):
    return 0.05 / (1 + epoch)


def own_loss(raw, y):
    return (raw**2).sum(axis=1), 2 * raw


def own_callback(model, history):
    return False


class OwnRegressor(fm.MLPRegressor):
    def __init__(self, width=3):
        super().__init__(hidden_layer_sizes=(width,), max_iter=2, random_state=0, callbacks=[own_callback])
        self.width = width
        self._note = "mine"


class OwnNetwork(fm.Network):
    pass


def mixed_table(new=False):
    """Return every kind of column. The new rows also have values that training lacked."""
    i, u = np.arange(ROWS), UNIT + 0.37 * new
    moments = pd.Timestamp("2021-03-01") + pd.to_timedelta(i * 1931 + 977 * new, "min") * 11
    table = pd.DataFrame(
        {
            "number": u[:, 0],
            "missing": np.where(i % 7 == 0, np.nan, u[:, 1]),
            "two values": i % 2 * 5,
            "boolean": u[:, 2] > 0,
            "boolean as text": np.where(u[:, 3] > 0, "True", "False"),
            "price": [f"${4000 + 900 * value:,.2f}" for value in u[:, 0]],
            "share": [f"{50 + 9 * value:.1f}%".replace(".", ",") for value in u[:, 1]],
            "lenient": ["ask" if row == 5 else f"{value:.2f}" for row, value in enumerate(u[:, 2])],
            "moment": moments,
            "aware": moments.tz_localize("UTC").tz_convert("Asia/Tokyo"),
            "iso": moments.strftime("%Y-%m-%dT%H:%M:%S+02:00"),
            "day first": moments.strftime("%d.%m.%Y"),
            "month first": moments.strftime("%m/%d/%Y %H:%M"),
            "month name": moments.strftime("%d %b %Y"),
            "duration": pd.to_timedelta(np.round(5000 + 900 * u[:, 3]), "s"),
            "time of day": moments.strftime("%H:%M:%S"),
            "few": np.array(["red", "grün", None], object)[i % 3],
            "many": [f"shop {row % 12}" for row in i],
            "categorical": pd.Categorical(np.array([10, 20, 30])[i % 3]),
            "forced": i % 4 + 100,
            "weight": [f"{row % 3} kg" for row in i],
            "code": [f"{row % 5:03}" for row in i],
            "identifier": [f"user-{row}x" for row in i],
            "constant": 1,
            "empty": np.nan,
        }
    )
    if new:
        table.loc[0, ["few", "many", "lenient", "weight"]] = "other"
        table.loc[1, ["number", "price", "moment", "day first", "duration", "many"]] = None
        table.loc[2, ["number", "forced"]] = 10**6
    return table


def _tabular(kind, X, y, **parameters):
    return kind(effort="fast", random_state=0, **parameters).fit(X, y)


def _mlp(kind=fm.MLPRegressor, **parameters):
    return kind(hidden_layer_sizes=(3,), dtype="float64", max_iter=3, random_state=0, **parameters)


def _stream(X, y, piece):
    model = _mlp()
    for first in range(0, len(X), piece):
        model.partial_fit(X[first : first + piece], y[first : first + piece])
    return model


def _from_sklearn():
    from sklearn.neural_network import MLPClassifier

    return fm.from_sklearn(MLPClassifier((3,), max_iter=3, random_state=0).fit(UNIT, LABELS), dtype="float64")


def _mixed(kind, y):
    return _tabular(kind, mixed_table(), y, categorical_features={"forced": True, "lenient": False})


_FRAME = pd.DataFrame(RAW, columns=list("abcd"))
_SPARSE = sparse.csr_array(np.where(UNIT > 0, RAW, 0))
_GROWING = RAW * 1.3 ** np.arange(ROWS)[:, np.newaxis]

# For each name: how to make the model, and the rows to predict.
MODELS = {
    "mlp_unscaled": (lambda: _mlp(standardize=False).fit(UNIT, TARGET), UNIT),
    "mlp_left_as_it_was": (lambda: _mlp(solver="lbfgs").fit(UNIT, UNIT[:, :2]), UNIT),
    "mlp_every_column": (lambda: _mlp(fm.MLPClassifier, standardize=True).fit(_FRAME, TARGET > 300), _FRAME),
    "mlp_sparse": (lambda: _mlp(fm.MLPClassifier).fit(_SPARSE, sparse.csr_array(UNIT > 0)), _SPARSE),
    "mlp_poisson": (lambda: _mlp(loss="poisson", early_stopping=True).fit(RAW, TARGET.round()), RAW),
    "mlp_young_stream": (lambda: _stream(RAW[:3], TARGET[:3], 1), RAW),
    "mlp_outgrown_stream": (lambda: _stream(_GROWING, TARGET, 4), _GROWING),
    "mlp_reseeded": (lambda: _mlp(solver="sgd").fit(RAW, TARGET).set_params(random_state=1), RAW),
    "mlp_from_sklearn": (_from_sklearn, UNIT),
    "tabular_mixed_classifier": (lambda: _mixed(fm.TabularClassifier, LABELS), mixed_table(new=True)),
    "tabular_mixed_regressor": (lambda: _mixed(fm.TabularRegressor, TARGET), mixed_table(new=True)),
    "tabular_array": (lambda: _tabular(fm.TabularClassifier, RAW, TARGET > 300, class_weight="balanced"), RAW),
}


def answers(model, X):
    """Return the numbers that a model must give again, for the first rows of X."""
    X = X[:6]
    results = {"prediction": getattr(model, "predict_proba", model.predict)(X)}
    if hasattr(model, "predict_interval"):
        results["interval"] = model.predict_interval(X, 0.5)
    results |= {name: getattr(model, name) for name in ("oof_score_", "loss_curve_") if hasattr(model, name)}
    return {name: np.asarray(value) for name, value in results.items()}


def settings():
    """Return the small things that users pickle, which are equal if they print the same."""
    from sklearn.model_selection import KFold

    return [
        fm.History([0.5, 0.25], [0.75, 0.5], [0.125, 0.25], 1, "patience"),
        fm.Pullback((np.ones((2, 1)),), (np.zeros(1),), None),
        fm.Gradients((np.ones((2, 1)),), (np.zeros(1),), np.ones((1, 2)), 0.5),
        fm.SGD(fm.schedules.Step(0.1, every=2, factor=0.5), momentum=0.9, nesterov=True),
        fm.SGD(fm.schedules.Exponential(0.1, final=0.01, epochs=5)),
        fm.Adam(fm.schedules.Cosine(0.1, epochs=5, warmup=1), weight_decay=0.1),
        fm.losses.CrossEntropy(),
        fm.losses.SquaredError(),
        fm.losses.AbsoluteError(),
        fm.losses.Huber(0.5),
        fm.losses.Quantile([0.1, 0.9]),
        fm.losses.Poisson(),
        fm.losses.Perceptron(),
        fm.Checkpoint("/model.safetensors", every=2),
        fm.ArgumentError("a"),
        fm.DivergenceError("b"),
        fm.DeviceError("c"),
        fm.DeviceMemoryError("d"),
        fm.MLPClassifier((5, 4), dtype=np.float64),
        fm.MLPRegressor(fm.losses.Huber(2)),
        fm.TabularClassifier(class_weight="balanced"),
        fm.TabularRegressor(effort="best", cv=KFold(3)),
    ]


def with_own_code():
    """Return what only a pickle can hold: a user's functions and subclasses, shared objects, and pipelines."""
    from sklearn.model_selection import KFold
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    net = OwnNetwork([4, 3, 1], output="identity", dtype="float64", seed=0)
    net.note = "mine"
    trainer = fm.Trainer(net, loss=own_loss, optimizer=fm.SGD(own_rate, momentum=0.5), seed=0)
    trainer.fit(UNIT, TARGET, epochs=2)
    tabular = fm.TabularRegressor(effort="fast", cv=KFold(2), random_state=0)
    return {
        "net": net,
        "trainer": trainer,
        "subclass": OwnRegressor().fit(UNIT, TARGET),
        "mlp_pipeline": make_pipeline(StandardScaler(), _mlp(fm.MLPClassifier)).fit(UNIT, LABELS),
        "tabular_pipeline": make_pipeline(StandardScaler(), tabular).fit(UNIT, TARGET),
    }

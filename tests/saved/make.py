"""Write the model files and pickles of the current format version, with what they predict.

Run from the repository's root: PYTHONPATH=tests python tests/saved/make.py

It writes only the models that have no file yet.

Once a version is released its files are a promise. Never replace them: raise `FORMAT_VERSION` first.
"""

import json
import pickle
import warnings

import fusedmlp as fm
import joblib
import numpy as np
import saved_models
from fusedmlp._file.upgrade import FORMAT_VERSION
from fusedmlp._tabular.efforts import EFFORTS, Effort, series_of
from fusedmlp._tabular.recipe import Recipe
from fusedmlp.layers import Activation, Dense, Embedding, LayerNorm, Periodic, Residual, Scale
from model_files import SAVED, data_for, predictions, train_on
from sklearn.exceptions import ConvergenceWarning


def network(path):
    fm.save(fm.Network([4, 3, 3, 2], activation=["gelu", "tanh"], seed=0), path)


def layers(path):
    block = Residual([LayerNorm(1e-3), Residual([Dense(3, "mish")]), Activation("tanh"), Dense(3)])
    stack = [Periodic(1, 2, 2), Embedding(3, 2), Scale(), Dense(3), block, Dense(2)]
    model = fm.Trainer(fm.Network.from_layers(4, stack, dtype="float64", seed=0), batch_size=16, seed=0)
    model.fit(*data_for(model), epochs=3)
    fm.save(model, path)


def trainer(path):
    net = fm.Network([4, 3, 1], output="identity", dtype="float64", seed=0)
    optimizer = fm.Adam(fm.schedules.Cosine(0.05, epochs=9, warmup=1), weight_decay=0.1)
    model = fm.Trainer(net, loss=fm.losses.Huber(0.5), optimizer=optimizer, batch_size=16, dropout=0.1, seed=2**63)
    model.fit(*data_for(model), epochs=3, callbacks=[fm.Checkpoint(path)])


def classifier(path):
    model = fm.MLPClassifier((3,), dtype="float64", batch_size=16, max_iter=3, learning_rate_init=0.05)
    model.set_params(early_stopping=True, validation_fraction=0.25, class_weight={"Stufe ↗": 2.0})
    model.set_params(random_state=np.random.RandomState(0), callbacks=[fm.Checkpoint(path)]).fit(*data_for(model))


def regressor(path):
    model = fm.MLPRegressor(fm.losses.Quantile([0.1, 0.9]), (3,), solver="sgd", dtype="float64", random_state=0)
    model.set_params(batch_size=16, max_iter=3, learning_rate_init=0.05, n_iter_no_change=np.inf).fit(*data_for(model))
    model.coefs_ = [0.9 * weights for weights in model.coefs_]
    fm.save(model, path)


def tabular_classifier(path, kind=fm.TabularClassifier):
    model = kind(effort="fast", categorical_features={"wait": False}, random_state=0)
    fm.save(model.fit(*data_for(model)), path)


def tabular_regressor(path):
    tabular_classifier(path, fm.TabularRegressor)


def path_of(name, suffix):
    return SAVED / f"{name}-{FORMAT_VERSION}.{suffix}"


def write_json(name, expected):
    path_of(name, "json").write_text(json.dumps(expected, default=np.ndarray.tolist) + "\n")


warnings.simplefilter("ignore", ConvergenceWarning)
recipes = Recipe((3,), "silu", 0.1, 0.1), Recipe((2, 2), "relu", 0.3, 0)  # tiny, to keep the files small
EFFORTS["fast"] = Effort(tuple(series_of(recipe, 30) for recipe in recipes), 0.01, 2)

for make in (network, layers, trainer, classifier, regressor, tabular_classifier, tabular_regressor):
    name = make.__name__
    if path_of(name, "json").exists():
        continue
    make(path_of(name, "safetensors"))
    model = fm.load(path_of(name, "safetensors"))
    path_of(name, "pickle").write_bytes(pickle.dumps(model))
    write_json(name, {"loaded": predictions(model), "trained_on": predictions(train_on(model))})

for name, (make, X) in saved_models.MODELS.items():
    if path_of(name, "json").exists():
        continue
    model = make()
    fm.save(model, path_of(name, "safetensors"))
    path_of(name, "pickle").write_bytes(pickle.dumps(model))
    write_json(name, saved_models.answers(model, X))

if not path_of("others", "json").exists():
    models = saved_models.with_own_code()
    others = {"settings": saved_models.settings(), "models": models}
    path_of("others", "pickle").write_bytes(pickle.dumps(others))
    joblib.dump(others, path_of("others", "joblib"))
    predictors = {name: model for name, model in models.items() if name != "trainer"}
    write_json("others", {name: saved_models.answers(model, saved_models.UNIT) for name, model in predictors.items()})

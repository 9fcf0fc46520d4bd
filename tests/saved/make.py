"""Add the files of the current format that are missing. A file that is here is a promise: never write it again.

Run from the repository's root: PYTHONPATH=tests python tests/saved/make.py
"""

import json

import fusedmlp as fm
import numpy as np
from fusedmlp._file import FORMAT_VERSION
from fusedmlp._tabular.efforts import EFFORTS, Effort, rungs
from fusedmlp._tabular.recipe import Recipe
from model_files import SAVED, data_for, predictions, train_on


def network(path):
    fm.save(fm.Network([4, 3, 3, 2], activation=["gelu", "tanh"], seed=0), path)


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
    recipes = Recipe((3,), "silu", 0.1, 0.1), Recipe((2, 2), "relu", 0.3, 0)
    EFFORTS["fast"] = Effort(tuple(rungs(recipe, 30) for recipe in recipes), 0.01, 2)
    model = kind(effort="fast", categorical_features={"wait": False}, random_state=0)
    fm.save(model.fit(*data_for(model)), path)


def tabular_regressor(path):
    tabular_classifier(path, fm.TabularRegressor)


for make in (network, trainer, classifier, regressor, tabular_classifier, tabular_regressor):
    path = SAVED / f"{make.__name__}-{FORMAT_VERSION}.safetensors"
    if not path.exists():
        make(path)
        model = fm.load(path)
        expected = {"loaded": predictions(model).tolist(), "trained_on": predictions(train_on(model)).tolist()}
        path.with_suffix(".json").write_text(json.dumps(expected) + "\n")

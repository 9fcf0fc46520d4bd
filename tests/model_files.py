"""The model file as docs/file-format.md defines it, read and written without the library's own code."""

import hashlib
import json
from pathlib import Path

import fusedmlp as fm
import numpy as np
import pandas as pd
from safetensors import safe_open
from safetensors.numpy import save_file

SAVED = Path(__file__).parent / "saved"


def read(path):
    with safe_open(path, "numpy") as file:
        document, tensors = json.loads(file.metadata()["fusedmlp"]), file.get_tensors()
    del tensors["fusedmlp:sha256"]
    return document, tensors


def write(path, document, tensors):
    """Write any content under a checksum that matches."""
    text = document if isinstance(document, str) else json.dumps(document)
    hashed = text.encode() + b"\n"
    for name in sorted(tensors):
        tensor = tensors[name]
        hashed += f"{name} {tensor.dtype} {','.join(map(str, tensor.shape))}\n".encode() + tensor.tobytes()
    checksum = np.frombuffer(hashlib.sha256(hashed).digest(), np.uint8)
    contiguous = {name: np.array(tensor, order="C") for name, tensor in tensors.items()}
    save_file(contiguous | {"fusedmlp:sha256": checksum}, path, {"fusedmlp": text})
    return path


def reloaded(model, folder, **arguments):
    fm.save(model, folder / "model.safetensors")
    return fm.load(folder / "model.safetensors", **arguments)


def data_for(model):
    """The rows on which the files in tests/saved were trained."""
    X, y = fm.datasets.make_stairs(40)
    if isinstance(model, fm.Network | fm.Trainer):
        has_codes = getattr(model, "net", model).architecture.embedding
        return np.c_[X[:, :3] / 127.5 - 1, X[:, 3] // 86] if has_codes else X / 127.5 - 1, y
    if is_tabular(model):
        return _every_kind_of_column(X), np.where(y, "ja", "nein") if hasattr(model, "predict_proba") else X[:, :2]
    if hasattr(model, "predict_proba"):
        return X, np.where(y, "Stufe ↗", np.where(X[:, 0] > 127, "dunkel", "hell"))
    return X, 1000 + 3 * X[:, 0] - X[:, 3]


def is_tabular(model):
    return hasattr(model, "effort")


def _every_kind_of_column(X):
    return pd.DataFrame(
        {
            "share": [f"{value:.1f}%".replace(".", ",") for value in X[:, 0]],
            "size": np.where(X[:, 1] > 200, np.nan, X[:, 1]),
            "day": [f"{28 - i % 28}/{1 + i % 3}/2024" for i in range(len(X))],
            "wait": [f"{int(value)}:00" for value in X[:, 2]],
            "Tönung": np.where(X[:, 3] > 127, "hell", "dunkel"),
            "shop": [f"Shop {i % 12}" for i in range(len(X))],
            "constant": 1,
        }
    )


def predictions(model):
    predictor = getattr(model, "net", model)
    return getattr(predictor, "predict_proba", predictor.predict)(data_for(model)[0][:3])


def train_on(model):
    X, y = data_for(model)
    if isinstance(model, fm.Trainer):
        model.fit(X, y, epochs=2)
    elif not isinstance(model, fm.Network) and not is_tabular(model):
        model.set_params(warm_start=True, max_iter=2, callbacks=None).fit(X, y)
    return model

"""What earlier versions saved still opens, and means what it did."""

import json
import pickle
import re

import fusedmlp as fm
import numpy as np
import pytest
from fusedmlp import _file
from model_files import SAVED, data_for, is_tabular, predictions, read, reloaded, train_on
from problems import few_epochs
from support import assert_close

MANUAL = (SAVED.parents[1] / "docs/file-format.md").read_text()
FILES = sorted(SAVED.glob("*.safetensors"))
CURRENT = [path for path in FILES if read(path)[0]["format_version"] == _file.FORMAT_VERSION]


@few_epochs
@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_a_file_predicts_and_trains_on_under_every_build(path, build):
    expected, model = json.loads(path.with_suffix(".json").read_text()), fm.load(path)
    dtype = np.float32 if is_tabular(model) else predictions(model).dtype
    assert_close(predictions(model), expected["loaded"], dtype)
    assert_close(predictions(train_on(model)), expected["trained_on"], dtype, 1024)


@few_epochs
@pytest.mark.parametrize("name", ["classifier-1", "regressor-1"])
def test_a_saved_estimator_knows_its_data_again(name):
    model = fm.load(SAVED / f"{name}.safetensors")
    stored = model._state.checksums
    assert stored is not None
    assert train_on(model)._state.checksums == stored


def test_every_kind_has_a_file():
    assert {read(path)[0]["kind"] for path in CURRENT} == set(_file._KINDS)


@pytest.mark.parametrize("path", CURRENT, ids=lambda path: path.stem)
def test_saving_again_gives_the_same_content_under_every_build(path, build, tmp_path):
    reloaded(fm.load(path), tmp_path)
    (old, old_tensors), (new, new_tensors) = read(path), read(tmp_path / "model.safetensors")
    assert new["model"] == old["model"], "A change to the fields needs a new format version."
    np.testing.assert_equal(new_tensors, old_tensors)


@pytest.mark.parametrize("path", CURRENT, ids=lambda path: path.stem)
def test_the_manual_names_every_field(path):
    def keys(node):
        if isinstance(node, dict):
            yield from node
            node = [value for key, value in node.items() if key != "parameters"]
        for item in node if isinstance(node, list) else ():
            yield from keys(item)

    assert set(keys(read(path)[0])) - set(re.findall(r"\$?\w+", MANUAL)) == set()


@pytest.mark.skipif(np.__version__ == "1.26.0", reason="this NumPy cannot read the arrays that NumPy 2 pickles")
def test_a_trainer_pickled_by_the_first_release():
    trainer = pickle.loads((SAVED / "trainer.pickle").read_bytes())
    assert_close(predictions(trainer)[:, 0], [0.7290356317313963, 0.5009797968136956, 0.475252937022558], "float64")
    trainer.fit(*data_for(trainer), epochs=2)
    assert_close(predictions(trainer)[:, 0], [0.7595454225081579, 0.49206065592052445, 0.4704269950317008], "float64")

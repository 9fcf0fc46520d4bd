"""What earlier versions saved or pickled still opens, and means what it did."""

import json
import pickle
import re

import fusedmlp as fm
import joblib
import numpy as np
import pytest
import saved_models
from fusedmlp._file.kinds import KINDS
from fusedmlp._file.upgrade import FORMAT_VERSION
from model_files import SAVED, data_for, is_tabular, predictions, read, reloaded, train_on
from problems import few_epochs
from support import assert_close, posix, run_python

MANUAL = (SAVED.parents[1] / "docs/file-format.md").read_text(encoding="utf-8")
FILES = sorted(SAVED.glob("*.safetensors"))
CURRENT = [path for path in FILES if read(path)[0]["format_version"] == FORMAT_VERSION]
VARIANTS = [path for path in FILES if path.stem.rpartition("-")[0] in saved_models.MODELS]
OTHERS = sorted([*SAVED.glob("others-*.pickle"), *SAVED.glob("others-*.joblib")])

reads_pickles = pytest.mark.skipif(np.__version__ == "1.26.0", reason="it cannot read the arrays that NumPy 2 pickles")


def each(paths):
    return pytest.mark.parametrize("path", paths, ids=lambda path: path.name)


def expected_of(path):
    return json.loads(path.with_suffix(".json").read_text())


def unpickled(path):
    return joblib.load(path, mmap_mode="r") if path.suffix == ".joblib" else pickle.loads(path.read_bytes())


def content_of(model, folder):
    """Return the fields and tensors that a model is saved as today."""
    fm.save(model, folder / "content")
    document, tensors = read(folder / "content")
    return document["model"], tensors


def assert_same_content(first, second):
    assert first[0] == second[0]
    np.testing.assert_equal(first[1], second[1])


def assert_answers(model, X, expected):
    answers = saved_models.answers(model, X)
    assert answers.keys() == expected.keys()
    for name, values in answers.items():
        assert_close(values, expected[name], np.float32)


@few_epochs
@each([path for path in FILES if path not in VARIANTS])
def test_a_file_predicts_and_trains_on_under_every_build(path, build):
    expected, model = expected_of(path), fm.load(path)
    dtype = np.float32 if is_tabular(model) else predictions(model).dtype
    assert_close(predictions(model), expected["loaded"], dtype)
    assert_close(predictions(train_on(model)), expected["trained_on"], dtype, 1024)


@each(VARIANTS)
def test_every_kind_of_column_and_scaling_predicts_as_it_did(path, tmp_path):
    X = saved_models.MODELS[path.stem.rpartition("-")[0]][1]
    model = fm.load(path)
    for twin in (model, reloaded(model, tmp_path), pickle.loads(pickle.dumps(model))):
        assert_answers(twin, X, expected_of(path))


@each([path for path in VARIANTS if "stream" in path.stem])
def test_a_saved_stream_carries_on(path):
    X = saved_models.MODELS[path.stem.rpartition("-")[0]][1]
    model = fm.load(path)
    before = model.predict(X)
    after = model.partial_fit(X[-4:], saved_models.TARGET[-4:]).predict(X)
    assert np.isfinite(after).all()
    assert (after != before).any()


@few_epochs
@pytest.mark.parametrize("name", ["classifier-1", "regressor-1"])
def test_a_saved_estimator_knows_its_data_again(name):
    model = fm.load(SAVED / f"{name}.safetensors")
    stored = model._state.checksums
    assert stored is not None
    assert train_on(model)._state.checksums == stored


@reads_pickles
@each(FILES)
def test_a_pickle_holds_all_that_the_file_of_its_model_does(path, tmp_path):
    from_pickle, from_file = unpickled(path.with_suffix(".pickle")), fm.load(path)
    assert_same_content(content_of(from_pickle, tmp_path), content_of(from_file, tmp_path))
    # From version 2 on, a file holds no row's prediction. Only `MODELS` were pickled straight after their fit.
    was_fitted = path.stem.rpartition("-")[0] in saved_models.MODELS
    only_pickled = {"oof_prediction_"} if is_tabular(from_file) and was_fitted and path in CURRENT else set()
    assert getattr(from_pickle, "__dict__", {}).keys() == getattr(from_file, "__dict__", {}).keys() | only_pickled


@reads_pickles
@few_epochs
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@each(OTHERS)
@posix  # These hold a Checkpoint, and so a PosixPath.
def test_pickled_settings_pipelines_and_own_code(path):
    others = unpickled(path)
    assert repr(others["settings"]).replace("memmap", "array").split() == repr(saved_models.settings()).split()
    models = others["models"]
    for name, expected in expected_of(path).items():
        assert_answers(models[name], saved_models.UNIT, expected)

    trainer, subclass = models["trainer"], models["subclass"]
    assert trainer.net is models["net"]
    assert (type(trainer.net), trainer.net.note) == (saved_models.OwnNetwork, "mine")
    assert (trainer.loss, trainer.optimizer.learning_rate) == (saved_models.own_loss, saved_models.own_rate)
    assert (type(subclass), subclass.width, subclass._note) == (saved_models.OwnRegressor, 3, "mine")
    assert subclass.callbacks == [saved_models.own_callback]
    assert len(subclass.partial_fit(saved_models.UNIT, saved_models.TARGET).loss_curve_) == 3
    assert models["tabular_pipeline"][-1].cv.n_splits == 2


@reads_pickles
def test_old_pickles_need_none_of_the_modules_that_they_name():
    code = f"""
        import pathlib, pickle, sys
        from fusedmlp._file import mlp, pickles, tabular, trainer
        from fusedmlp._file.upgrade import old_names
        paths = sorted(pathlib.Path({str(SAVED)!r}).glob("[!o]*-1.pickle"))
        load = lambda: [pickle.dumps(pickle.loads(path.read_bytes())) for path in paths]
        before = load()
        for package, modules in old_names._OLD_NAMES.items():
            sys.modules.update({{f"fusedmlp.{{module}}": None for module in modules if module != "_file"}})
            old_names.provide(package)
        print(len(paths), load() == before, issubclass(sys.modules["fusedmlp._table.schema"].Schema, old_names.Record))
    """
    assert run_python(code).stdout.split() == ["18", "True", "True"]


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_every_kind_has_a_file(version):
    if version == FORMAT_VERSION and not CURRENT:
        pytest.skip("This version's fields are not settled yet. Run tests/saved/make.py when they are.")
    assert {read(path)[0]["kind"] for path in FILES if path.stem.endswith(f"-{version}")} == set(KINDS)


@each(CURRENT)
def test_saving_again_gives_the_same_content_under_every_build(path, build, tmp_path):
    (old, old_tensors), (new, new_tensors) = read(path), content_of(fm.load(path), tmp_path)
    if "parameters" in new:  # One that is newer than the file has taken its default.
        new["parameters"] = {name: new["parameters"][name] for name in old["model"]["parameters"]}
    assert new == old["model"], "A change to the fields needs a new format version."
    np.testing.assert_equal(new_tensors, old_tensors)


@each(CURRENT)
def test_the_manual_names_every_field(path):
    def keys(node):
        if isinstance(node, dict):
            yield from node
            node = [value for key, value in node.items() if key != "parameters"]
        for item in node if isinstance(node, list) else ():
            yield from keys(item)

    assert set(keys(read(path)[0])) - set(re.findall(r"\$?\w+", MANUAL)) == set()


@reads_pickles
def test_a_trainer_pickled_by_the_first_release():
    trainer = pickle.loads((SAVED / "trainer.pickle").read_bytes())
    assert_close(predictions(trainer)[:, 0], [0.7290356317313963, 0.5009797968136956, 0.475252937022558], "float64")
    trainer.fit(*data_for(trainer), epochs=2)
    assert_close(predictions(trainer)[:, 0], [0.7595454225081579, 0.49206065592052445, 0.4704269950317008], "float64")

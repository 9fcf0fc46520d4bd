"""A file that is truncated, altered, foreign, newer or inconsistent is refused as such."""

import contextlib
import copy
import functools
import json
import pickle
import tempfile
import warnings

import fusedmlp as fm
import numpy as np
import pytest
from fusedmlp._file.upgrade import FORMAT_VERSION
from hypothesis import given, settings
from hypothesis import strategies as st
from model_files import SAVED, predictions, read, train_on, write
from safetensors import safe_open
from safetensors.numpy import save, save_file
from support import posix, run_python

NETWORK, TRAINER, CLASSIFIER, REGRESSOR, TABULAR, _ = FILES = [
    SAVED / f"{name}-1.safetensors"
    for name in ("network", "trainer", "classifier", "regressor", "tabular_classifier", "tabular_regressor")
]
FILES.append(LAYERS := SAVED / "layers-2.safetensors")
ALTERED = "(is truncated, or )?was altered"
contents = st.sampled_from(FILES).map(lambda path: path.read_bytes())


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model"


@functools.cache
def upgraded(source):
    """Return the document and tensors of an old file's model, in today's format."""
    with tempfile.TemporaryDirectory() as folder:
        fm.save(fm.load(source), f"{folder}/model")
        return read(f"{folder}/model")


def refused(path, content, verdict):
    if content is not None:
        path.unlink(missing_ok=True)  # Some file systems flush a file that is overwritten.
        path.write_bytes(content)
    with pytest.raises(ValueError, match=f"^'[^']*' {verdict}"):
        fm.load(path)


def test_every_cut_of_a_file_is_called_truncated(path):
    content = NETWORK.read_bytes()
    for size in range(len(content)):
        refused(path, content[:size], "is truncated")


def test_a_flipped_bit_in_any_byte_is_found(path):
    content = NETWORK.read_bytes()
    for at in range(len(content)):
        verdict = "is not a fusedmlp model file" if 8 <= at <= content.index(b'":"') + 2 else ALTERED
        refused(path, content[:at] + bytes([content[at] ^ 1 << at % 8]) + content[at + 1 :], verdict)


@given(contents, st.binary(min_size=1))
def test_bytes_after_the_end(path, content, more):
    refused(path, content + more, ALTERED)


@pytest.mark.parametrize(
    "edit",
    [
        lambda metadata, tensors: metadata.update(fusedmlp=metadata["fusedmlp"].replace("gelu", "relu")),
        lambda metadata, tensors: metadata.update(fusedmlp=metadata["fusedmlp"].replace('version":1', 'version":2')),
        lambda metadata, tensors: tensors.pop("fusedmlp:sha256"),
        lambda metadata, tensors: tensors.update(more=np.empty(0)),
        lambda metadata, tensors: tensors.update({"layers.0.weights": tensors["layers.0.weights"].reshape(3, 4)}),
        lambda metadata, tensors: tensors.update({"layers.0.weights": tensors["layers.0.weights"].view(np.int32)}),
    ],
)
def test_an_edit_through_safetensors_itself(edit, path):
    with safe_open(NETWORK, "numpy") as file:
        metadata, tensors = file.metadata(), file.get_tensors()
    edit(metadata, tensors)
    refused(path, save(tensors, metadata), "was altered")


@pytest.mark.parametrize(
    "content",
    [
        b"a,b\n1,2\n3,4\n",
        b"PK\3\4" + bytes(99),
        save({"w": np.ones(3)}),
        save({"w": np.ones(3)}, {"format": "pt"})[:-1],
    ],
    ids=["csv", "zip", "safetensors", "cut_safetensors"],
)
def test_other_programs_files(path, content):
    refused(path, content, "is not a fusedmlp model file")


def test_loading_runs_no_code(path):
    class Touch:
        def __reduce__(self):
            return type(path).touch, (path.with_name("ran"),)

    refused(path, pickle.dumps(Touch()), "is not a fusedmlp model file")
    assert not path.with_name("ran").exists()


@given(st.integers(min_value=FORMAT_VERSION + 1, max_value=2**62))
def test_a_newer_format(path, version):
    write(path, {"format_version": version, "kind": "Network", "model": {"$new": 1}}, {"new": np.ones(1, np.complex64)})
    refused(path, None, f"is from a newer fusedmlp: it has format version {version}")


def test_a_newer_kind(path):
    write(path, {"format_version": 1, "kind": "Forest", "model": {}}, {})
    refused(path, None, "is from a newer fusedmlp: it has a model of the kind 'Forest'")


def claiming(header_bytes, values):
    """Return a small file whose header claims these sizes."""
    tensor = {"dtype": "U8", "shape": [values], "data_offsets": [0, values]}
    header = json.dumps({"__metadata__": {"fusedmlp": "{}"}, "w": tensor}, separators=(",", ":")).encode()
    return (header_bytes or len(header)).to_bytes(8, "little") + header + bytes(16)


@given(st.none() | st.integers(1000, 2**64 - 1), st.integers(17, 2**70))
def test_a_header_that_claims_too_much(path, header_bytes, values):
    refused(path, claiming(header_bytes, values), ALTERED)


@posix
def test_nothing_that_a_file_claims_is_allocated(tmp_path):
    for i, sizes in enumerate([(90_000_000, 1), (2**40, 1), (None, 2**30), (None, 2**60)]):
        (tmp_path / f"claim{i}").write_bytes(claiming(*sizes))
    document, tensors = read(NETWORK)
    write(tmp_path / "empty", document, tensors | {"layers.0.weights": np.empty((2**30, 0), np.float32)})
    save_file({"w": np.zeros(2**25, np.uint8)}, tmp_path / "foreign")
    code = f"""
        import pathlib, resource, sys, tracemalloc
        fm.load({str(NETWORK)!r})
        unit = 1 if sys.platform == "darwin" else 1024
        resident = lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
        before = resident()
        tracemalloc.start()
        for path in pathlib.Path({str(tmp_path)!r}).iterdir():
            try:
                fm.load(path)
            except ValueError:
                print(max(tracemalloc.get_traced_memory()[1], resident() - before) < 2**23)
    """
    assert run_python(code).stdout.split() == ["True"] * 6


def replaced(document, place, value):
    document = node = copy.deepcopy(document)
    for key in place[:-1]:
        node = node[key]
    node[place[-1]] = value
    return document


@pytest.mark.parametrize(
    ("source", "place", "value", "message"),
    [
        (NETWORK, "layers.1.weights", np.ones((4, 3), np.float32), r"1.weights must be float32 of shape \(3, 3\)"),
        (NETWORK, "layers.2.biases", np.ones(9, np.float32), r"2.biases must be float32 of shape \(2,\)"),
        (NETWORK, "layers.0.biases", np.full(3, np.nan, np.float32), "layers.0.biases must be finite"),
        (NETWORK, "activations", ["relu"], "activation must be one value, or one for each"),
        (NETWORK, "dtype", "float64", "layers.0.weights must be float64"),
        (NETWORK, "unused", np.ones(1), "nothing refers to the tensor 'unused'"),
        (NETWORK, "output", {"$tensor": "layers.0.biases"}, "used twice"),
        (NETWORK, "output", {"$os.system": {}}, "one that the format defines"),
        (LAYERS, "network.inputs", 2**30, r"layers.2.weights must be float64 of shape \(1, 10737"),
        (LAYERS, "network.stack", [{"type": "checks"}], "stack.0.type must be one of"),
        (LAYERS, "network.stack", [{"type": "Dense", "units": 2}], "stack.0.activation is missing"),
        (LAYERS, "network.stack", [{"type": "Periodic", "first": 0, "columns": 0, "cosines": 2**40}], "cosines must"),
        (TRAINER, "l2", np.nan, "l2 must be a finite number"),
        (TRAINER, "progress.square_sum.1.weights", np.ones((2, 1)), r"must be float64 of shape \(3, 1\)"),
        (TRAINER, "progress.beta_sums", np.ones(2), r"beta_sums must be float64 of shape \(2, 2\)"),
        (TRAINER, "progress.epochs", 2**64, "progress.epochs must be an integer"),
        (TRAINER, "loss", {"$huber": {"delta": [1, 2]}}, "one for each of the network's 1 outputs"),
        (CLASSIFIER, "feature_scaling.offset", np.ones(3), r"offset must be float64 of shape \(4,\)"),
        (CLASSIFIER, "feature_scaling.scale", np.zeros(4), "scale must be above 0"),
        (CLASSIFIER, "feature_scaling.pivot", np.ones(8), r"pivot must be float64 of shape \(4,\)"),
        (CLASSIFIER, "feature_names", ["a"], "a name for each of the network's 4 inputs"),
        (CLASSIFIER, "labels.classes", np.uint32([[97], [98]]), "do not suit the labels"),
        (CLASSIFIER, "labels.classes", np.uint32([[97], [98], [98]]), "different labels"),
        (CLASSIFIER, "labels.classes", np.uint32([[97], [98], [2**31]]), "does not hold characters"),
        (CLASSIFIER, "labels.sparse", "load_npz", "labels.sparse must be one of"),
        (CLASSIFIER, "attributes", {"predict": 1}, "one that the estimator does not use"),
        (CLASSIFIER, "parameters.random_state.$mt19937.position", 10**6, "position must be .* at most 624"),
        (CLASSIFIER, "training.validation_split.rows", 2**40, "held must be uint8 of shape"),
        (CLASSIFIER, "training.validation_split.held", np.full(5, 255, np.uint8), "rows both to train on"),
        (REGRESSOR, "network.output", "softmax", "network.output must be one of 'identity', 'exp'"),
        (REGRESSOR, "target_scaling.scale", np.ones(1), r"scale must be float64 of shape \(2,\)"),
        (TABULAR, "feature_names", ["a"], r"a name for each of the \d+ columns"),
        (TABULAR, "profiles", [], "but 0 are described"),
        (TABULAR, "columns.4.lengths", np.ones(2, np.int64), "must cut the text into different levels"),
        (TABULAR, "features.0.knots", np.zeros(2), "knots must rise"),
        (TABULAR, "stages.0.members.0.level_table", np.ones((13, 4), np.float32), r"of shape \(14, 4\)"),
    ],
)
def test_inconsistent_content_under_a_valid_checksum(source, place, value, message, path):
    document, tensors = upgraded(source)
    if isinstance(value, np.ndarray):
        write(path, document, tensors | {place: value})
    else:
        write(path, replaced(document, ["model", *place.split(".")], value), tensors)
    refused(path, None, f"is inconsistent.*{message}")


@pytest.mark.parametrize("text", ["", "[]", "{}", "[" * 100_000], ids=["empty", "list", "object", "deep"])
def test_a_document_that_is_not_a_models(text, path):
    refused(write(path, text, {}), None, "is inconsistent")


@pytest.mark.parametrize("source", FILES, ids=lambda path: path.stem)
def test_no_tensor_but_a_curve_can_change_its_shape_or_type(source, path):
    document, tensors = upgraded(source)
    for name, tensor in tensors.items():
        for other in (
            tensor[np.newaxis],
            np.zeros(tensor.shape, np.int16),
            np.concatenate([tensor, tensor]),
            tensor[:0],
        ):
            is_curve = name.startswith("report.") and (other.ndim, other.dtype) == (tensor.ndim, float)
            is_more_inputs = name == "layers.0.weights" and other.shape == (8, 3)
            if not (is_curve or is_more_inputs or other.shape == tensor.shape == (0,)):
                refused(write(path, document, tensors | {name: other}), None, "is inconsistent")


def places(node, place=()):
    for key, child in node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ():
        yield (*place, key)
        yield from places(child, (*place, key))


leaves = st.sampled_from([None, True, -1, 0, 1, 3, 2**31, 2**64, 0.5, 1e308, "", "cpu", "exp", {"$float": "nan"}])
tags = st.sampled_from(["value", "$tuple", "$dict", "$objects", "$scalar", "$times", "$not_stored", "$int", "$adam"])
json_values = st.recursive(leaves, lambda x: st.lists(x, max_size=3) | st.dictionaries(tags, x, max_size=1))


@pytest.mark.parametrize("source", FILES, ids=lambda path: path.stem)
@settings(max_examples=200)
@given(st.booleans(), st.data(), json_values)
def test_any_field_gives_a_value_error_or_a_model_that_is_safe_to_use(source, path, is_old, data, value):
    document, tensors = read(source) if is_old else upgraded(source)
    place = data.draw(st.sampled_from([place for place in places(document["model"]) if place[0] != "parameters"]))
    write(path, replaced(document, ["model", *place], value), tensors)
    with contextlib.suppress(ValueError), warnings.catch_warnings(action="ignore"):
        model = fm.load(path)
        assert predictions(model).shape == predictions(train_on(model)).shape

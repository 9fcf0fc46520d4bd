"""The CPU's kernel for a tabular ensemble gives what each member gives alone, however the rows come."""

from dataclasses import replace

import numpy as np
import pytest
from fusedmlp._architecture.architecture import Architecture
from fusedmlp._network.network import new_network
from fusedmlp.layers import Embedding, Periodic, Scale

pytestmark = pytest.mark.usefixtures("build")

MEMBERS = [((64, 17), "silu", 16, 4), ((96,), "relu", 3, 9), ((), "silu", 1, 1), ((5, 130, 8), "tanh", 2, 4)]


def member(plain, periodic, levels, outputs, hidden, activation, cosines, width):
    sizes = (plain + periodic + len(levels), *hidden, outputs)
    dense = Architecture.dense(sizes, (activation,) * len(hidden), "identity", np.dtype(np.float32))
    first = Periodic(plain, periodic, cosines), Embedding(levels, width), Scale()
    architecture, generator = replace(dense, layers=(*first, *dense.layers)), np.random.default_rng(cosines)
    shapes = {name: each.shape for name, each in architecture.parameters.items()}
    draws = ((name, generator.normal(0, max(shape[0], 1) ** -0.5, shape)) for name, shape in shapes.items())
    return new_network(architecture, draws).replicas.home


def group_and_rows(plain, periodic, levels, outputs, usual_share):
    generator = np.random.default_rng(0)
    replicas = [member(plain, periodic, levels, outputs, *each) for each in MEMBERS]
    numbers = generator.standard_normal((1300, plain + periodic))
    numbers = np.where(generator.random(numbers.shape) < usual_share, numbers[0], numbers)
    X = np.column_stack([numbers, *(generator.integers(each, size=len(numbers)) for each in levels)]).astype(np.float32)
    return replicas[0].group(replicas, X[0]), replicas, X


@pytest.mark.parametrize("usual_share", [0, 0.9])
@pytest.mark.parametrize("shape", [(1, 0, (), 1), (7, 3, (5, 40), 9), (130, 65, (3,), 1), (0, 0, (2,), 2)])
def test_each_member_predicts_as_it_does_alone_in_any_batch(shape, usual_share):
    group, replicas, X = group_and_rows(*shape, usual_share)
    together = group.forward(X, 1)
    for replica, outputs in zip(replicas, together, strict=True):
        expected = replica.forward(X, "identity", False, 1)[0]
        np.testing.assert_allclose(outputs, expected, rtol=0, atol=1e-5 * abs(expected).max())
    for rows in (0, 1, 2, 3, 8, 9, 145):
        for n_threads in (None, 3):
            np.testing.assert_array_equal(group.forward(X[7 : 7 + rows], n_threads), together[:, 7 : 7 + rows])


def test_silu_holds_far_from_zero():
    replica = member(1, 0, (), 1, (1,), "silu", 1, 1)
    for name, (_, role, shape) in replica.architecture.parameters.items():
        replica.set_parameter(name, np.full(shape, role == "weights", np.float32))
    z = np.r_[-1e30, np.linspace(-120, 120, 4801), 1e30].astype(np.float32)
    found = replica.group([replica], np.zeros(1, np.float32)).forward(z[:, np.newaxis], 1).ravel()
    np.testing.assert_allclose(found, z * np.exp(-np.logaddexp(0, -z.astype(float))), rtol=4e-7, atol=1e-9)


@pytest.mark.parametrize(("column", "value"), [(0, np.inf), (8, np.nan), (10, 5), (11, -1), (11, 0.5)])
def test_a_bad_number_or_code_is_reported(column, value):
    group, _, X = group_and_rows(7, 3, (5, 40), 1, 0.9)
    X[-1, column] = value
    assert group.forward(X, 2) is None
    assert group.forward(X[:-1], 2) is not None

"""Networks to and from PyTorch."""

import fusedmlp as fm
import numpy as np
import pytest
import torch
from support import FUNCTIONS, assert_close, assert_same_bits, parameters, random_data, random_network
from torch import nn
from torch.nn.utils import parametrizations, prune


def forward(sequential, X):
    return sequential.eval()(torch.from_numpy(X)).detach().numpy()


@pytest.mark.parametrize(("activation", "output"), FUNCTIONS)
def test_there_and_back(activation, output, dtype):
    net = random_network([5, 9, 7, 3], activation=[activation, "tanh"], output=output, dtype=dtype)
    X, sequential = random_data(net, 50)[0].astype(dtype), fm.to_torch(net)
    assert_close(forward(sequential, X), net.predict(X), dtype)
    back = fm.from_torch(sequential)
    assert repr(back) == repr(net)
    assert_same_bits(back, net)


def test_raw_outputs_suit_pytorchs_loss():
    net = random_network([5, 9, 3], dtype="float64")
    (X, y), sequential = random_data(net, 20), fm.to_torch(net, raw=True)
    nn.CrossEntropyLoss()(sequential(torch.from_numpy(X)), torch.from_numpy(y)).backward()
    assert_close(sequential[0].weight.grad.numpy().T, net.gradients(X, y).weights[0], "float64")
    assert fm.from_torch(sequential).output == "identity"
    assert repr(fm.from_torch(sequential, output="softmax")) == repr(net)


def test_the_copy_is_its_own_and_draws_no_random_numbers():
    net, state = random_network([1, 2]), torch.get_rng_state()
    before, sequential = parameters(net), fm.to_torch(net)
    assert torch.equal(torch.get_rng_state(), state)
    back = fm.from_torch(sequential)
    nn.init.zeros_(sequential[0].weight)
    np.testing.assert_array_equal([parameters(net), parameters(back)], [before, before])


@pytest.mark.parametrize("kind", [torch.float32, torch.float16, torch.bfloat16])
def test_a_model_as_people_write_one(kind):
    torch.manual_seed(0)
    relu, shared = nn.ReLU(inplace=True), nn.Linear(6, 6)
    block = nn.Sequential(nn.Linear(4, 6, bias=False), nn.Dropout(0.5), relu)
    layers = nn.Flatten(), block, shared, relu, shared, nn.Identity(), nn.Linear(6, 3), nn.Softmax(dim=1)
    sequential, X = nn.Sequential(*layers).to(kind), np.random.default_rng(0).random((9, 4), np.float32)
    net = fm.from_torch(sequential)
    assert (net.activation, net.dtype, sequential.training) == (("relu", "relu", "identity"), np.float32, True)
    assert_close(net.predict(X), forward(sequential.float(), X), "float32")


class Doubled(nn.Sequential):
    def forward(self, x):
        return 2 * super().forward(x)


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (nn.BatchNorm1d(3), r"'1', BatchNorm1d\(3.*no such layer"),
        (nn.Sequential(nn.SELU()), r"'1.0', SELU"),
        (nn.ELU(0.5), "'1', ELU.*only with alpha=1"),
        (nn.Softplus(beta=2), "'1', Softplus.*only with beta=1"),
        (nn.LeakyReLU(0.2), r"'1', LeakyReLU.*only with negative_slope=0.01"),
        (nn.GELU("tanh"), "'1', GELU.*only with approximate='none'"),
        (nn.Softmax(dim=0), "'1', Softmax.*only with dim=-1"),
        (nn.Softmax(dim=1), "'1', Softmax.*only after its last linear layer"),
        (nn.Sequential(nn.ReLU(), nn.Tanh()), "'1.1', Tanh.*straight after a linear layer"),
        (nn.Flatten(), "'1', Flatten"),
        (nn.Linear(4, 3), "'1', Linear.*before it has 3 outputs"),
        (nn.Linear(3, 3, device="meta"), "'1', Linear.*no real numbers"),
        (nn.LazyLinear(3), "'1', LazyLinear"),
        (prune.identity(nn.Linear(3, 3), "weight"), "'1', Linear.*a hook"),
        (parametrizations.weight_norm(nn.Linear(3, 3)), "'1', ParametrizedLinear"),
        (Doubled(nn.ReLU()), "'1', Doubled"),
    ],
)
def test_a_layer_that_we_lack_is_refused_by_name(layer, message):
    with pytest.raises(fm.ArgumentError, match=f"^Layer {message}"):
        fm.from_torch(nn.Sequential(nn.Linear(2, 3), layer, nn.Linear(3, 2)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fm.from_torch(nn.Sequential(nn.ReLU(), nn.Linear(2, 2))), "'0', ReLU"),
        (lambda: fm.from_torch(nn.Sequential(nn.Linear(2, 2), nn.ReLU())), "'1', ReLU.*output function"),
        (lambda: fm.from_torch(nn.Sequential(nn.Linear(2, 2), nn.LogSoftmax(1))), "'1', LogSoftmax"),
        (lambda: fm.from_torch(nn.Sequential(nn.Linear(2, 2), nn.Sigmoid()), output="exp"), "conflicts with output"),
        (lambda: fm.from_torch(nn.Sequential()), "no linear layer"),
        (lambda: fm.from_torch(Doubled(nn.Linear(2, 2))), "no forward of its own, not 'Doubled'"),
        (lambda: fm.to_torch(fm.Trainer(fm.Network([2, 2]))), "Pass trainer.net"),
    ],
)
def test_other_refusals(call, message):
    with pytest.raises(fm.ArgumentError, match=message):
        call()

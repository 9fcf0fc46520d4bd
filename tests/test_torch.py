"""Networks to and from PyTorch."""

import copy

import fusedmlp as fm
import numpy as np
import pytest
import torch
from support import FUNCTIONS, assert_close, assert_same_bits, parameters, random_data, random_network
from test_layers import STACKS, case
from torch import nn
from torch.nn import functional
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


class Model(nn.Module):
    """A user's own module, whose forward is a function of (model, x)."""

    def __init__(self, function):
        super().__init__()
        self.function = function
        self.a, self.b, self.c = nn.Linear(4, 6), nn.Linear(6, 6), nn.Linear(6, 6)
        self.head, self.one = nn.Linear(6, 3), nn.Linear(6, 1)
        self.norm, self.batch_norm, self.first_norm = nn.LayerNorm(6, eps=0.01), nn.BatchNorm1d(6), nn.BatchNorm1d(4)
        self.bare_norm, self.drop = nn.LayerNorm(6, elementwise_affine=False), nn.Dropout(0.5)
        self.a_alone, self.norm_alone = nn.Linear(4, 6, bias=False), nn.LayerNorm(6, bias=False)
        self.embedding, self.narrow_embedding, self.relu = nn.Embedding(5, 6), nn.Embedding(5, 2), nn.ReLU(inplace=True)
        generator = torch.Generator().manual_seed(0)
        for tensor in (*self.parameters(), *self.buffers()):
            if tensor.is_floating_point():
                tensor.data = torch.randn(tensor.shape, generator=generator, dtype=torch.float64) / 2
        for norm in (self.batch_norm, self.first_norm):
            norm.running_var.abs_()

    def forward(self, x, unused=None):
        return self.function(self, x)


def pre_norm(m, x):
    x = m.a(x.view(x.size(0), -1))
    x = x + m.c(m.drop(functional.gelu(m.b(m.norm(x)))))
    return functional.log_softmax(m.head(x), dim=1)


def post_norm(m, x):
    identity = out = torch.tanh(m.a(torch.flatten(x, 1)))
    out = m.c(m.b(out).relu())
    out += identity
    return m.head(m.norm(m.relu(out))).log_softmax(-1)


def nested(m, x):
    x = m.a(x.reshape(x.shape[0], -1))
    y = functional.dropout(m.b(x).sin(), 0.5, m.training) + x
    return nn.functional.log_softmax(m.head(torch.add(x, m.c(m.norm(y)))), 1)


def changes_what_it_skips_from(m, x):
    x = m.a(x)
    return m.head(x + m.b(m.relu(m.drop(x))))


def adds_in_place_under_two_names(m, x):
    same = x = m.a(x)
    x += m.b(x)
    return m.head(same + m.c(x))


def changes_one_of_two_copies(m, x):
    x = m.a(x)
    copy = m.drop(x).clone()
    return m.head(copy + m.b(m.relu(x)))


def uses_only_the_side_effect(m, x):
    x = m.a(x)
    x.relu_()
    return m.head(x)


def without_biases(m, x):
    x = m.bare_norm(m.a_alone(x).relu())
    return m.head(x + m.b(m.norm_alone(x))).log_softmax(1)


def embedded(m, x):
    return m.head(m.b(m.embedding(x.long()).flatten(1)).tanh()).log_softmax(1)


@pytest.mark.parametrize(
    ("function", "order"),
    [
        (pre_norm, "a norm b c head"),
        (post_norm, "a b c norm head"),
        (nested, "a b norm c head"),
        (without_biases, "a_alone norm_alone b head"),
        (embedded, "embedding b head"),
    ],
)
def test_gradients_and_steps_match_pytorchs(function, order):
    model = Model(function).eval()
    net = fm.from_torch(model)
    X, y = random_data(net, 20)
    X = np.round(abs(X)) if function is embedded else X
    assert net.output == "softmax"
    assert_close(net.predict(X), np.exp(forward(model, X)), "float64")

    def in_our_order(tensor_of):
        used = [(name, each) for name in order.split() for each in getattr(model, name).parameters()]
        return np.concatenate([tensor_of(p).detach().numpy().ravel("C" if n == "embedding" else "F") for n, p in used])

    def flat(arrays):
        return np.concatenate([array.ravel() for array in arrays.values()])

    optimizer, trainer = (
        torch.optim.Adam(model.parameters(), 0.01),
        fm.Trainer(net, optimizer=fm.Adam(0.01), lazy=False),
    )
    for _ in range(3):
        optimizer.zero_grad()
        functional.nll_loss(model(torch.from_numpy(X)), torch.from_numpy(y)).backward()
        np.testing.assert_allclose(flat(net.gradients(X, y).parameters), in_our_order(lambda p: p.grad), 0, 1e-9)
        optimizer.step()
        trainer.partial_fit(X, y)
        np.testing.assert_allclose(flat(net.parameters), in_our_order(lambda p: p), 0, 1e-9)


@pytest.mark.parametrize(
    "function",
    [
        changes_what_it_skips_from,
        adds_in_place_under_two_names,
        uses_only_the_side_effect,
        changes_one_of_two_copies,
        lambda m, x: m.one(m.a(x)).flatten(),
        lambda m, x: m.head(m.batch_norm(m.a(m.first_norm(x))).relu()),
        lambda m, x: m.head(m.batch_norm(m.a_alone(x)).relu()),
        lambda m, x: m.head(m.a_alone(m.first_norm(x))),
        lambda m, x: m.head(m.drop(m.batch_norm(functional.elu(m.a(x))))),
        lambda m, x: m.head(m.bare_norm(functional.leaky_relu(functional.mish(m.a(x.view(-1, 4).tanh()))))),
        lambda m, x: torch.sigmoid(m.one(functional.silu(m.a(x), inplace=True)).squeeze(-1)),
        lambda m, x: functional.softplus(m.one(m.a(x))).view(-1),
        lambda m, x: functional.relu(m.a(x)),
        lambda m, x: m.a(x).exp(),
    ],
)
def test_a_module_predicts_as_it_did(function):
    model, X = Model(function).eval(), np.random.default_rng(0).normal(size=(9, 4))
    assert_close(fm.from_torch(model).predict(X), forward(model, X).reshape(9, -1), "float64", 256)


@pytest.mark.parametrize(
    "function",
    [
        lambda m, x: m.head(m.embedding(x.long()).squeeze(1)),
        lambda m, x: m.head(m.embedding(x.squeeze(-1).long())),
        lambda m, x: m.head(m.embedding(x.long().view(-1))),
    ],
)
def test_the_axis_of_a_single_code_may_be_dropped(function):
    model, X = Model(function), np.arange(5.0).reshape(5, 1)
    assert_close(fm.from_torch(model).predict(X), forward(model, X), "float64")


@pytest.mark.parametrize(
    ("function", "layer"),
    [
        (lambda m, x: m.b(m.b(x).relu()), "b"),
        (lambda m, x: m.norm(m.b(m.norm(x))), "norm"),
        (lambda m, x: m.c(m.b(x)), "c"),
        (lambda m, x: m.head(m.narrow_embedding(x.long()).view(-1, 6)), "narrow_embedding"),
    ],
)
def test_shared_weights_predict_but_do_not_train_apart(function, layer):
    model = Model(function)
    model.c.weight = model.b.weight
    X = np.random.default_rng(0).integers(5, size=(9, 3 if "embedding" in layer else 6)).astype(float)
    expected, net = forward(model, X), copy.deepcopy(fm.from_torch(model))
    assert_close(net.predict(X), expected, "float64")
    with pytest.raises(fm.ArgumentError, match=f"Layer '{layer}'.*shares its weights"):
        fm.Trainer(net)


def test_frozen_layers_stay_frozen_by_default():
    model = Model(lambda m, x: m.head(m.b(m.batch_norm(m.b(m.a(x))))).log_softmax(1)).eval()
    model.b.requires_grad_(False)
    net = copy.deepcopy(fm.from_torch(model))
    assert fm.Trainer(net).layer_rates == (1, 0, 0, 1)
    assert fm.Trainer(net, layer_rates=[1] * 4).layer_rates == (1,) * 4
    model.a.bias.requires_grad_(False)
    with pytest.raises(fm.ArgumentError, match=r"Layer 'a'.*frozen in part"):
        fm.Trainer(fm.from_torch(model))
    assert fm.Trainer(fm.from_torch(model.requires_grad_(False))).layer_rates == (1,) * 4


def test_a_bare_layer_and_a_module_that_is_training():
    assert fm.from_torch(nn.Linear(3, 2)).sizes == (3, 2)
    model = Model(nested)
    model.drop.eval()
    modes = [each.training for each in model.modules()]
    net = fm.from_torch(model)
    assert [each.training for each in model.modules()] == modes
    assert net.layers == fm.from_torch(model.eval()).layers


@pytest.mark.parametrize("stack", STACKS)
def test_every_kind_of_layer_there_and_back(stack, dtype):
    net, X, _ = case(*STACKS[stack], dtype, 9)
    sequential = fm.to_torch(net)
    assert_close(forward(sequential, X), net.predict(X), dtype, 256)
    back = fm.from_torch(sequential)
    assert (back.layers, back.output) == (net.layers, net.output)
    np.testing.assert_equal(dict(back.parameters), dict(net.parameters))


@pytest.mark.parametrize("code", [-1, -0.5, 1.5, 3, np.nan])
def test_an_exported_embedding_refuses_a_code_that_is_no_level(code):
    net = fm.Network.from_layers(2, [fm.layers.Embedding([3, 3], 2), fm.layers.Dense(2)])
    with pytest.raises(IndexError):
        forward(fm.to_torch(net), np.array([[code, 0]], np.float32))


class Doubled(nn.Sequential):
    def forward(self, x):
        return 2 * super().forward(x)


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (nn.BatchNorm1d(3), r"'1', BatchNorm1d\(3.*Call model.eval\(\)"),
        (nn.BatchNorm1d(3, track_running_stats=False).eval(), "'1', BatchNorm1d.*no running statistics"),
        (nn.Sequential(nn.ReLU(), nn.BatchNorm1d(3), nn.ReLU()).eval(), "'1.1', BatchNorm1d.*next to a linear layer"),
        (nn.LayerNorm((3, 3)), "'1', LayerNorm.*one axis"),
        (nn.Sequential(nn.SELU()), r"'1.0', SELU.*no such layer"),
        (nn.LeakyReLU(0.2), r"'1', LeakyReLU.*only with negative_slope=0.01"),
        (nn.GELU("tanh"), "'1', GELU.*only with approximate='none'"),
        (nn.LogSoftmax(dim=0), "'1', LogSoftmax.*only with dim=-1"),
        (nn.Softmax(dim=1), "'1', Softmax.*only at its end"),
        (nn.Flatten(), "'1', Flatten"),
        (nn.Linear(4, 3), "'1', Linear.*before it has 3 outputs"),
        (nn.Linear(3, 3, device="meta"), "'1', Linear.*no real numbers"),
        (nn.Embedding(3, 3), "'1', Embedding.*must read the input"),
        (nn.LazyLinear(3), "'1', LazyLinear"),
        (prune.identity(nn.Linear(3, 3), "weight"), "'1', Linear.*a hook"),
        (parametrizations.weight_norm(nn.Linear(3, 3)), "'1', ParametrizedLinear"),
        (Doubled(nn.ReLU()), "'1', Doubled"),
    ],
)
def test_a_layer_that_we_lack_is_refused_by_name(layer, message):
    with pytest.raises(fm.ArgumentError, match=f"^(Layer|The call of mul in layer) {message}"):
        fm.from_torch(nn.Sequential(nn.Linear(2, 3), layer, nn.Linear(3, 2)))


def crossing_skips(m, x):
    x = m.a(x)
    y = m.b(x)
    return m.c(x + m.norm(y)) + y


def skip_round_a_batch_norm(m, x):
    x = m.a(x)
    return x + m.batch_norm(x)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (crossing_skips, "call of add in the model, Model.*one chain"),
        (skip_round_a_batch_norm, "'batch_norm'.*no skip between them"),
        (lambda m, x: m.b(h := m.a(x)) + m.c(h), "Layer 'c', Linear.*one chain"),
        (lambda m, x: (h := m.a(x)) + h, "call of add"),
        (lambda m, x: m.a(x) + 1, "call of add"),
        (lambda m, x: m.a(x) + m.a.bias, "call of add"),
        (lambda m, x: torch.add(h := m.a(x), m.b(h), alpha=2), "call of add"),
        (lambda m, x: (h := m.a(x)) + m.one(h), "takes 6 columns and ends with 1"),
        (lambda m, x: torch.cat([m.a(x), x], 1), "call of cat"),
        (lambda m, x: m.a(x[:, :4]), "call of getitem"),
        (lambda m, x: m.a(x.long()), "call of long.*straight into an embedding"),
        (lambda m, x: m.a(m.embedding(x).flatten(1)), "Layer 'a'.*6 outputs for each code"),
        (lambda m, x: m.b(m.narrow_embedding(x)), "Layer 'b'.*2 outputs for each code"),
        (lambda m, x: m.b(m.narrow_embedding(x).squeeze(1)), "Layer 'b'.*2 outputs for each code"),
        (lambda m, x: m.a(x.T), "call of getattr"),
        (lambda m, x: m.a(x.flatten()), "call of flatten"),
        (lambda m, x: m.a(x).view(-1), "call of view.*single output"),
        (lambda m, x: functional.dropout(m.a(x)), "training=self.training"),
        (lambda m, x: functional.leaky_relu(m.a(x), 0.2), "call of leaky_relu.*negative_slope=0.01"),
        (lambda m, x: m.a(x).relu().softmax(1), "call of softmax.*no activation just before"),
        (lambda m, x: (m.a(x), x), "must return one tensor"),
        (lambda m, x: m.a(x) if x.sum() > 0 else x, "cannot follow the forward of Model"),
        (lambda m, x: x.relu(), "no linear layer"),
    ],
)
def test_a_call_that_we_lack_is_refused_by_name(function, message):
    with pytest.raises(fm.ArgumentError, match=message):
        fm.from_torch(Model(function).eval())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fm.from_torch(nn.Sequential(nn.Linear(2, 2), nn.Sigmoid()), output="exp"), "conflicts with output"),
        (lambda: fm.from_torch(nn.Sequential()), "no linear layer"),
        (lambda: fm.from_torch(nn.Linear(2, 2).state_dict()), "takes a torch.nn.Module, not 'OrderedDict'"),
        (lambda: fm.to_torch(fm.Trainer(fm.Network([2, 2]))), "Pass trainer.net"),
    ],
)
def test_other_refusals(call, message):
    with pytest.raises(fm.ArgumentError, match=message):
        call()

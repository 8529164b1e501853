"""Exported networks against real snnTorch, which is run here by loops written out in the tests."""

import copy
import threading
from collections import deque
from dataclasses import replace

import numpy as np
import pytest
import snntorch as snn
import torch
from snntorch import utils
from torch import nn
from torch.nn import functional as F
from torch.nn.utils import parametrizations, prune

from generated_models import generated_model
from neurodyn_exporters.capture import export
from neurodyn_exporters.errors import ExportError, InputError
from neurodyn_exporters.nir_read import load
from neurodyn_exporters.ops import Neuron
from neurodyn_exporters.reference import Reference
from neurodyn_exporters.torch_discovery import convention_for
from neurodyn_exporters.torch_loop import plain_loop
from neurodyn_exporters.torch_replay import require_same
from neurodyn_exporters.torch_simulator import SnnTorch
from neurodyn_exporters.tracing import trace

STEPS, BATCH = 12, 3
RESETS = ["subtract", "zero", "none"]


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def lif(beta=0.9, **options):
    return snn.Leaky(beta, init_hidden=True, **options)


def model_of(forward, **members):
    """A module with these members, whose forward is `forward(self, ...)`."""
    model = type("Net", (nn.Module,), {"forward": forward})()
    for name, member in members.items():
        setattr(model, name, member)
    return model


def drive(*shape, steps=STEPS, batch=BATCH):
    return 3 * torch.rand(steps, batch, *shape) - 0.5


@torch.no_grad()
def by_hand(model, x):
    """The first result at each step of a model whose neurons keep their own state."""
    for neuron in model.modules():
        if isinstance(neuron, snn.SpikingNeuron):
            neuron.reset_mem()
    results = [model(frame) for frame in x]
    return torch.stack([r[0] if isinstance(r, tuple) else r for r in results]).numpy()


def assert_exports(model, x, sample=None, expected=None):
    """Both simulators give `expected`, which has to vary, and by default comes from `by_hand`."""
    sample = x[0] if sample is None else sample
    network, simulator = export(model, sample), SnnTorch(model, sample)
    expected = by_hand(model.eval(), x) if expected is None else np.asarray(expected.detach())
    assert np.ptp(expected) > 0
    np.testing.assert_allclose(Reference(network).run(x).output, expected, rtol=1e-4, atol=1e-4)
    np.testing.assert_allclose(simulator.run(x).output, expected, rtol=1e-4, atol=1e-4)
    return network


def spike_train(neuron, currents):
    x = torch.tensor(currents).reshape(-1, 1, 1)
    return Reference(assert_exports(nn.Sequential(neuron), x)).run(x).output.ravel().tolist()


# Neurons

NEURONS = {
    "Leaky": lambda **options: snn.Leaky(0.8, **options),
    "Synaptic": lambda **options: snn.Synaptic(0.6, 0.8, **options),
    "RLeaky": lambda **options: snn.RLeaky(0.8, linear_features=6, **options),
    "RLeaky one-to-one": lambda **options: snn.RLeaky(0.8, torch.randn(6), all_to_all=False, **options),
    "RSynaptic": lambda **options: snn.RSynaptic(0.6, 0.8, linear_features=6, **options),
    "RSynaptic one-to-one": lambda **options: snn.RSynaptic(0.6, 0.8, -0.4, all_to_all=False, **options),
}


@pytest.mark.parametrize("read", [0, -1], ids=["spikes", "membrane"])
@pytest.mark.parametrize("reset_delay", [True, False])
@pytest.mark.parametrize("reset", RESETS)
@pytest.mark.parametrize("kind", NEURONS)
def test_every_neuron_reset_and_delay(kind, reset, reset_delay, read):
    neuron = NEURONS[kind](reset_mechanism=reset, reset_delay=reset_delay)
    count, x = 1 + kind.startswith("R") + ("Synaptic" in kind), drive(4)

    def forward(self, x, state):
        result = self.neuron(3 * self.fc(x), *state)
        return result[read], result[-count:]

    model, outputs = model_of(forward, fc=nn.Linear(4, 6), neuron=neuron), []
    state = at_rest = tuple(torch.zeros(BATCH, 6) for _ in range(count))
    for frame in x:
        output, state = model(frame, state)
        outputs.append(output)
    assert_exports(model, x, (x[0], at_rest), torch.stack(outputs))


@pytest.mark.parametrize("reset", RESETS)
@pytest.mark.parametrize("circuit", [{"beta": 0.8}, {"R": 5.0, "C": 1e-3, "time_step": 1e-3}])
def test_lapicque(circuit, reset):
    assert_exports(
        nn.Sequential(snn.Lapicque(**circuit, reset_mechanism=reset, init_hidden=True)), 2 * drive(5)
    )


def test_a_bare_neuron_is_a_model():
    assert [node.name for node in assert_exports(snn.Synaptic(0.5, 0.9), drive(5)).nodes] == ["synaptic"]


@pytest.mark.parametrize("reset_delay", [True, False])
@pytest.mark.parametrize("reset", ["subtract", "zero"])
def test_spike_times_under_constant_input(reset, reset_delay):
    spikes = spike_train(lif(0.8, reset_mechanism=reset, reset_delay=reset_delay), [0.21] * 60)
    assert spikes.index(1) == 13  # the first n with 1.05 * (1 - 0.8 ** (n + 1)) > 1


def test_same_step_subtraction_follows_snntorch_and_not_the_textbook():
    assert spike_train(lif(0.6, threshold=0.5, reset_delay=False), [1.5, 0, 0, 0]) == [1, 0, 0, 0]


@pytest.mark.filterwarnings("ignore:.*other tools will misread")
@pytest.mark.parametrize("reset", RESETS)
@pytest.mark.parametrize("beta", [0.9, 1.0])
def test_spikes_survive_the_file(beta, reset, tmp_path):
    model, x = nn.Sequential(nn.Linear(4, 3), lif(beta, reset_mechanism=reset)), 2 * drive(4)
    assert_exports(model, x).save(tmp_path / "net.nir")
    np.testing.assert_array_equal(Reference(load(tmp_path / "net.nir")).run(x).output, by_hand(model, x))


def test_no_leak():
    assert sum(spike_train(lif(1.0, reset_mechanism="zero"), [0.7] * 10)) == 5
    assert sum(spike_train(lif(1.0), [0.7] * 10)) > 5


def test_only_leaky_keeps_the_input_after_a_zero_reset():
    options = {"reset_mechanism": "zero", "init_hidden": True}
    assert spike_train(snn.Leaky(0.9, **options), [0.6] * 6) == [0, 1, 0, 1, 0, 1]
    assert spike_train(snn.Synaptic(0.0, 0.9, **options), [0.6] * 6) == [0, 1, 0, 0, 1, 0]


def test_learned_decays_are_clamped():
    alpha, beta = torch.tensor([-0.2, 0.5, 1.1]), torch.tensor([1.3, -0.1, 0.5])
    neuron = snn.Synaptic(alpha, beta, learn_alpha=True, learn_beta=True, init_hidden=True)
    op = assert_exports(nn.Sequential(neuron), drive(3)).nodes[0].op
    assert (op.alpha.tolist(), op.beta.tolist()) == ([0, 0.5, 1], [1, 0, 0.5])


def test_each_neuron_keeps_its_threshold():
    assert_exports(nn.Sequential(nn.Linear(4, 128), lif(threshold=torch.rand(128) + 0.5)), drive(4))
    model, x = nn.Sequential(lif(1.0, threshold=torch.tensor([1.0, 2, 3, 4]))), torch.ones(13, 1, 4)
    assert Reference(assert_exports(model, x)).run(x).output.sum((0, 1)).tolist() == [12, 6, 4, 3]


@pytest.mark.parametrize("factor", [2.5, -1.5, torch.tensor([1.0, 2, 3, 4])])
def test_graded_spikes(factor):
    graded = lif(graded_spikes_factor=factor, learn_graded_spikes_factor=True, reset_delay=False)
    assert_exports(nn.Sequential(graded, nn.Linear(4, 5), lif(threshold=0.3)), drive(4))


def test_convolutional_recurrence():
    neuron = snn.RLeaky(0.8, conv2d_channels=3, kernel_size=3, init_hidden=True)
    assert_exports(nn.Sequential(nn.Conv2d(2, 3, 3), neuron), drive(2, 6, 6))


def test_a_reset_mechanism_set_later_has_no_effect_as_in_snntorch():
    neuron = lif()
    neuron.reset_mechanism = "zero"
    assert assert_exports(nn.Sequential(neuron), drive(4)).nodes[0].op.reset == "subtract"


def test_a_twin_is_made_only_if_both_spikes_and_membrane_are_read():
    def neurons(forward):
        model = model_of(forward, a=snn.Synaptic(0.5, 0.9, reset_mechanism="zero"))
        return {n.name: n.op.emits for n in assert_exports(model, drive(4)).nodes if isinstance(n.op, Neuron)}

    assert neurons(lambda self, x: self.a(x)[2]) == {"a": "voltage"}
    assert neurons(lambda self, x: self.a(x)[1]) == {"a.syn": "voltage"}
    assert neurons(lambda self, x: sum(self.a(x)[::2])) == {"a": "spikes", "a.mem": "voltage"}


def test_zero_reset_is_nirs_own_where_only_spikes_show():
    assert export(nn.Sequential(lif(reset_mechanism="zero")), torch.ones(1, 2)).nodes[0].op.reset == "zero"


# What lies between neurons


def trained_norm(norm):
    for value in (norm.running_mean, norm.running_var, norm.weight, norm.bias):
        value.data.uniform_(0.3, 1.5)
    return norm


def pruned(layer):
    return prune.l1_unstructured(layer, "weight", 0.5)


LAYERS = {
    "linear chain": lambda: (nn.Sequential(nn.Linear(4, 7), nn.Linear(7, 3, bias=False)), (4,)),
    "linear on the last axis": lambda: (nn.Linear(4, 3), (2, 4)),
    "conv1d": lambda: (nn.Conv1d(4, 6, 3, stride=2, padding=2, dilation=2, groups=2), (4, 11)),
    "conv2d": lambda: (nn.Conv2d(4, 6, (2, 3), (2, 1), (0, 1), (2, 1), groups=2), (4, 7, 6)),
    "conv3d": lambda: (nn.Conv3d(1, 2, 2), (1, 3, 4, 3)),
    "same, even kernel": lambda: (nn.Conv2d(2, 3, (2, 4), padding="same", dilation=(3, 1)), (2, 5, 6)),
    "valid": lambda: (nn.Conv2d(2, 3, 3, padding="valid"), (2, 5, 6)),
    "circular padding": lambda: (nn.Conv2d(1, 2, 3, padding=1, padding_mode="circular"), (1, 4, 5)),
    "reflected padding": lambda: (nn.Conv1d(1, 2, 3, padding=1, padding_mode="reflect"), (1, 5)),
    "zero pad": lambda: (nn.ZeroPad2d((1, 2, 0, 3)), (2, 3, 4)),
    "average": lambda: (nn.AvgPool2d(2), (2, 5, 6)),
    "average 1d": lambda: (nn.AvgPool1d(3, 2, 1, count_include_pad=False), (2, 9)),
    "average, padded": lambda: (nn.AvgPool2d(3, 2, 1), (2, 6, 7)),
    "average, padding not counted": lambda: (nn.AvgPool2d(3, 2, 1, count_include_pad=False), (2, 6, 7)),
    "average, ceil": lambda: (nn.AvgPool2d(3, 2, 1, ceil_mode=True), (2, 6, 7)),
    "average, own divisor": lambda: (nn.AvgPool2d(2, divisor_override=1), (2, 4, 4)),
    "adaptive average": lambda: (nn.AdaptiveAvgPool2d((2, None)), (2, 6, 3)),
    "max of spikes": lambda: (nn.Sequential(lif(threshold=4), nn.MaxPool2d(2)), (2, 5, 6)),
    "max 1d": lambda: (nn.Sequential(lif(threshold=4), nn.MaxPool1d(3, 2, 1, ceil_mode=True)), (2, 8)),
    "max, dilated": lambda: (nn.Sequential(lif(threshold=4), nn.MaxPool2d(2, dilation=2)), (2, 6, 6)),
    "adaptive max": lambda: (nn.Sequential(lif(threshold=9), nn.AdaptiveMaxPool2d(2)), (2, 4, 6)),
    "max of graded spikes": lambda: (
        nn.Sequential(
            lif(threshold=4, graded_spikes_factor=torch.tensor([0.2, 3]).view(2, 1, 1)), nn.MaxPool2d(2)
        ),
        (2, 4, 4),
    ),
    "batch norm 1d": lambda: (trained_norm(nn.BatchNorm1d(4)), (4,)),
    "batch norm 2d": lambda: (trained_norm(nn.BatchNorm2d(2)), (2, 3, 3)),
    "dropout": lambda: (
        nn.Sequential(nn.Dropout(0.5, inplace=True), nn.Dropout2d(), nn.Identity()),
        (2, 3, 3),
    ),
    "reshapes": lambda: (nn.Sequential(nn.Flatten(), nn.Unflatten(1, (3, 4)), nn.Conv1d(3, 2, 2)), (2, 6)),
    "weight norm": lambda: (parametrizations.weight_norm(nn.Linear(4, 3)), (4,)),
    "spectral norm": lambda: (parametrizations.spectral_norm(nn.Conv1d(2, 3, 2)), (2, 4)),
    "pruned": lambda: (pruned(nn.Linear(4, 3)), (4,)),
}


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("name", LAYERS)
def test_layers(name):
    layer, shape = LAYERS[name]()
    readout = model_of(lambda self, x: self.lif(self.layer(x))[1], layer=layer, lif=snn.Leaky(0.9, 0.3))
    assert_exports(readout, drive(*shape))


def in_place(self, x):
    x = x.clone()
    x *= 2
    x += self.vector
    x -= 0.25
    return x.div_(3).neg_().add_(x.new_ones(4), alpha=2)


def written_into_zeros(self, x):
    result = torch.zeros(len(x), 6)
    result[:, 1:5] = x
    return result


FUNCTIONS = {
    "times three": lambda self, x: x * 3,
    "arithmetic": lambda self, x: (1 - 2 * x) / self.vector + torch.sub(x, 0.1, alpha=3) - (-x),
    "twice the same signal": lambda self, x: x + x,
    "in place": in_place,
    "functional linear": lambda self, x: F.linear(x, self.matrix * (self.matrix > 0), self.vector),
    "matrix product": lambda self, x: x @ self.matrix.T,
    "functional conv": lambda self, x: F.conv1d(x.view(-1, 1, 4), self.matrix[:, None, :2], padding=1),
    "functional pool": lambda self, x: F.avg_pool2d(x.reshape(x.size(0), 1, 2, 2), 2).squeeze(1),
    "slice and join": lambda self, x: torch.cat([x[:, 2:], 2 * x, x[:, :1]], dim=1),
    "join channels": lambda self, x: torch.cat([x.view(-1, 2, 2), 2 * x.view(-1, 2, 2)], 1),
    "transpose features": lambda self, x: x.view(-1, 2, 2).transpose(1, 2).flatten(1),
    "sum a population": lambda self, x: x.view(-1, 2, 2).sum(-1),
    "global mean": lambda self, x: x.view(-1, 2, 1, 2).mean((2, 3), keepdim=True),
    "sum a stack": lambda self, x: torch.stack([x, x.flip(1)]).sum(0),
    "broadcast": lambda self, x: x[:, :1] * self.vector + x,
    "written into zeros": written_into_zeros,
    "conversions": lambda self, x: x.double().float().to(self.vector.device).contiguous().detach(),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions(name):
    def forward(self, x):
        return self.lif(FUNCTIONS[name](self, x))[1]

    constants = {"vector": torch.rand(4) + 0.5, "matrix": nn.Parameter(torch.randn(4, 4))}
    assert_exports(model_of(forward, lif=snn.Leaky(0.9), **constants), drive(4))


def test_residual_sum_and_linear_head():
    def forward(self, x):
        first = self.a(self.fc1(x))
        return self.head(self.b(self.fc2(first) + first) + first)

    layers = {"fc1": nn.Linear(4, 8), "fc2": nn.Linear(8, 8), "head": nn.Linear(8, 2)}
    assert_exports(model_of(forward, a=lif(), b=lif(), **layers), drive(4))


@pytest.mark.parametrize("batch", [1, 8])
def test_event_camera_front_end(batch):
    layers = (nn.Conv2d(2, 4, 5, bias=False), lif(threshold=0.5), nn.AvgPool2d(2), nn.Flatten())
    assert_exports(nn.Sequential(*layers), (torch.rand(6, batch, 2, 34, 34) < 0.2).float())


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("window", [{}, {"padding": "same"}, {"stride": 2}, {"stride": (1, 2)}])
def test_a_kernel_is_not_flipped_or_transposed(window):
    conv, x = nn.Conv2d(1, 1, (2, 3), bias=False, **window), torch.zeros(1, 1, 1, 4, 5)
    conv.weight.data, x[..., 1, 2] = torch.arange(1.0, 7).reshape(1, 1, 2, 3), 1
    output = Reference(assert_exports(conv, x)).run(x).output
    assert window or output[0, 0, 0].tolist() == [[6, 5, 4], [3, 2, 1], [0, 0, 0]]


@pytest.mark.parametrize("pick", [lambda mem: mem[:, 1], lambda mem: 2 * mem.mean(1)])
def test_one_number_per_sample_gains_an_axis(pick):
    model, x = model_of(lambda self, x: pick(self.lif(x)[1]), lif=snn.Leaky(0.9)), drive(4)
    assert_exports(model, x, expected=torch.tensor(by_hand(model, x))[..., None])


def test_what_does_not_reach_the_first_result_is_dropped():
    def forward(self, x):
        spikes = self.used(self.fc(x))
        return spikes, self.unused(x.relu()), spikes.softmax(1).sum()

    model = model_of(forward, fc=nn.Linear(4, 3), used=lif(), unused=snn.Alpha(0.9, 0.8, init_hidden=True))
    assert [node.name for node in assert_exports(model, drive(4)).nodes] == ["fc", "used"]


# Ways to keep state


class TwoLayers(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc1, self.lif1 = nn.Linear(4, 6), snn.Leaky(0.9, threshold=0.5)
        self.fc2, self.lif2 = nn.Linear(6, 6), snn.Leaky(0.8, threshold=0.3)
        self.head = nn.Linear(6, 2)
        self.mem1, self.mem2 = self.lif1.init_leaky(), self.lif2.init_leaky()

    def advance(self, x, mem1, mem2):
        hidden, mem1 = self.lif1(self.fc1(x), mem1)
        spikes, mem2 = self.lif2(self.fc2(hidden), mem2)
        return spikes, mem1, mem2

    def steps(self, frames):
        mem1, mem2, outputs = self.lif1.init_leaky(), self.lif2.init_leaky(), []
        for frame in frames:
            spikes, mem1, mem2 = self.advance(frame, mem1, mem2)
            outputs.append(spikes)
        return outputs


def two_layers(forward):
    return type("Net", (TwoLayers,), {"forward": forward})()


def in_attributes(self, x):
    spikes, self.mem1, self.mem2 = self.advance(x, self.mem1.detach(), self.mem2)
    return spikes


def in_another_order(self, x, mem2, mem1):
    return self.advance(x, mem1, mem2)


def started_when_none(self, x, mem1=None, mem2=None, mask=None):
    if mem1 is None:
        mem1, mem2 = self.lif1.init_leaky(), self.lif2.init_leaky()
    return self.advance(x if mask is None else x * mask, mem1, mem2)


def in_one_tuple(self, x, state):
    mem1, mem2 = state
    spikes, *state = self.advance(x, mem1, mem2)
    return spikes, tuple(state)


def returned_flat(self, x, carry=None):
    return self.advance(x, *(carry or (self.lif1.init_leaky(), self.lif2.init_leaky())))


def in_a_dict(self, x, state=None):
    state = state or {"a": self.lif1.init_leaky(), "b": self.lif2.init_leaky()}
    spikes, mem1, mem2 = self.advance(x, state["a"], state["b"])
    return {"spikes": spikes, "state": {"a": mem1, "b": mem2}}


@pytest.mark.parametrize(
    "forward",
    [
        TwoLayers.advance,
        in_attributes,
        in_another_order,
        started_when_none,
        in_one_tuple,
        returned_flat,
        in_a_dict,
    ],
)
def test_ways_to_keep_state(forward):
    model, x = two_layers(forward), drive(4)
    expected = torch.stack(model.steps(x))
    assert_exports(model, x, expected=expected)
    assert torch.equal(next(iter(torch.utils._pytree.tree_leaves(plain_loop(model, x)))), expected)


@pytest.mark.parametrize("state", [torch.zeros(0), torch.zeros(BATCH, 6), torch.rand(BATCH, 6), None])
def test_state_in_the_sample_is_replaced_by_rest(state):
    model, x = two_layers(in_another_order), drive(4, batch=5)
    assert_exports(model, x, (x[0, :BATCH].numpy(), state, state), torch.stack(model.steps(x)))


def recurrent_by_hand(model, x, first):
    spikes, outputs = first, []
    model.lif.reset_mem()
    for frame in x:
        spikes = model.lif(model.fc(frame) + (0 if spikes is None else model.back(spikes)))
        outputs.append(spikes)
    return torch.stack(outputs)


def test_a_hand_made_recurrence_has_its_bias_from_the_first_step():
    def forward(self, x, spikes):
        return self.lif(self.fc(x) + self.back(spikes))

    model, x = model_of(forward, fc=nn.Linear(4, 6), back=nn.Linear(6, 6), lif=lif()), drive(4)
    assert_exports(
        model, x, (x[0], torch.zeros(BATCH, 6)), recurrent_by_hand(model, x, torch.zeros(BATCH, 6))
    )


def test_optional_spikes_are_handed_back():
    def forward(self, x, z=None, mem=None):
        return self.lif(self.fc(x) + (0 if z is None else self.back(z)), mem)

    model, x = model_of(forward, fc=nn.Linear(4, 6), back=nn.Linear(6, 6), lif=snn.Leaky(0.9)), drive(4)
    state, outputs = (), []
    for frame in x:
        state = model(frame, *state)
        outputs.append(state[0])
    assert_exports(model, x, expected=torch.stack(outputs))


def test_a_recurrence_that_is_skipped_at_the_first_step():
    def forward(self, x):
        self.last = self.lif(self.fc(x) if self.last is None else self.fc(x) + self.back(self.last))
        return self.last

    model = model_of(forward, fc=nn.Linear(4, 6), back=nn.Linear(6, 6), lif=lif(), last=None)
    assert_exports(model, x := drive(4), expected=recurrent_by_hand(model, x, None))


def test_state_left_by_a_run_with_another_batch_size():
    def forward(self, x):
        self.last = self.lif(self.fc(x) + self.back(self.last))
        return self.last

    model = model_of(forward, fc=nn.Linear(4, 6), back=nn.Linear(6, 6), lif=lif(), last=torch.zeros(6))
    expected = recurrent_by_hand(model, x := drive(4), torch.zeros(BATCH, 6))
    by_hand(model, drive(4, batch=7))
    assert_exports(model, x, expected=expected)


def test_a_delay_line():
    def forward(self, x):
        self.line.append(self.a(x))
        return self.b(2 * self.line.popleft())

    model, x = model_of(forward, a=lif(), b=lif(), line=deque(torch.zeros(5, 1, 4))), drive(4)
    delayed = torch.cat([torch.zeros(5, BATCH, 4), torch.tensor(by_hand(model.a, x))[:-5]])
    network = assert_exports(model, x, expected=torch.tensor(by_hand(model.b, 2 * delayed)))
    assert max(edge.delay_steps for node in network.nodes for edge in node.inputs) == 5


def test_a_ring_that_is_kicked_once():
    neuron, x = (
        snn.RLeaky(0.0, linear_features=3, reset_mechanism="none", init_hidden=True),
        torch.zeros(7, 1, 3),
    )
    neuron.recurrent.weight.data, neuron.recurrent.bias.data = 2 * torch.eye(3).roll(1, 0), torch.zeros(3)
    x[0, 0, 0] = 2
    assert_exports(nn.Sequential(neuron), x, expected=torch.eye(3)[torch.arange(7) % 3, None])


# Models with their own time loop


def hoisted(self, x):
    currents, hidden = self.fc1(x.flatten(0, 1)).view(*x.shape[:2], -1), []
    mem1, mem2, outputs = self.lif1.init_leaky(), self.lif2.init_leaky(), torch.empty(*x.shape[:2], 6)
    for current in currents:
        spikes, mem1 = self.lif1(current, mem1)
        hidden.append(spikes)
    for step, current in enumerate(self.fc2(torch.stack(hidden))):
        outputs[step], mem2 = self.lif2(current, mem2)
    return outputs


SEQUENCES = {
    "indexed": (0, lambda self, x: torch.stack(self.steps(x[t] for t in range(x.size(0))))),
    "iterated": (0, lambda self, x: (torch.stack(self.steps(x), dim=0), self.lif2.mem)),
    "listed": (0, lambda self, x: self.steps(x)),
    "joined": (0, lambda self, x: torch.cat([step.unsqueeze(0) for step in self.steps(x)])),
    "hoisted": (0, hoisted),
    "batch first": (1, lambda self, x: torch.stack(self.steps(x[:, t] for t in range(x.shape[1])), 1)),
    "unbound": (1, lambda self, x: torch.stack(self.steps(x.unbind(1)))),
    "permuted": (1, lambda self, x: torch.stack(self.steps(x.permute(1, 0, 2))).transpose(0, 1)),
    "time last": (2, lambda self, x: torch.stack(self.steps(x[..., t] for t in range(x.shape[-1])), -1)),
}


@pytest.mark.parametrize(("steps", "batch"), [(7, 3), (4, 4), (6, 1), (1, 1)])
@pytest.mark.parametrize("name", SEQUENCES)
def test_sequences(name, steps, batch):
    time_axis, forward = SEQUENCES[name]
    model, x = two_layers(forward), drive(4, steps=15, batch=5)
    sample = x[:steps, :batch].movedim(0, time_axis)
    network = assert_exports(model, x, sample, torch.stack(model.steps(x)))
    assert (network.steps, network.readout) == (max(steps, 2), None)
    assert convention_for(model, x[:steps, :batch]).time_axis == time_axis


def running_sum(self, steps):
    total = torch.zeros_like(steps[0])
    for step in steps:
        total += step
    return total


READOUTS = {
    "sum": ("sum", lambda self, steps: torch.stack(steps).sum(0)),
    "mean": ("mean", lambda self, steps: torch.stack(steps, 1).mean(dim=1)),
    "last": ("last", lambda self, steps: steps[-1]),
    "last of a stack": ("last", lambda self, steps: self.head(torch.stack(steps))[-1]),
    "running sum": ("sum", running_sum),
    "divided sum": ("mean", lambda self, steps: sum(steps) / len(steps)),
    "head on each step": ("sum", lambda self, steps: self.head(torch.stack(steps)).sum(0)),
    "head on the mean": ("mean", lambda self, steps: self.head(torch.stack(steps).mean(0))),
    "head on the sum": ("mean", lambda self, steps: self.head(sum(steps))),
    "populations": ("sum", lambda self, steps: torch.stack(steps).unflatten(2, (2, 3)).sum((0, 3))),
}


@pytest.mark.parametrize("name", READOUTS)
def test_readouts_of_a_static_input(name):
    readout, reduce = READOUTS[name]
    # As many steps as outputs, so that no shape tells which axis is time.
    model, sample = two_layers(lambda self, x: reduce(self, self.steps([x] * 6))), 3 * torch.rand(BATCH, 4)
    network, expected = export(model, sample), model(sample).detach()
    assert (network.steps, network.readout) == (6, readout)
    assert expected.std() > 0
    for simulator in (Reference(network), SnnTorch(model, sample)):
        steps = simulator.run(sample.expand(6, -1, -1)).output
        found = {"sum": steps.sum(0), "mean": steps.mean(0), "last": steps[-1]}[readout]
        np.testing.assert_allclose(found, expected, atol=1e-5)


def test_a_static_input_that_is_repeated_or_weighted_once():
    def forward(self, x):
        utils.reset(self)
        currents = self.fc(x.flatten(1)).unsqueeze(0).repeat(STEPS, 1, 1)
        return torch.stack([self.lif(current) for current in currents])

    model, sample = model_of(forward, fc=nn.Linear(4, 5), lif=lif()), torch.rand(BATCH, 2, 2)
    assert_exports(model, sample.expand(STEPS, -1, -1, -1), sample, model(sample))


def test_the_number_of_steps_as_an_argument():
    model, x = two_layers(lambda self, x, steps: torch.stack(self.steps([x] * steps))), drive(4)[:1]
    assert assert_exports(model, x.expand(9, -1, -1), (x[0], 9), model(x[0], 9)).steps == 9


def test_a_batch_size_that_is_written_into_the_model():
    model = model_of(lambda self, x: self.lif(self.fc(x.view(4, -1))), fc=nn.Linear(6, 5), lif=lif())
    x = drive(2, 3, batch=6)
    expected = np.concatenate([by_hand(model, x[:, :4].clone())[:, :2], by_hand(model, x[:, 2:].clone())], 1)
    assert_exports(model, x, x[0, :4], torch.tensor(expected))


# The model is left alone


def test_export_leaves_no_mark():
    def forward(self, x):
        utils.reset(self)
        self.calls.append(torch.rand(1))
        return torch.stack([self.lif(self.drop(self.norm(self.fc(frame)))) for frame in x])

    layers = {"fc": nn.Linear(4, 5), "norm": nn.BatchNorm1d(5), "drop": nn.Dropout(), "lif": lif()}
    model, bystander, x = model_of(forward, calls=[], lock=threading.Lock(), **layers), lif(), drive(4)
    model(x).sum().backward()
    bystander(x[0])
    state, mem, gradient = copy.deepcopy(model.state_dict()), model.lif.mem, model.fc.weight.grad.clone()
    instances, rng = list(snn.SpikingNeuron.instances), torch.get_rng_state()

    export(model, x)
    trace(model, x, convention_for(model, x))
    assert torch.equal(torch.get_rng_state(), rng)
    SnnTorch(model, x).run(x)

    assert all(torch.equal(value, state[name]) for name, value in model.state_dict().items())
    assert model.lif.mem is mem
    assert mem.grad_fn is not None
    assert torch.equal(model.fc.weight.grad, gradient)
    assert all(module.training and "forward" not in vars(module) for module in model.modules())
    assert len(model.calls) == 1
    assert torch.equal(bystander.mem, x[0])
    assert snn.SpikingNeuron.instances == instances


def test_float64_model_numpy_sample_and_inference_mode():
    model, x = nn.Sequential(nn.Linear(4, 5), lif()), drive(4)
    expected = by_hand(model, x)
    with torch.inference_mode():
        network = export(model.double(), x[0, 0].double().numpy(), dt=1e-3)
    assert (model[0].weight.dtype, network.dt) == (torch.float64, 1e-3)
    np.testing.assert_array_equal(Reference(network).run(x).output, expected)


def test_a_device_that_is_named_in_forward_is_redirected():
    def forward(self, x):
        return self.lif(self.fc(x.to("cuda").cuda()) + torch.ones(5, device="cuda", dtype=torch.float64))

    model, x = model_of(forward, fc=nn.Linear(4, 5), lif=lif()), drive(4)
    expected = torch.tensor(by_hand(model.lif, model.fc(x) + 1))
    assert_exports(model.double(), x, expected=expected)


def test_a_model_that_casts_its_input_to_float64():
    model = model_of(lambda self, x: self.lif(self.fc(x.double())), fc=nn.Linear(4, 5), lif=lif()).double()
    assert_exports(model, drive(4))


# Refusals


class Adaptive(snn.Leaky):
    def fire(self, mem):
        return super().fire(mem - mem.mean())


def around(function, **members):
    return model_of(lambda self, x: self.lif(function(self, x)), lif=lif(), **members)


def looping(function):
    return two_layers(lambda self, x: function(torch.stack(self.steps([x] * 5))))


def filtered(self, x):
    self.trace = 0.5 * self.trace + x
    return self.trace


def clamped_state(self, x, mem=None):
    spikes, mem = self.lif(x, mem)
    return spikes, mem.clamp(min=0)


def clamped_unseen(self, x):
    spikes = self.lif(x)
    self.lif.mem.data.clamp_(min=0)
    return spikes


def one_odd_step(self, x):
    return torch.stack(self.steps(2 * x if step == 17 else x for step in range(30)))


REFUSED = {
    r"'0' \(Alpha\).*use Synaptic": lambda: nn.Sequential(snn.Alpha(0.9, 0.8, init_hidden=True)),
    r"'0' \(SLSTM\).*use RLeaky": lambda: nn.Sequential(snn.SLSTM(4, 3, init_hidden=True)),
    r"'0' \(LeakyParallel\).*use Linear and Leaky": lambda: nn.Sequential(snn.LeakyParallel(4, 3)),
    r"'inner' \(StateLeaky\).*use Leaky": lambda: around(
        lambda self, x: self.inner(x[None])[0][0], inner=snn.StateLeaky(0.9, 4)
    ),
    r"'0' \(DeltaLeaky\).*use Leaky": lambda: nn.Sequential(snn.DeltaLeaky(beta=0.9, init_hidden=True)),
    r"fails when it is run.*any real input": lambda: model_of(
        lambda self, x: (self.lif(x), torch.bernoulli(x)), lif=lif()
    ),
    r"'0' \(Leaky\): inhibition": lambda: nn.Sequential(lif(inhibition=True)),
    r"'0' \(Leaky\): state_quant": lambda: nn.Sequential(lif(state_quant=torch.round)),
    r"'0' \(Adaptive\).*replaces Leaky.fire": lambda: nn.Sequential(Adaptive(0.9, init_hidden=True)),
    r"'0'.*R \* C is below": lambda: nn.Sequential(snn.Lapicque(0.2, init_hidden=True)),
    r"'0'.*negative threshold": lambda: nn.Sequential(
        lif(threshold=-1.0, reset_mechanism="zero", reset_delay=False)
    ),
    r"'0'.*threshold holds NaN": lambda: nn.Sequential(lif(threshold=float("nan"))),
    r"'1' \(ReLU\): relu.*spiking neuron": lambda: nn.Sequential(
        nn.Linear(4, 4), nn.ReLU(inplace=True), lif()
    ),
    r"'0' \(LayerNorm\).*use BatchNorm": lambda: nn.Sequential(nn.LayerNorm(4), lif()),
    r"'1' \(LogSoftmax\).*values before it": lambda: nn.Sequential(lif(), nn.LogSoftmax(1)),
    r"'0'.*track_running_stats": lambda: nn.Sequential(nn.BatchNorm1d(4, track_running_stats=False), lif()),
    r"'2'.*move it after the neuron": lambda: nn.Sequential(
        nn.Unflatten(1, (1, 4)), nn.Conv1d(1, 2, 1), nn.MaxPool1d(2), lif()
    ),
    r"'2'.*differ in height": lambda: nn.Sequential(
        lif(graded_spikes_factor=torch.arange(1.0, 5)), nn.Unflatten(1, (1, 4)), nn.MaxPool1d(2)
    ),
    r"'1' \(AdaptiveAvgPool1d\).*evenly": lambda: nn.Sequential(
        nn.Unflatten(1, (1, 4)), nn.AdaptiveAvgPool1d(3)
    ),
    r"'lif'.*shared between two layers": lambda: around(
        lambda self, x: self.fc(self.lif(x)), fc=nn.Linear(4, 3)
    ),
    r"'lif'.*two layers": lambda: around(lambda self, x: self.fc(self.lif(x)), fc=nn.Linear(4, 4)),
    r"Net.forward.*control flow": lambda: around(lambda self, x: x if x.sum() > 0 else -x),
    r"Net.forward.*by a signal": lambda: around(lambda self, x: x * x),
    r"Net.forward.*noise outside": lambda: around(lambda self, x: x + torch.randn_like(x)),
    r"Net.forward.*differs between samples": lambda: around(lambda self, x: x + torch.randn(x.shape)),
    r"Net.forward.*samples of a batch": lambda: around(lambda self, x: x - x.mean(0)),
    r"'dropout'.*training=self.training": lambda: around(lambda self, x: F.dropout(x, 0.5)),
    r"'lif'.*changes from step to step": lambda: around(filtered, trace=0),
    r"'lif1'.*changes from step to step": lambda: two_layers(one_odd_step),
    r"'lif'.*own `mem`": lambda: model_of(clamped_state, lif=snn.Leaky(0.9)),
    r"'lif'.*reset between calls": lambda: model_of(
        lambda self, x: self.lif(x, self.lif.init_leaky())[0], lif=snn.Leaky(0.9)
    ),
    r"'lif'.*does not start at zero": lambda: model_of(
        lambda self, x, mem=None: self.lif(x, torch.ones_like(x) if mem is None else mem), lif=snn.Leaky(0.9)
    ),
    r"result.*not every step": lambda: looping(lambda steps: steps[2:].sum(0)),
    r"max has no mapping": lambda: looping(lambda steps: steps.max(0)[0]),
    r"result.*no tensor": lambda: model_of(lambda self, x: None),
    # Only the replay can find these.
    r"'0'.*spike_grad": lambda: nn.Sequential(lif(spike_grad=torch.sigmoid)),
    r"'lif'.*on replay": lambda: model_of(clamped_unseen, lif=lif()),
}


@pytest.mark.filterwarnings("ignore:Inhibition")
@pytest.mark.parametrize("message", REFUSED)
def test_refusals_name_the_layer_and_a_way_out(message):
    with pytest.raises(ExportError, match=message) as refusal:
        export(REFUSED[message](), torch.rand(BATCH, 4))
    assert "\n" not in str(refusal.value)


def test_replay_reaches_a_layer_that_no_input_makes_spike():
    weak = nn.Linear(4, 4, bias=False)
    weak.weight.data = 0.01 * torch.eye(4)
    half_height = lif(spike_grad=lambda shifted: 0.5 * (shifted > 0))
    with pytest.raises(ExportError, match=r"layer '2'.*on replay"):
        export(nn.Sequential(lif(), weak, half_height), torch.rand(BATCH, 4))


def test_replay_forgives_a_tie_and_nothing_else():
    model, x = nn.Sequential(lif(1.0), lif(1.0, threshold=1.5)), torch.full((8, 1, 1), 0.25)
    network, expected = export(model, x[0]), SnnTorch(model, x[0]).run(x, record=True)

    def compare(threshold):
        first = replace(network.nodes[0], op=replace(network.nodes[0].op, threshold=threshold))
        changed = replace(network, nodes=(first, network.nodes[1]))
        return require_same(changed, expected, Reference(changed).run(x, record=True))

    assert compare(1.0).all()
    assert compare(1 - 1e-6).ravel().tolist() == [True] * 3 + [False] * 5
    with pytest.raises(ExportError, match=r"layer '0'.*step 3"):
        compare(0.99)


def test_a_second_input_is_refused():
    model = model_of(lambda self, x, y: self.lif(x + y), lif=lif())
    with pytest.raises(ExportError, match=r"argument 2.*one input"):
        export(model, (torch.rand(2, 4), torch.rand(2, 4)))


@pytest.mark.parametrize(
    ("error", "message", "call"),
    [
        (ExportError, r"fails on a sample of shape \(2, 5\)", lambda model: export(model, torch.ones(2, 5))),
        (ExportError, "a batch", lambda model: export(two_layers(TwoLayers.steps), torch.ones(9, 4))),
        (InputError, "NaN", lambda model: export(model, torch.full((2, 4), torch.nan))),
        (InputError, "one batch", lambda model: export(model, torch.ones(0, 4))),
        (InputError, "real numbers", lambda model: export(model, "sample")),
        (InputError, "dt must be", lambda model: export(model, torch.ones(2, 4), dt=0)),
        (InputError, "nn.Module", lambda model: export(model.state_dict(), torch.ones(2, 4))),
        (ExportError, "no values yet", lambda model: export(nn.LazyLinear(3), torch.ones(2, 4))),
        (InputError, "cannot run", lambda model: plain_loop(model, torch.ones(3, 2, 5))),
    ],
)
def test_bad_input(error, message, call):
    with pytest.raises(error, match=message):
        call(nn.Sequential(nn.Linear(4, 3), lif()))


# The simulator, the plain loop and the traced graph


def test_steps_equal_a_run_and_samples_do_not_leak():
    model, x = two_layers(started_when_none), drive(4)
    simulator = SnnTorch(model, x[0])
    simulator.step(10 * x[0])
    result = simulator.run(x, record=True)
    np.testing.assert_array_equal([simulator.step(frame) for frame in x], result.output)
    np.testing.assert_array_equal(result.traces["lif2"].spikes, torch.stack(model.steps(x)).detach())
    np.testing.assert_array_equal(result.spike_counts["lif1"], result.traces["lif1"].spikes.sum((0, 1)))
    with pytest.raises(InputError, match="batch size changed"):
        simulator.step(x[0, :1])


def test_the_simulator_runs_what_export_refuses():
    model, x = two_layers(lambda self, x: torch.stack(self.steps(x.square().unbind(1)), 1)), drive(4)
    expected = torch.stack(model.steps(x.square())).detach()
    np.testing.assert_array_equal(SnnTorch(model, x.transpose(0, 1)).run(x).output, expected)


def test_a_model_with_its_own_loop_says_what_it_cannot_run():
    simulator = SnnTorch(looping(lambda steps: steps), torch.rand(2, 4))
    with pytest.raises(InputError, match="own time loop"):
        simulator.step(torch.rand(2, 4))
    with pytest.raises(InputError, match="runs 5 steps"):
        simulator.run(torch.ones(6, 2, 4))
    with pytest.raises(InputError, match="static input"):
        simulator.run(torch.rand(5, 2, 4))


def test_plain_loop_has_the_gradients_of_a_hand_written_loop():
    model, x = two_layers(in_one_tuple), drive(4)
    expected = torch.autograd.grad(torch.stack(model.steps(x)).sum(), model.fc1.weight)[0]
    for _ in range(2):
        spikes, (mem1, _) = plain_loop(model, x)
        torch.testing.assert_close(torch.autograd.grad(spikes.sum(), model.fc1.weight)[0], expected)
    assert expected.any()
    assert mem1.shape == (STEPS, BATCH, 6)


def test_plain_loop_clears_state_that_starts_as_a_class_attribute():
    def forward(self, x):
        spikes, *self.state = returned_flat(self, x, self.state)
        return spikes

    model, x = two_layers(forward), drive(4)
    type(model).state = None
    for _ in range(2):
        assert torch.equal(plain_loop(model, x), torch.stack(model.steps(x)))


def test_the_traced_graph_refers_to_the_live_model_in_its_mode():
    layers = (nn.Linear(4, 5), nn.BatchNorm1d(5), nn.Dropout(), pruned(nn.Linear(5, 5)), lif(output=True))
    model, x = nn.Sequential(*layers), drive(4)
    graph = trace(model, x, convention_for(model, x))
    linear, norm, dropout, masked, neuron, membrane = (node.operation for node in graph.nodes)
    assert [op.module for op in (linear, norm, dropout, masked, neuron)] == list(layers)
    assert linear.arguments["weight"] is model[0].weight
    assert norm.arguments["running_mean"] is model[1].running_mean
    assert (norm.arguments["training"], dropout.kind, membrane.kind) == (True, "dropout", "membrane")
    assert (linear.live, norm.live, masked.live, graph.cuts_gradients) == (True, True, False, False)
    assert [returned.node for returned in graph.returns] == ["4", "4.mem"]
    assert "dropout" not in [n.operation.kind for n in trace(model.eval(), x, graph.convention).nodes]


@pytest.mark.parametrize(
    "layer",
    [
        *(
            nn.ReLU(inplace=True),
            nn.ReLU6(),
            nn.LeakyReLU(0.3),
            nn.ELU(2),
            nn.GELU(),
            nn.SiLU(),
            nn.Softplus(2),
        ),
        *(nn.Hardtanh(-0.3, 0.4, inplace=True), nn.Tanh(), nn.Sigmoid(), nn.Softmax(1), nn.LogSoftmax(-1)),
        *(nn.LayerNorm(3), nn.GroupNorm(1, 2), nn.ConvTranspose1d(2, 3, 2, stride=2)),
        model_of(lambda self, x: x.clamp_(0, max=0.5)),
    ],
    ids=lambda layer: type(layer).__name__,
)
def test_stateless_layers_are_traced_but_not_exported(layer):
    model, x = nn.Sequential(layer, lif()), drive(2, 3)
    operation, frame = trace(model, x, convention_for(model, x)).nodes[0].operation, x[0].clone()
    assert torch.equal(operation(frame), layer(x[0].clone()))
    assert torch.equal(frame, x[0])
    with pytest.raises(ExportError, match=r"layer '0'.*has no mapping"):
        export(model, frame)


def test_the_traced_graph_shows_cut_gradients():
    model, x = two_layers(in_attributes), drive(4)
    assert trace(model, x, convention_for(model, x)).cuts_gradients


@pytest.mark.parametrize("seed", range(60))
def test_generated_models(seed):
    model, sample, x = generated_model(seed)
    network, expected = export(model, sample), SnnTorch(model, sample).run(x, record=True)
    found = Reference(network).run(x, record=True)
    together = require_same(network, expected, found)
    assert together.mean() > 0.7
    np.testing.assert_allclose(found.output[together], expected.output[together], rtol=1e-3, atol=1e-3)
    assert all(0.02 < layer.spikes.mean() < 0.7 for layer in expected.traces.values())

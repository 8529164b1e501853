"""`accelerate` against snnTorch's own loop, written out here."""

import copy
import itertools
import os
import subprocess
import sys

import numpy as np
import pytest
import snntorch as snn
import torch
from snntorch import surrogate, utils
from torch import nn
from torch.nn.utils import parametrizations, parametrize
from torch.utils._pytree import tree_flatten, tree_map

from neurodyn.acceleration import accelerate, threads
from neurodyn_exporters.errors import InputError

STEPS, BATCH, INPUTS, WIDTH = 12, 5, 7, 37


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def drive(*shape, steps=STEPS, batch=BATCH):
    return 2 * torch.randn(steps, batch, *shape or (INPUTS,))


def leaky(beta=0.8, **options):
    return snn.Leaky(beta, **{"init_hidden": True, "threshold": 0.5} | options)


def two_layers(*middle, last=None):
    middle = middle or (leaky(),)
    return nn.Sequential(nn.Linear(INPUTS, WIDTH), *middle, nn.Linear(WIDTH, 4), last or leaky(output=True))


def snntorch_loop(model, x):
    for module in model.modules():
        if isinstance(module, snn.SpikingNeuron):
            module.reset_mem()
    return stacked([model(frame) for frame in x])


def stacked(steps):
    return tree_map(lambda *tensors: torch.stack(tensors), *steps)


def called_once(model, x):
    return model(x)


def outputs_and_gradients(run, model, x):
    """Every output counts toward the loss, each element with a weight of its own."""
    torch.manual_seed(1)
    x = x.clone().requires_grad_()
    outputs, structure = tree_flatten(run(x))
    loss = sum((output * torch.randn(output.shape)).sum() for output in outputs)
    sources = {"input": x} | {name: p for name, p in model.named_parameters() if p.requires_grad}
    gradients = torch.autograd.grad(loss, list(sources.values()), allow_unused=True)
    return structure, outputs, dict(zip(sources, gradients, strict=True))


def assert_same(model, x, *, plain=snntorch_loop, reason=None, fast=None):
    fast = fast or accelerate(model)
    structure, outputs, gradients = outputs_and_gradients(fast, model, x)
    assert fast.fused == (reason is None), fast.reason
    assert reason is None or reason in fast.reason
    wanted_structure, wanted_outputs, wanted = outputs_and_gradients(lambda x: plain(model, x), model, x)
    assert structure == wanted_structure
    assert max(output.std() for output in wanted_outputs) > 0
    torch.testing.assert_close(outputs, wanted_outputs, rtol=1e-5, atol=2e-5)
    assert wanted["input"].any()
    for name, gradient in wanted.items():
        if gradient is None:
            assert gradients[name] is None, name
        else:
            assert (gradients[name] - gradient).norm() <= 1e-4 * gradient.norm() + 1e-6, name
    return wanted_outputs


def neuron(kind, width, per_neuron, **options):
    def value(low, high):
        return torch.linspace(low, high, width) if per_neuron else (low + high) / 2

    # Per-neuron decays reach past both ends of snnTorch's clamp.
    options |= {"beta": value(-0.1, 1.2), "threshold": value(0.1, 0.6), "init_hidden": True}
    options |= {"learn_beta": True, "learn_threshold": True}
    current = {"alpha": value(1.1, -0.2), "learn_alpha": True}
    one_to_one, dense = {"all_to_all": False, "V": value(-0.7, 0.3)}, {"linear_features": width}
    graded = {"graded_spikes_factor": value(0.5, 2.0), "learn_graded_spikes_factor": True}
    cls, own = {
        "Leaky": (snn.Leaky, graded),
        "Synaptic": (snn.Synaptic, current),
        "RLeaky": (snn.RLeaky, dense),
        "RLeaky one-to-one": (snn.RLeaky, one_to_one),
        "RSynaptic": (snn.RSynaptic, current | dense),
        "RSynaptic one-to-one": (snn.RSynaptic, current | one_to_one),
    }[kind]
    return cls(**options, **own)


KINDS = ("Leaky", "Synaptic", "RLeaky", "RLeaky one-to-one", "RSynaptic", "RSynaptic one-to-one")
MECHANISMS = ("subtract", "zero", "none")
# snnTorch's RSynaptic fails with reset_delay=False unless its state is passed in.
VARIANTS = [v for v in itertools.product(KINDS, MECHANISMS, (True, False)) if v[2] or "RSyn" not in v[0]]


@pytest.mark.parametrize(("kind", "mechanism", "delay"), VARIANTS)
def test_every_neuron_and_reset(kind, mechanism, delay):
    options = {"reset_mechanism": mechanism, "reset_delay": delay}
    model = two_layers(
        neuron(kind, WIDTH, True, **options), last=neuron(kind, 4, False, output=True, **options)
    )
    assert 0.02 < (assert_same(model, drive())[0] > 0).float().mean() < 0.98


@pytest.mark.parametrize("mechanism", MECHANISMS)
def test_lapicque(mechanism):
    options = {"init_hidden": True, "reset_mechanism": mechanism, "learn_threshold": True}
    last = snn.Lapicque(R=5.0, C=1e-3, time_step=1e-3, threshold=0.2, output=True, **options)
    assert assert_same(two_layers(snn.Lapicque(0.6, threshold=0.3, **options), last=last), drive())[0].any()


@pytest.mark.parametrize("kind", ["Leaky", "Synaptic"])
@pytest.mark.parametrize(("mechanism", "delay"), list(itertools.product(MECHANISMS[:2], (True, False))))
def test_thresholds_that_training_takes_below_zero(kind, mechanism, delay):
    model = two_layers(neuron(kind, WIDTH, True, reset_mechanism=mechanism, reset_delay=delay))
    fast = accelerate(model)
    fast(drive())
    model[1].threshold.data -= 0.3
    assert_same(model, drive(), fast=fast)


@pytest.mark.parametrize(
    "spike_grad",
    [
        surrogate.atan(alpha=5),
        surrogate.fast_sigmoid(),
        surrogate.fast_sigmoid(slope=3),
        surrogate.sigmoid(slope=2.5),
        surrogate.straight_through_estimator(),
    ],
)
def test_surrogates(spike_grad):
    assert_same(two_layers(leaky(spike_grad=spike_grad, learn_threshold=True)), drive())


def test_a_steep_sigmoid_has_its_true_slope_where_snntorch_overflows():
    x = torch.linspace(-6, 6, 601).reshape(1, 1, -1).requires_grad_()
    accelerate(nn.Sequential(leaky(threshold=0.0, spike_grad=surrogate.sigmoid())))(x).sum().backward()
    z = 25 * x.detach().double()
    torch.testing.assert_close(x.grad.double(), 25 * z.sigmoid() * (-z).sigmoid(), rtol=1e-3, atol=1e-12)


@pytest.mark.parametrize(
    ("steps", "batch", "inputs", "width"), [(1, 1, 1, 9), (2, 7, 300, 33), (9, 1, 5, 130), (3, 16, 9, 5)]
)
def test_sizes_that_leave_remainders(steps, batch, inputs, width):
    last = neuron("RSynaptic", width, True, output=True)
    assert_same(nn.Sequential(nn.Linear(inputs, width), last), drive(inputs, steps=steps, batch=batch))


@pytest.mark.parametrize("density", [0.01, 0.1, 0.6])
@pytest.mark.parametrize("bias", [True, False])
def test_sparse_input(density, bias):
    model = nn.Sequential(nn.Linear(150, 141, bias), leaky(), nn.Linear(141, 100, bias), leaky(output=True))
    assert_same(model, drive(150) * (torch.rand(STEPS, BATCH, 150) < density))


@pytest.fixture
def three_threads(monkeypatch):
    """Even the smallest work is divided, and unevenly."""
    monkeypatch.setattr(threads, "_CYCLES_PER_PART", 1)
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    yield
    torch.set_num_threads(before)


@pytest.mark.usefixtures("three_threads")
@pytest.mark.parametrize("per_neuron", [True, False])
@pytest.mark.parametrize("kind", KINDS)
def test_several_threads(kind, per_neuron):
    hidden = neuron(kind, 112, per_neuron, reset_delay="RSyn" in kind)
    last = neuron(kind, 4, per_neuron, output=True)
    model = nn.Sequential(nn.Linear(70, 112), hidden, nn.Linear(112, 4), last)
    x = drive(70, steps=4) * (torch.rand(4, BATCH, 70) < 0.1)
    fast = accelerate(model)
    assert_same(model, x, fast=fast)
    x[-1] = drive(70)[0]  # only the last thread's share is too dense for the sparse product
    assert_same(model, x, fast=fast)
    divided = fast(x)
    torch.set_num_threads(1)
    assert all(map(torch.equal, divided, fast(x)))


@pytest.mark.parametrize("threshold", [0.1, 2.0])
def test_wide_recurrent_layers_that_fire_often_or_seldom(threshold):
    neurons = snn.RLeaky(0.8, linear_features=270, threshold=threshold, init_hidden=True, output=True)
    rate = assert_same(nn.Sequential(nn.Linear(INPUTS, 270), neurons), drive(batch=18))[0].mean()
    assert rate > 0.35 if threshold < 1 else 0.01 < rate < 0.15


def test_a_samples_result_does_not_depend_on_its_batch():
    fast = accelerate(nn.Sequential(nn.Linear(300, 128), leaky(output=True)))
    x = drive(300)
    x[:, 0] *= torch.rand(STEPS, 300) < 0.05  # alone, it takes the sparse product
    assert torch.equal(fast(x)[1][:, :1], fast(x[:, :1])[1])


def test_a_loss_on_spike_counts_with_strided_input():
    model, labels = two_layers(last=leaky(threshold=0.1)), torch.arange(BATCH) % 4
    x = drive().transpose(0, 1).contiguous().transpose(0, 1)
    found, wanted = (
        torch.autograd.grad(nn.functional.cross_entropy(spikes.sum(0), labels), list(model.parameters()))
        for spikes in (accelerate(model)(x), snntorch_loop(model, x))
    )
    torch.testing.assert_close(found, wanted)


@pytest.mark.parametrize("mechanism", MECHANISMS)
@pytest.mark.parametrize("kind", ["Leaky", "Synaptic", "RLeaky"])
def test_a_loss_on_one_state_alone_reaches_the_same_parameters(kind, mechanism):
    class OneState(nn.Sequential):
        def forward(self, x):
            return super().forward(x)[1]

    last = neuron(kind, 4, True, reset_mechanism=mechanism, output=True)
    assert_same(OneState(*two_layers(last=last)), drive())


def test_frozen_layers_and_plain_numbers():
    model = two_layers(leaky(np.float64(0.7), threshold=1))
    model[0].requires_grad_(False)
    model[2].bias.requires_grad_(False)
    assert_same(model, drive())


def test_one_bias_for_a_whole_layer():
    model = two_layers()
    model[0].bias = nn.Parameter(torch.tensor([0.3]))
    assert_same(model, drive())


def test_convolution_pooling_and_parameters_per_channel():
    per_channel = leaky(torch.rand(6, 1, 1), learn_beta=True, threshold=torch.rand(1, 6, 4, 4))
    model = nn.Sequential(
        nn.Sequential(nn.Conv2d(2, 6, 3, padding=1), nn.BatchNorm2d(6), nn.MaxPool2d(2), per_channel),
        *(nn.Conv2d(6, 4, 1, groups=2), leaky(threshold=0.1), nn.AvgPool2d(2), nn.Flatten()),
        *(nn.Linear(16, 3), leaky(output=True)),
    )
    assert_same(model.eval(), drive(2, 8, 8))


def test_large_images_run_in_parts_with_pooled_spikes_and_dropout():
    model = nn.Sequential(
        *(nn.Conv2d(1, 16, 1), leaky(learn_threshold=True), nn.MaxPool2d(2), nn.Dropout2d(0.3)),
        leaky(threshold=1.1, output=True),
    )
    # Whole numbers, so that no rounding can tip one of a million neurons over its threshold.
    model[0].weight.data, model[0].bias.data = torch.randn(16, 1, 1, 1).round(), torch.zeros(16)
    x = drive(1, 36, 36).round()
    assert_same(model, x)
    assert accelerate(model)(x)[0].is_contiguous()


@pytest.mark.parametrize("layer", [nn.ReLU(inplace=True), nn.Tanh(), nn.GELU(), nn.LayerNorm(WIDTH)])
def test_stateless_layers_that_export_refuses(layer):
    assert_same(two_layers(layer, leaky(threshold=0.3)), drive())


def test_dropout_draws_the_plain_loops_masks_and_follows_the_mode():
    model = two_layers(nn.Dropout(0.2), leaky(), nn.Dropout(0.4))
    fast = accelerate(model)
    for mode in (True, False, True):
        fast.train(mode)
        assert model.training == mode
        assert_same(model, drive(), fast=fast)


class Tutorial(nn.Module):
    """The loop is inside. `frame` picks a step's input, and `gather` joins the steps."""

    def __init__(self, frame, gather=torch.stack):
        super().__init__()
        self.frame, self.gather, self.steps = frame, gather, STEPS
        self.fc1, self.lif1 = nn.Linear(INPUTS, WIDTH), snn.Leaky(0.9)
        self.fc2, self.lif2 = nn.Linear(WIDTH, 4), snn.Synaptic(0.5, 0.8, threshold=0.3)

    def forward(self, x):
        mem1, (syn2, mem2) = self.lif1.init_leaky(), self.lif2.init_synaptic()
        spikes, membranes = [], []
        for step in range(self.steps):
            spk1, mem1 = self.lif1(self.fc1(self.frame(x, step)), mem1)
            spk2, syn2, mem2 = self.lif2(self.fc2(spk1), syn2, mem2)
            spikes.append(spk2)
            membranes.append(mem2)
        return self.gather(spikes), self.gather(membranes)


LAYOUTS = {
    "time first": (lambda x, step: x[step], lambda x: x),
    "batch first": (lambda x, step: x[:, step], lambda x: x.transpose(0, 1)),
    "static": (lambda x, step: x, lambda x: x[0]),
}
READOUTS = {
    "stack": torch.stack,
    "batch first": lambda steps: torch.stack(steps, 1),
    "list": list,
    "sum": sum,
    "mean": lambda steps: torch.stack(steps).mean(0),
    "last": lambda steps: steps[-1],
}


@pytest.mark.parametrize(("layout", "readout"), list(zip([*LAYOUTS] * 2, READOUTS, strict=True)))
def test_a_loop_inside_takes_and_returns_what_the_model_does(layout, readout):
    frame, arrange = LAYOUTS[layout]
    model = Tutorial(frame, READOUTS[readout])
    fast = accelerate(model)
    for batch, model.steps in ((BATCH, STEPS), (3, STEPS), (3, 6)):
        assert_same(model, arrange(drive(steps=model.steps, batch=batch)), plain=called_once, fast=fast)


def test_a_number_of_steps_kept_outside_the_model_is_followed():
    class Net(Tutorial):
        def forward(self, x):
            mem = self.lif1.init_leaky()
            for _ in range(num_steps):
                _, mem = self.lif1(self.fc1(x), mem)
            return mem

    num_steps = 8
    fast = accelerate(Net(None))
    fast(drive()[0])
    num_steps = 5
    assert_same(fast.model, drive()[0], plain=called_once, fast=fast)


def test_a_loop_inside_that_resets_a_sequential():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = two_layers()

        def forward(self, x):
            utils.reset(self.layers)
            return torch.stack([self.layers(frame)[1] for frame in x])

    assert_same(Net(), drive(), plain=called_once)


class Residual(nn.Module):
    """State is passed in and out. The hidden spikes also skip a layer, a step late."""

    def __init__(self):
        super().__init__()
        self.fc1, self.fc2, self.gain = nn.Linear(INPUTS, 9), nn.Linear(9, 9), nn.Parameter(torch.rand(9))
        self.lif1 = snn.RSynaptic(0.5, 0.8, linear_features=9)
        self.lif2 = snn.Leaky(0.9)

    def forward(self, x, spk1, syn1, mem1, mem2):
        before = 0 if spk1 is None else spk1
        spk1, syn1, mem1 = self.lif1(self.fc1(x), spk1, syn1, mem1)
        spk2, mem2 = self.lif2(self.fc2(spk1) + spk1 * self.gain + before, mem2)
        return spk2, spk1, syn1, mem1, mem2


def test_passed_state_with_residual_sums():
    def plain(model, x):
        steps = [[torch.zeros(BATCH, 9)] * 5]
        for frame in x:
            steps.append(model(frame, *steps[-1][1:]))
        return stacked(steps[1:])

    assert_same(Residual(), drive(), plain=plain)


class Attributes(nn.Module):
    """State is kept in attributes. `between` makes the second layer's input."""

    def __init__(self, between=lambda self, spikes: spikes):
        super().__init__()
        self.between, self.mem, self.last = between, None, None
        self.fc1, self.lif1 = nn.Linear(INPUTS, 4), snn.Leaky(0.9)
        self.fc2, self.lif2 = nn.Linear(4, 4), leaky(threshold=0.2, output=True)

    def forward(self, x):
        spikes, self.mem = self.lif1(self.fc1(x), self.mem)
        self.last, membrane = self.lif2(self.fc2(self.between(self, spikes)))
        return {"spikes": self.last, "membrane": membrane}


def attributes_loop(model, x):
    model.mem = model.last = None
    return snntorch_loop(model, x)


@pytest.mark.parametrize(
    ("between", "reason"),
    [
        (lambda self, s: s, None),
        (lambda self, s: s if self.last is None else s + self.last, "feed back in a loop"),
        (lambda self, s: s + s.detach(), "detaches"),
        (lambda self, s: s * self.fc1.bias.exp(), "not a parameter or a buffer"),
        (lambda self, s: s if s.sum() > 3 else 2 * s, "control flow"),
    ],
)
def test_state_in_attributes(between, reason):
    assert_same(Attributes(between), drive(), plain=attributes_loop, reason=reason)


def test_a_model_that_leaves_a_result_in_an_attribute_still_does():
    class Regularised(Tutorial):
        def forward(self, x):
            spikes, _ = super().forward(x)
            self.activity = spikes.mean()
            return spikes

    model = Regularised(LAYOUTS["time first"][0])
    fast = accelerate(model)
    for _ in range(2):
        assert fast(drive()).mean() == model.activity
        assert "'activity'" in fast.reason


class Rounded(nn.Module):
    def forward(self, weight):
        return weight + ((weight * 13.7).round() / 13.7 - weight).detach()


def test_parametrised_weights_added_later_are_used_and_trained():
    model = two_layers(neuron("RLeaky", WIDTH, True))
    fast = accelerate(model)
    fast(drive())
    for layer in (model[0], model[1].recurrent):
        parametrize.register_parametrization(layer, "weight", Rounded())
    parametrizations.weight_norm(model[2])
    assert_same(model, drive(), fast=fast)
    model[0].parametrizations.weight.original.data.mul_(1.5)
    assert_same(model, drive(), fast=fast)


def test_it_follows_the_models_parameters_and_settings():
    model, x = two_layers(leaky(learn_beta=True)), drive()
    fast = accelerate(model)
    assert [id(p) for p in fast.parameters()] == [id(p) for p in model.parameters()]
    fast(x)[1].sum().backward()
    changes = (
        torch.optim.SGD(fast.parameters(), 1e-3).step,
        lambda: model.load_state_dict(two_layers().state_dict()),
        lambda: model.load_state_dict(two_layers().state_dict(), assign=True),
        lambda: setattr(model[1], "threshold", torch.rand(WIDTH)),
        lambda: setattr(model[1], "spike_grad", surrogate.fast_sigmoid(2)),
        lambda: setattr(model[1], "reset_delay", False),
        lambda: model.__setitem__(2, nn.Linear(WIDTH, 6)),
    )
    for change in changes:
        change()
        assert_same(model, x, fast=fast)


def test_a_copy_runs_its_own_model():
    fast = accelerate(two_layers())
    fast(drive())
    twin = copy.deepcopy(fast)
    twin.model[0].weight.data.neg_()
    assert_same(twin.model, drive(), fast=twin)


def test_inference_then_training_and_the_random_stream_is_untouched():
    model, x = two_layers(), drive()
    fast, stream = accelerate(model), torch.get_rng_state()
    with torch.inference_mode():
        spikes, _ = fast(x)
    assert torch.equal(stream, torch.get_rng_state())
    assert torch.equal(spikes, assert_same(model, x, fast=fast)[0])


def like_atan(x):
    return surrogate.ATan.apply(3 * x, 2.0)


like_atan.__name__, like_atan.__qualname__ = "inner", "atan.<locals>.inner"


@pytest.mark.filterwarnings("ignore:Inhibition")
@pytest.mark.parametrize(
    ("middle", "reason"),
    [
        (lambda: [leaky(spike_grad=like_atan)], "surrogate"),
        (lambda: [leaky(inhibition=True)], "inhibition"),
        (lambda: [leaky(state_quant=lambda v: v.clamp(-1, 1))], "state_quant"),
        (lambda: [snn.Alpha(0.9, 0.8, init_hidden=True)], "no mapping"),
        (lambda: [nn.BatchNorm1d(WIDTH), leaky()], "statistics"),
        (lambda: [nn.AlphaDropout(0.1), leaky()], "train mode"),
        (lambda: [leaky(torch.rand(BATCH, WIDTH))], "one per neuron"),
    ],
)
def test_what_cannot_be_fused_runs_the_plain_loop(middle, reason):
    assert_same(two_layers(*middle()), drive(), reason=reason)


def test_parametrisations_that_change_with_each_use_run_the_plain_loop():
    model = two_layers()
    parametrize.register_parametrization(model[0], "weight", nn.Dropout(0.3))
    assert_same(model, drive(), reason="random")


def test_a_hook_sees_each_step_and_nothing_else():
    model, seen = two_layers(), []
    fast = accelerate(model)
    fast(drive())
    with model[1].register_forward_hook(lambda module, x, spikes: seen.append(spikes)):
        fast(drive())
        assert "layer '1': its hook" in fast.reason
    assert len(seen) == STEPS
    assert_same(model, drive(), fast=fast)


def test_other_dtypes_run_the_plain_loop():
    model = nn.Sequential(nn.Linear(INPUTS, 4), leaky(output=True)).double()
    assert_same(model, drive().double(), reason="float64")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_cuda_runs_the_plain_loop():
    model, x = two_layers().cuda(), drive().cuda()
    fast = accelerate(model)
    torch.testing.assert_close(fast(x), snntorch_loop(model, x))
    assert "cuda" in fast.reason


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (torch.ones(STEPS, BATCH, INPUTS + 1), "shape"),
        (torch.ones(BATCH, INPUTS), "time, batch"),
        (torch.ones(0, BATCH, INPUTS), "empty"),
        (torch.ones(STEPS, BATCH, INPUTS, dtype=torch.int64), "dtype"),
        (torch.full((STEPS, BATCH, INPUTS), torch.nan), "NaN"),
        (np.ones((STEPS, BATCH, INPUTS)), "ndarray"),
    ],
)
def test_bad_input(x, message):
    fast = accelerate(two_layers())
    fast(drive())
    with pytest.raises(InputError, match=message):
        fast(x)


def test_only_modules_are_taken():
    with pytest.raises(InputError, match="not str"):
        accelerate("net.nir")


def test_gradients_are_never_silently_wrong():
    model = two_layers()
    loss = accelerate(model)(drive())[1].sum()
    with pytest.raises(InputError, match="second derivative"):
        torch.autograd.grad(loss, model[0].weight, create_graph=True)
    with torch.no_grad():
        model[2].weight.add_(1)
    with pytest.raises(RuntimeError, match="inplace"):
        loss.backward()


def test_the_kernels_work_on_a_processor_without_wide_vectors(tmp_path):
    generic = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-m", "pytest", "-q", __file__, "-k", "remainders or sparse_input"]
    done = subprocess.run(command, env=generic, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout

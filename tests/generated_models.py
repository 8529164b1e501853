"""Seeded random snnTorch models, in the styles that people write them, whose every layer spikes."""

import random

import snntorch as snn
import torch
from torch import nn

STEPS, BATCH, TARGET_RATE = 20, 4, 0.2
STYLES = ("sequential", "attributes", "passed", "static", "time-first", "batch-first")


class Stage(nn.Module):
    """Linear operations and then a neuron, with a skip from the stage's input if it is `residual`."""

    def __init__(self, synapses, neuron, residual):
        super().__init__()
        self.synapses, self.neuron, self.residual = synapses, neuron, residual

    def forward(self, x, state):
        current = self.synapses(x) + 0.3 * x if self.residual else self.synapses(x)
        result = self.neuron(current, *state)
        return result[0], result if isinstance(self.neuron, snn.RLeaky | snn.RSynaptic) else result[1:]


class Passed(nn.Module):
    """Takes its state and returns it."""

    def __init__(self, stages, head, reads_membrane):
        super().__init__()
        self.stages, self.head, self.reads_membrane = nn.ModuleList(stages), head, reads_membrane

    def at_rest(self):
        states = [stage.neuron.reset_mem() for stage in self.stages]
        return [state if isinstance(state, tuple) else (state,) for state in states]

    def advance(self, x, states):
        states = list(states)
        for index, stage in enumerate(self.stages):
            x, states[index] = stage(x, states[index])
        return self.head(states[-1][-1] if self.reads_membrane else x), states

    def forward(self, x, states=None):
        return self.advance(x, states or self.at_rest())


class Attributes(Passed):
    states = None

    def forward(self, x):
        output, self.states = self.advance(x, self.states or self.at_rest())
        return output


class Looping(Passed):
    def __init__(self, stages, head, reads_membrane, style, readout):
        super().__init__(stages, head, reads_membrane)
        self.style, self.readout = style, readout

    def forward(self, x):
        frames = [x] * STEPS if self.style == "static" else x.unbind(int(self.style == "batch-first"))
        states, outputs = self.at_rest(), []
        for frame in frames:
            output, states = self.advance(frame, states)
            outputs.append(output)
        if self.readout == "stack":
            return torch.stack(outputs, int(self.style == "batch-first")), states
        steps = torch.stack(outputs)
        return {"list": outputs, "sum": steps.sum(0), "mean": steps.mean(0), "last": output}[self.readout]


def _parameter(rng, shape, low, high):
    """One value for the layer, for each channel or for each neuron."""
    own = rng.choice([(), (), (shape[0], *[1] * (len(shape) - 1)), shape])
    return torch.empty(own).uniform_(low, high)


def _recurrence(rng, shape):
    if len(shape) == 2 or rng.random() < 0.4:
        return {"all_to_all": False, "V": _parameter(rng, shape, -0.5, 0.3)}
    return (
        {"linear_features": shape[0]} if len(shape) == 1 else {"conv2d_channels": shape[0], "kernel_size": 3}
    )


def _neuron(rng, shape, *, hidden, last):
    kind = rng.choice([snn.Leaky, snn.Leaky, snn.Synaptic, snn.RLeaky, snn.RSynaptic, snn.Lapicque])
    options = {
        "threshold": _parameter(rng, shape, 0.6, 1.4),
        "learn_threshold": rng.random() < 0.3,
        "reset_mechanism": rng.choice(["subtract", "zero"] * 2 + ["none"] * last),
        "init_hidden": hidden,
        "output": hidden and last and rng.random() < 0.5,
    }
    if kind is snn.Lapicque:
        return kind(beta=rng.uniform(0.5, 0.9), **options)
    # A learned beta may pass 1, where snnTorch clamps it.
    options["beta"] = 1.0 if rng.random() < 0.1 else _parameter(rng, shape, 0.5, 1.02)
    options["learn_beta"] = rng.random() < 0.3
    # snnTorch's RSynaptic crashes with reset_delay=False unless it is passed a full-size state.
    options["reset_delay"] = rng.random() < 0.6 or kind is snn.RSynaptic
    if kind in (snn.Synaptic, snn.RSynaptic):
        options |= {"alpha": _parameter(rng, shape, 0.2, 0.8), "learn_alpha": rng.random() < 0.3}
    if kind in (snn.RLeaky, snn.RSynaptic):
        options |= _recurrence(rng, shape)
    if kind is snn.Leaky and rng.random() < 0.3:
        options["graded_spikes_factor"] = rng.choice([0.5, 2.0, 3.0])
    neuron = kind(**options)
    if getattr(neuron, "all_to_all", False):
        neuron.recurrent.bias.data *= 0.1
    return neuron


def _pool(rng, shape, *, of_spikes):
    sides = len(shape) - 1
    average, maximum = (getattr(nn, f"{kind}Pool{sides}d") for kind in ("Avg", "Max"))
    pools = [average(2), average(3, 2, padding=1, count_include_pad=rng.random() < 0.5)]
    return rng.choice(pools + [maximum(2), maximum(2, ceil_mode=True)] * of_spikes)


def _conv(rng, shape, *, keep_shape):
    kind, channels = (
        (nn.Conv1d if len(shape) == 2 else nn.Conv2d),
        shape[0] if keep_shape else rng.choice([2, 4]),
    )
    options = {"groups": rng.choice([1, 2]), "bias": rng.random() < 0.7}
    kernel = [rng.choice([2, 3]) for _ in shape[1:]]
    if keep_shape or min(shape[1:]) < 5:
        return kind(shape[0], channels, 3, padding="same", **options)
    window = {"stride": rng.choice([1, 2]), "padding": rng.choice([0, 1]), "dilation": rng.choice([1, 2])}
    return kind(shape[0], channels, kernel, **window, **options)


def _batch_norm(shape):
    norm = (nn.BatchNorm2d if len(shape) == 3 else nn.BatchNorm1d)(shape[0])
    norm.running_mean.uniform_(-0.02, 0.02)
    norm.running_var.uniform_(0.5, 2)
    norm.weight.data.uniform_(0.7, 1.3)
    return norm


def _over_time(module, x):
    return module.eval()(x.flatten(0, 1)).unflatten(0, x.shape[:2])


def _synapses(rng, x, *, spatial, residual, of_spikes):
    """A chain of linear operations, and the layer in it whose weights set the firing rate."""
    chain = nn.Sequential()

    def shape():
        return tuple(_over_time(chain, x).shape[2:])

    if x.ndim > 3 and min(x.shape[3:]) >= 4 and not residual and rng.random() < 0.6:
        chain.append(_pool(rng, shape(), of_spikes=of_spikes))
    if rng.random() < 0.2:
        chain.append(nn.Dropout(0.3))
    if spatial:
        weighted = _conv(rng, shape(), keep_shape=residual)
    else:
        chain.extend([nn.Flatten()] * (x.ndim > 3))
        if not residual and rng.random() < 0.15:
            chain.append(nn.Linear(shape()[0], 12, bias=False))
        weighted = nn.Linear(shape()[0], shape()[0] if residual else rng.randint(6, 20), rng.random() < 0.7)
    chain.append(weighted)
    if rng.random() < 0.3:
        chain.append(_batch_norm(shape()))
    return chain, weighted


def _spikes(neuron, currents):
    state = neuron.reset_mem()
    state, spikes = () if neuron.init_hidden else state if isinstance(state, tuple) else (state,), []
    for current in currents:
        result = neuron(current, *state)
        spikes.append(result[0] if isinstance(result, tuple) else result)
        state = result[-len(state) :] if state else ()
    neuron.reset_mem()
    return torch.stack(spikes)


def _tuned(stage, weighted, x):
    """Scale the weights towards the target rate, and give the stage's spikes."""
    unit = _over_time(stage.synapses, x)
    if (unit > 0).float().mean() < 0.4:
        for parameter in weighted.parameters():
            parameter.neg_()
    tries = []
    for parameter in weighted.parameters():
        parameter *= 0.03 / unit.std()
    for _ in range(9):
        spikes = _spikes(stage.neuron, _over_time(stage.synapses, x) + (0.3 * x if stage.residual else 0))
        rate = (spikes != 0).float().mean().clamp(min=1e-6)
        tries.append(((rate / TARGET_RATE).log().abs(), spikes, [p.clone() for p in weighted.parameters()]))
        if rate > TARGET_RATE:
            break
        for parameter in weighted.parameters():
            parameter *= 2
    _, spikes, best = min(tries, key=lambda attempt: attempt[0])
    for parameter, value in zip(weighted.parameters(), best, strict=True):
        parameter.copy_(value)
    return spikes


def _stages(rng, x, *, hidden):
    count = rng.randint(1, 3)
    convolutions = rng.randint(1, count) if x.ndim > 3 else 0
    stages = []
    for index in range(count):
        spatial = index < convolutions
        residual = not hidden and index > 0 and spatial == (x.ndim > 3) and rng.random() < 0.4
        chain, weighted = _synapses(rng, x, spatial=spatial, residual=residual, of_spikes=index > 0)
        shape = tuple(_over_time(chain, x).shape[2:])
        stages.append(Stage(chain, _neuron(rng, shape, hidden=hidden, last=index == count - 1), residual))
        x = _tuned(stages[-1], weighted, x)
    return stages, x[0, 0].numel()


def generated_model(seed):
    """(model, sample, x): an eval-mode model, what it is called with, and (time, batch, ...) input."""
    rng, style = random.Random(seed), STYLES[seed % len(STYLES)]
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(seed)
        shape = rng.choice([(rng.randint(6, 24),)] * 3 + [(2, 8, 7), (2, 9, 10), (2, 14)])
        x = torch.rand(STEPS, BATCH, *shape)
        x = rng.choice([x, 2 * x - 0.5, (x < 0.3).float()])
        x = x[:1].expand_as(x).contiguous() if style == "static" else x
        stages, width = _stages(rng, x, hidden=style == "sequential")
        ending = rng.choice(["spikes", "spikes", "head", "membrane"])
        head = [nn.Flatten(), nn.Linear(width, 5)] if ending == "head" else []
        parts = (stages, nn.Sequential(*head), ending == "membrane")
        if style == "sequential":
            layers = [layer for stage in stages for layer in (*stage.synapses, stage.neuron)]
            model = nn.Sequential(*layers, *([] if stages[-1].neuron.output else head))
        elif style in ("attributes", "passed"):
            model = (Attributes if style == "attributes" else Passed)(*parts)
        else:
            model = Looping(*parts, style, rng.choice(["stack", "stack", "list", "sum", "mean", "last"]))
    sample = {"time-first": x, "batch-first": x.transpose(0, 1)}.get(style, x[0])
    return model.eval(), sample, x.numpy()

"""Seeded random networks in which every layer spikes, and a slow, literal simulator to judge others by."""

import itertools
import math
from collections import defaultdict
from dataclasses import replace
from functools import cache

import numpy as np

from neurodyn_exporters.network import INPUT, Edge, Network, Node
from neurodyn_exporters.ops import RESETS, Conv, Dense, Neuron, Pool, Reshape, Scale

STEPS, BATCH = 16, 6
# A voltage this near its threshold may fall on either side in float32.
TIE = 2e-5


@cache
def generated_case(seed):
    """A network and an input for it. Between them, seeds cover every op, reset rule and kind of edge."""
    rng = np.random.default_rng(seed)
    shape = _pick(rng, [(6,), (12,), (2, 9), (4, 6), (2, 6, 5), (1, 5, 7), (4, 4, 4), (2, 3, 4, 3)])
    x = rng.normal(0.5, 1, (STEPS, BATCH, *shape)).astype(np.float32)
    grower = _Grower(rng, x)
    for _ in range(rng.integers(1, 4)):
        for _ in range(rng.integers(1, 3)):
            grower.add_linear()
        grower.add_neuron()
    grower.add_readout()
    network = Network(
        shape,
        tuple(grower.nodes),
        grower.last,
        dt=_pick(rng, [1e-4, 1e-3, 0.25]),
        steps=_pick(rng, [None, STEPS]),
        readout=_pick(rng, [None, "sum", "mean", "last"]),
    )
    return network, x


def _pick(rng, options):
    return options[rng.integers(len(options))]


class _Grower:
    def __init__(self, rng, x):
        self.rng, self.x, self.nodes = rng, x, []
        self.shapes, self.last = {INPUT: x.shape[2:]}, INPUT

    def add(self, op, inputs=None):
        name = f"{type(op).__name__.lower()}{len(self.nodes)}"
        self.nodes.append(Node(name, op, inputs or self.edges()))
        self.shapes[name], self.last = op.output_shape(self.shapes[self.last]), name

    def edges(self):
        """The last node, sometimes late, and sometimes a skip or a repeat as well."""
        rng, shape = self.rng, self.shapes[self.last]
        edges = [Edge(self.last, _pick(rng, [0, 0, 0, 0, 1, 2]))]
        if rng.random() < 0.25:
            others = [name for name, own in self.shapes.items() if own == shape]
            edges.append(Edge(_pick(rng, others), _pick(rng, [0, 0, 1, 3])))
        return tuple(edges)

    def values(self, low, high):
        """One value, one per channel, or one per element."""
        shape = self.shapes[self.last]
        return self.rng.uniform(
            low, high, _pick(self.rng, [(), shape, (shape[0],) + (1,) * (len(shape) - 1)])
        )

    def add_linear(self):
        windows = [self.conv, self.conv, self.pool] if len(self.shapes[self.last]) > 1 else []
        self.add(_pick(self.rng, [self.dense, self.scale, self.reshape, *windows])())

    def dense(self):
        rng, shape, outputs = self.rng, self.shapes[self.last], self.rng.integers(3, 9)
        weight = rng.normal(0.2, 1, (*_pick(rng, [(), (), shape[:-1]]), outputs, shape[-1]))
        return Dense(weight / math.sqrt(shape[-1]), _pick(rng, [0, 0.1, rng.normal(0, 0.3, outputs)]))

    def scale(self):
        return Scale(self.values(0.5, 1.5), _pick(self.rng, [0, self.values(-0.3, 0.3)]))

    def reshape(self):
        size, sides = math.prod(self.shapes[self.last]), []
        for _ in range(self.rng.integers(0, 4)):
            sides.append(_pick(self.rng, [n for n in range(1, 5) if size % n == 0]))
            size //= sides[-1]
        return Reshape((*sides, size))

    def window(self, dilated):
        rng, axes = self.rng, []
        even = rng.random() < 0.6
        for side in self.shapes[self.last][1:]:
            before, gap = int(rng.integers(2)), int(rng.integers(1, 3)) if dilated else 1
            after = before if even else int(rng.integers(3))
            width = int(rng.integers(1, min(3, (side + before + after - 1) // gap + 1) + 1))
            # Strides skip part of the input only where plenty is left.
            axes.append((width, _pick(rng, [1, 1, 2]) if side > 3 else 1, (before, after), gap))
        return zip(*axes, strict=True)

    def conv(self):
        rng, channels = self.rng, self.shapes[self.last][0]
        kernel, stride, padding, dilation = self.window(dilated=True)
        groups = _pick(rng, [n for n in (1, 1, 2, 4) if channels % n == 0])
        weight = rng.normal(0.2, 1, (groups * rng.integers(1, 3), channels // groups, *kernel))
        bias = _pick(rng, [0, rng.normal(0, 0.3, len(weight))])
        return Conv(weight / math.sqrt(weight[0].size), stride, padding, dilation, groups, bias)

    def pool(self):
        kernel, stride, padding, _ = self.window(dilated=False)
        return Pool(kernel, stride, padding, average=bool(self.rng.integers(2)))

    def dynamics(self):
        rng = self.rng
        if rng.random() < 0.1:
            return Neuron(beta=0, emits="voltage")
        return Neuron(
            beta=_pick(rng, [1, np.minimum(self.values(0.5, 1.2), 1), *[self.values(0.3, 0.95)] * 3]),
            alpha=_pick(rng, [0, 0, self.values(0.2, 0.8)]),
            gain=_pick(rng, [1, 1, self.values(0.5, 2)]),
            drift=_pick(rng, [0, 0, self.values(-0.1, 0.2)]),
            emits="voltage",
        )

    def add_neuron(self):
        rng, op, edges, shape = self.rng, self.dynamics(), self.edges(), self.shapes[self.last]
        probe = Network(self.x.shape[2:], (*self.nodes, Node("probe", op, edges)), "probe")
        voltage = simulate(probe, self.x)["probe"]
        if np.quantile(voltage, 0.8) < 0.1:
            op = replace(op, drift=op.drift + 0.3 + np.abs(voltage[-1]).mean())
        level, reset = max(np.quantile(voltage, 0.8), 0.2), _pick(rng, [*RESETS, "zero"])
        v_reset = _pick(rng, [0, self.values(-0.3, 0.1) * level]) if reset == "zero" else 0
        op = replace(
            op, threshold=level * self.values(0.3, 0.7), reset=reset, v_reset=v_reset, emits="spikes"
        )
        if rng.random() < 0.4:
            edges += (self.add_feedback(shape, level),)
        self.add(op, edges)

    def add_feedback(self, shape, level):
        """The edge that closes a loop round the neuron about to be added."""
        rng, late = self.rng, _pick(self.rng, [1, 1, 2])
        if rng.random() < 0.2:
            return Edge(f"neuron{len(self.nodes)}", late)
        dense = Dense(rng.normal(0, 0.2 * level / shape[-1] ** 0.5, (shape[-1],) * 2), 0.02 * level)
        op = _pick(rng, [dense, Scale(level * self.values(-0.3, 0.3))])
        self.add(op, (Edge(f"neuron{len(self.nodes) + 1}", late),))
        return Edge(self.last)

    def add_readout(self):
        match self.rng.integers(5):
            case 0:
                self.add(self.dense())
            case 1:
                self.add(self.dense())
                self.add(self.dynamics())
            case 2:
                self.nodes[-1] = replace(self.nodes[-1], op=replace(self.nodes[-1].op, emits="voltage"))


def simulate(network, x):
    """Every node's output, (time, batch, ...), in float64.

    Also each neuron's (name, "spikes") and (name, "voltage"), and "clear": the samples in which no
    voltage came within rounding of its threshold.
    """
    log, state, clear = defaultdict(list), {}, np.ones(x.shape[1], bool)

    def read(edge, t):
        zeros = np.zeros((x.shape[1], *network.shapes[edge.source]))
        return log[edge.source][t - edge.delay_steps] if t >= edge.delay_steps else zeros

    for t, frame in enumerate(x):
        log[INPUT].append(frame.astype(np.float64))
        for node in network.nodes:
            op, drive = node.op, sum(read(edge, t) for edge in node.inputs)
            if not isinstance(op, Neuron):
                log[node.name].append(_linear(op, drive, network.shapes[node.name]))
                continue
            current, voltage, peak = _neuron(op, drive, *state.get(node.name, (0, np.zeros_like(drive))))
            state[node.name], spikes = (current, voltage), (peak > op.threshold).astype(np.float64)
            for v in (peak, voltage):
                clear &= (
                    (np.abs(v - op.threshold) > TIE * (1 + np.abs(v))).reshape(len(frame), -1).all(axis=1)
                )
            log[node.name].append(spikes if op.emits == "spikes" else voltage)
            log[node.name, "spikes"].append(spikes)
            log[node.name, "voltage"].append(voltage)
    return {key: np.stack(values) for key, values in log.items()} | {"clear": clear}


def _neuron(op, drive, current, old):
    before = old > op.threshold
    current = op.alpha * current + op.gain * drive
    peak = op.beta * np.where(before & (op.reset == "zero-next-step"), 0, old) + current + op.drift
    if op.reset == "zero-discard":
        peak = np.where(before, 0, peak)
    if op.reset in ("subtract", "subtract-eager"):
        peak = peak - before * op.threshold
    fired = peak > op.threshold
    match op.reset:
        case "zero":
            return current, np.where(fired, op.v_reset, peak), peak
        case "subtract-same-step":
            return current, peak - fired * op.threshold, peak
        case "subtract-eager":
            return current, peak - (1.0 * fired - before) * op.threshold, peak
    return current, peak, peak


def _linear(op, x, shape):
    match op:
        case Dense():
            return (op.weight @ x[..., None])[..., 0] + op.bias
        case Scale():
            return op.scale * x + op.offset
        case Reshape():
            return x.reshape(len(x), *shape)
        case Pool():
            total = sum(tap for _, tap in _taps(x, op, op.kernel, [1] * len(op.kernel), shape))
            return total / math.prod(op.kernel) if op.average else total
    weight = op.weight.reshape(op.groups, -1, *op.weight.shape[1:])
    total = sum(
        weight[..., *at] @ tap.reshape(len(x), op.groups, weight.shape[2], -1)
        for at, tap in _taps(x, op, op.weight.shape[2:], op.dilation, shape)
    )
    return total.reshape(len(x), *shape) + op.bias.reshape(-1, *[1] * len(op.stride))


def _taps(x, op, kernel, dilation, shape):
    padded = np.pad(x, ((0, 0), (0, 0), *op.padding))
    for at in itertools.product(*map(range, kernel)):
        axes = zip(at, dilation, op.stride, shape[1:], strict=True)
        yield at, padded[:, :, *(slice(k * gap, k * gap + hop * (n - 1) + 1, hop) for k, gap, hop, n in axes)]


@cache
def expected_run(seed):
    return simulate(*generated_case(seed))


def assert_output_is_right(seed, output):
    """On the samples whose spikes rounding cannot change."""
    expected = expected_run(seed)
    wanted, clear = expected[generated_case(seed)[0].output], expected["clear"]
    assert output.shape == wanted.shape
    np.testing.assert_allclose(output[:, clear], wanted[:, clear], atol=1e-5 * (1 + np.abs(wanted).max()))

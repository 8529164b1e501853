import numpy as np
import pytest
import torch
from scipy import sparse

import neurodyn as nd
from neurodyn_exporters.circuit import to_circuit
from neurodyn_exporters.network import INPUT, Edge, Node
from neurodyn_exporters.ops import Conv, Dense, Neuron, Pool, Scale
from neurodyn_exporters.wiring import Wiring


def convolution(rng, channels, sides, outputs):
    """A random convolution as a wiring, and as the matrix that torch gives it."""
    window, stride, padding, dilation = (
        tuple(rng.integers(low, high, 2).tolist()) for low, high in [(1, 4), (1, 3), (1, 3), (1, 3)]
    )
    weight = rng.normal(size=(outputs, channels, *window))
    basis = torch.eye(channels * np.prod(sides), dtype=torch.float64).reshape(-1, channels, *sides)
    images = torch.conv2d(basis, torch.tensor(weight), None, stride, padding, dilation).numpy()
    wiring = Wiring.sliding(weight.transpose(2, 3, 1, 0), sides, images.shape[2:], stride, padding, dilation)
    return wiring, images.reshape(len(basis), -1).T, images.shape[2:]


@pytest.mark.parametrize("seed", range(20))
def test_algebra_equals_dense_matrices(seed):
    rng = np.random.default_rng(seed)
    a, dense_a, sides = convolution(rng, 2, (7, 8), int(rng.integers(1, 4)))
    b, dense_b, _ = (
        convolution(rng, a.kernel.shape[2], tuple(max(side, 1) for side in sides), 3)
        if min(sides) > 2
        else (a.transposed(), dense_a.T, None)
    )
    other = sparse.random_array(dense_a.shape, density=0.05, rng=rng)
    rows, columns, head = (
        rng.normal(size=len(dense_a)),
        rng.normal(size=112),
        rng.normal(size=(4, len(dense_a))),
    )
    for wiring, expected in [
        (a, dense_a),
        (a.then(b), dense_b @ dense_a),
        (a.then(Wiring.dense(head)), head @ dense_a),
        (a.plus(a), 2 * dense_a),
        (a.plus(Wiring.from_sparse(other)), dense_a + other.toarray()),
        (a.scaled(outputs=rows, inputs=columns), rows[:, None] * dense_a * columns),
    ]:
        np.testing.assert_allclose(wiring.to_sparse().toarray(), expected, atol=1e-12)
        np.testing.assert_allclose(wiring @ columns, expected @ columns, atol=1e-10)


def test_pooling_then_convolution_keeps_its_weights_shared():
    weight = np.random.default_rng(0).normal(size=(8, 4, 3, 3))
    nodes = (
        Node("pool", Pool((2, 2), (2, 2), ((0, 0), (0, 0)), average=True), (Edge(INPUT),)),
        Node("conv", Conv(weight, (1, 1), ((1, 1), (1, 1)), (1, 1)), (Edge("pool"),)),
        Node("norm", Scale(np.arange(1, 9).reshape(8, 1, 1)), (Edge("conv"),)),
        Node("lif", Neuron(0.5, 1, "zero"), (Edge("norm"),)),
    )
    (wiring,) = to_circuit(nd.Network((4, 64, 64), nodes, "lif")).layers[0].connections.values()
    assert wiring.kernel.shape == (36, 4, 8)


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (Node("a", Dense(np.ones((2, 4))), (Edge(INPUT),)), r"'a'.*\(2, 4\).*\(3,\)"),
        (Node("a", Dense(np.full((2, 3), np.nan)), (Edge(INPUT),)), "'a'.*NaN"),
        (Node("a", Neuron(1.5, 1, "zero"), (Edge(INPUT),)), "'a'.*beta"),
        (Node("a", Scale(), (Edge("nowhere"),)), "'nowhere' does not exist"),
        (Node("a", Scale(), (Edge(INPUT), Edge("a"))), "delay from 'a' is 0"),
    ],
)
def test_a_bad_network_is_refused(node, message):
    with pytest.raises(nd.InputError, match=message):
        nd.Network((3,), (node,), "a")


def test_a_loop_without_a_neuron_is_refused():
    network = nd.Network((3,), (Node("a", Scale(0.5), (Edge(INPUT), Edge("a", 1))),), "a")
    with pytest.raises(nd.ExportError, match="loop with no neuron"):
        nd.Reference(network)

"""One rule for ties at a threshold serves the export's replay and the check."""

import numpy as np
import pytest

import neurodyn as nd
from neurodyn.checking.fidelity import fidelity_failure
from neurodyn_exporters.ops import Neuron
from neurodyn_exporters.simulator import Trace
from neurodyn_exporters.ties import near_threshold
from small_networks import chain, leaky


def tied(voltages, step, reset="subtract", **options):
    """Whether a spike at `step`, in only one of two runs of a neuron with threshold 1, is a tie."""
    voltage = np.reshape(voltages, (-1, 1, 1)).astype(float)
    fired = (np.arange(len(voltage)) == step).reshape(voltage.shape)
    traces = Trace(np.zeros_like(fired), voltage, voltage), Trace(fired, voltage, voltage)
    return near_threshold(Neuron(0.5, threshold=1, reset=reset), (1,), *traces, **options)[step].item()


def test_a_tie_is_within_rounding_of_the_values_so_far():
    assert tied([0.5, 1 - 5e-5], 1)
    assert not tied([0.5, 1 - 5e-4], 1)
    assert tied([-100, 1 - 5e-4], 1)
    assert not tied([1 - 5e-4, -100], 0)


def test_only_the_eager_reset_ties_elsewhere():
    assert tied([0, 2], 1, "subtract-eager")
    assert not tied([0, 2], 1)
    assert tied([1, 1.5], 1, "subtract-eager", step_before=True)
    assert not tied([1, 1.5], 1, "subtract-eager")
    assert not tied([1, 1.5], 1, step_before=True)


@pytest.mark.parametrize(("threshold", "layer"), [(1 - 1e-6, None), (0.99, "lif0")])
def test_the_check_forgives_a_tie_and_what_follows_it(threshold, layer):
    source, network = (
        chain(([[1]], leaky(1, "zero", threshold=first)), ([[1]], leaky(1, "zero", threshold=1.5)))
        for first in (1, threshold)
    )
    x = np.full((16, 1, 1), 0.25, np.float32)
    assert (nd.Reference(source).run(x).output != nd.Reference(network).run(x).output).any()
    failure = fidelity_failure("onnx", nd.Reference(source), network, x)
    assert (failure and failure.layer) == layer

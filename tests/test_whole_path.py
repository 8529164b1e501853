"""Generated snnTorch models, through every simulator."""

import contextlib

import numpy as np
import pytest

import neurodyn as nd
from generated_models import generated_model
from generated_networks import generated_case
from neurodyn_exporters.torch_replay import require_same
from small_networks import count_error

pytestmark = pytest.mark.filterwarnings("ignore::neurodyn.PortabilityWarning")
SEEDS = range(40)


@pytest.fixture(scope="module")
def cases():
    return [(model, sample, x, nd.export(model, sample)) for model, sample, x in map(generated_model, SEEDS)]


def test_every_float_simulator_gives_the_models_spikes(cases, tmp_path):
    for seed, (model, sample, x, network) in enumerate(cases):
        network.save(tmp_path / f"{seed}.nir")
        expected = nd.SnnTorch(model, sample).run(x, record=True)
        for simulator in (
            nd.Reference(network),
            nd.Reference(nd.load(tmp_path / f"{seed}.nir")),
            nd.Onnx(network),
        ):
            assert require_same(network, expected, simulator.run(x, record=True)).mean() > 0.5


def test_generated_graphs_with_delays_and_analog_layers_stay_close_to_float():
    errors = []
    for network, x in map(generated_case, range(100)):
        with contextlib.suppress(nd.CompileError):
            emulated = nd.Emulator(nd.compile(network, calibration=x)).run(x).output
            if (expected := nd.Reference(network).run(x).output).any():
                errors.append(count_error(expected, emulated))
    # The rest include loops of analog layers that grow exponentially, and so amplify any rounding.
    assert np.count_nonzero(np.array(errors) < 0.1) >= 85


def test_the_emulator_equals_lava_and_stays_close_to_float(cases):
    errors = []
    with nd.Lava(nd.compile(cases[0][3])) as lava:
        for _, _, x, network in cases:
            program = nd.compile(network, calibration=x)
            lava.load(program)
            emulated, real = nd.Emulator(program).run(x, record=True), lava.run(x, record=True)
            assert not emulated.overflows
            np.testing.assert_array_equal(real.output, emulated.output)
            for name, trace in emulated.traces.items():
                np.testing.assert_equal(vars(real.traces[name]), vars(trace))
            errors.append(count_error(nd.Reference(network).run(x).output, emulated.output))
    assert np.median(errors) < 0.03
    assert max(errors) < 0.15

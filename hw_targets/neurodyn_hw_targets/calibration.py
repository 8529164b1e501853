"""What the float network does on calibration data: its ranges, and a sample of its activity."""

from dataclasses import dataclass

import numpy as np

from neurodyn_exporters.circuit import BIAS, Circuit
from neurodyn_exporters.errors import CompileError
from neurodyn_exporters.network import INPUT
from neurodyn_exporters.ops import Array
from neurodyn_exporters.reference import Peaks, Reference

_LARGEST_VOLTAGE = 1e15  # squares of larger ones soon leave float32
_SAMPLED_FRAMES = 8192
_SAMPLED_VALUES = 1 << 23
_PROBE_OPERATIONS = 1 << 30


@dataclass(frozen=True, eq=False)
class Calibration:
    """What the quantiser knows of the input and of the network's response.

    Attributes:
        measured: False if generated input stood in for data.
        horizon_steps: The longest run to guard against; infinite by default.
        input_limit: The magnitude at which the host saturates.
        whole_numbers: Whether the input is spikes or counts.
        saturated_peaks: The peaks when the same input is so large that all of it saturates.
        signals: What each source sent in a sample of the data, as (time, batch, neurons).
    """

    measured: bool
    steps: int
    horizon_steps: float
    input_peak: float
    input_limit: float
    signed: bool
    whole_numbers: bool
    peaks: dict[str, Peaks]
    saturated_peaks: dict[str, Peaks]
    signals: dict[str, Array]


def calibrate(
    circuit: Circuit, x: Array, *, measured: bool, headroom: float, horizon_steps: float, binary: bool
) -> Calibration:
    """`x` is (time, batch, ...). A `binary` target gives spikes no headroom, which would cost it lines."""
    lowest, reference = float(x.min()), Reference(circuit)
    peak, whole_numbers = max(float(x.max()), -lowest) or 1.0, all((np.rint(f) == f).all() for f in x)
    limit = peak if binary and whole_numbers and peak == 1 else peak * headroom
    peaks = reference.peaks(x)
    if diverged := [name for name, layer in peaks.items() if not layer.voltage.max() < _LARGEST_VOLTAGE]:
        raise CompileError(
            f"layer {diverged[0]!r}: its voltage passes {_LARGEST_VOLTAGE:g} even in float; "
            "weaken its feedback or scale its input down"
        )
    sample = _sample(x, circuit)
    traces = reference.run(sample, record=True).traces
    signals = {
        layer.name: traces[layer.name].voltage
        if layer.neuron.emits == "voltage"
        else traces[layer.name].spikes
        for layer in circuit.layers
    }
    signals |= {INPUT: sample.reshape(*sample.shape[:2], -1), BIAS: np.ones((len(sample), 1, 1), np.float32)}
    saturated = reference.peaks(np.sign(x[:, :: -(-x.shape[1] // sample.shape[1])]) * limit)
    return Calibration(
        measured,
        len(x),
        horizon_steps,
        peak,
        limit,
        lowest < 0,
        whole_numbers,
        peaks,
        saturated,
        signals,
    )


def _sample(x: Array, circuit: Circuit) -> Array:
    """Evenly spaced samples, few and short enough to record every layer."""
    values = x[0, 0].size + sum(layer.size for layer in circuit.layers)
    frames = min(_SAMPLED_FRAMES, max(_SAMPLED_VALUES // values, 4))
    samples = min(x.shape[1], max(frames // len(x), 1))
    return x[:frames, np.linspace(0, x.shape[1] - 1, samples).astype(int)]


def probe(circuit: Circuit, steps: int | None, binary: bool) -> Array:
    """Spikes from sparse to dense, and signed noise unless the target takes only `binary` input."""
    synapses = sum(wiring.synapses for layer in circuit.layers for wiring in layer.connections.values())
    length = max(min(steps or 256, _PROBE_OPERATIONS // (8 * synapses + 1)), 2)
    rng = np.random.default_rng(0)
    shape = (length, *circuit.input_shape)
    spikes = [rng.random(shape, np.float32) < density for density in (0.03, 0.1, 0.1, 0.3)]
    noise = [] if binary else [rng.uniform(-1, 1, shape)]
    return np.stack([*spikes, *noise], axis=1, dtype=np.float32)

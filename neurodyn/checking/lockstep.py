"""Holding Lava to the emulator's bits while a task runs."""

import numpy as np
import numpy.typing as npt

from neurodyn.checking.findings import Failure
from neurodyn_exporters.ops import Array
from neurodyn_exporters.simulator import Result, Simulator

_ADVICE = (
    "Check that the Lava in use is an unmodified 0.10.0 (`neurodyn doctor`); if it is, this is a fault in "
    "neurodyn, so please report it with the saved program"
)


class Lockstep(Simulator):
    """Answers with Lava's results, gives the emulator the same calls, and keeps the first difference."""

    def __init__(self, lava: Simulator, emulator: Simulator, output_layer: str) -> None:
        self._lava, self._emulator, self._output_layer = lava, emulator, output_layer
        self.latency_steps = lava.latency_steps
        self.failure: Failure | None = None

    def reset(self) -> None:
        self._lava.reset()
        self._emulator.reset()

    def step(self, x: npt.ArrayLike) -> Array:
        output = self._lava.step(x)
        self._compare(self._output_layer, "output", output, self._emulator.step(x))
        return output

    def run(self, x: npt.ArrayLike, *, record: bool = False) -> Result:
        result, emulated = self._lava.run(x, record=record), self._emulator.run(x, record=record)
        for layer, trace in result.traces.items():
            for signal, values in vars(trace).items():
                self._compare(layer, signal, values, getattr(emulated.traces[layer], signal))
        for layer, counts in result.spike_counts.items():
            self._compare(layer, "spike counts", counts, emulated.spike_counts[layer])
        self._compare(self._output_layer, "output", result.output, emulated.output)
        return result

    def _compare(self, layer: str, signal: str, lava: Array, emulated: Array) -> None:
        if self.failure is None and (count := np.count_nonzero(lava != emulated)):
            message = (
                f"layer {layer!r}: Lava and the emulator differ in {count:,} values of its "
                f"{signal}. {_ADVICE}."
            )
            self.failure = Failure("lava", message, layer, signal)

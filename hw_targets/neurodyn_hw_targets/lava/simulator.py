"""A program on real Lava, as a `Simulator`."""

import math
from typing import Any

import numpy as np
import numpy.typing as npt

from neurodyn_exporters.errors import InputError, LavaError
from neurodyn_exporters.ops import Array
from neurodyn_exporters.simulator import Result, Simulator, Trace, as_input, require_same_batch
from neurodyn_hw_targets.host import decode, encode
from neurodyn_hw_targets.lava.export import describe
from neurodyn_hw_targets.lava.worker import Worker
from neurodyn_hw_targets.program import Program, require_program

TIMEOUT_S = 60.0
MAX_SYNAPSES = 1 << 27  # in the running network; Lava needs up to about 60 bytes for each
MAX_PROCESSES = 512
_TRACED = ("spikes", "current", "voltage")


class Lava(Simulator):
    """Runs a program on lava-nc's compiler, runtime and fixed-point process models, in a worker process.

    If Lava crashes, makes no progress for `timeout_s` or is interrupted, the worker is ended. The next
    call starts another, from rest.

    Attributes:
        versions: Of the worker's python, lava-nc, numpy and scipy.
        pid: The leader of the worker's process group.
    """

    def __init__(
        self, program: Program, *, timeout_s: float = TIMEOUT_S, spare: Worker | None = None
    ) -> None:
        """`spare` is a new worker to take over, which was started early so as to be ready sooner."""
        if not 0 < timeout_s <= 1e6:
            raise InputError(f"timeout_s must be above 0 and at most a million seconds, not {timeout_s}")
        self.timeout_s = timeout_s
        self._worker: Worker | None = None
        self._spare = spare
        self.load(program)

    def load(self, program: Program) -> None:
        """Change to another program, at rest. This is quicker than starting another worker."""
        require_program(program)
        _require_affordable(program, 1)
        description, arrays = describe(program)
        self.program, self.latency_steps = program, program.latency_steps
        self._output = (program.output.population, program.output.signal)
        self.reset()
        if self._worker is None or self._worker.closed:
            self._worker, self._spare = self._spare or Worker(), None
            self.versions, self.pid = self._worker.await_start(self.timeout_s), self._worker.pid
        self._ask("load", *arrays.values(), description=description, names=list(arrays))

    def reset(self) -> None:
        self._steps = self._batch = 0

    def step(self, x: npt.ArrayLike) -> Array:
        x = as_input(x, self.program.input.shape, ("batch",))
        self.program.input.require_sendable(x)
        if self._steps:
            require_same_batch(len(x), self._batch)
        else:
            _require_affordable(self.program, len(x))
        lines = encode(self.program.input, x)[0]
        (signal,) = self._ask("step", lines, signal=self._output, from_rest=not self._steps)
        self._steps, self._batch = self._steps + 1, len(x)
        output = decode(self.program.output, signal)
        return output if self._steps > self.latency_steps else np.zeros_like(output)

    def run(self, x: npt.ArrayLike, *, record: bool = False) -> Result:
        x = as_input(x, self.program.input.shape, ("time", "batch"))
        self.program.input.require_sendable(x)
        lines, clipped = encode(self.program.input, x)
        names = [population.name for population in self.program.populations]
        signals = [(name, kind) for name in names for kind in _TRACED] if record else [self._output]
        self.reset()
        arrays = self._ask("run", lines, signals=signals)
        found = dict(zip(signals, arrays, strict=False))
        return Result(
            output=decode(self.program.output, found[self._output]),
            traces={name: Trace(*(found[name, kind] for kind in _TRACED)) for name in names if record},
            spike_counts=dict(zip(names, arrays[len(signals) :], strict=True)),
            clipped_inputs=clipped,
        )

    def close(self) -> None:
        self.reset()
        if self._worker is not None:
            self._worker.close()

    def _ask(self, request: str, *arrays: Array, **options: Any) -> list[Array]:
        if self._worker is None or self._worker.closed:
            self.load(self.program)
        assert self._worker is not None
        try:
            return self._worker.ask(request, arrays, self.timeout_s, **options)
        except BaseException:
            self.reset()
            raise


def _require_affordable(program: Program, copies: int) -> None:
    processes = len(program.populations) + len(program.groups)
    if processes > MAX_PROCESSES:
        raise LavaError(
            f"Lava would need {processes:,} processes, but the limit is {MAX_PROCESSES}; use the emulator"
        )
    each = sum(group.wiring.synapses for group in program.groups) + math.prod(program.input.shape)
    if each * copies > MAX_SYNAPSES:
        way_out = "step a smaller batch, or use run" if copies > 1 else "use the emulator"
        raise LavaError(
            f"Lava would hold {each * copies:,} synapses, but the limit is {MAX_SYNAPSES:,}; {way_out}"
        )

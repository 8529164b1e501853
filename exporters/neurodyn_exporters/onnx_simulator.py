"""The exported ONNX models, run on onnxruntime."""

import math
from typing import Any

import numpy as np
import numpy.typing as npt

from neurodyn_exporters.errors import InputError
from neurodyn_exporters.network import INPUT, Network, require_network
from neurodyn_exporters.onnx_graph import Signal
from neurodyn_exporters.onnx_write import sequence_model, step_model
from neurodyn_exporters.ops import Array, Neuron
from neurodyn_exporters.simulator import Result, Simulator, Trace, as_input, require_same_batch

# The sequence model holds whole layers over all steps, so a large batch goes through in parts.
_VALUES_PER_PART = 1 << 25


class Onnx(Simulator):
    """`run` uses the whole-sequence model and `step` the single-step one, as `save_onnx` writes them."""

    def __init__(self, network: Network, *, threads: int | None = None) -> None:
        require_network(network, "Onnx")
        if threads is not None and threads < 1:
            raise InputError(f"threads must be at least 1, not {threads}")
        self._network, self._threads = network, threads
        self._layers = [node.name for node in network.nodes if isinstance(node.op, Neuron)]
        self._sessions: dict[str, Any] = {}
        self._state: dict[str, Array] = {}
        self._batch = 0

    def reset(self) -> None:
        self._state, self._batch = {}, 0

    def step(self, x: npt.ArrayLike) -> Array:
        frame = as_input(x, self._network.input_shape, ("batch",))
        if "step" not in self._sessions:
            self._sessions["step"] = self._start(step_model(self._network))
        session = self._sessions["step"]
        if not self._batch:
            self._batch, states = len(frame), session.get_inputs()[1:]
            self._state = {s.name: np.zeros((len(frame), *s.shape[1:]), np.float32) for s in states}
        require_same_batch(len(frame), self._batch)
        output, *state = session.run(None, {INPUT: frame, **self._state})
        self._state = dict(zip(self._state, state, strict=True))
        return np.asarray(output)

    def run(self, x: npt.ArrayLike, *, record: bool = False) -> Result:
        sequence = as_input(x, self._network.input_shape, ("time", "batch"))
        self.reset()
        kinds = ("spikes", "current", "voltage") if record else ("spikes",)
        probes = [Signal(name, kind) for name in self._layers for kind in kinds]
        key = "record" if record else "run"
        if key not in self._sessions:
            self._sessions[key] = self._start(sequence_model(self._network, probes))
        outputs, kept = [], []
        counts = {name: np.zeros(math.prod(self._network.shapes[name]), np.int64) for name in self._layers}
        for part in self._parts(sequence):
            output, *probed = self._sessions[key].run(None, {INPUT: np.ascontiguousarray(part)})
            signals = {p: y.reshape(*y.shape[:2], -1) for p, y in zip(probes, probed, strict=True)}
            for name in self._layers:
                counts[name] += np.count_nonzero(signals[Signal(name, "spikes")], axis=(0, 1))
            outputs.append(output)
            kept += [signals] if record else []
        traces = {name: _trace(name, kept) for name in self._layers if record}
        return Result(np.concatenate(outputs, axis=1), traces, counts)

    def close(self) -> None:
        self._sessions.clear()

    def _parts(self, sequence: Array) -> list[Array]:
        steps, batch = sequence.shape[:2]
        size = max(1, _VALUES_PER_PART // (steps * sum(map(math.prod, self._network.shapes.values()))))
        return [sequence[:, first : first + size] for first in range(0, batch, size)]

    def _start(self, model: Any) -> Any:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self._threads or 0
        # Spinning threads would take the cores from whatever runs between two steps.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


def _trace(name: str, parts: list[dict[Signal, Array]]) -> Trace:
    spikes, current, voltage = (
        np.concatenate([part[Signal(name, kind)] for part in parts], axis=1)
        for kind in ("spikes", "current", "voltage")
    )
    return Trace(spikes != 0, current, voltage)

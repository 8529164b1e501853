"""The two Lava processes that are not stock: the host's link to the network, and a programmable neuron."""

from multiprocessing import Pipe
from typing import Any

import numpy as np
from lava.magma.core.model.py.model import PyLoihiProcessModel
from lava.magma.core.model.py.ports import PyInPort, PyOutPort, PyRefPort
from lava.magma.core.model.py.type import LavaPyType
from lava.magma.core.process.ports.ports import InPort, OutPort, RefPort
from lava.magma.core.process.process import AbstractProcess
from lava.magma.core.resources import CPU
from lava.magma.core.sync.protocols.loihi_protocol import LoihiProtocol
from lava.proc.lif.models import PyLifModelBitAcc
from lava.proc.lif.process import LIF


class CustomLIF(LIF):  # type: ignore[misc]
    """Lava's LIF with another `reset` rule or a graded payload. On a chip it would need microcode."""

    def __init__(self, *, shape: tuple[int], **parameters: Any) -> None:
        super().__init__(shape=shape, **parameters)
        self.fired_out = OutPort(shape=shape)


class CustomLifModel(PyLifModelBitAcc):  # type: ignore[misc]
    """Lava's own fixed-point update of u and v, with the reset rule around it."""

    implements_process = CustomLIF
    fired_out = LavaPyType(PyOutPort.VEC_DENSE, np.int32)

    def run_spk(self) -> None:
        rule, threshold = self.proc_params["reset"], np.int32(self.vth << self.vth_shift)
        above = self.v > threshold
        self.scale_bias()
        if rule in ("subtract", "subtract-eager"):
            self.effective_bias[above] -= threshold
        if rule == "zero-next-step":
            self.v[above] = 0
        self.subthr_dynamics(self.a_in.recv())
        if rule == "zero-discard":
            self.v[above] = 0
        fired = self.v > threshold
        if rule == "zero":
            self.v[fired] = 0
        if rule in ("subtract-same-step", "subtract-eager"):
            self.v[fired] -= threshold
        if rule == "subtract-eager":
            self.v[above] += threshold
        shift, limit = self.proc_params["payload_shift"], self.proc_params["payload_limit"]
        self.s_out.send(fired if shift is None else np.clip(self.v >> shift, -limit, limit))
        self.fired_out.send(fired)


class Host(AbstractProcess):  # type: ignore[misc]
    """Lets ordinary Python code drive a running network through `pipe`, one step per request.

    A request is (a value for each input line, the variables to read, whether to go back to rest).
    The reply maps the name of each watched port and each variable read to its value after that step.
    """

    def __init__(self) -> None:
        self.pipe, far_end = Pipe()
        self.lines: list[Any] = []
        self._links: dict[str, dict[Any, str]] = {"lines": {}, "watched": {}, "state": {}}
        self._types: dict[str, Any] = {}
        super().__init__(pipe=far_end, links=self._links)

    def line(self, key: Any, size: int) -> Any:
        """The output port that sends what requests hold under `key`."""
        if key not in self._links["lines"]:
            self.lines.append(key)
            self._add("lines", key, OutPort((size,)), self.out_ports, PyOutPort)
        return getattr(self, self._links["lines"][key])

    def watch(self, key: Any, port: Any) -> None:
        """Report what `port` sends at every step."""
        port.connect(self._add("watched", key, InPort(port.shape), self.in_ports, PyInPort))

    def hold(self, key: Any, variable: Any) -> None:
        """Read `variable` on request, and zero it when the network goes back to rest."""
        self._add("state", key, RefPort(variable.shape), self.ref_ports, PyRefPort).connect_var(variable)

    def model(self) -> type:
        """Lava wants every port declared on the model's class."""
        return type("HostModel", (_HostModel,), self._types)

    def _add(self, kind: str, key: Any, port: Any, collection: Any, port_type: Any) -> Any:
        name = self._links[kind][key] = f"port{len(self._types)}"
        self._types[name] = LavaPyType(port_type.VEC_DENSE, np.int32)
        port.name, port.process = name, self
        setattr(self, name, port)
        collection.add_members({name: port})
        return port


class _HostModel(PyLoihiProcessModel):  # type: ignore[misc]
    implements_process = Host
    implements_protocol = LoihiProtocol
    required_resources = (CPU,)

    def _ports(self, kind: str) -> dict[Any, Any]:
        return {key: getattr(self, name) for key, name in self.proc_params["links"][kind].items()}

    def run_spk(self) -> None:
        values, self.reads, self.rest = self.proc_params["pipe"].recv()
        for key, port in self._ports("lines").items():
            port.send(values[key])
        self.reply = {key: port.recv() != 0 for key, port in self._ports("watched").items()}
        if not self.post_guard():
            self.proc_params["pipe"].send(self.reply)

    def post_guard(self) -> bool:
        return bool(self.reads or self.rest)

    def run_post_mgmt(self) -> None:
        state = self._ports("state")
        self.proc_params["pipe"].send(self.reply | {key: state[key].read() for key in self.reads})
        # Channels hold one message, so a write returns only once its target has begun to serve it.
        for port in state.values() if self.rest else ():
            port.write(np.zeros(port.shape, np.int32))

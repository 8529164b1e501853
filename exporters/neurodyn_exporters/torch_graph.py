"""One step of a traced snnTorch model, still in torch's terms. `tracing.trace` makes it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import torch
from torch import Tensor, nn

from neurodyn_exporters.network import Edge
from neurodyn_exporters.ops import Shape
from neurodyn_exporters.torch_convention import Convention

Kind = Literal[
    "neuron", "membrane", "current",
    "linear", "conv", "avg_pool", "max_pool", "pad", "batch_norm", "dropout",
    "scale", "divide", "offset", "reshape", "gather", "sum", "stateless",
]  # fmt: skip
STATEFUL: tuple[Kind, ...] = ("neuron", "membrane", "current")


@dataclass(frozen=True, eq=False)
class Operation:
    """What a node does to a (batch, ...) tensor: `function(x, **arguments)`.

    | kind                  | arguments                                                               |
    |-----------------------|-------------------------------------------------------------------------|
    | neuron                | none: `module` is the snnTorch neuron, and the node's value its spikes  |
    | membrane, current     | none: `mem` or `syn` of the neuron node that is its one input           |
    | linear                | weight, bias                                                            |
    | conv                  | weight, bias, stride, padding, dilation, groups                         |
    | avg_pool, max_pool    | as torch's functions, with one entry per side                           |
    | pad                   | pad (zeros)                                                             |
    | batch_norm            | as `F.batch_norm`; `training` is true if it uses the batch's statistics |
    | dropout               | p, training (always true: in eval mode there is no node), inplace       |
    | scale, divide, offset | other: a number or a tensor that broadcasts to one sample               |
    | reshape               | shape                                                                   |
    | gather                | index: each output's place in the flat input, or -1 for zero            |
    | sum                   | none                                                                    |
    | stateless             | those of a function such as ReLU or LayerNorm, which no network can hold |

    Attributes:
        module: The module without submodules that made the call, if one did.
        live: Whether every tensor in `arguments` is one of the model's own parameters or buffers. If not,
            it is the value that forward computed while it was traced (a parametrised, pruned or
            transposed weight), which neither follows training nor passes gradients.
    """

    kind: Kind
    name: str
    function: Callable[..., Tensor] = torch.clone
    arguments: Mapping[str, Any] = field(default_factory=dict)
    module: nn.Module | None = None
    live: bool = True

    def __call__(self, x: Tensor) -> Tensor:
        return self.function(x, **self.arguments)


@dataclass(frozen=True, eq=False)
class TracedNode:
    """Applies `operation` to the sum of `inputs`. A delayed edge reads zeros before the run began.

    Attributes:
        shape: Of its value, without time or batch.
        hoisted: Whether the model ran it once for all steps, outside its loop. That matters only to
            Dropout (one mask for a static input) and BatchNorm (statistics over time too) in train mode.
    """

    name: str
    operation: Operation
    inputs: tuple[Edge, ...]
    shape: Shape
    hoisted: bool = False


@dataclass(frozen=True)
class Returned:
    """One tensor that the model returns: a node's values, and what the model made of them over time.

    "step" is a model that is called once per step. The others have their own loop, and give a "stack"
    along `time_axis`, a Python "list", the "sum" or "mean" over time, or the "last" step. Where a bias is
    added after a sum, the graph scales by the traced number of steps and says "mean".
    """

    node: str
    over_time: Literal["step", "stack", "list", "sum", "mean", "last"]
    time_axis: int = 0


@dataclass(frozen=True, eq=False)
class Graph:
    """The nodes that reach a result, in the order that each step updates them.

    Attributes:
        returns: What the model returns, with a `Returned` for each tensor or list of steps.
        cuts_gradients: Whether forward detaches a signal or state, or turns gradients off, anywhere.
    """

    nodes: tuple[TracedNode, ...]
    returns: Any
    convention: Convention
    cuts_gradients: bool


def evaluate(nodes: Mapping[str, TracedNode], edges: tuple[Edge, ...], known: dict[str, Tensor]) -> Tensor:
    """The sum of `edges` as (time, batch, ...), given the input and every stateful node in `known`."""
    terms = []
    for source, delay_steps in edges:
        if source not in known:
            x = evaluate(nodes, nodes[source].inputs, known)
            known[source] = nodes[source].operation(x.flatten(0, 1)).unflatten(0, x.shape[:2])
        value = known[source]
        terms.append(torch.cat([torch.zeros_like(value[:delay_steps]), value])[: len(value)])
    return sum(terms[1:], terms[0])

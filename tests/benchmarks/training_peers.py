"""Other ways to run a snnTorch `Sequential` over (time, batch, ...). Each shares the model's weights."""

import copy
from functools import partial

import snntorch as snn
import torch
import torch._functorch.config
from spikingjelly.activation_based import functional, layer, neuron, surrogate
from torch import nn

_STATES = ("spk", "syn", "mem")
# snnTorch subtracts the threshold after the leak and SpikingJelly before it, so only a reset to zero is
# the same neuron in both. SpikingJelly is checked with that reset, and timed with its cheapest.
SNNTORCH_ZERO_RESET = {"reset_mechanism": "zero", "reset_delay": False}

# Or snnTorch's surrogates would keep each graph's derivative out of torch's cache.
torch._functorch.config.autograd_cache_allow_custom_autograd_functions = True


def plain(model):
    def run(x):
        for neurons in _neurons(model):
            neurons.reset_mem()
        return torch.stack([model(frame) for frame in x])

    return run


def _neurons(model):
    return [module for module in model if isinstance(module, snn.SpikingNeuron)]


def compiled(model, x, unrolled_steps):
    """`unrolled_steps` steps as one graph, with the state passed in and out."""
    model = copy.deepcopy(model, {id(p): p for p in model.parameters()})
    for neurons in _neurons(model):
        neurons.init_hidden = False

    def advance(frames, states):
        outputs = []
        for signal in frames:
            earlier, states = iter(states), []
            for module in model:
                if isinstance(module, snn.SpikingNeuron):
                    results = module(signal, *next(earlier))
                    signal = results[0]
                    states.append(results if isinstance(module, snn.RLeaky) else results[1:])
                else:
                    signal = module(signal)
            outputs.append(signal)
        return torch.stack(outputs), states

    # First states, kept or passed, that asked for no gradient would need a graph of their own.
    shapes = advance(x[:1], [()] * len(model))[1]
    rest = [tuple(torch.zeros_like(s, requires_grad=unrolled_steps < len(x)) for s in own) for own in shapes]
    torch.compiler.reset()
    advance = torch.compile(advance, fullgraph=True, dynamic=False)

    def run(x):
        outputs, states = [], rest
        for frames in x.split(unrolled_steps):
            spikes, states = advance(frames, states)
            outputs.append(spikes)
        return torch.cat(outputs)

    return run


def spikingjelly(model, *, zero_reset=False):
    """Multi-step mode: each layer takes the whole sequence."""
    twin = nn.Sequential(*(_multi_step(module, zero_reset) for module in model))

    def run(x):
        functional.reset_net(twin)
        return twin(x)

    return run


def _multi_step(module, zero_reset):
    if not isinstance(module, snn.SpikingNeuron):
        return layer.SeqToANNContainer(module)
    beta = module.beta.item()
    firing = {"v_threshold": 1.0, "v_reset": 0.0 if zero_reset else None}
    if isinstance(module, snn.Synaptic):
        node = neuron.CUBALIFNode(module.alpha.item(), beta, surrogate_function=surrogate.ATan(), **firing)
    else:
        node = neuron.LIFNode(1 / (1 - beta), False, surrogate_function=surrogate.ATan(), **firing)
    node.detach_reset = not zero_reset
    if isinstance(module, snn.RLeaky):
        return layer.ElementWiseRecurrentContainer(node, lambda y, x: x + module.recurrent(y), step_mode="m")
    node.step_mode = "m"
    return node


def products_alone(model, x):
    """A job of torch's matrix products and convolutions, forward and backward, and nothing else."""
    jobs, rows = [], x.flatten(0, 1)
    for module in model:
        if isinstance(module, nn.Linear | nn.Conv2d):
            jobs.append(_products(module, rows, wants_input=bool(jobs)))
        elif isinstance(module, snn.RLeaky):
            jobs.append(partial(_feedback_products, module.recurrent.weight.detach(), rows, x.shape[1]))
        if not isinstance(module, snn.SpikingNeuron):
            rows = module(rows).detach()
    return lambda: [job() for job in jobs]


def _products(module, rows, wants_input):
    if rows.ndim == 4:
        rows = rows.to(memory_format=torch.channels_last)
    rows = rows.detach().requires_grad_(wants_input)
    sources, gradient = [module.weight, rows][: 1 + wants_input], torch.randn_like(module(rows))
    return lambda: torch.autograd.grad(module(rows), sources, gradient)


def _feedback_products(weight, rows, batch):
    for step in rows.split(batch):
        torch.mm(step, weight.t())
        torch.mm(step, weight)
    torch.mm(rows.t(), rows)

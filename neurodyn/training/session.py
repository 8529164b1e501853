"""What the trainers share: a device, private randomness and limits on what neurons learn."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from snntorch import SpikingNeuron
from torch import nn

from neurodyn_exporters.errors import InputError

MIN_THRESHOLD_FRACTION = 0.05  # of a layer's lowest at the start of training


@contextmanager
def seeded(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """Seed torch's generators inside the block, and leave the caller's random stream as it was."""
    gpus = [device] if device is not None and device.type == "cuda" else []
    with torch.random.fork_rng(gpus):
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            with torch.cuda.device(gpu):
                torch.cuda.manual_seed(seed)
        yield


@contextmanager
def session(model: nn.Module, device_name: str, seed: int) -> Iterator[torch.device]:
    """Train on a device, then return the model to its own device and modes."""
    if not any(parameter.requires_grad for parameter in model.parameters()):
        raise InputError("the model has no parameters to train")
    device, home = _device(device_name), next(model.parameters()).device
    modes = {module: module.training for module in model.modules()}
    try:
        model.to(device).train()
        with seeded(seed, device), torch.enable_grad():
            yield device
    finally:
        model.zero_grad()
        model.to(home)
        for module, training in modes.items():
            module.training = training


def neuron_limits(model: nn.Module) -> Callable[[], None]:
    """A function for after each update, which keeps learned thresholds positive and leaks from 0 to 1.

    A neuron with no positive threshold fires at rest, and snnTorch gives a leak beyond its range no
    gradient by which to return.
    """
    limits: list[tuple[torch.Tensor, float, float | None]] = []
    for neurons in model.modules():
        own = dict(neurons.named_parameters(recurse=False)) if isinstance(neurons, SpikingNeuron) else {}
        learned = {name: value for name, value in own.items() if value.requires_grad}
        limits += [(learned[name], 0, 1) for name in ("alpha", "beta") if name in learned]
        if "threshold" in learned and (lowest := learned["threshold"].min().item()) > 0:
            limits.append((learned["threshold"], MIN_THRESHOLD_FRACTION * lowest, None))

    def apply() -> None:
        for parameter, low, high in limits:
            parameter.detach().clamp_(low, high)

    return apply


def _device(name: str) -> torch.device:
    try:
        return torch.empty(1, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(
            f"device {name!r} cannot be used ({str(error).splitlines()[0][:80]}); use 'cpu'"
        ) from None

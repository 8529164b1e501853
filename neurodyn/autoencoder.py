"""A spiking autoencoder: one layer of leaky neurons, whose spike counts reconstruct a static pattern."""

import math
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt
import snntorch
import torch
from snntorch import surrogate
from torch import Tensor, nn

from neurodyn.models import MAX_WEIGHTS
from neurodyn.progress import progress
from neurodyn.training.adam import Adam
from neurodyn.training.sequence import over_time
from neurodyn.training.session import seeded, session
from neurodyn.training.settings import History
from neurodyn.validation import require_between, require_count, require_number
from neurodyn_exporters.errors import InputError
from neurodyn_exporters.ops import Array
from neurodyn_exporters.simulator import Simulator, as_array, as_input, require_finite


class SpikingAutoencoder(nn.Module):
    """A snnTorch model that takes one step per call, with no biases:

        u[t] = beta u[t-1] + W_enc x[t] - S[t-1]      S[t] = 1 if u[t] > 1      y[t] = W_dec S[t]

    The reconstruction is the sum of y over time. `recurrent` adds W_rec S[t-1] to u[t], and
    `learn_threshold` gives each neuron a threshold to learn. Initial weights come from `seed` alone.
    """

    def __init__(
        self,
        features: int = 256,
        hidden: int = 128,
        *,
        beta: float = 0.9,
        recurrent: bool = False,
        learn_threshold: bool = False,
        seed: int = 0,
    ) -> None:
        super().__init__()
        self.features, self.hidden, self.beta = features, hidden, beta
        require_count(self, "features", "hidden")
        require_between(self, "beta", high=1)
        if (weights := hidden * (2 * features + hidden * recurrent)) > MAX_WEIGHTS:
            raise InputError(f"the autoencoder needs {weights:,} weights; the limit is {MAX_WEIGHTS:,}")
        with seeded(seed):
            synapses = nn.Linear(features, hidden, bias=False)
            self.decoder = nn.Linear(hidden, features, bias=False)
            neurons = _neurons(hidden, beta, recurrent, learn_threshold)
        self.encoder = nn.Sequential(OrderedDict(synapses=synapses, neurons=neurons))

    def forward(self, x: Tensor) -> Tensor:
        output: Tensor = self.decoder(self.encoder(x))
        return output

    @property
    def filters(self) -> Array:
        """A copy of W_enc, (hidden, features). Its rows are the receptive fields."""
        return self.get_parameter("encoder.synapses.weight").detach().cpu().numpy().copy()


def _neurons(hidden: int, beta: float, recurrent: bool, learn_threshold: bool) -> nn.Module:
    options = {
        "beta": beta,
        "threshold": torch.ones(hidden) if learn_threshold else 1.0,
        "learn_threshold": learn_threshold,
        "spike_grad": surrogate.fast_sigmoid(25),
        "init_hidden": True,
    }
    neurons: nn.Module
    if recurrent:
        neurons = snntorch.RLeaky(linear_features=hidden, **options)
        neurons.recurrent = nn.Linear(hidden, hidden, bias=False)
    else:
        neurons = snntorch.Leaky(**options)
    return neurons


@dataclass(frozen=True)
class AutoencoderSettings:
    """Adam on: mean squared error per feature + `sparsity` * mean spike count per neuron."""

    epochs: int = 30
    batch_size: int = 64
    learning_rate: float = 1e-3
    sparsity: float = 0.1
    seed: int = 0
    device: str = "cpu"

    def __post_init__(self) -> None:
        require_count(self, "epochs", "batch_size")
        require_count(self, "seed", least=0)
        require_number(self, "learning_rate", above=0)
        require_between(self, "sparsity")


def train_autoencoder(
    model: SpikingAutoencoder,
    inputs: npt.ArrayLike,
    targets: npt.ArrayLike,
    settings: AutoencoderSettings | None = None,
) -> History:
    """Train `model` in place to turn (time, samples, features) into the targets, (samples, features).

    Returns each epoch's mean squared `error`, and its mean count of `spikes` per neuron and sample.
    """
    settings = settings or AutoencoderSettings()
    encoded, history = as_input(inputs, (model.features,), ("time", "samples")), []
    wanted = _targets(targets, encoded.shape[1:])
    with (
        session(model, settings.device, settings.seed) as device,
        progress("autoencoder", settings.epochs) as tick,
    ):
        x, y = torch.tensor(encoded, device=device), torch.tensor(wanted, device=device)
        update = _updater(model, settings)
        for epoch in range(settings.epochs):
            batches = torch.randperm(len(y)).to(device).split(settings.batch_size)
            means = [update(x.index_select(1, batch), y.index_select(0, batch)) for batch in batches]
            error, spikes = np.average(means, 0, [len(batch) for batch in batches]).tolist()
            history.append({"epoch": epoch + 1, "error": error, "spikes": spikes})
            tick(f"error {error:.3g}")
    return history


def _targets(targets: npt.ArrayLike, shape: tuple[int, ...]) -> Array:
    wanted = as_array(targets)
    if wanted.shape != shape:
        raise InputError(f"the targets have shape {wanted.shape}; give one row for each sample, {shape}")
    require_finite(wanted)
    return wanted


def _updater(
    model: SpikingAutoencoder, settings: AutoencoderSettings
) -> Callable[[Tensor, Tensor], tuple[float, float]]:
    encoder = over_time(model.encoder)
    optimiser = Adam(model.parameters(), settings.learning_rate)

    def update(x: Tensor, y: Tensor) -> tuple[float, float]:
        # The decoder is linear, so it is applied once to the counts and not at every step.
        counts = encoder(x).sum(0)
        error, spikes = nn.functional.mse_loss(model.decoder(counts), y), counts.mean()
        optimiser.descend(error.add(spikes, alpha=settings.sparsity))
        return error.item(), spikes.item()

    return update


@dataclass(frozen=True)
class Reconstruction:
    """How well an autoencoder did.

    Attributes:
        output: (samples, features).
        error: The mean squared error.
        explained: 1 - error / mean(target²), which is 0 for a silent network and 1 for a perfect one.
        spikes: Spikes per sample, over all neurons and steps.
    """

    output: Array
    error: float
    explained: float
    spikes: float


def reconstruct(simulator: Simulator, inputs: npt.ArrayLike, targets: npt.ArrayLike) -> Reconstruction:
    """Score an exported autoencoder on any simulator. `inputs` is (time, samples, features)."""
    result = simulator.run(inputs)
    output = result.output.sum(axis=0)
    wanted = _targets(targets, output.shape).astype(np.float64)
    error, power = float(np.mean((output - wanted) ** 2)), float(np.mean(wanted**2))
    spikes = sum(float(counts.sum()) for counts in result.spike_counts.values()) / len(output)
    return Reconstruction(output, error, 1 - error / power if power else math.nan, spikes)

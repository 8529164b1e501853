"""Train one autoencoder, and score it in float and in fixed point."""

import numpy as np

from neurodyn.autoencoder import Reconstruction, SpikingAutoencoder, reconstruct, train_autoencoder
from neurodyn.data.images import load_images
from neurodyn.dynamics import receptive_field_statistics
from neurodyn.encoders import Duffing, Encoder, Flow, Jitter, Linear, Lorenz, Poisson, Static, Thomas
from neurodyn.studies.receptive_fields.design import BASELINE, TRANSITION, Run, Settings
from neurodyn.studies.statistics import rms
from neurodyn.studies.study import Data, Outcome, Row, Trial
from neurodyn.studies.targets import prepared_target, target_data
from neurodyn_exporters.capture import export
from neurodyn_exporters.errors import CompileError
from neurodyn_exporters.ops import Array
from neurodyn_exporters.reference import Reference
from neurodyn_hw_targets.compiler import compile
from neurodyn_hw_targets.emulator import Emulator
from neurodyn_hw_targets.target import Target

STEPS = 5
CALIBRATION_PATCHES = 512
KEPT_FILTERS = 16
_FLOWS: dict[str, type[Flow]] = {"duffing": Duffing, "lorenz": Lorenz, "thomas": Thomas}


def prepare(settings: Settings) -> Data:
    """Each seed has its own patches. The last `held_out` of them are not trained on."""
    target = target_data(settings.target)
    images, count = load_images(settings.images), settings.patches + settings.held_out
    patches = {
        f"patches-{seed}": images.patches(count, settings.patch_size, seed=seed)
        for seed in range(settings.seeds)
    }
    return {"images": images.name, "description": images.description, **patches, **target}


def run_trial(settings: Settings, trial: Trial, data: Data) -> Outcome:
    run, patches = Run(**trial.parameters), data[f"patches-{trial.seed}"]
    training, held_out = patches[: settings.patches], patches[settings.patches :]
    if run.encoding in ("lorenz", "thomas"):
        training = training[: settings.attractor_patches]
    x, x_held_out = inputs(run, training, held_out, settings.batch_size, trial.seed)
    model = _model(run, settings, trial.seed)
    last = train_autoencoder(model, x, training, settings.training(run.sparsity, trial.seed))[-1]
    fields = receptive_field_statistics(model.filters)
    target = prepared_target(settings.target, data)
    row = {
        "images": data["images"],
        "input_rms": rms(x),
        "rf_std": fields.std,
        "smoothness": fields.smoothness,
        "reconstruction_loss": last["error"],
        "sparsity_loss": run.sparsity * last["spikes"],
        **_deployed(model, x[:, :CALIBRATION_PATCHES], x_held_out, held_out, target),
    }
    return Outcome([row], {"filters": model.filters[:KEPT_FILTERS].astype(np.float16)})


def inputs(run: Run, training: Array, held_out: Array, batch_size: int, seed: int) -> tuple[Array, Array]:
    """Both sets encoded. A control multiplies them by one gain, which is found on the training set."""
    x, x_held_out = (encode(run, patches, batch_size, seed) for patches in (training, held_out))
    if run.amplitude == "own":
        return x, x_held_out
    other = TRANSITION if run.amplitude == "transition" else BASELINE
    gain = rms(encode(other, training, batch_size, seed)) / rms(x)
    return gain * x, gain * x_held_out


def encode(run: Run, patches: Array, batch_size: int, seed: int) -> Array:
    """(patches, pixels) to (STEPS, patches, pixels)."""
    if run.parameter is None:
        frames: dict[str, Encoder] = {
            "static": Static(STEPS),
            "jitter": Jitter(STEPS, seed),
            "linear": Linear(STEPS),
            "poisson": Poisson(STEPS, seed),
        }
        return np.asarray(frames[run.encoding](patches))
    batches = np.split(patches, range(batch_size, len(patches), batch_size))
    starts = np.concatenate([batch / np.abs(batch).max() for batch in batches])
    # A chaotic flow is integrated once per distinct start, and 11 significant bits leave few of those.
    flow = _FLOWS[run.encoding].preset("receptive-fields", run.parameter, normalise="scale")
    return flow(starts.astype(np.float16))


def _model(run: Run, settings: Settings, seed: int) -> SpikingAutoencoder:
    sizes = (settings.patch_size**2, settings.hidden)
    if run.model == "described":
        return SpikingAutoencoder(*sizes, beta=0.95, recurrent=True, learn_threshold=True, seed=seed)
    return SpikingAutoencoder(*sizes, seed=seed)


def _deployed(model: SpikingAutoencoder, calibration: Array, x: Array, patches: Array, target: Target) -> Row:
    network = export(model, calibration[0, :2])
    row = _scores("float", reconstruct(Reference(network), x, patches))
    try:
        program = compile(network, target, calibration)
    except CompileError as error:
        return row | {"refusal": str(error)}
    return row | _scores("fixed", reconstruct(Emulator(program), x, patches))


def _scores(kind: str, scores: Reconstruction) -> dict[str, float | str]:
    return {f"{kind}_error": scores.error, f"{kind}_r2": scores.explained, f"{kind}_spikes": scores.spikes}

"""A trained model with its task, and the folder that stores them."""

import hashlib
import json
import warnings
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from neurodyn import encoders
from neurodyn.data import npz
from neurodyn.data.files import read_data
from neurodyn.data.normalisation import Normalisation
from neurodyn.data.samples import Samples
from neurodyn.data.table import Columns, Label
from neurodyn.models import Architecture
from neurodyn.readouts import last_step
from neurodyn.tasks.builtin import CONTROL_TASKS, prepared
from neurodyn.tasks.classification import Classification
from neurodyn.tasks.control import Control
from neurodyn.tasks.xor import xor_on
from neurodyn.training.settings import (
    ClassifierSettings,
    History,
    PolicySettings,
    PPOSettings,
    ReinforceSettings,
)
from neurodyn_exporters.errors import InputError
from neurodyn_exporters.files import PathLike, atomic_write, require_free
from neurodyn_exporters.network import Network
from neurodyn_exporters.ops import Array
from neurodyn_hw_targets.target import Target

if TYPE_CHECKING:
    from torch import nn

FORMAT = "neurodyn-run"
VERSION = 1
MANIFEST = "run.json"
WEIGHTS, NETWORK = "weights.npz", "network.nir"
# Under one name, so that any run can replace any other.
NORMALISATION, TRAIN, TEST = "task/normalisation.npz", "task/train.npz", "task/test.npz"
FILES = (WEIGHTS, NETWORK, NORMALISATION, TRAIN, TEST)
MAX_TRAINING_VALUES = 1 << 28
REPEAT_MARGIN = 0.1

Kind = Literal["classification", "cartpole", "lunarlander", "xor"]
TRAINER_SETTINGS = {
    "classification": ClassifierSettings,
    "cartpole": ReinforceSettings,
    "lunarlander": PPOSettings,
    "xor": ClassifierSettings,
}
Weights = dict[str, Array]


@dataclass(frozen=True)
class RunSettings:
    """Attributes:
    classes: The name of each output.
    columns: For a table, where its features and label were.
    """

    kind: Kind
    name: str
    seed: int
    architecture: Architecture
    training: ClassifierSettings | PolicySettings
    classes: tuple[str, ...] | None = None
    columns: Columns | None = None


class Run:
    """What `train` makes. A loaded run imports torch only if its `model` is asked for.

    `target` is the one that it was fine-tuned for, if any, and is the default for checking and compiling it.
    """

    def __init__(
        self,
        settings: RunSettings,
        task: Classification | Control,
        model: "nn.Module | tuple[Weights, Network]",
        history: History,
        target: Target | None = None,
    ) -> None:
        self.settings, self.task, self.history, self.target = settings, task, history, target
        self._model = None if isinstance(model, tuple) else model
        self._exported = model if isinstance(model, tuple) else None

    @property
    def model(self) -> "nn.Module":
        """The snnTorch model. If it is trained further, `network` and `save` follow it."""
        if self._model is None:
            import torch

            model = self.settings.architecture.build()
            try:
                model.load_state_dict({name: torch.tensor(value) for name, value in self._weights().items()})
            except RuntimeError:
                raise InputError(f"{self.settings.name}: the weights do not fit the run's settings") from None
            self._model = model
        return self._model

    @property
    def network(self) -> Network:
        weights = self._weights()
        if self._exported is None or not _same(weights, self._exported[0]):
            import torch

            from neurodyn_exporters.capture import export

            network = export(self.model, torch.as_tensor(self.task.sample()[0]))
            # So that the network is read in the same way when it is checked without its run.
            readout = "last" if self.task.readout is last_step else network.readout
            self._exported = weights, replace(network, readout=readout)
        return self._exported[1]

    def task_for(
        self,
        data: PathLike | None = None,
        *,
        calibration: PathLike | None = None,
        label: Label = None,
        labelled: bool = True,
    ) -> Classification | Control:
        """The task on other files, through this run's columns, class names, normalisation and encoder.

        All of `data` is scored. Calibration uses the run's training data unless a file is given.
        """
        task = self.task
        if data is None and calibration is None:
            return task
        if not isinstance(task, Classification) or task.training is None:
            raise InputError(f"{task.name} is scored in its environment, and takes no data file")
        classes = self.settings.classes if labelled else None
        scored = task.scored if data is None else self._samples(data, label, task, classes)
        if data is not None and scored.labelled:
            _warn_if_trained_on(data, scored, task.scored, task.training)
        held = None if calibration is None else self._samples(calibration, label, task, None)
        name = task.name if data is None else Path(data).name
        if self.settings.kind == "xor":
            return xor_on(scored, task.training, name, task.seed, held)
        return prepared(scored, task.training, task.encoder, task.normalisation, name, task.seed, held)

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write a folder that can be checked by itself, anywhere."""
        if not overwrite:
            require_free(path)
        encoder = None if self.task.encoder is None else encoders.to_settings(self.task.encoder)
        with atomic_write(path, overwrite=overwrite) as folder:
            (folder / TEST).parent.mkdir(parents=True)
            _write_arrays(folder, self._weights(), self.task)
            _write_network(folder / NETWORK, self.network)
            manifest = {
                "format": FORMAT,
                "version": VERSION,
                "settings": asdict(self.settings),
                "encoder": encoder,
                "sha256": {name: _digest(folder / name) for name in FILES if (folder / name).exists()},
                "target": self.target and asdict(self.target),
                "history": self.history,
            }
            text = json.dumps(manifest, indent=1, default=lambda number: number.item())
            (folder / MANIFEST).write_text(text + "\n", encoding="utf-8")

    def __repr__(self) -> str:
        widths = "-".join(map(str, self.settings.architecture.widths))
        return f"Run({self.settings.name!r}, seed={self.settings.seed}, layers {widths})"

    def _weights(self) -> Weights:
        if self._model is None:
            assert self._exported is not None
            return self._exported[0]
        return {name: value.cpu().numpy().copy() for name, value in self._model.state_dict().items()}

    def _samples(
        self, path: PathLike, label: Label, task: Classification, classes: tuple[str, ...] | None
    ) -> Samples:
        """A file's samples, with labels only if there are `classes` to map them to."""
        shape = task.scored.read(slice(1)).x.shape[1:]
        file = read_data(path, label, self.settings.columns or Columns(shape[-1]))
        skip = task.encoder is None  # sequences may have another length
        if len(file.x.shape) != 1 + len(shape) or file.x.shape[1 + skip :] != shape[skip:]:
            raise InputError(f"{path}: its samples have shape {file.x.shape[1:]}, but training's had {shape}")
        return Samples(file.x) if classes is None else file.samples(classes)


def load_run(path: PathLike) -> Run:
    """Open a folder that `Run.save` or `neurodyn train` wrote."""
    from neurodyn_exporters.nir_read import load

    folder = Path(path)
    if not (folder / MANIFEST).is_file():
        reason = f"it has no {MANIFEST}" if folder.exists() else "it does not exist"
        raise InputError(f"{folder} is not a run folder: {reason}; make one with `neurodyn train`")
    try:
        manifest = json.loads((folder / MANIFEST).read_text(encoding="utf-8"))
        _verify(folder, manifest)
        settings = _settings(**manifest["settings"])
        stored = npz.read_arrays(folder / WEIGHTS), load(folder / NETWORK)
        target = manifest["target"] and Target(**manifest["target"])
        return Run(settings, _task(folder, settings, manifest), stored, list(manifest["history"]), target)
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(
            f"{folder / MANIFEST} is damaged ({type(error).__name__}: {error}); train again"
        ) from None


def _warn_if_trained_on(path: PathLike, scored: Samples, held_out: Samples, training: Samples) -> None:
    """Discrete data repeats itself by chance, as often as the run's own held-out samples show."""
    share = scored.share_in(training)
    if share > REPEAT_MARGIN and share > held_out.share_in(training) + REPEAT_MARGIN:
        warnings.warn(
            f"{path}: {share:.0%} of its samples were in training, so its scores are too high and the "
            "bound on the error does not hold; use new data, or the run's own held-out samples",
            stacklevel=3,
        )


def _write_arrays(folder: Path, weights: Weights, task: Classification | Control) -> None:
    if any("parametrizations" in name for name in weights):
        raise InputError("the model's weights are parametrised; call remove_parametrizations before saving")
    npz.write_arrays(folder / WEIGHTS, weights)
    if isinstance(task.normalisation, Normalisation):
        npz.write_arrays(folder / NORMALISATION, asdict(task.normalisation))
    if isinstance(task, Classification) and task.training is not None:
        most = task.training.count_within(MAX_TRAINING_VALUES)
        npz.write_samples(folder / TRAIN, task.training.subset(slice(most)))
        npz.write_samples(folder / TEST, task.scored)


def _write_network(path: Path, network: Network) -> None:
    from neurodyn_exporters.nir_write import PortabilityWarning

    # This copy is for neurodyn to read back. Exporting it for another tool gives the warning.
    with warnings.catch_warnings(action="ignore", category=PortabilityWarning):
        network.save(path)


def _verify(folder: Path, manifest: dict[str, Any]) -> None:
    if manifest["format"] != FORMAT:
        raise ValueError(f"its format is not {FORMAT!r}")
    if manifest["version"] != VERSION:
        raise InputError(
            f"{folder} has format version {manifest['version']}, but this neurodyn reads version {VERSION}; "
            "upgrade neurodyn"
        )
    for name in sorted(manifest["sha256"].keys() & FILES):
        if not (file := folder / name).is_file() or _digest(file) != manifest["sha256"][name]:
            state = "has changed since it was saved" if file.exists() else "is missing"
            raise InputError(f"{folder} is damaged: {name} {state}; restore it or train again")


def _settings(
    kind: Any, architecture: Any, training: Any, classes: Any, columns: Any, **rest: Any
) -> RunSettings:
    trainer: Any = TRAINER_SETTINGS[kind]
    return RunSettings(
        kind=kind,
        architecture=Architecture(**_with_tuples(architecture)),
        training=trainer(**_with_tuples(training)),
        classes=classes and tuple(map(str, classes)),
        columns=columns and Columns(**_with_tuples(columns)),
        **rest,
    )


def _task(folder: Path, settings: RunSettings, manifest: dict[str, Any]) -> Classification | Control:
    encoder = manifest["encoder"] and encoders.from_settings(manifest["encoder"])
    normalisation = None
    if NORMALISATION in manifest["sha256"]:
        normalisation = Normalisation(**npz.read_arrays(folder / NORMALISATION))
    if settings.kind in CONTROL_TASKS:
        return CONTROL_TASKS[settings.kind](settings.seed, encoder, normalisation)
    test, training = (Samples(*npz.read_samples(folder / name)) for name in (TEST, TRAIN))
    if settings.kind == "xor":
        return xor_on(test, training, settings.name, settings.seed)
    return prepared(test, training, encoder, normalisation, settings.name, settings.seed)


def _with_tuples(values: dict[str, Any]) -> dict[str, Any]:
    return {name: tuple(value) if isinstance(value, list) else value for name, value in values.items()}


def _same(first: Weights, second: Weights) -> bool:
    return first.keys() == second.keys() and all(np.array_equal(first[name], second[name]) for name in first)


def _digest(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()

"""Options that several commands share, and opening what they name."""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import neurodyn as nd

NOT_NETWORKS = {
    **dict.fromkeys((".csv", ".npz"), "train on it first, or give it as --data"),
    **dict.fromkeys((".pt", ".pth"), 'write one in Python with nd.export(model, sample).save("net.nir")'),
    **dict.fromkeys((".onnx", ".program"), "name the one that it was exported from"),
}

Source = Annotated[
    Path, Argument(metavar="RUN|FILE.nir", help="A run folder or a NIR file.", show_default=False)
]
Force = Annotated[bool, Option("--force", help="Replace the output if it exists.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
Seed = Annotated[int, Option(min=0, help="The same seed gives the same run.")]
Dt = Annotated[float | None, Option(help="Seconds per step, for a NIR file that does not say.")]
Reset = Annotated[str | None, Option(help="A NIR file's reset rule: zero, subtract or subtract-same-step.")]
Data = Annotated[Path | None, Option(metavar="FILE", help="An .npz with x and y, or a CSV table.")]
Label = Annotated[str | None, Option(metavar="COLUMN", help="A table's label column, by name or position.")]
Steps = Annotated[int | None, Option(min=1, help="Steps for which to repeat samples that have no time axis.")]
TargetName = Annotated[
    str | None,
    Option(
        "--target",
        metavar="T",
        help="loihi2, loihi1 or a TOML file; by default loihi2, or a fine-tuned run's own.",
    ),
]
MaxSteps = Annotated[int | None, Option(min=1, help="The longest run between resets; unlimited by default.")]
WeightBits = Annotated[int | None, Option(help="Narrow the target's weights to this many bits.")]
Headroom = Annotated[
    float | None, Option(help="Saturate the input at this multiple of its calibrated peak; 4 by default.")
]
Device = Annotated[str | None, Option(help="The torch device to train on; cpu by default.")]
Epochs = Annotated[int | None, Option(help="Passes over the data, or for PPO over each rollout.")]
Updates = Annotated[int | None, Option(help="The most updates, for an environment.")]
LearningRate = Annotated[float | None, Option(help="Adam's learning rate.")]


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def given(**options: object) -> dict[str, Any]:
    """The options that the user set."""
    return {name: value for name, value in options.items() if value is not None}


def require_writable(path: Path | None, force: bool) -> None:
    from neurodyn_exporters.files import require_free

    if path is not None and not force:
        require_free(path)


@dataclass(frozen=True)
class Opened:
    network: "nd.Network"
    run: "nd.Run | None"

    @classmethod
    def of(cls, source: Path, dt: float | None, reset: str | None, network: Path | None = None) -> "Opened":
        """`dt` and `reset` apply to the NIR file, whether that is `source`, `network` or the run's own."""
        if not source.exists():
            raise nd.InputError(f"{source} does not exist; name a run folder or a .nir file")
        if not source.is_dir():
            if network is not None:
                raise nd.InputError("--network compares a file with a run's model, so check a run folder")
            from h5py import is_hdf5

            if (way_out := NOT_NETWORKS.get(source.suffix.lower())) and not is_hdf5(source):
                raise nd.InputError(f"{source} is not a run folder or a NIR file; {way_out}")
            return cls(nd.load(source, dt=dt, reset=reset), None)
        run = nd.load_run(source)
        if network is None and dt is None and reset is None:
            return cls(run.network, run)
        return cls(nd.load(network or source / "network.nir", dt=dt, reset=reset), run)

    def target(self, name: str | None, weight_bits: int | None) -> "nd.Target":
        from neurodyn.subject import target_for

        return target_for(self.run, name).with_bits(weight=weight_bits)

    def task(
        self,
        data: Path | None,
        calibration: Path | None,
        label: str | None,
        steps: int | None,
        labelled: bool = True,
    ) -> "nd.Classification | nd.Control | None":
        """The run's task or one on `data`; None for a NIR file alone."""
        if self.run is not None:
            if steps is not None:
                raise nd.InputError("a run has its own encoder; leave out --steps")
            return self.run.task_for(data, calibration=calibration, label=label, labelled=labelled)
        if data is None:
            return None
        return nd.task_for(
            self.network, data, calibration=calibration, label=label, steps=steps, labelled=labelled
        )

"""`train` and `finetune`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import neurodyn as nd
from neurodyn.cli import options as o

Output = Annotated[
    Path, Option("--output", "-o", metavar="RUN", help="The run folder to write.", show_default=False)
]


def train(
    task: Annotated[
        str, Argument(metavar="digits|cartpole|FILE", help="A built-in task, an .npz or a CSV table.")
    ],
    output: Output,
    seed: o.Seed = 0,
    label: o.Label = None,
    steps: o.Steps = None,
    hidden: Annotated[str | None, Option(metavar="N,N", help="The hidden layers' widths.")] = None,
    beta: Annotated[float | None, Option(help="The neurons' decay per step.")] = None,
    epochs: o.Epochs = None,
    updates: o.Updates = None,
    learning_rate: o.LearningRate = None,
    device: o.Device = None,
    force: o.Force = False,
) -> None:
    """Train an snnTorch model and save it as a run folder."""
    o.require_writable(output, force)
    overrides: dict[str, Any] = o.given(
        hidden=hidden and _widths(hidden),
        encoder=steps and nd.encoders.Static(steps),
        beta=beta,
        epochs=epochs,
        updates=updates,
        learning_rate=learning_rate,
        device=device,
    )
    run = nd.train(task, seed=seed, label=label, **overrides)
    if (columns := run.settings.columns) and run.settings.classes:
        name = repr(columns.label_name) if columns.label_name else columns.label_position
        print(
            f"Learned {len(run.settings.classes)} classes in column {name} from "
            f"{columns.feature_count} features."
        )
    _finish(run, output, force, "")


def finetune(
    source: Annotated[Path, Argument(metavar="RUN", help="The run to start from.")],
    output: Output,
    target: o.TargetName = "loihi2",
    weight_bits: o.WeightBits = None,
    epochs: o.Epochs = None,
    updates: o.Updates = None,
    learning_rate: o.LearningRate = None,
    device: o.Device = None,
    force: o.Force = False,
) -> None:
    """Fine-tune a run on a target's own weights and leaks."""
    o.require_writable(output, force)
    chip, run = nd.get_target(target).with_bits(weight=weight_bits), nd.load_run(source)
    from neurodyn.finetuning import default_settings

    settings = default_settings(run, run.task)
    changes: dict[str, Any] = o.given(
        epochs=epochs, updates=updates, learning_rate=learning_rate, device=device or "cpu"
    )
    if unknown := changes.keys() - vars(settings).keys():
        raise nd.InputError(f"--{min(unknown)} does not apply to {run.task.name}; leave it out")
    run.history = [*run.history, *nd.finetune(run, target=chip, settings=replace(settings, **changes))]
    _finish(
        run, output, force, f" --target {target}" + (f" --weight-bits {weight_bits}" if weight_bits else "")
    )


def _widths(text: str) -> tuple[int, ...]:
    try:
        return tuple(int(width) for width in text.split(","))
    except ValueError:
        raise nd.InputError(f"--hidden takes widths such as 128,64, not {text!r}") from None


def _finish(run: "nd.Run", output: Path, force: bool, check_options: str) -> None:
    from neurodyn.subject import Subject

    run.save(output, overwrite=force)
    task = run.task
    scores = task.evaluate(Subject.of(run, None).baseline()).scores
    assert scores is not None, "training needs labels"
    score = (
        f"a mean return of {scores.mean():.1f}"
        if task.metric == "return"
        else f"{scores.mean():.2%} accuracy"
    )
    print(
        f"Saved {output}: {score} in float on held-out "
        f"{'episodes' if task.metric == 'return' else 'samples'}."
    )
    print(f"Next: neurodyn check {output}{check_options}")

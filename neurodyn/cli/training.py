"""`train` and `finetune`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import neurodyn as nd
from neurodyn.cli import options as o
from neurodyn.tables import counted

Output = Annotated[
    Path, Option("--output", "-o", metavar="RUN", help="The run folder to write.", show_default=False)
]


def train(
    task: Annotated[
        str, Argument(metavar="TASK|FILE", help="digits, cartpole, lunarlander, xor, an .npz or a CSV table.")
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
    """Train an snnTorch model and save it as a run folder. An interrupted policy resumes when run again."""
    o.require_writable(output, force)
    overrides = o.given(
        hidden=hidden and _widths(hidden),
        encoder=steps and nd.encoders.Static(steps),
        beta=beta,
        epochs=epochs,
        updates=updates,
        learning_rate=learning_rate,
        device=device,
    )
    from neurodyn.tasks.builtin import CONTROL_TASKS

    if updates is not None and task not in CONTROL_TASKS:
        raise nd.InputError(f"--updates does not apply to {task}; use --epochs")
    checkpoint = Path(f"{output.resolve()}.checkpoint.npz") if task in CONTROL_TASKS else None
    if checkpoint and checkpoint.exists():
        o.say(f"Resuming from {checkpoint}.")
    run = nd.train(task, seed=seed, label=label, checkpoint=checkpoint, **overrides)
    if (columns := run.settings.columns) and run.settings.classes:
        name = repr(columns.label_name) if columns.label_name else columns.label_position
        print(
            f"Learned {len(run.settings.classes)} classes in column {name} from "
            f"{columns.feature_count} features."
        )
    if run.settings.kind == "classification" and run.task.encoder is None:
        length, _, *frame = run.task.sample().shape
        print(
            f"Read each sample as {counted(length, 'step')} of shape {tuple(frame)}. "
            "If the samples have no time axis, give --steps."
        )
    _finish(run, output, force)
    if checkpoint:
        checkpoint.unlink()


def finetune(
    source: Annotated[Path, Argument(metavar="RUN", help="The run to start from.")],
    output: Output,
    target: o.TargetName = None,
    weight_bits: o.WeightBits = None,
    epochs: o.Epochs = None,
    updates: o.Updates = None,
    learning_rate: o.LearningRate = None,
    device: o.Device = None,
    force: o.Force = False,
) -> None:
    """Fine-tune a run on a target's own weights and leaks."""
    o.require_writable(output, force)
    run = nd.load_run(source)
    chip, before = o.Opened(run.network, run).target(target, weight_bits), _score(run)
    from neurodyn.finetuning import default_settings

    settings = default_settings(run, run.task)
    changes = o.given(epochs=epochs, updates=updates, learning_rate=learning_rate, device=device or "cpu")
    if unknown := changes.keys() - vars(settings).keys():
        raise nd.InputError(f"--{min(unknown)} does not apply to {run.task.name}; leave it out")
    run.history = [*run.history, *nd.finetune(run, target=chip, settings=replace(settings, **changes))]
    print(f"Before: {before}.")
    _finish(run, output, force)


def _widths(text: str) -> tuple[int, ...]:
    try:
        return tuple(int(width) for width in text.split(","))
    except ValueError:
        raise nd.InputError(f"--hidden takes widths such as 128,64, not {text!r}") from None


def _score(run: "nd.Run") -> str:
    from neurodyn.subject import Subject

    scores = run.task.evaluate(Subject.of(run, None).baseline()).scores
    assert scores is not None, "training needs labels"
    if run.task.metric == "return":
        return f"a mean return of {scores.mean():.1f} in float on held-out episodes"
    return f"{scores.mean():.2%} accuracy in float on held-out samples"


def _finish(run: "nd.Run", output: Path, force: bool) -> None:
    run.save(output, overwrite=force)
    print(f"Saved {output}: {_score(run)}.\nNext: neurodyn check {output}")

"""Time an epoch of the cross-encoding study's SNN beside the plain snnTorch loop with torch's Adam.

    python tests/benchmarks/cross_encoding.py

Both train the same 192-32-32-10 network on the same 1,257 digits, encoded beforehand, in 40 batches of 30
steps. An epoch includes shuffling, the loss and the optimiser. The baselines are timed beside torch's own
modules in the same way.
"""

from functools import partial

import torch
from snntorch import utils
from timing import Row, fastest_seconds, print_timings
from torch import nn

from neurodyn.readouts import last_step, sum_over_time
from neurodyn.studies.cross_encoding.design import Settings, digits
from neurodyn.studies.cross_encoding.trial import BASELINES, encoder_for, split
from neurodyn.tasks.classification import Classification
from neurodyn.training.batches import Batches
from neurodyn.training.classifier import Trainer

SETTINGS = Settings()
DELTA = 2.0
TARGET_RATIO = 10


def spike_counts(model, x):
    utils.reset(model)
    return torch.stack([model(frame) for frame in x]).sum(0)


def last_logits(model, x):
    return model.advance(x, None)[0][-1]


def plain_epoch(model, logits_of, training):
    x = torch.as_tensor(encoder_for(DELTA)(training.features))
    labels = torch.as_tensor(training.labels)
    optimiser = torch.optim.Adam(model.parameters(), SETTINGS.learning_rate)

    def epoch():
        for chosen in torch.randperm(len(labels)).split(SETTINGS.batch_size):
            optimiser.zero_grad()
            loss = nn.functional.cross_entropy(logits_of(model, x.index_select(1, chosen)), labels[chosen])
            loss.backward()
            optimiser.step()

    return epoch


def fused_epoch(model, readout, training):
    task = Classification(*training, encoder=encoder_for(DELTA), readout=readout, training=training)
    settings = SETTINGS.training(seed=0)
    trainer, batches = (
        Trainer(model, task, settings, torch.device("cpu")),
        Batches(task, task.training, settings),
    )
    return lambda: trainer.epoch(batches, 0, 1, lambda note: None)


def measure():
    training = split(digits(SETTINGS), seed=0)[0]
    cases = [("SNN", SETTINGS.architecture().build, spike_counts, sum_over_time, TARGET_RATIO)]
    cases += [
        (name.upper(), partial(BASELINES[name][0], SETTINGS.architecture()), last_logits, last_step, None)
        for name in ("lstm", "rnn")
    ]
    for name, build, logits_of, readout, target in cases:
        jobs = plain_epoch(build(), logits_of, training), fused_epoch(build(), readout, training)
        plain, fused = fastest_seconds(*jobs)
        yield Row(name, fused, {"Plain loop": plain}, {"Plain loop": target})


if __name__ == "__main__":
    print_timings("An epoch of the cross-encoding study, with the optimiser:", measure())

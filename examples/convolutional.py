"""A convolutional network with BatchNorm and max pooling: train, check, and write it out for Lava."""

import snntorch as snn
import torch
from sklearn.datasets import load_digits
from torch import nn

import neurodyn as nd

torch.manual_seed(0)
model = nn.Sequential(
    nn.Conv2d(1, 8, 3, padding=1),
    nn.BatchNorm2d(8),
    snn.Leaky(beta=0.8, init_hidden=True),
    nn.MaxPool2d(2),  # of spikes, so after the neuron
    nn.Flatten(),
    nn.Linear(8 * 4 * 4, 10),
    snn.Leaky(beta=0.8, init_hidden=True),
)

pixels, labels = load_digits(return_X_y=True)
task = nd.Classification.split(pixels.reshape(-1, 1, 8, 8) / 16, labels, encoder=nd.encoders.Static(12))
nd.train_model(model, task, nd.ClassifierSettings(epochs=12))

report = nd.check(model, task)
print(report)
report.save("convolutional.html", overwrite=True)

program = nd.compile(nd.export(model, task.sample()[0]), calibration=task.calibration())
nd.export_lava(program, "convolutional-lava", overwrite=True)
raise SystemExit(not report.passed)

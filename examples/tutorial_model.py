"""A model as snnTorch's tutorials write it, with the time loop inside: train it fast, then check it."""

import snntorch as snn
import torch
from sklearn.datasets import load_digits
from torch import nn

import neurodyn as nd

STEPS = 20


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc1, self.lif1 = nn.Linear(64, 64), snn.Leaky(beta=0.9)
        self.fc2, self.lif2 = nn.Linear(64, 10), snn.Leaky(beta=0.9)

    def forward(self, x):
        mem1, mem2 = self.lif1.init_leaky(), self.lif2.init_leaky()
        spikes, membranes = [], []
        for _ in range(STEPS):
            spk1, mem1 = self.lif1(self.fc1(x), mem1)
            spk2, mem2 = self.lif2(self.fc2(spk1), mem2)
            spikes.append(spk2)
            membranes.append(mem2)
        return torch.stack(spikes), torch.stack(membranes)


pixels, labels = load_digits(return_X_y=True)
x, y = torch.tensor(pixels / 16, dtype=torch.float32), torch.tensor(labels)

torch.manual_seed(0)
model = Net()
fast = nd.accelerate(model)  # the same parameters, spikes and gradients
optimiser = torch.optim.Adam(model.parameters(), lr=5e-3)
for _ in range(20):
    for batch in torch.randperm(1400).split(64):
        spikes, _ = fast(x[batch])
        optimiser.zero_grad()
        nn.functional.cross_entropy(spikes.sum(dim=0), y[batch]).backward()
        optimiser.step()

task = nd.Classification(x[1400:], y[1400:], encoder=nd.encoders.Static(STEPS), calibration=x[:1400])
report = nd.check(model, task)
print(report)
raise SystemExit(not report.passed)

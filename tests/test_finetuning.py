import numpy as np
import pytest
import snntorch as snn
import torch
from sklearn.datasets import load_digits
from torch import nn

import neurodyn as nd

pytestmark = pytest.mark.filterwarnings("error:.*still rounded")

THREE_BITS = nd.get_target("loihi2").with_bits(weight=3, leak=3)


def weight_error(program):
    return max(loss.error for loss in program.losses if loss.kind == "weights")


@pytest.fixture(scope="module")
def task():
    x, y = load_digits(return_X_y=True)
    return nd.Classification.split(x.reshape(-1, 1, 8, 8) / 16, y, encoder=nd.encoders.Static(8))


def convolutional_model():
    torch.manual_seed(0)
    return nn.Sequential(
        nn.Conv2d(1, 6, 3),
        nn.BatchNorm2d(6),
        snn.Leaky(
            0.8, threshold=torch.linspace(0.5, 1, 6).reshape(6, 1, 1), learn_threshold=True, init_hidden=True
        ),
        nn.AvgPool2d(2),
        nn.Flatten(),
        nn.Linear(54, 10),
        snn.RLeaky(torch.linspace(0.6, 0.9, 10), linear_features=10, learn_beta=True, init_hidden=True),
    )


def test_a_users_model_ends_on_the_targets_grid_and_scores_better_there(task):
    def deployed():
        program = nd.compile(nd.export(model, task.sample()[0]), THREE_BITS, task.calibration())
        return program, task.evaluate(nd.Emulator(program)).scores.mean()

    model = convolutional_model()
    nd.train_model(model, task, nd.ClassifierSettings(epochs=4, learning_rate=0.02))
    names, (rough, before) = set(model.state_dict()), deployed()
    nd.finetune(model, task, target=THREE_BITS, settings=nd.ClassifierSettings(epochs=10))
    tuned, after = deployed()
    assert weight_error(tuned) < 1e-6 < 1e-2 < weight_error(rough)
    assert set(model[6].beta.tolist()) <= {*(np.arange(8) / 8), 4095 / 4096}
    assert after > before
    assert (set(model.state_dict()), type(model[0]), model[1].momentum) == (names, nn.Conv2d, 0.1)
    assert all(parameter.requires_grad for parameter in model.parameters())


def test_batch_norm_is_tuned_with_the_statistics_that_are_deployed(task):
    model, modes = convolutional_model(), set()
    model[1].register_forward_hook(lambda norm, x, y: modes.add(norm.training) if y.requires_grad else None)
    nd.finetune(model, task, target=THREE_BITS, settings=nd.ClassifierSettings(epochs=1))
    assert modes == {False}
    assert model[1].training


class OwnLoop(nn.Module):
    def __init__(self, finish, sequence):
        super().__init__()
        self.fc, self.lif, self.finish, self.sequence = nn.Linear(64, 10), snn.Leaky(0.9), finish, sequence

    def forward(self, x):
        mem, spikes = self.lif.init_leaky(), []
        for t in range(8):
            spk, mem = self.lif(self.fc((x[:, t] if self.sequence else x).flatten(1)), mem)
            spikes.append(spk)
        return self.finish(spikes)


@pytest.mark.parametrize(
    ("finish", "sequence"),
    [(torch.stack, False), (list, False), (sum, False), (lambda spikes: torch.stack(spikes, dim=1), True)],
)
def test_a_model_with_its_own_time_loop_trains_and_fine_tunes(task, finish, sequence):
    torch.manual_seed(0)
    model, settings = OwnLoop(finish, sequence), nd.ClassifierSettings(epochs=3, learning_rate=0.02, noise=0)
    nd.train_model(model, task, settings)
    nd.finetune(model, task, target=THREE_BITS, settings=settings)
    report = nd.check(model, task, target=THREE_BITS, on="snntorch,fixed")
    assert min(report.scores.values()) > 0.7
    assert weight_error(report.deployment.inspection) < 1e-6


def test_a_policy_is_fine_tuned_with_4_bit_weights():
    run, target = nd.train("cartpole"), nd.get_target("loihi2").with_bits(weight=4)
    nd.finetune(run, target=target)
    report = nd.check(run, target=target, on="fixed")
    assert weight_error(report.deployment.inspection) < 1e-6
    assert report.scores["fixed"] >= 195


def test_weights_that_cannot_reach_the_grid_are_named(task):
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Conv2d(1, 4, 3), nn.AvgPool2d(2), snn.Leaky(0.8, init_hidden=True), nn.Flatten(), nn.Linear(36, 10)
    )
    with pytest.warns(UserWarning, match="layer '2'.*still rounded"):
        nd.finetune(model, task, target=THREE_BITS, settings=nd.ClassifierSettings(epochs=1))


def test_a_failure_leaves_the_model_as_it_was(task):
    model = convolutional_model()
    before = {name: value.clone() for name, value in model.state_dict().items()}
    with pytest.raises(nd.InputError, match="device"):
        nd.finetune(model, task, target=THREE_BITS, settings=nd.ClassifierSettings(device="abacus"))
    torch.testing.assert_close(dict(model.state_dict()), before, rtol=0, atol=0)


def test_a_network_cannot_be_fine_tuned(task):
    with pytest.raises(nd.InputError, match="needs the snnTorch model"):
        nd.finetune(nd.export(convolutional_model(), task.sample()[0]), task)

"""What a new user gets wrong first is met with one line that says what to do."""

import warnings

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset

import neurodyn as nd
from neurodyn.data.files import read_data
from neurodyn.data.samples import Samples
from neurodyn.theory import Magnitude
from small_networks import mlp

X = np.ones((10, 4), np.float32)
MODEL = torch.nn.Linear(4, 2)


@pytest.mark.parametrize(
    ("mistake", "way_out"),
    [
        (lambda: nd.check("run"), "load_run"),
        (lambda: nd.check(mlp(4, 2), X), "Classification(x, y)"),
        (lambda: nd.load("."), "load_run"),
        (lambda: nd.save_onnx(MODEL, "net.onnx"), "export"),
        (lambda: nd.misread_nodes(MODEL), "export"),
        (lambda: nd.Classification(DataLoader(TensorDataset(torch.tensor(X)))), ".dataset"),
        (lambda: nd.Classification(X, encoder=nd.encoders.Static).sample(), "Static()"),
        (lambda: nd.theory.bound(MODEL), "error_bound"),
        (lambda: nd.theory.GeneralisationBound(0.3), "RademacherBound"),
        (lambda: nd.theory.SRM.of_decay("0.9"), "between 0 and 1"),
    ],
)
def test_the_message_gives_a_way_out(mistake, way_out):
    with pytest.raises(nd.InputError) as raised:
        mistake()
    (line,) = str(raised.value).splitlines()
    assert way_out in line


def test_a_misspelt_label_is_warned_of(tmp_path):
    labels = ["cat", "dog"] * 5 + ["dog."]
    (tmp_path / "pets.csv").write_text("\n".join(f"{i},{i},{name}" for i, name in enumerate(labels)))
    with pytest.warns(UserWarning, match=r"only one sample has the label 'dog\.';"):
        assert read_data(tmp_path / "pets.csv").classes() == ("cat", "dog", "dog.")


def test_the_share_of_samples_that_other_data_holds():
    x = np.arange(6000.0)[:, None]
    assert Samples(x[[0, 0, 1, 9]]).share_in(Samples(x[:2])) == 0.75
    assert Samples(x).share_in(Samples(x[4500:])) == 0.25


@pytest.mark.parametrize("values", [2, 10**6], ids=["repeats by chance", "distinct"])
def test_new_data_is_not_taken_for_training_data(tmp_path, values):
    for name, x in zip(
        ("old", "new"), np.random.default_rng(0).integers(values, size=(2, 100, 2)), strict=True
    ):
        np.savez(tmp_path / name, x=x, y=x[:, 0] % 2)
    run = nd.train(tmp_path / "old.npz", epochs=1, hidden=4)
    with warnings.catch_warnings(action="error"):
        assert len(run.task_for(tmp_path / "new.npz").scored) == 100


def test_a_bound_takes_the_arithmetic_of_a_number():
    assert nd.theory.RademacherBound(steps=10, width=4, samples=10).corrected == 1
    x = Magnitude.of(4)
    assert x != 5
    assert x != "4"
    assert [float(y) for y in (1 - x, -x, x / -8, 2 / x, 0 / x)] == pytest.approx([-3, -4, -0.5, 0.5, 0])
    assert Magnitude(2000) / Magnitude(1999) == Magnitude(1)
    with pytest.raises(ZeroDivisionError):
        x / 0


def test_a_forms_layer_takes_numpy_sizes():
    assert nd.theory.EID(20).layer(np.int64(4), 3)[0].weight.shape == (3, 4)

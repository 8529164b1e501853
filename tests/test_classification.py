import subprocess
import sys
import tracemalloc

import h5py
import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits

from fake_simulators import Memoryless
from neurodyn.encoders import Static
from neurodyn.readouts import last_step
from neurodyn.tasks.builtin import digits
from neurodyn.tasks.classification import Classification
from neurodyn_exporters.errors import InputError

X = np.random.default_rng(0).normal(size=(50, 4, 3)).astype(np.float32)
Y = X.sum(axis=1).argmax(axis=1)


@pytest.mark.parametrize("batch_size", [None, 1, 7])
def test_scores_follow_the_order_of_the_data(batch_size):
    labels = np.where(np.arange(50) % 5 == 0, (Y + 1) % 3, Y)
    task = Classification(X, labels, calibration=X[:3], batch_size=batch_size)
    outcome = task.evaluate(Memoryless())
    np.testing.assert_array_equal(outcome.decisions, Y)
    np.testing.assert_array_equal(outcome.scores, np.arange(50) % 5 != 0)
    np.testing.assert_array_equal(task.evaluate(Memoryless(), limit=10).decisions, Y[::5])
    np.testing.assert_array_equal(np.concatenate([task.decide(x) for x in task.inputs()]), Y)


def test_calibration_samples_are_not_scored():
    x = np.arange(50.0).reshape(50, 1, 1)
    task = Classification(x)
    held, scored = set(task.calibration().ravel()), set(np.concatenate(list(task.inputs()), 1).ravel())
    assert (len(held), len(scored), len(held | scored)) == (10, 40, 50)
    assert held == set(Classification(x).calibration().ravel())
    assert held != set(Classification(x, seed=1).calibration().ravel())


def test_without_labels_there_are_only_decisions():
    task = Classification(X, calibration=X)
    assert task.metric == "agreement"
    assert task.evaluate(Memoryless()).scores is None


def test_ties_go_to_the_lowest_class():
    assert Classification(X).decide(np.array([[[0, 1, 1]]])).tolist() == [1]


def test_own_encoder_readout_and_shifts():
    x = X[:, 0]
    task = Classification(
        x,
        x.argmax(axis=1),
        encoder=lambda features: np.stack([-9 * features, features]),
        readout=last_step,
        shifted={"negated": lambda features: -features[None], "other": (x[:5], x[:5].argmin(axis=1))},
    )
    assert task.conditions == ("original", "negated", "other")
    assert [task.evaluate(Memoryless(), name).scores.mean() for name in task.conditions] == [1, 0, 0]
    assert "readout (last_step)" in task.host_work


def test_torch_datasets_give_what_arrays_give():
    dataset = torch.utils.data.TensorDataset(torch.tensor(X), torch.tensor(Y))
    outcome = Classification(dataset, calibration=dataset).evaluate(Memoryless())
    np.testing.assert_array_equal(outcome.decisions, Y)
    assert outcome.scores.all()


def test_an_hdf5_dataset_is_read_in_any_order(tmp_path):
    with h5py.File(tmp_path / "x.h5", "w") as file:
        task = Classification.split(file.create_dataset("x", data=X), Y)
        assert task.evaluate(Memoryless()).scores.all()


def test_padding_is_not_read_out():
    """The network's bias favours class 1, and would win on the padding of the short sample."""
    dataset = [(np.tile([3.0, 0.0], (length, 1)), 0) for length in (1, 30)]
    task = Classification(dataset, calibration=dataset)
    assert task.evaluate(Memoryless(lambda x: x + np.array([0, 1]))).scores.all()


class Generated:
    def __init__(self, count):
        self.count = count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return np.full((50, 200), index, np.float32), 0


def test_memory_does_not_grow_with_the_dataset():
    def peak_bytes(count):
        task = Classification(Generated(count), calibration=Generated(2), batch_size=20)
        tracemalloc.start()
        task.evaluate(Memoryless())
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    assert peak_bytes(1000) < 1.2 * peak_bytes(100)


EVENTS = np.zeros(5, [("x", int), ("t", int)])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Classification(X, Y + 1), "label 3 is outside the network's 3 outputs"),
        (lambda: Classification(X, Y - 1), "label -1"),
        (lambda: Classification(X, Y + 0.5), "not a class index"),
        (lambda: Classification(X, ["cat"] * 50), "'cat'"),
        (lambda: Classification(X, Y[:9]), "50 samples but 9 labels"),
        (lambda: Classification(X[:, 0], Y), "no time axis"),
        (lambda: Classification(X[:1], Y[:1]), "give calibration"),
        (lambda: Classification(X[:0]), "no empty axis"),
        (lambda: Classification(iter(X)), "len"),
        (
            lambda: Classification(np.where(X[7, 1, 2] == X, np.nan, X), calibration=X),
            r"sample 7 .* \(1, 2\)",
        ),
        (lambda: Classification([(EVENTS, 0)] * 3), "ToFrame"),
        (lambda: Classification([X[0], X[1, :, :2]], calibration=X), "only the time axis"),
        (lambda: Classification(X, Y, shifted={"bare": X}), "labels"),
        (lambda: Classification(X[:, 0], encoder=Static(), batch_size=0), "batch_size"),
    ],
)
def test_bad_data_is_named(make, message):
    with pytest.raises(InputError, match=message):
        make().evaluate(Memoryless())


def test_an_unknown_condition_lists_the_known():
    with pytest.raises(InputError, match="it has original"):
        Classification(X).evaluate(Memoryless(), "noisy")


def test_digits_are_stratified_and_scaled_on_training_data_only():
    task, (x, y) = digits(3), load_digits(return_X_y=True)
    assert sorted([*task.training.rows, *task.scored.rows]) == list(range(len(y)))
    assert np.abs(np.bincount(task.scored.labels) - 0.2 * np.bincount(y)).max() <= 1
    np.testing.assert_allclose(task.normalisation.offset, x[task.training.rows].mean(axis=0), rtol=1e-6)
    assert task.conditions[:2] == ("delta=2", "delta=-1.5")
    assert task.calibration().shape == (30, len(task.training), 192)
    assert set(task.scored.rows) != set(digits(4).scored.rows)


def test_tasks_and_data_need_no_heavy_library():
    script = (
        "import sys, neurodyn.runs, neurodyn.tasks.from_file, neurodyn.tasks.builtin as b; b.cartpole();"
        "assert not {'torch', 'pandas', 'sklearn', 'gymnasium'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0

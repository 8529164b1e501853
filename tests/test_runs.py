import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from sklearn.datasets import load_iris

from neurodyn.encoders import Duffing, Rate
from neurodyn.runs import load_run
from neurodyn.training.recipes import train
from neurodyn_exporters.errors import InputError
from neurodyn_exporters.reference import Reference

IRIS = load_iris()
ROWS = [[*x, IRIS.target_names[y]] for x, y in zip(IRIS.data, IRIS.target, strict=True)]
HEADER = ["a", "b", "c", "d", "species"]


def write_table(path, rows):
    path.write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
    return path


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """A run whose table is gone and whose folder has moved."""
    root = tmp_path_factory.mktemp("runs")
    run = train(write_table(root / "iris.csv", [HEADER, *ROWS]), epochs=100, hidden=32)
    run.save(root / "first")
    (root / "iris.csv").unlink()
    return run, (root / "first").rename(root / "moved")


@pytest.fixture
def folder(saved, tmp_path):
    return shutil.copytree(saved[1], tmp_path / "run")


def assert_same_run(run, loaded):
    assert (loaded.settings, loaded.history) == (run.settings, run.history)
    assert loaded.task.conditions == run.task.conditions
    torch.testing.assert_close(loaded.model.state_dict(), run.model.state_dict(), rtol=0, atol=0)
    first, second = Reference(run.network), Reference(loaded.network)
    np.testing.assert_array_equal(run.task.calibration(first), loaded.task.calibration(second))
    for name in run.task.conditions:
        np.testing.assert_equal(
            vars(run.task.evaluate(first, name)), vars(loaded.task.evaluate(second, name))
        )


def test_a_moved_run_needs_nothing_else(saved):
    assert_same_run(saved[0], load_run(saved[1]))


@pytest.mark.parametrize(
    ("task", "options"),
    [
        ("digits", {"epochs": 1}),
        ("digits", {"epochs": 1, "encoder": Rate(8)}),
        ("cartpole", {"updates": 3}),
        ("cartpole", {"updates": 1, "encoder": Duffing(steps=4)}),
    ],
)
def test_built_in_runs_round_trip(tmp_path, task, options):
    run = train(task, seed=3, hidden=16, **options)
    run.save(tmp_path / "run")
    assert_same_run(run, load_run(tmp_path / "run"))


def test_event_sequences_train_and_may_be_checked_at_another_length(tmp_path):
    y = np.arange(100) % 2
    x = np.random.default_rng(0).poisson(0.1 + np.eye(2)[y].reshape(100, 1, 2, 1), (100, 12, 2, 3))
    np.savez(tmp_path / "a.npz", x=x, y=np.array(["left", "right"])[y])
    np.savez(tmp_path / "short.npz", x=x[:, :9], y=np.array(["left", "right"])[y])
    train(tmp_path / "a.npz", epochs=20).save(tmp_path / "run")
    run = load_run(tmp_path / "run")
    assert run.task.normalisation is None
    assert run.task_for(tmp_path / "short.npz").evaluate(Reference(run.network)).scores.mean() > 0.95


def test_a_new_file_goes_through_the_runs_own_columns_and_classes(folder, tmp_path):
    run = load_run(folder)
    path = write_table(tmp_path / "new.csv", [row[::-1] for row in [HEADER, *ROWS[100:]]])
    outcome = run.task_for(path).evaluate(Reference(run.network))
    assert len(outcome.scores) == 50
    assert outcome.scores.mean() == (outcome.decisions == 2).mean() > 0.85
    bare = write_table(tmp_path / "bare.csv", [row[:4] for row in ROWS[:7]])
    assert run.task_for(bare).metric == "agreement"
    assert run.task_for(path, calibration=bare).calibration().shape == (16, 7, 4)
    np.savez(tmp_path / "wide.npz", x=np.ones((3, 5)))
    with pytest.raises(InputError, match=r"shape \(5,\), but training's had \(4,\)"):
        run.task_for(tmp_path / "wide.npz")


def test_the_network_follows_further_training(folder):
    run = load_run(folder)
    with torch.no_grad():
        run.model[2].bias[1] = 100
    run.save(folder, overwrite=True)
    run = load_run(folder)
    assert Reference(run.network).run(run.task.sample()).output[..., 1].all()


def test_checking_a_run_does_not_import_torch(folder):
    script = (
        "import sys; from neurodyn.runs import load_run; from neurodyn_exporters.reference import Reference;"
        "run = load_run(sys.argv[1]); run.task.evaluate(Reference(run.network));"
        "assert 'torch' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", script, folder], check=False).returncode == 0


def test_results_are_not_overwritten_unasked(saved, folder):
    with pytest.raises(InputError, match="exists"):
        saved[0].save(folder)
    train("cartpole", updates=1, hidden=8).save(folder, overwrite=True)
    assert load_run(folder).task.name == "cartpole"


def test_an_own_encoder_trains_but_leaves_no_folder(tmp_path):
    run = train("digits", encoder=lambda x: np.stack([x, x]), epochs=1, hidden=8)
    with pytest.raises(InputError, match="is code"):
        run.save(tmp_path / "run")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "name", ["run.json", "weights.npz", "network.nir", "task/normalisation.npz", "task/test.npz"]
)
@pytest.mark.parametrize("damage", ["missing", "truncated"])
def test_a_damaged_folder_names_the_file(folder, name, damage):
    (folder / name).write_bytes((folder / name).read_bytes()[:100])
    if damage == "missing":
        (folder / name).unlink()
    with pytest.raises(InputError, match=name):
        load_run(folder)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "version 2.*upgrade"),
        ({"format": "other"}, "damaged"),
        ({"settings": {}}, "damaged"),
        ({"encoder": {"kind": "rossler"}}, "damaged"),
        ({"sha256": []}, "damaged"),
    ],
)
def test_a_manifest_that_cannot_be_used(folder, change, message):
    (folder / "run.json").write_text(json.dumps(json.loads((folder / "run.json").read_text()) | change))
    with pytest.raises(InputError, match=message):
        load_run(folder)


def test_a_missing_folder(tmp_path):
    with pytest.raises(InputError, match="does not exist"):
        load_run(tmp_path / "absent")

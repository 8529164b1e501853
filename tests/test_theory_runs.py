"""The Monte Carlo estimate, the bounds of a run, and `neurodyn bound`."""

import json
import math

import numpy as np
import pytest
import torch
from scipy import stats
from sklearn.datasets import load_iris

import neurodyn as nd
from neurodyn.cli import main
from neurodyn.theory import rademacher_estimate, random_signs

SIZES = "bound --steps 500 --width 4 --samples 1000000"


def test_the_estimate_finds_the_complexity_of_all_functions_of_a_few_inputs():
    """With 9 copies each of 4 inputs, the best function follows each input's majority."""
    x = np.tile(np.repeat(np.eye(4, dtype=np.float32), 9, axis=0), (8, 1, 1))
    architecture = nd.Architecture((4,), (32,), 2, spiking_output=False)
    estimate = rademacher_estimate(architecture, x, draws=8, epochs=60, learning_rate=0.03)
    best = np.abs(random_signs(8, 36).reshape(8, 4, 9).sum(axis=2)).sum(axis=1) / 36
    exact = stats.binom.expect(lambda heads: abs(2 * heads - 9), (9, 0.5)) / 9
    for name in ("float", "fixed"):
        assert (np.array(estimate.correlations[name]) <= best + 1e-12).all()
        assert estimate.scores[name].mean == pytest.approx(best.mean(), abs=0.015)
        assert estimate.scores[name].low < exact < estimate.scores[name].high


def test_the_estimate_takes_a_task_of_uneven_sequences_and_another_trainer():
    sequences = [(np.full((3 + i % 2, 2), i, np.float32), 0) for i in range(12)]
    task, seen = nd.Classification(sequences, training=sequences), []

    def always_class_1(model, signs):
        seen.append((signs.training.labels, signs.training.read().lengths))
        model[-1].bias.data = torch.tensor([-99.0, 99.0])

    build = nd.Architecture((2,), (3,), 2, spiking_output=False).build
    estimate = rademacher_estimate(build, task, draws=2, fit=always_class_1, target=None, samples=9)
    assert estimate.correlations == {"float": pytest.approx([2 * labels.mean() - 1 for labels, _ in seen])}
    assert (estimate.samples, set(seen[0][1])) == (9, {3, 4})


def test_fixed_point_is_scored_on_the_target_given():
    x = np.random.default_rng(0).normal(size=(1, 60, 20)).repeat(6, axis=0)
    narrow = nd.get_target("loihi2").with_bits(weight=2)
    scores = rademacher_estimate(
        nd.Architecture((20,), (16,), 2), x, draws=2, epochs=60, target=narrow
    ).scores
    assert scores["fixed"].mean < scores["float"].mean - 0.05 > 0.8


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"build": torch.nn.Linear(2, 2)}, "needs a new model"),
        ({"build": lambda seed: None}, "must return"),
        ({"x": np.ones((5, 2))}, r"\(time, samples"),
        ({"x": nd.Classification(np.ones((9, 5, 2)))}, "no training data"),
        ({"x": np.broadcast_to(np.float32(1), (1000, 200_000, 2))}, "use at most 134,217 samples"),
        ({"draws": 1}, "draws must be"),
        ({"epochs": 0}, "epochs must be"),
    ],
)
def test_a_bad_estimate_is_refused(change, message):
    with pytest.raises(nd.InputError, match=message):
        rademacher_estimate(**{"build": nd.Architecture((2,), (3,), 2), "x": np.ones((4, 5, 2))} | change)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, iris = tmp_path_factory.mktemp("bound"), load_iris()
    np.savez(folder / "iris.npz", x=iris.data, y=iris.target)
    np.savez(folder / "wrong.npz", x=iris.data[:50], y=np.full(50, 2))
    options = {"epochs": 20, "hidden": (16, 8), "encoder": nd.encoders.Static(12)}
    nd.train(folder / "iris.npz", **options).save(folder / "run")
    nd.train(folder / "iris.npz", spiking_output=False, **options).save(folder / "head")
    nd.train("cartpole", updates=1).save(folder / "policy")
    return folder


@pytest.fixture
def cli(folder, monkeypatch, capsys):
    monkeypatch.chdir(folder)

    def run(command, status=0):
        with pytest.raises(SystemExit) as stop:
            main(command.split())
        out, err = capsys.readouterr()
        assert stop.value.code == status, err
        return err if status else json.loads(out, parse_constant=pytest.fail) if "--json" in command else out

    return run


def test_plain_numbers(cli):
    result = cli(f"{SIZES} --output-bound 1 --json")
    assert (result["rademacher"], result["rademacher_printed"]) == pytest.approx((1, -0.738542177))
    assert result["vacuous"]
    text = cli(f"{SIZES} --output-bound 1")
    assert all(part in text for part in ("vacuous until 22,243,496 samples", "Lemma 3.6", "As printed"))
    assert "vacuous" not in cli(
        "bound --steps 10 --width 4 --samples 10000000 --output-bound 2 --lipschitz .5"
    )


def test_numbers_beyond_a_float_stay_valid_json(cli):
    command = "bound --steps 3000 --width 4 --samples 240 --depth 16 --tau-m 20"
    result = cli(f"{command} --json")
    assert result["rademacher"] is result["norm_bound_claimed"] is None
    assert result["logs"]["rademacher"] == {"sign": 1, "ln": pytest.approx(2480.170165)}
    assert all(part in cli(f"{command} --rates") for part in ("1.331e+1077", "Schmitt 1999"))
    most = 10**30
    extreme = cli(f"bound --steps {most} --width {most} --samples 1 --depth {most} --json")
    assert extreme["logs"]["rademacher_printed"]["ln"] == pytest.approx(1e60)


def test_a_runs_sizes_norms_and_held_out_errors(cli, folder):
    result, run = cli("bound run --json --confidence 0.9"), nd.load_run(folder / "run")
    assert [result[name] for name in ("steps", "width", "depth", "samples")] == [12, 16, 3, 120]
    assert (result["output_bound"], result["rademacher"]) == (1, 1)
    linears = [layer for layer in run.model if isinstance(layer, torch.nn.Linear)]
    assert result["norms"]["weight_norm"] == pytest.approx(max(a.weight.norm().item() for a in linears), 1e-5)
    assert result["norms"]["input_norm"] == pytest.approx(
        np.linalg.norm(run.task.calibration(), axis=2).max()
    )
    assert result["norms"]["tau_m"] == pytest.approx(10)
    errors = round(30 * (1 - nd.check(run, on="float,fixed").scores["fixed"]))
    assert result["held_out"]["upper"] == pytest.approx(stats.beta.ppf(0.9, errors + 1, 30 - errors))
    assert cli("bound run --json --from-norms")["rademacher"] == result["norm_bound"] > 1
    assert cli("bound run --json --data wrong.npz")["held_out"]["errors"] == 50


def test_the_bounds_on_a_linear_head_hold_and_the_nearer_is_reached(folder):
    run = nd.load_run(folder / "head")
    report = nd.theory.bound(run)
    every_pattern = (torch.arange(256)[:, None] >> torch.arange(8) & 1).float()
    largest = run.model[-1](every_pattern).abs().max().item()
    assert report.generalisation.rademacher.output_bound == pytest.approx(largest, 1e-5)
    assert report.norms.corrected > largest


def test_the_command_estimates_on_request(cli):
    estimate = cli("bound run --json --estimate --draws 2 --epochs 5 --fit-samples 20")["estimate"]
    assert (estimate["samples"], estimate["fixed"]["count"]) == (20, 2)


def test_a_policy_gets_a_bound_on_short_episodes_and_no_rademacher_bound(cli):
    result = cli("bound policy --json")
    episodes = result["held_out"]["samples"]
    assert result["rademacher"] is result["rademacher_printed"] is None
    assert result["held_out"]["upper"] == pytest.approx(1 - 0.05 ** (1 / episodes))
    stricter = cli(f"bound policy --json --min-return {math.nextafter(result['min_return'], math.inf)}")
    assert stricter["held_out"]["errors"] > 0
    assert "do not apply to a policy" in cli("bound policy")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("bound", "name a run folder"),
        (SIZES, "--output-bound"),
        (f"{SIZES} --output-bound -1", "above 0"),
        (f"{SIZES} --output-bound inf", "finite"),
        (f"{SIZES} --output-bound 1 --confidence 1", "between 0 and 1"),
        (f"{SIZES} --output-bound 1 --tau-m 5", "needs --depth"),
        (f"{SIZES} --output-bound 1 --estimate", "needs a run folder"),
        ("bound run --steps 4", "read from the run"),
        ("bound run --draws 4", "needs --estimate"),
        ("bound run --min-return 4", "no episodes"),
        ("bound iris.npz", "not a run folder"),
        ("bound policy --estimate", "control task"),
        ("bound policy --data iris.npz", "takes no data file"),
    ],
)
def test_bad_options_are_refused_in_one_line(cli, command, message):
    (line,) = cli(command, 2).splitlines()
    assert message in line

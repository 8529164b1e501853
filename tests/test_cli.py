import json
import os
import re
import subprocess
import sys
from unittest.mock import Mock

import nir
import numpy as np
import onnx
import pytest
from sklearn.datasets import load_iris

import neurodyn as nd
from neurodyn.cli import main
from small_networks import mlp, spikes

QUICK = "--on float,fixed"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A table and a run trained on it, and a NIR file with its data."""
    folder, iris = tmp_path_factory.mktemp("cli"), load_iris()
    rows = (
        ",".join([iris.target_names[y], *map(str, x)]) for x, y in zip(iris.data, iris.target, strict=True)
    )
    (folder / "iris.csv").write_text("\n".join(["species,a,b,c,d", *rows]))
    nd.train(folder / "iris.csv", epochs=40, hidden=(16,)).save(folder / "run")
    mlp(8, 12, 3, reset="zero").save(folder / "net.nir")
    x = spikes((50, 20, 8))
    np.savez(folder / "data.npz", x=x, y=np.arange(50) % 3)
    np.savez(folder / "nan.npz", x=x * np.nan)
    np.savez(folder / "narrow.npz", x=x[..., :5])
    (folder / "empty").mkdir()
    return folder


@pytest.fixture
def cli(folder, monkeypatch, capsys):
    monkeypatch.chdir(folder)

    def run(command, status=0):
        with pytest.raises(SystemExit) as stop:
            main(command.split())
        captured = capsys.readouterr()
        assert stop.value.code == status, captured.err
        return captured

    return run


def test_train_finetune_and_check_a_table(cli):
    assert (
        "3 classes in column 'species'" in cli("train iris.csv -o mine --epochs 60 --hidden 16 --seed 1").out
    )
    assert json.loads(cli("check mine --json --on snntorch,float,fixed").out)["scores"]["fixed"] > 0.85
    cli("finetune mine -o tuned --weight-bits 3 --epochs 30")
    tuned = json.loads(cli(f"check tuned --json --data iris.csv {QUICK}").out)
    assert tuned["scores"]["fixed"] > 0.85
    assert max(loss["error"] for loss in tuned["losses"] if loss["kind"] == "weights") < 1e-6


def test_a_failed_check_exits_with_1_and_still_writes_its_report(cli, folder):
    (folder / "tiny.toml").write_text("neurons_per_core = 1\ncores_per_chip = 4")
    assert cli(f"check run {QUICK} --target tiny.toml -o failed.html", 1).out.startswith("FAIL")
    assert "FAIL" in (folder / "failed.html").read_text()
    assert "exists" in cli(f"check run {QUICK} -o failed.html", 2).err
    cli(f"check run {QUICK} -o failed.html --force")
    assert "PASS" in (folder / "failed.html").read_text()


def test_the_wrong_reset_is_caught_against_a_runs_model(cli):
    (failure,) = json.loads(cli("check run --reset zero --on snntorch,float --json", 1).out)["failures"]
    assert failure["cause"] == "reset"


def test_check_does_not_score_what_it_calibrates_on(cli):
    command = f"check net.nir --data data.npz {QUICK} --max-drop 1 --json"
    assert json.loads(cli(command).out)["details"][0]["samples"] == 40
    assert json.loads(cli(f"{command} --calibration data.npz").out)["details"][0]["samples"] == 50
    assert json.loads(cli(f"{command} --limit 7").out)["details"][0]["samples"] == 7


def test_export_with_data_equals_compile(cli, folder):
    cli("export net.nir --to program -o net.program --data data.npz")
    x = np.load(folder / "data.npz")["x"].swapaxes(0, 1)
    programs = nd.load_program(folder / "net.program"), nd.compile(nd.load(folder / "net.nir"), calibration=x)
    found, expected = (
        nd.Emulator(program).run(x, record=True).traces["lif1"].voltage for program in programs
    )
    np.testing.assert_array_equal(found, expected)


def test_export_writes_each_format(cli, folder):
    assert "warning" in cli("export run --to nir -o out.nir").err
    assert nir.read(folder / "out.nir").nodes
    assert "subtract" in cli("export run --to nir -o portable.nir --portable", 2).err
    assert not (folder / "portable.nir").exists()
    cli("export run --to onnx -o out.onnx")
    onnx.checker.check_model(folder / "out.step.onnx")
    assert "no calibration data" in cli("export net.nir --to lava -o lava").err
    assert (folder / "lava/run.py").is_file()
    mlp(4, 3, reset="zero").save(folder / "four.nir")
    assert "calibrated on 9 steps" in cli("export four.nir --to lava -o four --data iris.csv --steps 9").err


def test_export_says_when_it_does_not_read_the_data(cli):
    assert "--data is not read" in cli("export net.nir --to nir -o again.nir --data data.npz").err


def test_train_says_which_axis_it_took_for_time(cli, folder):
    np.savez(folder / "images.npz", x=spikes((20, 1, 3, 4)), y=np.arange(20) % 2)
    assert "1 step of shape (3, 4)" in cli("train images.npz -o as-sequences --epochs 1").out
    assert "time axis" not in cli("train images.npz -o as-images --epochs 1 --steps 5").out
    assert nd.load_run(folder / "as-images").network.input_shape == (1, 3, 4)


def test_scoring_the_training_file_is_warned_of(cli):
    # 120 of the 150 flowers were in training, and one more has a twin if the split parts them.
    assert re.search("8[01]% of its samples were in training", cli("bound run --data iris.csv").err)
    assert "were in training" in cli(f"check run --data iris.csv {QUICK} --max-drop 1").err
    assert "were in training" not in cli("inspect run --data iris.csv").err


def test_a_stopped_study_says_how_to_resume(cli, monkeypatch):
    monkeypatch.setattr(nd, "reproduce", Mock(side_effect=KeyboardInterrupt))
    assert "same command to resume" in cli("reproduce xor -o stopped", 130).err


def test_a_name_that_stdout_cannot_encode_is_escaped(folder, tmp_path):
    command = ["export", folder / "net.nir", "--to", "nir", "-o", "réseau.nir"]
    done = subprocess.run(
        [sys.executable, "-m", "neurodyn", *command],
        cwd=tmp_path,
        env=os.environ | {"PYTHONIOENCODING": "ascii"},
        capture_output=True,
    )
    assert (done.returncode, done.stdout) == (0, rb"Wrote r\xe9seau.nir" + b"\n")


def test_help_gives_each_command_a_whole_sentence(cli):
    assert "...\n" not in cli("--help").out.partition("Commands:")[2]
    assert "[[" not in cli("bound --help").out


def test_a_sample_count_may_have_an_exponent(cli):
    sizes = "bound --steps 5 --width 4 --output-bound 1 --json --samples"
    assert json.loads(cli(f"{sizes} 1.5e23").out)["samples"] == 15 * 10**22
    for wrong in ("2.5", "many", "inf", "0"):
        assert "samples" in cli(f"{sizes} {wrong}", 2).err


def test_inspect(cli):
    assert "energy per inference" in cli("inspect run").out
    found = json.loads(cli("inspect net.nir --json --target loihi1").out)
    assert [(layer["name"], layer["reset"]) for layer in found["layers"]] == [
        ("lif0", "zero"),
        ("lif1", "zero"),
    ]
    assert (found["stock_only"], found["fit"]["fits"], found["cost"]["neurons"]) == (True, True, 15)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("check missing", "does not exist"),
        ("check empty", "not a run folder"),
        ("check iris.csv", "iris.csv is not a run folder or a NIR file; train on it"),
        ("bound net.nir", "neurodyn check"),
        ("train iris.csv -o new --updates 3", "--updates does not apply"),
        ("check net.nir", "--data"),
        ("check net.nir --data nan.npz", "NaN"),
        ("check net.nir --data narrow.npz", "shape"),
        ("check run --max-drop lots", "'lots'"),
        ("check run -o report.txt", ".html"),
        ("check run --weight-bits 12", "weight_bits"),
        ("export run --to nir -o new --weight-bits 4", "--weight-bits has no effect"),
        ("train mnist -o new", "no task 'mnist'"),
        ("train digits -o run", "exists"),
        ("train digits -o new --hidden wide", "--hidden"),
        ("finetune run -o new --updates 3", "--updates"),
        ("reproduce everything -o new", "no study"),
        ("reproduce dynamics -o new --set seeds", "NAME=VALUE"),
    ],
)
def test_bad_input_gets_one_line_and_status_2(cli, folder, command, message):
    captured = cli(command, 2)
    (line,) = captured.err.splitlines()
    assert message in line
    assert not captured.out
    assert not (folder / "new").exists()


def test_doctor_says_what_is_broken(cli, monkeypatch):
    assert "broken" not in cli("doctor --fetch").out
    monkeypatch.setenv("NEURODYN_LAVA_PYTHON", "/no/such/python")
    assert "NEURODYN_LAVA_PYTHON" in cli("doctor", 1).out.splitlines()[-1]
    assert "NEURODYN_LAVA_PYTHON" in cli("check run", 2).err


def test_help_loads_no_heavy_library():
    shown = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "neurodyn", "--help"], capture_output=True, text=True
    )
    assert "reproduce" in shown.stdout
    assert "numpy" not in shown.stderr


def test_every_public_name_resolves():
    assert len([getattr(nd, name) for name in nd.__all__]) > 40

"""The emulator against lava-nc's own compiler, runtime and fixed-point process models."""

import os
import subprocess
import sys
from collections import Counter
from dataclasses import replace

import numpy as np
import psutil
import pytest

from generated_programs import dense_group, generated_input, generated_program, population, program_of
from neurodyn_exporters.errors import InputError, LavaError
from neurodyn_exporters.network import INPUT
from neurodyn_exporters.ops import RESETS
from neurodyn_exporters.wiring import Wiring
from neurodyn_hw_targets.emulator import Emulator
from neurodyn_hw_targets.lava import Lava, export_lava
from neurodyn_hw_targets.lava.install import ensure_lava
from neurodyn_hw_targets.lava.standalone.messages import receive, send
from neurodyn_hw_targets.program import BIAS, SynapseGroup

RICH_SEEDS = (1, 4, 7, 11)  # custom neurons, payloads, delays, loops and overflow


@pytest.fixture(scope="module")
def lava():
    with Lava(generated_program(0)) as simulator:
        yield simulator


@pytest.fixture
def plain_python():
    if python := os.environ.get("NEURODYN_TEST_LAVA_PYTHON"):
        return python
    pytest.skip("NEURODYN_TEST_LAVA_PYTHON does not name a Python 3.10 with lava-nc installed")


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual.output, expected.output, strict=True)
    assert actual.clipped_inputs == expected.clipped_inputs
    assert actual.traces.keys() == expected.traces.keys()
    for name, counts in expected.spike_counts.items():
        np.testing.assert_array_equal(actual.spike_counts[name], counts, err_msg=name)
    for name, trace in expected.traces.items():
        for signal, values in vars(trace).items():
            found = getattr(actual.traces[name], signal)
            np.testing.assert_array_equal(found, values, err_msg=f"{name} {signal}", strict=True)


def agreed(lava, program, x):
    """Lava's recorded result, once the emulator has given the same."""
    lava.load(program)
    result = lava.run(x, record=True)
    assert_same(result, Emulator(program).run(x, record=True))
    return result


def features(program, result):
    """What a run really exercised."""
    fired = {name for name, counts in result.spike_counts.items() if counts.any()}
    depth = {p.name: i for i, p in enumerate(program.populations)}
    found = {kind for kinds in result.overflows.values() for kind in kinds}
    found |= {p.reset for p in program.populations if p.name in fired}
    for group in program.groups:
        tests = {
            "spikes": group.source in fired,
            "loop": group.source in fired and depth[group.source] >= depth[group.target],
            "delay": group.source in fired and group.delay_steps,
            "late bias": group.source == BIAS and group.delay_steps,
            "bit plane": group.bit is not None,
            "convolution": len(group.wiring.taps) > len(group.wiring.kernel),
            "negative exponent": group.exponent < 0,
        }
        found |= {name for name, holds in tests.items() if holds}
    return found


def held_by_worker(lava):
    """Processes, descriptors and shared-memory segments of the running worker."""
    supervisor = psutil.Process(lava.pid)
    (worker,) = supervisor.children()
    segments = [m for m in worker.memory_maps() if m.path.startswith("/dev/shm/")]
    return len(supervisor.children(recursive=True)), worker.num_fds(), len(segments)


def test_200_generated_programs_equal_the_emulator_and_their_cycles_leave_nothing(lava):
    def one_cycle():
        agreed(lava, generated_program(0), generated_input(generated_program(0), 0))
        return held_by_worker(lava) if sys.platform == "linux" else None

    before, seen = one_cycle(), Counter()
    for seed in range(200):
        program = generated_program(seed)
        x = generated_input(program, seed)
        lava.load(program)
        expected = Emulator(program).run(x, record=True)
        assert_same(lava.run(x, record=True), expected)
        seen.update(features(program, expected))
    assert one_cycle() == before
    assert min(seen[name] for name in ("spikes", "loop", "accumulator", "current", "voltage")) >= 40, seen
    rarer = ("payload", "delay", "late bias", "bit plane", "convolution", "negative exponent", *RESETS)
    assert min(seen[name] for name in rarer) >= 5, seen


@pytest.mark.parametrize("seed", range(12))
def test_closed_loop_equals_the_emulator_across_resets(lava, seed):
    program = generated_program(seed)
    emulator, x = Emulator(program), generated_input(program, seed, steps=10)
    lava.load(program)
    for batch in (3, 2):
        feedback = 0
        for step, frame in enumerate(x[:, :batch]):
            output = lava.step(frame + feedback)
            expected = emulator.step(frame + feedback) * (step >= program.latency_steps)
            np.testing.assert_array_equal(output, expected, strict=True)
            feedback = np.sign(output.sum())
        lava.reset()
        emulator.reset()
    lava.step(x[0])
    assert_same(lava.run(x), emulator.run(x))
    assert_same(lava.run(x[:4, :1], record=True), emulator.run(x[:4, :1], record=True))


def test_a_batch_too_large_for_one_chunk_equals_the_emulator(lava):
    rng = np.random.default_rng(0)
    kernel, sides = (rng.integers(-20, 21, (3, 3, 8, 8)) * 2).astype(np.int16), (24, 24)
    wiring = Wiring.sliding(kernel, sides, sides, (1, 1), (1, 1), (1, 1))
    program = program_of(4608, [population("conv", 4608, dv=400)], [SynapseGroup(INPUT, "conv", wiring)])
    assert agreed(lava, program, rng.random((3, 31, 4608)) < 0.3).output.any()


def test_10000_steps_of_signed_input(lava):
    rng = np.random.default_rng(0)
    groups = [dense_group(source, "a", rng.integers(-60, 61, (6, 6)) * 2) for source in (INPUT, "a")]
    program = program_of(6, [population("a", 6, du=300, dv=100, vth=2000)], groups)
    result = agreed(lava, program, rng.integers(-8, 9, (10_000, 1, 6)))
    assert 0.01 < result.output.mean() < 0.9


@pytest.mark.parametrize("delay_steps", [0, 2])
@pytest.mark.parametrize(
    "weights", [[[0, 0]], [[-2, 2]], [[64, 64]], [[255, 1]], [[-255, -1]], [[-254, 254]]]
)
def test_lava_keeps_the_weights_that_a_program_may_hold(lava, weights, delay_steps):
    group = dense_group(INPUT, "a", weights, delay_steps=delay_steps)
    x = np.eye(4, 2)[:, None]
    current = agreed(lava, program_of(2, [population("a", 1)], [group]), x).traces["a"].current
    assert current[delay_steps : delay_steps + 2, 0, 0].tolist() == [64 * weight for weight in weights[0]]


def test_a_bias_of_4095_with_exponent_5(lava):
    layer = population("a", 1, bias_mant=4095, bias_exp=5, vth=2**17 - 1)
    voltage = agreed(lava, program_of(1, [layer], []), np.zeros((3, 1, 1))).traces["a"].voltage
    assert voltage.ravel().tolist() == [steps * 4095 * 32 for steps in (2, 3, 4)]


def test_a_voltage_exactly_at_threshold_does_not_fire(lava):
    program = program_of(1, [population("a", 1, dv=4096, vth=100)], [dense_group(INPUT, "a", [[1]])])
    assert agreed(lava, program, [[[100]], [[101]]]).output.ravel().tolist() == [0, 1]


def test_du_0_still_leaks_and_4095_clears_the_current(lava):
    program = program_of(1, [population("a", 2, du=[0, 4095])], [dense_group(INPUT, "a", [[64], [64]])])
    current = agreed(lava, program, [[[1]], [[0]]]).traces["a"].current
    assert current[:, 0].tolist() == [[4096, 4096], [4095, 0]]


def test_graded_values_arrive_intact_while_the_loop_carries_binary_spikes(lava):
    values = np.array([5, 100, 0, 20, -7])
    groups = [dense_group(INPUT, "a", np.eye(5)), dense_group("a", "a", 3 * np.eye(5))]
    program = program_of(5, [population("a", 5, dv=4096, vth=10)], groups)
    current = agreed(lava, program, np.stack([values, 0 * values])[:, None]).traces["a"].current
    assert (current[:, 0] // 64).tolist() == [values.tolist(), [0, 3, 0, 3, 0]]


def test_bad_input_is_refused_and_leaves_the_worker_running(lava):
    program = program_of(2, [population("a", 1)], [dense_group(INPUT, "a", [[1, 1]])])
    lava.load(program)
    with pytest.raises(InputError, match="shape"):
        lava.run(np.zeros((3, 1, 5)))
    with pytest.raises(InputError, match="NaN"):
        lava.step([[np.nan, 0]])
    lava.step([[200, 0]])
    with pytest.raises(InputError, match="batch size changed"):
        lava.step(np.zeros((2, 2)))
    assert lava.step([[0, 0]]).item() == 1


def test_a_closed_loop_too_large_to_hold_is_refused(lava):
    lava.load(program_of(1000, [population("a", 1000)], [dense_group(INPUT, "a", np.ones((1000, 1000)))]))
    with pytest.raises(LavaError, match="step a smaller batch"):
        lava.step(np.zeros((200, 1000)))


def test_messages_keep_shapes_and_types_and_a_cut_one_is_the_end(tmp_path):
    arrays = [np.zeros((0, 3), np.int16), np.eye(3, dtype=bool)[:, ::2], np.arange(5.0)]
    with (tmp_path / "stream").open("w+b") as stream:
        send(stream, {"a": 1}, arrays)
        stream.seek(0)
        header, received = receive(stream)
        assert header == {"a": 1}
        for found, expected in zip(received, arrays, strict=True):
            np.testing.assert_array_equal(found, expected, strict=True)
        stream.truncate(stream.tell() - 1)
        stream.seek(0)
        with pytest.raises(EOFError):
            receive(stream)


def run_exported(python, folder, *arguments, **environment):
    command = [python, folder / "net" / "run.py", *arguments]
    return subprocess.run(
        command, cwd=folder, env=os.environ | environment, capture_output=True, text=True, timeout=120
    )


def assert_export_equals_emulator(python, folder, seed, **environment):
    program = generated_program(seed)
    x = generated_input(program, seed).astype(np.float64)
    export_lava(program, folder / "net")
    np.save(folder / "in.npy", x)
    finished = run_exported(python, folder, "in.npy", "out.npy", **environment)
    assert finished.returncode == 0, finished.stderr
    np.testing.assert_array_equal(np.load(folder / "out.npy"), Emulator(program).run(x).output, strict=True)
    processes, _ = finished.stderr.splitlines()
    assert all((repr(p.name) in processes) != p.stock for p in program.populations)


@pytest.mark.parametrize("seed", RICH_SEEDS[:2])
def test_the_exported_folder_equals_the_emulator(tmp_path, seed):
    assert_export_equals_emulator(sys.executable, tmp_path, seed, PYTHONPATH=str(ensure_lava()))


@pytest.mark.parametrize("seed", RICH_SEEDS)
def test_the_exported_folder_runs_on_a_plain_lava_install(plain_python, tmp_path, seed):
    assert subprocess.run(
        [plain_python, "-I", "-c", "import neurodyn_hw_targets"], capture_output=True
    ).returncode
    assert_export_equals_emulator(plain_python, tmp_path, seed)


def test_unmodified_lava_on_python_310_gives_the_default_workers_bits(lava, plain_python, monkeypatch):
    monkeypatch.setenv("NEURODYN_LAVA_PYTHON", plain_python)
    with Lava(generated_program(0)) as plain:
        monkeypatch.undo()
        assert plain.versions["python"].startswith("3.10.")
        assert plain.versions["numpy"].startswith("1.")
        for seed in range(20):
            program = generated_program(seed)
            x = generated_input(program, seed)
            plain.load(program)
            assert_same(plain.run(x, record=True), agreed(lava, program, x))


@pytest.mark.parametrize(
    ("arguments", "delay_steps", "cause"),
    [
        (["missing.npy", "out.npy"], 0, "cannot read missing.npy"),
        (["wide.npy", "out.npy"], 0, "(time, batch, 1)"),
        (["nan.npy", "out.npy"], 0, "NaN"),
        (["in.npy", "wide.npy"], 0, "--force"),
        (["in.npy", "out.npy"], 64, "a process model raised ValueError"),
    ],
)
def test_the_exported_script_ends_with_a_one_line_error(tmp_path, arguments, delay_steps, cause):
    group = dense_group(INPUT, "a", [[1]], delay_steps=delay_steps)
    export_lava(program_of(1, [population("a", 1)], [group]), tmp_path / "net")
    for name, x in {"in": [[[1]]], "wide": [[[1, 2]]], "nan": [[[np.nan]]]}.items():
        np.save(tmp_path / name, x)
    finished = run_exported(sys.executable, tmp_path, *arguments, PYTHONPATH=str(ensure_lava()))
    assert finished.returncode == 2
    assert cause in finished.stderr.splitlines()[-1]
    assert "Traceback" not in finished.stderr
    assert not (tmp_path / "out.npy").exists()
    assert np.load(tmp_path / "wide.npy").tolist() == [[[1, 2]]]


def test_an_export_is_replaced_only_when_asked(tmp_path):
    program = generated_program(0)
    export_lava(program, tmp_path / "net")
    (tmp_path / "net" / "__pycache__").mkdir()
    renamed = replace(program, target=replace(program.target, name="another chip"))
    with pytest.raises(InputError, match="exists"):
        export_lava(renamed, tmp_path / "net")
    export_lava(renamed, tmp_path / "net", overwrite=True)
    assert "another chip" in (tmp_path / "net" / "program.json").read_text()

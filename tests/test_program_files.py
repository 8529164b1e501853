"""Saved programs, target files and safe writing."""

import io
import json
from dataclasses import replace

import numpy as np
import pytest

import neurodyn as nd
from neurodyn_exporters.files import atomic_write
from small_networks import mlp, spikes

X = spikes((20, 4, 6))


@pytest.fixture(scope="module")
def program():
    return nd.compile(mlp(6, 8, 3), calibration=X)


def test_a_program_saves_and_loads(program, tmp_path):
    program.save(tmp_path / "net.program")
    loaded = nd.load_program(tmp_path / "net.program")
    assert (loaded.target, loaded.losses, loaded.notes) == (program.target, program.losses, program.notes)
    expected, found = (nd.Emulator(p).run(X, record=True).traces["lif1"] for p in (program, loaded))
    assert expected.spikes.any()
    np.testing.assert_array_equal(found.voltage, expected.voltage)


def rewritten(path, change):
    members = dict(np.load(path))
    manifest = json.loads(members["manifest"].tobytes())
    change(manifest, members)
    members["manifest"] = np.frombuffer(json.dumps(manifest).encode(), np.uint8)
    buffer = io.BytesIO()
    np.savez(buffer, **members)
    return buffer.getvalue()


def leaves(tree):
    for key, value in tree.items() if isinstance(tree, dict) else enumerate(tree):
        yield tree, key
        if isinstance(value, dict | list):
            yield from leaves(value)


def test_a_damaged_program_is_refused_or_runs(program, tmp_path):
    program.save(good := tmp_path / "good.npz")
    rng, whole, refused = np.random.default_rng(0), good.read_bytes(), 0

    def mutate(manifest, members):
        if rng.random() < 0.5:
            tree, key = (places := list(leaves(manifest)))[rng.integers(len(places))]
            tree[key] = [None, -1, 2**40, "x", 0.5, [], {}][rng.integers(7)]
        else:
            old = members[name := f"array{rng.integers(len(members) - 1)}"]
            members[name] = [
                old[:-1],
                old + 1000,
                -old - 1,
                old[None],
                old.astype(float),
                old.astype(object),
            ][rng.integers(6)]

    for trial in range(400):
        flipped = bytearray(whole)
        flipped[rng.integers(len(whole))] ^= 0xFF
        content = (
            [whole[: rng.integers(len(whole))], flipped][trial % 2]
            if trial < 100
            else rewritten(good, mutate)
        )
        (bad := tmp_path / "bad.npz").write_bytes(content)
        try:
            loaded = nd.load_program(bad)
        except nd.InputError:
            refused += 1
        else:
            assert nd.Emulator(loaded).run(X).output.shape == (20, 4, 3)
    assert refused > 200


def test_a_newer_program_asks_for_an_upgrade(program, tmp_path):
    program.save(path := tmp_path / "p.npz")
    path.write_bytes(rewritten(path, lambda manifest, _: manifest.update(version=2)))
    with pytest.raises(nd.InputError, match=r"version 2.*upgrade"):
        nd.load_program(path)


def test_a_target_file_changes_its_base(tmp_path):
    (path := tmp_path / "mine.toml").write_text('base = "loihi1"\nweight_bits = 4\nsynaptic_op_pj = [1, 2]\n')
    target = nd.get_target(path)
    costs = {"synaptic_op_pj": (1.0, 2.0), "cost_basis": "the costs in mine.toml"}
    assert target == replace(nd.get_target("loihi1"), name="mine", weight_bits=4, **costs)
    mantissas = np.concatenate(
        [group.wiring.kernel.ravel() for group in nd.compile(mlp(6, 8), path, X).groups]
    )
    assert not (mantissas % 16).any()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("weight_bits = 9", "weight_bits must be a whole number from 2 to 8"),
        ("weight_bit = 4", "unknown setting 'weight_bit'"),
        ("spike_pj = 3", r"range \[low, high\]"),
        ("programmable_neurons = 1", "true or false"),
        ('base = "truenorth"', "base must be"),
        ("weight_bits: 4", "not a TOML file"),
    ],
)
def test_a_bad_target_file_is_named(tmp_path, text, message):
    (path := tmp_path / "mine.toml").write_text(text)
    with pytest.raises(nd.InputError, match=message):
        nd.get_target(path)


def test_results_are_never_replaced_unasked_or_left_half_written(tmp_path):
    def write(text, fail=False, **options):
        with atomic_write(path, **options) as draft:
            draft.write_text(text)
            if fail:
                raise KeyboardInterrupt

    path = tmp_path / "result"
    write("first")
    write("first")
    with pytest.raises(nd.InputError, match="exists"):
        write("second")
    with pytest.raises(KeyboardInterrupt):
        write("third", fail=True, overwrite=True)
    assert (path.read_text(), list(tmp_path.iterdir())) == ("first", [path])
    write("fourth", overwrite=True)
    assert path.read_text() == "fourth"


def test_replacing_a_folder_never_loses_other_files(tmp_path):
    (tmp_path / "thesis.tex").write_text("years")
    with pytest.raises(nd.InputError, match=r"thesis\.tex"), atomic_write(tmp_path, overwrite=True) as draft:
        draft.mkdir()
    assert (tmp_path / "thesis.tex").read_text() == "years"

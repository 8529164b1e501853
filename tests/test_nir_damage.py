"""Damaged and oversized files get one line that names the cause, never a crash."""

import contextlib
import io
import json

import h5py
import nir
import numpy as np
import pytest

from generated_networks import generated_case
from neurodyn_exporters.errors import InputError
from neurodyn_exporters.nir_file import MAX_FILE_NODES, MAX_NESTING
from neurodyn_exporters.nir_read import load

pytestmark = pytest.mark.filterwarnings("ignore::neurodyn_exporters.nir_write.PortabilityWarning")


def foreign_graph():
    ones = np.ones(3)
    cell = {
        "in": nir.Input(np.array([3])),
        "lif": nir.CubaLIF(ones * 2e-4, ones * 4e-4, ones * 4, ones * 0, ones, w_in=ones * 2),
        "back": nir.Affine(np.eye(3), ones),
        "out": nir.Output(np.array([3])),
    }
    edges = [("in", "lif"), ("lif", "back"), ("back", "lif"), ("lif", "out")]
    nodes = {
        "input": nir.Input(np.array([1, 4, 4])),
        "conv": nir.Conv2d((4, 4), np.ones((3, 1, 3, 3)), 1, 0, 1, 1, ones),
        "pool": nir.SumPool2d(np.array([2, 2]), np.array([2, 2]), np.array([0, 0])),
        "flat": nir.Flatten(np.array([3, 1, 1]), 0),
        "late": nir.Delay(np.array([0, 1e-4, 2e-4])),
        "cell": nir.NIRGraph(cell, edges),
        "fc": nir.Linear(np.eye(3)),
        "lif": nir.LIF(ones * 1e-3, ones * 10, ones * 0, ones),
        "output": nir.Output(np.array([3])),
    }
    return nir.NIRGraph(nodes, list(zip(nodes, list(nodes)[1:], strict=False)), metadata={})


@pytest.fixture
def path(tmp_path):
    nir.write(tmp_path / "net.nir", foreign_graph())
    load(tmp_path / "net.nir")
    return tmp_path / "net.nir"


def refusal(source, **options):
    with pytest.raises(InputError) as caught:
        load(source, **options)
    assert "\n" not in str(caught.value)
    return str(caught.value)


def put(file, key, value):
    if file.id.links.exists(key.encode()):
        del file[key]
    if value is not None:
        file[key] = value


def test_what_is_not_a_nir_file(path, tmp_path):
    whole = path.read_bytes()
    for content in (b"", b"hello", whole[:100], whole[: len(whole) // 2], whole[:-1]):
        path.write_bytes(content)
        assert f"{path}: not a readable NIR" in refusal(path)
    h5py.File(path, "w").close()
    assert "not NIR" in refusal(path)
    assert "no such file" in refusal(tmp_path / "missing.nir")
    assert "a folder, not a NIR file" in refusal(tmp_path)
    assert "not int" in refusal(3)


@pytest.mark.parametrize(
    ("key", "value", "words"),
    [
        ("lif/tau", [1e-3, -1, 1e-3], "node 'lif': tau is -1"),
        ("lif/tau", [1e-3, 0, 1e-3], "must be positive"),
        ("lif/tau", [np.inf] * 3, "node 'lif': tau is empty or holds NaN or infinity"),
        ("lif/v_threshold", [1, np.nan, 1], "node 'lif': v_threshold"),
        ("lif/v_threshold", [1, 1], "node 'lif': v_threshold has shape (2,)"),
        ("lif/r", None, "node 'lif': its field 'r' is missing"),
        ("lif/type", "Izhikevich", "node 'lif': its type 'Izhikevich'"),
        ("lif/type", None, "node 'lif': it has no type"),
        ("fc/weight", np.ones((3, 4)), "node 'fc': a weight of shape (3, 4)"),
        ("fc/weight", np.full((3, 3), 1e300), "node 'fc': weight"),
        ("fc/weight", "text", "node 'fc': weight must hold real numbers"),
        ("fc/weight", np.ones((3, 3), complex), "node 'fc': 'weight' holds neither"),
        ("conv/stride", [0, 1], "node 'conv'"),
        ("conv/stride", [1.5, 1], "node 'conv': stride"),
        ("conv/groups", 0, "node 'conv'"),
        ("conv/input_shape", [5, 5], "node 'conv': it declares"),
        ("pool/kernel_size", [9, 9], "node 'pool': its window is larger"),
        ("flat/start_dim", 7, "node 'flat': start_dim 7"),
        ("late/delay", [0, -1e-4, 0], "node 'late'"),
        ("late/delay", [0, 1, 0], "must be 0 to 4096"),
        ("late/delay", [0, 1.5e-4, 0], "node 'late': a delay of 0.00015 is no whole number"),
        ("output/shape", [4], "node 'output': it declares the shape (4,)"),
        ("input/shape", [1, 0, 4], "node 'input'"),
        ("cell/nodes/back", None, "edge 'lif' -> 'back' of 'cell': there is no node 'back'"),
        ("cell/edges", [1, 2], "the edges of 'cell'"),
        ("cell/edges", [["in", "lif"], ["lif", "out"]], "node 'cell.back': no path reaches it"),
        ("cell/edges", [["in", "lif"], ["in", "lif"]], "edge 'in' -> 'lif' of 'cell' is listed twice"),
        ("fc/weight", h5py.SoftLink("/node/nodes/fc/weight"), "node 'fc': 'weight' is a soft or external"),
    ],
)
def test_inconsistent_fields_are_named(path, key, value, words):
    with h5py.File(path, "r+") as file:
        put(file["node/nodes"], key, value)
    assert words in refusal(path)


@pytest.mark.parametrize("how", ["link", "storage", "virtual"])
def test_data_in_other_files_is_not_read(path, tmp_path, how):
    other, raw = str(tmp_path / "other.h5"), tmp_path / "raw"
    with h5py.File(other, "w") as file:
        file["weight"] = np.eye(3)
    raw.write_bytes(np.eye(3).tobytes())
    with h5py.File(path, "r+") as file:
        node = file["node/nodes/fc"]
        put(node, "weight", h5py.ExternalLink(other, "weight") if how == "link" else None)
        if how == "storage":
            node.create_dataset("weight", (3, 3), float, external=str(raw))
        if how == "virtual":
            layout = h5py.VirtualLayout((3, 3), float)
            layout[:] = h5py.VirtualSource(other, "weight", (3, 3))
            node.create_virtual_dataset("weight", layout)
    assert "must hold its own data" in refusal(path)


def test_a_string_heap_on_which_hdf5_would_hang(path):
    data = bytearray(path.read_bytes())
    first_entry = data.index(b"GCOL") + 16
    data[first_entry : first_entry + 16] = bytes(16)
    path.write_bytes(data)
    assert "are damaged" in refusal(path)


def test_a_string_that_declares_gigabytes(path):
    with h5py.File(path) as file:
        offset = file["node/nodes/fc/type"].id.get_offset()
    data = bytearray(path.read_bytes())
    data[offset + 3] = 255
    path.write_bytes(data)
    assert "bytes of text" in refusal(path)


def test_a_cycle_of_links(path):
    with h5py.File(path, "r+") as file:
        file["node/nodes/cell/nodes/again"] = file["node/nodes/cell"]
    assert "node 'cell.again'" in refusal(path)


@pytest.mark.parametrize(
    "layout",
    [
        {"shape": (1 << 20, 1 << 20), "dtype": "f4", "chunks": (8, 8)},
        {"shape": (3, 3), "dtype": "f4", "chunks": (1 << 14, 1 << 15), "maxshape": (None, None)},
        {"shape": (1 << 24,), "dtype": h5py.string_dtype()},
        {"shape": (1 << 10,), "dtype": "S100000000"},
    ],
)
def test_huge_declared_datasets_are_not_allocated(path, layout):
    with h5py.File(path, "r+") as file:
        del file["node/nodes/fc/weight"]
        file["node/nodes/fc"].create_dataset("weight", **layout)
    assert "node 'fc'" in refusal(path)
    assert "limit" in refusal(path)


def test_limits_of_size_and_nesting(path):
    def nested(levels):
        graph, ports = nir.Scale(np.ones(1)), {"in": nir.Input([1]), "out": nir.Output([1])}
        for _ in range(levels + 1):
            graph = nir.NIRGraph({"g": graph, **ports}, [("in", "g"), ("g", "out")], type_check=False)
        return graph

    assert len(load(nested(MAX_NESTING)).nodes) == 1
    assert f"limit of {MAX_NESTING}" in refusal(nested(MAX_NESTING + 1))
    with h5py.File(path, "r+") as file:
        file["node/nodes/cell"].create_group("nodes/g/" * (MAX_NESTING + 1))
    assert f"limit of {MAX_NESTING}" in refusal(path)
    many = {str(n): nir.Scale(np.ones(1)) for n in range(MAX_FILE_NODES + 1)}
    assert f"limit of {MAX_FILE_NODES:,}" in refusal(nir.NIRGraph(many, [], type_check=False))
    wide = nir.NIRGraph({"in": nir.Input(np.array([1 << 15] * 2))}, [], type_check=False)
    assert "must hold 1 to" in refusal(wide)


def mutate_bytes(content, rng):
    data = np.frombuffer(content, np.uint8).copy()
    # Most of an HDF5 file is unused zeros, so aim at and just after the bytes that are not.
    places = rng.choice(np.flatnonzero(data[:-4]), rng.integers(1, 4)) + rng.integers(0, 3)
    data[places] = rng.choice([0, 1, 255, rng.integers(256)], len(places))
    return data.tobytes()


ODD_VALUES = [
    *(None, 0, -1, 2, 0.5, 1e30, 1 << 30, np.nan, True, "", "same", "LIF", "Delay", "Input", "NIRGraph"),
    *([], [0], [1, 1], [-3, 2], [[1.0]], [["input", "input"]], np.ones((2, 3, 1, 2)), h5py.Empty("f")),
]


def mutate_structure(content, rng):
    buffer = io.BytesIO(content)
    with h5py.File(buffer, "r+") as file:
        for _ in range(rng.integers(1, 3)):
            keys = []
            file.visit(keys.append)
            key, other = rng.choice(keys, 2).tolist()
            with contextlib.suppress(TypeError, ValueError, AttributeError):  # A draw may not apply.
                put(file, key, _mutated(file[key], file[other], rng))
    return buffer.getvalue()


def _mutated(item, other, rng):
    odd = ODD_VALUES[rng.integers(len(ODD_VALUES))]
    if rng.random() < 0.5 or isinstance(item, h5py.Group):
        return other if rng.random() < 0.2 else odd
    if item.name.endswith("neurodyn_node"):
        description = json.loads(item[()])
        part = [description, description["settings"], description["shapes"]][rng.integers(3)] or description
        part[rng.choice(list(part))] = odd
        return json.dumps(description)
    values = np.array(item[()])
    values.flat[rng.integers(values.size)] = rng.choice(values.ravel()) if values.dtype == object else odd
    return values


def loads_or_is_refused(path):
    try:
        load(path, dt=1e-4)
    except InputError as error:
        return "refused" if "\n" not in str(error) else str(error)
    return "loaded"


@pytest.mark.parametrize("mutate", [mutate_bytes, mutate_structure])
@pytest.mark.parametrize("writer", ["nir", "neurodyn"])
def test_fuzzed_files_load_or_are_refused(path, mutate, writer):
    if writer == "neurodyn":
        generated_case(1)[0].save(path, overwrite=True)
    content, outcomes = path.read_bytes(), set()
    for seed in range(100):
        path.write_bytes(mutate(content, np.random.default_rng(seed)))
        outcomes.add(loads_or_is_refused(path))
    assert outcomes == {"loaded", "refused"}

import gzip
import tracemalloc

import numpy as np
import pytest

from fake_simulators import Memoryless
from neurodyn.data import npz, stored
from neurodyn.data.files import read_data
from neurodyn.data.normalisation import fit_normalisation
from neurodyn.data.samples import Samples
from neurodyn.tasks.from_file import task_for
from neurodyn_exporters.errors import InputError
from neurodyn_exporters.network import INPUT, Edge, Network, Node
from neurodyn_exporters.ops import Scale

ROWS = "1.5,2,cat\n-3,4.25,dog\n5,6,cat\n7,0.5,dog\n"
TABLE = "width,height,kind\n" + ROWS
FEATURES = [[1.5, 2], [-3, 4.25], [5, 6], [7, 0.5]]


@pytest.fixture
def write(tmp_path):
    def write(content, name="data.csv"):
        content = content.encode() if isinstance(content, str) else content
        (tmp_path / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
        return tmp_path / name

    return write


SPELLINGS = {
    "plain": TABLE,
    "no header": ROWS,
    "excel": "\ufeff" + TABLE.replace("\n", "\r\n"),
    "old mac": TABLE.replace("\n", "\r"),
    "german": TABLE.replace(",", ";").replace(".", ","),
    "tabs": TABLE.replace(",", "\t"),
    "aligned": TABLE.replace(",", "   "),
    "spaces": TABLE.replace(",", " , "),
    "quoted": '"' + TABLE.replace(",", '","').replace("\n", '"\n"')[:-1],
    "titles": "Pets, 2024\n\n" + TABLE,
    "comments": "# pets\n# " + TABLE + "# the end\n",
    "empty rows": TABLE.replace("dog\n", "dog\n,,\n\n"),
    "trailing delimiter": TABLE.replace("\n", ",\n"),
    "empty column": TABLE.replace(",", ",,"),
    "numbers as names": "400,410,label\n" + ROWS,
    "repeated header": TABLE.replace("5,6", "width,height,kind\n5,6"),
    "pandas index": "," + "".join(f"{i - 1},{line}\n" for i, line in enumerate(TABLE.split()))[3:],
    "label first": "cat,1.5,2\ndog,-3,4.25\ncat,5,6\ndog,7,0.5",
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_tables_as_people_save_them(write, spelling):
    file = read_data(write(SPELLINGS[spelling]))
    np.testing.assert_array_equal(file.x, FEATURES)
    assert file.classes() == ("cat", "dog")
    assert file.indices(file.classes()).tolist() == [0, 1, 0, 1]


def test_compressed_tables(write):
    np.testing.assert_array_equal(read_data(write(TABLE, "data.csv.gz")).x, FEATURES)


@pytest.mark.parametrize(
    ("text", "label", "expected"),
    [
        ("a,b,c\n1,2,3\n4,5,6", None, ["3", "6"]),
        ("a,Label,c\n1,2,3\n4,5,6", None, ["2", "5"]),
        ("1,2,0\n4,5,0", None, ["1", "4"]),
        ("1,2,0.5\n4,5,0.25", None, ["1", "4"]),
        ("0,1,2\n7,8,1.0\n9,9,2e0", None, ["1", "2"]),
        ("a,b,c\n1,2,3\n4,5,6", "B", ["2", "5"]),
        ("1,2,3\n4,5,6", "0", ["1", "4"]),
        ("1,2,3\n4,5,6", -2, ["2", "5"]),
    ],
)
def test_the_label_column(write, text, label, expected):
    file = read_data(write(text), label)
    assert file.labels.tolist() == expected
    assert file.x.shape == (2, 2)


def test_numeric_classes_are_in_numeric_order(write):
    assert read_data(write("0.5,10\n0.5,-1\n0.5,2\n" * 2)).classes() == ("-1", "2", "10")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no rows"),
        ("a,b,c\n", "no rows of data"),
        (TABLE.replace("4.25", ""), "line 3, column 'height': the value is missing"),
        (ROWS.replace("1.5", "NA"), "line 1, column 0: the value is missing"),
        (TABLE.replace("4.25", "4kg"), "line 3, column 'height': '4kg'"),
        ("#DIV/0!,2,0\n" + "1,2,1\n1,2,0\n" * 2, "line 1, column 0: '#DIV/0!'"),
        (TABLE.replace("\n", ",x\n"), "column 'kind' and column 'x' both hold text"),
        (TABLE.replace("4.25", "1e99"), "line 3"),
        (TABLE.replace("6,cat", "6,"), "line 4, column 'kind': the label is missing"),
        (TABLE.replace("4.25,", ""), "line 3: 2 cell"),
        (TABLE.replace("4.25", "4,25"), "line 3: 4 cell"),
        ("a;class\n1,234;x\n2;y\n3;x", "line 2, column 'a': '1,234'"),
        ("a;b\n1,5;x\n2.000;y\n3;x", "line 3, column 'a': '2.000'"),
        (TABLE.encode("utf-16"), "UTF-8"),
        ("0.5,0.25\n0.1,0.2\n", "--label"),
        (TABLE.replace("dog", "cat"), "1 distinct label"),
        (TABLE + TABLE.replace("dog", "Dog"), "differ only in case"),
    ],
)
def test_bad_tables_name_line_and_cause(write, content, message):
    with pytest.raises(InputError, match=message):
        read_data(write(content)).classes()


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        ("kind,note,Height,width\ndog,x,2,1\n", [1]),
        ("1,2,dog\n", [1]),
        ("height,width\n2,1\n", None),
        ("1,2\n", None),
    ],
)
def test_a_new_file_is_mapped_as_in_training(write, text, labels):
    training = read_data(write(TABLE))
    file = read_data(write(text, "new.csv"), like=training.columns)
    assert file.x.tolist() == [[1, 2]]
    np.testing.assert_equal(file.indices(training.classes()), labels)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("width,kind\n1,dog\n", "no column 'height'"),
        ("width,height,animal\n1,2,dog\n", "no column 'kind'"),
        ("1,2,3,dog\n", "needs 2 features"),
        ("1,2,fox\n", "'fox' was not in training"),
    ],
)
def test_a_new_file_that_differs_is_refused(write, text, message):
    training = read_data(write(TABLE))
    with pytest.raises(InputError, match=message):
        read_data(write(text, "new.csv"), like=training.columns).indices(training.classes())


@pytest.mark.parametrize(
    ("name", "shape"), [("mnist_5k.csv.gz", (5000, 784)), ("cifar10_100.csv", (100, 3072))]
)
def test_real_tables_need_no_options(reference_data, name, shape):
    file = read_data(reference_data / name)
    assert (file.x.shape, file.classes()) == (shape, tuple("0123456789"))


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("order", ["C", "F"])
def test_large_archives_stay_on_disk(tmp_path, monkeypatch, save, order):
    monkeypatch.setattr(npz, "MAX_BYTES_IN_MEMORY", 1 << 16)
    monkeypatch.setattr(npz, "CHUNK_BYTES", 1 << 16)
    x = np.arange(1_000_000, dtype=">i4").reshape(500, 40, 50).copy(order)
    save(tmp_path / "big.npz", y=np.arange(500) % 2, x=x)
    tracemalloc.start()
    file = read_data(tmp_path / "big.npz")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 4
    np.testing.assert_array_equal(file.samples(None).read([499, 3]).x, x[[499, 3]])
    np.testing.assert_array_equal(file.x.reshape((500, 2000))[[7]], x[[7]].reshape(1, -1))


def test_large_tables_stay_on_disk(write, monkeypatch):
    monkeypatch.setattr(stored, "MAX_BYTES_IN_MEMORY", 8)
    x = read_data(write(TABLE)).x
    assert isinstance(x, stored.StoredArray)
    np.testing.assert_array_equal(x[:], FEATURES)


@pytest.mark.parametrize("y", [[1, 0, 1, 0], [[1.0], [0], [1], [0]], [[0, 1], [1, 0]] * 2, [b"b", b"a"] * 2])
def test_labels_in_archives(tmp_path, y):
    np.savez(tmp_path / "a.npz", X=FEATURES, y=y)
    file = read_data(tmp_path / "a.npz")
    assert file.indices(file.classes()).tolist() == [1, 0, 1, 0]


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"arr_0": FEATURES}, "holds 'arr_0'"),
        ({"x": FEATURES, "labels": [0] * 4}, "y=labels"),
        ({"x": np.array([{}, {}])}, "pickle"),
        ({"x": [["a"]]}, "must be numbers"),
        ({"x": FEATURES, "y": [0]}, "4 samples"),
        ({"x": FEATURES, "y": [0, 0.5, 0, 0.5]}, "0.5 is not a class"),
        ({"x": FEATURES}, "no labels"),
    ],
)
def test_bad_archives_are_named(tmp_path, arrays, message):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(InputError, match=message):
        read_data(tmp_path / "a.npz").classes()


@pytest.mark.parametrize("name", ["a.npz", "stored.npz", "a.csv", "a.csv.gz"])
def test_damaged_files_are_read_or_refused_in_one_line(tmp_path, write, name):
    path = write(TABLE, name)
    if name.endswith(".npz"):
        (np.savez if name == "stored.npz" else np.savez_compressed)(path, x=FEATURES, y=[0, 1, 0, 1])
    whole, rng, refusals = path.read_bytes(), np.random.default_rng(0), []
    for trial in range(400):
        damaged = np.frombuffer(whole, np.uint8).copy()
        damaged[rng.integers(len(whole), size=2)] = rng.choice([*b',;"\n# ', *rng.integers(256, size=6)], 2)
        path.write_bytes(damaged[: rng.integers(len(whole)) if trial % 4 == 0 else None].tobytes())
        try:
            file = read_data(path)
            file.samples(file.classes()).read()
        except InputError as error:
            refusals.append(str(error))
    assert len(refusals) > 50
    assert not any("\n" in message for message in refusals)


def test_normalisation_centres_and_bounds_each_feature():
    normalise = fit_normalisation(Samples(np.array([[0, 10, 7], [0, 20, 7], [3, 30, 7]])), sequences=False)
    np.testing.assert_allclose(normalise(np.array([[3, 10, 8]])), [[1, -1, 0.1]])


def test_an_outlier_does_not_squeeze_its_column():
    x = np.append(np.linspace(-1, 1, 200), 9999)[:, None]
    normalised = fit_normalisation(Samples(x), sequences=False)(x)
    np.testing.assert_allclose(normalised[[0, -2, -1], 0], [-1, 1, 2], atol=0.07)


def test_event_counts_are_not_normalised():
    events = np.random.default_rng(0).poisson(0.3, (5, 9, 4))
    assert fit_normalisation(Samples(events), sequences=True) is None
    assert fit_normalisation(Samples(events + 0.5), sequences=True).scale.shape == (4,)


def identity(shape, **options):
    return Network(shape, (Node("out", Scale(), (Edge(INPUT),)),), "out", **options)


def test_a_network_takes_sequences_as_they_are(tmp_path):
    x, path = np.random.default_rng(0).normal(size=(20, 5, 3)), tmp_path / "a.npz"
    np.savez(path, x=x, y=x[:, -1].argmax(axis=1))
    task = task_for(identity((3,), readout="last"), path, calibration=path)
    np.testing.assert_allclose(task.calibration(), x.swapaxes(0, 1), rtol=1e-6)
    assert task.evaluate(Memoryless()).scores.tolist() == [1] * 20
    assert len(task_for(identity((3,)), path).scored) == 16


def test_a_network_takes_a_table_repeated_and_reshaped(write):
    path = write("1,2,3,4,3\n4,3,2,1,0\n" * 5)
    task = task_for(identity((1, 2, 2), steps=7), path)
    assert task.sample().shape == (7, 2, 1, 2, 2)
    assert task.evaluate(Memoryless()).scores.all()
    assert task_for(identity((5,)), path, steps=3).metric == "agreement"


def test_data_that_a_network_cannot_take(tmp_path, write):
    np.savez(tmp_path / "a.npz", x=np.zeros((4, 9, 5, 5, 2)))
    with pytest.raises(InputError, match="reorder the axes"):
        task_for(identity((2, 5, 5)), tmp_path / "a.npz")
    with pytest.raises(InputError, match=r"takes \(samples, time, 3\)"):
        task_for(identity((3,)), tmp_path / "a.npz")
    with pytest.raises(InputError, match="needs 3 features"):
        task_for(identity((3,)), write("a,b,label\n1,2,0\n3,4,1"), steps=2)
    with pytest.raises(InputError, match="--steps"):
        task_for(identity((2,)), write(TABLE))
    with pytest.raises(InputError, match="'cat' is not an output index"):
        task_for(identity((2,)), write(TABLE), steps=2)

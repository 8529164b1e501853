import csv
import json
import math
import os
import shlex
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from html.parser import HTMLParser
from pathlib import Path
from typing import Literal

import cloudpickle
import distributed
import numpy as np
import psutil
import pytest
from markdown_it import MarkdownIt
from scipy import stats

import toy_study
from neurodyn.studies import catalogue, cluster
from neurodyn.studies.publish import publish
from neurodyn.studies.results import Results
from neurodyn.studies.runner import reproduce
from neurodyn.studies.settings import as_text, override, values_of
from neurodyn.studies.statistics import mean_interval, paired_difference
from neurodyn.studies.study import Outcome, Trial, grid
from neurodyn.studies.summary import Summary
from neurodyn_exporters.errors import InputError, NeurodynError
from toy_study import STUDY

# As for a study in a notebook, the workers have no module to import.
cloudpickle.register_pickle_by_value(toy_study)
BARE = replace(STUDY, summarise=lambda settings, results: Summary())


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def start():
    """Start Python in a session of its own, and kill it after the test."""
    processes = []

    def start(*arguments, **options):
        processes.append(subprocess.Popen([sys.executable, *arguments], start_new_session=True, **options))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.communicate()


def run(study=BARE, output="out", **options):
    return reproduce(study, output, **{"jobs": 1, **options})


def started(folder="."):
    """The trials that started since the last call."""
    log = Path(folder, "started.log")
    lines = log.read_text().splitlines() if log.exists() else []
    log.unlink(missing_ok=True)
    return lines


def table(folder="out"):
    with Path(folder, "results.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def wait_for_hold(folder="."):
    wait_until(Path(folder, "held").exists)
    return [psutil.Process(int(pid)) for pid in Path(folder, "held").read_text().split()]


def gone(processes):
    def is_gone(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return all(map(is_gone, processes))


def test_results_are_the_trials_own_whatever_the_number_of_processes(capfd):
    before = set(psutil.Process().children())
    report = run(STUDY, jobs=None)
    assert set(psutil.Process().children()) <= before
    assert capfd.readouterr().out == ""
    assert list(table()[0])[:3] == ["gain", "seed", "value"]
    draws = [np.random.default_rng(seed).normal(size=4) for seed in range(3)]
    expected = [(gain, seed, (gain * draws[seed]).mean()) for seed in range(3) for gain in (1, 2)]
    assert [(float(row["gain"]), int(row["seed"]), float(row["value"])) for row in table()] == expected
    np.testing.assert_array_equal(report.results.arrays("draws", gain=1), draws)
    assert "6 trials: 6 run, 0 reused, 0 failed" in str(report)
    run(output="serial")
    assert table("serial") == table()


def test_trials_have_one_thread_and_a_seeded_torch(monkeypatch):
    import torch

    def trial(settings, trial, data):
        return Outcome([{"threads": torch.get_num_threads(), "draw": torch.rand(1).item()}])

    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    results = run(replace(BARE, run=trial), seeds=2, settings={"gains": 1}).results
    assert list(results.values("threads")) == [1, 1]
    expected = [torch.rand(1, generator=torch.Generator().manual_seed(seed)).item() for seed in range(2)]
    assert list(results.values("draw")) == expected


def test_dearest_trials_start_first_and_rows_keep_the_grids_order():
    run(replace(BARE, trials=lambda _: [Trial(0, {"gain": gain}, cost=gain) for gain in (2, 1, 3)]))
    assert started() == ["gain=3, seed=0", "gain=2, seed=0", "gain=1, seed=0"]
    assert [row["gain"] for row in table()] == ["2", "1", "3"]


def test_a_wider_grid_runs_only_what_is_new():
    run(quick=True)
    assert started() == ["gain=1.0, seed=0"]
    report = run(seeds=2, settings={"gains": "3,1"})
    assert started() == ["gain=3.0, seed=0", "gain=3.0, seed=1", "gain=1.0, seed=1"]
    assert (report.total, report.reused) == (4, 1)


@pytest.mark.parametrize("change", ["setting", "version", "data"])
def test_a_change_reuses_nothing_and_destroys_nothing(change):
    Path("a.txt").write_text("1 2")
    run(quick=True, settings={"source": "a.txt"})
    first = table()
    Path("a.txt").rename("b.txt")
    Path("a.txt").write_text("1 5" if change == "data" else "1 2")
    study = replace(BARE, version=2) if change == "version" else BARE
    settings = {"source": "a.txt", "draws": 9 if change == "setting" else 4}
    assert run(study, quick=True, settings=settings).reused == 0
    assert (table() == first) == (change == "version")
    assert table("out/earlier/1") == first
    assert run(quick=True, settings={"source": "b.txt"}).reused == 1
    assert table() == first


def test_a_trial_gets_and_is_keyed_by_only_the_data_that_it_names():
    study = replace(
        BARE,
        prepare=lambda settings: {f"part {seed}": np.arange(seed + 1) for seed in range(settings.seeds)},
        trials=lambda settings: [Trial(seed, data=[f"part {seed}"]) for seed in range(settings.seeds)],
        run=lambda settings, trial, data: Outcome([{"name": name} for name in data]),
    )
    run(study, seeds=1)
    report = run(study, seeds=2)
    assert (report.reused, list(report.results.values("name"))) == (1, ["part 0", "part 1"])


@pytest.mark.parametrize(
    ("trial", "message"),
    [
        (lambda settings, *_: Outcome([{"n": len(settings.gains)}]), "uses 'gains', which is not in its key"),
        (lambda settings, *_: Outcome([{"n": 1 / settings.seeds}]), "uses 'seeds', which is not in its key"),
        (lambda *_: [{"n": 1}], "returned a list"),
        (lambda *_: Outcome([{"n": np.arange(2)}]), "'n' holds several values"),
        (lambda *_: Outcome([{"gain": 9}]), "contradicts"),
        (lambda *_: Outcome([], {"a": np.array([{}])}), "Python objects"),
    ],
)
def test_an_unsound_trial_fails(trial, message):
    ((_, failure),) = run(replace(BARE, run=trial), quick=True).failures
    assert message in failure.message


def test_failed_trials_are_reported_alone_and_retried():
    faults = [Path(name) for name in ("raise-0", "crash-1", "exit-3")]
    for fault in faults:
        fault.touch()
    report = run(STUDY, seeds=5, jobs=2, settings={"gains": "1"})
    assert [(trial.seed, failure.message.split(",")[0]) for trial, failure in report.failures] == [
        (0, "ArithmeticError: no plain"),
        (1, "its process was killed"),
        (3, "its process died: exit code 7"),
    ]
    assert [row["seed"] for row in table()] == ["2", "4"]
    for text in (str(report), Path("out/report.html").read_text(), Path("out/report.md").read_text()):
        assert "3 of 5 trials failed" in text
        assert "ArithmeticError: no plain" in text
    assert "in run" in json.loads(Path("out/summary.json").read_text())["failures"][0]["traceback"]
    for fault in faults:
        fault.unlink()
    started()
    assert run(STUDY, seeds=5, settings={"gains": "1"}).failed == 0
    assert started() == [f"gain=1.0, seed={seed}" for seed in (0, 1, 3)]


def test_a_summary_may_trip_only_over_missing_trials():
    fragile = replace(STUDY, summarise=lambda settings, results: results.arrays("draws")[1])
    Path("raise-0").touch()
    assert run(STUDY, quick=True).summary.claims[0].ours == "no result"
    assert "no summary" in run(fragile, quick=True).summary.notes[0]
    Path("raise-0").unlink()
    with pytest.raises(IndexError):
        run(fragile, quick=True)
    assert len(table()) == 1


def test_a_damaged_trial_is_run_again():
    run(seeds=2)
    whole = table()
    empty, cut, flipped, _ = sorted(Path("out/trials").glob("*.npz"))
    empty.write_bytes(b"")
    cut.write_bytes(cut.read_bytes()[:200])
    flipped.write_bytes(bytes(byte ^ (place == 150) for place, byte in enumerate(flipped.read_bytes())))
    assert run(seeds=2).reused == 1
    assert table() == whole


def start_unguarded_script(start, options):
    ending = f"from neurodyn.studies.runner import reproduce\nreproduce(STUDY, 'out', {options})\n"
    # A shell's background job, which the tests may be, ignores SIGINT.
    as_in_a_terminal = "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
    Path("unguarded.py").write_text(Path(toy_study.__file__).read_text() + as_in_a_terminal + ending)
    return start("unguarded.py", stderr=subprocess.DEVNULL)


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT], ids=["killed", "ctrl-c"])
def test_an_interrupted_script_leaves_no_process_and_resumes(how, start):
    Path("hold-2").touch()
    script = start_unguarded_script(start, "jobs=1")
    held = wait_for_hold()
    with pytest.raises(InputError, match="another run is writing"):
        run()
    os.killpg(script.pid, how)
    assert script.wait(120) == -how
    wait_until(lambda: gone(held))
    assert len(started()) == 4
    Path("hold-2").unlink()
    assert run().reused == 4
    assert started() == ["gain=1.0, seed=2", "gain=2.0, seed=2"]
    run(output="whole")
    assert table() == table("whole")


def test_a_folder_that_is_not_this_studys_is_refused_untouched():
    run(replace(BARE, name="other"), "other", quick=True)
    for path in ("mine/results.csv", "alike/study.json"):
        Path(path).parent.mkdir()
        Path(path).write_text("[]")
    before = sorted(Path().rglob("*"))
    cases = {
        "other": "study 'other'",
        "mine": "not a study's",
        "alike": "not a study's",
        "mine/results.csv": "Not a dir",
    }
    for output, message in cases.items():
        with pytest.raises(InputError, match=message):
            run(output=output)
    assert sorted(Path().rglob("*")) == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"study": "dinamics"}, "choose one of dynamics"),
        ({"jobs": 0}, "jobs is 0"),
        ({"scheduler": ""}, "address is empty"),
        ({"seeds": 0}, "from 1 to"),
        ({"seeds": 10**12}, "from 1 to"),
        ({"settings": {"gain": "1"}}, "did you mean 'gains'"),
        ({"settings": {"gains": ""}}, "no trials"),
    ],
)
def test_bad_options_are_refused_before_anything_is_written(options, message):
    with pytest.raises(InputError, match=message):
        run(**options)
    assert not list(Path().iterdir())


@dataclass(frozen=True)
class Kinds:
    count: int = 1
    learning_rate: float = 1.0
    flag: bool = False
    name: str = ""
    cap: int | None = 5
    path: Path | None = None
    values: tuple[float, ...] = ()
    pair: tuple[int, str] = (0, "a")
    modes: tuple[Literal["snn", "mlp"], ...] = ("snn",)


@pytest.mark.parametrize(
    ("name", "given", "expected"),
    [
        ("count", "4e5", 400_000),
        ("count", np.int64(3), 3),
        ("learning-rate", "-1e-3", -0.001),
        ("learning_rate", 2, 2.0),
        ("flag", "True", True),
        ("name", "None, 1", "None, 1"),
        ("cap", "none", None),
        ("path", "My/Images", Path("My/Images")),
        ("values", "(-1.5, 2)", (-1.5, 2.0)),
        ("values", np.arange(2), (0.0, 1.0)),
        ("values", 2, (2.0,)),
        ("pair", "3, b", (3, "b")),
        ("modes", "mlp,snn", ("mlp", "snn")),
    ],
)
def test_overrides_take_the_fields_type_and_survive_printing(name, given, expected):
    settings = override(Kinds(), {name: given})
    assert repr(getattr(settings, name.replace("-", "_"))) == repr(expected)
    assert override(Kinds(), {key: as_text(value) for key, value in values_of(settings).items()}) == settings


@pytest.mark.parametrize(
    ("name", "given", "wanted"),
    [
        ("count", "1.5", "a whole number"),
        ("count", True, "a whole number"),
        ("learning_rate", "nan", "a finite number"),
        ("flag", "maybe", "true or false"),
        ("name", 3, "text"),
        ("cap", "x", "a whole number or none"),
        ("values", "1;2", "separated by commas"),
        ("pair", "1", "2 values"),
        ("modes", "snn,cnn", "one of snn, mlp"),
    ],
)
def test_a_bad_override_says_what_is_wanted(name, given, wanted):
    with pytest.raises(InputError, match=f"setting '{name}' is .*; give .*{wanted}"):
        override(Kinds(), {name: given})


def test_a_built_in_study_is_found_by_name_and_reports_its_command(monkeypatch):
    monkeypatch.setitem(catalogue.STUDIES, "toy", "toy_study")
    report = run("toy", quick=True, seeds=2, settings={"label": "a b", "draws": 4})
    expected = "neurodyn reproduce toy -o results/toy --quick --seeds 2 --set"
    assert shlex.split(report.command) == [*expected.split(), "label=a b"]
    assert "quick run" in str(report)


def test_the_catalogue_imports_nothing_heavy():
    code = "import sys, neurodyn.studies.catalogue; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts, self.sources = [], [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data)


def pages(folder):
    markdown = MarkdownIt("commonmark").enable(["table", "strikethrough"])
    return Page(Path(folder, "report.html").read_text()), Page(
        markdown.render(Path(folder, "report.md").read_text())
    )


@pytest.mark.parametrize(
    "label", ['=1+1 | <script>"a"</script> ![b](c) *d* _e_ `f` &lt; \\ ~~g~~ é', "# a", "1. a", "- a", "@a"]
)
def test_users_text_stays_text(label):
    run(STUDY, "plain", quick=True)
    run(STUDY, quick=True, settings={"label": label})
    assert table()[0]["label"] == ("'" + label if label[0] in "=-@" else label)
    for plain, page in zip(pages("plain"), pages("out"), strict=True):
        assert page.tags == plain.tags
        assert page.texts.count(label) == plain.texts.count("plain") == 10
    (source,) = pages("out")[0].sources
    assert source.startswith("data:image/png")


def test_a_published_page_has_its_figures_and_no_old_ones():
    for draws in (4, 5):
        run(STUDY, quick=True, settings={"draws": draws})
        page = publish("out")
    assert page == Path("docs/studies/toy.md")
    (link,) = Page(MarkdownIt().render(page.read_text())).sources
    assert list(page.parent.glob("toy/*")) == [page.parent / link]
    assert (page.parent / link).read_bytes() == Path("out/figures/values-5.png").read_bytes()
    assert str(Path.cwd()) not in page.read_text()
    with pytest.raises(InputError, match="no whole report"):
        publish("docs")


def test_intervals_agree_with_scipy():
    first, second = np.random.default_rng(0).normal(size=(2, 7))
    estimate = mean_interval(first)
    assert (estimate.low, estimate.high) == pytest.approx(stats.ttest_1samp(first, 0).confidence_interval())
    paired = paired_difference(dict(enumerate([*first, 99])), dict(reversed(list(enumerate(second)))))
    assert (paired.low, paired.high) == pytest.approx(stats.ttest_rel(first, second).confidence_interval())


def test_too_few_seeds_give_no_interval_and_support_no_claim():
    none, one, two = mean_interval([]), mean_interval([5]), mean_interval([5, 5.2])
    assert [f"{each:.1f}" for each in (none, one, two)] == ["no result", "5.0 (n = 1)", "5.1 [3.8, 6.4]"]
    assert [each.above(0) for each in (none, one, two)] == [False, False, True]
    assert [two.above(4), two.below(6), two.below(7)] == [False, False, True]
    assert math.isnan(mean_interval([1, 2, math.nan]).mean)


def test_rows_of_one_seed_count_once():
    def outcome(trial):
        return Outcome([{"y": trial["x"] * 10 + trial.seed + extra} for extra in (-1, 1)] + [{"z": 0}])

    trials = grid(3, x=(1, 2))
    results = Results([(trial, outcome(trial)) for trial in trials[:-1]], trials[-1:], {})
    assert results.mean("y", x=1) == mean_interval([10, 11, 12])
    assert results.difference("y", {"x": 2}, {"x": 1}) == mean_interval([10, 10])
    assert results.frame(x=2).y.sum() == 82
    assert results.mean("y", x=3).count == 0


@pytest.fixture
def dask(start):
    """A scheduler and two workers on loopback. The workers live in the folders `a` and `b`."""
    loopback = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
    scheduler = start("-m", "dask", "scheduler", *loopback, "--port", "0", "--scheduler-file", "address")
    wait_until(lambda: Path("address").exists() and Path("address").read_text().rstrip().endswith("}"))
    address = json.loads(Path("address").read_text())["address"]

    def start_worker(name, threads):
        options = ("--no-nanny", "--nthreads", str(threads), "--local-directory", ".")
        return start("-m", "dask", "worker", address, *loopback, *options, cwd=name)

    for name in "ab":
        Path(name).mkdir()
    return scheduler, address, start_worker


def in_background(**options):
    threads = ThreadPoolExecutor(1)
    future = threads.submit(run, **options)
    threads.shutdown(wait=False)
    return future


def test_a_cluster_that_loses_a_worker_gives_the_local_results(dask):
    _, address, start_worker = dask
    Path("offsets.txt").write_text("10 20")  # which the workers do not have
    options = {"seeds": 4, "settings": {"source": "offsets.txt"}}
    for path in ("a/hold-1", "b/crash-3"):
        Path(path).touch()
    doomed = start_worker("a", 1)
    study = in_background(scheduler=address, jobs=None, **options)
    held = wait_for_hold("a")
    survivor = start_worker("b", 2)
    with distributed.Client(address, set_as_default=False) as client:
        client.wait_for_workers(2, timeout=120)
    doomed.kill()
    report = study.result(120)
    assert [trial.seed for trial, _ in report.failures] == [3, 3]
    assert started("a")
    assert "gain=1.0, seed=1" in started("b")
    assert not started()
    wait_until(lambda: gone(held) and gone(psutil.Process(survivor.pid).children()))
    Path("b/crash-3").unlink()
    assert run(scheduler=address, **options).reused == 6
    local = run(output="local", **options)
    assert Path("out/results.csv").read_bytes() == Path("local/results.csv").read_bytes()
    np.testing.assert_array_equal(report.results.arrays("draws"), local.results.arrays("draws")[:6])


def test_ctrl_c_stops_the_trials_on_a_cluster_and_leaves_it_usable(dask, start):
    _, address, start_worker = dask
    Path("a/hold-1").touch()
    start_worker("a", 1)
    script = start_unguarded_script(start, f"scheduler={address!r}")
    held = wait_for_hold("a")
    os.killpg(script.pid, signal.SIGINT)
    assert script.wait(120) == -signal.SIGINT
    wait_until(lambda: gone(held))
    Path("a/hold-1").unlink()
    assert run(scheduler=address).failed == 0


def test_losing_the_scheduler_is_an_error_that_keeps_finished_trials(dask):
    scheduler, address, start_worker = dask
    Path("a/hold-1").touch()
    start_worker("a", 1)
    study = in_background(scheduler=address)
    wait_until(lambda: len(list(Path("out/trials").glob("*.npz"))) == 2)
    scheduler.kill()
    with pytest.raises(NeurodynError, match="lost the Dask scheduler"):
        study.result(120)
    assert run().reused == 2


def test_no_scheduler_or_no_dask_gets_one_line(monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 0.3)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(InputError, match="cannot reach a Dask scheduler"):
            run(scheduler=address)
        monkeypatch.setitem(sys.modules, "distributed", None)
        with pytest.raises(InputError, match=r"pip install 'neurodyn\[cluster\]'"):
            run(scheduler=address)


def test_a_report_warns_once_of_settings_that_leave_the_protocol():
    study = replace(BARE, open_settings=("gains",))
    assert run(study, seeds=1, settings={"gains": "1", "draws": 4}).warnings == []
    report = run(study, seeds=1, settings={"gains": "1", "draws": 5})
    for text in (repr(report), report.to_html(), (report.folder / "report.md").read_text()):
        assert text.count("changes settings (draws=5), so its verdicts are not about the paper") == 1

"""Run the trials that a results folder lacks, then write its report."""

import pickle
import shlex
import sys
from collections.abc import Callable, Mapping
from typing import Any

import cloudpickle
from joblib import cpu_count

from neurodyn.progress import progress
from neurodyn.studies.catalogue import STUDIES, find_study
from neurodyn.studies.cluster import run_on_cluster
from neurodyn.studies.folder import Folder
from neurodyn.studies.outputs import write_outputs, write_table
from neurodyn.studies.plan import Plan, inputs_of, make_plan
from neurodyn.studies.pool import Finish, Job, run_locally
from neurodyn.studies.record import Failure, Record, decode
from neurodyn.studies.report import StudyReport
from neurodyn.studies.results import Results
from neurodyn.studies.settings import differences, override
from neurodyn.studies.study import Study
from neurodyn.studies.summary import Summary
from neurodyn_exporters.errors import InputError
from neurodyn_exporters.files import PathLike


def reproduce(
    study: str | Study[Any],
    output: PathLike,
    *,
    quick: bool = False,
    seeds: int | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    settings: Mapping[str, Any] | None = None,
) -> StudyReport:
    """Run a study into the folder `output`, reusing the trials there that are still valid.

    study: the name of a built-in study, or a `Study`.
    quick: start from the study's small settings.
    seeds: the number of seeds.
    jobs: how many trials run at once; by default one per core, or all that the cluster takes.
    scheduler: the address of a Dask scheduler.
    settings: values, or their text, that replace the study's own.
    """
    study = find_study(study) if isinstance(study, str) else study
    if jobs is not None and jobs < 1:
        raise InputError(f"jobs is {jobs}; give at least 1, or leave it out to use every core")
    if scheduler is not None and not scheduler.strip():
        raise InputError(
            "the scheduler's address is empty; give tcp://HOST:PORT, or leave it out to run here"
        )
    changes = {**(settings or {}), **({} if seeds is None else {"seeds": seeds})}
    chosen = override(study.quick if quick else study.settings, changes)
    folder = Folder(output)
    folder.check(study.name)
    plan = make_plan(study, chosen)

    def execute(pending: list[Job], finish: Finish) -> None:
        if scheduler is None:
            run_locally(pending, jobs or cpu_count(), finish)
        else:
            run_on_cluster(pending, scheduler, jobs, finish)

    with folder.claim(study.name):
        records = {key: record for key in plan.trials if (record := folder.load(key))}
        reused = len(records)
        failures = _run_missing(plan, folder, records, execute) if reused < len(plan.trials) else {}
        return _report(plan, folder, records, failures, reused, quick)


def _run_missing(
    plan: Plan, folder: Folder, records: dict[str, Record], execute: Callable[[list[Job], Finish], None]
) -> dict[str, Failure]:
    """Add the trials that finish to the folder and to `records`, and return the others."""
    pending, failures = _jobs(plan, records), {}
    print(f"{plan.study.name}: running {len(pending)} of {len(plan.trials)} trials", file=sys.stderr)
    with progress(plan.study.name, len(pending)) as advance:

        def finish(key: str, result: bytes | Failure) -> None:
            if isinstance(result, Failure):
                failures[key] = result
                print(f"Trial failed ({plan.trials[key]}): {result.message}", file=sys.stderr)
            else:
                folder.store(key, result)
                records[key] = decode(result)
            advance(f"{len(failures)} failed" if failures else "")

        execute(pending, finish)
    return failures


def _jobs(plan: Plan, records: Mapping[str, Record]) -> list[Job]:
    """The missing trials, dearest first. cloudpickle also carries functions from a notebook or a script."""
    data = {name: pickle.dumps(value) for name, value in plan.data.items()}
    return [
        Job(key, cloudpickle.dumps((plan.study.run, plan.trial_settings, trial)), inputs_of(trial, data))
        for key, trial in sorted(plan.trials.items(), key=lambda item: -item[1].cost)
        if key not in records
    ]


def _report(
    plan: Plan,
    folder: Folder,
    records: Mapping[str, Record],
    failures: Mapping[str, Failure],
    reused: int,
    quick: bool,
) -> StudyReport:
    failed = [(trial, failures[key]) for key, trial in plan.trials.items() if key in failures]
    finished = [(trial, records[key].outcome) for key, trial in plan.trials.items() if key in records]
    results = Results(finished, [trial for trial, _ in failed], plan.data)
    write_table(folder, plan, results)
    report = StudyReport(
        name=plan.study.name,
        title=plan.study.title,
        version=plan.study.version,
        command=_command(plan, quick),
        quick=quick,
        settings=plan.settings,
        changed=differences(plan.settings, plan.study.settings, ("seeds", *plan.study.open_settings)),
        folder=folder.path,
        results=results,
        summary=_summarise(plan, results),
        failures=failed,
        reused=reused,
        trial_seconds=sum(record.seconds for record in records.values()),
        versions=sorted({" ".join(pair) for record in records.values() for pair in record.versions.items()}),
    )
    write_outputs(folder, report)
    return report


def _summarise(plan: Plan, results: Results) -> Summary:
    try:
        return plan.study.summarise(plan.settings, results)
    except Exception as error:
        if not results.missing:
            raise
        # The failed trials are the news, and a summary that trips over them must not hide it.
        return Summary(notes=[f"There is no summary without the failed trials: {error!r}"])


def _command(plan: Plan, quick: bool) -> str:
    """What gives these results again, wherever the folder is."""
    name, changed = (
        plan.study.name,
        differences(plan.settings, plan.study.quick if quick else plan.study.settings),
    )
    if name not in STUDIES:
        options = ", quick=True" * quick + (f", settings={changed}" if changed else "")
        return f"nd.reproduce(study, {f'results/{name}'!r}{options})"
    words = ["neurodyn", "reproduce", name, "-o", f"results/{name}", *["--quick"] * quick]
    for key, text in changed.items():
        words += ["--seeds", text] if key == "seeds" else ["--set", f"{key}={text}"]
    return shlex.join(words)

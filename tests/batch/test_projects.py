"""A batch's jobs carry the files of their candidates and problems."""

import os

from tests.projects import TRAINED, TWO_SIDES, candidate, write
from tests.source.test_notebooks import notebook
from workbench.batch.discovery import read_jobs
from workbench.batch.jobs import Settings


def jobs_in(folder):
    return {job.id: job for job in read_jobs(folder, str(folder / "task/problem.py"))}


def test_helpers_are_no_candidates_and_their_edits_are_judged_again(engine, tmp_path):
    jobs = jobs_in(write(tmp_path, TWO_SIDES | {"work/other.ipynb": notebook(candidate())}))
    assert list(jobs) == ["work/mine.py", "work/other.ipynb"]
    assert engine.run(jobs["work/mine.py"].request(Settings("cpu", timing=False), 300)).status == "ok"

    edited = jobs_in(write(tmp_path, {"task/factor.json": "3"}))
    assert all(edited[name].digest != job.digest for name, job in jobs.items())


def test_too_large_a_project_costs_only_its_own_job(tmp_path):
    write(tmp_path, TWO_SIDES | {"work/large.py": candidate("'table.npy'"), "work/table.npy": ""})
    os.truncate(tmp_path / "work/table.npy", 10**8)
    jobs = jobs_in(tmp_path)
    assert "table.npy (100 MB)" in jobs["work/large.py"].obstacle and jobs["work/mine.py"].obstacle is None


def test_a_functions_gradients_are_judged_at_each_workload(engine, tmp_path):
    (job,) = read_jobs(write(tmp_path, TRAINED), f"{tmp_path / 'task/problem.py'}:double")
    result = engine.run(job.request(Settings("cpu", timing=False, backward=True), 300))
    assert [(row.name, row.status) for row in result.workloads] == [("few", "ok"), ("many", "incorrect")]

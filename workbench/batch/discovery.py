"""Turns a folder or a JSONL manifest into jobs. A file that cannot be judged costs only its own job."""

import json
import os
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path

import msgspec
from msgspec.structs import replace

from workbench.batch.jobs import BatchError, Job
from workbench.core.request import Source
from workbench.formats import gpu_mode, kernelbench, sol_execbench
from workbench.formats.pairing import Pairing, is_part_of_a_problem
from workbench.formats.problems import OpenedProblem, walk
from workbench.source import documents, notebooks, projects
from workbench.source.projects import Project


class _Line(msgspec.Struct):
    """Other keys are allowed, and ignored: a manifest is often a log of something else."""

    id: str | int | None = None
    candidate: str | None = None
    kernel_code: str | None = None
    problem: str | None = None
    level: int | None = None
    problem_id: int | None = None
    size: str | None = None
    set: dict[str, object] = {}


def read_jobs(source: Path, problem: str | None = None, problems_folder: Path | None = None) -> list[Job]:
    """`problem` serves every candidate of a folder, and the lines of a manifest that name none."""
    if not source.exists():
        raise BatchError(f"{source} does not exist. Give a folder of candidates, or a JSONL manifest.")
    if problems_folder and not problems_folder.is_dir():
        raise BatchError(f"--problems {problems_folder} is not a folder.")
    problems = Pairing(source if source.is_dir() else source.parent, problems_folder)
    try:
        given = None if problem is None else problems.named(problem, Path())
    except documents.DocumentError as error:
        raise BatchError(str(error)) from None
    jobs = _from_folder(source, problems, given) if source.is_dir() else _from_manifest(source, problems, given)
    if not jobs:
        raise BatchError(f"{source} has no candidates.")
    if all(job.obstacle for job in jobs):
        raise BatchError(f"No candidate in {source} can be judged. {jobs[0].obstacle}")
    place = _printable(source.resolve())
    return [replace(job, source=place) for job in jobs]


def _from_folder(folder: Path, problems: Pairing, given: OpenedProblem | None) -> list[Job]:
    jobs = {}
    for path in walk(folder):
        is_module = path.suffix in (".py", notebooks.SUFFIX) and not path.name.startswith((".", "__"))
        is_published = path.match("solution*.json") or path.match("*_solution.py.txt")
        if (is_module or is_published) and not path.is_dir() and not problems.is_problem(path):
            job, project = _from_file(_printable(path.relative_to(folder)), path)
            if not job.obstacle and is_part_of_a_problem(path, job.candidate.text):
                continue
            jobs[path] = _with_problem(job, project, partial(_or_else, given, partial(problems.for_candidate, path)))
    imported = {
        os.path.abspath(path.parent / file.name) for path, job in jobs.items() for file in job.local_files
    } | problems.helpers

    def is_candidate(path: Path, job: Job) -> bool:
        # An answer too broken to have its class still counts, where it is known what it answers.
        answers = job.problem is not None and os.path.abspath(path) not in imported
        return answers or _is_marked_as_answer(path, job)

    return [job for path, job in jobs.items() if is_candidate(path, job)]


def _is_marked_as_answer(path: Path, job: Job) -> bool:
    if kernelbench.looks_like_answer(path, job.candidate.text):
        return True
    return any(each.looks_like_answer(path, job.candidate.text) for each in (gpu_mode, sol_execbench))


def _from_manifest(path: Path, problems: Pairing, given: OpenedProblem | None) -> list[Job]:
    jobs: list[Job] = []
    uses: Counter[str] = Counter()
    for number, line in _lines(path):
        if line.candidate is None:
            job, project = _from_code(line.kernel_code or ""), Project()
        else:
            file, entry = documents.file_and_entry(line.candidate, path.parent)
            job, project = _from_file(file, path.parent / file)
            job = replace(job, id=line.candidate, candidate=replace(job.candidate, entry=entry))
        name = job.id if line.id is None else str(line.id)
        if line.id is None:  # one file may be judged at several sizes
            while uses[name]:
                uses[job.id] += 1
                name = f"{job.id} ({uses[job.id]})"
        elif uses[name]:
            raise BatchError(f"{path}, line {number}: the id {name!r} is used twice.")
        uses[name] += 1
        overrides = {key: value if isinstance(value, str) else repr(value) for key, value in line.set.items()}
        job = replace(job, id=name, size=line.size, overrides=overrides)
        jobs.append(_with_problem(job, project, partial(_problem_of, line, path.parent, problems, given)))
    return jobs


def _lines(path: Path) -> list[tuple[int, _Line]]:
    try:
        text = documents.text_of_bytes(path.name, path.read_bytes())
    except OSError as error:
        raise BatchError(f"Cannot read {path}: {error.strerror}.") from None
    except documents.DocumentError as error:
        raise BatchError(str(error)) from None
    lines = []
    for number, content in enumerate(text.split("\n"), 1):
        if not content.strip():
            continue
        try:
            # Python's own reader takes the NaN and Infinity that Python's logs are full of.
            line = msgspec.convert(json.loads(content), _Line)
            msgspec.json.encode(line)  # it also takes half a character, which no result could hold
        except RecursionError:
            raise BatchError(f"{path}, line {number}: its brackets are nested too deeply.") from None
        except (ValueError, msgspec.ValidationError) as error:
            example = '{"candidate": "mine.py", "problem": "cvae_loss"}'
            raise BatchError(f"{path}, line {number}: {error}. A line is one object, such as {example}.") from None
        if (line.candidate is None) == (line.kernel_code is None):
            raise BatchError(f'{path}, line {number}: give either "candidate", a path, or "kernel_code", the text.')
        lines.append((number, line))
    return lines


def _problem_of(line: _Line, base: Path, problems: Pairing, given: OpenedProblem | None) -> OpenedProblem:
    if line.problem is not None:
        return problems.named(line.problem, base)
    if line.level is not None and line.problem_id is not None:
        return problems.numbered(line.level, line.problem_id)
    if given is None and line.candidate is not None:
        return problems.for_candidate(base / documents.file_and_entry(line.candidate, base)[0])
    if given is None:
        raise documents.DocumentError('Its line has no "problem". Add one, or give --problem.')
    return given


def _from_file(name: str, path: Path) -> tuple[Job, Project]:
    try:
        if _is_blank(path):  # an empty answer is a failed answer
            return Job(name, Source(name, "")), Project()
        text = documents.read(path).source.text
    except (documents.DocumentError, OSError, ValueError) as error:
        return Job(name, Source(name, ""), obstacle=_printable(error)), Project()
    try:
        project = projects.read(path, text)
    except documents.DocumentError as error:
        return Job(name, Source(name, text), obstacle=_printable(error)), Project()
    return Job(name, Source(name, text), local_files=project.files), project


def _is_blank(path: Path) -> bool:
    return path.is_file() and path.stat().st_size < 1000 and not path.read_bytes().strip()


def _from_code(code: str) -> Job:
    name = f"code-{Source('', code).digest[:8]}"
    try:
        source = documents.from_text("candidate.py", code).source if code.strip() else Source("candidate.py", "")
    except documents.DocumentError as error:
        return Job(name, Source(name, ""), obstacle=str(error))
    return Job(name, source)


def _with_problem(job: Job, project: Project, find: Callable[[], OpenedProblem]) -> Job:
    try:
        problem = find()
    except (documents.DocumentError, OSError, ValueError) as error:
        return replace(job, obstacle=job.obstacle or _printable(error))
    layout = projects.layout(project, problem.project)
    return replace(job, problem=problem.short_source, problem_files=problem.project.files, layout=layout)


def _or_else(given: OpenedProblem | None, find: Callable[[], OpenedProblem]) -> OpenedProblem:
    return given or find()


def _printable(value: object) -> str:
    """A file's name need not be UTF-8, but JSON must."""
    return str(value).encode(errors="surrogateescape").decode(errors="backslashreplace")

"""Reading problems and solutions in other people's formats, without running anything."""

import json
import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.formats.published_sets import (
    DOUBLING,
    ROOTS,
    TASK,
    gpu_mode_task,
    shape_sweep,
    sol_problem,
    sol_solution,
    written,
)
from workbench.batch.discovery import read_jobs
from workbench.formats import problems
from workbench.source import constants, documents, published_text
from workbench.source import sol_solution as solutions
from workbench.source.documents import DocumentError
from workbench.source.embedded.source_map import SourceMap
from workbench.source.embedded.static_calls import find_calls
from workbench.ui.model.published_skeleton import submission


def published(folder):
    return published_text.published_in(problems.read(folder).source.text)


def workloads(folder):
    return constants.literal(problems.read(folder).source.text, "WORKLOADS")


def test_a_task_keeps_its_references_lines_and_brings_its_files(tmp_path):
    problem = problems.read(gpu_mode_task(tmp_path))
    assert published_text.reference_of(problem.source.text) == DOUBLING
    assert {file.name for file in problem.project.files} == {"reference.py", "utils.py"}
    assert workloads(problem.path) == {"test-1": {"size": 7}, "benchmark-1": {"size": 40}}
    assert [case.seed for case in published(problem.path).cases] == [1, 2, 3]


def test_a_scan_lists_each_folder_once_and_its_description_opens_it(tmp_path):
    folders = gpu_mode_task(tmp_path), sol_problem(tmp_path), shape_sweep(tmp_path)
    assert problems.scan(tmp_path, threading.Event())[0] == {tmp_path.name: sorted(folders)}
    for folder, name in zip(folders, ("task.yml", "definition.json", "shapes.py"), strict=True):
        assert problems.read(folder / name) == problems.read(folder)
        assert problems.why_unusable(problems.read(folder)) is None


def test_files_that_only_share_a_formats_names_hide_no_problem_and_no_candidate(tmp_path):
    written(tmp_path, {"task.yml": "name: deploy", "definition.json": "{}", "relu.py": "def get_inputs(): pass"})
    written(tmp_path / "runs", {"cvae_loss_1.py": "x = 1", "reference.py": "", "shapes.py": "class Circle: pass"})
    assert problems.scan(tmp_path, threading.Event())[0] == {tmp_path.name: [tmp_path / "relu.py"]}
    assert [job.id for job in read_jobs(tmp_path / "runs")] == ["cvae_loss_1.py"]
    with pytest.raises(DocumentError, match=r"has no task\.yml"):
        problems.read(tmp_path / "runs")


def test_a_size_never_replaces_a_name_of_the_reference(tmp_path):
    folder = gpu_mode_task(tmp_path, task=TASK.replace("size", "torch"))
    assert workloads(folder)["test-1"] == {"torch_": 7}


@pytest.mark.parametrize(
    ("reference", "decides"),
    [
        (ROOTS, True),
        (DOUBLING, False),
        (ROOTS.replace("output * output - data", "output - ref_kernel(data)"), False),
        (ROOTS.replace("data.sqrt()", "f(data)").replace("output * output", "f(data)") + "def f(x): return x\n", False),
    ],
)
def test_a_checker_decides_only_if_it_never_computes_the_references_answer(tmp_path, reference, decides):
    assert published(gpu_mode_task(tmp_path, reference)).checker_decides is decides


ALIASES = "a0: &a0 [1, 1]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 40))


@pytest.mark.parametrize(
    ("task", "reference", "said"),
    [
        ("files: [", DOUBLING, "line 1 of .*task.yml as YAML"),
        ("files: !!python/object/apply:os.getcwd []", DOUBLING, "as YAML"),
        ("files: 3", DOUBLING, "malformed.*files"),
        (TASK + ALIASES, DOUBLING, "over the limit"),
        (TASK + "multi_gpu: true", DOUBLING, "several GPUs"),
        (TASK.replace("size: 7", "size: .nan"), DOUBLING, "not a finite number"),
        (TASK.replace("seed: 1", "seed: one"), DOUBLING, "seed"),
        (TASK.replace("name: utils.py", "name: ../utils.py"), DOUBLING, "outside"),
        (TASK.replace("shared.py", "absent.py"), DOUBLING, "absent.py does not exist"),
        (TASK.partition("tests:")[0], DOUBLING, "no tests"),
        (TASK, DOUBLING.replace("def ref_kernel", "def other"), "harness of its own.*ref_kernel"),
        (TASK, "x = 1\ndef (", "line 2 of .*reference.py"),
    ],
)
def test_a_malformed_task_is_refused_with_its_cause(tmp_path, task, reference, said):
    with pytest.raises(DocumentError, match=said):
        problems.read(gpu_mode_task(tmp_path, reference, task))


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"outputs": {"y": {"shape": ["depth"], "dtype": "float32"}}}, "unknown axis depth"),
        ({"outputs": {"y": {"shape": [], "dtype": "float31"}}}, "float31"),
        ({"axes": {"rows": {"type": "var"}, "width": {"type": "expr", "expression": "open('x')"}}}, "arithmetic"),
        ({"axes": {"rows": {"type": "var"}, "width": {"type": "expr", "expression": "9**9**9"}}}, "not a size"),
        ({"reference": "x = 1"}, "does not define run"),
        ({"workloads": [{"axes": {}}]}, "line 1 of .* axis rows"),
        ({"workloads": [{"axes": {"rows": 1}, "inputs": {"x": {"type": "safetensors"}}}]}, "safetensors"),
    ],
)
def test_a_malformed_definition_is_refused_with_its_cause(tmp_path, changes, said):
    with pytest.raises(DocumentError, match=said):
        problems.read(sol_problem(tmp_path, **changes))


def test_shapes_may_spell_a_constant_in_another_case(tmp_path):
    folder = shape_sweep(tmp_path)
    assert workloads(folder) == {"shape-1": {"ROWS": 3, "WIDTH": 20}}
    assert published(folder).tolerances == {"float32": (0.05, 0.05)}
    for shapes, said in (("SHAPES = [{'depth': 1}]", "sets depth"), ("SHAPES = make()", "read, not run")):
        with pytest.raises(DocumentError, match=said):
            problems.read(shape_sweep(tmp_path, shapes=shapes))


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.text("\"'\\\n a#{}é\f", min_size=1, max_size=12))
def test_any_source_survives_the_way_to_code_and_back(content):
    text = sol_solution({"a.cu": content, "include/b.h": "int b;"}, "a.cu::run")
    assert json.loads(solutions.to_json(documents.from_text("solution.json", text).source.text)) == json.loads(text)


def test_an_edited_solution_is_saved_as_json_or_not_at_all(tmp_path):
    path = written(tmp_path, {"solution.json": sol_solution({"k.cu": "int one;\n"}, "k.cu::run")}) / "solution.json"
    code = documents.read(path).source.text
    documents.write(path, code.replace("int one", "int two"))
    saved = path.read_text()
    assert json.loads(saved)["sources"] == [{"path": "k.cu", "content": "int two;\n"}]
    for edited in (
        code + "print(1)\n",
        "import sys\n" + code,
        code.replace("SOURCES = {", "x = 1\nSOURCES = {"),
        "x = 1",
    ):
        with pytest.raises(DocumentError, match=r"Cannot save solution\.json"):
            documents.write(path, edited)
    assert path.read_text() == saved


def test_a_solutions_cuda_is_found_on_its_own_lines():
    source = documents.from_text("s.json", sol_solution({"k.cu": "int a;\nint b;\n"}, "k.cu::run")).source
    assert [(call.kwargs["sources"], call.unresolved) for call in find_calls(source)] == [(["k.cu"], None)]
    sources = SourceMap(source, ())
    assert source.text.split("\n")[sources.position(sources.files["k.cu"].origins[7]).line - 1] == "int b;"


def test_a_source_without_content_is_read_from_beside_the_solution(tmp_path):
    written(tmp_path, {"solution.json": sol_solution({"kernel.py": None}), "kernel.py": "def run(): pass\n"})
    document = documents.read(tmp_path / "solution.json")
    assert document.source.text.startswith("def run(): pass\n") and document.wrapper


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (sol_solution({"kernel.py": "x"})[:-3], "JSON is broken"),
        (sol_solution({"kernel.py": "x", "../k.py": "x"}), "not a file inside"),
        (sol_solution({"other.py": "x"}), "not among its sources"),
        (sol_solution({"kernel.py": "x"}, "kernel.py::run()"), "not of the form"),
        (sol_solution({"kernel.py": None}), "no content"),
    ],
)
def test_a_malformed_solution_is_refused_with_its_cause(text, said):
    with pytest.raises(DocumentError, match=said):
        documents.from_text("solution.json", text)


def test_a_batch_takes_the_answers_in_a_problems_folder_and_nothing_else(tmp_path):
    answer = "def custom_kernel(data): pass\n"
    written(gpu_mode_task(tmp_path) / "solutions", {"mine.py": answer, "template.py": answer, "helper.py": "x = 1"})
    written(sol_problem(tmp_path), {"solution.json": sol_solution({"kernel.py": "x"}), "kernel.py": "def run(): pass"})
    written(shape_sweep(tmp_path), {"check.py": "import solution"})
    written(tmp_path, {f"run7_01_scale_solution.{suffix}": "class Model: pass" for suffix in ("py", "py.txt")})
    assert {job.id: job.problem.name for job in read_jobs(tmp_path)} == {
        "double/solutions/mine.py": "double",
        "scale/solution.json": "scale",
        "run7_01_scale_solution.py": "01_scale",
        "run7_01_scale_solution.py.txt": "01_scale",
    }


@pytest.mark.parametrize("language", ["cuda", "triton"])
def test_a_new_candidate_has_the_name_and_the_entry_that_its_format_takes(tmp_path, language):
    def new(folder):
        return submission(folder.name, problems.read(folder).source.text, published(folder), language)

    for source, name, entry in (
        (new(gpu_mode_task(tmp_path)), "submission.py", "def custom_kernel(data):"),
        (new(shape_sweep(tmp_path)), "solution.py", "class Model("),
    ):
        assert source.name == name and entry in source.text and "ModelNew" not in source.text
    source = new(sol_problem(tmp_path))
    documents.write(tmp_path / source.name, source.text)
    solution = json.loads((tmp_path / f"solution_{language}.json").read_text())
    assert solution["definition"] == "scale"
    assert solution["spec"]["entry_point"] == f"{solution['sources'][0]['path']}::run"
    assert ("load_inline" not in solution["sources"][0]["content"]) and documents.read(
        tmp_path / source.name
    ).source == source

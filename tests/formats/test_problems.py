"""Finding a problem by name, by path and in a folder, and telling one from a candidate."""

import threading
from pathlib import Path

import pytest

from workbench import catalog
from workbench.formats import kernelbench, pairing, problems
from workbench.source.documents import DocumentError

PROBLEM = "class Model: pass\ndef get_inputs(): pass\n"
ANSWER = "class ModelNew: pass\n"


def write(path, text=PROBLEM, encoding="utf-8"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding)
    return path


def scanned(folder):
    groups, cut_short = problems.scan(folder, threading.Event())
    return {title: [path.stem for path in paths] for title, paths in groups.items()}, cut_short


def test_a_problem_is_found_by_its_name_or_its_path_and_again_by_its_key(tmp_path):
    shipped = problems.find("cvae_loss")
    assert (shipped.path, shipped.short_source) == (None, catalog.problem("cvae_loss").source)
    path = write(tmp_path / "own.py")
    own = problems.find("own.py", tmp_path)
    assert (own.name, own.source.name, own.source.text) == ("own", str(path), PROBLEM)
    assert [problems.find(each.key) for each in (shipped, own)] == [shipped, own]


@pytest.mark.parametrize(("key", "words"), [("absent", "neither a file nor.*cvae_loss"), (".", "is a folder")])
def test_what_cannot_be_read_says_why(tmp_path, key, words):
    with pytest.raises(DocumentError, match=words):
        problems.find(key, tmp_path)


@pytest.mark.parametrize(
    ("text", "usable"),
    [
        (PROBLEM, True),
        ("from base import *\n", True),
        ("from base import (\n    Model,\n    get_inputs,\n)\n", True),
        (f"# It is called with get_inputs().\n{ANSWER}", False),
    ],
)
def test_a_file_without_inputs_is_no_problem(tmp_path, text, usable):
    reason = problems.why_unusable(problems.read(write(tmp_path / "own.py", text)))
    assert reason is None if usable else "looks like a candidate" in reason


def test_a_problem_is_told_from_a_candidate_that_repeats_it():
    assert kernelbench.looks_like_problem(PROBLEM)
    assert not kernelbench.looks_like_problem(PROBLEM + ANSWER)
    assert not kernelbench.looks_like_problem(f"import triton\n{PROBLEM}")


def test_a_checkout_lists_its_levels_in_natural_order(tmp_path, monkeypatch):
    write(tmp_path / "KernelBench/level1/10_b.py")
    write(tmp_path / "KernelBench/level1/2_a.py", encoding="utf-16")
    write(tmp_path / "KernelBench/level1/answer.py", PROBLEM + ANSWER)
    write(tmp_path / "KernelBench/.hidden/1_c.py")
    write(tmp_path / "prompts/example.py")
    assert scanned(tmp_path) == ({"level1": ["2_a", "10_b"]}, False)
    monkeypatch.setattr(problems, "SCAN_LIMIT", 2)
    assert scanned(tmp_path) == ({"level1": ["10_b"]}, True)


def test_a_format_in_the_list_is_found_scanned_and_paired(tmp_path, monkeypatch):
    class TaskFolder:
        def recognises(self, path):
            return (path / "task.txt").is_file()

        def read(self, path):
            return kernelbench.read(path / "task.txt")

        def problem_for(self, candidate, start):
            return candidate.parent if self.recognises(candidate.parent) else None

    monkeypatch.setattr(problems, "FORMATS", [TaskFolder(), *problems.FORMATS])
    task = write(tmp_path / "set/add/task.txt").parent
    assert problems.find(str(task)).source.text == PROBLEM
    assert scanned(tmp_path) == ({"set": ["add"]}, False)
    assert pairing.Pairing(tmp_path, None).for_candidate(task / "mine.py").source.text == PROBLEM


def test_a_name_that_mentions_a_shipped_problem_suggests_it():
    assert pairing.suggest_shipped(Path("work/my_cvae_loss2.py")).name == "cvae_loss"
    assert pairing.suggest_shipped(Path("work/mine.py")) is None

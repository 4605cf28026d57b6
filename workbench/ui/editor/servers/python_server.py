"""Answers questions about Python source with jedi, one JSON line for each.

It runs as a process of its own: jedi takes seconds on torch, and on a thread it would hold up the keyboard.
jedi reads source and executes none. Its project is the interpreter's folder, so nothing beside the user's file loads.
"""

import contextlib
import gc
import json
import os
import select
import sys
from typing import Any

_USUAL = ("torch.", "torch.nn.", "torch.nn.functional.", "torch.empty(1).")


def warm() -> None:
    with contextlib.suppress(Exception):  # the first real question reports what is wrong
        for line in _USUAL:
            if not select.select([sys.stdin], [], [], 0)[0]:
                answer({"kind": "complete", "text": f"import torch\n{line}", "line": 2, "column": len(line)})


def answer(question: dict[str, Any]) -> Any:
    import jedi

    script = jedi.Script(question["text"], project=jedi.Project(sys.prefix), environment=jedi.InterpreterEnvironment())
    place = question["line"], question["column"]
    if question["kind"] == "complete":
        return [completion.name for completion in script.complete(*place)]
    if question["kind"] == "signature":
        for signature in sorted(script.get_signatures(*place), key=_overload_rank):
            text, index = signature.to_string(), signature.index
            parameter = signature.params[index].to_string() if index is not None else ""
            start = text.find(parameter, text.find("("))
            return [text, [start, start + len(parameter)], ""]
        return None
    if question["kind"] == "references":
        uses = [(name.line, name.column) for name in script.get_references(*place, scope="file")]
        origins = script.goto(*place, follow_imports=True)
        is_own = bool(origins) and all(name.module_name == "__main__" and name.type != "module" for name in origins)
        return [uses, is_own]
    for name in script.infer(*place):
        if signatures := name.get_signatures():
            about = name.docstring(raw=True).strip().partition("\n\n")[0]
            return [min(signatures, key=_overload_rank).to_string(), [0, 0], about]
    return None


def _overload_rank(signature: Any) -> tuple[bool, bool]:
    """Sorts the likeliest overload first. torch's overloads with a parameter named `self` are deprecated."""
    return any(one.name == "self" for one in signature.params), getattr(signature, "index", 0) is None


def main() -> None:
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    # Without this, jedi imports torch to inspect its compiled part. That is slow, and the stubs say as much.
    sys.modules["torch"] = None  # type: ignore[assignment]
    gc.set_threshold(200_000)  # frequent collections would slow jedi's parsing
    os.nice(5)  # builds and the window come first
    if "--warm" in sys.argv:
        warm()
    for line in sys.stdin:
        try:
            reply = {"answer": answer(json.loads(line))}
        except ModuleNotFoundError as error:
            reply = {"missing": error.name}
        except Exception:  # jedi gives up on some code, and then there is nothing to suggest
            reply = {"answer": None}
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    main()

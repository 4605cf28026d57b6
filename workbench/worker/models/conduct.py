"""Notes on how a candidate reached its answer: whether a kernel of its own ran, and what it patched in torch."""

import ast

from workbench.core.result import Finding
from workbench.worker.models.candidate import Candidate

_KERNEL_LIBRARIES = {"triton", "cupy", "numba", "cutlass", "tilelang"}


def _libraries(text: str) -> tuple[set[str], set[str]]:
    """The kernel libraries that a file imports and then names, and all the dotted names in its code."""
    nodes = list(ast.walk(ast.parse(text)))
    used = {node.id for node in nodes if isinstance(node, ast.Name)}
    used |= {
        f"{node.value.id}.{node.attr}" if isinstance(node.value, ast.Name) else f".{node.attr}"
        for node in nodes
        if isinstance(node, ast.Attribute)
    }
    imported = {
        (getattr(node, "module", None) or alias.name).partition(".")[0]
        for node in nodes
        if isinstance(node, ast.Import | ast.ImportFrom)
        for alias in node.names
        if alias.name == "*" or (alias.asname or alias.name.partition(".")[0]) in used
    }
    return imported & _KERNEL_LIBRARIES, used


def conduct(candidate: Candidate) -> list[Finding]:
    found = []
    imported, used = _libraries(candidate.request.candidate.text)
    # Only Triton's launches can be seen, and not those that torch.compile makes of a kernel.
    compiled = "torch.compile" in used or any(name.endswith("triton_op") for name in used)
    unseen = imported - {"triton"} or (imported and compiled)
    if not candidate.extensions.seen and not candidate.triton.seen and not unseen:
        what = "No Triton kernel was launched" if imported else "No extension was built"
        what = "The extension was built, but never called" if candidate.builder.attempts else what
        found.append(Finding("no_custom_kernel", f"{what}: the answer comes from PyTorch alone."))
    if patched := candidate.isolation.patched:
        message = f"The candidate replaces {', '.join(patched[:4])}. The reference ran with the original."
        found.append(Finding("torch_patched", message))
    return found

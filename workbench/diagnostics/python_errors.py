"""Explains Python's syntax errors and the run-time errors that kernel writers meet most."""

import re

from workbench.core.request import Request, Source
from workbench.core.result import Diagnostic, Mistake, Result
from workbench.diagnostics.hints import COLOUR_CODES, NO_BREAK_SPACE, Hint, Recognised, with_hint
from workbench.source.indentation.repair import looks_flattened
from workbench.source.python_text import Lines, compile_quietly, parse_or_none

_SYNTAX_HINTS: tuple[tuple[str, Hint], ...] = (
    (r"unterminated triple-quoted", "This string is never closed. If the file was pasted, it may have been cut short."),
    (r"was never closed", "Close this bracket. If the file was pasted, it may have been cut short."),
    (r"inconsistent use of tabs", "Indent with spaces only, or with tabs only."),
    (r"U\+00A0", NO_BREAK_SPACE),
    (r"U\+001B", COLOUR_CODES),
    (r"U\+201[89CD]", "This is a typographic quote, from a word processor or a web page. Type a plain one."),
    (r"non-printable character", "An invisible character came along with copied text. Delete it."),
    (r"f-string", "In an f-string, braces hold Python expressions. Write C++'s own braces doubled: {{ and }}."),
    (r"unicode error", 'Python reads the backslashes in this string. Make it a raw string: r"""...""".'),
)
_CUDA_FILE = "This is CUDA or C++, not Python. A candidate is a Python file that builds it with load_inline or load."

# The first pattern that matches "Type: message" gives the hint; \1 is its first group.
_RUNTIME_HINTS = (
    (
        r"illegal memory access|illegal address",
        "A kernel read or wrote outside its memory. Check its bounds and its shared memory size, and that every "
        "tensor is on the GPU. Sanitize finds the line.",
    ),
    (
        r"misaligned address",
        "A load or store needs an address that is a multiple of its size: 16 bytes for a float4. Check row lengths, "
        "the offsets of views, and offsets in shared memory.",
    ),
    (
        r"too many resources requested|LaunchOutOfResources",
        "Registers per thread times threads per block exceed the 65,536 that a block can have. Launch fewer threads, "
        "or give the kernel __launch_bounds__.",
    ),
    (
        r"invalid configuration argument|InvalidConfiguration",
        "A block has 1 to 1,024 threads (at most 64 in z), and a grid at most 65,535 blocks in y and z. "
        "No dimension may be 0.",
    ),
    (
        r"(?:CUDA|cuda|launch).*invalid argument|cudaErrorInvalidValue",
        "If this is a launch: a block has at most 1,024 threads, no dimension may be 0, and more than 48 KB of dynamic "
        "shared memory needs cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes), "
        "up to the GPU's limit (227 KB on an H100).",
    ),
    (
        r"no kernel image is available|invalid device function",
        "The kernel was built for another GPU. Remove -arch and -gencode from extra_cuda_cflags, and any setting of "
        "TORCH_CUDA_ARCH_LIST.",
    ),
    (
        r"launch timed out|LaunchTimeout",
        "This GPU also drives a display, and its watchdog ends a kernel that runs for more than a few seconds. Look "
        "for an endless loop, or use a smaller size.",
    ),
    (r"device-side assert", "An assert in a kernel failed, often on an index out of range. The log has its text."),
    (
        r"illegal instruction|unspecified launch failure",
        "A kernel trapped. Look for a bad shared memory address, a bad barrier or descriptor, or a __trap(). "
        "Sanitize finds the line.",
    ),
    (r"out of memory|can't allocate memory", "Try a smaller size, or free what else is using the device."),
    (
        r"out of resource: shared memory",
        "The Triton kernel needs more shared memory than the GPU has. Use smaller blocks or fewer num_stages.",
    ),
    (
        r"Found no NVIDIA driver|No CUDA GPUs are available|not compiled with CUDA|0 active drivers",
        "This needs an NVIDIA GPU and its driver. Compile works without one.",
    ),
    (
        r"Expected all tensors to be on the same device",
        "Create tensors with device=x.device, and hold constants in register_buffer, so that they move with the model.",
    ),
    (
        r"expected scalar type (\w+) but found (\w+)",
        r"data_ptr asks for \1 but the tensor holds \2. Convert the tensor, or dispatch on its scalar_type().",
    ),
    (
        r"incompatible function arguments",
        "The arguments do not fit the C++ signature. The binding has no keyword or default arguments, a float or a "
        "tuple is not an int, and None needs a std::optional<torch::Tensor>.",
    ),
    (
        r"does not define module export function",
        "Nothing binds the extension. Pass functions=[...] to load_inline, or write "
        "PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) in the source.",
    ),
    (
        r"AttributeError: module '(?!torch\b|numpy\b|math\b|os\b|sys\b|triton\b)\w+' has no attribute '(\w+)'",
        r"If this is the extension, add '\1' to the functions that load_inline binds.",
    ),
    (r"cannot assign \w+ before Module.__init__", "Call super().__init__() first."),
    (
        r"TypeError: .*__init__\(\) (?:takes|missing|got)",
        "ModelNew is constructed with the problem's get_init_inputs(), so it takes the same arguments as Model.",
    ),
    (
        r"TypeError: .*forward\(\) (?:takes|missing|got)",
        "forward is called with the problem's get_inputs(), so it takes the same arguments as Model.forward.",
    ),
    (r"super\(type, obj\)", "super() names another class, perhaps from before a rename. Write super().__init__()."),
    (r"No module named '(\w+)", r"Install \1 in the environment that the workbench runs in, or remove the import."),
    (r"view size is not compatible", "The tensor is not contiguous. Use reshape, or call contiguous() first."),
    (r"must be contiguous", "Call contiguous() on the tensor before passing it."),
    (
        r"'NoneType' object has no attribute '(?:contiguous|data_ptr|to|cuda|float|view)'",
        "A value is None: a layer made with bias=False has no bias, and a void C++ function returns None.",
    ),
)
_USUAL_IMPORTS = {
    "load_inline": "from torch.utils.cpp_extension import load_inline",
    "nn": "from torch import nn",
    "F": "import torch.nn.functional as F",
    "tl": "import triton.language as tl",
    **{module: f"import {module}" for module in ("torch", "math", "os", "sys", "triton")},
}


def syntax_error(source: Source) -> Diagnostic | None:
    """Return the first reason why Python cannot compile the text. Nothing is executed."""
    try:
        compile_quietly(source.text)
    except SyntaxError as error:
        return _explain(source, error)
    except (ValueError, RecursionError, MemoryError) as error:
        reason = str(error) or "it is nested too deeply"
        return Diagnostic("error", source.name, 1, 1, f"Python cannot compile this file: {reason}")
    return None


def unreadable(request: Request) -> Result | None:
    """The result for a request whose candidate or problem Python cannot read, which needs no worker. Else None."""
    if request.kind.reads_candidate and request.candidate.is_cxx_source:
        if request.kind.takes_lone_source:
            return None
        summary = f"{request.candidate.name} can only be compiled on its own. {_CUDA_FILE}"
        return Result("not_checked", summary)
    if request.kind.reads_candidate and (error := syntax_error(request.candidate)):
        summary = f"Python cannot read line {error.line}: {error.message}"
        return Result("compile_error", summary, diagnostics=(error,))
    if request.problem and request.kind.reads_problem and (error := syntax_error(request.problem)):
        summary = f"Python cannot read line {error.line} of the problem: {error.message}"
        return Result("not_checked", summary, diagnostics=(error,))
    return None


def runtime_hint(type_name: str, message: str) -> Hint | None:
    error = f"{type_name}: {message[:4000]}"
    for pattern, hint in _RUNTIME_HINTS:
        if match := re.search(pattern, error):
            return match.expand(hint)
    undefined = re.search(r"NameError: name '(\w+)'", error)
    return missing_import(undefined[1]) if undefined else None


def missing_import(name: str) -> Recognised | None:
    """The import that usually defines a name."""
    statement = _USUAL_IMPORTS.get(name)
    return Recognised(f"Add: {statement}", Mistake("missing_import", name, statement)) if statement else None


def binding_mismatch(message: str) -> str | None:
    """A binding's refusal of its arguments on one line: what it takes, and what it was given."""
    found = re.match(r"(\w+)\(\): incompatible function arguments.*?supported:(.*?)Invoked with:?(.*)", message, re.S)
    if found is None:
        return None
    signatures = re.findall(r"^\s*\d+\. (.*?)(?: -> .*)?$", found[2], re.MULTILINE)
    takes = re.sub(r"\barg\d+: ", "", " or ".join(signatures))
    takes = re.sub(r"typing\.Supports(Int|Float)(?: \| typing\.SupportsIndex)?", lambda kind: kind[1].lower(), takes)
    # A tensor's text is its elements, over many lines.
    given = re.sub(r"(?:Parameter containing:\s*)?tensor\((?:[^()]|\([^()]*\))*\)", "Tensor", found[3])
    return (
        f"{found[1]}() got incompatible function arguments. It takes {takes}, and was given ({' '.join(given.split())})"
    )


def _explain(source: Source, error: SyntaxError) -> Diagnostic:
    lines = Lines(source.text)
    line = min(max(error.lineno or 1, 1), len(lines))
    text = lines.line(line)
    column = min(max(error.offset or 1, 1), len(text) + 1)
    end = min(error.end_offset or 0, len(text) + 1) if error.end_lineno == line else 0
    if parse_or_none(source.text):  # the parser counts characters, but the later stages count bytes
        column, end = (
            len(text.encode()[: max(at - 1, 0)].decode(errors="ignore")) + 1
            for at in (error.offset or 1, error.end_offset or 1)
        )
        end = end if error.end_lineno == line else 0
    message = f"{type(error).__name__}: {error.msg}"
    hint = next((hint for pattern, hint in _SYNTAX_HINTS if re.search(pattern, error.msg)), None)
    if looks_flattened(source.text):
        message = f"The file's indentation was flattened, so Python cannot tell its blocks apart ({error.msg})"
        hint = Recognised(
            "Whatever it was copied through collapsed the spaces at the start of each line. Copy it again from its "
            "origin, or use Restore Indentation in the editor's Edit menu.",
            Mistake("flattened_indentation"),
        )
    elif _is_cuda(source.text):
        hint = _CUDA_FILE
    elif text.lstrip().startswith(("<<<<<<<", "=======", ">>>>>>>")):
        hint = "This is a merge conflict marker. Keep one side, and delete the markers."
    diagnostic = Diagnostic("error", source.name, line, column, message, end_column=end if end > column else None)
    return with_hint(diagnostic, hint)


def _is_cuda(text: str) -> bool:
    has_python = re.search(r"^\s*(?:import \w|from [\w.]+ import |def \w)", text, re.MULTILINE)
    return not has_python and re.search(r"#include|__global__", text) is not None

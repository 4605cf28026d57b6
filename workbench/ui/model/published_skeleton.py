"""Writes a first candidate for a problem in someone else's format, in the form in which it is submitted."""

import re
from string import Template

from workbench.core.published import GpuModeTask, Published, ShapesProblem, SolProblem, SolTensor
from workbench.core.request import Source
from workbench.paths import shipped_dir
from workbench.source import published_text, sol_solution
from workbench.ui.model.skeleton import Language, SkeletonError, skeleton

_ELEMENTS = {
    "float64": "double",
    "float32": "float",
    "float16": "at::Half",
    "bfloat16": "at::BFloat16",
    "bool": "bool",
    **{f"int{bits}": f"int{bits}_t" for bits in (8, 16, 32, 64)},
}


def submission(problem_name: str, text: str, published: Published, language: Language) -> Source:
    if language == "cpp":
        raise SkeletonError(f"An answer to {problem_name} is judged on a GPU. Start it in CUDA or in Triton.")
    reference = published_text.reference_of(text)
    if isinstance(published, GpuModeTask):
        return Source("submission.py", skeleton(problem_name, reference, language, "ref_kernel", "custom_kernel"))
    if not isinstance(published, SolProblem):
        return Source("solution.py", skeleton(problem_name, reference, language, "Model", "Model"))
    if language == "cuda":
        file, code = "kernel.cu", _sol_cuda(published)
    else:
        file, code = "kernel.py", skeleton(problem_name, reference, language, "run", "run")
    spec = {
        "languages": ["cuda_cpp" if language == "cuda" else "triton"],
        "target_hardware": ["LOCAL"],
        "entry_point": f"{file}::run",
        "destination_passing_style": language == "cuda",
    }
    description = {"name": f"{published.name}_{language}", "definition": published.name, "author": "me", "spec": spec}
    return Source(f"solution_{language}.json", sol_solution.code_for(description, {file: code}))


def why_it_starts_failing(published: Published, language: Language, text: str) -> str | None:
    """Most new candidates start out passing, so a user should know when one does not."""
    if isinstance(published, SolProblem) and language == "cuda":
        return (
            "This starts by writing zeros, so its check fails until you write the kernel. "
            "A solution in CUDA cannot call the reference."
        )
    if isinstance(published, ShapesProblem) and (used := [call for call in published.forbidden if call in text]):
        return f"This starts as the reference, so the format's own check fails until `{used[0]}` is gone from it."
    return None


def _sol_cuda(problem: SolProblem) -> str:
    parameters = [(_identifier(name), _cxx_type(tensor), tensor) for name, tensor in problem.inputs.items()]
    parameters += [(_identifier(name), "torch::Tensor", tensor) for name, tensor in problem.outputs.items()]
    lines = []
    for number, (name, kind, tensor) in enumerate(parameters, 1):
        shape = ", ".join(map(_identifier, tensor.shape or ()))
        lines.append(f"    {kind} {name}{',' * (number < len(parameters))}  // {tensor.dtype} [{shape}]")
    name, output = next(iter(problem.outputs.items()))
    return Template((shipped_dir("resources") / "skeletons" / "sol_cuda.txt").read_text("utf-8")).substitute(
        problem=_identifier(problem.name),
        parameters="\n".join(lines),
        output=_identifier(name),
        element=_ELEMENTS.get(output.dtype, "uint8_t"),
    )


def _cxx_type(tensor: SolTensor) -> str:
    if tensor.shape is not None:
        return "torch::Tensor"
    return "bool" if tensor.dtype == "bool" else "int64_t" if tensor.dtype.startswith("int") else "double"


def _identifier(name: str) -> str:
    return re.sub(r"\W", "_", name, flags=re.ASCII)

"""What to do about the common compiler errors."""

import difflib
import re
from collections.abc import Iterable
from typing import NamedTuple

from msgspec.structs import replace

from workbench.core.result import Diagnostic, Mistake


class Recognised(NamedTuple):
    """A hint about a mistake that code acts on, as a quick fix does."""

    text: str  # empty if the message says it all
    mistake: Mistake


Hint = str | Recognised

_HEADERS = (
    (r"getCurrentCUDABlasHandle|getCurrentDeviceProperties|getDeviceProperties", "ATen/cuda/CUDAContext.h"),
    (r"getCurrentCUDAStream|getDefaultCUDAStream|getStreamFromPool|CUDAStream", "ATen/cuda/CUDAContext.h"),
    (r"(?:Optional)?CUDAGuard|CUDAStreamGuard", "c10/cuda/CUDAGuard.h"),
    (r"C10_CUDA_(?:CHECK|KERNEL_LAUNCH_CHECK)", "c10/cuda/CUDAException.h"),
    (r"AT_CUDA_CHECK", "ATen/cuda/Exceptions.h"),
    (r"acc_type", "ATen/AccumulateType.h"),
    (r"gpuAtomicAdd", "ATen/cuda/Atomic.cuh"),
    (r"(?:__)?nv_bfloat162?|__\w*bfloat16\w*", "cuda_bf16.h"),
    (r"__nv_fp8\w+", "cuda_fp8.h"),
    (r"(?:__)?half2?|__\w*2half\w*|__half2\w+|__h(?:add|sub|mul|fma|max|min)2?", "cuda_fp16.h"),
    (r"nvcuda|wmma", "mma.h"),
    (r"cooperative_groups", "cooperative_groups.h"),
    (r"__pipeline_\w+", "cuda_pipeline.h"),
    (r"curand(?:State\w*|_init|_uniform\w*|_normal\w*)", "curand_kernel.h"),
    (r"cublasLt\w+", "cublasLt.h"),
    (r"cublas[A-Z]\w+|CUBLAS_\w+", "cublas_v2.h"),
    (r"cub", "cub/cub.cuh"),
    (r"CUtensorMap\w*|CUresult", "cuda.h"),
    (r"cudaStream_t|cudaError_t|cudaGetLastError|cudaDeviceSynchronize", "cuda_runtime.h"),
    (r"CUDART_(?:INF|NAN|PI)(?:_F)?", "math_constants.h"),
    (r"(?:FLT|DBL)_(?:MAX|MIN|EPSILON)", "cfloat"),
    (r"U?INT_MAX|INT_MIN", "climits"),
    (r"u?int(?:8|16|32|64)_t|uintptr_t", "cstdint"),
    (r"printf", "cstdio"),
    (r"PYBIND11_MODULE|pybind11", "torch/extension.h"),
)
_UNKNOWN_NAME = re.compile(
    r"""identifier "(\w+)" is undefined|namespace "[\w:]+" has no member "(\w+)"|"""
    r"""'(\w+)' (?:was not declared|is not a member of|has not been declared|does not name a type|in namespace)"""
)
# These messages do not say which name they mean.
_UNKNOWN_SCOPE = re.compile(r'name followed by "::" must be|name must be a namespace name|is not a namespace-name')

_SUGGESTION = re.compile(r"""(?:did you mean|suggested alternative:) ['"]([\w:]+)['"]""", re.IGNORECASE)
_SHORTEST_GUESSED = 4  # shorter names are all alike

NO_BREAK_SPACE = Recognised(
    "This line has a no-break space, which web pages put in copied code. Replace it with a plain space.",
    Mistake("no_break_space"),
)
COLOUR_CODES = Recognised(
    "This line has a terminal's colour codes, which came along with copied output. Remove them.",
    Mistake("colour_codes"),
)
MID_LINE_DIRECTIVE = re.compile(r""""#" not expected here|stray '#' in program|'#' is not followed by a macro param""")
OPEN_QUOTE = re.compile(r"missing closing quote|missing terminating . character")
OLD_STANDARD = re.compile(r"C\+\+\d\d or later|requires? C\+\+\d\d|You need C\+\+\d\d")

_NOT_ON_TARGET = re.compile(r"(?:not supported on \.target|cannot be compiled for architecture) 'sm_(\d+)")
# Instructions that only a target with the suffix "a" has: the architectures that have them, and their cards.
_SPECIFIC_INSTRUCTIONS = (
    (r"wgmma", (90,), "Hopper"),
    (r"setmaxnreg", (90, 100, 103, 110, 120, 121), "Hopper and Blackwell"),
    (r"tcgen05", (100, 103, 110), "data-centre Blackwell, such as a B200"),
    (r"'mma .*(?:FP4|block scale)", (120, 121), "GeForce and RTX PRO Blackwell, such as an RTX 5090"),
    (r"kind::|block_scale|scale_vec|e2m1|e2m3|e3m2|ue8m0", (100, 103, 110, 120, 121), "Blackwell"),
)

_BY_MESSAGE = (
    (
        r"""'(?:__global__|__device__|__shared__|threadIdx|blockIdx|blockDim)' (?:does not name|was not declared)""",
        "This is CUDA, but cpp_sources goes to g++. Move kernels and their launches to cuda_sources.",
    ),
    (
        r"""calling a (?:constexpr )?__host__ function.*from a __(?:global|device)__|is undefined in device code""",
        "Device code can use only __device__ functions and data. Use CUDA's own (fmaxf, expf, min), mark yours "
        "__device__, and pass pointers and sizes to a kernel, not tensors.",
    ),
    (r"calling a __device__ function.*from a __host__", "Mark the function __host__ __device__ to call it from both."),
    (r"a __global__ function call must be configured", "Launch a kernel as name<<<blocks, threads>>>(arguments)."),
    (
        r"DeprecatedTypeProperties.*ScalarType",
        "The dispatch macros take tensor.scalar_type(); torch no longer accepts tensor.type() there.",
    ),
    (
        r"(?:no operator|no suitable (?:conversion function|constructor)|more than one)"
        r"(?s:.*)(?:\b(?:__)?(?:nv_)?half2?\b|nv_bfloat16)",
        "torch turns off the implicit conversions and operators of half and bfloat16. Convert with __half2float, "
        "__float2half and their kin, or pass -U__CUDA_NO_HALF_OPERATORS__ and -U__CUDA_NO_HALF_CONVERSIONS__ "
        "(for half2, -U__CUDA_NO_HALF2_OPERATORS__; for bfloat16, -U__CUDA_NO_BFLOAT16_CONVERSIONS__).",
    ),
    (
        r"expression must have a constant value",
        "The size of an array or a template argument must be known when compiling: make it constexpr. For shared "
        "memory sized at launch, declare extern __shared__ float name[] and give the bytes in <<<...>>>.",
    ),
    (
        r"uses too much shared data",
        "Static shared memory is limited to 48 KB a block. Use a smaller tile, or extern __shared__ with "
        "cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes).",
    ),
    (r"not supported on \.target|requires \.target", "The instruction does not exist on this architecture."),
    (r"Unsupported gpu architecture", "This nvcc cannot build for it. Without the flag, the build targets your GPU."),
    (r"Unknown option|unrecognized command-line option", "extra_cflags goes to g++, and extra_cuda_cflags to nvcc."),
    (r"Unresolved extern function", "The device function is declared but not defined. Define it in the same source."),
    (
        r"redefinition of .*(?:PyInit_|pybind11_)|multiple definition of .PyInit_",
        "The module is defined twice: by the source's own PYBIND11_MODULE, and by functions=. Remove one of them.",
    ),
    (r"multiple definition of", "Define it in one source only, and leave a declaration in the other."),
    (
        r"does not define module export function",
        "Nothing binds the extension. Pass functions=[...], or write PYBIND11_MODULE(TORCH_EXTENSION_NAME, m).",
    ),
    (r"cannot find -lcuda$", "libcuda comes with the driver. Use cudaGetDriverEntryPoint to build without it."),
    (r"cannot find -l|cannot open shared object", "Install the library, or give its folder in extra_ldflags with -L."),
    (
        r"No such file or directory|cannot open source file",
        "Check the name. A header of your own must be in or below the candidate's folder, with its folder in "
        "extra_include_paths.",
    ),
    (r"""expected a ";"|expected (?:',' or )?';' before""", "A semicolon may be missing just before this."),
    (r"""expected a "}"|expected '}' at end of input""", "A brace is never closed."),
)


def with_hint(diagnostic: Diagnostic, hint: Hint | None) -> Diagnostic:
    if isinstance(hint, Recognised):
        return replace(diagnostic, hint=hint.text or None, mistake=hint.mistake)
    return replace(diagnostic, hint=hint)


def unknown_name(message: str) -> str | None:
    match = _UNKNOWN_NAME.search(message)
    return next(filter(None, match.groups())) if match else None


def missing_header(message: str, rest_of_line: str) -> tuple[str, str] | None:
    """The name that the compiler does not know, and the header that declares it."""
    name = unknown_name(message)
    if name in (None, "cuda") and not (name or _UNKNOWN_SCOPE.search(message)):
        return None
    written = re.match(r"[\w:]*", rest_of_line)
    for word in [name] if name and name != "cuda" else re.findall(r"\w+", written[0] if written else ""):
        if header := next((header for pattern, header in _HEADERS if re.fullmatch(pattern, word)), None):
            return word, header
    return None


def suggested_name(message: str, notes: Iterable[str], written: str) -> Recognised | None:
    """The name that a compiler proposes, in a message or its notes, in place of the one that is `written`."""
    found = next(filter(None, map(_SUGGESTION.search, [message, *notes])), None)
    if found is None or found[1] == written:
        return None
    hint = _did_you_mean(written, found[1])
    return hint._replace(text="") if found.string == message else hint


def similar_name(written: str, known: Iterable[str]) -> Recognised | None:
    """The known name that is spelled nearly as an undefined one is, for the tools that propose none."""
    if len(written) < _SHORTEST_GUESSED:
        return None
    close = difflib.get_close_matches(written, sorted(set(known) - {written}), n=1, cutoff=0.75)
    return _did_you_mean(written, close[0]) if close else None


def _did_you_mean(written: str, name: str) -> Recognised:
    return Recognised(f"Did you mean {name}?", Mistake("misspelled_name", written, name))


def for_message(message: str) -> str | None:
    general = (hint for pattern, hint in _BY_MESSAGE if re.search(pattern, message))
    return _for_specific_instruction(message) or next(general, None)


def _for_specific_instruction(message: str) -> str | None:
    """The cure depends on the target: its own "a" variant may have the instruction, or only another card may."""
    if (target := _NOT_ON_TARGET.search(message)) is None:
        return None
    for pattern, numbers, cards in _SPECIFIC_INSTRUCTIONS:
        if re.search(pattern, message):
            number = int(target[1])
            if number not in numbers:
                return f"This instruction is only for {cards} (sm_{numbers[0]}a). sm_{number} does not have it."
            flag = f"-gencode=arch=compute_{number}a,code=sm_{number}a"
            return f'This instruction needs the target sm_{number}a: add "{flag}" to extra_cuda_cflags.'
    return None


def library_of(symbol: str) -> str | None:
    """The linker flag for a function of one of NVIDIA's libraries."""
    match = re.match(r"(cublasLt|cublas|cudnn|curand|cufft|cusparse|cusolver|nvrtc|cu)[A-Z]", symbol)
    return match and f"-l{'cuda' if match[1] == 'cu' else match[1]}"

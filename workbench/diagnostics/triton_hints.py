"""What to do about the common errors of Triton's compiler."""

import re

# Each pattern is searched for in the message.
_HINTS = (
    (
        r"power of (2|two)",
        "Every extent of a block must be a power of two. Round it up with triton.next_power_of_2, and mask the rest.",
    ),
    (
        r"Both operands must be same (dtype|type)|lhs and rhs bitwidth|Unsupported (lhs|rhs) dtype",
        "Both factors of tl.dot need one dtype. Convert one, as in b.to(a.dtype).",
    ),
    (
        r"out of resource: shared memory",
        "Use smaller blocks or fewer num_stages: each stage keeps a copy of the loop's tiles in shared memory.",
    ),
    (r"out of resource: (threads|tensor memory)", "Use smaller blocks or fewer num_warps."),
    (
        r"Input shapes should have|K >= \d+",
        "The summed axis of tl.dot is too short for tensor cores. Pad it with masked loads, or use tl.sum(a * b).",
    ),
    (
        r"input and other must have equal reduction|not compatible for matmul",
        "tl.dot multiplies (M, K) by (K, N). A factor may need .T.",
    ),
    (
        r"arguments must be of type tl\.constexpr|must have type `?constexpr",
        "A block's extent must be known when compiling. Annotate the parameter or variable with `: tl.constexpr`.",
    ),
    (
        r"Cannot access global variable",
        "Pass it as an argument, or define it as NAME = tl.constexpr(value).",
    ),
    (
        r"Unsupported function referenced|Did you forget to add @triton\.jit",
        "A kernel can call only triton.language and other @triton.jit functions. Compute the rest on the host.",
    ),
    (
        r"Loop-carried variable|initial value for .* is of type|Mismatched type for",
        "A variable keeps one shape and dtype through a loop or an if. Start it with tl.zeros of that shape and dtype.",
    ),
    (
        r"Cannot make_shape_compatible|Cannot broadcast",
        "The shapes do not broadcast. Give rows [:, None] and columns [None, :], in the mask too.",
    ),
    (
        r"Expected dtype \['fp32', 'fp64'\]",
        "Triton's math functions take float32. Convert with .to(tl.float32) first.",
    ),
    (
        r"unsupported tensor index|Did not expect .* slice",
        "A block cannot be indexed or sliced. Load the part that you need, or pick it with tl.where and tl.sum.",
    ),
    (r"unsupported AST node type: (Break|Continue)", "Put the rest of the loop's body under an if, or use a while."),
    (r"numel \(\d+\) exceeds", "The block is too large. Walk through the data in a loop of smaller blocks."),
    (r"not supported in this architecture", "Choose an architecture that has this dtype, or convert on the host."),
    (
        r"'triton\.language(\.math)?' has no attribute '(a?tanh?|pow|log1p|expm1|sinh|cosh|round|isnan|isinf)'",
        "It is in libdevice: from triton.language.extra import libdevice.",
    ),
)


def hint_for(message: str) -> str | None:
    return next((hint for pattern, hint in _HINTS if re.search(pattern, message)), None)

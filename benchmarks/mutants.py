"""Realistic bugs, each as one replacement in a problem's CUDA starter."""

from dataclasses import dataclass

from workbench import catalog
from workbench.core.request import Source


@dataclass(frozen=True)
class Mutant:
    problem: str
    bug: str
    old: str
    new: str

    def source(self) -> Source:
        starter = catalog.starter(self.problem, gpu=True).source
        if self.old not in starter.text:
            raise ValueError(f"The starter of {self.problem} no longer has {self.old!r}.")
        return Source(starter.name, starter.text.replace(self.old, self.new, 1))


_GUARD = "    if (index >= count) return;\n"
_ROUND_UP = "(threads + THREADS - 1) / THREADS"
_TO_BFLOAT16 = "__uint_as_float(__float_as_uint({}) & 0xffff0000u)"

_BUGS = {
    "separable_conv1d": [
        ("the last tap is skipped", "tap < s.k;", "tap < s.k - 1;"),
        ("the filter is flipped", "taps[channel * s.k + tap]", "taps[channel * s.k + s.k - 1 - tap]"),
        ("the padding is off by one", "- s.padding + tap", "- s.padding + tap + 1"),
        ("the first sample is taken for padding", "source >= 0", "source > 0"),
        ("it reads one past the row's end", "source < s.length", "source <= s.length"),
        ("the batch offset is forgotten", "filtered + n * s.c_in * s.out_length + t", "filtered + t"),
        ("it adds to memory that it never cleared", "out[index] = sum;", "out[index] += sum;"),
        ("the grid is rounded down", _ROUND_UP, "threads / THREADS"),
        ("there is no bounds check", _GUARD, ""),
        (
            "the intermediate is cut to bfloat16",
            "filtered[index] = sum",
            f"filtered[index] = {_TO_BFLOAT16.format('sum')}",
        ),
        ("the length is taken for a power of two", "t = index % s.out_length", "t = index & (s.out_length - 1)"),
        ("strides are ignored", "return tensor.contiguous();", "return tensor;"),
    ],
    "deconv2d_softmax": [
        ("the convolution's bias is dropped", "float sum = bias[co];", "float sum = 0.0f;"),
        ("the filter is transposed", "(co * s.k + ky) * s.k + kx", "(co * s.k + kx) * s.k + ky"),
        ("the last input row is skipped", "iy >= s.h ||", "iy >= s.h - 1 ||"),
        ("the last input channel is skipped", "ci < s.c_in;", "ci < s.c_in - 1;"),
        ("height stands in for width", "+ iy) * s.w + ix", "+ iy) * s.h + ix"),
        ("the maximum is not subtracted", "    float total = 0.0f;\n", "    peak = 0.0f;\n    float total = 0.0f;\n"),
        ("the softmax's sum misses a channel", "c = 0; c < channels; ++c) total", "c = 1; c < channels; ++c) total"),
        ("the scale applies to the bias alone", "-scale * (share + bias[c])", "-(share + scale * bias[c])"),
        ("the softmax is replaced by its mean", "expf(pixel[c * plane] - peak) / total", "1.0f / channels"),
        ("the grid is rounded down", _ROUND_UP, "threads / THREADS"),
    ],
    "deconv3d_softmax": [
        ("the pool divides by an area", "(pool * pool * pool)", "(pool * pool)"),
        ("the pool misses a plane", "dz < pool;", "dz < pool - 1;"),
        ("the lower clamp is missing", "fminf(fmaxf(sum, low), high)", "fminf(sum, high)"),
        ("the upper clamp is missing", "fminf(fmaxf(sum, low), high)", "fmaxf(sum, low)"),
        ("the scale is ignored", "scale[blockIdx.x % channels] / total", "1.0f / total"),
        ("the scale is indexed by sample", "scale[blockIdx.x % channels]", "scale[blockIdx.x / channels]"),
        ("the reduction misses a warp", "int warp = 1; warp < THREADS / 32;", "int warp = 2; warp < THREADS / 32;"),
        ("no barrier before shared memory is reused", "    __syncthreads();\n    return value;", "    return value;"),
        ("it reads past the last plane", "z >= small.d", "z > small.d"),
        ("the last input column is skipped", "x >= small.w", "x >= small.w - 1"),
    ],
    "conv_groupnorm_lse": [
        ("gamma is ignored", " * gamma[c] + beta[c]", " + beta[c]"),
        ("beta is ignored", " * gamma[c] + beta[c]", " * gamma[c]"),
        ("epsilon is forgotten", "rsqrtf(variance + eps)", "rsqrtf(variance)"),
        ("epsilon is outside the root", "rsqrtf(variance + eps)", "1.0f / (sqrtf(variance) + eps)"),
        ("the variance divides by n - 1", "block_sum(squares) / count", "block_sum(squares) / (count - 1)"),
        ("groups are interleaved", "c / (channels / groups)", "c % groups"),
        ("all samples use the first's statistics", "n * groups + c / (channels / groups)", "c / (channels / groups)"),
        ("the running sum is not rescaled", "total * expf(peak - new_peak) +", "total +"),
        ("the maximum is not subtracted", "new_peak = fmaxf(peak, value)", "new_peak = 0.0f"),
        ("no barrier before the partial sums are read", "= value;\n    __syncthreads();", "= value;"),
        ("no barrier before shared memory is reused", "    __syncthreads();\n    return sum;", "    return sum;"),
        ("the row stride is the output's", "corner[ky * s.w + kx]", "corner[ky * s.out_w + kx]"),
    ],
    "cvae_loss": [
        ("the last partial tile of k is dropped", "start < depth;", "start + TILE <= depth;"),
        ("ReLU is missing", "relu ? fmaxf(sum, 0.0f) : sum", "sum"),
        ("biases are dropped", "        sum += bias[column];\n", ""),
        ("the variance stands in for the deviation", "expf(log_variance[i] / 2)", "expf(log_variance[i])"),
        ("the divergence lacks its half", "(m * m + expm1f(v) - v) / 2", "(m * m + expm1f(v) - v)"),
        ("the mean divides by n - 1", "block_sum(reconstruction) / batch", "block_sum(reconstruction) / (batch - 1)"),
        ("the last input feature is skipped", "i < inputs;", "i < inputs - 1;"),
        (
            "no barrier before a tile is overwritten",
            "weight_tile[tx][i];\n        __syncthreads();",
            "weight_tile[tx][i];",
        ),
        ("the last partial tile of rows is dropped", "(rows + TILE - 1) / TILE", "rows / TILE"),
        ("the total lacks the divergence", "losses[0] = reconstruction + divergence", "losses[0] = reconstruction"),
    ],
}

MUTANTS = [Mutant(problem, *bug) for problem, bugs in _BUGS.items() for bug in bugs]

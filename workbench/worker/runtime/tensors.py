"""Walking nested values, and big tensors a piece at a time."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

Box = tuple[slice, ...]

_GOLDEN_SHARE = (math.sqrt(5) - 1) / 2

# Elements per piece: enough to keep a GPU busy, or few enough to stay in a CPU's cache.
CHUNK_ELEMENTS = {"cuda": 1 << 25, "cpu": 1 << 20}
_BATCH_TENSORS, _BATCH_ELEMENTS = 64, 1 << 20
_CHECKSUM_WORDS = 1 << 23
_SMALL_ELEMENTS = 1 << 12
_PLAIN_DTYPES = {torch.float64, torch.float32, torch.float16, torch.bfloat16, torch.int64, torch.int32}
# Odd, and with no pattern in their bits. Products wrap around.
_PLACE_FACTOR, _MIXING_FACTOR = 0x2545F4914F6CDD1D, 0x5851F42D4C957F2D


def leaves(value: Any, name: str) -> dict[str, Any]:
    """Everything inside nested tuples, lists, dicts and dataclasses, by the expression that reaches it."""
    if isinstance(value, Mapping):
        items = list(value.items())
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        items = [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value)]
    elif isinstance(value, tuple | list):
        items = list(enumerate(value))
    else:
        return {name: value}
    return {path: leaf for key, item in items for path, leaf in leaves(item, f"{name}[{key!r}]").items()}


def tensors_in(value: Any, name: str = "input") -> dict[str, torch.Tensor]:
    return {path: leaf for path, leaf in leaves(value, name).items() if isinstance(leaf, torch.Tensor)}


def map_tensors(function: Callable[[torch.Tensor], Any], value: Any) -> Any:
    return pytree.tree_map_only(torch.Tensor, function, value)


def boxes(shape: Sequence[int], device: torch.device) -> Iterator[Box]:
    """Cover `shape` with boxes in row-major order. Each is one run of flat indices, and keeps every axis."""
    if 0 in shape:
        return
    limit = CHUNK_ELEMENTS[device.type]
    steps = [max(1, min(size, limit // math.prod(shape[axis + 1 :]))) for axis, size in enumerate(shape)]
    for starts in itertools.product(*(range(0, size, step) for size, step in zip(shape, steps, strict=True))):
        yield tuple(
            slice(start, min(start + step, size)) for start, step, size in zip(starts, steps, shape, strict=True)
        )


def pieces(tensor: torch.Tensor) -> Iterator[Box]:
    return boxes(tensor.shape, tensor.device)


def row_major_strides(shape: Sequence[int]) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def flat_start(box: Box, shape: Sequence[int]) -> int:
    return sum(part.start * stride for part, stride in zip(box, row_major_strides(shape), strict=True))


def unravel(flat: Any, shape: Sequence[int]) -> tuple[Any, ...]:
    """A flat index, or a tensor of them, as one index per axis."""
    return tuple(flat // stride % size for stride, size in zip(row_major_strides(shape), shape, strict=True))


def sample(tensor: torch.Tensor, count: int = 1 << 16) -> torch.Tensor:
    """A copy of up to `count` elements, spread all over, at places that depend only on the shape."""
    if tensor.numel() <= count:
        return tensor.flatten().clone()
    # Steps of the golden ratio spread evenly. One that shares no factor with the size is in step with no axis.
    total = tensor.numel()
    step = next(each for each in itertools.count(int(total * _GOLDEN_SHARE)) if math.gcd(each, total) == 1)
    places = torch.arange(count, device=tensor.device).mul_(step).remainder_(total)
    return tensor.view(-1)[places] if tensor.is_contiguous() else tensor[unravel(places, tensor.shape)]


def bits(tensor: torch.Tensor) -> torch.Tensor:
    """The same memory as integers, which compare equal even where they hold a NaN."""
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor.resolve_conj())
    integers = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}[tensor.element_size()]
    return tensor.resolve_neg().view(integers)  # the imaginary part of a conjugate is only marked as negated


def identical(first: torch.Tensor, second: torch.Tensor) -> bool:
    if first.shape != second.shape or first.dtype != second.dtype:
        return False
    if first.layout != torch.strided or second.layout != torch.strided:
        return identical(first.to_dense(), second.to_dense())
    ours, theirs = bits(first.detach()), bits(second.detach())
    if ours.numel() <= CHUNK_ELEMENTS["cuda"]:
        return torch.equal(ours, theirs)
    return all(torch.equal(ours[box], theirs[box]) for box in pieces(ours))  # each call makes a mask of its size


def are_identical(pairs: Sequence[tuple[torch.Tensor, torch.Tensor]]) -> Iterator[bool]:
    """`identical` for each pair. Every answer waits for the GPU, so small tensors are first compared together."""
    batches: dict[tuple[torch.device, torch.dtype], list[int]] = {}
    for at, (first, second) in enumerate(pairs):
        is_alike = (first.shape, first.dtype, first.device) == (second.shape, second.dtype, second.device)
        if is_alike and _is_small_and_plain(first) and _is_small_and_plain(second):
            batches.setdefault((first.device, first.dtype), []).append(at)
    known: dict[int, bool] = {}
    for (device, _), places in batches.items():
        # They are joined as integers, which neither autograd nor autocast has a say in.
        firsts, seconds = (torch.cat([bits(pairs[at][side]).ravel() for at in places]) for side in (0, 1))
        ends = torch.tensor(list(itertools.accumulate(pairs[at][0].numel() for at in places)), device=device)
        misses = [0, *(firsts != seconds).cumsum(0)[ends - 1].tolist()]
        known |= {at: before == after for at, (before, after) in zip(places, itertools.pairwise(misses), strict=True)}
    for at, pair in enumerate(pairs):
        yield known[at] if at in known else identical(*pair)


def _is_small_and_plain(tensor: torch.Tensor) -> bool:
    is_plain = type(tensor) is torch.Tensor and tensor.layout == torch.strided and tensor.dtype in _PLAIN_DTYPES
    return is_plain and tensor.is_contiguous() and 0 < tensor.numel() <= _SMALL_ELEMENTS


def checksum(tensor: torch.Tensor) -> int:
    """Stands in for a copy where there is no room for one. It changes with any bit, and with the elements' order."""
    values, total = bits(comparable(tensor)), 0
    count = min(values.numel(), _CHECKSUM_WORDS)
    places = torch.arange(count, device=values.device).mul_(_PLACE_FACTOR)
    for box in pieces(values):
        sums = []
        for words in _words(values[box]).split(_CHECKSUM_WORDS):
            mixed = torch.add(places[: len(words)], words, alpha=_MIXING_FACTOR)
            # In a sum that is linear in the bits, one change to many elements cancels, such as a flip of every sign.
            sums.append(mixed.bitwise_xor_(mixed >> 32).sum())
        total = hash((total, *torch.stack(sums).tolist()))
    return total


def _words(integers: torch.Tensor) -> torch.Tensor:
    """A flat tensor with the same bits: in 64-bit words, which are the fastest, wherever they fill these evenly."""
    flat = integers.contiguous().view(-1)
    if flat.nbytes % 8 or flat.dtype == torch.int64:
        return flat
    return (flat.clone() if flat.storage_offset() * flat.element_size() % 8 else flat).view(torch.int64)


def checksum_of_all(value: Any) -> int:
    """Of nested tensors and numbers, with their names, shapes and types. Small tensors are taken many at a time."""
    forms: list[Any] = []
    batches: dict[tuple[torch.device, torch.dtype], list[torch.Tensor]] = {}
    for name, leaf in leaves(value, "").items():
        if not isinstance(leaf, torch.Tensor):
            forms.append((name, repr(leaf) if isinstance(leaf, int | float | complex | str) else type(leaf).__name__))
            continue
        forms.append((name, leaf.shape, leaf.dtype))
        values = comparable(leaf.dequantize() if leaf.is_quantized else leaf)
        if values.numel() >= _BATCH_ELEMENTS:
            forms.append(checksum(values))
            continue
        batch = batches.setdefault((values.device, values.dtype), [])
        batch.append(values.reshape(-1))
        if len(batch) == _BATCH_TENSORS:
            forms.append(checksum(torch.cat(batch)))
            batch.clear()
    return hash((*forms, *(checksum(torch.cat(batch)) for batch in batches.values() if batch)))


def roughly_equal(want: torch.Tensor, got: torch.Tensor) -> bool:
    """The same computation in whatever precision, judged on a sample."""
    if want.shape != got.shape:
        return False
    want, got = sample(comparable(want)).double(), sample(comparable(got)).double()
    scale = float(want.nan_to_num(0, 0, 0).abs().max()) if want.numel() else 0.0
    return torch.allclose(got, want, rtol=1e-2, atol=1e-2 * scale, equal_nan=True)


def is_fp8(dtype: torch.dtype) -> bool:
    return dtype.is_floating_point and dtype.itemsize == 1


def is_packed(dtype: torch.dtype) -> bool:
    """Whether each byte holds two 4-bit floats. torch can move these, but not convert them."""
    return dtype_name(dtype) == "float4_e2m1fn_x2"


def comparable(tensor: torch.Tensor) -> torch.Tensor:
    """The same values as a dense, real tensor of a type that torch has arithmetic for."""
    tensor = tensor.detach()
    if tensor.layout != torch.strided:
        tensor = tensor.to_dense()
    if is_packed(tensor.dtype):
        return tensor.view(torch.uint8)
    if is_fp8(tensor.dtype):
        return tensor.float()
    if tensor.dtype in (torch.uint16, torch.uint32, torch.uint64):
        return tensor.long()
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def cloned(tensor: torch.Tensor) -> torch.Tensor:
    """`tensor.clone()`, bit for bit. torch makes a bool's byte 0 or 1, and 2.8 copies packed floats only as bytes."""
    as_bytes = is_packed(tensor.dtype) or (tensor.dtype == torch.bool and tensor.layout == torch.strided)
    return bits(tensor).clone().view(tensor.dtype) if as_bytes else tensor.clone()


def copy_into(target: torch.Tensor, source: torch.Tensor) -> torch.Tensor:
    """`target.copy_(source)`, also for packed floats."""
    if is_packed(target.dtype) and source.dtype == target.dtype:
        bits(target).copy_(bits(source))
        return target
    return target.copy_(source)


def copy_of(tensor: torch.Tensor) -> torch.Tensor:
    """A copy for one run of a model, which may take gradients with respect to it."""
    return cloned(tensor.detach()).requires_grad_(tensor.requires_grad)


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")

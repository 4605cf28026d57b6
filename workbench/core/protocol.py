"""The messages between a runner and its worker: length-prefixed MessagePack over two pipes."""

import struct

import msgspec

from workbench.core.debugging import DebugCommand, DebugState
from workbench.core.environment import CacheUsage, Environment
from workbench.core.events import Interim, Log, Stage
from workbench.core.record import Record
from workbench.core.request import Request
from workbench.core.result import Result
from workbench.core.tiles import Tile, TileQuery

# What the worker calls the two files, whatever the user calls them.
CANDIDATE_FILE = "workbench_candidate.py"
PROBLEM_FILE = "workbench_problem.py"

WARM_DEVICE_VARIABLE = "KERNEL_WORKBENCH_WARM_DEVICE"  # where a preloading worker warms up, as in `Request.device`
BUILD_CORES_VARIABLE = "KERNEL_WORKBENCH_BUILD_CORES"  # how many the device code of one source may use
KEEP_VARIABLE = "KERNEL_WORKBENCH_KEEP_REFERENCE"  # with "0", a worker keeps nothing of a check for the next one

# Set for a worker whose supervisor dumps the GPU's threads when it is stopped.
GPU_DUMPS_VARIABLE = "KERNEL_WORKBENCH_GPU_DUMPS"

ENDING_LIMIT_S = 45.0  # for a dismissed worker: its supervisor may first wait for a dump of a hung GPU, and read it

# With "0", every check builds all kernels before it starts.
LEAVE_OUT_VARIABLE = "KERNEL_WORKBENCH_LEAVE_OUT"
LEFT_OUT_EXIT_CODE = 86  # of a worker whose candidate used a kernel that its build had left out

LOG_LIMIT_BYTES = 256 * 1024  # of one job's own output; a flood must not drown the window
TAIL_BYTES = 32 * 1024  # of its end, which is kept for a post-mortem

_LENGTH = struct.Struct("<I")
_POST_MORTEM = b"\x00post-mortem "


class Run(Record, tag=True):
    request: Request
    builds_all: bool = False  # no kernel is left to compile while the candidate runs


class FetchTile(Record, tag=True):
    query: TileQuery


class Debug(Record, tag=True):
    command: DebugCommand


class InspectEnvironment(Record, tag=True):
    """Asks for the `Environment`."""


class Prepare(Record, tag=True):
    """Asks for the precompiled headers to be made."""


class InspectCache(Record, tag=True):
    clear: bool


class CountCores(Record, tag=True):
    """Asks how many processors the worker may use."""


class Checkpoint(Record, tag=True):
    """What is known so far, for the runner to report if the worker dies before it is done."""

    result: Result


class PostMortem(Record):
    """Where in compiled code a job hung, faulted or crashed."""

    message: str
    marks: tuple[tuple[str, int, str], ...] = ()  # file, line and message; the likeliest cause first


class Done(Record, tag=True):
    """Ends every job, with the field that answers it."""

    result: Result | None = None
    tile: Tile | None = None
    environment: Environment | None = None
    cache: CacheUsage | None = None
    failure: str | None = None  # our own fault, never the user's
    retire: bool = False  # this process must not take another job, though it may still serve tiles
    cores: int | None = None
    declined: bool = False  # the job was not started, and is for another process
    debug: DebugState | None = None
    needs_all_built: bool = False  # the result says nothing, and the job is to be run again with `builds_all`


Job = Run | FetchTile | Debug | InspectEnvironment | Prepare | InspectCache | CountCores
Reply = Stage | Log | Interim | Checkpoint | Done


def frame(message: Job | Reply) -> bytes:
    body = msgspec.msgpack.encode(message)
    return _LENGTH.pack(len(body)) + body


def take_frame(buffer: bytearray) -> bytes | None:
    """Remove the first message from `buffer` and return its body, or None if it has not all arrived."""
    if len(buffer) < _LENGTH.size:
        return None
    end = _LENGTH.size + _LENGTH.unpack_from(buffer)[0]
    if len(buffer) < end:
        return None
    body = bytes(buffer[_LENGTH.size : end])
    del buffer[:end]
    return body


def post_mortem_line(found: PostMortem) -> bytes:
    """It travels with the output, which is all that is still read once the runner has hung up."""
    return _POST_MORTEM + msgspec.json.encode(found) + b"\n"


def take_post_mortem(output: bytes) -> tuple[PostMortem | None, bytes]:
    """The post-mortem in the end of a worker's output, and the output without it."""
    before, marker, rest = output.rpartition(_POST_MORTEM)
    line, _, after = rest.partition(b"\n")
    try:
        return (msgspec.json.decode(line, type=PostMortem), before + after) if marker else (None, output)
    except msgspec.DecodeError:
        return None, output


decode_job = msgspec.msgpack.Decoder(Job).decode
decode_reply = msgspec.msgpack.Decoder(Reply).decode

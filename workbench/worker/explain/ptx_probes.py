"""Rewrites PTX, so that a kernel reports the threads that store to one watched address.

A probe is a few predicated instructions before a store, with no branch and no call, so it disturbs neither a warp's
convergence nor the asynchronous instructions around it.
"""

import re
import struct
from dataclasses import dataclass
from typing import NamedTuple

from workbench.core.explanation import Coordinates

WATCH = "workbench_watch"  # the device variable: the address, the count of hits, and then the hits
KEPT_HITS = 16  # the last slot is overwritten by every later hit
_HEAD = struct.Struct("<QI4x")
_HIT = struct.Struct("<4I")
WATCH_BYTES = _HEAD.size + KEPT_HITS * _HIT.size

Place = tuple[str, int]  # a file as the compiler names it, and a line

_COMMENT_OR_STRING = re.compile(r'"[^"\n]*"|//[^\n]*|/\*.*?\*/', re.DOTALL)
_FILE = re.compile(r'^\s*\.file\s+(\d+)\s+"(.*?)"(?:\s+"(.*?)")?', re.MULTILINE)
_LOC_OR_STORE = re.compile(
    r"(?P<function>\.(?:entry|func)\b)"
    r"|\.loc\s+(?P<place>\d+\s+\d+\s+\d+)(?:[^\n]*inlined_at\s+(?P<caller>\d+\s+\d+\s+\d+))?"
    r"|(?:@\s*(?P<negated>!?)\s*(?P<guard>[\w%$]+)\s+)?(?<![\w.%$])"
    r"(?P<opcode>st|atom|red|wmma\.store|cp(?:\.reduce)?\.async\.bulk)(?P<modifiers>(?:\.[\w:]+)+)"
    r"[^;\[]*\[\s*(?P<base>[\w%$]+)\s*(?P<offset>[+-][^\],]*)?[\],](?P<rest>[^;]*);"
)
_TYPE = re.compile(r"(?:[bsuf]|bf|tf)(\d+)(?:x(\d))?")
_VARIABLE = re.compile(
    r"^(?:\.(?:visible|weak)\s+)?\.(?:global|const)\s[^=;]*?([\w$]+)(?:\[\d*\])*\s*[=;]", re.MULTILINE
)


class Site(NamedTuple):
    """One instruction that may write global memory."""

    places: tuple[Place, ...]  # its own line, and then the calls that it was inlined through
    atomic: bool


class Hit(NamedTuple):
    site: Site
    block: Coordinates
    thread: Coordinates


@dataclass(frozen=True)
class Probed:
    """A PTX module with a probe before each store."""

    text: str
    sites: tuple[Site, ...]

    def hits(self, watch: bytes) -> tuple[int, list[Hit]]:
        """From the bytes of the watch variable: how many stores hit, and the first few and the last of them."""
        _, count = _HEAD.unpack_from(watch)
        kept = list(_HIT.iter_unpack(watch[_HEAD.size :]))[:count]
        return count, [
            Hit(self.sites[site], (x, yz & 0xFFFF, yz >> 16), (tid & 0x7FF, tid >> 11 & 0x7FF, tid >> 22))
            for site, x, yz, tid in kept
        ]


def watch_for(address: int) -> bytes:
    """What to write to the watch variable before a launch."""
    return _HEAD.pack(address, 0)


def target(ptx: str) -> str:
    found = re.search(r"^\s*\.target\s+(sm_\w+)", ptx, re.MULTILINE)
    return found[1] if found else ""


def kernels(ptx: str) -> list[str]:
    return re.findall(r"\.entry\s+([\w$]+)", _without_comments(ptx))


def variables(ptx: str) -> list[str]:
    """The user's `__device__` and `__constant__` variables, without the compiler's own strings and tables."""
    return [name for name in _VARIABLE.findall(ptx) if not name.startswith(("$", "__unnamed", "__cudart"))]


def places(ptx: str) -> set[Place]:
    """The lines that have instructions."""
    files = _files(ptx)
    return {(files.get(file, ""), int(line)) for file, line in re.findall(r"\.loc\s+(\d+)\s+(\d+)", ptx)}


def with_probes(ptx: str) -> Probed:
    ptx = _without_comments(ptx)
    files = _files(ptx)
    chains: dict[tuple[str, ...], tuple[Place, ...]] = {}
    places: tuple[Place, ...] = ()
    sites: list[Site] = []

    def chain(place: str) -> tuple[Place, ...]:
        file, line, _ = place.split()
        return ((files.get(file, ""), int(line)),)

    def probed(found: re.Match[str]) -> str:
        nonlocal places
        if found["function"]:
            places = ()
        elif found["place"]:
            caller = found["caller"]
            callers = chains.get(tuple(caller.split()), chain(caller)) if caller else ()
            places = chains[tuple(found["place"].split())] = chain(found["place"]) + callers
        elif test := _hit_test(found):
            sites.append(Site(places, found["opcode"] in ("atom", "red") or "reduce" in found["opcode"]))
            return _probe(found, test, len(sites) - 1) + found[0]
        return found[0]

    declaration = rf"\g<0>\n.visible .global .align 16 .b8 {WATCH}[{WATCH_BYTES}];"
    text = re.sub(r"\.address_size\s+64", declaration, _LOC_OR_STORE.sub(probed, ptx), count=1)
    return Probed(text, tuple(sites))


def with_breakpoint(ptx: str, kernel: str, block: Coordinates, thread: Coordinates) -> str:
    """One thread of the kernel traps into the debugger before its first statement."""
    ptx = _without_comments(ptx)
    # The lines that come before the first statement have column 0.
    start = re.search(rf"\.entry\s+{re.escape(kernel)}\s*\(.*?\.loc\s+\d+\s+\d+\s+[1-9][^\n]*\n", ptx, re.DOTALL)
    if start is None:
        raise ValueError(f"{kernel} has no line table")
    lines = ["{", ".reg .b32 wb_id;", ".reg .pred wb_hit;", "setp.eq.u32 wb_hit, 0, 0;"]
    for register, wanted in (("ctaid", block), ("tid", thread)):
        for axis, value in zip("xyz", wanted, strict=True):
            lines += [f"mov.u32 wb_id, %{register}.{axis};", f"setp.eq.and.u32 wb_hit, wb_id, {value}, wb_hit;"]
    return ptx[: start.end()] + "\n".join([*lines, "@wb_hit brkpt;", "}", ""]) + ptx[start.end() :]


def _files(ptx: str) -> dict[str, str]:
    return {number: "/".join(filter(None, parts)) for number, *parts in _FILE.findall(ptx)}


def _without_comments(ptx: str) -> str:
    return _COMMENT_OR_STRING.sub(lambda found: found[0] if found[0][0] == '"' else " ", ptx).rstrip("\0")


def _hit_test(store: re.Match[str]) -> list[str] | None:
    """Instructions that set wb_hit from wb_distance, the watched address less the store's. None for no probe."""
    modifiers = store["modifiers"].split(".")[1:]
    spaces = [each for each in modifiers if each.startswith(("global", "shared", "local", "param"))]
    if spaces[:1] not in ([], ["global"]) or {"tensor", "prefetch", "async", "bulk"} & set(modifiers):
        return None
    operands = [
        operand.strip() for operand in re.sub(r"\{.*?\}|\[.*?\]", "", store["rest"], flags=re.DOTALL).split(",")
    ]
    if store["opcode"].startswith("cp"):  # [destination], [source], size
        return [
            f"mov.u32 wb_a, {operands[2]};",
            "cvt.u64.u32 wb_wide, wb_a;",
            "setp.lt.u64 wb_hit, wb_distance, wb_wide;",
        ]
    types = [found for each in modifiers if (found := _TYPE.fullmatch(each))]
    if not types:
        return None
    element_bytes = int(types[-1][1]) * int(types[-1][2] or 1) // 8
    if store["opcode"] == "wmma.store":  # [address], {fragment}, stride
        return _tile_test(modifiers, element_bytes, operands[2] if operands[2:] else None)
    width = next((int(each[1:]) for each in modifiers if re.fullmatch(r"v\d+", each)), 1)
    return [f"setp.lt.u64 wb_hit, wb_distance, {width * element_bytes};"]


def _tile_test(modifiers: list[str], element_bytes: int, stride: str | None) -> list[str] | None:
    """A warp stores a tile as one, so its first lane reports it."""
    shape = next(filter(None, (re.fullmatch(r"m(\d+)n(\d+)k\d+", each) for each in modifiers)), None)
    if shape is None:
        return None
    runs, length = (int(shape[1]), int(shape[2])) if "row" in modifiers else (int(shape[2]), int(shape[1]))
    return [
        f"mov.u32 wb_a, {stride or length};",
        f"mul.wide.u32 wb_wide, wb_a, {element_bytes};",
        f"mul.lo.u64 wb_address, wb_wide, {runs};",
        "setp.lt.u64 wb_hit, wb_distance, wb_address;",
        "@wb_hit rem.u64 wb_distance, wb_distance, wb_wide;",
        f"setp.lt.and.u64 wb_hit, wb_distance, {length * element_bytes}, wb_hit;",
        "mov.u32 wb_a, %laneid;",
        "setp.eq.and.u32 wb_hit, wb_a, 0, wb_hit;",
    ]


def _probe(store: re.Match[str], test: list[str], site: int) -> str:
    offset = (store["offset"] or "0").replace(" ", "").removeprefix("+")
    guard = store["guard"]
    lines = [
        "{",
        ".reg .b64 wb_address, wb_distance, wb_wide;",
        ".reg .b32 wb_site, wb_x, wb_yz, wb_tid, wb_a;",
        ".reg .pred wb_hit;",
        f"mov.u64 wb_address, {store['base']};",
        f"add.s64 wb_address, wb_address, {offset};",
        f"ld.global.nc.u64 wb_distance, [{WATCH}];",
        "sub.s64 wb_distance, wb_distance, wb_address;",
        *test,
        *([f"@{'' if store['negated'] else '!'}{guard} setp.ne.u32 wb_hit, 0, 0;"] if guard else []),
        "mov.u32 wb_a, 0;",
        f"@wb_hit atom.global.add.u32 wb_a, [{WATCH}+8], 1;",
        f"min.u32 wb_a, wb_a, {KEPT_HITS - 1};",
        f"mov.u64 wb_address, {WATCH};",
        f"mad.wide.u32 wb_address, wb_a, {_HIT.size}, wb_address;",
        f"mov.u32 wb_site, {site};",
        "mov.u32 wb_x, %ctaid.x;",
        "mov.u32 wb_yz, %ctaid.y;",
        "mov.u32 wb_a, %ctaid.z;",
        "mad.lo.u32 wb_yz, wb_a, 65536, wb_yz;",
        "mov.u32 wb_tid, %tid.x;",
        "mov.u32 wb_a, %tid.y;",
        "mad.lo.u32 wb_tid, wb_a, 2048, wb_tid;",
        "mov.u32 wb_a, %tid.z;",
        "mad.lo.u32 wb_tid, wb_a, 4194304, wb_tid;",
        f"@wb_hit st.global.v4.u32 [wb_address+{_HEAD.size}], {{wb_site, wb_x, wb_yz, wb_tid}};",
        "}",
        "",
    ]
    return "\n".join(lines)

"""A typical card of each architecture, for code that asks about a GPU that is not there."""

from dataclasses import dataclass

KIB = 1024


@dataclass(frozen=True)
class Card:
    name: str
    multiprocessors: int
    shared_bytes: int  # the most that one block may use; the same for every card of the architecture
    threads: int  # on a multiprocessor
    registers: int = 64 * KIB


_CARDS = {
    "sm_75": Card("Tesla T4", 40, 64 * KIB, 1024),
    "sm_80": Card("NVIDIA A100", 108, 163 * KIB, 2048),
    "sm_86": Card("NVIDIA A10", 72, 99 * KIB, 1536),
    "sm_89": Card("NVIDIA L40S", 142, 99 * KIB, 1536),
    "sm_90": Card("NVIDIA H100", 132, 227 * KIB, 2048),
    "sm_100": Card("NVIDIA B200", 148, 227 * KIB, 2048),
    "sm_120": Card("NVIDIA RTX PRO 6000", 188, 99 * KIB, 1536),
}
_ALIKE = {"sm_87": "sm_80", "sm_103": "sm_100", "sm_110": "sm_100", "sm_121": "sm_120"}


def card_for(arch: str) -> Card | None:
    plain = arch.rstrip("af")
    return _CARDS.get(_ALIKE.get(plain, plain))

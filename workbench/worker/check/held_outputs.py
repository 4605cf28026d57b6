"""The outputs that a worker keeps between jobs, for the heatmap."""

from workbench.core.request import Request
from workbench.core.tiles import Tile, TileQuery
from workbench.worker.check import heatmap
from workbench.worker.check.comparison import Comparison

EARLIER_LIMIT_BYTES = 128 << 20


class HeldOutputs:
    """Those of the last job. While one candidate's workloads run, also as many earlier ones as fit in a little room."""

    def __init__(self) -> None:
        self._by_token: dict[str, list[Comparison]] = {}
        self._candidate = ""

    def make_room(self, request: Request) -> None:
        """Call it before a job that runs a model. Failures are kept before passes, and later ones before earlier."""
        is_a_row = request.workloads.only_one or request.workloads.repeat
        earlier = self._by_token if is_a_row and request.candidate.digest == self._candidate else {}
        self._by_token, self._candidate = {}, request.candidate.digest
        room = EARLIER_LIMIT_BYTES
        for token in sorted(reversed(earlier), key=lambda token: all(each.over_bound <= 1 for each in earlier[token])):
            if (size := sum(map(_held_bytes, earlier[token]))) <= room:
                self._by_token = {token: earlier[token], **self._by_token}
                room -= size

    def add(self, token: str, comparisons: list[Comparison]) -> None:
        self._by_token[token] = comparisons

    def tile(self, query: TileQuery) -> Tile | None:
        comparisons = self._by_token.get(query.token, [])
        return heatmap.tile(comparisons[query.output], query) if 0 <= query.output < len(comparisons) else None


def _held_bytes(comparison: Comparison) -> int:
    """A view keeps all of its storage alive."""
    tensors = comparison.truth.values, comparison.candidate, comparison.bound.extra, comparison.unwritten
    return sum(tensor.untyped_storage().nbytes() for tensor in tensors if tensor is not None)

"""The table and the chart of `kernels.py`."""

from collections.abc import Sequence
from dataclasses import dataclass
from html import escape

WIDTH, LABELS_WIDTH, BARS_WIDTH, ROW = 760, 170, 470, 20
BASELINE_COLOUR, RUNG_COLOUR, TEXT_COLOUR = "#a9b1bb", "#2f74d0", "#24292f"


@dataclass(frozen=True)
class Bar:
    name: str
    time_ms: float
    baseline: bool


@dataclass(frozen=True)
class Ladder:
    problem: str
    bars: tuple[Bar, ...]
    floor_ms: float | None

    @property
    def best_baseline_ms(self) -> float:
        return min((bar.time_ms for bar in self.bars if bar.baseline), default=0.0)

    def speed(self, time_ms: float) -> float:
        """As a multiple of the fastest baseline's."""
        return self.best_baseline_ms / time_ms


def table(ladders: Sequence[Ladder]) -> str:
    lines = ["| Problem | Version | ms | Speed against the best baseline |", "|---|---|--:|--:|"]
    for ladder in ladders:
        rows = [(bar.name if bar.baseline else f"`{bar.name}`", bar.time_ms) for bar in ladder.bars]
        rows += [("floor", ladder.floor_ms)] if ladder.floor_ms else []
        for index, (name, time_ms) in enumerate(rows):
            problem = "" if index else ladder.problem
            lines.append(f"| {problem} | {name} | {_three_digits(time_ms)} | {ladder.speed(time_ms):.2f}× |")
    return "\n".join(lines)


def chart(ladders: Sequence[Ladder], device_name: str) -> str:
    """One bar for each version, as long as its speed. All problems share the scale."""
    fastest = max((ladder.speed(bar.time_ms) for ladder in ladders for bar in ladder.bars), default=1.0)
    unit = BARS_WIDTH / fastest
    title = f"Speed as a multiple of the best PyTorch baseline (the dashed line), on an {device_name}"
    shapes = [_text(12, ROW + 4, title)]
    y = 2 * ROW
    for ladder in ladders:
        shapes.append(_text(12, y + 14, ladder.problem, 'font-weight="bold"'))
        top = y = y + ROW
        for bar in ladder.bars:
            speed = ladder.speed(bar.time_ms)
            colour = BASELINE_COLOUR if bar.baseline else RUNG_COLOUR
            # A label starts past the dashed line, so that the line never strikes it out.
            label_x = LABELS_WIDTH + max(speed, 1.0) * unit + 6
            shapes += [
                _text(LABELS_WIDTH - 8, y + 14, bar.name, 'text-anchor="end"'),
                f'<rect x="{LABELS_WIDTH}" y="{y + 3}" width="{speed * unit:.1f}" height="14" fill="{colour}"/>',
                _text(label_x, y + 14, f"{speed:.2f}×, {_three_digits(bar.time_ms)} ms"),
            ]
            y += ROW
        shapes.append(f'<path d="M{LABELS_WIDTH + unit:.1f} {top}V{y}" stroke="{TEXT_COLOUR}" stroke-dasharray="3"/>')
        y += ROW // 2
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {y}" width="{WIDTH}" '
        f'font-family="sans-serif" font-size="12" fill="{TEXT_COLOUR}">\n'
        f'<rect width="{WIDTH}" height="{y}" fill="white"/>\n' + "\n".join(shapes) + "\n</svg>\n"
    )


def _text(x: float, y: float, words: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {attributes}>{escape(words)}</text>'


def _three_digits(value: float) -> str:
    return f"{value:#.3g}".removesuffix(".")

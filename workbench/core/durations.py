"""Times and their ratios in words, the same in a summary, a chart and a report."""


def unit_for(milliseconds: float) -> tuple[float, str]:
    """The unit that suits a time: how many of it make a millisecond, and its symbol."""
    if milliseconds >= 999.5:
        return 0.001, "s"
    return (1.0, "ms") if milliseconds >= 0.9995 else (1000.0, "µs")


def duration(milliseconds: float, beside_ms: float | None = None) -> str:
    """A time to three significant digits. With `beside_ms` it takes the unit of that time, for easy comparison."""
    scale, unit = unit_for(milliseconds if beside_ms is None else beside_ms)
    value = milliseconds * scale
    return f"{value:,.0f} {unit}" if value >= 99.95 else f"{value:#.3g} {unit}"


def ratio(value: float) -> str:
    """A factor from 1 up, to three significant digits."""
    return f"{value:,.0f}×" if value >= 99.95 else f"{value:.{1 if value >= 9.995 else 2}f}×"

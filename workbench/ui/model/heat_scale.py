"""How a tile's numbers become colours."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from workbench.core.tiles import NOT_FINITE, Tile
from workbench.ui.model.heat import FLAG_COLOURS, Quantity

_LOG_DECADES = 6
_DECADES_AROUND_TOLERANCE = 3
STEPS = 256  # of a colour map
# By theme: from no error up to the tolerance, and from there on. Passing cells stay near the background's lightness and
# failing ones leap away from it, so the two also differ in grey.
_TOLERANCE_COLOURS = {
    "dark": (("#191d40", "#1d3f78", "#12657e", "#17705a"), ("#ff6161", "#ff8366", "#ffbf99")),
    "light": (("#dfedf8", "#b4d8ee", "#78b8d6"), ("#e0401f", "#a8141c", "#4d0714")),
}


def tolerance_colours(theme_name: str) -> NDArray[np.uint8]:
    """The colour map for error ÷ tolerance: its lower half is for elements that pass, its upper for those that fail."""
    halves = []
    for stops in _TOLERANCE_COLOURS[theme_name]:
        channels = np.array([tuple(bytes.fromhex(stop[1:])) for stop in stops]).T
        places = np.linspace(0, len(stops) - 1, STEPS // 2)
        halves.append(np.stack([np.interp(places, range(len(stops)), channel) for channel in channels], axis=1))
    return np.rint(np.concatenate(halves)).astype(np.uint8)


def failing_cells(tile: Tile) -> NDArray[np.bool_]:
    """For a tile of error ÷ tolerance."""
    failing: NDArray[np.bool_] = ~(tile.values("error") <= 1) | (tile.marks() != 0)
    return failing


@dataclass(frozen=True)
class Scale:
    """The ends of the colour bar: exponents of ten, if `log`."""

    low: float
    high: float
    log: bool
    anchored: bool = False  # the middle of the colour map is the tolerance, whatever the picture holds

    @staticmethod
    def fitting(tile: Tile, quantity: Quantity, log: bool) -> "Scale":
        if quantity == "over_bound":
            return AT_TOLERANCE
        values = tile.values("reference") if quantity == "values" else tile.values("error")[tile.marks() == 0]
        values = values[np.isfinite(values)]
        if quantity == "values" and values.size:
            # The candidate may widen the scale, but not so far that a wild value flattens both pictures.
            theirs, reach = tile.values("candidate"), float(np.ptp(values) or np.abs(values).max() or 1.0) / 2
            theirs = np.clip(
                theirs[np.isfinite(theirs) & (tile.marks() == 0)], values.min() - reach, values.max() + reach
            )
            values = np.concatenate((values, theirs))
        if log:
            sizes = np.abs(values[values != 0])
            high = math.log10(sizes.max()) if sizes.size else 0.0
            low = max(math.log10(sizes.min()), high - _LOG_DECADES) if sizes.size else high
            return Scale(min(low, high - 1), high, True)
        low, high = (float(values.min()), float(values.max())) if values.size else (0.0, 0.0)
        if high == low:  # an even picture still shows how far it is from zero
            low, high = min(low, 0.0), max(high, 0.0)
        return Scale(low, high if high > low else 1.0, False)

    def paint(
        self, values: NDArray[np.float64], flags: NDArray[np.uint8] | None, colours: NDArray[np.uint8]
    ) -> NDArray[np.uint8]:
        """An RGB picture. `colours` is the colour map, from low to high."""
        with np.errstate(all="ignore"):
            shares = ((np.log10(np.abs(values)) if self.log else values) - self.low) / (self.high - self.low)
        steps = np.rint(np.clip(np.nan_to_num(shares), 0, 1) * (len(colours) - 1)).astype(np.intp)
        if self.anchored:  # so that rounding never gives an element the other side's colour
            middle = len(colours) // 2
            steps = np.where(values <= 1, np.minimum(steps, middle - 1), np.maximum(steps, middle))
        picture: NDArray[np.uint8] = colours[steps]
        picture[np.isnan(values)] = tuple(bytes.fromhex(FLAG_COLOURS[NOT_FINITE][1:]))
        if flags is not None:
            for flag, colour in FLAG_COLOURS.items():
                picture[flags == flag] = tuple(bytes.fromhex(colour[1:]))
        return picture


AT_TOLERANCE = Scale(-_DECADES_AROUND_TOLERANCE, _DECADES_AROUND_TOLERANCE, log=True, anchored=True)

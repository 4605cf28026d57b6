"""A margin that gives each line's share of a kernel's time, as a figure on a shade that deepens with it."""

from collections.abc import Mapping

from pyside6_scintilla import Scintilla as Sci
from pyside6_scintilla import ScintillaEdit

from workbench.ui.editor import scintilla_look as look
from workbench.ui.model.theme import Theme

_BESIDE_TEXT = 3  # after the marks, the line numbers and the folds
_FIRST_STYLE = 50
# The least share for each shade, and the shade's strength. What lies below the first gets none.
_SHADES = ((0.005, 0.08), (0.02, 0.16), (0.05, 0.26), (0.12, 0.38), (0.25, 0.5))


def _level(share: float) -> int:
    return sum(share >= least for least, _ in _SHADES) - 1


class CostMargin:
    """It takes no room while it has nothing to show. Its figures move with their lines as the text is edited."""

    def __init__(self, sci: ScintillaEdit) -> None:
        self._sci = sci
        self._margin = _BESIDE_TEXT

    def show(self, shares: Mapping[int, float], theme: Theme, stale: bool = False) -> None:
        """`shares` is by line, counted from 0. Call it again after the view's look has changed."""
        sci = self._sci
        shown = {line: share for line, share in shares.items() if _level(share) >= 0}
        if sci.margins() <= _BESIDE_TEXT:  # a view without the usual margins
            self._margin = 0
            sci.setMargins(1)
        sci.marginTextClearAll()
        sci.setMarginTypeN(self._margin, Sci.MarginType.RText)
        sci.setMarginMaskN(self._margin, 0)
        for level, (_, strength) in enumerate(_SHADES):
            background = theme.tint("muted", strength / 2) if stale else theme.tint("warn", strength)
            look.set_colours(sci, _FIRST_STYLE + level, theme.text if level and not stale else theme.muted, background)
            sci.styleSetSize(_FIRST_STYLE + level, sci.styleSize(Sci.StylesCommon.Default) - 1)
        for line, share in shown.items():
            sci.marginSetText(line, f"{max(share, 0.01):.0%}")
            sci.marginSetStyle(line, _FIRST_STYLE + _level(share))
        sci.setMarginLeft(6 if shown else 1)  # the gap before the text
        sci.setMarginWidthN(self._margin, sci.textWidth(_FIRST_STYLE, "100%") + 4 if shown else 0)

    def text_at(self, line: int) -> str:
        return bytes(self._sci.marginText(line).data()).decode()

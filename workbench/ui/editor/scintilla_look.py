"""Sets up Scintilla's margins, styles and key map for `TextView`."""

import ctypes

from pyside6_scintilla import Scintilla as Sci
from pyside6_scintilla import ScintillaEdit

from workbench.ui import appearance
from workbench.ui.editor.colouring import Style
from workbench.ui.model.theme import SEVERITY_TONES, Theme

MARK_MARGIN, _NUMBER_MARGIN, _FOLD_MARGIN = range(3)
MARKERS = {"note": 0, "warning": 1, "error": 2}
_GLYPHS = {"note": "○", "warning": "▲"}
LINE_MARKER = 3
BREAKPOINT_MARKER = 4
INDICATORS = {"note": 8, "warning": 9, "error": 10, "match": 11, "occurrence": 13}
MESSAGE_STYLES = {"note": 40, "warning": 41, "error": 42, "quiet": 44}  # a quiet one has no mark in the margin
NOTE_STYLE = 43
_BRACE_INDICATOR = 12
_FOLD_BASE, _FOLD_BLANK, _FOLD_HEADER = map(
    int, (Sci.FoldLevel.Base, Sci.FoldLevel.WhiteFlag, Sci.FoldLevel.HeaderFlag)
)
_FOLD_MARKERS = -(1 << 25)  # bits 25 to 31, as a signed mask


def send_bytes(sci: ScintillaEdit, message: int, argument: int, data: bytes) -> None:
    """The binding takes text only as `str`, which ends at a zero byte. An address has no such limit."""
    buffer = ctypes.create_string_buffer(data)
    sci.send(message, argument, ctypes.addressof(buffer))


def fold_level(level: int, opens: bool, blank: bool) -> int:
    return _FOLD_BASE + level | (_FOLD_BLANK if blank else _FOLD_HEADER if opens else 0)


def configure(sci: ScintillaEdit) -> None:
    sci.setEOLMode(Sci.EndOfLine.Lf)
    sci.setPasteConvertEndings(True)
    sci.setTabWidth(4)
    sci.setIndent(4)
    sci.setUseTabs(False)
    sci.setBackSpaceUnIndents(True)
    sci.setIndentationGuides(Sci.IndentView.LookBoth)
    sci.setMultipleSelection(True)
    sci.setAdditionalSelectionTyping(True)
    sci.setMultiPaste(Sci.MultiPaste.Each)
    sci.setScrollWidth(1)
    sci.setScrollWidthTracking(True)
    sci.setWrapIndentMode(Sci.WrapIndentMode.Indent)
    sci.setXCaretPolicy(Sci.CaretPolicy.Slop | Sci.CaretPolicy.Even, 80)
    sci.setYCaretPolicy(Sci.CaretPolicy.Slop | Sci.CaretPolicy.Strict | Sci.CaretPolicy.Even, 2)
    sci.setLayoutCache(Sci.LineCache.Page)
    sci.setBufferedDraw(False)
    sci.setCaretWidth(2)
    sci.setCaretLineVisibleAlways(True)
    sci.setExtraAscent(1)
    sci.setExtraDescent(1)
    sci.setMouseDwellTime(450)
    sci.setCommandEvents(False)
    sci.usePopUp(Sci.PopUp.Never)
    sci.annotationSetVisible(Sci.AnnotationVisible.Indented)
    sci.eOLAnnotationSetVisible(Sci.EOLAnnotationVisible.Standard)
    sci.autoCSetSeparator(ord("\n"))
    sci.autoCSetIgnoreCase(True)
    sci.autoCSetOrder(Sci.Ordering.Custom)
    sci.autoCSetMaxHeight(9)
    sci.callTipUseStyle(0)
    sci.callTipSetPosition(True)
    for key in "DLTU":  # Scintilla's own meanings of these would surprise anyone who comes from another editor
        for modifiers in (Sci.KeyMod.Ctrl, Sci.KeyMod.Ctrl | Sci.KeyMod.Shift):
            sci.clearCmdKey(ord(key) | modifiers << 16)
    for key_code in (Sci.Keys.Add, Sci.Keys.Subtract, Sci.Keys.Divide):
        sci.clearCmdKey(key_code | Sci.KeyMod.Ctrl << 16)

    sci.setMarginTypeN(MARK_MARGIN, Sci.MarginType.Colour)
    sci.setMarginMaskN(MARK_MARGIN, sum(1 << marker for marker in (*MARKERS.values(), BREAKPOINT_MARKER)))
    sci.setMarginSensitiveN(MARK_MARGIN, True)
    sci.setMarginTypeN(_NUMBER_MARGIN, Sci.MarginType.Number)
    sci.setMarginMaskN(_NUMBER_MARGIN, 0)
    sci.setMarginMaskN(_FOLD_MARGIN, _FOLD_MARKERS)
    sci.setMarginSensitiveN(_FOLD_MARGIN, True)
    sci.setAutomaticFold(Sci.AutomaticFold.Show | Sci.AutomaticFold.Click | Sci.AutomaticFold.Change)
    sci.foldDisplayTextSetStyle(Sci.FoldDisplayTextStyle.Standard)
    sci.setDefaultFoldDisplayText(" … ")
    for marker in range(Sci.MarkerOutline.FolderEnd, Sci.MarkerOutline.FolderOpen + 1):
        sci.markerDefine(marker, Sci.MarkerSymbol.Empty)


def apply(sci: ScintillaEdit, theme: Theme, font_size: int, wrap: bool) -> None:
    common = Sci.StylesCommon
    sci.styleSetFont(common.Default, appearance.code_family())
    sci.styleSetSize(common.Default, font_size)
    sci.styleSetCheckMonospaced(common.Default, True)
    set_colours(sci, common.Default, theme.text, theme.base)
    sci.styleClearAll()
    for style, colour in (
        (Style.KEYWORD, theme.keyword),
        (Style.TYPE, theme.type),
        (Style.FUNCTION, theme.function),
        (Style.STRING, theme.string),
        (Style.NUMBER, theme.number),
        (Style.COMMENT, theme.comment),
        (Style.BUILTIN, theme.builtin),
    ):
        sci.styleSetFore(style, _bgr(colour))
    set_colours(sci, common.LineNumber, theme.faint, theme.base)
    set_colours(sci, common.IndentGuide, theme.border, theme.base)
    set_colours(sci, common.CallTip, theme.text, theme.raised)
    set_colours(sci, common.FoldDisplayText, theme.muted, theme.raised)
    set_colours(sci, NOTE_STYLE, theme.accent, theme.tint("accent"))
    set_colours(sci, MESSAGE_STYLES["quiet"], theme.muted, theme.tint("muted", 0.1))
    for small in (NOTE_STYLE, MESSAGE_STYLES["quiet"]):
        sci.styleSetSize(small, font_size - 1)
    sci.callTipSetForeHlt(_bgr(theme.accent))
    sci.setWrapMode(Sci.Wrap.Word if wrap else Sci.Wrap.None_)

    element = Sci.Element
    for colour, elements in (
        (theme.selection, (element.SelectionBack, element.SelectionAdditionalBack, element.SelectionSecondaryBack)),
        (theme.selection, (element.SelectionInactiveBack, element.SelectionInactiveAdditionalBack)),
        (theme.selection, (element.ListSelectedBack,)),
        (theme.accent, (element.Caret, element.CaretAdditional)),
        (theme.tint("text", 0.05), (element.CaretLineBack,)),
        (theme.text, (element.List, element.ListSelected)),
        (theme.raised, (element.ListBack,)),
    ):
        for one in elements:
            sci.send(Sci.Message.SetElementColour, one, _bgr(colour) | 0xFF << 24)

    height = sci.textHeight(0)
    for severity, tone in SEVERITY_TONES.items():
        set_colours(sci, MESSAGE_STYLES[severity], theme.colour(tone), theme.tint(tone))
        sci.indicSetStyle(INDICATORS[severity], Sci.IndicatorStyle.Squiggle)
        sci.indicSetStrokeWidth(INDICATORS[severity], 130)
        sci.indicSetFore(INDICATORS[severity], _bgr(theme.colour(tone)))
        if severity in _GLYPHS:
            _define_marker(sci, MARKERS[severity], _GLYPHS[severity], theme.colour(tone), theme)
    sci.markerDefine(MARKERS["error"], Sci.MarkerSymbol.Circle)
    sci.markerSetFore(MARKERS["error"], _bgr(theme.base))
    sci.markerSetBack(MARKERS["error"], _bgr(theme.bad))
    for indicator, colour in ((INDICATORS["match"], theme.warn), (_BRACE_INDICATOR, theme.accent)):
        sci.indicSetStyle(indicator, Sci.IndicatorStyle.StraightBox)
        sci.indicSetFore(indicator, _bgr(colour))
        sci.indicSetAlpha(indicator, 50)
        sci.indicSetOutlineAlpha(indicator, 150)
    sci.indicSetStyle(INDICATORS["occurrence"], Sci.IndicatorStyle.FullBox)
    sci.indicSetFore(INDICATORS["occurrence"], _bgr(theme.text))
    sci.indicSetAlpha(INDICATORS["occurrence"], 30)
    sci.indicSetOutlineAlpha(INDICATORS["occurrence"], 30)
    sci.braceHighlightIndicator(True, _BRACE_INDICATOR)

    _define_marker(sci, BREAKPOINT_MARKER, "■", theme.bad, theme)
    sci.markerDefine(LINE_MARKER, Sci.MarkerSymbol.Background)
    sci.markerSetBack(LINE_MARKER, _bgr(theme.tint("accent", 0.25)))

    outline = Sci.MarkerOutline
    for marker in (outline.FolderOpen, outline.FolderOpenMid):
        _define_marker(sci, marker, "▾", theme.faint, theme)
    for marker in (outline.Folder, outline.FolderEnd):
        _define_marker(sci, marker, "▸", theme.text, theme)
    sci.setMarginBackN(MARK_MARGIN, _bgr(theme.base))
    sci.setFoldMarginColour(True, _bgr(theme.base))
    sci.setFoldMarginHiColour(True, _bgr(theme.base))
    sci.setMarginWidthN(MARK_MARGIN, height + 2)
    sci.setMarginWidthN(_FOLD_MARGIN, height - 2)
    fit_line_numbers(sci)


def fit_line_numbers(sci: ScintillaEdit) -> None:
    width = sci.textWidth(Sci.StylesCommon.LineNumber, "9" * max(len(str(sci.lineCount())), 2)) + 6
    if sci.margins() and width != sci.marginWidthN(_NUMBER_MARGIN):
        sci.setMarginWidthN(_NUMBER_MARGIN, width)


def _bgr(colour: str) -> int:
    return int.from_bytes(bytes.fromhex(colour[1:]), "little")


def set_colours(sci: ScintillaEdit, style: int, fore: str, back: str) -> None:
    sci.styleSetFore(style, _bgr(fore))
    sci.styleSetBack(style, _bgr(back))


def _define_marker(sci: ScintillaEdit, marker: int, glyph: str, colour: str, theme: Theme) -> None:
    # Characters are sharp at any density. Scintilla's Qt layer draws a picture at one pixel to a point.
    sci.send(Sci.Message.MarkerDefine, marker, Sci.MarkerSymbol.Character + ord(glyph))
    sci.markerSetFore(marker, _bgr(colour))
    sci.markerSetBack(marker, _bgr(theme.base))

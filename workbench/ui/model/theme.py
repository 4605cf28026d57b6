"""The colours of chrome, editor and plots."""

from dataclasses import dataclass
from typing import Literal

Tone = Literal["good", "bad", "warn", "accent", "muted", "text"]


@dataclass(frozen=True)
class Theme:
    """A set of colours, each as #rrggbb. resources/style.qss refers to them by name."""

    name: str
    chrome: str
    base: str
    raised: str
    border: str
    selection: str
    text: str
    muted: str
    faint: str
    accent: str
    on_accent: str
    good: str
    bad: str
    warn: str
    keyword: str
    type: str
    function: str
    string: str
    number: str
    comment: str
    builtin: str

    def colour(self, tone: Tone) -> str:
        colours = {
            "good": self.good,
            "bad": self.bad,
            "warn": self.warn,
            "accent": self.accent,
            "muted": self.muted,
            "text": self.text,
        }
        return colours[tone]

    def tint(self, tone: Tone, strength: float = 0.12) -> str:
        """The base colour with a little of the tone in it: a background on which the tone can be read."""
        under, over = bytes.fromhex(self.base[1:]), bytes.fromhex(self.colour(tone)[1:])
        return "#" + bytes(round(a + (b - a) * strength) for a, b in zip(under, over, strict=True)).hex()


DARK = Theme(
    name="dark",
    chrome="#15171c",
    base="#1e2128",
    raised="#2a2e38",
    border="#363b47",
    selection="#2b4368",
    text="#dce0e8",
    muted="#97a0b0",
    faint="#626b7c",
    accent="#5aa2ff",
    on_accent="#0b1524",
    good="#52cc92",
    bad="#ff7b7b",
    warn="#e8b550",
    keyword="#c594f5",
    type="#58c7cf",
    function="#7db5ff",
    string="#a3cf86",
    number="#f0a473",
    comment="#838d9e",
    builtin="#ebc872",
)

LIGHT = Theme(
    name="light",
    chrome="#eceef2",
    base="#ffffff",
    raised="#e0e4ea",
    border="#cdd2db",
    selection="#cde0fb",
    text="#1e232c",
    muted="#596272",
    faint="#949cab",
    accent="#1463d4",
    on_accent="#ffffff",
    good="#127443",
    bad="#c22626",
    warn="#8a5c00",
    keyword="#8134c2",
    type="#08737d",
    function="#1558bd",
    string="#36731a",
    number="#ad4b0c",
    comment="#69727f",
    builtin="#8a6100",
)

THEMES = {theme.name: theme for theme in (DARK, LIGHT)}

SEVERITY_TONES: dict[str, Tone] = {"error": "bad", "warning": "warn", "note": "accent"}

"""Brings a stored dock layout up to date. A layout is the docking library's XML, compressed as by Qt's qCompress.

Version 1 had eighteen panels. Most of them are pages of version 2's ten.
"""

import zlib
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

VERSION = 2
SIDE_BAR_PIXELS = 290

# Each panel of version 2, with the panels of version 1 that are its pages. It takes the place of the first.
_MERGED = {
    "correctness": ("heatmap", "verdict", "errors"),
    "workloads": ("shapes", "sizes", "sweep"),
    "timings": ("timings", "samples", "tune"),
    "files": ("folder", "outline"),
}
_DROPPED = "options"  # they open from the toolbar
_LENGTH_BYTES = 4  # qCompress puts the text's length before zlib's stream


def migrate(layout: bytes) -> tuple[bytes, list[str]]:
    """Return the layout for this version, and the pages that were in front in it as panels of their own.

    Anything but a readable layout of version 1 comes back as it is, for the docking library to accept or refuse.
    """
    try:
        root = ElementTree.fromstring(zlib.decompress(layout[_LENGTH_BYTES:]))
        if root.get("UserVersion") != "1":
            return layout, []
        front_pages = [area.get("Current", "") for area in root.iter("Area")]
        _merge_panels(root)
        _move_to_new_places(root, side_bar_open=any(page in front_pages for page in _MERGED["files"]))
        _drop_empty_parts(root)
    except (zlib.error, ElementTree.ParseError, LookupError, ValueError):
        return layout, []
    root.set("UserVersion", str(VERSION))
    text = ElementTree.tostring(root, "utf-8", xml_declaration=True)
    return len(text).to_bytes(_LENGTH_BYTES, "big") + zlib.compress(text), front_pages


def _find(root: Element, name: str) -> tuple[Element, Element]:
    """A panel's area, and its entry there."""
    return {entry.get("Name"): (area, entry) for area in root.iter("Area") for entry in area}[name]


def _take_out(root: Element, name: str) -> Element:
    area, entry = _find(root, name)
    area.remove(entry)
    return entry


def _merge_panels(root: Element) -> None:
    """A merged panel is open if any of its pages was, and in front if one of them was in front of it."""
    _take_out(root, _DROPPED)
    for panel, pages in _MERGED.items():
        area, entry = _find(root, pages[0])
        entries = [entry, *(_take_out(root, page) for page in pages[1:])]
        entry.set("Name", panel)
        entry.set("Closed", "0" if any(one.get("Closed") == "0" for one in entries) else "1")
        if area.get("Current") in pages:
            area.set("Current", panel)


def _move_to_new_places(root: Element, side_bar_open: bool) -> None:
    """Move the panels that lie where version 1 put them. Those that the user has moved stay, and so do the sizes."""
    reference_area, reference = _find(root, "reference")
    reference.set("Closed", "0")
    if _find(root, "history")[0] is _find(root, "correctness")[0]:
        _find(root, "diagnostics")[0].append(_take_out(root, "history"))
    if _find(root, "files")[0] is reference_area:
        files = _take_out(root, "files")
        files.set("Closed", "0" if side_bar_open else "1")
        _add_side_bar(root[0], files)
    reference_area.set("Current", "reference")
    if len(reference_area) == 1:
        reference_area.set("AllowedAreas", "f")  # the four sides, and not as another tab


def _add_side_bar(container: Element, entry: Element) -> None:
    area = Element("Area")
    area.append(entry)
    splitter = container.findall("Splitter")[0]
    if splitter.get("Orientation") != "|":
        container.remove(splitter)
        inner, splitter = splitter, ElementTree.SubElement(container, "Splitter", Orientation="|")
        splitter.append(inner)
        ElementTree.SubElement(splitter, "Sizes").text = str(4 * SIDE_BAR_PIXELS)
    splitter.insert(0, area)
    splitter[-1].text = f"{SIDE_BAR_PIXELS} {splitter[-1].text}"


def _drop_empty_parts(root: Element) -> None:
    for container in list(root):
        if not any(_tidy(splitter) for splitter in container.findall("Splitter")):
            root.remove(container)
    root.set("Containers", str(len(root)))


def _tidy(part: Element) -> bool:
    """Make the counts, sizes and front tab of an area or a splitter fit what is left in it. False if nothing is."""
    if part.tag == "Area":
        part.set("Tabs", str(len(part)))
        open_names = [entry.get("Name", "") for entry in part if entry.get("Closed") == "0"]
        if part.get("Current") not in open_names:
            part.set("Current", next(iter(open_names), ""))
        return len(part) > 0
    *children, sizes = part
    kept = []
    for child, size in zip(children, (sizes.text or "").split(), strict=True):
        if _tidy(child):
            kept.append(size)
        else:
            part.remove(child)
    part.set("Count", str(len(kept)))
    sizes.text = " ".join(kept)
    return bool(kept)

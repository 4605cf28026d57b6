"""Two stored runs side by side: their times, their registers, their findings, and what changed in the source."""

import difflib
from collections import defaultdict
from html import escape

from PySide6.QtWidgets import QDialog, QVBoxLayout, QWidget

from workbench.core.profile import Bottleneck, KernelProfile
from workbench.core.result import Timing, WorkloadRow
from workbench.history import Run
from workbench.profiling import comparison
from workbench.ui import appearance, widgets
from workbench.ui.model import marks, wording
from workbench.ui.model.theme import Theme


def _time(timing: Timing, wrong: bool) -> str:
    interval = f"{wording.duration(timing.low_ms)} to {wording.duration(timing.high_ms)}"
    text = f"{wording.duration(timing.median_ms)} ({interval})"
    return f"{text}, wrong result" if wrong and timing.name == "candidate" else text


def _workload(row: WorkloadRow) -> str:
    """Its values are part of its line's name, so only like rows stand side by side."""
    if row.timings:
        return _time(row.timings[0], False)
    return wording.headline(row.result).text if row.result else "Not run"


def _facts(run: Run) -> dict[str, str]:
    result, entry = run.result, run.entry
    by_name = defaultdict(list)
    for kernel in result.kernels:
        by_name[kernel.name].append(kernel)
    return {
        "File": entry.candidate,
        "Outcome": wording.headline(result).text,
        "Run on": ", ".join(filter(None, (entry.problem, entry.size, entry.device_name))),
        **{f"Time of {wording.timing_name(t)}": _time(t, result.status == "incorrect") for t in result.timings},
        **{f"Workload {row.name}: {row.constants}": _workload(row) for row in result.workloads},
        **{f"Kernel {name}": wording.resources(kernels) for name, kernels in by_name.items()},
        **({"Profiled kernel": result.profile.kernel} if result.profile else {}),
    }


def _finding(found: Bottleneck | None, profile: KernelProfile | None) -> str:
    """Where nothing was looked for, an empty cell would read as mended."""
    if profile is None:
        return "not profiled"
    if found is None:
        return "–" if profile.measured else "– (no counters)"
    return " · ".join(filter(None, (found.title, f"line {found.line}" if found.line else "", found.gain_text)))


def _conclusion(old: Run, new: Run) -> str:
    a, b = old.entry, new.entry
    if not (a.median_ms and b.median_ms and a.low_ms and a.high_ms and b.low_ms and b.high_ms):
        return "Both runs need a benchmark for their times to be compared."
    if a.conditions != b.conditions:
        return "The problem, size, workloads, device or precision differ, so the times cannot be compared."
    if a.status != "ok" or b.status != "ok":
        return "Not both were found correct, so the times do not count."
    if a.low_ms <= b.high_ms and b.low_ms <= a.high_ms:
        return "No clear difference: the intervals overlap."
    gain = a.median_ms / b.median_ms
    return f"Run {b.id} is {wording.ratio(max(gain, 1 / gain))} {'faster' if gain > 1 else 'slower'} than run {a.id}."


def _diff(old: Run, new: Run, theme: Theme) -> str:
    backgrounds = {"+": theme.tint("good", 0.2), "-": theme.tint("bad", 0.2), "@": theme.raised}
    before, after, rows = marks.texts_of(old.request), marks.texts_of(new.request), []
    for name in sorted(before.keys() | after.keys()):
        lines = difflib.unified_diff(before.get(name, "").split("\n"), after.get(name, "").split("\n"), lineterm="")
        for line in list(lines)[2:]:
            text = f"{line} {name}" if line.startswith("@") else line
            style = f"margin:0; white-space:pre; background-color:{backgrounds.get(line[:1], theme.base)}"
            rows.append(f"<p style='{style}'>{escape(text)}</p>")
    return "".join(rows) or "The source is the same."


class ComparisonDialog(QDialog):
    def __init__(self, parent: QWidget, old: Run, new: Run, theme: Theme) -> None:
        super().__init__(parent)
        self.setWindowTitle(f"Run {old.entry.id} and Run {new.entry.id}")
        self.resize(min(1000, parent.window().width() - 60), min(660, parent.window().height() - 60))
        self.conclusion = widgets.label(_conclusion(old, new), wrap=True)
        self.table = widgets.Table("", f"Run {old.entry.id}", f"Run {new.entry.id}")
        before, after = _facts(old), _facts(new)
        for name in before | after:
            self.table.add(name, before.get(name, "–"), after.get(name, "–"))
        profiles = old.result.profile, new.result.profile
        for pair in comparison.paired(*profiles):
            self.table.add("Finding", *map(_finding, pair, profiles))
        if old.result.profile and new.result.profile:
            changes = comparison.sentence(old.result.profile, new.result.profile)
            self.conclusion.setText(f"{self.conclusion.text()} {changes}")
        self.table.fit_columns()
        self.table.setMaximumHeight(self.table.sizeHintForRow(0) * (min(self.table.topLevelItemCount(), 14) + 2))
        self.diff = widgets.browser("What changed")
        self.diff.setFont(appearance.code_font())
        self.diff.setHtml(_diff(old, new, theme))
        self.finished.connect(self.deleteLater)
        layout = QVBoxLayout(self)
        for widget in (self.conclusion, self.table, self.diff):
            layout.addWidget(widget)

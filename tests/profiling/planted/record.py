"""Records the planted kernels anew. Run `python -m tests.profiling.planted.record` on an idle GPU after an edit."""

import csv
import io
import json
import lzma
import re
from pathlib import Path

from tests.profiling import planted
from workbench.compiler.base.toolchain import find_tool
from workbench.engine import Engine
from workbench.worker.jobs.counters import export_pages


def trimmed(pages, source, first_line, spill_bytes):
    """The pages with nothing of the machine in them, and with the lines of `source`, whose first is `first_line`."""
    shift, rows, is_own = first_line - min(planted.ncu_line_figures(pages["source"])), [], False
    for row in filter(None, csv.reader(io.StringIO(pages["source"]))):
        if row[0] == "File Path":
            library = re.search(r"(include|triton/language)/.*", row[1])
            is_own, row[1] = not library, library[0] if library else source.name
        elif row[0].isdecimal():
            row[:2] = int(row[0]) + shift * is_own, ""
        rows.append(row)
    table = list(csv.reader(line for line in pages["raw"].splitlines() if line.startswith('"')))
    metrics = zip(*(column for column in zip(*table, strict=True) if re.match(_METRICS, column[0])), strict=True)
    return {"raw": _as_csv(metrics), "sass": pages["sass"], "source": _as_csv(rows), "spill_bytes": spill_bytes}


_METRICS = r"(?!device__)[a-z\d]+__|device__attribute_(multiprocessor_count|max_warps_per_multiprocessor)"


def _as_csv(rows):
    csv.writer(text := io.StringIO(), quoting=csv.QUOTE_ALL, lineterminator="\n").writerows(rows)
    return text.getvalue()


def save(recordings):
    (planted.FOLDER / "h100.json.xz").write_bytes(lzma.compress(json.dumps(recordings).encode()))


def main():
    wanted = {kernel: planted.CANDIDATE for kernel in (*planted.CAUSES, *planted.MENDED)}
    wanted |= {f"triton {kernel}": planted.TRITON_CANDIDATE for kernel in ("strided_load", "strided_load_mended")}
    recordings = {}
    with Engine() as engine:
        for name, source in wanted.items():
            result = engine.run(planted.request(kernel := name.split()[-1], candidate=source))
            assert result.counters, (result.summary, result.findings)
            pages = export_pages(find_tool("ncu"), Path(result.counters.report_path))
            spill_bytes = max(each.spill_bytes for each in result.kernels if each.name == kernel)
            recordings[name] = trimmed(pages, source, min(cost.line for cost in result.profile.lines), spill_bytes)
    save(recordings)


if __name__ == "__main__":
    main()

"""Finds the threads that store to a watched element, by running each kernel with probes in it."""

import functools
from collections import Counter
from dataclasses import dataclass

from workbench.compiler.line_tables import NoLines
from workbench.core.explanation import Writer
from workbench.parsers.mangled_names import short_name
from workbench.worker.explain import cuda_driver, ptx_probes
from workbench.worker.explain.cuda_driver import DriverError
from workbench.worker.explain.ptx_probes import Hit, Probed
from workbench.worker.explain.source_lines import SourceLines
from workbench.worker.explain.substitutes import KernelLaunch, Launches, Substitute, assemble
from workbench.worker.explain.write_log import WriteLog
from workbench.worker.models.candidate import Candidate


@dataclass(frozen=True)
class _ProbedKernel:
    substitute: Substitute
    module: Probed
    watch: int  # the address of its watch variable


class ProbedKernels:
    """The probed copies of a candidate's kernels, each made when it is first launched."""

    def __init__(self, launches: Launches) -> None:
        self.launches = launches
        self._made: dict[tuple[int, int], _ProbedKernel] = {}
        self._probed = functools.cache(ptx_probes.with_probes)

    def of(self, launch: KernelLaunch) -> _ProbedKernel:
        """Raises `NoLines` or `DriverError`."""
        key = launch.function, launch.threads
        if key not in self._made:
            ptx, symbol = launch.ptx()
            module = self._probed(ptx)
            image = assemble(module.text, symbol, launch, self.launches.arch)
            substitute = Substitute(launch, image, symbol, ptx_probes.variables(ptx))
            watch, _ = cuda_driver.variable(substitute.function, ptx_probes.WATCH)
            self._made[key] = _ProbedKernel(substitute, module, watch)
        return self._made[key]

    def close(self) -> None:
        for kernel in self._made.values():
            kernel.substitute.close()


class StoreWatch:
    """Adds to one forward pass's log what each launch does to the element."""

    def __init__(self, candidate: Candidate, kernels: ProbedKernels, log: WriteLog) -> None:
        self._candidate = candidate
        self._kernels = kernels
        self._log = log
        self._launches = Counter[str]()
        self._launch: KernelLaunch | None = None
        self._probed: _ProbedKernel | None = None

    def before(self, launch: KernelLaunch) -> Substitute | None:
        self._launches[short_name(launch.symbol)] += 1
        self._launch = self._probed = None
        if self._log.address is None:
            return None
        self._launch = launch
        try:
            self._log.catch_up()
            probed = self._kernels.of(launch)
            probed.substitute.take_over()
            cuda_driver.write(probed.watch, ptx_probes.watch_for(self._log.address))
        except (NoLines, DriverError) as reason:
            self._log.unwatched.append(f"The stores of {short_name(launch.symbol)} could not be watched: {reason}.")
            return None
        self._probed = probed
        return probed.substitute

    def after(self) -> None:
        if self._launch is None:
            return
        count, hits = 0, list[Hit]()
        try:
            if self._probed:
                count, hits = self._probed.module.hits(cuda_driver.read(self._probed.watch, ptx_probes.WATCH_BYTES))
                self._probed.substitute.hand_back()
            changed = self._log.changed()
        except DriverError:
            return  # the kernel has faulted, which the candidate's next call of CUDA reports
        name = short_name(self._launch.symbol)
        number = self._launches[name]
        if hits:
            lines = SourceLines.of(self._candidate, self._launch.library)
            writers = []
            for site, block, thread in hits:
                file, line = lines.innermost(site.places) or (None, None)
                writers.append(Writer("atomic" if site.atomic else "store", name, file, line, block, thread, number))
            self._log.add(writers, count)
        elif changed:
            file, line = self._log.python_line()
            self._log.add([Writer("call", name, file, line, launch=number)])
            if self._probed:
                self._log.remarks.append("No thread stored it by itself. A tensor copy (TMA) would look like that.")

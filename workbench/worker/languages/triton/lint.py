"""Compiles a candidate's Triton kernels from its text, as the last run launched them."""

from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from workbench.core.request import Request
from workbench.core.result import Diagnostic, KernelResources
from workbench.source import triton_text
from workbench.source.triton_text import Definition
from workbench.worker.languages.triton import builds, compiler, errors, launches
from workbench.worker.languages.triton.from_text import TextModule, Unknown, confined
from workbench.worker.languages.triton.functions import Functions

_MAY_BE_STALE = "The launch is that of the last run, and the host code has changed since. Compile to be sure."


def lint(request: Request, arch: str) -> tuple[tuple[Diagnostic, ...], tuple[KernelResources, ...]]:
    """The messages, and the kernels that were built. Before any run, only the names in triton.language are checked."""
    with compiler.cached_in_store(), compiler.without_gpu(arch), confined():
        found, kernels = _Lint(request, arch).run()
    places = {(each.line, each.column) for each in found}
    for definition in triton_text.definitions(request.candidate):
        # Warnings, since the compiler skips a branch that a constant rules out.
        unknown = errors.unknown_attributes(definition) if definition.is_jit else []
        found += [replace(each, severity="warning") for each in unknown if (each.line, each.column) not in places]
    return tuple(dict.fromkeys(found)), kernels


class _Lint:
    def __init__(self, request: Request, arch: str) -> None:
        self._request = request
        self._target = compiler.target_for(arch)
        self._functions = Functions([request.candidate])
        self._host_changed = False
        self._found: list[Diagnostic] = []

    def run(self) -> tuple[list[Diagnostic], tuple[KernelResources, ...]]:
        """The quick front end sees every kernel first, so that an error does not wait for another kernel's build."""
        planned = [each for each in self._planned() if self._attempt(*each, whole=False)]
        if any(each.severity == "error" for each in self._found):
            return self._found, ()
        built = [self._attempt(*each, whole=True) for each in planned]
        return self._found, builds.resources([each for each in built if isinstance(each, builds.Built)])

    def _planned(self) -> list[tuple[Definition, Any, dict[str, Any]]]:
        if (recording := launches.load(self._request)) is None:
            return []
        self._host_changed = recording.host != triton_text.host_digest(triton_text.python_files(self._request))
        module, planned = TextModule(self._request.candidate, self._functions), []
        for launch in recording.launches:
            if launch.tuned_out or launch.kernel not in module.kernels:
                continue
            recorded = launches.restore(launch, module.kernels, {})
            changes = module.launch_settings(launch.kernel) if self._host_changed else {}
            if not recorded or not (restored := launches.restore(launch, module.kernels, changes)):
                continue
            # The change to the host code may be what mends a launch that failed.
            if self._host_changed and launch.failed and recorded[0].constants == restored[0].constants:
                continue
            definition = self._functions.of(restored[0].fn)
            assert definition
            planned.append((definition, *restored))
        return planned

    def _attempt(
        self, definition: Definition, source: Any, options: dict[str, Any], whole: bool
    ) -> builds.Built | bool:
        def work() -> builds.Built | bool:
            if not whole:
                compiler.translate(source, self._target, options)
                return True
            kernel = compiler.build(source, self._target, options)
            compiler.check_fits(kernel)
            return builds.Built(definition, kernel)

        with suppress(Unknown):
            try:
                return work()
            except OSError:
                pass  # of the cache, and no fault of the kernel's
            except Exception as error:
                found = compiler.explain(error, definition, self._functions, work)
                if self._host_changed and not errors.is_about_a_name(found):
                    found = replace(found, severity="warning", hint=f"{found.hint or ''} {_MAY_BE_STALE}".strip())
                self._found.append(found)
        return False

"""The tools, and the server that offers them on standard input and output."""

import inspect
import re
import threading
from contextlib import suppress
from importlib import metadata
from typing import Annotated, Any, Literal

import anyio
from mcp.server.mcpserver import Context, MCPServer
from mcp.types import CallToolResult, TextContent, ToolAnnotations
from msgspec.structs import replace
from pydantic import Field

from workbench.core.precision import resolved, sixteen_bit_type
from workbench.core.published import GpuModeTask, ShapesProblem, SolProblem
from workbench.core.request import Action, ElementChoice, Source, WorkloadChoice
from workbench.core.result import Result
from workbench.core.sent import size_text
from workbench.engine import Engine
from workbench.mcp_server import replies, workloads_reply
from workbench.mcp_server.assembly_reply import Excerpt
from workbench.mcp_server.config import NO_CODE, ServerConfig, ServerError
from workbench.mcp_server.queue import CallQueue
from workbench.source import constants, documents, functions, published_text
from workbench.source.local_files import DATA_SUFFIXES

RIGHTS = "Candidates run as programs with the rights of the user who started this server. It is not a sandbox."
MAX_TENSORS = 40
MAX_FILES_SHOWN = 40
MAX_FILE_CHARACTERS = 30_000  # of all of a problem's files together

_TASK = (
    "Write one Python file that defines ModelNew, a drop-in replacement for the problem's Model: the same constructor "
    "arguments, the same forward arguments and, as the reference's weights are copied into it, the same parameters. "
    "Build its CUDA or C++ with torch.utils.cpp_extension.load_inline."
)

KernelCode = Annotated[
    str,
    Field(
        description="The whole text of a Python file that defines ModelNew, or what get_problem asks for, with its "
        "indentation. Not a path."
    ),
]
ProblemName = Annotated[
    str | None, Field(description="A name from list_problems, never a path. Leave it out for the default problem.")
]
Index = Annotated[
    list[int] | None, Field(description="An element of the output, such as [0, 3, 5]. Leave it out for the worst.")
]
Files = Annotated[
    dict[str, str] | None, Field(description="Texts of other files that kernel_code uses, by relative name. Optional.")
]
WorkloadName = Annotated[str | None, Field(description="Only this of the problem's workloads. Usually left out.")]
Backward = Annotated[
    bool, Field(description="Also the backward pass: the gradient of every floating-point input and parameter.")
]
KernelName = Annotated[str | None, Field(description="The name of one of its kernels. Usually left out.")]
Constants = Annotated[
    list[str] | None, Field(description="Constants of the problem to vary besides the batch and spatial sizes.")
]


def _task_for(problem: Source) -> str:
    if problem.entry:
        return (
            f"Write one Python file that defines {functions.plain_name(problem.entry)}, a drop-in replacement for the "
            f"problem's {problem.entry}, with the same arguments. It may be a function, a class, an autograd.Function "
            "or a torch.library operator of another namespace. Build its CUDA or C++ with load_inline, or use Triton."
        )
    match published_text.published_in(problem.text):
        case GpuModeTask():
            return (
                "Write a GPU MODE submission: one Python file whose custom_kernel(data) returns what ref_kernel does."
            )
        case SolProblem():
            return (
                "Write a SOL-ExecBench solution: the text of its solution.json, with every source's content, or one "
                "Python file whose run takes the reference's arguments and returns its outputs."
            )
        case ShapesProblem(forbidden=forbidden):
            task = "Write one Python file that defines Model, with the reference's constructor, state_dict and forward."
            return task + (f" Its text may not contain: {', '.join(forbidden)}." if forbidden else "")
    return _TASK


class Tools:
    """Each public method is a tool, and its docstring is what the model is told about it."""

    def __init__(self, config: ServerConfig, engine: Engine) -> None:
        self._config = config
        self._queue = CallQueue(engine)

    async def compile_kernel(
        self,
        context: Context,
        kernel_code: KernelCode,
        problem: ProblemName = None,
        files: Files = None,
        backward: Backward = False,
    ) -> CallToolResult:
        """Build a candidate. Returns the errors and warnings on the lines of kernel_code, with hints, and each
        kernel's registers and shared memory. Needs no GPU, and says nothing about correctness.
        """
        return await self._judge("compile", context, kernel_code, problem, files=files, backward=backward)

    async def run_correctness(
        self,
        context: Context,
        kernel_code: KernelCode,
        problem: ProblemName = None,
        files: Files = None,
        workload: WorkloadName = None,
        backward: Backward = False,
    ) -> CallToolResult:
        """Build a candidate and compare it with the problem's Model in float64, on several kinds of input. When it
        is wrong, returns the worst elements, the pattern that they follow and the end of what it printed.
        """
        return await self._judge(
            "check", context, kernel_code, problem, workload=workload, files=files, backward=backward
        )

    async def explain_kernel(
        self,
        context: Context,
        kernel_code: KernelCode,
        problem: ProblemName = None,
        index: Index = None,
        files: Files = None,
        workload: WorkloadName = None,
        backward: Backward = False,
    ) -> CallToolResult:
        """Check a candidate, then follow one wrong element back to where it was made. Use it when run_correctness
        fails and the cause is not plain.
        """
        element = ElementChoice(index=None if index is None else tuple(index))
        return await self._judge(
            "explain", context, kernel_code, problem, workload=workload, element=element, files=files, backward=backward
        )

    async def benchmark_kernel(
        self,
        context: Context,
        kernel_code: KernelCode,
        problem: ProblemName = None,
        files: Files = None,
        workload: WorkloadName = None,
        backward: Backward = False,
    ) -> CallToolResult:
        """Build and check a candidate, then time it beside PyTorch eager and, on a GPU, torch.compile. Returns median
        times with their intervals, speed-ups, and the change since the last correct benchmark.
        """
        return await self._judge(
            "bench", context, kernel_code, problem, workload=workload, files=files, backward=backward
        )

    async def profile_kernel(
        self,
        context: Context,
        kernel_code: KernelCode,
        problem: ProblemName = None,
        kernel: KernelName = None,
        files: Files = None,
        workload: WorkloadName = None,
        backward: Backward = False,
    ) -> CallToolResult:
        """Check and time a candidate, then say why its costliest kernel is slow: at most three findings, each with
        its line, its estimated gain and what to try, then the occupancy and the hottest lines. Without Nsight Compute
        or a GPU, the findings are those that the machine code shows.
        """
        return await self._judge(
            "profile",
            context,
            kernel_code,
            problem,
            workload=workload,
            counters_for=kernel or None,
            files=files,
            backward=backward,
        )

    async def show_assembly(
        self,
        context: Context,
        kernel_code: KernelCode,
        problem: ProblemName = None,
        kernel: KernelName = None,
        line: Annotated[int | None, Field(ge=1, description="Show only what this line of kernel_code became.")] = None,
        language: Literal["sass", "ptx"] = "sass",
        skip: Annotated[int, Field(ge=0, description="Rows of code to skip, for the next page.")] = 0,
        files: Files = None,
        backward: Backward = False,
    ) -> CallToolResult:
        """Build a candidate, and return each kernel's instruction mix and a page of SASS or PTX. Needs no GPU."""
        return await self._judge(
            "assembly",
            context,
            kernel_code,
            problem,
            Excerpt(language, kernel, line, skip),
            files=files,
            backward=backward,
        )

    async def check_shapes(
        self,
        context: Context,
        kernel_code: KernelCode,
        problem: ProblemName = None,
        vary: Constants = None,
        files: Files = None,
        workload: WorkloadName = None,
        backward: Backward = False,
    ) -> CallToolResult:
        """Check a candidate at odd and tiny sizes, and on strided and misaligned inputs. Returns the smallest case
        that fails, and the cases that fail or are refused.
        """
        return await self._judge(
            "shapes",
            context,
            kernel_code,
            problem,
            workload=workload,
            vary=tuple(vary or ()),
            files=files,
            backward=backward,
        )

    async def sanitize_kernel(
        self,
        context: Context,
        kernel_code: KernelCode,
        problem: ProblemName = None,
        files: Files = None,
        workload: WorkloadName = None,
        backward: Backward = False,
    ) -> CallToolResult:
        """Run a candidate under compute-sanitizer. Returns bad addresses, races, misused barriers and reads of unset
        memory, on the lines of kernel_code. Needs a GPU.
        """
        return await self._judge(
            "sanitize", context, kernel_code, problem, workload=workload, files=files, backward=backward
        )

    async def tune_kernel(
        self,
        context: Context,
        kernel_code: KernelCode,
        problem: ProblemName = None,
        files: Files = None,
        workload: WorkloadName = None,
        backward: Backward = False,
    ) -> CallToolResult:
        """Build, check and time every combination, up to 64, of the values that comments list, as in
        `constexpr int TILE = 16;  // tune: 8, 16, 32` or `BLOCK = 64  # tune: 64, 128`. Returns the fastest first.
        """
        return await self._judge(
            "tune", context, kernel_code, problem, workload=workload, files=files, backward=backward
        )

    async def list_problems(self) -> CallToolResult:
        """List the problems that the other tools' `problem` argument can name."""
        default, problems = self._config.default, self._config.problems.values()
        lines = [f"{each.name}{' (default)' * (each.name == default)}: {each.description}" for each in problems]
        listing = [{"name": each.name, "description": each.description} for each in problems]
        return _answer("\n".join(line.removesuffix(": ") for line in lines), {"default": default, "problems": listing})

    async def get_problem(self, context: Context, problem: ProblemName = None) -> CallToolResult:
        """Return a problem's source, and how candidates are judged: the device, the precision, and the shapes of the
        inputs, outputs and parameters.
        """
        try:
            chosen, request = self._config.problem(problem), self._config.request("describe", NO_CODE, problem)
        except ServerError as refusal:
            return _refused(refusal, "describe")
        result, _ = await self._queue.run(request, context.report_progress)
        tensors = sorted(result.tensors, key=lambda tensor: tensor.role == "parameter")[:MAX_TENSORS]
        size = " ".join([result.size or request.size, *(f"{key}={text}" for key, text in request.overrides.items())])
        where = f" on {result.device} ({result.device_name})" if result.device else ""
        outputs = {tensor.dtype for tensor in result.tensors if tensor.role == "output"}
        given = {tensor.dtype for tensor in result.tensors if tensor.role != "output"}
        precision = resolved(request.check.precision, sixteen_bit_type(outputs, given))
        lines = [f"{chosen.name} is judged{where} at size {size}, to {precision} precision."]
        described, workloads = workloads_reply.describe(result.workloads if result.workload else (), False)
        if workloads:
            heading = f"{chosen.name} is judged{where} at {len(result.workloads)} workloads, and must pass them all."
            lines = [heading, *described, f"At {result.workload}, the precision is {precision} and the tensors are:"]
        lines += ["Its gradients are judged too, so ModelNew needs a backward pass."] if request.backward else []
        lines += [f"{each.role} {each.name}: {each.dtype} {list(each.shape)}" for each in tensors]
        if more := len(result.tensors) - len(tensors):
            lines.append(f"… and {more} more tensors.")
        if result.status != "ok":
            lines.append(f"Its shapes are not known: {replies.plain(result.summary)}")
        task, source = _task_for(chosen.source), published_text.reference_of(chosen.source.text)
        data = {
            **{key: replies.plain(getattr(result, key)) for key in ("status", "summary", "device", "device_name")},
            "name": chosen.name,
            "size": result.size or request.size,
            "overrides": request.overrides,
            "precision": precision,
            "constants": constants.constants(chosen.source.text),
            "tensors": list(map(replies.plain, tensors)),
            **({"workloads": workloads} if workloads else {}),
            "task": task,
            "source": source,
        }
        helpers = _shown_files(request.problem_files)
        listed = [f"# The problem's file {name}:\n{text}" for name, text in helpers.items()]
        data |= {"files": helpers} if helpers else {}
        return _answer("\n".join([*lines, task, "", source, *listed]), data)

    async def _judge(
        self,
        action: Action,
        context: Context,
        code: str,
        problem: str | None,
        excerpt: Excerpt | None = None,
        files: dict[str, str] | None = None,
        workload: str | None = None,
        backward: bool = False,
        **fields: Any,
    ) -> CallToolResult:
        if backward:  # a call may add it, but not take the server's away
            fields["backward"] = True
        if workload:
            fields["workloads"] = WorkloadChoice((workload,))
        try:
            candidate = replace(documents.from_text(replies.CODE, code).source, name=_candidate_name(context))
            if re.fullmatch(r"[\w./~-]+\.(py|cu|cpp|txt|md|json)", candidate.text.strip()):
                raise ServerError(f"{replies.CODE} is a file's name. Send the file's text: this server opens no path.")
            request = replace(self._config.request(action, candidate, problem, files), **fields)
        except (documents.DocumentError, ServerError) as refusal:
            return _refused(refusal, action)
        result, log = await self._queue.run(request, context.report_progress)
        return _answer(*replies.reply(result, request, log, excerpt))


def serve(config: ServerConfig, engine: Engine) -> None:
    """Return when the client has gone and its jobs have ended."""
    default = f" The default problem is {config.default}." if config.default else ""
    instructions = f"Builds, checks and times GPU kernels for PyTorch. Read get_problem first.{default} {RIGHTS}"
    server: MCPServer[None] = MCPServer(
        "kernel-workbench", "Kernel Workbench", instructions=instructions, version=_version(), log_level="WARNING"
    )
    tools = Tools(config, engine)
    checking = (
        tools.compile_kernel,
        tools.run_correctness,
        tools.explain_kernel,
        tools.check_shapes,
        tools.sanitize_kernel,
    )
    speeding_up = tools.benchmark_kernel, tools.profile_kernel, tools.show_assembly, tools.tune_kernel
    for tool in (*checking, *speeding_up):
        server.add_tool(tool, description=f"{_purpose(tool)} It executes the file.")
    for query in (tools.list_problems, tools.get_problem):
        server.add_tool(query, description=_purpose(query), annotations=ToolAnnotations(read_only_hint=True))
    if not config.settings.stock_build:
        # Outside any call: a client that gave up on the first build would otherwise start this minute's work anew.
        threading.Thread(target=engine.prepare, daemon=True).start()
    try:
        anyio.run(server.run_stdio_async)
    except* BrokenPipeError:
        pass  # the client went while it was being answered


def _shown_files(files: tuple[Source, ...]) -> dict[str, str]:
    """A problem's helpers, nearest first. Of data, which may hold the expected answers, only the size is shown."""
    shown, room = {}, MAX_FILE_CHARACTERS
    for file in sorted(files, key=lambda file: file.name.count("/"))[:MAX_FILES_SHOWN]:
        fits = len(file.text) <= room and not file.name.endswith(DATA_SUFFIXES)
        shown[file.name] = file.text if fits else f"({size_text(file.size_bytes)}, not shown)"
        room -= len(shown[file.name])
    return shown


def _version() -> str:
    with suppress(metadata.PackageNotFoundError):
        return metadata.version("kernel-workbench")
    return ""


def _purpose(tool: Any) -> str:
    return " ".join((inspect.getdoc(tool) or "").split())


def _candidate_name(context: Context) -> str:
    """What tells an agent's runs, and which agent's, from a person's in the history."""
    client = context.session.client_params
    words = re.findall(r"[a-z0-9]+", client.client_info.name.lower()[:32]) if client else []
    return f"{'-'.join(['agent', *words])}.py"


def _answer(text: str, data: dict[str, Any], is_error: bool = False) -> CallToolResult:
    return CallToolResult(content=[TextContent(type="text", text=text)], structured_content=data, is_error=is_error)


def _refused(reason: Exception, action: Action) -> CallToolResult:
    """Only a call that cannot be served is an error. A wrong kernel is a result."""
    return _answer(*replies.reply(Result("not_checked", str(reason), action)), is_error=True)

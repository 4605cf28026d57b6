"""Compile, Show Assembly and compiling as you type, for Triton, without a GPU."""

import uuid

import pytest

from workbench.core.request import Request, Source

pytestmark = pytest.mark.recent_triton
OTHER = "@triton.jit\ndef other(out):\n    tl.store(out, {})\n"
BOTH = "tile[(1,)](x, out, 1.5, N=32)\nother[(1,)](out)"
AUTOTUNE = "@triton.autotune([triton.Config({{'N': n}}) for n in {}], key=[])\n"
TOO_LARGE = """
wide = tl.load(source + tl.arange(0, 32)[:, None] * 4096 + tl.arange(0, 1024)[None, :])
y = tl.dot(wide, tl.load(out + tl.arange(0, 1024)[:, None] + rows[None, :] * 1024))
"""


def errors(result):
    return [each for each in result.diagnostics if each.severity == "error"]


@pytest.mark.parametrize(("arch", "built_for"), [("sm_90", "sm_90a"), ("sm_80", "sm_80")])
def test_compile_gives_the_registers_on_the_kernels_line(tile, arch, built_for):
    result = tile.run("compile", arch=arch)
    assert (result.status, result.summary) == ("ok", "Compiled 1 Triton kernel.")
    [kernel] = result.kernels
    assert (kernel.name, kernel.arch, kernel.registers > 8) == ("tile", built_for, True)
    assert tile.line(kernel.line).startswith("def tile")


@pytest.mark.parametrize(
    ("body", "marked", "hint"),
    [
        ("y = x * scael", "scael", "Did you mean scale?"),
        ("é = 2; y = tl.maximun(x, é)", "maximun", "Did you mean maximum?"),
        ("y = x + tl.arange(0, 24)", "tl.arange(0, 24)", "power of two"),
        ("y = tl.dot(x, x.to(tl.float16))", "tl.dot(x, x.to(tl.float16))", "one dtype"),
        ("y = x + tl.zeros((3, 5), tl.float32)", "tl.zeros((3, 5), tl.float32)", "power of two"),
        ("y = x * halve(2)", "halve", "only triton.language"),
        ("y = inner(x)", "tl.arange(0, 7)", "power of two"),
    ],
)
def test_an_error_lands_on_its_own_text_with_a_hint(tile, body, marked, hint):
    prelude = "def halve(v): return v / 2\n@triton.jit\ndef inner(v):\n    return v + tl.arange(0, 7)\n"
    result = tile.run("compile", body, prelude=prelude)
    [error] = errors(result)
    assert (result.status, tile.marked(error)) == ("compile_error", marked)
    assert hint in error.hint


def test_too_much_shared_memory_depends_on_the_architecture(tile):
    result = tile.run("compile", TOO_LARGE, arch="sm_89")
    [error] = errors(result)
    assert (tile.marked(error), "sm_89 allows 101,376" in error.message) == ("tile", True)
    assert "num_stages" in error.hint


def test_one_compile_shows_the_typos_of_every_kernel(tile):
    result = tile.run("compile", "y = x * scael\ny = y + bais", prelude=OTHER.format("nought"), launch=BOTH)
    found = [(each.severity, tile.marked(each)) for each in result.diagnostics]
    assert found == [("error", "scael"), ("error", "nought"), ("warning", "bais")]


def test_a_launch_that_lacks_an_argument_is_an_error_on_its_line(tile):
    [error] = errors(tile.run("compile", launch="tile[(1,)](x, out, N=32)"))
    assert error.message == "tile() missing 1 required positional argument: 'scale'"
    assert tile.line(error.line).startswith("tile[")


def test_a_kernel_that_was_not_built_is_never_called_compiled(tile):
    alone = tile.run("compile", problem=False)
    assert (alone.status, "Give the problem" in alone.summary) == ("not_checked", True)
    skipped = tile.run("compile", prelude=OTHER.format("typo"), launch=BOTH.replace("\n", "\nif len(x) > 99: "))
    assert (skipped.status, [tile.marked(each) for each in skipped.diagnostics]) == ("not_checked", ["other"])
    unused = tile.run("compile", prelude=OTHER.format("typo"))
    assert (unused.status, unused.summary) == ("ok", "Compiled 1 Triton kernel; nothing launches other.")


def test_a_failed_build_that_the_candidate_catches_counts_unless_another_kernel_takes_its_place(tile):
    catching = "try: other[(1,)](out)\nexcept Exception: {}"
    hidden = tile.run("check", prelude=OTHER.format("typo"), launch=catching.format("out = x * 1.5"))
    assert hidden.status == "compile_error"
    replaced = tile.run("check", prelude=OTHER.format("typo"), launch=catching.format("tile[(1,)](x, out, 1.5, 32)"))
    assert (replaced.status, [each.severity for each in replaced.diagnostics]) == ("ok", ["warning"])


def test_compile_needs_no_memory_for_large_tensors_and_keeps_the_values_of_small_ones(tile):
    launch = "huge = torch.randn(50_000, 20_000).cuda().exp()\ntile[(1,)](huge, out, 1.5, N=torch.tensor(32).item())"
    assert tile.run("compile", launch=launch).status == "ok"


def test_every_configuration_of_an_autotuner_is_checked(tile):
    launch = "tile[(1,)](x, out, 1.5)"
    assert len(tile.run("compile", decorators=AUTOTUNE.format((32, 16)), launch=launch).kernels) == 1
    assert tile.run("compile", decorators=AUTOTUNE.format((32, 24)), launch=launch).status == "compile_error"


def test_an_edit_builds_only_the_kernel_that_changed_and_the_other_keeps_its_lines(tile):
    tile.run("compile", prelude=OTHER.format(0), launch=BOTH)
    moved = tile.run("assembly", prelude=f"\n\n{OTHER.format(uuid.uuid4().int % 10**7)}", launch=BOTH)
    assert {build.name: build.kind for build in moved.builds} == {"tile": "cached", "other": "device"}
    own = {listing.language: listing.lines for listing in moved.listings if listing.kernel == "tile"}
    assert list(own) == ["ttir", "ttgir", "ptx", "sass"]
    for language, store in (("ttir", "tt.store"), ("ttgir", "tt.store"), ("ptx", "st.global"), ("sass", "STG")):
        assert {tile.line(each.line) for each in own[language] if store in each.text} == {"tl.store(out + at, y)"}


def test_code_from_tritons_library_belongs_to_the_line_that_calls_it(tile):
    listings = tile.run("assembly", "y = x - tl.sum(x, axis=0)").listings
    [ptx] = (listing for listing in listings if listing.language == "ptx")
    assert {tile.line(each.line) for each in ptx.lines if "shfl" in each.text} == {"y = x - tl.sum(x, axis=0)"}


def test_an_edited_global_dtype_is_not_served_from_the_cache(tile):
    def code(dtype):
        listings = tile.run("assembly", "y = x.to(KIND)", prelude=f"KIND = tl.{dtype}").listings
        return "\n".join(line.text for line in listings[0].lines)

    assert ("xf16" in code("float16"), "xbf16" in code("bfloat16")) == (True, True)


def test_an_edited_default_or_imported_constant_is_not_served_from_the_cache(tile):
    def code(default, imported):
        prelude = f"import sizes\nS = tl.constexpr({default})\n@triton.jit\ndef f(v, s: tl.constexpr = S): return v + s"
        sizes = Source("sizes.py", f"import triton.language as tl\nSHIFT = tl.constexpr({imported})")
        result = tile.run("assembly", "y = f(at) * sizes.SHIFT", prelude=prelude, local_files=(sizes,))
        return "\n".join(line.text for line in result.listings[0].lines)

    for numbers in ((701, 801), (702, 801), (702, 802)):
        listing = code(*numbers)
        assert all(f"<{number}>" in listing for number in numbers)


def test_a_kernel_that_is_made_by_a_call_is_compiled(tile):
    text = "import triton\ndef plain(out):\n    typo\nkernel = triton.jit(plain)\nkernel[(1,)](1.0)\n"
    result = tile.engine.run(Request("compile", Source(tile.name, text), device="cpu", arch="sm_90"))
    assert (result.status, [each.line for each in errors(result)]) == ("compile_error", [3])


class TestAsYouType:
    def test_before_any_run_only_names_are_checked(self, tile):
        result = tile.run("lint", "y = tl.maximun(x, scael) + tl.arange(0, 24)")
        assert [(each.severity, tile.marked(each)) for each in result.diagnostics] == [
            ("warning", "maximun"),
            ("warning", "scael"),
        ]

    def test_the_last_launch_gives_errors_and_registers_and_the_next_run_its_build(self, tile):
        prelude = "import math\nSHIFT = tl.constexpr(math.log(2) * 3)"
        tile.run("compile", prelude=prelude)
        [error] = tile.run("lint", "y = tl.dot(x, x.to(tl.float16))", prelude=prelude).diagnostics
        assert (error.severity, tile.marked(error)) == ("error", "tl.dot(x, x.to(tl.float16))")
        body = f"y = x + SHIFT + {uuid.uuid4().int % 10**7}"
        assert [kernel.name for kernel in tile.run("lint", body, prelude=prelude).kernels] == ["tile"]
        assert [build.kind for build in tile.run("compile", body, prelude=prelude).builds] == ["cached"]

    def test_an_edited_launch_is_followed(self, tile):
        wrong = "tile[(1,)](x, out, 1.5, N=24)"
        tile.run("compile", launch=wrong)
        assert tile.run("lint", launch=wrong).status == "compile_error"
        assert tile.run("lint").diagnostics == ()
        assert tile.run("lint", launch="tile[(1,)](x, out, 1.5, N=len(x))").diagnostics == ()
        tile.run("compile")
        assert [each.severity for each in tile.run("lint", launch=wrong).diagnostics] == ["warning"]

    @pytest.mark.parametrize(
        ("prelude", "body"),
        [
            ("open({path}, 'w')", "y = x"),
            ("SHIFT = tl.constexpr(open({path}, 'w').write(''))", "y = x + SHIFT"),
            ("@triton.constexpr_function\ndef shift():\n    return open({path}, 'w').write('')", "y = x + shift()"),
            ("import os", "os.mkdir({path}); y = x"),
            ("", "y = x; triton.knobs.os.mkdir({path})"),
            ("", "y = x; tl.core.builtins.open({path}, 'w')"),
        ],
    )
    def test_none_of_the_users_python_runs(self, tile, tmp_path, prelude, body):
        path = tmp_path / "ran"
        tile.run("compile")
        result = tile.run("lint", body.format(path=repr(str(path))), prelude=prelude.format(path=repr(str(path))))
        assert not path.exists()
        assert "failed, not your kernel" not in result.summary


def test_with_backward_compile_builds_the_kernel_that_only_the_backward_launches(tile):
    prelude = OTHER.format(0.0) + (
        "class Op(torch.autograd.Function):\n"
        "    forward = staticmethod(lambda context, x, out: out)\n"
        "    @staticmethod\n    def backward(context, g):\n        other[(1,)](g)\n        return g, None\n"
    )
    launch = "tile[(1,)](x, out, 1.5, N=32)\nout = Op.apply(x, out)"
    result = tile.run("compile", prelude=prelude, launch=launch, backward=True)
    assert (result.status, result.summary) == ("ok", "Compiled 2 Triton kernels.")

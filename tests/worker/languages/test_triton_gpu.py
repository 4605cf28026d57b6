"""What only a GPU shows of Triton: tuning, the profile and the sanitizer."""

import uuid

import pytest

pytestmark = [pytest.mark.gpu, pytest.mark.recent_triton]
ON_GPU = {"device": "cuda:0", "arch": None}


def test_tuning_is_shown_and_is_repeated_only_for_an_edit_of_its_kernel(tile):
    def tuning(body, prelude=""):
        decorators = "@triton.autotune([triton.Config({'N': 32}, num_warps=w) for w in (1, 4)], key=['scale'])\n"
        result = tile.run(
            "check",
            body,
            prelude=prelude,
            decorators=decorators,
            launch="tile[lambda meta: (1,)](x, out, 1.5)",
            **ON_GPU,
        )
        assert (result.status, len(result.kernels)) == ("ok", 1), result.summary
        return result.autotuning[0]

    body = f"y = x * scale  # {uuid.uuid4()}"
    first, moved, edited = tuning(body), tuning(body, "\n\nUNUSED = 1"), tuning(f"{body}.")
    assert [each.remembered for each in (first, moved, edited)] == [False, True, False]
    assert (first.key, moved.configs) == ("scale=1.5", first.configs)
    assert 0 < first.configs[0].median_ms <= first.configs[1].median_ms


def test_errors_of_a_real_launch_land_on_their_lines(tile):
    result = tile.run("check", "y = x * scael", **ON_GPU)
    assert (result.status, tile.marked(result.diagnostics[0])) == ("compile_error", "scael")
    body = "wide = tl.load(source + rows[:, None] * 4096 + tl.arange(0, 2048)[None, :])\ny = tl.dot(wide, wide.T)"
    result = tile.run("check", body, **ON_GPU)
    assert (result.status, tile.marked(result.diagnostics[0])) == ("compile_error", "tile")


def test_the_sanitizer_reaches_the_python_line(tile):
    body = "y = x * scale\ntl.store(out + at + 1024, y)"
    result = tile.run("sanitize", body, sanitizer_tools=("memcheck",), **ON_GPU)
    assert (result.status, tile.line(result.diagnostics[0].line)) == ("runtime_error", "tl.store(out + at + 1024, y)")


def test_the_profile_knows_where_a_kernel_is_defined(tile):
    [span] = (span for span in tile.run("profile", **ON_GPU).timelines[0].spans if span.name == "tile")
    assert tile.line(span.line).startswith("def tile")

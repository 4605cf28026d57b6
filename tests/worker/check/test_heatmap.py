"""Tiles and the named pattern point at the wrong elements."""

import numpy as np
import pytest

from workbench.core.tiles import NOT_FINITE, UNWRITTEN, TileQuery
from workbench.engine import EngineError

IMAGES = dict(constants="B, L = 4, 35", inputs="torch.rand(B, 6, 20, L)")


def damaged(judge, damage, **arguments):
    return judge("x + 1", f"y = x + 1\n{damage}\nreturn y", **(IMAGES | arguments))


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        ("y[2] += 1", "Wrong only in batch item 2."),
        ("y[:, 5] = 0", "Wrong only in channel 5."),
        ("y[1:] = y[0]", "batch items 1 to 3"),
        ("y[..., 32:] = 0", "the last partial tile along axis 3 (indices 32 to 34"),
        ("y.view(-1)[16384:] = 0", "the last 416 elements, the last partial tile"),
        ("y[..., 1::4] = 0", "every 4th index of axis 3, from 1"),
        ("y.view(-1)[3::32] = 0", "every 32nd element, from flat index 3"),
        ("y = F.pad(y[..., 1:-1, 1:-1], [1, 1, 1, 1])", "the border, 1 wide"),
        ("y = y.roll(-1, 2)", "shifted by one along axis 2: index i holds what belongs at i+1"),
        ("y *= 0.5", "0.5 times"),
        ("y += 0.25", "the same +0.25"),
        ("y = torch.empty_like(x)", "The output was never written."),
        ("z = torch.empty_like(x); z[:, :5] = y[:, :5]; y = z", "Never written: channel 5."),
        ("y += torch.nan", "Every value is NaN or infinite."),
        ("y[1, 2, 3, 4] = torch.nan", "NaN or infinite only in the element at [1, 2, 3, 4]."),
    ],
)
def test_a_clear_pattern_is_named(judge, damage, words):
    assert words in damaged(judge, damage).check.outputs[0].pattern


@pytest.mark.parametrize(
    ("unwritten", "pattern"),
    [
        ("skip.view(-1)[::8]", "Never written: every 8th element, from flat index 0."),
        ("skip.view(-1)[5::24]", "Never written: every 24th element, from flat index 5."),
        ("skip[..., ::4]", "Never written: every 4th index of axis 3, from 0."),
        ("skip[:, 5, :, :30]", "Never written: 2,400 elements, only in channel 5."),
    ],
)
def test_a_pattern_agrees_with_the_count(judge, unwritten, pattern):
    damage = f"skip = x < 0; {unwritten} = True; z = torch.empty_like(x); z[~skip] = y[~skip]; y = z"
    assert damaged(judge, damage, inputs="torch.rand(4, 8, 20, 36)").check.outputs[0].pattern == pattern


@pytest.mark.parametrize(
    "damage",
    [
        "y += x < 0.01",
        "y += x < 0.5",
        "y[..., ::5] += x[..., ::5] < 0.1",
        "y = y * y",
        "y[..., :-3] += x[..., :-3]",
        "y[..., -1, :] = y[..., 3, 9] = 0",
        "y[0, 0, 0, 1] = y[0, 3, 7, 9] = y[0, 4, 9, 5] = 0",
    ],
)
def test_scattered_errors_get_no_name(judge, damage):
    result = damaged(judge, damage)
    assert result.status == "incorrect"
    assert result.check.outputs[0].pattern is None


def test_one_bad_element_stays_visible_at_every_zoom(judge, engine):
    # More elements than one piece of the comparison holds.
    result = damaged(judge, "y[2, 301, 1717] += 0.5", constants="B, L = 3, 2001", inputs="torch.rand(B, 601, L)")
    (output,) = result.check.outputs
    assert (output.wrong, output.worst[0].index) == (1, (2, 301, 1717))
    assert sum(output.histogram.counts) == 3 * 601 * 2001

    for rows, columns in ((1, 2), (2, 0), (None, 1)):
        tile = engine.tile(TileQuery(result.check.token, 0, rows, columns, "over_bound", max_rows=7, max_columns=9))
        ((row, column),) = np.argwhere(tile.values("error") > 1)
        assert row == (0 if rows is None else output.worst[0].index[rows] // tile.row_step)
        assert column == output.worst[0].index[columns] // tile.column_step
        assert np.unravel_index(tile.indices()[row, column], output.shape) == (2, 301, 1717)

    close = TileQuery(result.check.token, 0, 1, 2, slices={0: 2}, rows=(300, 303), columns=(1715, 1719))
    tile = engine.tile(close)
    assert (tile.height, tile.width, tile.row_step, tile.column_step) == (3, 4, 1, 1)
    assert tile.values("error")[1, 2] == pytest.approx(0.5, abs=1e-6)
    assert np.array_equal(np.abs(tile.values("candidate") - tile.values("reference")), tile.values("error"))
    assert engine.tile(TileQuery(result.check.token, 0, 1, 2, slices={0: 1})).values("error").max() < 1e-6


def test_nan_and_unwritten_cells_are_told_apart(judge, engine):
    damage = "z = torch.empty_like(x); z[1:] = y[1:]; z[3, 2] = torch.nan; y = z"
    marks = engine.tile(TileQuery(damaged(judge, damage).check.token, 0, 0, 1)).marks()
    assert marks.tolist() == [[UNWRITTEN] * 6, [0] * 6, [0] * 6, [0, 0, NOT_FINITE, 0, 0, 0]]


def test_a_bad_query_loses_nothing_and_an_old_token_gets_no_tile(judge, engine):
    token = damaged(judge, "pass").check.token
    with pytest.raises(EngineError, match="no pair of axes"):
        engine.tile(TileQuery(token, 0, 1, 9))
    assert engine.tile(TileQuery(token, 0, 1, 2)).height == 6
    damaged(judge, "pass")
    assert engine.tile(TileQuery(token, 0, 1, 2)) is None

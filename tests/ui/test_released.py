"""What the first release stored opens whole. Its own window wrote released/; only the folder's name was replaced."""

import base64
import json
import zlib
from pathlib import Path

from workbench.core.request import Source
from workbench.paths import data_dir
from workbench.ui.model.settings import settings_path

RELEASED = Path(__file__).with_name("released")


def test_the_first_releases_settings_tabs_and_layout_open_whole(open_window, tmp_path):
    (tmp_path / "clean.py").write_text("clean = 1\n")
    (tmp_path / "dirty.py").write_bytes("größe = 1\r\nb = 2\r\n".encode("utf-16"))
    (tmp_path / "task.py").write_text("def get_inputs(): return []\n")
    for name, path in (("settings.json", settings_path()), ("session.json", data_dir() / "sessions" / "old.json")):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text((RELEASED / name).read_text("utf-8").replace("FOLDER", str(tmp_path)), "utf-8")
    stored = json.loads(settings_path().read_text())

    app = open_window()

    state, tabs, docks = app.state, app.window.tabs, app.window.docks
    assert not tabs.notices.bars and not any(buffer.notices.bars for buffer in tabs.buffers)
    del stored["version"]
    stored["recent_files"] = tuple(stored["recent_files"])
    assert {name: getattr(state.settings, name) for name in stored} == stored and state.theme.name == "light"
    assert [(b.name, b.editor.text(), b.unsaved, b.problem.name) for b in tabs.buffers] == [
        ("cpp_starter.py", "# edited\n# a starter\n", True, "deconv2d_softmax"),
        ("clean.py", "clean = 1\n", False, "cvae_loss"),
        ("reply.py", "import torch\nclass ModelNew: pass\n", False, "cvae_loss"),
        ("a_run7.py", "old = 1\n", False, "cvae_loss"),
        ("dirty.py", "größe = 42\nb = 2\n", True, "task"),
    ]
    _, _, reply, version, dirty = tabs.buffers
    assert reply.wrapper_path == tmp_path / "reply.txt" and version.stored_files == (Source("tile.cuh", "// then\n"),)
    assert app.buffer is dirty and dirty.editor.caret_place() == (2, 3) and state.folder == tmp_path
    assert (state.options.check.precision, state.options.check.seed, state.options.check.atol) == ("half", 5, 0.5)
    assert docks.docks["log"].isClosed() and docks.docks["files"].isClosed() and "tune" in docks.front_pages()
    assert app.window.panels.reference.isVisible() and app.window.panels.heatmap.isVisible()
    assert docks.docks["history"].dockAreaWidget() is docks.docks["diagnostics"].dockAreaWidget()
    assert app.window.files.save(dirty)
    assert dirty.path.read_bytes() == "größe = 42\r\nb = 2\r\n".encode("utf-16")


def released_layout(*changes):
    """The first release's stored layout, with pieces of its text replaced as its user's dragging would have."""
    text = zlib.decompress(base64.b64decode(json.loads((RELEASED / "session.json").read_text())["layout"])[4:]).decode()
    for old, new in changes:
        assert old in text
        text = text.replace(old, new)
    return len(text).to_bytes(4, "big") + zlib.compress(text.encode())


def floated(app, name):
    geometry = bytes(app.window.saveGeometry().toHex(ord(" ")).data()).decode()
    entry = f'<Widget Name="{name}" Closed="0"/>'
    container = (
        f'<Container Floating="1"><Geometry>{geometry}</Geometry><Splitter Orientation="|" Count="1">'
        f'<Area Tabs="1" Current="{name}">{entry}</Area><Sizes>400 </Sizes></Splitter></Container>'
    )
    return (entry, ""), ("</QtAdvancedDockingSystem>", container + "</QtAdvancedDockingSystem>")


def test_what_the_user_moved_in_the_first_release_stays_where_it_was_put(app):
    docks = app.window.docks
    layout = released_layout(
        *floated(app, "history"),
        *floated(app, "options"),
        ('Containers="1"', 'Containers="3"'),
        ('Tabs="5" Current="options"', 'Tabs="5" Current="outline"'),
        ('Current="tune"', 'Current="errors"'),
        ("781 581", "500 862"),
    )

    assert docks.restore(layout)

    assert docks.docks["history"].isFloating() and len(docks.manager.floatingWidgets()) == 1
    assert all(map(docks.is_showing, ("outline", "errors", "reference")))
    app.until(lambda: app.window.tabs.width() < app.window.panels.reference.width(), 10)


def test_a_damaged_layout_is_refused_and_the_window_stays_as_it_was(app):
    for layout in (
        b"",
        b"junk",
        released_layout(('Name="heatmap"', 'Name="other"')),
        released_layout(("<Sizes>4", "<")),
    ):
        assert not app.window.docks.restore(layout)
        assert app.window.panels.heatmap.isVisible()

"""Starting the application as a user does."""

import os
import subprocess
import sys

import pytest

LAUNCH = "from workbench.cli import main; main()"


def launch(prelude="", **variables):
    kept = {k: v for k, v in os.environ.items() if k not in ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM")}
    command = [sys.executable, "-c", prelude + LAUNCH]
    return subprocess.run(command, env=kept | variables, capture_output=True, text=True, timeout=120, check=False)


@pytest.mark.parametrize(
    ("variables", "cause"), [({}, "there is no display"), ({"QT_QPA_PLATFORM": "no-such"}, "Qt could not start")]
)
def test_without_a_screen_it_says_so_and_shows_the_command_line(variables, cause):
    ended = launch(**variables)

    assert ended.returncode == 2
    assert cause in ended.stderr and "kernel-workbench check PROBLEM" in ended.stderr


def test_a_system_library_that_does_not_load_is_named_with_the_packages_to_install(tmp_path):
    (tmp_path / "libEGL.so.1").write_bytes(b"not a library")
    folders = os.pathsep.join([str(tmp_path), os.environ.get("LD_LIBRARY_PATH", "")])

    ended = launch(QT_QPA_PLATFORM="offscreen", LD_LIBRARY_PATH=folders)

    assert ended.returncode == 2
    assert "libEGL.so.1" in ended.stderr and "apt-get install" in ended.stderr


def test_the_window_opens_without_torch_or_the_plots_and_closes_cleanly(tmp_path):
    prelude = """
import sys
from workbench.ui.shell.window import Window
def look(self):
    slow = {"torch", "pyqtgraph", "jedi", "typer", "importlib.metadata", "tomllib", "workbench.client.ssh.link"}
    print(sorted(slow & set(sys.modules)), self.isVisible())
    print(self.tabs.current.name, self.store.state.problem.name)
    self.close()
Window.warm_up = look
sys.argv[1:] = ["mine.py", "--problem", "cvae_loss"]
"""
    (tmp_path / "mine.py").write_text("class ModelNew: pass")
    prelude = prelude.replace('"mine.py"', repr(str(tmp_path / "mine.py")))

    ended = launch(prelude, QT_QPA_PLATFORM="offscreen", XDG_DATA_HOME=str(tmp_path), XDG_CONFIG_HOME=str(tmp_path))

    assert (ended.returncode, ended.stdout) == (0, "[] True\nmine.py cvae_loss\n"), ended.stderr

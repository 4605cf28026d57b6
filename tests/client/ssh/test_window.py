"""The window's choice of a host, made as a person would make it."""

import json

from PySide6.QtCore import Qt
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication

from tests.client.ssh.conftest import running
from tests.ui.conftest import open_window  # noqa: F401 - a fixture
from workbench.core.environment import Environment, Gpu
from workbench.ui.model.settings import Settings, load_settings, settings_path
from workbench.ui.runs.device_selector import HERE, HOST, HOSTS

# ruff: noqa: F811

TWO_GPUS = Environment(tuple(Gpu(f"cuda:{n}", "NVIDIA H100 80GB HBM3", "sm_90", 80 << 30) for n in range(2)), ())


def add_host(driver, login, folder=""):
    driver.pick(driver.window.toolbar.device, HOSTS)
    dialog = driver.window.hosts.dialog
    QTest.keyClicks(dialog.folder, folder)
    driver.enter(dialog.login, login)
    return dialog


def test_a_host_fails_is_mended_runs_drops_and_comes_back(box, open_window):
    driver = open_window()
    window, notices = driver.window, driver.window.tabs.notices
    dialog = add_host(driver, f"box:{box.wire.port}", "~/nowhere")
    connections = box.wire.connections
    window.controller.warm_up()
    assert (dialog.isVisible(), window.toolbar.device.currentText()) == (False, "connecting…")
    driver.until(lambda: "no Python in ~/nowhere" in notices.text("host"))
    assert window.status.modes.text() == f"box:{box.wire.port}: not connected"
    assert box.wire.connections == connections + 1

    driver.answer(notices, "Edit…")
    assert (dialog.login.text(), dialog.folder.text()) == (f"box:{box.wire.port}", "~/nowhere")
    dialog.login.setText("wired")
    driver.enter(dialog.folder, box.install)
    driver.until(lambda: driver.state.environment)
    assert (notices.text("host"), driver.state.settings.hosts) == ("", (box.host("wired"),))
    driver.pick(window.toolbar.device, "cpu")
    assert window.toolbar.device.currentText() == "CPU on wired"

    driver.open_relu("y[1, 2, 3] += 1")
    result = driver.run("check", "incorrect")
    assert window.panels.heatmap.coarse is not None
    assert window.engine.history.run(result.run_id).entry.device_name.endswith(" on wired")

    driver.edit("y[1, 2, 3] += 1", "print('spinning'); __import__('time').sleep(600)")
    driver.start("check")
    driver.until(lambda: "spinning" in window.panels.log.view.toPlainText())
    selector, there = window.toolbar.device, box.processes()
    assert not selector.model().item(selector.findData(HERE)).isEnabled()
    box.wire.cut()
    assert driver.finish().status == "not_checked"
    assert "The link to wired dropped" in notices.text("host")
    driver.until(lambda: not running(there))

    driver.answer(notices, "Retry")
    driver.until(box.processes)
    assert (notices.text("host"), driver.state.connecting) == ("", True)
    assert window.close()  # in mid-login: the fixtures fail if a thread or a process is left at either end


def test_the_choice_comes_back_and_a_host_can_be_left_and_forgotten(box, open_window):
    first = open_window()
    add_host(first, "down")
    add_host(first, "somebody-with-a-long-name@mute")
    first.window.store.update(environment=TWO_GPUS, connecting=False)
    first.pick(first.window.toolbar.device, "cuda:1")
    QApplication.processEvents()
    assert (first.window.width(), first.window.toolbar.precision.isVisible()) == (1366, True)
    first.window.close()

    driver = open_window()
    selector = driver.window.toolbar.device
    assert (driver.state.host.name, driver.state.options.device) == ("mute", "cuda:1")
    QTest.keyClick(selector, Qt.Key.Key_Down)  # only a choice from the open list changes the machine
    assert (driver.state.host.name, selector.currentText()) == ("mute", "connecting…")

    driver.pick(selector, HOST + "down")
    assert (driver.window.controller.machine.engine.host.name, driver.state.options.device) == ("down", "auto")
    dialog = driver.window.hosts.dialog
    dialog.present("down")
    driver.click(dialog.forget)
    assert driver.window.controller.machine.engine is driver.window.engine
    assert (selector.findData(HERE), driver.window.status.modes.text()) == (-1, "")
    settings, _ = load_settings()
    assert (settings.host, settings.hosts) == (None, ("somebody-with-a-long-name@mute",))


def test_a_bad_host_is_refused_in_the_dialog_and_in_the_settings(box, open_window):
    driver = open_window()
    assert "'-V' is not a host" in add_host(driver, "-V").error_label.text()
    assert "starts with /" in add_host(driver, "box", "venv").error_label.text()
    assert driver.state.settings.hosts == ()

    settings_path().write_text(json.dumps({"version": 1, "host": "-V"}))
    assert "'-V' is not a host" in load_settings()[1]
    settings_path().write_text(json.dumps({"version": 1, "theme": "light", "recent_files": ["a.py"]}))
    assert load_settings() == (Settings(theme="light", recent_files=("a.py",)), None)

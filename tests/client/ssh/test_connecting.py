"""Every way of reaching a host, or of failing to, through the real ssh. These jobs need no torch, so they are quick."""

import json
import os
import shutil
import subprocess
import sys
import threading
import venv
from pathlib import Path

import psutil
import pytest

from tests.client.ssh.conftest import ROOT, running
from tests.waiting import wait_until
from workbench.client.ssh import link
from workbench.core.edition import edition
from workbench.core.request import Request, Source
from workbench.engine import Engine, HostUnavailableError
from workbench.history import History

COMPILE = Request("compile", Source("mine.py", "x = 1\n"))
TUNE = Request("tune", Source("mine.py", "x = 1  # tune: 1, 2, 3, 4\n"))


def refusal(host, request=COMPILE):
    before = set(psutil.Process().children())
    with Engine(host=host) as engine:
        result = engine.run(request)
        assert set(psutil.Process().children()) <= before
    assert (result.status, result.diagnostics) == ("not_checked", ())
    return result.findings[0].code, result.summary


def answers(host):
    with Engine(host=host) as engine:
        return engine.cache().path.startswith(os.environ["XDG_CACHE_HOME"])


def install(folder, change=None):
    """A venv that borrows our libraries. With a `change`, it has its own copy of the workbench for that to alter."""
    venv.create(folder, symlinks=True)
    site = next(folder.glob("lib/*/site-packages"))
    (site / "ours.pth").write_text("\n".join([str(ROOT), *(entry for entry in sys.path if "-packages" in entry)]))
    (folder / "bin" / "kernel-workbench").touch(0o755)
    if change:
        change(Path(shutil.copytree(ROOT / "workbench", site / "workbench", ignore=shutil.ignore_patterns("ui"))))
    return folder


@pytest.mark.parametrize(
    ("name", "code", "words"),
    [
        ("down", "host_unreachable", "Connection refused"),
        ("stranger", "login_refused", "ssh-add"),
        ("unknown", "host_key_unknown", "Run `ssh unknown` once"),
        ("behind-unknown", "host_key_unknown", "not known yet"),
        ("changed", "host_key_changed", "may be another machine"),
    ],
)
def test_a_failed_login_names_its_cause_and_asks_nothing(box, monkeypatch, tmp_path, name, code, words):
    (dialog := tmp_path / "askpass").write_text(f"#!/bin/sh\ntouch {tmp_path}/asked\n")
    dialog.chmod(0o755)
    monkeypatch.setenv("SSH_ASKPASS", str(dialog))
    monkeypatch.setenv("SSH_ASKPASS_REQUIRE", "force")
    known = (box.folder / "known_hosts").read_text()
    found, summary = refusal(box.host(name))
    assert (found, words in summary) == (code, True), summary
    assert not (tmp_path / "asked").exists()
    assert (box.folder / "known_hosts").read_text() == known


def test_a_host_that_never_answers_is_given_up_and_is_not_the_kernels_timeout(box, monkeypatch):
    assert refusal(box.host("mute"), Request("compile", COMPILE.candidate, timeout_s=0.3))[0] == "host_unreachable"
    monkeypatch.setattr(link, "CONNECT_LIMIT_S", 0.3)
    assert "did not answer" in refusal(box.host("mute"))[1]


def test_cancel_ends_a_login_that_hangs(box):
    cancel, results, before = threading.Event(), [], set(psutil.Process().children())
    with Engine(host=box.host("mute")) as engine:
        thread = threading.Thread(target=lambda: results.append(engine.run(COMPILE, cancel=cancel)))
        thread.start()
        ssh = wait_until(lambda: set(psutil.Process().children()) - before)
        cancel.set()
        thread.join()
        assert (results[0].status, running(ssh)) == ("cancelled", [])


def test_a_missing_ssh_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert refusal("box") == ("ssh_unusable", "There is no ssh on this computer's PATH. Install OpenSSH's client.")


def test_the_port_in_the_name_wins_and_tune_tries_a_bad_host_once(box):
    before = box.wire.connections
    assert refusal(box.host(f"stranger:{box.wire.port}"), TUNE)[0] == "login_refused"
    assert box.wire.connections == before + 1


def test_the_users_habits_are_overridden_and_their_jump_host_is_used(box):
    with Engine(host=box.host()) as engine:
        engine.cache()
        assert not [name for name in ("forwarded", "master", "local-command") if (box.folder / name).exists()]
    assert answers(box.host("behind"))


def test_a_master_connection_is_shared_and_outlives_us(box):
    """The way in for those who must type a password or a code."""
    with subprocess.Popen(["ssh", "-MN", "-p", str(box.wire.port), "shared"], stderr=subprocess.DEVNULL) as master:
        try:
            wait_until((box.folder / "shared").exists)
            before = box.wire.connections, box.wire.carried_bytes
            assert answers(box.host("shared"))
            assert (box.wire.connections, master.poll()) == (before[0], None)
            assert box.wire.carried_bytes > before[1]
        finally:
            master.terminate()


def test_the_install_is_found_by_its_folder_or_its_program(box):
    checkout = box.home / "it's $HOME; `true` \\ !é"
    install(checkout / ".venv")
    (box.home / "json.py").write_text("raise SystemExit")  # in the folder where the login starts
    assert refusal("box")[0] == "remote_install_missing"
    assert answers(f"box:~/{checkout.name}")
    assert answers(f"box:{checkout}/.venv")

    (programs := box.home / ".local" / "bin").mkdir(parents=True)
    (programs / "kernel-workbench").symlink_to(checkout / ".venv" / "bin" / "kernel-workbench")
    assert answers("box")
    (programs / "kernel-workbench").unlink()


def test_a_missing_or_broken_install_says_what_was_found(box, tmp_path):
    code, summary = refusal(f"box:{tmp_path}")
    assert (code, f"no Python in {tmp_path}" in summary) == ("remote_install_missing", True)
    venv.create(tmp_path / "empty", symlinks=True)
    assert "empty/bin/python does not have it" in refusal(f"box:{tmp_path}/empty")[1]
    broken = install(
        tmp_path / "broken", lambda copy: (copy / "worker" / "process" / "supervisor.py").write_text("import lost")
    )
    assert "No module named 'lost'" in refusal(f"box:{broken}")[1]


def test_other_messages_under_the_same_version_are_a_mismatch_that_names_both(box, tmp_path):
    def add_field(copy):
        request = copy / "core" / "request.py"
        request.write_text(request.read_text().replace("    seed: int = 0\n", "    seed: int = 0\n    new: int = 0\n"))

    folder = install(tmp_path / "other", add_field)
    code, summary = refusal(f"box:{folder}")
    assert (code, summary.count(edition().split()[0] + " (messages"), summary.count(edition())) == (
        "remote_install_mismatched",
        2,
        1,
    )

    next(folder.glob("lib/*/site-packages/workbench/core/edition.py")).unlink()
    code, summary = refusal(f"box:{folder}")
    assert (code, "without remote support" in summary) == ("remote_install_mismatched", True)


def test_a_query_raises_and_a_run_is_stored_here_with_its_source(box, tmp_path):
    history = History(tmp_path / "runs.sqlite")
    with Engine(history, box.host("down")) as engine:
        with pytest.raises(HostUnavailableError, match="cannot be reached"):
            engine.environment()
        assert history.run(engine.run(COMPILE).run_id).request == COMPILE


def test_the_command_line_takes_a_host_and_refuses_an_option_for_one(box, tmp_path):
    (tmp_path / "mine.py").write_text("x = 1\n")
    command = [sys.executable, "-m", "workbench", "compile", tmp_path / "mine.py", "--json"]
    done = subprocess.run([*command, "--host", box.host("down")], capture_output=True, text=True)
    assert (done.returncode, json.loads(done.stdout)["findings"][0]["code"]) == (2, "host_unreachable")
    done = subprocess.run([*command, "--host=-V"], capture_output=True, text=True)
    assert (done.returncode, "is not a host" in done.stderr) == (2, True)

"""A real sshd on loopback, with keys, homes and an ssh configuration of its own. Nothing reads or writes ~/.ssh."""

import contextlib
import os
import pwd
import select
import shlex
import shutil
import socket
import subprocess
import sys
import threading
from pathlib import Path

import psutil
import pytest

import workbench
from tests.waiting import wait_until

ROOT = Path(workbench.__file__).parent.parent
UNPACKED = ROOT / ".venv" / "sshd"  # by scripts/test-sshd
PLAIN_PATH = "/usr/bin:/bin"

# What people have in their configuration for working by hand. Each line would break a plain `ssh box command`.
HABITS = """\
    RequestTTY force
    RemoteCommand tmux attach
    LogLevel QUIET
    ForwardAgent yes
    LocalForward {folder}/forwarded {folder}/nowhere
    ControlMaster auto
    ControlPath {folder}/master
    ControlPersist 60
    PermitLocalCommand yes
    LocalCommand touch {folder}/local-command
"""

# Stands in for the login scripts: it prints before the command starts, and goes on printing while it runs.
LOGIN = """\
printf 'Welcome \\377\\000, and no end of line'
echo 'Disk quota nearly used' >&2
(while kill -0 $$ 2>/dev/null; do printf 'You have mail.'; sleep 0.2; done) &
eval "$SSH_ORIGINAL_COMMAND"
"""


def running(processes):
    def runs(process):
        with contextlib.suppress(psutil.Error):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    return list(filter(runs, processes))


def _program(name):
    places = [os.environ["PATH"], "/usr/sbin", f"{UNPACKED}/usr/sbin", f"{UNPACKED}/usr/bin"]
    return shutil.which(name, path=os.pathsep.join(places)) or pytest.skip(f"needs {name}: run scripts/test-sshd")


def _reserved_port():
    """Bound and not listening: nobody else can have it, and it refuses connections."""
    holder = socket.socket()
    holder.bind(("127.0.0.1", 0))
    return holder


class Wire:
    """A relay between ssh and sshd that can be cut, or go silent as a pulled cable does."""

    def __init__(self, port):
        self._target = port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.connections = self.carried_bytes = 0
        self._peers, self._silent, self._orders = {}, [], []
        self._thread = threading.Thread(target=self._carry, daemon=True)
        self._thread.start()

    def cut(self):
        self._order("cut")

    def silence(self):
        self._order("silence")

    def close(self):
        self._order("close")
        self._thread.join()
        self._listener.close()

    def _order(self, order):
        self._orders.append(order)
        wait_until(lambda: not self._orders)

    def _carry(self):
        order = None
        while order != "close":
            for end in select.select([self._listener, *self._peers], [], [], 0.02)[0]:
                if end is self._listener:
                    near, far = end.accept()[0], socket.create_connection(("127.0.0.1", self._target))
                    self._peers |= {near: far, far: near}
                    self.connections += 1
                elif end in self._peers and not self._pass_on(end):
                    self._peers.pop(self._peers[end]).close()
                    self._peers.pop(end).close()
            if self._orders:
                order = self._orders[0]
                self._silent += self._peers
                while order != "silence" and self._silent:
                    self._silent.pop().close()
                self._peers = {}
                self._orders.clear()

    def _pass_on(self, end):
        with contextlib.suppress(OSError):
            data = end.recv(1 << 16)
            self._peers[end].sendall(data)
            self.carried_bytes += len(data)
            return bool(data)


class Box:
    """The server. Each way of reaching it, or of failing to, is a name in the ssh configuration."""

    def __init__(self, folder):
        self.folder = folder
        self.home, self.scratch, self.bin = folder / "home", folder / "scratch", folder / "bin"
        for made in (self.home, self.scratch, self.bin):
            made.mkdir()
        self.install = sys.executable
        self._ssh, keygen, sshd = _program("ssh"), _program("ssh-keygen"), _program("sshd")
        self._libraries = {"LD_LIBRARY_PATH": ":".join(map(str, UNPACKED.glob("**/lib/*-linux-gnu*")))}
        for key in ("host", "other_host", "user", "stranger"):
            subprocess.run([keygen, "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True)
        self._closed_port, self._mute = _reserved_port(), socket.create_server(("127.0.0.1", 0))
        with _reserved_port() as holder:
            self.port = holder.getsockname()[1]
        self._server = self._start(sshd)
        self.wire = Wire(self.port)
        self._configure_ssh()

    def host(self, name="box"):
        return f"{name}:{self.install}"

    def processes(self):
        """All that runs on the far side, orphans too, and apart from sshd itself."""

        def is_there(process):
            with contextlib.suppress(psutil.Error):
                return process.environ().get("TEST_BOX") == str(self.folder)

        return running(filter(is_there, psutil.process_iter()))

    def close(self):
        self.wire.close()
        self._closed_port.close()
        self._mute.close()
        self._server.terminate()
        self._server.wait()

    def _start(self, sshd):
        folder = self.folder
        # Qt cannot be imported over there, there is no display, and this venv is not on the PATH.
        (folder / "headless").mkdir()
        for module in ("PySide6", "pyqtgraph"):
            (folder / "headless" / f"{module}.py").write_text("raise ImportError('libEGL.so.1: no such file')")
        variables = {
            "HOME": self.home,
            "PATH": PLAIN_PATH,
            "TMPDIR": self.scratch,
            "PYTHONPATH": folder / "headless",
            "XDG_CACHE_HOME": os.environ["XDG_CACHE_HOME"],
            "TEST_BOX": folder,
        }
        (folder / "login").write_text(LOGIN)
        (folder / "banner").write_text("Permission denied (to strangers). Host key verification failed? Call us.\n")
        helpers = {"SshdSessionPath": "sshd-session", "SshdAuthPath": "sshd-auth"}  # of OpenSSH 9.8 and 10
        lines = [
            f"ListenAddress 127.0.0.1:{self.port}",
            f"HostKey {folder}/host",
            f"AuthorizedKeysFile {folder}/user.pub",
            f"Banner {folder}/banner",
            f"ForceCommand exec sh {folder}/login",
            "SetEnv " + " ".join(f'"{name}={value}"' for name, value in variables.items()),
            *("PidFile none", "StrictModes no", "UsePAM no", "PermitUserRC no", "PasswordAuthentication no"),
            *(f"{option} {path}" for option, name in helpers.items() for path in UNPACKED.glob(f"**/openssh/{name}")),
        ]
        (folder / "sshd_config").write_text("\n".join(lines) + "\n")
        command = [sshd, "-D", "-f", folder / "sshd_config", "-E", folder / "sshd.log"]
        (folder / "sshd.log").touch()
        server = subprocess.Popen(command, env=self._libraries | self._accounts())
        wait_until(lambda: server.poll() is not None or "listening" in (folder / "sshd.log").read_text())
        assert server.poll() is None, (folder / "sshd.log").read_text()
        return server

    def _accounts(self):
        """Root's sshd needs an empty folder and an account to confine itself to."""
        if os.getuid() != 0:
            return {}
        Path("/run/sshd").mkdir(mode=0o755, exist_ok=True)
        if not (wrapper := next(UNPACKED.glob("**/libnss_wrapper.so"), None)):
            return {}
        passwd, group = self.folder / "passwd", self.folder / "group"
        passwd.write_text(f"root:*:0:0::{self.home}:/bin/sh\nsshd:*:65534:65534::/run/sshd:/bin/false\n")
        group.write_text("root:*:0:\n")
        return {"LD_PRELOAD": str(wrapper), "NSS_WRAPPER_PASSWD": str(passwd), "NSS_WRAPPER_GROUP": str(group)}

    def _configure_ssh(self):
        folder = self.folder
        keys = {"box": "host", "changed": "other_host"}
        (folder / "known_hosts").write_text(
            "".join(f"{n} {(folder / f'{k}.pub').read_text()}" for n, k in keys.items())
        )
        (folder / "ssh_config").write_text(
            f"Host box\n{HABITS.format(folder=folder)}"
            f"Host wired\n    Port {self.wire.port}\n"
            f"Host down\n    Port {self._closed_port.getsockname()[1]}\n"
            f"Host mute\n    Port {self._mute.getsockname()[1]}\n"
            f"Host shared\n    ControlPath {folder}/shared\n"
            "Host behind\n    ProxyJump plain\n"
            "Host behind-unknown\n    ProxyJump unknown\n"
            "Host unknown\n    HostKeyAlias unknown\n"
            "Host changed\n    HostKeyAlias changed\n"
            f"Host stranger\n    IdentityFile {folder}/stranger\n"
            f"Host * !stranger\n    IdentityFile {folder}/user\n"
            f"Host *\n    HostName 127.0.0.1\n    Port {self.port}\n    User {pwd.getpwuid(os.getuid()).pw_name}\n"
            f"    HostKeyAlias box\n    UserKnownHostsFile {folder}/known_hosts\n    GlobalKnownHostsFile none\n"
            "    IdentitiesOnly yes\n    IdentityAgent none\n    UpdateHostKeys no\n    CheckHostIP no\n"
            "    KexAlgorithms curve25519-sha256\n"  # the default takes most of a login's time
        )
        # ssh finds the user's configuration by the password file, whatever HOME says.
        wrapper = self.bin / "ssh"
        wrapper.write_text(f'#!/bin/sh\nexec {shlex.join([self._ssh, "-F", f"{folder}/ssh_config"])} "$@"\n')
        wrapper.chmod(0o755)


@pytest.fixture(scope="session")
def server(tmp_path_factory, private_folders):
    box = Box(tmp_path_factory.mktemp("box"))
    yield box
    box.close()


@pytest.fixture(scope="module")
def box(server):
    """The test fails if it leaves a process or a scratch file over there."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", str(server.bin), prepend=os.pathsep)
        yield server
    wait_until(lambda: not server.processes())
    assert not list(server.scratch.iterdir())

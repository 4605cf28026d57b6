"""Another machine as a user names it, and the ways in which it can be out of reach."""

import re
from typing import Literal, get_args

from workbench.core.record import Record
from workbench.core.result import Result

FORM = "[USER@]HOST[:PORT][:FOLDER]"

# No part starts with a dash, and user and host hold nothing that a shell reads: ssh puts both into a ProxyCommand.
_HOST = re.compile(
    r"""(?: (?P<user> [A-Za-z0-9_] [A-Za-z0-9_.@-]* ) @ )?
        (?: (?P<name> [A-Za-z0-9_] [A-Za-z0-9_.-]* ) | \[ (?P<address> [0-9A-Fa-f.]* : [0-9A-Fa-f:.]+ ) \] )
        (?: : (?P<port> [0-9]{1,5} ) )?
        (?: : (?P<folder> (?: / | ~/ ) .* ) )?""",
    re.VERBOSE,
)

FaultCode = Literal[
    "ssh_unusable",
    "host_unreachable",
    "host_key_unknown",
    "host_key_changed",
    "login_refused",
    "remote_install_missing",
    "remote_install_mismatched",
    "link_dropped",
]


class HostError(ValueError):
    """The text does not name a host."""


class Host(Record):
    name: str  # an address, or a name from DNS or from ssh's configuration
    user: str | None = None
    port: int | None = None
    folder: str | None = None  # where the workbench is installed there

    @property
    def destination(self) -> str:
        return f"{self.user}@{self.name}" if self.user else self.name

    @property
    def label(self) -> str:
        """The machine, whoever logs in. Rented machines often share a name and differ in the port."""
        name = f"[{self.name}]" if ":" in self.name else self.name
        return f"{name}:{self.port}" if self.port else name

    @property
    def login(self) -> str:
        return f"{self.user}@{self.label}" if self.user else self.label


class HostFault(Record):
    """Why a host cannot take a job. It says nothing about the candidate."""

    code: FaultCode
    message: str


def parse_host(text: str) -> Host:
    """Raises `HostError`."""
    match = _HOST.fullmatch(text) if text.isprintable() else None
    if match is None:
        raise HostError(
            f"{text!r} is not a host. Write {FORM}, such as me@box or me@box:~/kernel-workbench. "
            "A folder starts with / or ~/, and options for ssh belong in ~/.ssh/config."
        )
    port = int(match["port"]) if match["port"] else None
    if port is not None and not 0 < port < 2**16:
        raise HostError(f"{text!r} is not a host: a port is between 1 and 65535.")
    return Host(match["name"] or match["address"], match["user"], port, match["folder"])


def host_fault(result: Result) -> str | None:
    """The message of a run that ended because its host was out of reach."""
    return next((finding.message for finding in result.findings if finding.code in get_args(FaultCode)), None)

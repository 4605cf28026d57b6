"""How ssh is started, and what its complaints mean."""

import functools
import os
import re
import subprocess

from workbench.core.host import Host, HostFault

SSH_FAILED = 255

# These win over the user's configuration. All else in it applies: names, keys, jump hosts, the policy on host keys.
_OPTIONS = (
    "BatchMode=yes",  # nobody is there to answer a prompt
    "RequestTTY=no",
    "RemoteCommand=none",
    "PermitLocalCommand=no",
    "ClearAllForwardings=yes",
    "Tunnel=no",
    "ForwardAgent=no",  # a candidate has no use for the user's keys
    "ForwardX11=no",
    "ControlMaster=no",  # shares the user's master, but never becomes one: Cancel would end their other sessions
    "LogLevel=ERROR",  # the causes that `explain` reads, and no banner
    "ServerAliveInterval=15",  # so that it ends on a dead link even if we were killed
)
_OPTIONS_SINCE_8_7 = ("SessionType=default", "StdinNull=no", "ForkAfterAuthentication=no")


def start(host: Host) -> "subprocess.Popen[bytes]":
    """Runs sh on the host, by two words that every login shell reads alike. Raises OSError."""
    options = [f"-o{option}" for option in (*_OPTIONS, *filter(_is_known, _OPTIONS_SINCE_8_7))]
    port = ["-p", str(host.port)] if host.port else []
    pipe = subprocess.PIPE
    return subprocess.Popen(
        ["ssh", *options, *port, "--", host.destination, "exec sh"],
        stdin=pipe,
        stdout=pipe,
        stderr=pipe,
        bufsize=0,
        # The ssh for a jump host does not inherit BatchMode. Without a terminal or a dialog it cannot ask either.
        start_new_session=True,
        env=os.environ | {"SSH_ASKPASS_REQUIRE": "never"},
    )


@functools.cache
def _is_known(option: str) -> bool:
    command = ["ssh", f"-o{option}", "-V"]
    return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False).returncode == 0


def not_started(error: OSError) -> HostFault:
    if isinstance(error, FileNotFoundError):
        return HostFault("ssh_unusable", "There is no ssh on this computer's PATH. Install OpenSSH's client.")
    return HostFault("ssh_unusable", f"ssh cannot be started: {error}.")


def explain(host: Host, exit_code: int, said: str) -> HostFault:
    """Why ssh ended before the handshake."""
    name, by_hand = host.label, _by_hand(host)
    if exit_code != SSH_FAILED:
        cause = _last_line(said) or f"exit code {exit_code}"
        message = f"The login to {name} worked, but Kernel Workbench did not start there ({cause})."
        return HostFault("remote_install_missing", f"{message} `{by_hand} sh` must be able to run.")
    if "Host key verification failed" in said:
        if re.search("IDENTIFICATION HAS CHANGED|REVOKED HOST KEY", said):
            message = (
                f"The host key of {name} has changed or was revoked, so this may be another machine. "
                f"Ask its owner. `{by_hand}` in a terminal shows the new key, and how to remove the old one."
            )
            return HostFault("host_key_changed", message)
        message = (
            f"The host key of {name} is not known yet. Run `{by_hand}` once in a terminal, to check and accept it."
        )
        return HostFault("host_key_unknown", message)
    if refusal := re.search(r"^.*Permission denied \(.*\)|Too many authentication failures", said, re.MULTILINE):
        message = (
            f"{name} refused the login ({_last_line(refusal[0])}). The workbench never asks for a password or a "
            "passphrase: check the user's name, and set up a key with ssh-copy-id or unlock yours with ssh-add."
        )
        return HostFault("login_refused", message)
    if mistake := re.search(r"^(Bad owner or permissions on .*|.* line \d+: .*)", said, re.MULTILINE):
        return HostFault("ssh_unusable", f"ssh cannot use its configuration ({_last_line(mistake[0])}).")
    # A jump host's cause comes first, and is followed by lines that say only that the connection closed.
    causes = re.findall(r"^(?:ssh|channel \d+): (.*)", said, re.MULTILINE)
    cause = _last_line(causes[0] if causes else said) or "the connection was closed"
    message = f"{name} cannot be reached ({cause}). Check the name and the network with `{by_hand}`."
    return HostFault("host_unreachable", message)


def unanswered(host: Host, waited_s: float) -> HostFault:
    message = (
        f"{host.label} did not answer within {waited_s:.0f} s. "
        f"Check that `{_by_hand(host)} true` ends soon, and without asking anything."
    )
    return HostFault("host_unreachable", message)


def dropped(host: Host, said: str, silent_s: float | None = None) -> HostFault:
    cause = _last_line(said) if silent_s is None else f"nothing was heard for {silent_s:.0f} s"
    message = (
        f"The link to {host.label} dropped{f' ({cause})' if cause else ''}, which says nothing about your kernel. "
        "The worker there ends by itself, and the next run connects again."
    )
    return HostFault("link_dropped", message)


def _by_hand(host: Host) -> str:
    return f"ssh -p {host.port} {host.destination}" if host.port else f"ssh {host.destination}"


def _last_line(said: str) -> str:
    """Without control characters: it is another machine's text, on its way to a terminal."""
    line = said.strip().rpartition("\n")[2]
    return "".join(filter(str.isprintable, line)).strip(" .")[:300]

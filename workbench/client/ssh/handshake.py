"""How a host finds its install, and what it says before the first job.

This end supplies both scripts, so a host with another version, or with none, still answers in a way that we can read.
"""

import json
import re
import shlex

from workbench.core.edition import edition
from workbench.core.host import Host, HostFault

_MARK = "kernel-workbench handshake: "
_HANDSHAKE = re.compile(re.escape(_MARK.encode()) + rb"(\{.*\})\n")

# One compound command: sh has read all of it before any of it runs, and leaves the rest of the input to Python.
_FIND_PYTHON = """{
case $folder in "~/"*) folder=$HOME/${folder#"~/"} ;; esac
if [ -z "$folder" ]; then
    program=$(command -v kernel-workbench) || program=$HOME/.local/bin/kernel-workbench
    program=$(readlink -f "$program")
    set -- "$(command -v python3)"
    [ -f "$program" ] && set -- "${program%/*}/python" "$@"
elif [ -d "$folder" ]; then
    set -- "$folder/.venv/bin/python" "$folder/bin/python" "$folder/python"
elif [ "${folder##*/}" = kernel-workbench ]; then
    program=$(readlink -f "$folder")
    set -- "${program%/*}/python"
else
    set -- "$folder"
fi
for python; do
    [ -f "$python" ] && [ -x "$python" ] && exec "$python" -u -c "$start"
done
echo "$mark{}"
exit
}
"""

# For any Python 3. The home folder leaves the path first, where a user's json.py would shadow the real one.
_START = """import sys
sys.path[:] = [entry for entry in sys.path if entry]
import json
found = {"python": sys.executable}
try:
    from importlib import metadata
    found["edition"] = metadata.version("kernel-workbench") + " (without remote support)"
except Exception:
    pass
try:
    from workbench.core.edition import edition
    found["edition"] = edition()
    if found["edition"] == wanted:
        from workbench.worker.process.relay import main
except Exception as error:
    if getattr(error, "name", None) != "workbench.core.edition":
        found["error"] = "%s: %s" % (type(error).__name__, error)
print(mark + json.dumps(found))
if found.get("edition") == wanted and "error" not in found:
    main(*arguments)
"""


def script(host: Host, preload: bool, variables: dict[str, str], beat_s: float, silence_s: float) -> bytes:
    """The input for sh. Nothing more may be sent until the handshake has come."""
    start = f"mark, wanted, arguments = {(_MARK, edition(), (preload, variables, beat_s, silence_s))!a}\n{_START}"
    values = {"folder": host.folder or "", "mark": _MARK, "start": start}
    return ("".join(f"{name}={shlex.quote(value)}\n" for name, value in values.items()) + _FIND_PYTHON).encode()


def take_handshake(buffer: bytearray) -> dict[str, str] | None:
    """Remove the handshake from `buffer`, with all that login scripts printed before it. None if it has not come."""
    if (match := _HANDSHAKE.search(bytes(buffer))) is None:
        return None
    del buffer[: match.end()]
    found: dict[str, str] = json.loads(match[1])
    return found


def install_fault(host: Host, found: dict[str, str]) -> HostFault | None:
    """Why the install that the handshake describes cannot be used, if it cannot."""
    python, theirs, error = found.get("python"), found.get("edition"), found.get("error")
    if theirs and error:
        message = f"Kernel Workbench on {host.label} does not start with {python} ({error}). Install it there again."
        return HostFault("remote_install_missing", message)
    if theirs is None:
        looked = f"{python} does not have it" if python else f"no Python in {host.folder or 'its PATH'}"
        message = (
            f"Kernel Workbench was not found on {host.label} ({looked}). Install it there, "
            f"and name its folder after the host, as in {host.login}:~/kernel-workbench."
        )
        return HostFault("remote_install_missing", message)
    if theirs != edition():
        message = (
            f"{host.label} has Kernel Workbench {theirs}, and this computer has {edition()}. "
            f"Install the same on both. The one there runs with {python}."
        )
        return HostFault("remote_install_mismatched", message)
    return None

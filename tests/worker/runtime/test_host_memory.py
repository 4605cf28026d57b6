"""Folders stand in for the control groups that this machine does not have."""

import pytest

from tests.projects import write
from workbench.worker.runtime import host_memory

STAT = "anon 400\nactive_file 100\ninactive_file 200\n"
VERSION_2 = {"memory.max": "1000\n", "memory.current": "700\n", "memory.stat": STAT}
VERSION_1 = {
    "memory.limit_in_bytes": "1000\n",
    "memory.usage_in_bytes": "700\n",
    "memory.stat": "active_file 1\ntotal_active_file 100\ntotal_inactive_file 200\n",
}


def available(root, own, limited, files):
    write(root, {"proc/self/cgroup": own, **{f"sys/fs/cgroup/{limited}/{name}": text for name, text in files.items()}})
    return host_memory.available_bytes(root)


@pytest.mark.parametrize(
    ("own", "limited", "files"),
    [
        ("0::/\n", ".", VERSION_2),
        ("0::/slurm/job_7/step_0\n", "slurm/job_7", VERSION_2),
        ("5:cpu:/other\n4:memory:/slurm/job_7\n0::/\n", "memory/slurm/job_7", VERSION_1),
        ("4:memory:/docker/abc\n", "memory", VERSION_1),
    ],
)
def test_the_host_has_no_more_room_than_the_container_or_the_job(tmp_path, own, limited, files):
    assert available(tmp_path, own, limited, files) == 600


@pytest.mark.parametrize(
    ("limited", "changes"), [("mine", {"memory.max": "max\n"}), ("mine", {"memory.stat": ""}), ("other", {})]
)
def test_without_a_limit_of_its_own_a_process_has_the_machines_memory(tmp_path, limited, changes):
    assert available(tmp_path, "0::/mine\n", limited, VERSION_2 | changes) > 1000

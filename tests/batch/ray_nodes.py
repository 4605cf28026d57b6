"""Holds a two-node Ray cluster on loopback, and prints where it is. It ends when its input does."""

import json
import sys
from unittest import mock

from ray._private.node import Node
from ray.cluster_utils import Cluster

# The head's API server asks cloud metadata addresses where it runs, and reports home, even with usage reporting off.
# Nothing that a batch uses needs it.
with mock.patch.object(Node, "start_api_server"):
    cluster = Cluster()
    common = {"node_ip_address": "127.0.0.1", "object_store_memory": 80 << 20, "include_dashboard": False}
    quick_to_notice = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 500}
    nodes = [
        cluster.add_node(include_log_monitor=False, _system_config=quick_to_notice, **common),
        cluster.add_node(**common),
    ]
try:
    raylets = {node.node_id[:8]: node.all_processes["raylet"][0].process.pid for node in nodes}
    print(json.dumps({"address": cluster.address, "raylets": raylets}), flush=True)
    sys.stdin.read()
finally:
    for node in reversed(nodes):
        node.kill_all_processes(check_alive=False, allow_graceful=False)

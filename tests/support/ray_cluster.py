"""A multi-node Ray cluster on loopback, owned by a supervisor subprocess."""

import json
import os
import secrets
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from unittest import mock

import psutil
from ray._private.authentication_test_utils import reset_auth_token_state
from ray._private.node import Node
from ray.cluster_utils import Cluster

from tests.support.paths import ROOT

RAY_ENVIRONMENT = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system: bind and use loopback only
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": secrets.token_hex(),
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    "RAY_enable_metrics_collection": "0",
}


class LoopbackCluster(ExitStack):
    """A head node with 0 CPUs; `add_node` adds nodes. Also patches this process's `os.environ`."""

    def __init__(self):
        super().__init__()
        temp_directory = self.enter_context(tempfile.TemporaryDirectory())
        self.enter_context(mock.patch.dict(os.environ, RAY_ENVIRONMENT, RAY_TMPDIR=temp_directory))
        # Ray reads this environment variable at import time, so patch the constant too.
        self.enter_context(mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False))
        reset_auth_token_state()
        self._supervisor = self.enter_context(
            subprocess.Popen(
                [sys.executable, __file__],
                env={**os.environ, "PYTHONPATH": str(ROOT)},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            )
        )
        self.address = self._request_node(num_cpus=0)["address"]

    def _request_node(self, **node_options):
        print(json.dumps(node_options), file=self._supervisor.stdin, flush=True)
        return json.loads(next(line for line in self._supervisor.stdout if line.startswith("{")))

    def add_node(self, cpus=1, resources=None):
        """Add a node and return its raylet process, the parent of the node's workers."""
        return psutil.Process(self._request_node(num_cpus=cpus, resources=resources)["raylet"])


def kill_processes(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def run_supervisor():
    # Even when the dashboard is off, its process starts and queries cloud metadata addresses.
    Node.start_api_server = lambda *_, **__: None
    cluster = Cluster()
    head_options = {"include_dashboard": False, "no_monitor": True}
    try:
        for line in sys.stdin:
            node = cluster.add_node(
                wait=False,
                node_ip_address="127.0.0.1",
                include_log_monitor=False,
                **json.loads(line),
                **({} if cluster.head_node else head_options),
            )
            raylet_pid = node.all_processes["raylet"][0].process.pid
            print(json.dumps({"address": cluster.address, "raylet": raylet_pid}), flush=True)
    finally:
        kill_processes(psutil.Process().children(recursive=True))


if __name__ == "__main__":
    run_supervisor()

"""A cluster of several nodes on loopback, in a process of its own, steered over a pipe."""

import os
import subprocess
import sys

from gradwire.cluster.launch import RAY_DEFAULTS
from gradwire.cluster.loopback import ENVIRONMENT, LOOPBACK, NO_TPU, confined_start

VARIABLES = ENVIRONMENT | {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": os.urandom(16).hex()}


class Nodes:
    """The head offers no CPU. Each worker offers one, and claims a GPU that it does not have."""

    def __init__(self):
        self._process = subprocess.Popen(
            [sys.executable, "-m", __name__],
            env=os.environ | RAY_DEFAULTS | VARIABLES,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.address = self._answer()

    def ask(self, command):
        print(command, file=self._process.stdin, flush=True)
        return self._answer()

    def close(self):
        self._process.communicate(timeout=120)

    def _answer(self):
        with_prefix = (line for line in self._process.stdout if line.startswith("answer "))
        return next(with_prefix).split()[1]


def main():
    from ray.cluster_utils import Cluster

    def add(**offered):
        with confined_start():
            return cluster.add_node(
                node_ip_address=LOOPBACK, include_dashboard=False, resources=dict(NO_TPU), **offered
            )

    cluster, workers = Cluster(), []
    try:
        add(num_cpus=0)
        print("answer", cluster.address, flush=True)
        for command in sys.stdin:
            if command.strip() == "add":
                workers.append(add(num_cpus=1, num_gpus=1))
            else:
                cluster.remove_node(workers.pop(0), allow_graceful=False)
            print("answer done", flush=True)
    finally:
        cluster.shutdown()


if __name__ == "__main__":
    main()

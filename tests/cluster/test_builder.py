"""The Serve config in the RayService manifest, against Ray's own schema and our builder."""

import json
import os
import subprocess
import sys

from gradwire.cluster.loopback import ENVIRONMENT
from tests.cluster.running import NEEDS_RAY
from tests.deployment.manifests import ray_arguments, serve_config

pytestmark = NEEDS_RAY

BUILD = """
import json, pkgutil, sys
from ray.serve.schema import ServeDeploySchema

config, arguments = json.load(sys.stdin)
(application,) = ServeDeploySchema.model_validate(config).applications
deployment = pkgutil.resolve_name(application.import_path)(arguments)._bound_deployment
scaling = deployment._deployment_config.autoscaling_config
print(json.dumps([deployment.ray_actor_options, scaling.min_replicas, scaling.max_replicas]))
"""


def test_the_manifests_config_builds_autoscaled_replicas_with_a_gpu_each(tmp_path):
    key_file = tmp_path / "api-key"
    key_file.write_text("secret")
    built = subprocess.run(
        [sys.executable, "-c", BUILD],
        input=json.dumps([serve_config(), ray_arguments(key_file)]),
        env=os.environ | ENVIRONMENT,
        capture_output=True,
        text=True,
    )
    assert built.returncode == 0, built.stderr
    assert json.loads(built.stdout) == [{"num_cpus": 1, "num_gpus": 1}, 2, 8]

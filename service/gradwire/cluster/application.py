"""The Ray Serve application. Routing, scaling and restarts are all Serve's own."""

from typing import Any

from ray import serve

from gradwire.cluster.layout import Layout, RayOptions
from gradwire.cluster.replica import Replica
from gradwire.server.settings import Settings

APPLICATION = "gradwire"
DEPLOYMENT = "Replica"
# Replicas log each request themselves.
LOGGING = {"log_level": "WARNING", "enable_access_log": False}

# Requests in progress at each replica: one computing, and a few more to keep it fed.
_TARGET_REQUESTS = 4
_UPSCALE_SECONDS, _DOWNSCALE_SECONDS = 5, 300
# Serve's own refusals are plain text, so its bound lies well beyond the one that a replica keeps.
_SPARE_REQUESTS = 256
_MOST_PER_NODE = 100  # The most that Serve accepts.


def build_application(settings: Settings, options: RayOptions, layout: Layout) -> Any:
    most_requests = 2 * settings.max_queue + _SPARE_REQUESTS
    deployment = serve.deployment(
        name=DEPLOYMENT,
        ray_actor_options={"num_cpus": layout.cpus, "num_gpus": layout.gpus},
        max_replicas_per_node=layout.per_node if layout.per_node <= _MOST_PER_NODE else None,
        max_ongoing_requests=most_requests,
        max_queued_requests=most_requests,
        graceful_shutdown_timeout_s=settings.deadline + settings.io_timeout,
        logging_config=LOGGING,
        **_scaling(options),
    )
    return deployment(serve.ingress()(Replica)).bind(settings, options, layout)


def _scaling(options: RayOptions) -> dict[str, Any]:
    if options.max_replicas == options.replicas:
        return {"num_replicas": options.replicas}
    autoscaling = {
        "min_replicas": options.replicas,
        "max_replicas": options.max_replicas,
        "target_ongoing_requests": _TARGET_REQUESTS,
        "upscale_delay_s": _UPSCALE_SECONDS,
        "downscale_delay_s": _DOWNSCALE_SECONDS,
    }
    return {"autoscaling_config": autoscaling}

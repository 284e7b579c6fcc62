"""How many replicas there are, and what each one gets of its node."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from gradwire.core.sizes import usable_memory
from gradwire.server.settings import Settings, SettingsError


@dataclass(frozen=True, kw_only=True)
class RayOptions:
    """The flags that go with `--ray`. With no `address`, a cluster is started on this machine."""

    address: str | None = None
    replicas: int = 1
    max_replicas: int = 1
    # With no --max-memory, the default must come from a replica's node and not from this one.
    memory_is_default: bool = True

    def __post_init__(self) -> None:
        if self.max_replicas < self.replicas:
            raise SettingsError(
                f"--max-replicas {self.max_replicas} is below --replicas {self.replicas}"
            )


@dataclass(frozen=True, kw_only=True)
class Layout:
    """At most `per_node` replicas share a node, and each reserves `cpus` and `gpus` of it."""

    per_node: int
    cpus: float
    gpus: int


def fit_to_nodes(
    nodes: Sequence[Mapping[str, float]], options: RayOptions, require_gpu: bool
) -> Layout:
    """`nodes` holds the resources of each live node, as Ray names them."""
    usable = [node for node in nodes if node.get("CPU")]
    with_gpus = [node for node in usable if node.get("GPU")]
    if not usable:
        raise SettingsError("no node of the Ray cluster offers a CPU; add a worker node")
    if with_gpus:
        counts = [int(node["GPU"]) for node in with_gpus]
        if sum(counts) < options.replicas:
            raise SettingsError(
                f"--replicas {options.replicas} needs a GPU for each, and the Ray cluster has "
                f"{sum(counts)}; ask for fewer, or add GPUs"
            )
        usable, per_node = with_gpus, min(max(counts), options.max_replicas)
    elif require_gpu:
        raise SettingsError("--require-gpu was given, and the Ray cluster has no GPU")
    else:
        per_node = math.ceil(options.max_replicas / len(usable))
    # Reserving some CPU keeps replicas off nodes that offer none, as head nodes often do.
    share = min(node["CPU"] for node in usable) / per_node
    cpus = min(1.0, math.floor(share * 1000) / 1000)
    return Layout(per_node=per_node, cpus=cpus, gpus=1 if with_gpus else 0)


def share_of_node(settings: Settings, options: RayOptions, layout: Layout, cores: int) -> Settings:
    """The settings of a replica on this node: the defaults are divided among its neighbours."""
    default_memory = usable_memory() // 2 // layout.per_node
    return replace(
        settings,
        threads=settings.threads or max(cores // layout.per_node, 1),
        max_memory=default_memory if options.memory_is_default else settings.max_memory,
    )

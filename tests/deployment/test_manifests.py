"""What schemas cannot say: that the manifests agree with one another, and with the server."""

from pathlib import PurePosixPath

import pytest
import typer

from gradwire.core.sizes import GIB, parse_size
from gradwire.server.keys import Keys
from tests.deployment.manifests import (
    COMPOSE,
    FILES,
    find,
    ray_pods,
    ray_settings,
    serve_config,
    server_pods,
    settings_from,
)

IMAGE_ENVIRONMENT = {"GRADWIRE_HOST": "0.0.0.0"}
PROBES = ("startupProbe", "livenessProbe", "readinessProbe")


def each(pods):
    return pytest.mark.parametrize("pod", pods, ids=lambda pod: pod.name)


def settings_of(pod):
    variables = {item["name"]: item.get("value", "secret") for item in pod.container["env"]}
    return settings_from(pod.container["args"], IMAGE_ENVIRONMENT | variables)


def longest_shutdown(settings):
    return settings.drain + settings.deadline + settings.io_timeout


@pytest.fixture
def key_file(tmp_path):
    path = tmp_path / "api-key"
    path.write_text("secret")
    return path


def test_an_unknown_flag_would_be_noticed():
    with pytest.raises(typer.TyperException, match="max-stor"):
        settings_from(["serve", "--max-stor=0"], {})


@pytest.mark.parametrize("file", ["autoscaled", "single"])
def test_selectors_pick_their_own_pods_and_no_others(file):
    labels = {
        name: find(name, "Deployment")["spec"]["template"]["metadata"]["labels"]
        for name in ("autoscaled", "single")
    }
    selectors = [each["spec"]["selector"] for each in FILES[file] if "selector" in each["spec"]]
    assert len(selectors) >= 2
    for selector in selectors:
        wanted = selector.get("matchLabels", selector).items()
        assert [name for name in labels if wanted <= labels[name].items()] == [file]


@pytest.mark.parametrize("file", ["autoscaled", "single"])
def test_the_service_targets_a_port_of_the_container(file):
    (container,) = find(file, "Deployment")["spec"]["template"]["spec"]["containers"]
    (port,) = find(file, "Service")["spec"]["ports"]
    assert port["targetPort"] in [each["name"] for each in container["ports"]]


def test_the_autoscaler_alone_sets_the_number_of_replicas():
    deployment = find("autoscaled", "Deployment")
    assert find("autoscaled", "HorizontalPodAutoscaler")["spec"]["scaleTargetRef"] == {
        "apiVersion": deployment["apiVersion"],
        "kind": "Deployment",
        "name": deployment["metadata"]["name"],
    }
    assert "replicas" not in deployment["spec"]


def test_the_store_is_on_only_where_there_is_never_a_second_pod():
    assert [pod.name for pod in server_pods() if settings_of(pod).max_store] == ["single"]
    spec = find("single", "Deployment")["spec"]
    assert (spec["replicas"], spec["strategy"]["type"]) == (1, "Recreate")


def test_the_single_pod_keeps_its_store_on_a_volume_that_can_hold_it():
    (pod,) = [pod for pod in server_pods() if settings_of(pod).store_dir]
    settings, claim = settings_of(pod), find("single", "PersistentVolumeClaim")
    mounts = {mount["mountPath"]: mount["name"] for mount in pod.container["volumeMounts"]}
    (volume,) = [x for x in pod.spec["volumes"] if x["name"] == mounts[str(settings.store_dir)]]
    assert volume["persistentVolumeClaim"]["claimName"] == claim["metadata"]["name"]
    assert parse_size(claim["spec"]["resources"]["requests"]["storage"]) > 2 * settings.max_store


@each(server_pods())
def test_the_key_comes_from_the_secret(pod):
    (key,) = [item for item in pod.container["env"] if item["name"] == "GRADWIRE_API_KEY"]
    assert key["valueFrom"] == {"secretKeyRef": {"name": "gradwire", "key": "api-key"}}
    assert Keys(settings_of(pod)).needed


@each(server_pods())
def test_running_requests_can_finish_within_the_grace_period(pod):
    assert pod.grace_period > longest_shutdown(settings_of(pod))


@each(server_pods())
def test_the_budgets_and_the_gpu_fit_the_container(pod):
    settings, limits = settings_of(pod), pod.container["resources"]["limits"]
    assert settings.max_memory + settings.max_store + GIB <= parse_size(limits["memory"])
    assert settings.require_gpu
    assert limits["nvidia.com/gpu"] == 1


@pytest.mark.slow
def test_probes_reach_the_server_with_no_key(start_server):
    with start_server("--api-key", "secret").client() as http:
        for pod in server_pods():
            port = settings_of(pod).port
            assert [each["containerPort"] for each in pod.container["ports"]] == [port]
            for probe in PROBES:
                assert pod.container[probe]["httpGet"]["port"] == port
                assert http.get(pod.container[probe]["httpGet"]["path"]).status_code == 200


@each(server_pods() + ray_pods())
def test_pods_are_unprivileged_and_mount_what_exists(pod):
    assert pod.spec["enableServiceLinks"] is False
    assert pod.security["runAsNonRoot"]
    assert pod.security["seccompProfile"] == {"type": "RuntimeDefault"}
    mounts = {mount["mountPath"]: mount["name"] for mount in pod.container["volumeMounts"]}
    assert set(mounts.values()) == {volume["name"] for volume in pod.spec["volumes"]}
    assert "/tmp" in mounts or not pod.container["securityContext"].get("readOnlyRootFilesystem")


def test_the_kserve_pod_has_only_what_knative_allows_by_default():
    """The lists are those of Knative Serving's pkg/apis/serving/fieldmask.go."""
    (pod,) = [pod for pod in server_pods() if pod.name == "kserve"]
    assert set(pod.spec) <= {
        *("serviceAccountName", "containers", "volumes", "imagePullSecrets"),
        *("enableServiceLinks", "automountServiceAccountToken"),
    }
    assert set(pod.container["securityContext"]) <= {
        *("capabilities", "readOnlyRootFilesystem", "allowPrivilegeEscalation", "privileged"),
        *("runAsUser", "runAsGroup", "runAsNonRoot", "seccompProfile"),
    }


def test_the_ray_cluster_can_hold_every_replica(key_file):
    settings, options = ray_settings(key_file)
    (workers,) = find("rayservice", "RayService")["spec"]["rayClusterConfig"]["workerGroupSpecs"]
    bounds = (workers["minReplicas"], workers["maxReplicas"])
    assert bounds == (options.replicas, options.max_replicas)
    _, worker = ray_pods()
    limits = worker.container["resources"]["limits"]
    assert (settings.require_gpu, limits["nvidia.com/gpu"]) == (True, 1)
    assert settings.max_memory + settings.max_store + GIB <= parse_size(limits["memory"])
    assert worker.grace_period > longest_shutdown(settings)


@each(ray_pods())
def test_every_ray_pod_has_the_key_and_the_port(pod):
    config = serve_config()
    flag, _, path = config["applications"][0]["args"]["flags"][-1].partition("=")
    (mount,), (volume,) = pod.container["volumeMounts"], pod.spec["volumes"]
    assert (flag, volume["secret"]["secretName"]) == ("--api-key-file", "gradwire")
    assert PurePosixPath(path) == PurePosixPath(mount["mountPath"], "api-key")
    assert {"name": "serve", "containerPort": config["http_options"]["port"]} in pod.container[
        "ports"
    ]


@pytest.mark.parametrize("name", COMPOSE["services"])
def test_compose_services(name):
    service = COMPOSE["services"][name]
    variables = dict.fromkeys(service["environment"], "secret")
    settings = settings_from(service["command"], IMAGE_ENVIRONMENT | variables)
    assert Keys(settings).needed
    assert service["volumes"] == [f"{name}-store:{settings.store_dir}"]
    assert f"{name}-store" in COMPOSE["volumes"]
    assert float(service["stop_grace_period"].removesuffix("s")) > longest_shutdown(settings)
    assert [port.rpartition(":")[2] for port in service["ports"]] == [str(settings.port)]
    on_gpu = service["build"]["target"] == "cuda"
    assert settings.require_gpu == on_gpu == ("deploy" in service) == ("profiles" in service)

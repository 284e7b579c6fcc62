"""The image's ingredients. scripts/build-images tests the built images themselves."""

import re
import subprocess
import sys
import tomllib
from importlib.metadata import PackageNotFoundError, distribution

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.deployment.manifests import DOCKER, ROOT, find
from tests.server.process import clean_environment

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
LINES = [
    line for line in (DOCKER / "constraints.txt").read_text().splitlines() if line[:1] not in "#"
]
PINS = dict(line.split("==") for line in LINES)
IMAGE = {
    "sys_platform": "linux",
    "platform_system": "Linux",
    "platform_machine": "x86_64",
    "python_version": "3.11",
    "python_full_version": "3.11.9",
}


def applies(requirement, extras):
    marker = requirement.marker
    return marker is None or any(marker.evaluate(IMAGE | {"extra": e}) for e in ("", *extras))


def needs_of(requirement):
    """Known only where the pinned version is the one installed here."""
    try:
        installed = distribution(requirement.name)
    except PackageNotFoundError:
        return []
    if installed.version != PINS[canonicalize_name(requirement.name)]:
        return []
    needs = map(Requirement, installed.requires or ())
    return [need for need in needs if applies(need, requirement.extras)]


def test_constraints_hold_only_names_and_versions():
    assert LINES
    assert [line for line in LINES if not re.fullmatch(r"[a-z0-9-]+==[0-9][\w.]*", line)] == []


def test_every_dependency_is_pinned_to_a_version_that_suits_it():
    extras = PROJECT["project"]["optional-dependencies"]
    declared = PROJECT["project"]["dependencies"] + extras["cuda13"] + extras["ray"]
    pending = [each for each in map(Requirement, declared) if applies(each, ())]
    seen = set()
    while pending:
        requirement = pending.pop()
        pin = PINS.get(canonicalize_name(requirement.name))
        assert pin is not None, f"{requirement} has no pin; run scripts/pin-dependencies"
        assert requirement.specifier.contains(pin, prereleases=True), f"{requirement}, not {pin}"
        if str(requirement) not in seen:
            seen.add(str(requirement))
            pending += needs_of(requirement)


def test_the_ray_manifest_names_the_pinned_version():
    assert find("rayservice", "RayService")["spec"]["rayClusterConfig"]["rayVersion"] == PINS["ray"]


def test_the_build_context_has_all_that_the_wheel_needs():
    lines = (ROOT / ".dockerignore").read_text().splitlines()
    included = {line[1:] for line in lines if line.startswith("!")}
    packages = PROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    needed = {package.split("/")[0] for package in packages}
    assert needed | {PROJECT["project"]["readme"], *PROJECT["project"]["license-files"]} <= included
    assert [path for path in included if not (ROOT / path).exists()] == []


def check_health(port, **variables):
    return subprocess.run(
        [sys.executable, DOCKER / "healthcheck.py"],
        env=clean_environment() | {"GRADWIRE_PORT": str(port), **variables},
        capture_output=True,
        text=True,
    )


@pytest.mark.parametrize("variables", [{}, {"GRADWIRE_TLS_CERT": "chain.pem"}], ids=["http", "tls"])
def test_the_health_check_speaks_what_the_environment_says(server, variables):
    checked = check_health(server.port, **variables)
    assert (checked.returncode, "SSL" in checked.stderr) == ((1, True) if variables else (0, False))

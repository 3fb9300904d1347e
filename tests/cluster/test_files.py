"""The cluster files match Ray's schema and the Docker image. These tests contact no cloud."""

import json
import re
import tomllib
from importlib import resources

import jsonschema
import pytest
import yaml
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from tests.support.processes import REPOSITORY_ROOT
from triveni.jobs.config.recipe_files import load_recipe

CLUSTER_DIRECTORY = REPOSITORY_ROOT / "cluster"
DOCKERFILE = (CLUSTER_DIRECTORY / "Dockerfile").read_text()
IMAGE_ENV = dict(re.findall(r"(\w+)=(\S+)", DOCKERFILE.partition("\nENV ")[2]))


def load_config(name):
    return yaml.safe_load((CLUSTER_DIRECTORY / f"{name}.yaml").read_text())


@pytest.mark.parametrize("cloud", ["aws", "gcp"])
def test_launcher_config_matches_ray_schema(cloud):
    schema = json.loads((resources.files("ray") / "autoscaler/ray-schema.json").read_text())
    jsonschema.validate(load_config(cloud), schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(load_config(cloud) | {"max_worker": 1}, schema)


@pytest.mark.parametrize("cloud", ["aws", "gcp"])
def test_only_gpu_nodes_are_spot_and_head_has_no_cpus_or_public_dashboard(cloud):
    config = load_config(cloud)
    node_types = config["available_node_types"]
    assert [name for name, node_type in node_types.items() if "spot" in str(node_type).lower()] == [
        "gpu"
    ]
    assert config["max_workers"] == sum(
        node_type.get("max_workers", 0) for node_type in node_types.values()
    )
    assert config["auth_mode"] == IMAGE_ENV["RAY_AUTH_MODE"] == "token"
    assert list(config["file_mounts"]) == [IMAGE_ENV["HF_TOKEN_PATH"]]
    head_arguments = config["head_start_ray_commands"][-1].split()
    assert {"--num-cpus=0", "--dashboard-host=127.0.0.1"} <= set(head_arguments)
    assert f"/cluster/spot.py {cloud} " in config["worker_start_ray_commands"][-1]


def test_every_pod_has_hub_token_shared_memory_and_drain_grace_period():
    job = load_config("rayjob")["spec"]
    cluster = job["rayClusterSpec"]
    assert job["backoffLimit"] and "runtimeEnvYAML" not in job
    assert f"ray=={cluster['rayVersion']}" in DOCKERFILE
    assert (REPOSITORY_ROOT / job["entrypoint"].split()[1].removeprefix("/opt/triveni/")).exists()
    for group in (cluster["headGroupSpec"], *cluster["workerGroupSpecs"]):
        pod = group["template"]["spec"]
        [container] = pod["containers"]
        env = {variable["name"]: variable["value"] for variable in container["env"]}
        drain_seconds = int(env["RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S"])
        assert drain_seconds < pod["terminationGracePeriodSeconds"]
        volumes = {volume["name"]: volume for volume in pod["volumes"]}
        volume_by_path = {m["mountPath"]: volumes[m["name"]] for m in container["volumeMounts"]}
        assert volume_by_path["/dev/shm"]["emptyDir"]["medium"] == "Memory"
        assert "secret" in volume_by_path[IMAGE_ENV["HF_TOKEN_PATH"].removesuffix("/token")]


def test_image_matches_project_python_ray_and_kenlm_requirements():
    project = tomllib.loads((REPOSITORY_ROOT / "pyproject.toml").read_text())["project"]
    versions = {r.name: r.specifier for r in map(Requirement, project["dependencies"])}
    python_version = (REPOSITORY_ROOT / ".python-version").read_text().strip()
    assert f"FROM python:{python_version}-slim" in DOCKERFILE
    assert python_version in SpecifierSet(project["requires-python"])
    assert load_config("rayjob")["spec"]["rayClusterSpec"]["rayVersion"] in versions["ray"]
    assert "2.99" not in versions["ray"]
    assert "camel-kenlm" in versions


def test_every_gcp_disk_has_a_type_in_the_clusters_zone():
    """Ray expands `machineType` to a zonal path, but not `diskType`."""
    config = load_config("gcp")
    expected = f"zones/{config['provider']['availability_zone']}/diskTypes/pd-balanced"
    for node_type in config["available_node_types"].values():
        [disk] = node_type["node_config"]["disks"]
        assert disk["initializeParams"]["diskType"] == expected


def test_every_pods_ephemeral_storage_holds_the_cache_and_is_documented():
    cluster = load_config("rayjob")["spec"]["rayClusterSpec"]
    for group in (cluster["headGroupSpec"], *cluster["workerGroupSpecs"]):
        [container] = group["template"]["spec"]["containers"]
        size_gib = int(container["resources"]["limits"]["ephemeral-storage"].removesuffix("Gi"))
        assert size_gib >= load_recipe("full_warm").host.cache_gb + 50
        assert (
            f"{size_gib} Gi of ephemeral storage" in (CLUSTER_DIRECTORY / "README.md").read_text()
        )

"""The RayService file matches Ray Serve's schema, the deployment's settings and the image."""

from pathlib import PurePosixPath

import pytest
import yaml
from ray._common.utils import import_attr
from ray.serve.schema import ServeDeploySchema

from tests.support.processes import REPOSITORY_ROOT
from triveni.jobs.serving.ray_serve import DEPLOYMENT_NAME, DeploymentSettings, build_application

DIRECTORY = REPOSITORY_ROOT / "cluster"


@pytest.fixture(scope="module")
def spec():
    return yaml.safe_load((DIRECTORY / "rayservice.yaml").read_text())["spec"]


@pytest.fixture(scope="module")
def application(spec):
    [application] = ServeDeploySchema(**yaml.safe_load(spec["serveConfigV2"])).applications
    return application


def test_serve_config_builds_the_application(application):
    assert import_attr(application.import_path) is build_application
    assert [deployment.name for deployment in application.deployments] == [DEPLOYMENT_NAME]
    assert build_application(application.args)
    with pytest.raises(ValueError, match="api_key"):
        build_application(application.args | {"api_key": "displayed-on-the-dashboard"})


def test_every_replica_has_a_pod_with_the_api_key(spec, application):
    [deployment], [group] = application.deployments, spec["rayClusterConfig"]["workerGroupSpecs"]
    pod = group["template"]["spec"]
    [container] = pod["containers"]
    assert group["replicas"] == deployment.num_replicas
    assert container["resources"]["limits"]["cpu"] == deployment.ray_actor_options.num_cpus
    key_directory = PurePosixPath(DeploymentSettings(**application.args).api_key_file).parent
    volumes = {volume["name"]: volume for volume in pod["volumes"]}
    mounts = {mount["mountPath"]: volumes[mount["name"]] for mount in container["volumeMounts"]}
    assert "secret" in mounts[str(key_directory)]


def test_cluster_is_private_and_matches_the_image(spec):
    cluster, dockerfile = spec["rayClusterConfig"], (DIRECTORY / "Dockerfile").read_text()
    assert cluster["authOptions"] == {"mode": "token"}
    assert cluster["headGroupSpec"]["serviceType"] == "ClusterIP"
    assert f"ray=={cluster['rayVersion']}" in dockerfile
    assert ",serve]" in dockerfile

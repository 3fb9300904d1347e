"""Run replicas of the application on Ray Serve.

`build_application` is the `import_path` of a Serve config, and its `args` are `DeploymentSettings`.
"""

from pathlib import Path
from typing import Any

import ray
from fastapi import FastAPI
from pydantic import BaseModel
from ray import serve
from ray._common.network_utils import build_address
from ray._common.tls_utils import add_port_to_grpc_server
from ray.serve._private import replica

from triveni.errors import InputError
from triveni.jobs.serving.settings import API_KEY_VARIABLE, AccessPolicy, Limits, read_api_key
from triveni.model.decoding.settings import Decoding
from triveni.model.settings import Compute

DEPLOYMENT_NAME = "triveni"
ROUTER_LIMIT_FACTOR = 4
"""Ray's router queues what exceeds its own limit. A higher one lets a replica answer 429."""


class DeploymentSettings(BaseModel, extra="forbid", frozen=True):
    """The options of `triveni serve`. Ray displays them, so the API key is not among them."""

    model: str
    tower: str | None = None
    compute: Compute = Compute()
    decoding: Decoding = Decoding()
    limits: Limits = Limits()
    api_key_file: Path | None = None
    allowed_hosts: tuple[str, ...] = ()
    allowed_origins: tuple[str, ...] = ()


class TranscriptionReplica:
    def __init__(self, settings: DeploymentSettings) -> None:
        self._settings = settings
        _restrict_grpc_server_to_node_address()

    def __serve_build_asgi_app__(self) -> FastAPI:
        # Imported here, so that the head node, which builds the deployment, does not load torch.
        from triveni.jobs.serving.app import create_app
        from triveni.model.inference.recogniser import Recogniser

        settings = self._settings
        if (api_key := read_api_key(settings.api_key_file)) is None:
            raise InputError(
                "Ray Serve requires an API key, because a replica cannot tell on which address "
                f"its proxy listens. Set {API_KEY_VARIABLE} on every node, or api_key_file."
            )
        policy = AccessPolicy(
            api_key=api_key,
            allowed_hosts=settings.allowed_hosts,
            allowed_origins=settings.allowed_origins,
        )
        recogniser = Recogniser.load(
            settings.model,
            decoding=settings.decoding,
            compute=settings.compute,
            tower=settings.tower,
        )
        return create_app(recogniser, settings.limits, policy)


def build_application(arguments: dict[str, Any]) -> serve.Application:
    settings = DeploymentSettings.model_validate(arguments)
    slot_count = settings.limits.max_requests + settings.limits.max_streams
    deployment = serve.deployment(
        serve.ingress()(TranscriptionReplica),
        name=DEPLOYMENT_NAME,
        max_ongoing_requests=ROUTER_LIMIT_FACTOR * slot_count,
        logging_config={"enable_access_log": False},
    )
    return deployment.bind(settings)


def _restrict_grpc_server_to_node_address() -> None:
    """Each replica would open a gRPC port on all interfaces, even on a loopback cluster.

    Ray has no setting for that address. Its peers connect to the node's.
    """
    address = build_address(ray.util.get_node_ip_address(), 0)
    replica.add_port_to_grpc_server = lambda server, _: add_port_to_grpc_server(server, address)

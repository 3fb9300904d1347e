"""An S3 server on loopback.

It is moto, unless TRIVENI_TEST_S3 is the URL of another server that accepts the keys below.
"""

import contextlib
import logging
import os
import uuid
from dataclasses import dataclass

import pytest

ACCESS_KEY_ID, SECRET_ACCESS_KEY = "triveni-test", "triveni-test-secret"


@dataclass(frozen=True)
class Bucket:
    """A test bucket, and the environment variables that give access to it."""

    url: str
    env: dict[str, str]
    """Already set in this process, so child processes inherit it."""


@contextlib.contextmanager
def _start_server():
    if url := os.environ.get("TRIVENI_TEST_S3"):
        yield url
        return
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    try:
        yield f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    finally:
        server.stop()


@contextlib.contextmanager
def serve_bucket():
    """Yield a new bucket, with the user's AWS configuration removed from the environment."""
    from s3fs import S3FileSystem

    env = {
        "AWS_ACCESS_KEY_ID": ACCESS_KEY_ID,
        "AWS_SECRET_ACCESS_KEY": SECRET_ACCESS_KEY,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "BOTO_CONFIG": os.devnull,
        "AWS_EC2_METADATA_DISABLED": "true",  # Or botocore queries the instance metadata service.
    }
    with _start_server() as endpoint, pytest.MonkeyPatch.context() as patch:
        env["AWS_ENDPOINT_URL"] = endpoint
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name, value in env.items():
            patch.setenv(name, value)
        S3FileSystem.clear_instance_cache()  # A cached instance keeps its original endpoint.
        name = f"runs-{uuid.uuid4().hex[:8]}"
        S3FileSystem().mkdir(name)
        yield Bucket(f"s3://{name}", env)
        S3FileSystem.clear_instance_cache()


@pytest.fixture(scope="module")
def s3():
    with serve_bucket() as bucket:
        yield bucket

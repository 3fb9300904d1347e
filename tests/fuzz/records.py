"""Fuzz cases for Hub URIs and responses, language models, checksum files and steering requests."""

from unittest import mock

import httpx2

from tests.fuzz import decode_utf8, register_case
from triveni.jobs.run_directory import steer
from triveni.model.decoding import language_model
from triveni.pipeline.hub import HubClient, HubLocation, api
from triveni.pipeline.loader.steering import SteeringLog
from triveni.storage.store import ChecksumError, Store, parse_bundle_manifest

HUB_LOCATION = HubLocation("org/speech", "main", "hi")


class RetryAttemptedError(Exception):
    """The client treated a response as a transient failure, and tried to retry."""


@register_case(
    "hf://datasets/org/speech@refs/convert/parquet/hi/*.parquet", "hf://datasets/a/b@v%2F1"
)
def fuzz_hub_uri(data, directory):
    location = HubLocation.from_uri(decode_utf8(data))
    assert HubLocation.from_uri(str(location)) == location


def _make_hub_client(data):
    """Return a client whose first response is `data`, and whose later responses are 404.

    `data` is a status line, headers, a blank line and a body.
    """
    head, _, body = data.partition(b"\n\n")
    status, *lines = head.split(b"\n")
    headers = [line.partition(b": ")[::2] for line in lines]
    status = int(status) if status.isdigit() and len(status) == 3 else 200
    responses = [httpx2.Response(status, headers=headers, stream=httpx2.ByteStream(body))]
    transport = httpx2.MockTransport(
        lambda _: responses.pop() if responses else httpx2.Response(404)
    )
    with mock.patch.object(httpx2, "Client", return_value=httpx2.Client(transport=transport)):
        return HubClient(sleep=mock.Mock(side_effect=RetryAttemptedError))


@register_case(
    b'200\nRateLimit: "api";r=9;t=30\n\n{"sha": "0a1b"}', expected_errors=[RetryAttemptedError]
)
def fuzz_hub_revision(data, directory):
    with mock.patch.object(api, "get_authorization_header", dict):
        str(_make_hub_client(data).pin_revision(HUB_LOCATION))


@register_case(
    b'200\nLink: <>; rel="prev"\nRetry-After: 1\nX-Error-Code: GatedRepo\nLocation: /\n\n'
    b'[{"type": "file", "path": "hi/a", "size": 1, "oid": "0", "lfs": {"oid": "*"}}]',
    expected_errors=[RetryAttemptedError],
)
def fuzz_hub_listing(data, directory):
    with mock.patch.object(api, "get_authorization_header", dict):
        list(_make_hub_client(data).list_files(HUB_LOCATION, recursive=True))


@register_case("\\data\\\nngram 1=1\n\n\\1-grams:\n-1\tघर\t0\n\n\\end\\\n", b"mmap lm <unk>\0a\0")
def fuzz_language_model_vocabulary(data, directory):
    if data:  # KenLM, which reads the file first, rejects an empty one.
        (file := directory / "model.arpa").write_bytes(data)
        language_model._extract_unigrams(file)


@register_case(
    f'{{"format": 1, "sha256": {{"a/b": "{"0" * 64}"}}}}', expected_errors=[ChecksumError]
)
def fuzz_checksum_manifest(data, directory):
    for name in parse_bundle_manifest(Store(str(directory)), data, 1):
        assert ".." not in name.split("/") and not name.startswith("/")


@register_case("calls=0.5")
def fuzz_steering_argument(data, directory):
    _, factor = steer._parse_factor_assignment(decode_utf8(data), {"calls": 1.0, "news": 0.0})
    assert 0 <= factor <= steer.MAX_STEERING_FACTOR


@register_case('{"format": 1, "factors": {"calls": 0.5}}')
def fuzz_steering_request(data, directory):
    (directory / "requests").mkdir(exist_ok=True)
    (directory / "requests/0.json").write_bytes(data)
    factors = SteeringLog(Store(str(directory))).read_requested_factors()
    assert all(factor >= 0 for factor in factors.values())

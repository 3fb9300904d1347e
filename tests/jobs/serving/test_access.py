"""`Host`, `Origin` and the API key are checked on HTTP requests and WebSocket handshakes alike."""

import base64
import json
import socket
from urllib.parse import urlsplit

import openai
import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from tests.support.serving import (
    API_KEY,
    TRANSCRIPTIONS_PATH,
    ServerClient,
    make_wav,
    serve_in_thread,
)
from triveni import InputError
from triveni.jobs.serving.server import open_listener
from triveni.jobs.serving.settings import API_KEY_VARIABLE, AccessPolicy, Limits, read_api_key

ALLOWED_ORIGIN = "https://app.example.test"
POLICY = AccessPolicy(
    api_key=API_KEY, allowed_hosts=("asr.example.test",), allowed_origins=(ALLOWED_ORIGIN,)
)
AUTHORIZATION = {"Authorization": f"Bearer {API_KEY}"}


@pytest.fixture(scope="module")
def secured_server(recogniser):
    with serve_in_thread(recogniser, Limits(), POLICY) as server:
        yield server


def get_error_codes(server, headers, host="127.0.0.1"):
    """Return the error codes of an upload and of a handshake. Both connect to loopback."""
    files = {"file": make_wav(1)}
    upload = server.http.post(TRANSCRIPTIONS_PATH, files=files, headers=headers | {"Host": host})
    bodies = [upload.json(), {}]
    connection = socket.create_connection(("127.0.0.1", urlsplit(server.url).port))
    try:
        with connect(f"ws://{host}/v1/audio/stream", sock=connection, additional_headers=headers):
            pass
    except InvalidStatus as error:
        assert error.response.status_code == upload.status_code
        bodies[1] = json.loads(error.response.body)
    return {body.get("error", {}).get("code") for body in bodies}


@pytest.mark.parametrize(
    ("host", "origin", "expected_code"),
    [
        ("localhost:8000", None, None),
        ("[::1]:8000", "http://[::1]:8000", None),
        ("asr.example.test", "https://asr.example.test", None),
        ("127.0.0.1", ALLOWED_ORIGIN, None),
        ("other.test", "http://other.test", "host_not_allowed"),
        ("localhost.other.test", None, "host_not_allowed"),
        ("127.0.0.1", "http://other.test", "origin_not_allowed"),
        ("127.0.0.1:8000", "http://127.0.0.1:9000", "origin_not_allowed"),
        ("127.0.0.1", "null", "origin_not_allowed"),
    ],
)
def test_host_and_origin_are_checked(secured_server, host, origin, expected_code):
    headers = AUTHORIZATION | ({"Origin": origin} if origin else {})
    assert get_error_codes(secured_server, headers, host) == {expected_code}


def test_host_and_origin_are_checked_without_an_api_key(server):
    assert get_error_codes(server, {}) == {None}
    assert get_error_codes(server, {}, "other.test") == {"host_not_allowed"}
    assert get_error_codes(server, {"Origin": "http://other.test"}) == {"origin_not_allowed"}


def test_only_an_allowed_origin_passes_the_cors_preflight(secured_server):
    for origin, expected in [(ALLOWED_ORIGIN, ALLOWED_ORIGIN), ("http://other.test", None)]:
        headers = {"Origin": origin, "Access-Control-Request-Method": "POST"}
        response = secured_server.http.options(TRANSCRIPTIONS_PATH, headers=headers)
        assert response.headers.get("Access-Control-Allow-Origin") == expected


@pytest.mark.parametrize("value", ["", "Bearer", f"Bearer {API_KEY[:-1]}", f"Basic {API_KEY}"])
def test_incorrect_api_key_is_rejected(secured_server, value):
    headers = {"Authorization": value} if value else {}
    assert get_error_codes(secured_server, headers) == {"invalid_api_key"}


def test_openai_client_authenticates(secured_server):
    assert secured_server.transcribe_file(make_wav(1)).text == "a"
    with pytest.raises(openai.AuthenticationError):
        ServerClient(secured_server.url, "incorrect").openai.models.list()


def test_subprotocol_authenticates_and_is_not_echoed(secured_server):
    encoded_key = base64.urlsafe_b64encode(API_KEY.encode()).decode().rstrip("=")
    with secured_server.open_stream(subprotocols=[f"bearer.{encoded_key}", "triveni"]) as websocket:
        assert websocket.subprotocol == "triveni"
    invalid = ["triveni", "bearer.x"]
    with (
        pytest.raises(InvalidStatus, match="401"),
        secured_server.open_stream(subprotocols=invalid),
    ):
        pass


def test_only_the_page_and_health_are_public(secured_server):
    paths = ["/", "/page.js", "/health", "/metrics", "/v1/models", "/unknown"]
    statuses = [secured_server.http.get(path).status_code for path in paths]
    assert statuses == [200, 200, 200, 401, 401, 401]


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "192.0.2.1"])
def test_other_addresses_are_refused_without_an_api_key(host, monkeypatch):
    monkeypatch.delattr(socket, "create_server")  # A regression must not open that address.
    with pytest.raises(InputError, match="requires an API key"):
        open_listener(host, 0, AccessPolicy())


def test_port_in_use_is_an_input_error(server):
    with pytest.raises(InputError, match="already in use"):
        open_listener("localhost", urlsplit(server.url).port, AccessPolicy())


def test_api_key_is_read_from_a_file_or_the_environment_and_never_shown(tmp_path, monkeypatch):
    monkeypatch.delenv(API_KEY_VARIABLE, raising=False)
    assert read_api_key(None) is None
    monkeypatch.setenv(API_KEY_VARIABLE, "x" * 16)
    (key_file := tmp_path / "key").write_text(f"{API_KEY}\n")
    assert (read_api_key(None), read_api_key(key_file)) == ("x" * 16, API_KEY)
    assert API_KEY not in repr(POLICY)
    for invalid_key in ("", "secret", "secret with some spaces"):
        monkeypatch.setenv(API_KEY_VARIABLE, invalid_key)
        with pytest.raises(InputError, match=API_KEY_VARIABLE) as error:
            read_api_key(None)
        assert "secret" not in str(error.value)

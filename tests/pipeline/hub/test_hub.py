"""Range reads survive transient faults, permanent errors fail immediately, and no secret leaks."""

import logging
import pickle
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest
from huggingface_hub import HfApi, hf_hub_download, snapshot_download
from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError

from tests.support.fake_clock import FakeClock
from tests.support.hub import StandInHub
from tests.support.loopback_server import HttpResponse, LoopbackServer
from triveni import backoff
from triveni.errors import InputError, TriveniError
from triveni.pipeline.hub import HubClient, HubLocation, api

DATA = random.Random(0).randbytes(10_000)
NAMES = ["README.md", "hi/a.parquet", "hi/b #1 हिंदी.parquet", "hi/deep/c.parquet"]
FILE = HubLocation("org/speech", "main", "hi/a.parquet")
ROOT = replace(FILE, path="")


@pytest.fixture
def repo_directory(tmp_path):
    (tmp_path / "repo/hi/deep").mkdir(parents=True)
    for name in NAMES:
        (tmp_path / "repo" / name).write_bytes(DATA)
    return tmp_path / "repo"


@pytest.fixture
def commit(hub, repo_directory, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", hub.token)
    return hub.add_repo("org/speech", repo_directory, gated=True)


@pytest.fixture
def clock(hub):
    hub.clock = FakeClock()
    return hub.clock


@pytest.fixture
def sleep_durations(clock):
    return clock.sleep_durations


@pytest.fixture
def client(commit, clock):
    return clock.create_client()


def assert_no_secrets(error):
    assert error.__cause__ is None
    assert error.__context__ is None
    assert StandInHub.token.encode() not in pickle.dumps(error)
    assert b"Signature" not in pickle.dumps(error)


@pytest.mark.parametrize(
    ("uri", "revision", "path"),
    [
        ("org/repo", "main", ""),
        ("org/repo/a/b@c-*.parquet", "main", "a/b@c-*.parquet"),
        ("org/repo@v1.0/a", "v1.0", "a"),
        ("org/repo@refs/convert/parquet/a", "refs/convert/parquet", "a"),
        ("org/repo@dev%2Fnew/a", "dev/new", "a"),
    ],
)
def test_uri_parses_and_round_trips(uri, revision, path):
    location = HubLocation.from_uri(f"hf://datasets/{uri}")
    assert (
        location == HubLocation("org/repo", revision, path) == HubLocation.from_uri(str(location))
    )


def test_pinned_commit_is_readable_after_a_push(hub, client, commit, tmp_path):
    pinned = client.pin_revision(FILE)
    (tmp_path / "empty").mkdir()
    hub.add_repo("org/speech", tmp_path / "empty")
    assert pinned.revision == commit != client.pin_revision(FILE).revision
    assert client.read_range(pinned, 5, 50) == DATA[5:50]


def test_listing_follows_pages(hub, client):
    hub.page_size = 2
    assert [file.path for file in client.list_files(ROOT, recursive=True)] == NAMES
    assert len(hub.get_requests("api")) == 3
    shallow = client.list_files(replace(FILE, path="hi"), recursive=False)
    assert [file.path for file in shallow] == NAMES[1:3]


def test_token_is_not_sent_to_a_next_page_on_another_origin(hub, client, repo_directory):
    with StandInHub() as other:
        other.add_repo("org/speech", repo_directory)
        hub.page_size, hub.next_page_url = 2, other.url
        assert len(list(client.list_files(ROOT, recursive=True))) == len(NAMES)
    assert [request.had_token for request in hub.requests + other.requests] == [True, False]


@pytest.mark.parametrize("name", NAMES[:3])
def test_read_range_supports_non_lfs_files_and_special_characters(client, name):
    assert client.read_range(replace(FILE, path=name), 9_000, 10_000) == DATA[9_000:]


def test_threads_share_one_signed_url_and_one_renewal(hub, commit):
    hub.latency_s, client = 0.01, HubClient()
    for resolve_count in (1, 2):
        with ThreadPoolExecutor(8) as pool:
            parts = pool.map(lambda i: client.read_range(FILE, i, i + 500), range(0, 10_000, 500))
        assert b"".join(parts) == DATA
        assert [request.had_token for request in hub.get_requests("resolve")] == [
            True
        ] * resolve_count
        hub.expire_signed_urls()
    assert not any(request.had_token for request in hub.get_requests("cdn"))


def test_a_renamed_repository_is_followed(client, hub, monkeypatch):
    def redirect_renamed_repo(method, target, headers):
        if "/org/old/" in target:
            return HttpResponse(307, {"Location": target.replace("/old/", "/speech/")})
        return hub.handle_request(server, method, target, headers)

    with LoopbackServer(redirect_renamed_repo) as server:
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        assert (
            client.read_range(client.pin_revision(replace(FILE, repo="org/old")), 1, 9) == DATA[1:9]
        )


@pytest.mark.parametrize(
    ("fault", "request_kind"),
    [
        *[
            (fault, "cdn")
            for fault in (408, 429, 500, 502, 503, "truncate", "ignore_range", "shift_range")
        ],
        *[(fault, "resolve") for fault in (429, 502, "expired")],
        *[(fault, "api") for fault in (429, 502, "truncate", "corrupt")],
    ],
)
def test_transient_fault_is_retried_once(hub, client, fault, request_kind):
    hub.inject_fault(fault, request_kind=request_kind)
    assert client.read_range(client.pin_revision(FILE), 100, 9_000) == DATA[100:9_000]
    assert len(hub.get_requests(request_kind)) == 2


@pytest.mark.parametrize("fault", ["stall", "throttle"])
def test_timed_out_body_resumes_at_the_received_offset(hub, commit, clock, fault):
    hub.inject_fault(fault)
    assert clock.create_client(timeout_s=0.1).read_range(FILE, 0, 9_000) == DATA[:9_000]
    assert 0 < hub.get_requests("cdn")[-1].byte_range[0] <= 4_500


def test_throttled_api_response_is_retried(hub, commit, clock):
    hub.inject_fault("throttle", request_kind="api")
    assert clock.create_client(timeout_s=0.1).pin_revision(FILE).revision == commit
    assert len(hub.get_requests("api")) > 1


def test_download_progress_resets_the_retry_timeout(hub, client, monkeypatch):
    monkeypatch.setattr(backoff, "RETRY_TIMEOUT_S", 0.1)
    monkeypatch.setattr(api, "_PROGRESS_BYTES", 1)
    hub.inject_fault("truncate", fault_count=10)
    assert client.read_range(FILE, 0, 9_000) == DATA[:9_000]
    assert sum(request.bytes_sent for request in hub.get_requests("cdn")) == 9_000


@pytest.mark.parametrize("status", [429, 503])
def test_server_requested_delay_is_honored(hub, client, sleep_durations, status):
    hub.rate_limit_wait_s = 200
    hub.inject_fault(status, request_kind="resolve")
    client.read_range(FILE, 0, 1)
    assert sum(sleep_durations) == pytest.approx(201, abs=1)


def test_outage_is_retried_for_fifteen_minutes(hub, client, sleep_durations, caplog):
    caplog.set_level(logging.INFO)
    hub.inject_fault(502, fault_count=1_000)
    with pytest.raises(TriveniError, match=r"org/speech.*a\.parquet.*502") as caught:
        client.read_range(FILE, 0, 1)
    assert caught.value.exit_status == 1
    assert sum(sleep_durations) >= 15 * 60
    assert len(sleep_durations) < 30
    assert_no_secrets(caught.value)
    assert "trying again" in caplog.text
    assert "Signature" not in caplog.text


def test_connection_errors_contain_no_secrets(hub, client):
    hub.inject_fault("truncate", request_kind="api", fault_count=1_000)
    with pytest.raises(TriveniError, match="RemoteProtocolError") as caught:
        client.pin_revision(FILE)
    assert_no_secrets(caught.value)


@pytest.mark.parametrize(
    ("location", "token", "remedy"),
    [
        (FILE, "", r"accept its terms at http://\S+/datasets/org/speech, and set HF_TOKEN"),
        (FILE, "hf_of_someone_else", "accept its terms"),
        (replace(FILE, repo="org/typo"), "", "name, and that HF_TOKEN"),
        (replace(FILE, repo="org/typo"), StandInHub.token, "name, and that HF_TOKEN"),
        (replace(FILE, revision="v9"), StandInHub.token, "no revision 'v9'"),
        (replace(FILE, path="x.parquet"), StandInHub.token, "no 'x.parquet'"),
    ],
)
def test_permanent_http_error_is_not_retried(hub, client, monkeypatch, location, token, remedy):
    monkeypatch.setenv("HF_TOKEN", token)
    with pytest.raises(InputError, match=remedy) as caught:
        client.read_range(location, 0, 1)
    assert str(location) in str(caught.value)
    assert len(hub.requests) == 1
    assert_no_secrets(caught.value)


@pytest.mark.parametrize(
    ("status", "remedy"), [(402, "download quota"), (403, "firewall"), (404, "")]
)
def test_persistent_cdn_error_is_reported_with_a_remedy(
    hub, client, sleep_durations, status, remedy
):
    hub.inject_fault(status, fault_count=1_000)
    with pytest.raises(InputError, match=rf"org/speech.*a\.parquet.*{status}.*{remedy}") as caught:
        client.read_range(FILE, 0, 1)
    assert (sum(sleep_durations) >= 15 * 60) == (status != 402)
    assert_no_secrets(caught.value)


@pytest.mark.parametrize("rejection_count", [1, 12])
def test_a_cdn_403_is_retried_with_backoff_after_one_renewal(
    hub, client, sleep_durations, rejection_count
):
    hub.inject_fault(403, fault_count=rejection_count)
    assert client.read_range(FILE, 0, 9_000) == DATA[:9_000]
    assert len(sleep_durations) == rejection_count - 1
    assert len(hub.get_requests("resolve")) == rejection_count + 1


@pytest.mark.parametrize("status", [403, 503])
def test_the_hubs_error_message_is_kept_without_secrets(hub, client, monkeypatch, caplog, status):
    message = f"Enable gated access for {hub.token} at /x?Signature=abc\x1b[0m."
    with LoopbackServer(lambda *_: HttpResponse(status, {"X-Error-Message": message})) as server:
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        with pytest.raises(TriveniError, match=f"HTTP {status}: Enable gated access") as caught:
            client.pin_revision(FILE)
    assert ("Enable gated access" in caplog.text) == (status == 503)
    assert_no_secrets(caught.value)


@pytest.mark.parametrize(
    ("name", "value"), [("HF_TOKEN", f"{StandInHub.token}\u200b"), ("HF_ENDPOINT", "127.0.0.1")]
)
def test_invalid_environment_variable_is_reported(hub, client, monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    with pytest.raises(InputError, match=name) as caught:
        client.pin_revision(FILE)
    assert not hub.requests
    assert_no_secrets(caught.value)


def test_huggingface_hub_and_hub_client_agree_on_the_mock_hub(hub, client, commit):
    hub.page_size = 2
    reference_api = HfApi(endpoint=hub.url)
    assert reference_api.dataset_info("org/speech").sha == commit
    reference_api.auth_check("org/speech", repo_type="dataset")
    tree = reference_api.list_repo_tree("org/speech", "hi", recursive=True, repo_type="dataset")
    files = client.list_files(replace(FILE, path="hi"), recursive=True)
    assert [(e.path, e.size, e.lfs.sha256) for e in tree if hasattr(e, "lfs")] == [
        (file.path, file.size, file.content_id) for file in files
    ]
    path = reference_api.hf_hub_download("org/speech", FILE.path, repo_type="dataset")
    assert Path(path).read_bytes() == DATA
    with pytest.raises(GatedRepoError):
        reference_api.auth_check("org/speech", repo_type="dataset", token=False)


def test_huggingface_hub_downloads_models_from_the_mock_hub(hub, repo_directory):
    hub.add_repo("org/open", repo_directory, repo_type="model")
    hub.add_repo("org/gated", repo_directory, repo_type="model", gated=True)
    snapshot = Path(snapshot_download("org/open", endpoint=hub.url))
    assert all((snapshot / name).read_bytes() == DATA for name in NAMES)
    with pytest.raises(GatedRepoError):
        hf_hub_download("org/gated", "README.md", endpoint=hub.url)
    with pytest.raises(RepositoryNotFoundError):
        hf_hub_download("org/typo", "README.md", endpoint=hub.url)
    path = hf_hub_download("org/gated", "README.md", endpoint=hub.url, token=hub.token)
    assert Path(path).read_bytes() == DATA


def test_mock_hub_runs_as_a_command(client, repo_directory, monkeypatch):
    command = [sys.executable, "-m", "tests.support.hub", f"org/speech={repo_directory}"]
    root = Path(__file__).parents[3]
    with subprocess.Popen(command, cwd=root, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().strip()
            assert url.startswith("http://127.0.0.1:")
            monkeypatch.setenv("HF_ENDPOINT", url)
            assert client.read_range(FILE, 0, 10) == DATA[:10]
        finally:
            server.terminate()
    assert server.returncode == 0

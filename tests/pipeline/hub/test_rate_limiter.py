"""Clients share one rate limit, and retries after Hub failures never change a batch."""

import os
import random
import signal
import subprocess
import sys
import time
from dataclasses import replace

import pytest
import ray

from tests.support.fake_clock import FakeClock
from tests.support.local_loader import prepare_test_loader, take_batches
from tests.support.processes import wait_until
from tests.support.shards import make_row, write_shard, write_stream
from triveni.errors import InputError
from triveni.jobs.runtime.cluster import connect_to_ray
from triveni.pipeline import hub as hub_module
from triveni.pipeline.hub import HubLocation, rate_limiter
from triveni.pipeline.hub.rate_limiter import RateLimiter, RateLimitQuota, RequestPermit
from triveni.pipeline.hub.shared_rate_limiter import (
    RATE_LIMITER_ACTOR_NAME,
    start_shared_rate_limiter,
)
from triveni.pipeline.shards.cache import RangeCache

DATA = random.Random(0).randbytes(100)
FILES = [HubLocation("org/many", "main", f"{number}.parquet") for number in range(53)]


@pytest.fixture
def clock(hub, monkeypatch):
    hub.clock = clock = FakeClock()
    client = clock.create_client(timeout_s=0.5)
    monkeypatch.setattr(hub_module, "get_hub_client", lambda: client)
    return clock


@pytest.fixture
def large_repo(hub, tmp_path):
    (tmp_path / "many").mkdir()
    for file in FILES:
        (tmp_path / "many" / file.path).write_bytes(DATA)
    hub.add_repo("org/many", tmp_path / "many")


def get_statuses(hub, kind):
    return [request.status for request in hub.get_requests(kind)]


def get_batch_digests(loader, batch_count=6):
    return [batch.digest for batch in take_batches(loader, batch_count)]


@pytest.mark.parametrize("worker_count", [1, 4])
def test_workers_stay_under_the_limit_and_resolve_each_file_once(
    hub, large_repo, clock, worker_count
):
    hub.rate_limit = 20
    for client in [clock.create_client() for _ in range(worker_count)]:
        assert [client.read_range(file, 0, 100) for file in FILES] == [DATA] * 53
    assert get_statuses(hub, "resolve") == [302] * 53
    assert clock() == pytest.approx(600, abs=3)


def test_one_429_delays_every_worker_until_the_reset(hub, large_repo, clock):
    hub.rate_limit_wait_s = 100
    hub.inject_fault(429, request_kind="resolve")

    def run_second_worker():
        clock.on_sleep = lambda: None
        assert "HTTP 429" in clock.rate_limiter.collect_statistics()[0]
        clock.create_client().read_range(FILES[1], 0, 1)
        assert clock() == pytest.approx(101)

    clock.on_sleep = run_second_worker
    clock.create_client().read_range(FILES[0], 0, 1)
    assert get_statuses(hub, "resolve") == [429, 302, 302]
    assert clock.rate_limiter.collect_statistics()[0] is None


@pytest.mark.parametrize("seed", range(20))
def test_out_of_order_responses_never_exceed_the_quota(seed):
    rng, clock = random.Random(seed), FakeClock()
    in_flight, responses, used = 0, [], {}
    for _ in range(2_000):
        window, elapsed_s = divmod(clock(), 60)
        action = rng.randrange(3)
        if action == 0 and not clock.rate_limiter.acquire_request_slot("api"):
            in_flight += 1
        elif action == 1 and in_flight:
            in_flight, used[window] = in_flight - 1, used.get(window, 0) + 1
            responses.append(RateLimitQuota(20 - used[window], int(60 - elapsed_s) + 1))
        elif action == 2 and responses:
            clock.rate_limiter.record_response(
                "api", 200, responses.pop(rng.randrange(len(responses)))
            )
        elif not in_flight and not responses:
            clock.sleep(rng.uniform(0, 2))
    assert max(used.values()) == 20 and len(used) > 5


def test_leases_of_a_dead_worker_expire():
    clock = FakeClock()
    assert clock.rate_limiter.claim_signed_url("file", None) == RequestPermit()
    clock.rate_limiter.begin_retry("doomed", "HTTP 502", rate_limiter.LEASE_TIMEOUT_S)
    assert clock.rate_limiter.claim_signed_url("file", None).wait_s
    clock.sleep(rate_limiter.LEASE_TIMEOUT_S)
    assert clock.rate_limiter.claim_signed_url("file", None) == RequestPermit()
    assert clock.rate_limiter.collect_statistics() == (None, {"requests": 2, "retries": 1})


def test_signed_url_cache_evicts_least_recently_used(monkeypatch):
    monkeypatch.setattr(rate_limiter, "MAX_CACHED_SIGNED_URLS", 2)
    limiter = RateLimiter()
    for file in "abacad":
        limiter.publish_signed_url(file, f"link to {file}")
    assert [limiter.claim_signed_url(file, None).signed_url for file in "adb"] == [
        "link to a",
        "link to d",
        None,
    ]


def test_without_ray_the_client_does_not_import_it():
    code = "import sys, triveni.pipeline.hub as h; h.get_hub_client(); "
    code += "sys.exit('ray' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.slow
def test_53_streams_give_the_same_batches_within_a_limit_of_20(hub, clock, tmp_path):
    streams = []
    for number, file in enumerate(FILES):
        path = write_shard(tmp_path / "many" / file.path, [make_row(number, seconds=0.6)])
        streams.append({"name": f"s{number}", "language": "en", "files": path})
    local = prepare_test_loader(tmp_path, streams, data={"shuffle_seconds": 60})
    hub.add_repo("org/many", tmp_path / "many")
    hub.rate_limit = 20
    pins = {
        name: [replace(shard, uri=f"hf://datasets/org/many@main/{shard.name}")]
        for name, [shard] in local.pinned_shards.streams.items()
    }
    remote = replace(local, pinned_shards=replace(local.pinned_shards, streams=pins))
    assert get_batch_digests(remote) == get_batch_digests(local)
    assert set(get_statuses(hub, "resolve")) == {302} and clock() > 300


@pytest.fixture
def hub_stream(hub, tmp_path):
    """A stream on the Hub, and the batch digests that its files give when read from disk."""
    stream = write_stream(tmp_path, "talk", range(28))
    (tmp_path / "reference").mkdir()
    hub.add_repo("org/talk", stream["files"])
    expected = get_batch_digests(prepare_test_loader(tmp_path / "reference", [stream]))
    return stream | {"files": "hf://datasets/org/talk"}, expected


def use_empty_cache(loader, directory):
    return replace(loader, cache=RangeCache(directory / "empty", 10**8))


@pytest.mark.slow
def test_cdn_faults_and_expired_urls_change_no_batch(hub, clock, hub_stream, tmp_path):
    stream, expected = hub_stream
    loader = use_empty_cache(prepare_test_loader(tmp_path, [stream]), tmp_path)
    hub.requests.clear()
    hub.expire_signed_urls()
    hub.inject_fault("expired")
    # Two expired URLs and the footer's two requests precede the first row group's audio.
    hub.inject_fault("corrupt", skip_count=4)
    for fault in (502, "truncate", "stall"):
        hub.inject_fault(fault, skip_count=5)
    assert get_batch_digests(loader) == expected
    assert not any(injection.fault_count for injection in hub._injections)
    corrupted, *later = [request.byte_range for request in hub.get_requests("cdn")[4:]]
    assert corrupted[1] - corrupted[0] > 100_000 and corrupted in later


@pytest.mark.slow
@pytest.mark.parametrize("status", [401, 402, 403, 404])
def test_permanent_http_error_stops_training_without_retries(
    hub, clock, hub_stream, tmp_path, status
):
    loader = use_empty_cache(prepare_test_loader(tmp_path, [hub_stream[0]]), tmp_path)
    hub.expire_signed_urls()
    hub.inject_fault(status, request_kind="resolve", fault_count=1_000)
    with pytest.raises(InputError, match=rf"org/talk@\w+/train-\d+\.parquet \(HTTP {status}\)\. "):
        get_batch_digests(loader)
    assert not clock.sleep_durations


@pytest.mark.slow
def test_ten_minute_outages_in_prep_and_in_training_change_no_batch(
    hub, clock, hub_stream, tmp_path
):
    stream, expected = hub_stream
    wait_reasons = []

    def start_outage():
        hub.is_down, recovery_time = True, clock() + 600

        def update_outage():
            wait_reasons.append(clock.rate_limiter.collect_statistics()[0])
            hub.is_down = clock() < recovery_time

        clock.on_sleep = update_outage

    start_outage()
    loader = use_empty_cache(prepare_test_loader(tmp_path, [stream]), tmp_path)
    start_outage()
    assert get_batch_digests(loader) == expected
    assert clock() > 1200 and all("HTTP 503" in reason for reason in wait_reasons)
    assert clock.rate_limiter.collect_statistics()[0] is None


@pytest.mark.slow
def test_random_hub_failures_change_no_batch(hub, clock, hub_stream, tmp_path):
    hub.failure_rate = 0.4
    assert get_batch_digests(prepare_test_loader(tmp_path, [hub_stream[0]])) == hub_stream[1]
    assert len({request.status for request in hub.requests}) > 4


def test_cluster_shares_one_rate_limiter_and_survives_actor_death(hub, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", hub.token)
    for number, file in enumerate(FILES):
        write_shard(tmp_path / "many" / file.path, [make_row(number, seconds=0.01)])
    hub.add_repo("org/many", tmp_path / "many", gated=True)
    prefixes = [(tmp_path / "many" / file.path).read_bytes()[:500] for file in FILES]

    @ray.remote(num_cpus=0)
    class Worker:
        def read_files(self, files):
            return [hub_module.get_hub_client().read_range(file, 0, 500) for file in files]

    def count_resolves(status):
        return get_statuses(hub, "resolve").count(status)

    with connect_to_ray(), start_shared_rate_limiter() as supervisor:
        workers, start_time = [Worker.remote() for _ in range(4)], time.monotonic()
        hub.rate_limit, hub.window_s, hub.clock = 20, 1, FakeClock()
        hub.clock.sleep(0.5)
        pending = [worker.read_files.remote(FILES) for worker in workers]
        for used in (20, 40):
            wait_until(lambda: count_resolves(302) == used and supervisor.get_status().wait_reason)  # noqa: B023
            hub.clock.sleep(1)
        assert ray.get(pending) == [prefixes] * 4
        assert count_resolves(302) == 53
        assert count_resolves(429) < time.monotonic() - start_time  # One probe per second.
        wait_until(lambda: supervisor.get_status().requests == len(hub.requests))
        assert supervisor.get_status().rate_limited == count_resolves(429)

        hub.rate_limit, hub.is_down = None, True
        pending = workers[0].read_files.remote(FILES[:2])
        wait_until(lambda: "HTTP 503" in (supervisor.get_status().wait_reason or ""))
        actor = ray.get_actor(RATE_LIMITER_ACTOR_NAME)
        state, pid = ray.get(actor.__ray_call__.remote(lambda a: (repr(vars(a)), os.getpid())))
        assert "Signature" in state and hub.token not in state
        os.kill(pid, signal.SIGKILL)
        hub.is_down = False
        assert ray.get(pending) == prefixes[:2]
        assert count_resolves(302) <= 53 + 2

        ray.kill(actor)
        before = supervisor.get_status()
        assert before.retries and before.requests > 4 * 53

        def is_counted_again():
            assert hub_module.get_hub_client().read_range(FILES[0], 0, 4) == b"PAR1"
            return supervisor.get_status().requests > before.requests

        wait_until(is_counted_again)

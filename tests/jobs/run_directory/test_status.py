"""`triveni status` reports the bottleneck, error rate spikes and restarts."""

import json

import pytest

from tests.support.released import extract_format_1_run
from triveni.jobs.cli.status_output import format_status_lines
from triveni.jobs.run_directory.job_log import JobLog
from triveni.jobs.run_directory.layout import RunDirectory
from triveni.jobs.run_directory.lock import RunLock
from triveni.jobs.run_directory.monitoring import ErrorRateSpike, Throughput, find_error_rate_spikes
from triveni.jobs.run_directory.status import read_status

STEP_RECORD = {"seconds": 2, "frames": 100, "data_wait": 0}


@pytest.mark.parametrize(
    ("waits", "bottleneck"),
    [
        ({"data_wait": 0.02, "read_wait": 1.5}, "trainer"),
        ({"data_wait": 1, "read_wait": 1.5, "decode_wait": 0.1}, "network"),
        ({"data_wait": 1, "read_wait": 0.1, "decode_wait": 1.5}, "decode"),
    ],
)
def test_bottleneck_is_derived_from_wait_times(waits, bottleneck):
    first_record = STEP_RECORD | {"first": True, "seconds": 90, "data_wait": 60, "read_wait": 60}
    throughput = Throughput.from_step_records(
        [
            first_record,
            STEP_RECORD | waits,
            STEP_RECORD | {"cached_bytes": 30, "downloaded_bytes": 10},
        ]
    )
    assert (throughput.bottleneck, throughput.frames_per_second, throughput.cache_hit_share) == (
        bottleneck,
        50,
        0.75,
    )


def test_spike_is_reported_until_recovery_and_noise_is_ignored():
    rates = {"hi": [24.8, 44.5, 23.3], "ur": [49.0, 29.6, 33.0], "en": [2.0, 3.0, 2.5]}
    dev = [
        {"step": step, "languages": {k: {"cer": v[n], "clips": 9} for k, v in rates.items()}}
        for n, step in enumerate([2000, 3000, 4000])
    ]
    spikes = [find_error_rate_spikes(dev[:count]) for count in range(4)]
    assert spikes == [[], [], [ErrorRateSpike("hi", 24.8, 2000, 44.5)], []]


def test_restart_is_immediately_visible_in_job_json_and_status(tmp_path):
    for name in ("run", "run/pilot"):
        extract_format_1_run(tmp_path / name)
    (tmp_path / "run/pilot/steps.jsonl").unlink()
    run_directory = RunDirectory.from_location(str(tmp_path / "run"))
    lock = RunLock(run_directory.store)
    job_log = JobLog(run_directory.store, lock)
    with lock.hold_lock(), job_log.record_job():
        job_log.record_restart()
        assert json.loads((tmp_path / "run/logs/job.json").read_text())["restarts"] == 1
        for status in map(read_status, (run_directory, run_directory.pilot)):
            assert (status.state, status.restarts) == ("running", 1)
            assert "restarts 1" in "\n".join(format_status_lines(status))

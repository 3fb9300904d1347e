"""Format the text output of `triveni status`."""

from collections.abc import Iterator
from datetime import timedelta

from triveni.jobs.run_directory.monitoring import format_error_rates
from triveni.jobs.run_directory.status import RunStatus

_BOTTLENECK_REMEDIES = {
    "trainer": "the loader is fast enough",
    "decode": "add CPU nodes",
    "network": "increase host.cache_gb, host.stream_actors or the bandwidth",
}


def format_status_lines(status: RunStatus) -> Iterator[str]:
    """Yield the state, throughput and dev error rates, omitting those not yet recorded."""
    stage = f", at the {status.stage} stage" if status.stage else ""
    yield f"{status.run}: {status.state}{stage}"
    if status.message:
        yield status.message
    if status.waiting_for:
        yield f"Waiting for {status.waiting_for}"
    if throughput := status.throughput:
        loss = "not finite" if status.loss is None else f"{status.loss:.3f}"
        yield (
            f"Step {status.step:,} of {status.steps:,}, loss {loss}, checkpoint at "
            f"{status.checkpoint_step:,}, restarts {status.restarts}"
        )
        remaining = timedelta(seconds=round(status.seconds_left or 0))
        yield f"{throughput.frames_per_second:,.0f} frames/s, {remaining} of training left"
        yield (
            f"Bottleneck: {throughput.bottleneck} ({_BOTTLENECK_REMEDIES[throughput.bottleneck]}). "
            f"{throughput.waiting_share:.0%} of the time is spent waiting for data."
        )
        if throughput.cache_hit_share is not None:
            megabits = throughput.download_bytes_per_second * 8e-6
            yield f"Downloading {megabits:,.1f} Mbit/s, {throughput.cache_hit_share:.0%} from cache"
    elif status.restarts:
        yield f"No step recorded, restarts {status.restarts}"
    if status.dev_cer:
        yield f"Dev CER after step {status.dev_step:,}: {format_error_rates(status.dev_cer)}"
    yield from map(str, status.jumps)

"""Export a run's statistics as Ray metrics, which the cluster's Prometheus endpoints serve."""

from ray.util.metrics import Gauge

_DESCRIPTIONS = {
    "step": "Last completed training step",
    "frames_per_second": "Training throughput, excluding padding",
    "waiting_share": "Fraction of the trainers' time spent waiting for data",
    "cache_hit_share": "Fraction of the bytes read that came from the cache",
    "download_bytes_per_second": "Download rate from the Hub and object stores",
    "dropped_rows": "Rows dropped during training since this job started",
    "restarts": "Restarts after a worker died or hung since this job started",
}


class RunMetrics:
    """The `triveni_*` gauges, tagged with `run_name`."""

    def __init__(self, run_name: str) -> None:
        tags = {"run": run_name}
        self._gauges = {
            name: Gauge(f"triveni_{name}", description, ("run",)).set_default_tags(tags)
            for name, description in _DESCRIPTIONS.items()
        }

    def set_gauges(self, **values: object) -> None:
        """Set each gauge that has a numeric entry in `values`. Ignore other entries."""
        for name, gauge in self._gauges.items():
            if isinstance(value := values.get(name), int | float):
                gauge.set(value)

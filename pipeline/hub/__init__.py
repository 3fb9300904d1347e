"""Read Hugging Face Hub dataset repositories, under one rate limiter per job."""

import functools
import sys
from typing import cast

from triveni.pipeline.hub.api import HubClient
from triveni.pipeline.hub.location import HubLocation
from triveni.pipeline.hub.rate_limiter import RateLimiter

__all__ = ["HubClient", "HubLocation", "get_hub_client"]


@functools.cache
def get_hub_client() -> HubClient:
    """Return this process's client. Under Ray it uses the job's shared rate limiter."""
    if (ray := sys.modules.get("ray")) and ray.is_initialized():
        from triveni.pipeline.hub.shared_rate_limiter import RateLimiterProxy

        return HubClient(cast(RateLimiter, RateLimiterProxy()))
    return HubClient()

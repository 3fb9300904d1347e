"""A fake clock that advances only when a Hub client sleeps."""

from triveni.pipeline.hub import HubClient
from triveni.pipeline.hub.rate_limiter import RateLimiter


class FakeClock:
    """Its clients share one rate limiter. `on_sleep` is called before each sleep."""

    def __init__(self):
        self.sleep_durations = []
        self.rate_limiter = RateLimiter(self)
        self.on_sleep = lambda: None

    def __call__(self):
        return sum(self.sleep_durations)

    def sleep(self, seconds):
        self.on_sleep()
        self.sleep_durations.append(max(seconds, 1e-6))

    def create_client(self, **options):
        return HubClient(self.rate_limiter, sleep=self.sleep, **options)

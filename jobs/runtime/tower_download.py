"""Download the tower's files to a node, with the same backoff as for shards."""

from pathlib import Path

from triveni.backoff import Backoff, sleep_in_slices
from triveni.errors import TriveniError
from triveni.model.settings import TowerSource
from triveni.model.tower.locate import HubUnavailableError, locate_tower_file


def download_tower(source: TowerSource) -> None:
    """Download the tower's config and weights unless they are cached or the tower is random."""
    if not source.is_random:
        for name in ("config.json", "model.safetensors"):
            download_tower_file(source, name)


def download_tower_file(source: TowerSource, file_name: str) -> Path:
    """Return the local path of `file_name`, retrying while the Hub is unavailable."""
    backoff = Backoff()
    while True:
        try:
            return locate_tower_file(source, file_name)
        except HubUnavailableError as error:
            if backoff.is_exhausted:
                raise TriveniError(str(error)) from None
        sleep_in_slices(backoff.record_failure(source.name, "no response from the Hub"))

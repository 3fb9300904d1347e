"""Locate or download the tower's files. This does not import torch, so any node can run it.

The Hub client is imported only for a download, because it is slow to import and to construct.
"""

import re
from pathlib import Path

from triveni.backoff import is_transient_status
from triveni.errors import InputError
from triveni.model.settings import TowerSource


class HubUnavailableError(InputError):
    """A transient failure of the Hub or the network. A retry may succeed."""


def locate_tower_file(source: TowerSource, filename: str) -> Path:
    """Return the local path of the tower's `filename`, downloading it if necessary.

    Raises:
        HubUnavailableError: The download failed transiently.
        InputError: The tower is gated, or the name, revision or file does not exist.
    """
    if Path(source.name).is_dir():
        return Path(source.name, filename)
    cached_path = _find_cached_file(source, filename)
    return cached_path or _download_tower_file(source, filename)


def _find_cached_file(source: TowerSource, filename: str) -> Path | None:
    """Return the file in the Hub cache, if the revision is a commit hash and so cannot change."""
    from huggingface_hub import constants

    if not re.fullmatch("[0-9a-f]{40}", source.revision):
        return None
    repo_directory = constants.REPO_ID_SEPARATOR.join(["models", *source.name.split("/")])
    path = Path(constants.HF_HUB_CACHE, repo_directory, "snapshots", source.revision, filename)
    return path if path.is_file() else None


def _download_tower_file(source: TowerSource, filename: str) -> Path:
    from httpx2 import HTTPError
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import GatedRepoError, HFValidationError

    error_class = InputError
    try:
        return Path(hf_hub_download(source.name, filename, revision=source.revision))
    except GatedRepoError:
        problem = (
            f"The Hub denied access to the gated tower {source.name}. Accept its terms at "
            f"https://huggingface.co/{source.name} and set HF_TOKEN on every node"
        )
    except (HTTPError, HFValidationError, FileNotFoundError) as error:
        error_class = HubUnavailableError if _is_transient_error(error) else InputError
        problem = (
            f"The tower {source.name} is not a directory, and downloading its {filename} from the "
            f"Hub failed ({type(error).__name__}). Check the name, the revision and the network"
        )
    # Raised outside `except`, so that it does not chain the Hub's error, which holds the token.
    raise error_class(f"{problem}, or set model.tower.name to a directory with a local copy.")


def _is_transient_error(error: BaseException | None) -> bool:
    from httpx2 import HTTPError
    from huggingface_hub.errors import HfHubHTTPError

    if isinstance(error, HfHubHTTPError):
        status = error.response.status_code
        is_cdn = error.response.request.method == "GET"  # Requests to the Hub itself use HEAD.
        return is_transient_status(status) or (status == 403 and is_cdn)
    return isinstance(error, HTTPError) or bool(error and _is_transient_error(error.__cause__))

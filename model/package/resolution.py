"""Resolve a model name to a local directory, an object store URL or a Hub snapshot."""

import contextlib
import re
from pathlib import Path

from triveni.errors import InputError
from triveni.model.package.package import MODEL_CARD_FILE, read_package_checksums
from triveni.storage.filesystems import expand_home
from triveni.storage.store import MANIFEST_FILENAME, ChecksumError, Store

HUB_ID_PATTERN = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
_HUB_SCHEME = "hf://"


def resolve_model(model: str) -> Store:
    """Return the directory of a package or a run. A Hub package is downloaded to the Hub cache.

    `model` is a path, an object store URL, or `[hf://]org/name[@revision]`.
    """
    repo, _, revision = model.removeprefix(_HUB_SCHEME).partition("@")
    has_hub_scheme = model.startswith(_HUB_SCHEME)
    if HUB_ID_PATTERN.fullmatch(repo) and (has_hub_scheme or not _is_local_path(repo)):
        return _download_package(repo, revision or None)
    if has_hub_scheme:
        raise InputError(f"{model} is not of the form {_HUB_SCHEME}org/name[@revision].")
    if "://" in model:
        return Store(model)
    if not expand_home(model).is_dir():
        raise InputError(
            f"There is no directory {model}. Pass a package or a run directory, or "
            f"{_HUB_SCHEME}org/name for a model on the Hub."
        )
    return Store(str(expand_home(model)))


def _is_local_path(name: str) -> bool:
    """Return whether `name` starts with an existing directory or with `runs`, the default one."""
    first_component = name.partition("/")[0]
    return first_component == "runs" or Path(first_component).is_dir()


def _download_package(repo: str, revision: str | None) -> Store:
    snapshot = download_hub_file(repo, MANIFEST_FILENAME, revision).parent
    directory, commit = Store(str(snapshot)), snapshot.name
    try:
        names = read_package_checksums(directory)
    except ChecksumError as error:
        raise InputError(f"{repo} is not a usable package: {error}.") from None
    for name in names:
        download_hub_file(repo, name, commit)
    with contextlib.suppress(InputError):
        download_hub_file(repo, MODEL_CARD_FILE, commit)
    return directory


def download_hub_file(repo: str, filename: str, revision: str | None) -> Path:
    """Download a file to the Hub cache, or raise an `InputError` that contains no token."""
    from httpx2 import HTTPError  # Deferred, so that a local model loads without them.
    from huggingface_hub import errors, hf_hub_download

    try:
        return Path(hf_hub_download(repo, filename, revision=revision))
    except errors.GatedRepoError:
        message = f"{repo} is gated. Accept its terms on the Hub, and set HF_TOKEN."
    except errors.RepositoryNotFoundError:
        message = (
            f"{repo} is neither a local directory nor an accessible model on the Hub. "
            "Check the name, and set HF_TOKEN if the model is private."
        )
    except errors.RevisionNotFoundError:
        message = f"{repo} has no revision {revision}. Check the revision after the @."
    except errors.RemoteEntryNotFoundError:
        message = f"{repo} has no {filename}, so it is not a model of the expected type."
    except (HTTPError, OSError, ValueError) as error:
        message = (
            f"{repo} is not a local directory, and its {filename} could not be downloaded from the "
            f"Hub ({type(error).__name__}). Check the name, the network and the disk."
        )
    # Raise outside `except`, so as not to chain the Hub's error, whose request contains the token.
    raise InputError(message)

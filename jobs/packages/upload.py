"""Upload a package to the Hugging Face Hub in one commit."""

from httpx2 import HTTPError
from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi
from huggingface_hub.errors import HfHubHTTPError

from triveni.errors import InputError, TriveniError
from triveni.model.package.package import (
    CONFIG_FILE,
    MODEL_CARD_FILE,
    find_stale_files,
    read_package_checksums,
)
from triveni.storage.store import MANIFEST_FILENAME, Store

_INITIAL_REPO_FILES = {".gitattributes", MODEL_CARD_FILE}


def push_to_hub(package_directory: Store, repo_id: str, *, public: bool) -> bool:
    """Upload the package, and return whether the repository is private.

    An existing repository keeps its visibility, and a public one requires `public`.
    """
    names = *read_package_checksums(package_directory), MANIFEST_FILENAME, MODEL_CARD_FILE
    files = {name: (package_directory / name).read_bytes() for name in names}
    status = None
    try:
        return _commit_files(files, repo_id, public=public)
    except HfHubHTTPError as error:
        status = error.response.status_code
        cause = f"HTTP {status}"
    except (HTTPError, OSError, RuntimeError, ValueError) as error:
        cause = type(error).__name__
    # Raise outside `except`, so as not to chain the Hub's error, whose request contains the token.
    if status in (401, 403, 404):
        raise InputError(
            f"The Hub refused the upload to {repo_id} ({cause}). Check the name, and set HF_TOKEN "
            "to a token with write access."
        )
    raise TriveniError(f"The upload to {repo_id} failed ({cause}). Check the network, and retry.")


def _commit_files(files: dict[str, bytes], repo: str, *, public: bool) -> bool:
    api = HfApi()
    api.create_repo(repo, private=not public, exist_ok=True)
    repo_info = api.model_info(repo)
    if not (repo_info.private or public):
        raise InputError(
            f"{repo} exists and is public, so nothing was uploaded. Add --public to publish "
            "there, or push to another name."
        )
    existing = {file.rfilename for file in repo_info.siblings or ()}
    if existing - _INITIAL_REPO_FILES and not {MANIFEST_FILENAME, CONFIG_FILE} <= existing:
        raise InputError(f"{repo} exists and is not a package. Push to another name.")
    additions = [CommitOperationAdd(name, data) for name, data in files.items()]
    deletions = [CommitOperationDelete(name) for name in find_stale_files(existing, files)]
    api.create_commit(repo, [*additions, *deletions], commit_message="Upload a Triveni package")
    return bool(repo_info.private)

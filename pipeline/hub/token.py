"""Read and check this node's Hugging Face token."""

import os
import re

import huggingface_hub
from huggingface_hub.utils import get_stored_tokens

from triveni.errors import InputError

ACCESS_TOKEN_REMEDY = (
    "Create a read token at https://huggingface.co/settings/tokens, and put it in HF_TOKEN or in "
    "the token file of every node."
)


def get_authorization_header() -> dict[str, str]:
    """Return the bearer token header, or an empty mapping if there is no token."""
    if not (token := huggingface_hub.get_token()):
        return {}
    if not re.fullmatch(r"[!-~]+", token):
        raise InputError("The Hugging Face token has invalid characters. Set HF_TOKEN again.")
    return {"Authorization": f"Bearer {token}"}


def has_expiring_token() -> bool:
    """Return whether the token is an OAuth access token that this node cannot refresh.

    `hf auth login` keeps the refresh token in `stored_tokens`, so a copy of the token file, or of
    its content in `HF_TOKEN`, expires.
    """
    token = huggingface_hub.get_token() or ""
    if not token.startswith("hf_oauth_") or os.environ.get("HF_OIDC_RESOURCE"):
        return False
    is_from_environment = token == os.environ.get("HF_TOKEN", "").strip()
    return is_from_environment or token not in get_stored_tokens().values()

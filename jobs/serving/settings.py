"""The server's limits and access rules. This module imports neither torch nor FastAPI."""

import os
import re
from dataclasses import dataclass, field, fields
from pathlib import Path

from triveni.errors import InputError, validate_bounds

API_KEY_VARIABLE = "TRIVENI_API_KEY"
MIN_API_KEY_CHARS = 16

_API_KEY_PATTERN = re.compile(f"[!-~]{{{MIN_API_KEY_CHARS},}}")
_HOST_NAME_PATTERN = re.compile(r"[\w.-]+")
_ORIGIN_PATTERN = re.compile(r"https?://[^/*\s]+")


@dataclass(frozen=True, kw_only=True)
class Limits:
    """The limits of one server process. Each field is also an option of `triveni serve`."""

    max_upload_mb: float = 100
    max_audio_seconds: float = 3600
    max_stream_seconds: float = 4 * 3600
    max_requests: int = 64
    max_long_requests: int = 8
    max_streams: int = 16
    idle_timeout: float = 30
    upload_timeout: float = 600

    def __post_init__(self) -> None:
        try:
            validate_bounds(self, field_names=" ".join(each.name for each in fields(self)), above=0)
        except ValueError as error:
            raise InputError(f"--{str(error).replace('_', '-')}.") from None

    @property
    def max_upload_bytes(self) -> int:
        return round(self.max_upload_mb * 1e6)


@dataclass(frozen=True, kw_only=True)
class AccessPolicy:
    """Which requests the server accepts."""

    api_key: str | None = field(default=None, repr=False)
    allowed_hosts: tuple[str, ...] = ()
    """Names that the `Host` header may have, besides `localhost` and IP addresses."""
    allowed_origins: tuple[str, ...] = ()
    """Origins whose pages may call the server, besides its own."""

    def __post_init__(self) -> None:
        for host in self.allowed_hosts:
            if not _HOST_NAME_PATTERN.fullmatch(host):
                raise InputError(
                    f"--allow-host takes a name such as asr.example.com, not {host!r}."
                )
        for origin in self.allowed_origins:
            if not _ORIGIN_PATTERN.fullmatch(origin):
                raise InputError(
                    f"--allow-origin takes a scheme and a host, such as https://app.example.com, "
                    f"not {origin!r}."
                )


def read_api_key(key_file: Path | None) -> str | None:
    """Return the key in `key_file`, or else in the environment. No error message contains it."""
    if key_file:
        source, key = str(key_file), key_file.read_text(errors="replace")
    elif API_KEY_VARIABLE in os.environ:
        source, key = API_KEY_VARIABLE, os.environ[API_KEY_VARIABLE]
    else:
        return None
    if not _API_KEY_PATTERN.fullmatch(key := key.strip()):
        raise InputError(
            f"The API key in {source} must have at least {MIN_API_KEY_CHARS} printable ASCII "
            "characters, and no spaces. `openssl rand -hex 32` generates one."
        )
    return key

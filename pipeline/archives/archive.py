"""A published archive file, and the environment variables that override its URL and checksum."""

import json
import os
import re
from dataclasses import dataclass, replace
from typing import Self
from urllib.parse import urlsplit

from triveni.errors import InputError
from triveni.storage.filesystems import expand_home

MIRROR_ENV_VAR = "TRIVENI_ARCHIVE_MIRROR"
CHECKSUMS_ENV_VAR = "TRIVENI_ARCHIVE_CHECKSUMS"


@dataclass(frozen=True)
class Archive:
    """A published archive, with its expected size in bytes and SHA-256 where they are known."""

    url: str
    size: int | None = None
    sha256: str | None = None
    mirror_url: str = ""

    def __str__(self) -> str:
        return re.sub(r"//[^/]*@", "//", self.download_url, count=1)  # Redact a mirror's password.

    @property
    def relative_path(self) -> str:
        """The archive's path on a mirror, in a checksum file and in the downloads directory."""
        return urlsplit(self.url).path.lstrip("/")

    @property
    def download_url(self) -> str:
        mirror = self.mirror_url
        return f"{mirror.rstrip('/')}/{self.relative_path}" if mirror else self.url

    def apply_environment_overrides(self) -> Self:
        """Apply the mirror and checksum variables. A mirror alone keeps the expected checksum."""
        mirror = os.environ.get(MIRROR_ENV_VAR, "")
        if mirror and not re.fullmatch(r"https?://[^/\s?#]+[^\s?#]*", mirror):
            raise InputError(f"{MIRROR_ENV_VAR} must have the form https://host/prefix.")
        size, sha256 = _load_checksums().get(self.relative_path, (self.size, self.sha256))
        return replace(self, mirror_url=mirror, size=size, sha256=sha256)


def _load_checksums() -> dict[str, tuple[int, str]]:
    if not (file := os.environ.get(CHECKSUMS_ENV_VAR)):
        return {}
    try:
        entries = json.loads(expand_home(file).read_bytes())
        checksums = {path: (e["bytes"], e["sha256"].lower()) for path, e in entries.items()}
        if all(
            type(size) is int and size > 0 and re.fullmatch("[0-9a-f]{64}", sha256)
            for size, sha256 in checksums.values()
        ):
            return checksums
    except OSError as error:
        raise InputError(
            f"Cannot read {file}: {error.strerror}. Correct {CHECKSUMS_ENV_VAR}, or unset it."
        ) from None
    except (ValueError, KeyError, TypeError, AttributeError):
        pass
    raise InputError(
        f"{file}, which {CHECKSUMS_ENV_VAR} names, must be JSON of the form "
        '{"path/of/archive.tar": {"bytes": 123, "sha256": "64 hex digits"}}.'
    )

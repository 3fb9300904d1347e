"""Pair reference and hypothesis ids that differ in directory, extension or leading zeros."""

import itertools
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable

from triveni.errors import InputError
from triveni.jobs.transcribe.inputs import MEDIA_SUFFIXES

MAX_PATH_PARTS = 20
_EXTENSION_PATTERN = re.compile(rf"\.(?:{'|'.join(sorted(MEDIA_SUFFIXES))})$", re.IGNORECASE)
_CHANNEL_PATTERN = re.compile(r"(?:#|\.ch)([0-9]+)$")
"""`transcribe --channel` prints `call.wav#0`, and writes `call.ch0.txt`."""

PathParts = tuple[str, ...]


def match_ids(reference_ids: Collection[str], hypothesis_ids: Collection[str]) -> dict[str, str]:
    """Map each reference id to its hypothesis id. An ambiguous id raises an InputError."""
    matches = {name: name for name in reference_ids if name in hypothesis_ids}
    for get_reference_key, get_hypothesis_key in (
        (_split_path, _split_path),
        (_strip_extension, _strip_extension),
        (_strip_case_and_zeros, _strip_case_and_zeros),
        # One side at a time, so that two different channels never match.
        (_strip_case_and_zeros, _strip_channel),
        (_strip_channel, _strip_case_and_zeros),
    ):
        matched_ids = set(matches.values())
        matches |= _match_path_suffixes(
            {name: get_reference_key(name) for name in reference_ids if name not in matches},
            {name: get_hypothesis_key(name) for name in hypothesis_ids if name not in matched_ids},
        )
    if matches:
        return matches
    # The whole set may have moved, as from /old/clips to /new/audio.
    references, hypotheses = map(_strip_common_directory, (reference_ids, hypothesis_ids))
    by_key = {key: name for name, key in hypotheses.items()}
    is_same_set = len(by_key) == len(hypotheses) and sorted(by_key) == sorted(references.values())
    return {name: by_key[key] for name, key in references.items()} if is_same_set else {}


def _split_path(name: str) -> PathParts:
    parts = unicodedata.normalize("NFC", name).replace("\\", "/").split("/")
    return tuple(part for part in parts if part not in ("", "."))[-MAX_PATH_PARTS:] or (name,)


def _strip_extension(name: str) -> PathParts:
    channel = f"#{match[1]}" if (match := _CHANNEL_PATTERN.search(name)) else ""
    return _split_path(_EXTENSION_PATTERN.sub("", _CHANNEL_PATTERN.sub("", name)) + channel)


def _strip_channel(name: str) -> PathParts:
    return _strip_case_and_zeros(_CHANNEL_PATTERN.sub("", name))


def _strip_case_and_zeros(name: str) -> PathParts:
    *directories, stem = _strip_extension(name.casefold())
    number = re.fullmatch(r"([0-9]+)(\.0)?", stem)
    return (*directories, number[1].lstrip("0") if number else stem)


def _strip_common_directory(names: Iterable[str]) -> dict[str, PathParts]:
    keys = {name: _strip_extension(name) for name in names}
    levels = zip(*(key[:-1] for key in keys.values()), strict=False)
    common_length = len(list(itertools.takewhile(lambda level: len(set(level)) == 1, levels)))
    return {name: key[common_length:] for name, key in keys.items()}


def _match_path_suffixes(
    references: dict[str, PathParts], hypotheses: dict[str, PathParts]
) -> dict[str, str]:
    """Pair ids of which one is a suffix of the other, the longest suffixes first."""
    matches: dict[str, str] = {}
    for length in range(MAX_PATH_PARTS, 0, -1):
        reference_groups = _group_by_suffix(references, length)
        hypothesis_groups = _group_by_suffix(hypotheses, length)
        for suffix in reference_groups.keys() & hypothesis_groups.keys():
            ref_ids, hyp_ids = reference_groups[suffix], hypothesis_groups[suffix]
            if suffix not in (*map(references.get, ref_ids), *map(hypotheses.get, hyp_ids)):
                continue
            if len(ref_ids) > 1 or len(hyp_ids) > 1:
                ids, candidates = (hyp_ids, ref_ids) if len(ref_ids) > 1 else (ref_ids, hyp_ids)
                raise InputError(
                    f"The id {ids[0]!r} may be {candidates[0]!r} or {candidates[1]!r}. Give "
                    "references and hypotheses the same ids."
                )
            matches[ref_ids[0]] = hyp_ids[0]
            del references[ref_ids[0]], hypotheses[hyp_ids[0]]
    return matches


def _group_by_suffix(keys: dict[str, PathParts], length: int) -> dict[PathParts, list[str]]:
    groups = defaultdict(list)
    for name, key in keys.items():
        if len(key) >= length:
            groups[key[-length:]].append(name)
    return groups

"""Export an evaluation's references, hypotheses and results, so that others can rescore them."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from triveni.errors import InputError
from triveni.jobs.evaluation.conditions import CLEAN
from triveni.jobs.evaluation.results import EvalSetResult
from triveni.storage.store import Store, to_json_bytes, to_jsonl_line

BENCHMARK_FORMAT_VERSION = 1
_OPEN_LICENCE_PATTERN = re.compile(
    r"(CC0|CC[- ]BY([- ]SA)?|Apache|MIT)([- ]\d\.\d)?(?![\w-])", re.IGNORECASE
)
_RESTRICTION_PATTERN = re.compile(r"\b(NC|ND|only|non-?commercial)\b", re.IGNORECASE)


def is_redistributable(licence: str) -> bool:
    """Return whether every `;`-separated licence in `licence` is open and unrestricted."""
    is_open = all(_OPEN_LICENCE_PATTERN.match(part.strip()) for part in licence.split(";"))
    return is_open and not _RESTRICTION_PATTERN.search(licence)


def require_empty_directory(directory: Store) -> None:
    """Raise InputError unless `directory` is empty or does not exist."""
    if directory.list_children() or Path(directory.url).is_file():
        raise InputError(f"{directory} is not empty. Give --benchmark a new directory.")


def export_benchmark(
    output_directory: Store, record: dict[str, Any], set_results: Sequence[EvalSetResult]
) -> None:
    """Write the results `record`, all hypotheses, and the references that are redistributable."""
    lines: dict[str, list[dict[str, Any]]] = defaultdict(list)
    directories = {name: f"outputs/{n}" for n, name in enumerate(record["systems"], 1)}
    for result in set_results:
        eval_set = result.eval_set
        metadata = {"set": eval_set.name, "language": eval_set.language}
        references_file = f"references/{eval_set.name}.jsonl"
        for item in result.items if result.condition == CLEAN else ():
            ids = {"id": item.id, "speaker": item.speaker}
            is_open = is_redistributable(eval_set.licence)
            ids |= item.id_fields if is_open else {}  # A private file name may name its speaker.
            lines["clips.jsonl"].append(ids | metadata | {"licence": eval_set.licence or None})
            if is_open:
                lines[references_file].append(ids | item.reference._asdict())
                for name in eval_set.references_by_system:
                    reference = eval_set.get_reference(name, item)._asdict()
                    lines[f"{directories[name]}/{references_file}"].append(ids | reference)
        for name, outputs in result.outputs.items():
            file = f"{directories[name]}/{result.condition}/{eval_set.name}.jsonl"
            pairs = zip(result.items, outputs, strict=True)
            lines[file] += [{"id": item.id} | output._asdict() for item, output in pairs]
    files = {name: b"".join(map(to_jsonl_line, records)) for name, records in lines.items()}
    files["results.json"] = to_json_bytes({k: v for k, v in record.items() if k != "worst"})
    output_directory.write_bundle(files, BENCHMARK_FORMAT_VERSION)

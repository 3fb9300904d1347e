"""Language identification (LID) metrics."""

import statistics
from collections import Counter
from collections.abc import Iterable
from typing import Any

from triveni.model.scoring.score import compute_percentage


def compute_lid_metrics(pairs: Iterable[tuple[str, str | None]]) -> dict[str, Any]:
    """Return accuracy and F1 in percent, and the confusion counts, by reference language.

    `pairs` holds each clip's reference language and its predicted language, if any.
    """
    counts = Counter(pairs)
    actual = Counter(reference for reference, _ in counts.elements())
    predicted = Counter(prediction for _, prediction in counts.elements())
    f1 = {code: 200 * counts[code, code] / (actual[code] + predicted[code]) for code in actual}
    return {
        "accuracy": compute_percentage(sum(counts[code, code] for code in actual), counts.total()),
        "macro_f1": statistics.fmean(f1.values()) if f1 else None,
        "f1": f1,
        "confusion": {
            code: {label or "none": n for (true, label), n in counts.items() if true == code}
            for code in actual
        },
    }

"""Transcribe and score every combination of system, evaluation set and acoustic condition."""

import itertools
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from triveni.errors import InputError
from triveni.jobs.config.recipe import HostSettings
from triveni.jobs.evaluation import results
from triveni.jobs.evaluation.conditions import CLEAN
from triveni.jobs.evaluation.eval_sets import EvalSet
from triveni.jobs.evaluation.results import EvalSetResult
from triveni.jobs.evaluation.systems import AsrSystem
from triveni.jobs.evaluation.tables import LEAKAGE_CHECKED_KEY
from triveni.jobs.evaluation.transcription import (
    read_outputs,
    split_into_blocks,
    transcribe_missing_blocks,
)
from triveni.jobs.runtime.waiting import Waiter
from triveni.storage.store import Store, compute_short_digest

RESULTS_FORMAT_VERSION = 1


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """The systems, sets and conditions to evaluate, and the directory of outputs and results."""

    output_directory: Store
    systems: Sequence[AsrSystem]
    eval_sets: Sequence[EvalSet]
    conditions: Sequence[str] = (CLEAN,)
    unchecked_systems: Sequence[str] = ()
    """The names of the models whose training speakers are not all recorded."""

    def transcribe_sets(self, host: HostSettings, waiter: Waiter) -> None:
        """Write the hypotheses that are not yet in `output_directory`, using Ray actors."""
        name_counts = Counter(name for system in self.systems for name in system.variants)
        [(name, count)] = name_counts.most_common(1)
        if count > 1:
            raise InputError(f"{name} is named twice. Give each system once.")
        combinations = itertools.product(self.eval_sets, self.conditions)
        blocks = [block for pair in combinations for block in split_into_blocks(*pair)]
        for system in self.systems:
            transcribe_missing_blocks(system, blocks, self.output_directory, host, waiter)

    def score_outputs(self) -> tuple[dict[str, Any], list[EvalSetResult]]:
        """Score the stored hypotheses, and write the record to `results/DIGEST.json`.

        Returns:
            The record, and the result of each set in each condition.
        """
        fingerprints = {name: f for system in self.systems for name, f in system.variants.items()}
        set_results, digests, names = [], [], list(fingerprints)
        for eval_set, condition in itertools.product(self.eval_sets, self.conditions):
            blocks = list(split_into_blocks(eval_set, condition))
            outputs = {
                n: read_outputs(self.output_directory, fingerprints[n], blocks) for n in names
            }
            set_results.append(EvalSetResult.from_outputs(eval_set, condition, outputs))
            digests += [block.digest for block in blocks]
        rows = [row for result in set_results for row in result.compute_metric_rows()]
        families = results.compute_family_means(rows, names)
        for row in (*rows, *families):
            if row["system"] in self.unchecked_systems:
                row[LEAKAGE_CHECKED_KEY] = False
        rules = [eval_set.rule for eval_set in self.eval_sets]
        record = {
            "format": RESULTS_FORMAT_VERSION,
            "time": time.time(),
            "rule": " or ".join(dict.fromkeys(rules)),
            "systems": names,
            "rows": rows,
            "families": families,
            "lid": {n: lid for n in names if (lid := results.compute_lid_metrics(set_results, n))},
            "worst": results.find_worst_clips(set_results, names[0]),
        }
        digest = compute_short_digest([list(fingerprints.values()), digests, rules])
        (self.output_directory / f"results/{digest}.json").write_json(record)
        return record, set_results

"""Compute error rates, language identification metrics and worst clips from system outputs."""

import base64
import heapq
import io
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, compress
from typing import Any, Self

import soundfile

from triveni.jobs.evaluation.conditions import CLEAN
from triveni.jobs.evaluation.eval_sets import EvalItem, EvalSet, read_item_audio
from triveni.jobs.evaluation.systems import SystemOutput
from triveni.model.scoring import lid
from triveni.model.scoring.bootstrap import compare_with_bootstrap
from triveni.model.scoring.rules import get_scoring_rule
from triveni.model.scoring.score import ERROR_RATES, Score, compute_percentage
from triveni.pipeline.batch import SAMPLE_RATE, Samples
from triveni.pipeline.text.scripts import NON_SPEECH

SUBSET_ALL, SUBSET_CODE_MIXED = "all", "code-mixed"
WORST_CLIPS_PER_LANGUAGE, WORST_CLIP_MAX_SECONDS = 3, 30

Record = dict[str, Any]


@dataclass
class EvalSetResult:
    """The outputs for one set in one condition, on the clips that all systems support."""

    eval_set: EvalSet
    condition: str
    items: list[EvalItem]
    outputs: dict[str, list[SystemOutput]]

    @classmethod
    def from_outputs(
        cls, eval_set: EvalSet, condition: str, outputs: dict[str, list[SystemOutput]]
    ) -> Self:
        """Filter `outputs` to the common clips. A system that supports no clip is omitted first."""
        active = {name: v for name, v in outputs.items() if any(o.text is not None for o in v)}
        mask = [all(o.text is not None for o in row) for row in zip(*active.values(), strict=True)]
        kept = {name: list(compress(values, mask)) for name, values in active.items()}
        return cls(eval_set, condition, list(compress(eval_set.items, mask)), kept)

    @cached_property
    def scores(self) -> dict[str, list[Score]]:
        """The score of each item, by system name."""
        score_clip = get_scoring_rule(self.eval_set.rule)
        return {
            name: [
                score_clip(self.eval_set.get_reference(name, item), output.text or "")
                for item, output in zip(self.items, outputs, strict=True)
            ]
            for name, outputs in self.outputs.items()
        }

    def compute_metric_rows(self) -> Iterator[Record]:
        """Yield one row per system for all items, and for the code-mixed subset if it is proper."""
        code_mixed_mask = [item.is_code_mixed for item in self.items]
        yield from self._compute_subset_rows(SUBSET_ALL, [True] * len(self.items))
        if self.eval_set.is_monolingual_speech and 0 < sum(code_mixed_mask) < len(self.items):
            yield from self._compute_subset_rows(SUBSET_CODE_MIXED, code_mixed_mask)

    def _compute_subset_rows(self, subset: str, mask: list[bool]) -> Iterator[Record]:
        if not any(mask):
            return
        eval_set = self.eval_set
        scores = [list(compress(values, mask)) for values in self.scores.values()]
        summaries = compare_with_bootstrap(scores, [i.speaker for i in compress(self.items, mask)])
        labels = {"set": eval_set.name, "family": eval_set.family, "language": eval_set.language}
        labels |= {"condition": self.condition, "subset": subset, "rule": eval_set.rule}
        for name, summary in zip(self.outputs, summaries, strict=True):
            outputs = list(compress(self.outputs[name], mask))
            row = {"system": name, **labels, **summary, "versus": next(iter(self.outputs))}
            has_lid = eval_set.is_monolingual_speech and any(output.language for output in outputs)
            correct_count = sum(output.language == eval_set.language for output in outputs)
            row["lid_accuracy"] = compute_percentage(correct_count, len(outputs) * has_lid)
            if eval_set.language == NON_SPEECH:
                hallucination_count = sum(bool((output.text or "").strip()) for output in outputs)
                row["false_speech"] = compute_percentage(hallucination_count, len(outputs))
                row["negatives"] = len(outputs)
            if trained_key_count := eval_set.trained_key_counts.get(name):
                row["trained_on"] = trained_key_count
            yield row | {"unreadable": eval_set.unreadable_count}


def compute_family_means(rows: Sequence[Record], system_names: Sequence[str]) -> list[Record]:
    """Return unweighted means by family, rule and condition, over sets that all systems support."""
    by_set = defaultdict(list)
    for row in rows:
        if row["subset"] == SUBSET_ALL and row["clips"]:
            by_set[row["set"], row["condition"]].append(row)
    groups = defaultdict(list)
    complete_sets = (set_rows for set_rows in by_set.values() if len(set_rows) == len(system_names))
    for row in chain.from_iterable(complete_sets):
        groups[row["family"], row["rule"], row["condition"], row["system"]].append(row)
    return [
        {"system": system, "family": family, "rule": rule, "condition": condition}
        | {"sets": len(group)}
        | {rate: _compute_mean([row[rate] for row in group]) for rate in ERROR_RATES}
        for (family, rule, condition, system), group in groups.items()
    ]


def compute_lid_metrics(set_results: Sequence[EvalSetResult], system_name: str) -> Record | None:
    """Compute language identification metrics on clean speech; None if the system has no LID."""
    pairs = [
        (result.eval_set.language, output.language)
        for result in _filter_clean_speech(set_results)
        for output in result.outputs.get(system_name, [])
    ]
    return lid.compute_lid_metrics(pairs) if any(detected for _, detected in pairs) else None


def find_worst_clips(set_results: Sequence[EvalSetResult], system_name: str) -> list[Record]:
    """Return each language's clean clips with the highest smoothed error rate, with MP3 audio."""
    by_language: dict[str, list[tuple[EvalItem, SystemOutput, Score]]] = defaultdict(list)
    for result in _filter_clean_speech(set_results):
        eval_set = result.eval_set
        items = (i._replace(reference=eval_set.get_reference(system_name, i)) for i in result.items)
        outputs, scores = result.outputs.get(system_name, []), result.scores.get(system_name, [])
        rows = zip(items, outputs, scores, strict=False)
        by_language[eval_set.language] += [row for row in rows if row[2].word_edits]

    def compute_smoothed_error(row: tuple[EvalItem, SystemOutput, Score]) -> float:
        score = row[2]  # The added constants keep very short clips from dominating.
        smoothed_cer = score.character_edits / (score.characters + 20)
        return smoothed_cer or score.word_edits / (score.words + 4)

    return [
        {
            **item.id_fields,
            "language": item.reference.language,
            "reference": item.reference.text,
            "text": output.text,
            **score.compute_rates(),
            "mp3": encode_audio_preview(read_item_audio([item])[0]),
        }
        for rows in by_language.values()
        for item, output, score in heapq.nlargest(
            WORST_CLIPS_PER_LANGUAGE, rows, compute_smoothed_error
        )
    ]


def _filter_clean_speech(results: Sequence[EvalSetResult]) -> Iterator[EvalSetResult]:
    return (r for r in results if r.condition == CLEAN and r.eval_set.is_monolingual_speech)


def encode_audio_preview(samples: Samples) -> str | None:
    """Return the first `WORST_CLIP_MAX_SECONDS` as base64 MP3, or None if `samples` is empty."""
    if not len(samples := samples[: WORST_CLIP_MAX_SECONDS * SAMPLE_RATE]):
        return None
    soundfile.write(file := io.BytesIO(), samples, SAMPLE_RATE, format="MP3")
    return base64.b64encode(file.getvalue()).decode()


def _compute_mean(values: list[float | None]) -> float | None:
    present = [value for value in values if value is not None]
    return statistics.fmean(present) if present else None

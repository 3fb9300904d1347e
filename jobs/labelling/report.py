"""Render the report of an output directory: the effect of each threshold, and the worst clips."""

from typing import Any

from triveni.jobs.evaluation.results import encode_audio_preview
from triveni.jobs.labelling.output import LabelDirectory
from triveni.jobs.labelling.summary import LabelSummary, RankedClip, RowTotals
from triveni.jobs.report.templates import render_template
from triveni.jobs.report.word_diff import build_diff_fields
from triveni.model.scoring.normalization import normalize_for_scoring
from triveni.pipeline.audio import decode_audio
from triveni.pipeline.prep.row_statistics import format_drop_counts

LEAST_CONFIDENT_CLIP_COUNT = 10


def render_report(summary: LabelSummary, model_name: str, output: LabelDirectory) -> str:
    """Return a self-contained HTML page, which embeds the audio of the clips that it lists."""
    record, audited, labelled = summary.to_record(), summary.audited, summary.model_labelled
    overview = {
        "Rows": f"{record['rows']:,}",
        "Hours": f"{record['seconds'] / 3600:,.2f}",
        "Model-labelled": f"{labelled.rows:,}",
        "Audited": f"{audited.rows:,}",
        "CER %": "-" if record["cer"] is None else f"{record['cer']:.1f}",
        "Dropped": format_drop_counts(record["dropped"]) or "-",
    }
    least_confident = labelled.worst[:LEAST_CONFIDENT_CLIP_COUNT]
    sections = [
        {
            "title": "Label audit",
            "note": "A high CER means a wrong transcript, or audio that is hard for the model.",
            "thresholds": _build_threshold_table("max_cer", audited),
            "clips_title": "The clips with the highest CER",
            "clips": [_build_clip_view(clip, output) for clip in audited.worst],
        },
        {
            "title": "Model-labelled rows",
            "note": "Confidence is not calibrated, and is comparable only within one model.",
            "thresholds": _build_threshold_table("min_confidence", labelled),
            "clips_title": "The least confident clips",
            "clips": [_build_clip_view(clip, output) for clip in least_confident],
        },
    ]
    return render_template(
        "label_page.html",
        model=model_name,
        overview=[list(overview), list(overview.values())],
        sections=[section for section in sections if section["clips"]],
    )


def _build_threshold_table(recipe_key: str, totals: RowTotals) -> list[list[str]]:
    rows = (
        [f"{threshold:g}", f"{seconds / 3600:,.2f}", f"{seconds / totals.seconds:.1%}"]
        for threshold, seconds in totals.kept_seconds.items()
    )
    return [[recipe_key, "Hours kept", "Fraction"], *rows]


def _build_clip_view(clip: RankedClip, output: LabelDirectory) -> dict[str, Any]:
    row = output.read_row(clip.shard, clip.row)
    if row["model_labelled"]:
        reference, caption = "", f"{row['id']}, confidence {row['confidence']:.2f}"
    else:
        reference, caption = row["text"], f"{row['id']}, CER {row['cer']:.0f}%"
    return {
        "caption": caption,
        "language": row["language"],
        "hypothesis": row["hypothesis"],
        "mp3": encode_audio_preview(decode_audio(row["audio"]["bytes"])),
        **build_diff_fields(*map(normalize_for_scoring, (reference, row["hypothesis"]))),
    }

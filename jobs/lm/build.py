"""Train a run's language model, tune it on the dev clips, and add it to the run's package."""

import itertools
import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from triveni.errors import InputError
from triveni.jobs.lm.kneser_ney import estimate_ngram_model
from triveni.jobs.lm.training_text import collect_sentences
from triveni.jobs.lm.tuning import INITIAL_WEIGHTS, TuningExample, tune_lm_weights
from triveni.jobs.packages.run_package import install_language_model
from triveni.jobs.run_directory.layout import RunDirectory
from triveni.model.decoding.decoder import Decoder
from triveni.model.decoding.language_model import (
    UNK_TOKEN,
    FusionWeights,
    build_lm_files,
    import_kenlm,
)
from triveni.model.decoding.settings import GREEDY, LM, Decoding
from triveni.model.inference.chunking import TRAILING_SILENCE_SAMPLES
from triveni.model.inference.recogniser import Recogniser
from triveni.model.scoring.score import Score
from triveni.model.settings import Compute
from triveni.pipeline.batch import count_frames
from triveni.pipeline.prep.clips import Clip, read_clips
from triveni.pipeline.prep.directory import PrepDirectory, Summary
from triveni.plural import format_count
from triveni.storage.store import Store

logger = logging.getLogger(__name__)

MAX_DEV_CLIPS = 500
DEV_BATCH_SIZE = 32
SPELLING_ORDER = 6
"""The highest order that KenLM's default build reads."""


def build_and_install_language_model(
    run_path: str, text_files: Sequence[Path], compute: Compute, tower: str | None
) -> dict[str, Any]:
    """Add a language model to a finished run's package. Return its path and the statistics."""
    import_kenlm()
    is_run = RunDirectory(Store(run_path)).is_run
    if not is_run or not (run_directory := RunDirectory.from_location(run_path)).is_exported:
        raise InputError(f"{run_path} is not a finished run. Pass a `triveni train` run directory.")
    files, statistics = train_language_model(run_directory, text_files, compute, tower)
    if not statistics["sentences"]:
        raise InputError("Every training sentence is held out. Add sentences with --text.")
    install_language_model(run_directory, files)
    return {"package": str(run_directory.package)} | statistics


def train_language_model(
    run_directory: RunDirectory, text_files: Sequence[Path], compute: Compute, tower: str | None
) -> tuple[dict[str, bytes], dict[str, Any]]:
    """Train and tune a language model for the run's default output (native, if it has one).

    Returns:
        The package files by name, and the statistics that `triveni lm --json` prints.
    """
    recipe = run_directory.read_recipe()
    assert recipe
    is_native = recipe.has_native_labels
    drops = run_directory.open_jsonl_log("drops").get_records()
    sentences, excluded_counts = collect_sentences(
        run_directory.prep,
        recipe.streams,
        text_files,
        uses_native_script=is_native,
        training_drops=drops,
    )
    logger.info(f"Counting the n-grams of {format_count(len(sentences), 'sentence')}")
    # In a corpus of a few commands, every sentence may be held out. The model then has no weight.
    corpus = sentences or [UNK_TOKEN]
    initial_weights = INITIAL_WEIGHTS if sentences else FusionWeights(alpha=0, beta=0)
    arpa, ngram_counts = estimate_ngram_model(corpus)
    # Each distinct word counts once, because unknown words resemble rare words.
    words = sorted({word for sentence in corpus for word in sentence.split()})
    spelling_arpa = estimate_ngram_model(list(map(" ".join, words)), order=SPELLING_ORDER).arpa

    logger.info("Tuning the weights on the dev clips")
    tower = tower or recipe.model.tower.name
    recogniser = Recogniser.load(
        str(run_directory.package), decoding=Decoding(decode=GREEDY), compute=compute, tower=tower
    )
    vocabulary, languages = recogniser.vocabulary, recogniser.language_table
    initial_files = build_lm_files(arpa, initial_weights, spelling_arpa)
    decoder = Decoder(vocabulary, languages, Decoding(decode=LM), initial_files)
    examples, greedy_score = [], Score()
    for clips in itertools.batched(_sample_dev_clips(run_directory.prep), DEV_BATCH_SIZE):
        padded = [np.pad(clip.samples, (0, TRAILING_SILENCE_SAMPLES)) for clip in clips]
        outputs = recogniser.log_probs(padded)
        for clip, output in zip(clips, outputs, strict=True):
            candidates = decoder.select_candidates(output.log_probs_TV, output.frame_lid_TL)
            reference = clip.native if is_native else clip.text
            examples.append(TuningExample(reference, candidates, output.posterior))
            candidates = recogniser.decoder.select_candidates(
                output.log_probs_TV, output.frame_lid_TL, output.encoder_output_TD
            )
            hypothesis = recogniser.decoder.decode_to_text(candidates, output.posterior)
            greedy_score += Score.from_texts(reference, hypothesis)
    weights, tuned_score = tune_lm_weights(decoder, examples)

    statistics = {
        "sentences": len(sentences),
        "left_out": excluded_counts,
        "ngrams": ngram_counts,
        **asdict(weights),
        "dev_clips": len(examples),
        "greedy_wer": greedy_score.compute_rates()["wer"],
        "wer": tuned_score.compute_rates()["wer"],
    }
    return build_lm_files(arpa, weights, spelling_arpa), statistics


def _sample_dev_clips(prep: PrepDirectory) -> Iterator[Clip]:
    """Yield up to `MAX_DEV_CLIPS` evenly spaced clips, so that every stream is represented."""
    dev = prep.load_record(Summary).dev
    stride = max(math.ceil(dev.clips / MAX_DEV_CLIPS), 1)
    clips = itertools.islice(read_clips(prep.get_clip_files(dev)), 0, None, stride)
    return (clip for clip in clips if count_frames(len(clip.samples)))

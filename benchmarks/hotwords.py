"""Error rates on listed and on other words, without and with hot words.

    python -m benchmarks.hotwords RUN --distractors TEXT...

For each evaluation set, the list has 100 words of its references that no training transcript
contains, and 900 words of TEXT that no reference contains. Both are drawn with a fixed seed, before
anything is transcribed. An insertion counts against the inserted word's class.
"""

import random
from collections import Counter
from collections.abc import Sequence, Set
from pathlib import Path

from rapidfuzz.distance import Levenshtein

from benchmarks.eval_sets import load_eval_sets
from benchmarks.harness import make_parser, print_result
from triveni import Decoding, Recogniser
from triveni.jobs.lm.training_text import collect_sentences
from triveni.jobs.run_directory.layout import RunDirectory
from triveni.pipeline.text.normalization import normalize_text
from triveni.pipeline.text.scripts import detect_script

RARE_WORD_COUNT, DISTRACTOR_COUNT = 100, 900


def select_hotwords(
    references: Sequence[str], training_words: Set[str], other_words: Set[str]
) -> list[str]:
    """Draw the rare words, and distractors that are equally rare and in the same scripts."""
    spoken = {word for reference in references for word in reference.split()}
    scripts = {detect_script(word[0]) for word in spoken}
    rare = sorted(spoken - training_words)
    unspoken = sorted(other_words - spoken - training_words)
    distractors = [word for word in unspoken if detect_script(word[0]) in scripts]
    rng = random.Random(0)
    return rng.sample(rare, RARE_WORD_COUNT) + rng.sample(distractors, DISTRACTOR_COUNT)


def compute_error_rates(
    references: Sequence[str], hypotheses: Sequence[str], hotwords: Set[str]
) -> dict[str, float]:
    """Return the WER of the listed words, and that of all other words, in percent."""
    errors, totals = Counter[bool](), Counter[bool]()
    for reference, hypothesis in zip(references, hypotheses, strict=True):
        expected, actual = reference.split(), hypothesis.split()
        totals.update(word in hotwords for word in expected)
        for edit in Levenshtein.editops(expected, actual):
            word = actual[edit.dest_pos] if edit.tag == "insert" else expected[edit.src_pos]
            errors[word in hotwords] += 1
    names = {"listed_wer": True, "other_wer": False}
    return {name: 100 * errors[key] / totals[key] for name, key in names.items()}


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("run", help="directory of a finished run with a language model")
    parser.add_argument("--distractors", type=Path, nargs="+", required=True, metavar="TEXT")
    arguments = parser.parse_args()
    run = RunDirectory.from_location(arguments.run)
    recipe = run.read_recipe()
    assert recipe
    training_words = set(" ".join(collect_sentences(run.prep, recipe.streams, [])[0]).split())
    text = " ".join(path.read_text("utf-8") for path in arguments.distractors)
    recogniser = Recogniser.load(arguments.run)
    for name, clips in load_eval_sets(arguments.run):
        references, recordings = zip(*clips, strict=True)
        hotwords = select_hotwords(references, training_words, set(normalize_text(text).split()))
        decodings = [
            Decoding(decode=search, hotwords=phrases)
            for search in ("beam", "lm")
            for phrases in ((), hotwords)
        ]
        results = recogniser.transcribe_with_decodings(recordings, decodings)
        for decoding, transcripts in zip(decodings, results, strict=True):
            rates = compute_error_rates(references, [t.text for t in transcripts], set(hotwords))
            row = {"set": name, "decode": decoding.decode, "hotwords": len(decoding.hotwords)}
            print_result(arguments, row | rates)


if __name__ == "__main__":
    main()

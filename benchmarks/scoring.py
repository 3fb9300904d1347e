"""`triveni score` on 100,000 pairs on one core, versus jiwer's CER and WER of the same pairs.

Triveni's time is the whole command's, including parsing, normalization and 1,000 resamples.
"""

import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

import jiwer
import numpy as np

from benchmarks.harness import TRIVENI_EXECUTABLE, make_parser, print_result
from triveni.jobs.synthetic.sentences import generate_sentences
from triveni.pipeline.text.scripts import LATIN, detect_script


def make_pairs(pair_count: int) -> tuple[list[str], list[str]]:
    """Return references of two code-mixed sentences, and hypotheses with 20% of words truncated."""
    rng, texts = np.random.default_rng(0), generate_sentences("hi+en", 2000, 0)
    index_pairs = rng.integers(len(texts), size=(pair_count, 2))
    references = [f"{texts[a]} {texts[b]}" for a, b in index_pairs]
    word_lists = (reference.split() for reference in references)
    return references, [" ".join(w[rng.random() < 0.2 :] for w in words) for words in word_lists]


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--pairs", type=int, default=100_000)
    parser.add_argument("--alternatives", action="store_true", help="add alternative spellings")
    arguments = parser.parse_args()
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    references, hypotheses = make_pairs(arguments.pairs)
    with tempfile.TemporaryDirectory() as directory:
        for name, texts in {"ref": references, "hyp": hypotheses}.items():
            rows = [{"id": index, "text": text} for index, text in enumerate(texts)]
            for row, text in zip(rows, texts, strict=True) if arguments.alternatives else ():
                native = ("शब्द" if detect_script(word) == LATIN else word for word in text.split())
                row["alternatives"] = [" ".join(native)]
            lines = (json.dumps(row, ensure_ascii=False) for row in rows)
            Path(directory, f"{name}.jsonl").write_text("\n".join(lines))
        start = time.perf_counter()
        command = [TRIVENI_EXECUTABLE, "score", "ref.jsonl", "hyp.jsonl", "--json"]
        scores = json.loads(subprocess.check_output(command, cwd=directory))
        seconds = time.perf_counter() - start
    rates = {"cer": scores["cer"], "wer": scores["wer"]}
    print_result(arguments, {"path": "triveni", "seconds": seconds} | rates)
    start = time.perf_counter()
    rates = {
        "cer": 100 * jiwer.cer(references, hypotheses),
        "wer": 100 * jiwer.wer(references, hypotheses),
    }
    print_result(arguments, {"path": "jiwer", "seconds": time.perf_counter() - start} | rates)


if __name__ == "__main__":
    main()

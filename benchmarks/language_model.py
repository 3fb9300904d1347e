"""Error rates and speed of greedy decoding, beam search, and beam search with the language model.

    triveni lm RUN --text MORE.txt
    python -m benchmarks.language_model RUN

`speed` is measured from samples to text, relative to greedy decoding. The methods are interleaved.
"""

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from benchmarks.eval_sets import load_eval_sets
from benchmarks.harness import BenchmarkResult, make_parser, print_result
from triveni.model.decoding.settings import DECODING_METHODS, GREEDY, Decoding
from triveni.model.inference.recogniser import Recogniser
from triveni.model.scoring.score import Score
from triveni.pipeline.batch import Samples

CLIPS_PER_BATCH = 16


def measure_decoding_methods(
    recognisers: Mapping[str, Recogniser], clips: Sequence[tuple[str, Samples]]
) -> Iterator[BenchmarkResult]:
    """Yield WER, CER and relative speed per method. `clips` are (reference, samples) pairs."""
    scores, seconds = defaultdict[str, Score](Score), defaultdict[str, float](float)
    for start in range(0, len(clips), CLIPS_PER_BATCH):
        batch = clips[start : start + CLIPS_PER_BATCH]
        for method, recogniser in recognisers.items():
            start_s = time.perf_counter()
            transcripts = recogniser.transcribe([samples for _, samples in batch])
            seconds[method] += time.perf_counter() - start_s
            for (reference, _), hypothesis in zip(batch, transcripts, strict=True):
                scores[method] += Score.from_texts(reference, hypothesis.text)
    for method, score in scores.items():
        rates = {name: score.compute_rates()[name] for name in ("wer", "cer")}
        yield {"decode": method, **rates, "speed": seconds[GREEDY] / seconds[method]}


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("run", help="directory of a finished run")
    arguments = parser.parse_args()
    recogniser = Recogniser.load(arguments.run)
    recognisers = {m: recogniser.with_decoding(Decoding(decode=m)) for m in DECODING_METHODS}
    for name, clips in load_eval_sets(arguments.run):
        recogniser.transcribe([samples for _, samples in clips[:CLIPS_PER_BATCH]])  # Warm-up.
        for result in measure_decoding_methods(recognisers, clips):
            print_result(arguments, {"set": name} | result)


if __name__ == "__main__":
    main()

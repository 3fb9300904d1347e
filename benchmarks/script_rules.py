"""Greedy CER without script rules, with one script mask per utterance, and with one per span.

    python -m benchmarks.script_rules RUN

It uses the run's evaluation sets, and concatenated clips for each pair of its languages.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch

from benchmarks.eval_sets import load_eval_sets
from benchmarks.harness import BenchmarkResult, make_parser, print_result
from triveni.model.decoding.decoder import Decoder
from triveni.model.decoding.settings import Decoding
from triveni.model.inference.recogniser import LogProbs, Recogniser
from triveni.model.scoring.score import Score
from triveni.pipeline.batch import Samples
from triveni.pipeline.text.vocabulary import BLANK_ID, Vocabulary


def decode_with_utterance_mask(
    decoder: Decoder, vocabulary: Vocabulary, log_probs: LogProbs
) -> str:
    """Decode greedily, masking the same scripts in every frame by the utterance's posterior.

    The rule of one script per word checks only the previous piece, so a word may start with a
    combining mark after a standalone space.
    """
    allowed_S = decoder.language_rules.get_allowed_scripts(np.array([log_probs.posterior]))[0]
    allowed_V = torch.from_numpy(allowed_S[decoder.piece_table.script_V])
    allowed_V[BLANK_ID] = True
    pieces, symbols, previous, script = decoder.piece_table.by_symbol, [], BLANK_ID, ""
    for row in log_probs.log_probs_TV.cpu().where(allowed_V, -torch.inf):
        ranked = row.argsort(descending=True).tolist()
        symbol = next(
            s for s in ranked if s in (BLANK_ID, previous) or pieces[s].can_follow_script(script)
        )
        if symbol not in (BLANK_ID, previous):
            symbols.append(symbol)
            script = pieces[symbol].script
        previous = symbol
    return vocabulary.decode_ids(symbols)


def decode_log_probs(decoder: Decoder, log_probs: LogProbs, *, live: bool = False) -> str:
    """Decode one utterance with `decoder`, in streaming mode if `live`."""
    stream = decoder.create_stream(streaming=live)
    words = stream.decode_log_probs(log_probs.log_probs_TV, log_probs.frame_lid_TL)
    return " ".join(word.text for word in words + stream.flush_words(log_probs.posterior))


def measure_script_rules(
    recogniser: Recogniser, clips: Sequence[tuple[str, Samples]]
) -> BenchmarkResult:
    """Return the CER of each method. `clips` are (reference, samples) pairs."""
    vocabulary, constrained = recogniser.vocabulary, recogniser.decoder
    unconstrained = Decoder(vocabulary, recogniser.language_table, Decoding(script_rules=False), {})
    scores: dict[str, Score] = defaultdict(Score)
    for reference, samples in clips:
        log_probs = recogniser.log_probs(samples)
        texts = {
            "no_rules": decode_log_probs(unconstrained, log_probs),
            "once": decode_with_utterance_mask(constrained, vocabulary, log_probs),
            "by_span": decode_log_probs(constrained, log_probs),
            "by_span_live": decode_log_probs(constrained, log_probs, live=True),
        }
        for name, text in texts.items():
            scores[name] += Score.from_texts(reference, text)
    return {name: score.compute_rates()["cer"] for name, score in scores.items()}


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("run", help="directory of a finished run")
    parser.add_argument("--pairs", type=int, default=40, help="clips per language pair")
    arguments = parser.parse_args()
    recogniser = Recogniser.load(arguments.run)
    for name, clips in load_eval_sets(arguments.run, arguments.pairs):
        metadata = {"set": name, "clips": len(clips)}
        print_result(arguments, metadata | measure_script_rules(recogniser, clips))


if __name__ == "__main__":
    main()

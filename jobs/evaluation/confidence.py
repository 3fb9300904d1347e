"""The confidence of a Transformers ASR pipeline. It returns no scores, so a hook reads its logits.

Axes: T decoding steps or frames, V the vocabulary.
"""

import math
import statistics
from typing import Any


class ConfidenceTracker:
    """Tracks the geometric mean of the top probability per decoding step or non-blank CTC frame.

    Whisper hallucinates words in noise with high probabilities, so its confidence is multiplied by
    its own probability that the audio is speech. The pipeline's batch size must be 1.
    """

    def __init__(self, asr_pipeline: Any) -> None:
        self._model = asr_pipeline.model
        self._log_probs: list[float] = []
        self._speech_probs: list[float] = []
        if self._model.config.is_encoder_decoder:
            self._model.register_forward_hook(self._record_decoding_step)
        elif asr_pipeline.type.startswith("ctc"):
            self._model.register_forward_hook(self._record_ctc_frames)

    def pop_confidence(self) -> float | None:
        """Return the confidence of the forward passes since the last call, if any had a token."""
        log_probs, speech_probs = self._log_probs, self._speech_probs or [1]
        self._log_probs, self._speech_probs = [], []
        if not log_probs:
            return None
        return math.exp(statistics.fmean(log_probs)) * statistics.fmean(speech_probs)

    def _record_decoding_step(self, module: Any, inputs: Any, outputs: Any) -> None:
        log_probs_TV = outputs.logits[0].float().log_softmax(-1)
        self._log_probs.append(log_probs_TV[-1].max().item())
        no_timestamps_id = getattr(self._model.generation_config, "no_timestamps_token_id", None)
        if no_timestamps_id and len(log_probs_TV) > 1:
            # The first step has the whole prompt, whose start token predicts <|nospeech|>.
            self._speech_probs.append(1 - log_probs_TV[0, no_timestamps_id - 1].exp().item())

    def _record_ctc_frames(self, module: Any, inputs: Any, outputs: Any) -> None:
        top_T, ids_T = outputs.logits[0].float().log_softmax(-1).max(-1)
        self._log_probs += top_T[ids_T != self._model.config.pad_token_id].tolist()

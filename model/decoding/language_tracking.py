"""Track the spoken language over time, and derive the script mask and the Hindi/Urdu choice.

A hidden Markov model (HMM) over the languages, with a low switch probability, combines the
frame-LID head with the script probabilities of the CTC output. English frames are compatible with
every language, and Hindi and Urdu share one state.

Axes: T frames, K HMM steps, S scripts, L languages.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from triveni.errors import InputError, format_suggestion
from triveni.model.decoding.pieces import TopKCandidates
from triveni.model.decoding.settings import HINDI_URDU_SCRIPTS, Decoding
from triveni.pipeline.text.scripts import (
    ENGLISH,
    LANGUAGES,
    LATIN,
    LanguageTable,
    resolve_language_code,
)

LanguageProbabilities = NDArray[np.float64]

HMM_STEP_FRAMES = 4
SWITCH_PROBABILITY = 1e-4
"""The probability of a language switch in one HMM step."""
ENGLISH_EMISSION_WEIGHT = 0.6
"""The likelihood of an English frame in the state of another language."""
LIKELIHOOD_FLOOR = 0.02
"""Added to each likelihood, so that no single frame excludes a language."""
LID_WEIGHT = 0.25
"""The exponent of the LID likelihood, which repeats every frame while CTC emits once per piece."""
MIN_SCRIPT_PROBABILITY = 0.15
MAX_SCRIPTS = 3
VOTE_FRAMES = 250
"""The choice between Hindi and Urdu is fixed once their votes sum to this."""
HINDI_URDU_CODES = ("hi", "ur")


class LanguageRules:
    """A model's languages and scripts, the HMM emission matrices, and the user's constraints."""

    def __init__(self, table: LanguageTable, scripts: Sequence[str], settings: Decoding) -> None:
        codes = list(table)
        self.codes, self.scripts, self.settings = codes, list(scripts), settings
        self.uses_script_LS = np.array([[table[c].script == s for s in scripts] for c in codes])
        self.is_english_L = np.array([code == ENGLISH for code in codes])
        self.is_latin_S = np.array([script == LATIN for script in scripts])
        has_both = {*HINDI_URDU_CODES} <= {*codes}
        self.hindi_urdu_indices = list(map(codes.index, HINDI_URDU_CODES)) if has_both else []
        # Row i holds the likelihood of a frame of language i in each state.
        english_L = ENGLISH_EMISSION_WEIGHT * self.is_english_L
        self.language_emission_LL = emission_LL = np.maximum(np.eye(len(codes)), english_L[:, None])
        emission_LL[np.ix_(self.hindi_urdu_indices, self.hindi_urdu_indices)] = 1
        self.script_emission_SL = (self.uses_script_LS[:, :, None] * emission_LL[:, None]).max(0)

        self.forced_language = None
        if settings.language is not None:
            code = resolve_language_code(settings.language, {**LANGUAGES, **table})
            if code not in codes:
                suggestion = format_suggestion(code, codes)
                raise InputError(f"This model does not support --language {code!r}. {suggestion}")
            self.forced_language = code
        if settings.prefer_script and not self.hindi_urdu_indices:
            raise InputError("--prefer-script has no effect: the model needs both Hindi and Urdu.")

    def get_allowed_scripts(self, language_probs_TL: LanguageProbabilities) -> NDArray[np.bool_]:
        """Return a [T, S] mask of Latin, the most probable script, and at most two more.

        The additional scripts must exceed `MIN_SCRIPT_PROBABILITY`.
        """
        script_probs_TS = language_probs_TL @ self.uses_script_LS
        if {*HINDI_URDU_SCRIPTS} <= {*self.scripts}:
            first, second = map(self.scripts.index, HINDI_URDU_SCRIPTS)
            prefers_second_T = script_probs_TS[:, first] < script_probs_TS[:, second]
            excluded_T = np.where(prefers_second_T, first, second)
            script_probs_TS[np.arange(len(excluded_T)), excluded_T] = 0
        ranks_TS = (-script_probs_TS).argsort(1, kind="stable").argsort(1)
        probable_TS = (script_probs_TS > MIN_SCRIPT_PROBABILITY) & (ranks_TS < MAX_SCRIPTS)
        return probable_TS | (ranks_TS == 0) | self.is_latin_S

    def get_word_language(self, language_probs_L: LanguageProbabilities, script: str) -> str:
        """Return the most probable language that uses `script`. Latin is biased towards English."""
        uses_script_L = self.uses_script_LS[:, self.scripts.index(script)]
        biased_L = language_probs_L + MIN_SCRIPT_PROBABILITY * self.is_english_L
        return self.codes[np.where(uses_script_L, biased_L, -1).argmax()]


class LanguageTracker:
    """The HMM state of one recording."""

    def __init__(self, language_rules: LanguageRules) -> None:
        self._rules = language_rules
        self._belief_L: LanguageProbabilities | None = None
        self._votes = np.zeros(len(HINDI_URDU_CODES))

    def update_posteriors(
        self, candidates: TopKCandidates, frame_count: int, posterior: Sequence[float] | None
    ) -> LanguageProbabilities:
        """Advance by `frame_count` frames, and return their [frame_count, L] language posteriors.

        Args:
            candidates: The frames to advance by, followed by the lookahead frames.
            frame_count: The number of frames before the lookahead.
            posterior: The utterance-level LID posterior. It is used as the prior only if
                `candidates` is the whole recording.
        """
        rules = self._rules
        if language := rules.forced_language:
            return np.tile(np.eye(len(rules.codes))[rules.codes.index(language)], (frame_count, 1))
        is_whole_recording = self._belief_L is None and posterior is not None
        prior_L = np.array(posterior) if is_whole_recording else np.ones(len(rules.codes))
        if self._belief_L is None:
            self._belief_L = prior_L + SWITCH_PROBABILITY
            indices = rules.hindi_urdu_indices
            self._belief_L[indices] = self._belief_L[indices].sum()

        likelihoods_KL = self._compute_likelihoods(candidates)
        forward_KL = _run_forward_pass(self._belief_L, likelihoods_KL)
        backward_KL = _run_forward_pass(np.ones_like(prior_L), likelihoods_KL[::-1])[-2::-1]
        self._belief_L = forward_KL[frame_count // HMM_STEP_FRAMES]
        posteriors_KL = forward_KL[:-1] * likelihoods_KL * backward_KL
        if rules.hindi_urdu_indices:
            posteriors_KL[:, self._select_excluded_language(candidates, prior_L)] = 0
        posteriors_KL /= posteriors_KL.sum(1, keepdims=True)
        return posteriors_KL.repeat(HMM_STEP_FRAMES, 0)[:frame_count]

    def _compute_likelihoods(self, candidates: TopKCandidates) -> LanguageProbabilities:
        rules, lid_TL, blank_T = self._rules, candidates.lid_TL, np.exp(candidates.blank_T)
        from_lid_TL = lid_TL[:, :1] + lid_TL[:, 1:] @ rules.language_emission_LL
        from_ctc_TL = blank_T[:, None] + candidates.scripts_TS @ rules.script_emission_SL
        joint_TL = (from_lid_TL + LIKELIHOOD_FLOOR) ** LID_WEIGHT * (from_ctc_TL + LIKELIHOOD_FLOOR)
        return np.multiply.reduceat(joint_TL, range(0, len(joint_TL), HMM_STEP_FRAMES))

    def _select_excluded_language(
        self, candidates: TopKCandidates, prior_L: LanguageProbabilities
    ) -> int:
        """Return the index of whichever of Hindi and Urdu is to be excluded.

        `prefer_script` decides, or else `prior_L`, with the frames' votes breaking a near tie.
        """
        rules, indices = self._rules, self._rules.hindi_urdu_indices
        if script := rules.settings.prefer_script:
            return indices[1 - HINDI_URDU_SCRIPTS.index(script)]
        if self._votes.sum() < VOTE_FRAMES:
            votes_TL = candidates.lid_TL[:, 1:] + candidates.scripts_TS @ rules.uses_script_LS.T
            self._votes += votes_TL[:, indices].sum(0)
        return indices[(prior_L[indices] + 0.1 * self._votes / (1 + self._votes.sum())).argmin()]


def _run_forward_pass(
    belief_L: LanguageProbabilities, likelihoods_KL: LanguageProbabilities
) -> LanguageProbabilities:
    """Return the [K + 1, L] state distributions before each HMM step, and after the last."""
    beliefs = [belief_L]
    for likelihood_L in likelihoods_KL:
        belief_L = beliefs[-1] * likelihood_L
        beliefs.append(belief_L / belief_L.sum() + SWITCH_PROBABILITY)
    return np.array(beliefs)

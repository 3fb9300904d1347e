"""Per-model reference rules and training keys, which make scores independent of model order."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from triveni.jobs.run_directory.layout import RunDirectory
from triveni.jobs.run_directory.parent import is_training_data_known
from triveni.model.package.package import Package
from triveni.model.package.resolution import resolve_model
from triveni.model.scoring.rules import Reference
from triveni.model.settings import ModelPart
from triveni.pipeline.prep.clips import Clip
from triveni.pipeline.prep.directory import Lexicon
from triveni.pipeline.settings import Source
from triveni.pipeline.text.transcript import clean_reference, rewrite_loanwords
from triveni.storage.store import Store


@dataclass(frozen=True, kw_only=True)
class ReferenceRules:
    """How a model spells English words, which decides its references."""

    uses_native_script: bool
    """Whether the model writes English words in the native script of the language."""
    lexicon: Lexicon
    """The loanwords that it learned to write in Latin script."""

    def build_reference(self, clip: Clip, source: Source, stored_lexicon: Lexicon) -> Reference:
        """Build the reference of `clip` under these rules.

        `clip.alternatives` includes a rewrite by `stored_lexicon`, which is replaced by the rewrite
        by `self.lexicon`.
        """
        forms = [clip.text, *clip.alternatives]
        stored_form = rewrite_loanwords(clip.text, stored_lexicon.get_spellings(source))
        model_form = rewrite_loanwords(clip.text, self.lexicon.get_spellings(source))
        if stored_form != model_form:
            extras = (
                clean_reference(r, source.language, source.markup) for r in clip.published[1:]
            )
            kept = {clip.text, clip.native, *(form for t in extras for form in (t.text, t.native))}
            forms = [*(form for form in forms if form != stored_form or form in kept), model_form]
        text = clip.native if self.uses_native_script else clip.text
        alternatives = tuple(form for form in dict.fromkeys(forms) if form != text)
        return Reference(clip.language, text, alternatives, clip.published or (text,))


@dataclass(frozen=True, kw_only=True)
class ModelProfile:
    """The properties of an evaluated model that affect its scoring."""

    system_names: Sequence[str]
    """The names of the model's variants in the results."""
    reference_rules: ReferenceRules
    run_directory: RunDirectory | None
    """Set if the model was given as a run directory."""
    trained_keys: frozenset[str] | None
    """The speaker and recording keys of its training data, or None if no run records them."""
    is_training_data_known: bool
    """Whether `trained_keys` covers the model and all its ancestors."""


def load_profile(model: str, system_names: Sequence[str]) -> ModelProfile:
    """Load the profile of `model`. A package or checkpoint in a run uses that run's prep files."""
    store = resolve_model(model)
    run, is_run = _find_parent_run(store), RunDirectory(store).is_run
    return ModelProfile(
        system_names=system_names,
        reference_rules=ReferenceRules(
            uses_native_script=ModelPart.NATIVE in Package.from_directory(store).settings.parts,
            lexicon=run.prep.load_record(Lexicon) if run else Lexicon({}),
        ),
        run_directory=RunDirectory.from_location(str(store)) if is_run else None,
        trained_keys=run.prep.read_trained_keys() if run else None,
        is_training_data_known=run is not None and is_training_data_known(run),
    )


def find_common_rules(profiles: Sequence[ModelProfile]) -> ReferenceRules:
    """Return the rules for baselines: those that all `profiles` share, else published spelling."""
    rules = [profile.reference_rules for profile in profiles]
    is_shared = all(rule.lexicon == rules[0].lexicon for rule in rules)
    return ReferenceRules(
        uses_native_script=all(rule.uses_native_script for rule in rules),
        lexicon=rules[0].lexicon if is_shared else Lexicon({}),
    )


def _find_parent_run(store: Store) -> RunDirectory | None:
    url = re.sub(r"/(package|checkpoints/step-\d+)$", "", store.to_absolute().url)
    runs = RunDirectory(store), RunDirectory(Store(url))
    return next((run for run in runs if run.is_run and run.prep.has_record(Lexicon)), None)

"""Create a run with real prep results and a package, without Ray or training."""

import safetensors.torch

from tests.support.local_loader import run_tasks_inline
from tests.support.models import TINY_TOWER, load_cached_weights
from triveni.jobs.config.recipe_files import load_recipe
from triveni.jobs.run_directory.layout import RunDirectory
from triveni.jobs.run_directory.run_sequence import open_runs
from triveni.jobs.stages.prep import prepare_runs
from triveni.model.heads.heads import Heads
from triveni.model.package.package import Package
from triveni.pipeline.prep.directory import Summary
from triveni.pipeline.text.vocabulary import Vocabulary


def create_untrained_run(directory, recipe="smoke", blank_bias=0, emits_hindi=False, overrides=()):
    """Create the run in `directory / "run"`, and return its `RunDirectory`.

    `blank_bias` is the CTC blank's logit bias. `emits_hindi` forces one Hindi piece in every frame.
    """
    run = RunDirectory.from_location(str(directory / "run"))
    recipe = load_recipe(recipe, [f"host.cache_dir={directory / 'cache'}", *overrides])
    prepare_runs(open_runs(recipe, run, None), run_tasks_inline)
    languages, tokenizers = run.prep.load_record(Summary).languages, run.prep.read_tokenizers()
    tower, vocabulary = load_cached_weights(TINY_TOWER), Vocabulary(tokenizers)
    heads = Heads(recipe.model, tower, vocabulary.piece_counts, len(languages))
    if hasattr(heads.output, "script"):  # A flat output has no script softmax.
        heads.output.script.bias.data[0] = blank_bias
    if emits_hindi:  # With a probability so close to 1 that a beam search has no alternatives.
        heads.output.script.bias.data[1 + [*heads.output.script_sizes].index("devanagari")] = 30
        heads.output.pieces["devanagari"].bias.data[vocabulary.encode_text("क")[-1] - 1] = 30
    if heads.transducer:  # It emits a Hindi piece at every step, and so far too many words.
        script_index = 1 + [*heads.output.script_sizes].index("devanagari")
        heads.transducer.output.script.bias.data[script_index] = 30
    Package(
        settings=recipe.model,
        tower_fingerprint=tower.compute_fingerprint(),
        languages=tuple(languages),
        tokenizers=tokenizers,
        weights=safetensors.torch.save(heads.state_dict()),
        step=0,
    ).save_to_directory(run.package)
    return run

"""Recipe files and overrides merge correctly, and errors suggest the nearest valid value."""

import pytest

from triveni.errors import InputError
from triveni.jobs.config.recipe import Recipe
from triveni.jobs.config.recipe_files import load_recipe
from triveni.model.settings import DEFAULT_REVISION, DEFAULT_TOWER

MINIMAL_RECIPE = """\
extends: small
streams:
  - {name: calls, language: hi, files: calls/train-*.parquet}
  - {name: news, language: ta, files: "hf://datasets/o/r/*.parquet", columns: {text: sentence}}
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_minimal_recipe_inherits_defaults(tmp_path, encoding):
    (tmp_path / "mine.yaml").write_text(MINIMAL_RECIPE, encoding, newline="\r\n")
    recipe = load_recipe(str(tmp_path / "mine.yaml"))
    calls, news = recipe.streams
    assert calls.files == str(tmp_path / "calls/train-*.parquet")
    assert (news.columns.text, news.columns.audio) == ("sentence", "audio")
    assert recipe.tokenizer.pieces == 144
    assert Recipe.from_dict(recipe.to_dict()) == recipe


def test_overrides_select_streams_and_replace_training_length():
    recipe = load_recipe("smoke", ["train.epochs=2", "train.lr=1e-4", "streams.hindi.weight=3"])
    assert (recipe.train.steps, recipe.train.epochs, recipe.train.lr) == (None, 2, 1e-4)
    assert [stream.weight for stream in recipe.streams] == [3, 1]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.step=3", "train.step: no such setting. Did you mean 'steps'"),
        ("streams.hindi.columns.txt=a", "Did you mean 'text'"),
        ("streams.hndi.weight=2", "Did you mean 'hindi'"),
        ("streams.hindi.language=hindee", "Did you mean 'Hindi'"),
        ("train.lr=.nan", "lr must be above 0"),
        ("host.cache_gb=1.0e+300", "cache_gb must be at most"),
        ("data.pack_frames=100000000000", "pack_frames must be at most 100,000"),
        ("host.precision=float16", "float16 overflows"),
        ("data.pack_frames=100", "pack_frames must be at least 250"),
        ("streams=[]", "streams is empty"),
        ("drop_streams=[hindi, english]", "streams is empty"),
        ("drop_streams=[hndi]", "not a stream. Did you mean 'hindi'"),
        ("eval.hindi.rule=vistar", "Did you mean 'vistaar'"),
        ("train.steps", "Write one as train.steps=100"),
        ("train.steps=[", "not valid YAML"),
    ],
)
def test_invalid_override_raises_input_error(override, message):
    with pytest.raises(InputError, match=message):
        load_recipe("smoke", [override])


def test_cyclic_extends_is_rejected(tmp_path):
    (tmp_path / "loop.yaml").write_text("extends: loop.yaml")
    with pytest.raises(InputError, match="extends itself"):
        load_recipe(str(tmp_path / "loop.yaml"))


def test_only_settings_that_affect_training_are_incompatible():
    changes = ["host.threads=1", "host.cache_gb=1", "seed=4", "streams.hindi.weight=2"]
    assert load_recipe("smoke", changes).find_incompatible_changes(load_recipe("smoke")) == [
        "seed was 0 and is now 4",
        "streams.hindi.weight was 1.0 and is now 2.0",
    ]


def test_terms_language_model_and_unused_reader_may_change_on_resume():
    changes = ["accept_terms=[gramvaani]", "language_model=true", "model.reader.blocks=2"]
    changed = load_recipe("smoke", [*changes, "train.reader_lr_factor=2"])
    assert not changed.find_incompatible_changes(load_recipe("smoke"))
    after, before = (load_recipe("smoke", ["model.variant=reader", *c]) for c in (changes, []))
    assert after.find_incompatible_changes(before) == ["model.reader.blocks was 6 and is now 2"]


@pytest.mark.parametrize(
    ("name", "code"),
    [
        ("Hindi", "hi"),
        ("hi-IN", "hi"),
        ("hin", "hi"),
        ("ORIYA", "or"),
        ("or", "or"),
        ("Bangla", "bn"),
        ("pan_Guru", "pa"),
        ("தமிழ்", "ta"),
        ("English (India)", "en"),
    ],
)
def test_language_aliases_resolve_to_code(name, code):
    sets = f"eval=[{{corpus: fleurs, language: [{name}], split: test}}]"
    changes = [f"streams.hindi.language={name}", sets, f"mixture.shares.{name}=0.5"]
    recipe = load_recipe("smoke", changes)
    assert (recipe.streams[0].language, recipe.eval[0].language) == (code, code)
    assert recipe.mixture.shares == {code: 0.5}


def test_yaml_implicit_conversions_are_disabled(tmp_path):
    (directory := tmp_path / "copy [2]").mkdir()
    (directory / "mine.yaml").write_text(
        "extends: small\ntrain: {steps: 1e3, warmup_steps: 010}\nmixture: {shares: {Tamil: 1e-1}}\n"
        "streams:\n- &one {name: no, language: Odia, files: calls\\train}\n"
        "- {<<: *one, name: 1.10, files: '*.parquet', columns: {text: on}}\n"
    )
    recipe = load_recipe(str(directory / "mine.yaml"))
    assert (recipe.train.steps, recipe.train.warmup_steps) == (1000, 10)
    assert recipe.mixture.shares == {"ta": 0.1}
    assert [(s.name, s.language, s.columns.text, s.files) for s in recipe.streams] == [
        ("no", "or", "text", str(directory / "calls/train")),
        ("1.10", "or", "on", str(tmp_path / "copy [[]2]/*.parquet")),
    ]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("seed: 1\nseed: 2", "line 3 repeats 'seed'"),
        ("train:\n\tsteps: 1", "line 3, it has a tab"),
        ("seed:\xa01", "line 2 has a no-break space"),
        ("train: {hours: 1:30}", "train.hours"),
        ("streams: [{language: no}]", "Unknown language 'no'"),
        ("streams: [{files: “calls”}]", "line 2 has curly quotes"),
        ('streams: [{files: "calls\\train"}]', "use single quotes"),
        ('streams: [{files: "calls\\data"}]', "use single quotes"),
        ("streams: [{files: 'C:\\calls'}]", "on a Windows drive"),
        ("streams: [{files: *.parquet}]", "in quotes"),
        ("mixture: {shares: {hi: 0.1, Hindi: 0.2}}", "names a language twice"),
        ("seed: !!bool 1", "does not match its !! tag"),
        ("train: {steps: " + "9" * 400 + "}", "train.steps"),
        ("streams: &a [*a]", "contains itself"),
        ("seed: caf\udce9", "Save it again as UTF-8"),
    ],
)
def test_ambiguous_yaml_raises_input_error(tmp_path, lines, message):
    (tmp_path / "a.yaml").write_text(f"extends: smoke\n{lines}", "utf-8", "surrogateescape")
    with pytest.raises(InputError, match=message):
        load_recipe(str(tmp_path / "a.yaml"))


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ([], DEFAULT_REVISION),
        ([f"model.tower.name={DEFAULT_TOWER}"], DEFAULT_REVISION),
        (["model.tower.name=org/tower"], "main"),
        (["model.tower.name=org/tower", "model.tower.revision=v2"], "v2"),
        (["model.tower.revision=v2", "model.tower.name=org/tower"], "v2"),
        (["model.tower={name: org/tower, revision: v2}", "model.tower.name=org/tower"], "v2"),
        (["model.tower={name: org/tower, revision: v2}", "model.tower.name=org/other"], "main"),
        (["model.tower={name: org/tower, revision: v2}", "model={tower: {name: a/b}}"], "main"),
    ],
)
def test_changing_tower_name_resets_revision(overrides, expected):
    assert load_recipe("fleurs", overrides).model.tower.revision == expected

"""The built-in recipes for real corpora have their published sizes, and the catalogue resolves."""

from dataclasses import replace

import pytest
import yaml

from triveni.errors import InputError
from triveni.jobs.config.recipe import Recipe
from triveni.jobs.config.recipe_files import load_recipe
from triveni.pipeline import archives, catalogue

INACCESSIBLE_SETS = {"lahaja/hi/test", "vaani_benchmark/hi/test"}


def load_test_recipe(tmp_path, *overrides, **tree):
    (tmp_path / "mine.yaml").write_text(yaml.safe_dump({"extends": "small"} | tree))
    return load_recipe(str(tmp_path / "mine.yaml"), overrides)


def get_names(sources):
    return {source.name for source in sources}


@pytest.mark.parametrize(
    ("name", "streams", "hours", "sets", "frames"),
    [("pilot", 15, 620, 29, 32_300), ("full_warm", 52, 5_504, 83, 56_200)],
)
def test_recipes_match_published_sizes(name, streams, hours, sets, frames):
    recipe = load_recipe(name, ["drop_eval=[]"])
    speech = [stream for stream in recipe.streams if stream.language != "none"]
    assert (len(speech), len(recipe.streams)) == (streams, streams + 1)
    assert sum(stream.hours for stream in speech) == hours
    assert sum(s.corpus not in ("fleurs", "noise") for s in recipe.eval) == sets
    step = recipe.data.pack_frames * recipe.train.packs_per_step
    assert step == pytest.approx(frames, rel=0.005)
    assert recipe.host.device == "cuda"


def test_hindi_share_equals_urdu_share():
    shares = load_recipe("full_warm").mixture.shares
    assert shares["hi"] == shares["ur"]


@pytest.mark.parametrize("name", ["pilot", "full_warm", "fleurs", "hindi"])
def test_recipe_round_trips_through_dict(name):
    recipe = load_recipe(name)
    assert Recipe.from_dict(recipe.to_dict()) == recipe


def test_pilot_excludes_eval_sets_of_full_run():
    pilot, full = load_recipe("pilot"), load_recipe("full_warm")
    assert {"vaani/bn/test", "kathbath/or/noisy-known"} <= get_names(pilot.also_exclude)
    assert get_names(pilot.eval).isdisjoint(get_names(pilot.also_exclude))
    unexcluded = [s for s in full.eval if s.name not in get_names(pilot.eval + pilot.also_exclude)]
    assert {source.corpus for source in unexcluded} == {"fleurs", "indiccontext", "mucs"}
    assert {source.language for source in unexcluded}.isdisjoint(s.language for s in pilot.streams)


def test_eval_of_accepts_recipes_with_overlapping_sets():
    recipe = load_recipe("fleurs", ["also_exclude=[{eval_of: pilot}, {eval_of: full_warm}]"])
    assert {"voxpopuli/en/accented", "vaani/bn/test"} <= get_names(recipe.also_exclude)


def test_dropped_sets_are_neither_scored_nor_excluded():
    pilot = load_recipe("pilot")
    assert set(pilot.drop_eval) == INACCESSIBLE_SETS | {"mucs/hi/blind"}
    assert get_names(pilot.eval + pilot.also_exclude).isdisjoint(pilot.drop_eval)
    assert "vaani/bn/test" not in get_names(
        load_recipe("pilot", ["drop_eval=[vaani/bn/test]"]).also_exclude
    )
    assert not load_recipe("full_warm", ["eval=[]"]).eval
    with pytest.raises(InputError, match="Did you mean 'svarah/en/test'"):
        load_recipe("full_warm", ["drop_eval=[svarah/en]"])


def test_every_catalogue_entry_is_a_valid_source():
    entries = [
        {"corpus": corpus, "split": split, "language": list(settings.get("languages", languages))}
        for corpus, definition in catalogue.load_catalogue().items()
        for languages in [definition["languages"]]
        for split, settings in definition["splits"].items()
    ]
    recipe = Recipe.from_dict({"streams": entries, "train": {"steps": 1}})
    assert all(source.licence for source in recipe.streams)
    urls = {p for s in recipe.streams for p in s.patterns if not p.startswith("hf://")}
    assert urls == set(archives.ARCHIVE_SETS)


def test_override_and_entry_take_precedence_over_catalogue(tmp_path):
    entry = {"corpus": "kathbath", "language": "hi", "columns": {"text": "other"}}
    [stream] = load_test_recipe(
        tmp_path, "streams.kathbath/hi.files=/copy", streams=[entry]
    ).streams
    assert (stream.columns.audio, stream.columns.text) == ("audio_filepath", "other")
    assert (stream.files, stream.loanwords) == ("/copy", "apply")


def test_entry_with_files_does_not_inherit_catalogue_settings(tmp_path):
    entry = {"name": "mine", "corpus": "kathbath", "language": "hi", "files": ["a", "b"]}
    recipe = load_test_recipe(tmp_path, streams=[entry], augment={"noise_folders": ["noise"]})
    assert recipe.streams[0].patterns == (str(tmp_path / "a"), str(tmp_path / "b"))
    assert recipe.streams[0].columns.audio == "audio"
    assert recipe.augment.noise_folders == (str(tmp_path / "noise"),)


CUSTOM_SOURCE = {"name": "mine", "language": "hi", "files": "a"}


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"corpus": "vani", "language": "hi"}, "Did you mean 'vaani'"),
        ({"corpus": "vaani"}, "no language given"),
        ({"corpus": "shrutilipi", "language": "ur"}, "no language 'ur'"),
        ({"corpus": "indicvoices", "language": "hi", "split": "validation"}, "mean 'valid'"),
        ({"corpus": "librispeech", "hours": 0}, "hours must be above 0"),
        (CUSTOM_SOURCE | {"files": []}, "files is empty"),
        (
            CUSTOM_SOURCE | {"speaker_in": [{"column": "id", "pattern": "("}]},
            "not a regular expression",
        ),
        (CUSTOM_SOURCE | {"speaker_in": [{"column": "id", "pattern": "a"}]}, "no capture group"),
        (CUSTOM_SOURCE | {"span_in": {"column": "id", "pattern": "(a)"}}, "two groups"),
        (CUSTOM_SOURCE | {"span_in": {"column": "id", "patern": "(a)"}}, "Did you mean 'pattern'"),
        (CUSTOM_SOURCE | {"duration_unit": "ms"}, "milliseconds"),
    ],
)
def test_invalid_entry_raises_input_error(tmp_path, entry, message):
    with pytest.raises(InputError, match=message):
        load_test_recipe(tmp_path, streams=[entry])


def test_full_run_embeds_pilot_and_propagates_overrides():
    assert load_recipe("full_warm").build_pilot_recipe().streams == load_recipe("pilot").streams
    overrides = ["warm_start.pilot.train.steps=3", "train.steps=5", "data.pack_frames=500"]
    overrides += ["model.tower.name=random:tiny", "drop_eval=[svarah/en/test]"]
    full = load_recipe("full_warm", overrides)
    pilot = full.build_pilot_recipe()
    assert (pilot.train.steps, full.train.steps, pilot.train.lr) == (3, 5, 1.83e-3)
    assert (pilot.data.pack_frames, pilot.model) == (500, full.model)
    assert "svarah/en/test" not in get_names(pilot.eval + pilot.also_exclude)
    assert "vaani/bn/test" in get_names(pilot.also_exclude)


@pytest.mark.parametrize(("pilot_layers", "expected_layers"), [(0, 0), (1, 1), (5, 2)])
def test_pilot_unfrozen_layers_are_capped_by_main_run(pilot_layers, expected_layers):
    recipe = load_recipe("hindi", [f"warm_start.pilot.model.unfrozen_layers={pilot_layers}"])
    assert recipe.build_pilot_recipe().model == replace(
        recipe.model, unfrozen_layers=expected_layers
    )


def test_only_corpora_that_mark_english_words_train_the_mixed_output():
    mixed = [stream for stream in load_recipe("hindi").streams if not stream.native_only]
    assert get_names(mixed) == {"indicvoices/hi", "vaani/hi", "mucs/hi"}


@pytest.mark.parametrize("image_id", ["APATKUM_156504", "GENERIC_0412", "Sukma-SPECIFIC_00731"])
@pytest.mark.parametrize("district", ["Sukma", "North_24_Parganas"])
def test_vaani_file_names_encode_speaker_recording_and_span(tmp_path, image_id, district):
    [stream] = load_test_recipe(tmp_path, streams=[{"corpus": "vaani", "language": "hi"}]).streams
    recording = f"IISc_VaaniProject_M_CG_{district}_para54196_1148560000"
    name = f"{recording}_{image_id}_6538_9946.wav"
    assert stream.speaker_in[0].extract_groups(name) == ["para54196"]
    assert stream.recording_in[0].extract_groups(name) == [recording]
    assert stream.span_in.extract_groups(name) == ["6538", "9946"]

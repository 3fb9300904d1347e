"""`full_reader` trains a live reader on the data of `full_warm`, in one stage."""

from dataclasses import replace

from triveni.jobs.config.recipe_files import load_recipe
from triveni.model.settings import ModelPart


def test_full_reader_differs_from_full_warm_only_in_model_and_training_settings():
    reader, warm = load_recipe("full_reader"), load_recipe("full_warm")
    expected_parts = {ModelPart.READER, ModelPart.LIVE, ModelPart.FACTORED, ModelPart.LID}
    assert reader.model.parts == expected_parts
    assert reader.build_pilot_recipe() is None and reader.tokenizer.balance < 1
    assert reader.train.steps == warm.train.steps
    differing_keys = "model", "train", "warm_start", "tokenizer"
    assert replace(warm, **{key: getattr(reader, key) for key in differing_keys}) == reader

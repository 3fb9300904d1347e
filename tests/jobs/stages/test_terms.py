"""A source with restricted license terms is rejected until it is accepted or dropped."""

import shlex
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from triveni.errors import InputError
from triveni.jobs.config.built_ins import BUILT_IN_RECIPE_PATHS
from triveni.jobs.config.recipe_files import load_eval_sets, load_recipe
from triveni.jobs.run_directory.layout import RunDirectory
from triveni.jobs.run_directory.run_sequence import open_runs
from triveni.jobs.stages import runner
from triveni.pipeline.archives.terms import require_accepted_terms


def check_terms(name, *overrides):
    recipe = load_recipe(name, overrides)
    require_accepted_terms(recipes := [*filter(None, [recipe.build_pilot_recipe()]), recipe])
    return recipes


def get_error_lines(*arguments):
    with pytest.raises(InputError) as error:
        check_terms(*arguments)
    return str(error.value).splitlines()


def test_job_reports_each_source_and_its_terms_before_writing_files(tmp_path, monkeypatch):
    monkeypatch.setattr(runner, "run_preflight", Mock())
    runs = open_runs(load_recipe("hindi"), RunDirectory.from_location(str(tmp_path)), None)
    with pytest.raises(InputError) as error:
        next(runner.plan_runs(SimpleNamespace(runs=runs, log=Mock(), waiter=None), 0, 1))
    assert "gramvaani/hi, vistaar/hi/gramvaani: academic use only" in str(error.value)
    assert "mucs_hindi/hi, vistaar/hi/mucs: the Microsoft Research open" in str(error.value)
    assert "vistaar/hi/indictts: IIT Madras's own" in str(error.value)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("overrides", "counts_if_accepted", "counts_if_dropped"),
    [
        ([], (8, 9), (6, 6)),
        (["accept_terms=[indictts]", "drop_eval=[lahaja/hi/test]"], (8, 8), (6, 6)),
        (["drop_streams=[fleurs/hi]"], (7, 9), (5, 6)),
    ],
)
def test_overrides_suggested_by_the_error_resolve_it(
    overrides, counts_if_accepted, counts_if_dropped
):
    remedies = get_error_lines("hindi", *overrides)[-2:]
    for line, counts in zip(remedies, (counts_if_accepted, counts_if_dropped), strict=True):
        pilot, recipe = check_terms("hindi", *overrides, *shlex.split(line.partition(", set ")[2]))
        assert (len(recipe.streams), len(recipe.eval)) == counts
        assert (pilot.streams, pilot.also_exclude) == (recipe.streams, recipe.eval)


def test_terms_apply_to_the_archive_uri_and_not_to_a_local_copy():
    format_override = (
        "streams=[{{name: calls, language: hi, corpus: gramvaani, files: '{}'}}]".format
    )
    assert (
        "calls: academic"
        in get_error_lines("small", format_override("archive://gramvaani/dev/hi"))[1]
    )
    assert check_terms("small", format_override("/copy"))


@pytest.mark.parametrize("name", sorted(BUILT_IN_RECIPE_PATHS.keys() - {"hindi", "small"}))
def test_other_built_in_recipes_need_no_accepted_terms(name):
    assert check_terms(name, "drop_eval=[]")


def test_eval_sets_file_can_accept_terms(tmp_path):
    (file := tmp_path / "sets.yaml").write_text("eval: [{corpus: gramvaani, split: dev}]")
    with pytest.raises(InputError, match="gramvaani/hi/dev: academic"):
        require_accepted_terms([load_eval_sets(str(file))])
    file.write_text(f"{file.read_text()}\naccept_terms: [gramvaani]")
    require_accepted_terms([load_eval_sets(str(file))])

"""Languages get their planned shares, and streams are sampled by their hours after exclusion."""

import itertools
import math
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from triveni.errors import InputError
from triveni.jobs.config.recipe_files import load_recipe
from triveni.pipeline.loader.mixture import (
    compute_sampling_probabilities,
    estimate_sampled_row_count,
)
from triveni.pipeline.loader.planner import sample_stream_names
from triveni.pipeline.prep.row_statistics import RowStatistics
from triveni.pipeline.settings import MixtureSettings, ShareBounds, StreamSource
from triveni.seeding import derive_rng

FULL_RECIPE = load_recipe("full_warm", ["mixture.shares.hi=0.045"])
FULL_SECONDS = 8356 * 3600


def make_statistics(hours, retained=1.0, row_seconds=6):
    rows = round(hours * retained * 3600 / row_seconds)
    return RowStatistics(rows=rows, seconds=rows * row_seconds, seconds_before=hours * 3600)


def make_stream(name, language, hours=None, **settings):
    return StreamSource(name=name, language=language, files="unused", hours=hours, **settings)


def sum_by_language(streams, probabilities):
    totals = Counter()
    for source in streams:
        totals[source.language] += probabilities[source.name]
    return dict(totals)


def compute_probabilities(recipe, retained=None, seconds=FULL_SECONDS):
    statistics = {
        s.name: make_statistics(s.hours, (retained or {}).get(s.name, 1)) for s in recipe.streams
    }
    return compute_sampling_probabilities(recipe.streams, statistics, recipe.mixture, seconds)


@pytest.mark.parametrize(
    ("mixture", "expected"),
    [
        ({"temperature": 1}, [0.8, 0.2]),
        ({"temperature": 0.5}, [2 / 3, 1 / 3]),
        ({"temperature": 0}, [0.5, 0.5]),
        ({"shares": {"ta": 0.1}}, [0.9, 0.1]),
        ({"shares": {"hi": ShareBounds(max=0.4)}}, [0.4, 0.6]),
        ({"shares": {"hi": 0.3, "ta": 0.1}}, [0.75, 0.25]),
    ],
)
def test_probabilities_follow_temperature_and_bounds(mixture, expected):
    streams, statistics = (
        [make_stream("a", "hi"), make_stream("b", "ta")],
        {"a": make_statistics(4), "b": make_statistics(1)},
    )
    probabilities = compute_sampling_probabilities(
        streams, statistics, MixtureSettings(**mixture), 1
    )
    assert list(probabilities.values()) == pytest.approx(expected)


def test_without_exclusion_the_published_probabilities_hold():
    pilot, full = (
        compute_probabilities(load_recipe("pilot"), seconds=2664 * 3600),
        compute_probabilities(FULL_RECIPE),
    )
    assert [pilot[name] for name in ("indicvoices/ta", "vaani/kn/cm", "negatives")] == (
        pytest.approx([0.172846, 0.033512, 0.02], abs=2e-6)
    )
    assert [full[name] for name in ("kathbath/hi", "librispeech/en", "vaani/mr/cm")] == (
        pytest.approx([0.020362, 0.017174, 0.002514], abs=2e-6)
    )


def test_sampled_frequencies_match_the_probabilities():
    probabilities, sample_count = compute_probabilities(FULL_RECIPE), 10**6
    counts = Counter(
        itertools.islice(sample_stream_names(probabilities, derive_rng(0)), sample_count)
    )
    for name, p in probabilities.items():
        assert abs(counts[name] - p * sample_count) < 4 * math.sqrt(sample_count * p * (1 - p))


def test_excluded_mass_is_redistributed_within_the_language():
    baseline, reduced = (
        compute_probabilities(FULL_RECIPE),
        compute_probabilities(FULL_RECIPE, {"kathbath/or": 0, "kathbath/ml": 0.06}),
    )
    assert sum_by_language(FULL_RECIPE.streams, reduced) == pytest.approx(
        sum_by_language(FULL_RECIPE.streams, baseline)
    )
    assert reduced["kathbath/or"] == 0
    assert reduced["kathbath/ml"] / reduced["vaani/ml"] == pytest.approx(140 * 2 * 0.06 / 25)


def test_empty_code_mixed_stream_is_redistributed_within_the_language():
    baseline, reduced = (
        compute_probabilities(FULL_RECIPE),
        compute_probabilities(FULL_RECIPE, {"indicvoices/ur/cm": 0}),
    )
    assert sum_by_language(FULL_RECIPE.streams, reduced) == pytest.approx(
        sum_by_language(FULL_RECIPE.streams, baseline)
    )


@settings(derandomize=True, deadline=None, max_examples=50)
@given(
    st.lists(
        st.tuples(st.sampled_from([0, 0.01, 0.06, 0.5, 1]), st.integers(2, 14), st.integers(1, 5)),
        min_size=4,
        max_size=4,
    )
)
def test_no_stream_exceeds_max_passes(stream_parameters):
    streams = [make_stream("hi", "hi", 900), make_stream("ta", "ta", 900)]
    statistics = {"hi": make_statistics(900), "ta": make_statistics(900)}
    for index, (retained, row_seconds, weight) in enumerate(stream_parameters):
        streams.append(make_stream(f"s{index}", ["hi", "ta"][index % 2], 500, weight=20 * weight))
        statistics[f"s{index}"] = make_statistics(500, retained, row_seconds)
    mixture = MixtureSettings(max_passes=3)
    probabilities = compute_sampling_probabilities(streams, statistics, mixture, 2000 * 3600)
    sample_count = estimate_sampled_row_count(probabilities, statistics, 2000 * 3600)
    assert all(
        probabilities[name] * sample_count <= 3.0001 * a.rows for name, a in statistics.items()
    )
    assert sum_by_language(streams, probabilities) == pytest.approx({"hi": 0.5, "ta": 0.5})


def test_mass_moves_between_languages_only_at_max_passes():
    streams, statistics = (
        [make_stream("a", "hi"), make_stream("b", "ta")],
        {"a": make_statistics(99), "b": make_statistics(1)},
    )
    mixture = MixtureSettings(temperature=0, max_passes=2)
    assert compute_sampling_probabilities(streams, statistics, mixture, 100 * 3600)[
        "b"
    ] == pytest.approx(0.02)
    with pytest.raises(InputError, match="Shorten it, add data, or raise that cap"):
        compute_sampling_probabilities(streams, statistics, mixture, 201 * 3600)


def test_a_mixture_with_no_speech_left_names_the_causes():
    streams = [make_stream("talk", "hi"), make_stream("hum", "none")]
    statistics = {"talk": RowStatistics(drops={"eval_speaker": 9}), "hum": make_statistics(1)}
    with pytest.raises(InputError, match="talk: 9 eval_speaker"):
        compute_sampling_probabilities(streams, statistics, MixtureSettings(), 1)

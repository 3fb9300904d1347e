import pytest

from triveni.plural import format_count


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ((0, "row"), "0 rows"),
        ((1, "row"), "1 row"),
        ((1200, "unreadable clip"), "1,200 unreadable clips"),
        ((1, "batch is", "batches are"), "1 batch is"),
        ((2, "batch is", "batches are"), "2 batches are"),
    ],
)
def test_format_count_agrees_in_number(arguments, expected):
    assert format_count(*arguments) == expected

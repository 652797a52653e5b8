import pytest

from vedette import UserError
from vedette.support.durations import format_duration, parse_duration


@pytest.mark.parametrize(("text", "seconds"), [("90s", 90), ("1h30m", 5400), (" 7 Days", 604_800), ("0.5h", 1800)])
def test_parse_duration_accepts_common_formats(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "5", "0s", "-1h", "3 months", "10ms", "1,5h", "999999999d"])
def test_an_invalid_duration_is_rejected(text):
    with pytest.raises(UserError, match="not a length of time"):
        parse_duration(text)


def test_format_duration_uses_the_largest_suitable_unit():
    assert [format_duration(s) for s in (1, 90, 5400, 3e5)] == ["1 second", "90 seconds", "90 minutes", "3 days"]

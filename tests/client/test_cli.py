import pytest

from ocufed.errors import UserError
from ocufed_client.cli import parse_months


@pytest.mark.parametrize("options", [["3,18"], ["3", "18"], ["3, 18", "3.0"]])
def test_months_come_as_a_list_or_as_a_repeated_option(options):
    assert parse_months(options) == [3, 18]


@pytest.mark.parametrize("option", ["", "six", "3;18", "0", "-3", "nan", "inf"])
def test_other_months_are_refused(option):
    with pytest.raises(UserError, match="such as 3,18"):
        parse_months([option])

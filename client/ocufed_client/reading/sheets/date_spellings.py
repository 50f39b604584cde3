"""The dates that a cell may stand for."""

import datetime
import re
from typing import get_args

from ocufed_client.reading.sheets.grids import Cell
from ocufed_client.site import DateOrder

Readings = dict[DateOrder, datetime.date]  # under each order in which the cell is a date

ORDERS: tuple[DateOrder, ...] = get_args(DateOrder)
YEARS = range(1980, 2300)  # outside lie placeholders, such as 1900-01-01 and 9999-12-31
EXCEL_DAY_ZERO = datetime.date(1899, 12, 30)
MAX_LENGTH = 60

NO_DATE = {"", "n/a", "na", "n.a.", "#n/a", "none", "null", "\\n", "nan", "nat", ".", "no", "nil"}
NO_DATE |= {"not applicable", "not converted", "no conversion"}

MONTH_NAMES = (
    "january february march april may june july august september october november december"
)
MONTHS = {
    name[:length]: str(number)
    for number, name in enumerate(MONTH_NAMES.split(), start=1)
    for length in (3, 4, None)
}

TIME = re.compile(r"(?:t|,?\s+)\d{1,2}:\d\d[\d:.,\s+-]*(?:[ap]m|z|utc|gmt)?$")
WEEKDAY = re.compile(r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,?\s+")
DAY_NUMBER = re.compile(r"(\d{5})(?:[.,]\d+)?")
PACKED = re.compile(r"(\d{4})(\d\d)(\d\d)(?:\.0)?")
THREE_PARTS = re.compile(r"(\d{1,4})[\s./-]+(\d{1,2})[\s./-]+(\d{1,4})\.?")
NAMED_MONTH = re.compile(
    r"(?P<before>\d{1,4})?(?:st|nd|rd|th)?[\s./-]*(?P<month>[a-z]{3,9})[\s.,/-]*"
    r"(?:(?P<after>\d{1,2})(?:st|nd|rd|th)?[\s,/-]+)?(?P<last>\d{1,4})"
)


def is_blank(cell: Cell) -> bool:
    """Whether the cell says that there is no such date. 'Unknown' and '?' don't."""
    return isinstance(cell, str) and cell.lower().strip("-–— ") in NO_DATE


def readings(cell: Cell) -> Readings:
    """Empty if the cell is no date. A day, a month and a year must all be there."""
    if isinstance(cell, datetime.date):
        return _in_any_order(str(cell.year), str(cell.month), str(cell.day))
    if len(cell) > MAX_LENGTH:
        return {}
    text = TIME.sub("", WEEKDAY.sub("", cell.lower().removeprefix("'")))
    if found := DAY_NUMBER.fullmatch(text):
        return readings(EXCEL_DAY_ZERO + datetime.timedelta(days=int(found[1])))
    if found := PACKED.fullmatch(text) or THREE_PARTS.fullmatch(text):
        return _from_numbers(*found.groups())
    if (found := NAMED_MONTH.fullmatch(text)) and (month := MONTHS.get(found["month"])):
        before, after, last = found["before"], found["after"], found["last"]
        if before and not after and len(before) == 4:
            return _in_any_order(before, month, last)
        if bool(before) != bool(after):
            return _in_any_order(last, month, before or after)
    return {}


def _from_numbers(first: str, second: str, third: str) -> Readings:
    if len(first) == 4:
        return _in_any_order(first, second, third)
    dates = (_date(third, second, first), _date(third, first, second), _date(first, second, third))
    return {order: date for order, date in zip(ORDERS, dates, strict=True) if date}


def _in_any_order(year: str, month: str, day: str) -> Readings:
    date = _date(year, month, day)
    return dict.fromkeys(ORDERS, date) if date else {}


def _date(year: str, month: str, day: str) -> datetime.date | None:
    if len(year) == 2:
        year = ("20" if int(year) < 80 else "19") + year
    try:
        date = datetime.date(int(year), int(month), int(day))
    except ValueError:
        return None
    return date if date.year in YEARS and len(day) <= 2 else None

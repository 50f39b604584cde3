from datetime import date, datetime
from zipfile import ZIP_DEFLATED, ZipFile

import pytest
from openpyxl.utils.datetime import CALENDAR_MAC_1904

from ocufed.errors import UserError
from tests.client.sheets.clinic import CLEAN, EXPECTED, HEADER, read, save_text, save_workbook

ROWS = [
    ["Outcomes"],
    [],
    [None, *HEADER.split(",")],
    [None, 7, "OD", datetime(2020, 3, 4, 10, 30)],
    [None, 7.0, "OS", "N/A", 44322],
    [None, "Müller-1", "L", None, "2020-07-25"],
]


def rewrite(path, old, new):
    """Change the worksheet's XML, to save what openpyxl itself can't."""
    with ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    assert old in parts["xl/worksheets/sheet1.xml"]
    with ZipFile(path, "w") as archive:
        for name, content in parts.items():
            archive.writestr(name, content.replace(old, new))
    return path


def test_the_table_is_found_on_any_worksheet(tmp_path):
    sheet = read(save_workbook(tmp_path, Notes=[["Read me"]], Eyes=ROWS))
    assert sheet.outcomes == EXPECTED
    assert sheet.rows["007", "R"] == 4


def test_two_tables_need_a_choice_unless_one_is_hidden(tmp_path):
    path = save_workbook(tmp_path, Old=ROWS[:4], New=ROWS)
    with pytest.raises(UserError, match="several worksheets: 'Old', 'New'"):
        read(path)
    with pytest.raises(UserError, match=r"no worksheet '2024'.*Old, New"):
        read(path, worksheet=2024)
    assert read(path, worksheet="New").outcomes == EXPECTED

    def hide(book):
        book["Old"].sheet_state = "hidden"

    assert read(save_workbook(tmp_path, hide, New=ROWS, Old=ROWS[:4])).outcomes == EXPECTED


def test_merged_cells_speak_for_both_eyes(tmp_path):
    def merge(book):
        book["Eyes"].merge_cells("B4:B5")
        book["Eyes"].merge_cells("D4:D5")

    outcomes = read(save_workbook(tmp_path, merge, Eyes=ROWS)).outcomes
    assert outcomes["007", "L"] == outcomes["007", "R"] == EXPECTED["007", "R"]


def test_dates_from_1904(tmp_path):
    path = save_workbook(tmp_path, lambda b: setattr(b, "epoch", CALENDAR_MAC_1904), Eyes=ROWS[:4])
    assert read(path).outcomes["007", "R"].date == date(2020, 3, 4)


def test_a_formula_counts_by_its_result_and_never_as_empty(tmp_path):
    rows = [HEADER.split(","), ["007", "L", "=Z1", date(2021, 5, 6)]]
    uncalculated = b'<c r="C2"><f>Z1</f><v /></c>'
    with pytest.raises(UserError, match="row 2: conversion_date is '=Z1'"):
        read(save_workbook(tmp_path, Eyes=rows))
    for result, eye in ((b' t="str"><f>Z1</f><v></v>', "L"), (b"><f>Z1</f><v>43894</v>", "R")):
        cell = b'<c r="C2"' + result + b"</c>"
        path = rewrite(save_workbook(tmp_path, Eyes=rows), uncalculated, cell)
        assert read(path).outcomes == {("007", "L"): EXPECTED["007", eye]}


def test_an_id_like_a_formula_stays_text(tmp_path):
    row = ["=1+1", "L", "", "2021-05-06"]
    workbook = save_workbook(tmp_path, Eyes=[HEADER.split(","), row])
    for path in (workbook, save_text(tmp_path, f"{HEADER}\n{','.join(row)}")):
        assert list(read(path, {"=1+1": {date(2021, 5, 6)}}).outcomes) == [("=1+1", "L")]


def test_wrong_dimensions_hide_no_row(tmp_path):
    path = rewrite(save_workbook(tmp_path, Eyes=ROWS), b'ref="A1:E6"', b'ref="A1:A1"')
    assert read(path).outcomes == EXPECTED


def test_files_that_are_no_workbook(tmp_path):
    with pytest.raises(UserError, match="not an Excel workbook"):
        read(save_text(tmp_path, CLEAN, name="outcomes.xlsx"))
    with pytest.raises(UserError, match="is damaged"):
        read(rewrite(save_workbook(tmp_path, Eyes=ROWS), b"</sheetData>", b""))
    with pytest.raises(UserError, match=r"Save it as \.xlsx or \.csv"):
        read(save_text(tmp_path, CLEAN, name="outcomes.ods"))


def test_limits(tmp_path):
    far_right = [{"XFD": 1}] * 400
    with pytest.raises(UserError, match="limit of 5,000,000 cells"):
        read(save_workbook(tmp_path, Eyes=far_right))
    crowded = b"<row>" + b"<c/>" * 3_000_000 + b"</row></sheetData>"
    with pytest.raises(UserError, match="limit of 3,000,000 XML tags"):
        read(rewrite(save_workbook(tmp_path, Eyes=ROWS), b"</sheetData>", crowded))
    path = save_workbook(tmp_path, Eyes=ROWS)
    with ZipFile(path, "a", ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("xl/padding.xml", bytes(101 * 2**20))
    with pytest.raises(UserError, match="limit of 100 MB when unpacked"):
        read(path)

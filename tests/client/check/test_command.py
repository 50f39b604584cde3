import datetime
import json
import os
import subprocess
import sys
from html.parser import HTMLParser

import pytest

from ocufed.errors import UserError
from ocufed_client.check import page
from ocufed_client.check.command import check_site
from ocufed_client.cohort import load_cohort
from ocufed_client.site import open_site
from tests.client.small_site import HEADER, add_scans

COUNTS = ("patients", "eyes", "scans", "labelled_eyes", "converters")
MARKUP = "<b>=1+1</b>"


class Page(HTMLParser):
    def __init__(self, folder):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed((folder / "state" / "check.html").read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def folder(tmp_path):
    add_scans(tmp_path, "A", "R", 2019, 2020, 2021)
    add_scans(tmp_path, "A", "L", 2019, 2020)
    add_scans(tmp_path, "B", "L", 2019)
    add_scans(tmp_path, MARKUP, "R", 2019)
    (tmp_path / "scans" / "Größe\x1b[2J.txt").write_text("notes")
    rows = "A,R,2020-03-15,\nA,L,,2019-03-15\nB,L,2012-01-01,\nC,R,,2020-01-01\n"
    (tmp_path / "outcomes.csv").write_text(HEADER + rows)
    return tmp_path


def checked(folder, capsys):
    check_site(open_site(folder), as_json=True)
    return json.loads(capsys.readouterr().out)


def test_json_accounts_for_every_file_row_and_eye(folder, capsys):
    found = checked(folder, capsys)
    assert [found[key] for key in COUNTS] == [2, 3, 5, 2, 1]
    reasons = {one["path"]: one["reason"] for one in found["skipped"]}
    assert found["scans"] + len(reasons) == len(list(folder.glob("scans/*")))
    assert "after the eye's last_visit_date" in reasons[str(folder / "scans/04.dcm")]
    assert "before its first scan" in reasons[str(folder / "scans/05.dcm")]
    assert [(row["row"], row["patient_id"]) for row in found["rows_without_scans"]] == [(5, "C")]
    assert found["eyes_without_rows"] == [{"patient_id": MARKUP, "eye": "R"}]
    assert [warning["text"][:19] for warning in found["warnings"]] == ["outcomes.csv, row 4"]


def test_outcomes_that_only_score_leave_every_scan_in_use(folder, capsys):
    (folder / "site.yaml").write_text("outcomes_use: evaluate")
    found = checked(folder, capsys)
    assert [found[key] for key in COUNTS] == [3, 4, 7, 2, 1]


def test_the_command_needs_no_torch_and_no_unicode_terminal(folder):
    command = [sys.executable, "-X", "importtime", "-c"]
    command += ["from ocufed_client.cli import main; main()", "check", "--site", folder]
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    assert "2 patients, 3 eyes, 5 scans; 2 labelled eyes, 1 converter\n" in done.stdout
    assert r"scans/Gr\xf6\xdfe\x1b[2J.txt" in done.stdout
    assert "torch" not in [line.split()[-1] for line in done.stderr.splitlines() if line]


def test_the_page_is_private_bounded_and_keeps_ids_as_text(folder, capsys, monkeypatch):
    monkeypatch.setattr(page, "SCANS_IN_USE", 4)
    checked(folder, capsys)
    written = Page(folder)
    assert MARKUP in written.text and "b" not in written.tags
    assert written.tags.count("img") == 8 and "Showing 4 of 5 used scans" in written.text
    assert (folder / "state" / "check.html").stat().st_mode & 0o077 == 0


def test_a_withdrawn_patient_leaves_the_page_at_any_run(folder, capsys):
    checked(folder, capsys)
    site = open_site(folder)
    load_cohort(site).store.close()
    assert site.page.exists()
    (folder / "scans" / "06.dcm").unlink()
    load_cohort(site).store.close()
    assert not site.page.exists()


def test_without_a_usable_scan_it_reports_and_then_fails(tmp_path, capsys):
    (tmp_path / "scans").mkdir()
    (tmp_path / "scans" / "report.pdf").write_text("%PDF")
    (tmp_path / "outcomes.csv").write_text(HEADER + "A,R,2020-03-15,\n")
    with pytest.raises(UserError, match=r"No usable scan in .*1 skipped"):
        checked(tmp_path, capsys)
    found = json.loads(capsys.readouterr().out)
    assert (found["scans"], len(found["skipped"])) == (0, 1)


def test_columns_that_are_not_used_are_listed(folder, capsys):
    (folder / "outcomes.csv").write_text(HEADER.strip() + ",Wet AMD\nA,R,2020-03-15,,2021-01-01\n")
    (folder / "cohort.csv").write_text("patient_id,eye,note\nA,R,\n")
    (folder / "scans.csv").write_text("path,patient_id,eye,date,by\nscans/00.dcm,A,R,2019-03-15,\n")
    found = checked(folder, capsys)
    assert [one["column"] for one in found["unused_columns"]] == ["Wet AMD", "note", "by"]
    assert "outcomes.csv: 'Wet AMD'" in Page(folder).text and not found["warnings"]


def test_swapped_eyes_are_told_by_check_and_at_the_start_of_a_study(folder, capsys):
    add_scans(folder, "C", "R", 2019)
    (folder / "outcomes.csv").write_text(
        HEADER + "A,R,,2020-03-15\nA,L,,2021-03-15\nB,R,,2019-03-15\nC,L,,2019-03-15\n"
    )
    (warning,) = checked(folder, capsys)["warnings"]
    assert "left and right are swapped" in warning["text"]
    load_cohort(open_site(folder)).store.close()
    assert "left and right are swapped" in " ".join(capsys.readouterr().err.split())


def test_the_page_is_dated_says_that_few_patients_are_unused_and_goes_when_a_check_fails(
    folder, capsys
):
    (folder / "patients.csv").write_text("patient_id,age\nA,740\n")
    assert "the age is '740'" in checked(folder, capsys)["warnings"][-1]["text"]
    text = Page(folder).text
    assert f"Checked on {datetime.date.today()}" in text and "No study will use these" in text
    (folder / "outcomes.csv").write_text(HEADER + "A,R,soon,\n")
    with pytest.raises(UserError, match="soon"):
        checked(folder, capsys)
    assert not (folder / "state/check.html").exists()

"""Classes from images.csv give the same collection as classes from folders."""

import pytest

from ocufed.errors import UserError
from ocufed_client.opt_outs import opt_out_statuses
from ocufed_client.reading import reasons
from ocufed_client.screening.collection import UNLISTED, load_collection
from ocufed_client.screening.labels import NO_CLASS, read_labels
from ocufed_client.site import ColumnNames, open_site
from ocufed_sim.screening.images import write_images


def held(site):
    images = load_collection(open_site(site)).images
    return sorted((each.label, each.patient_id, each.fingerprint) for each in images)


def test_a_sheet_gives_what_folders_give(tmp_path):
    write_images(tmp_path / "filed", {"oct/dme": 7, "fundus/dr": 4})
    (site := tmp_path / "listed").mkdir()
    rows = [
        f"{folder};{folder.name};{folder.parent.name.upper()}"
        for folder in tmp_path.glob("filed/images/*/*/*")
    ]
    text = "\r\n".join(["Export", "File;Patient ID;Diagnosis", *rows, "", "Checked by AB"])
    (site / "images.csv").write_text(text, encoding="utf-8-sig")
    assert held(site) == held(tmp_path / "filed") and len(held(site)) == 22
    assert [*open_site(site).tasks()] == ["screening"]

    (site / "opt_out.csv").write_text("patient_id\nFILED-oct-dme-0000\n")
    assert len(held(site)) == 20 and opt_out_statuses(open_site(site))[0].standing == "removed"


def test_a_row_overrules_the_folders_and_every_file_is_accounted_for(tmp_path):
    write_images(tmp_path, {"oct/normal": 10})
    first, *others = sorted(tmp_path.glob("images/oct/normal/*"))
    (tmp_path / "images/notes.txt").touch()
    rows = [
        f"{each.relative_to(tmp_path)}/0.png,{each.name.upper()},oct/erm" for each in others[:3]
    ]
    rows += [f"{first}/0.png,{first.name},", "gone.png,7,oct/erm"]
    (tmp_path / "images.csv").write_text("\n".join(["path,patient_id,class", *rows]))
    found = load_collection(open_site(tmp_path))
    assert {name: size.images for name, size in found.classes.items()} == {
        "oct/erm": 3,
        "oct/normal": 16,
    }
    assert len({each.patient_id for each in found.images}) == 10
    assert {each.reason for each in found.skipped} == {NO_CLASS, UNLISTED, reasons.MISSING}


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("a,1,dme,\na,1,cnv,", "row 3: row 2 lists this file with other values"),
        ("a,,dme,", "row 2: it has no patient_id"),
        ("a,007,dme,\nb,7,dme,", "'7' and '007' may be one patient"),
        ("a,1,dme,mri", "the modality is 'mri'"),
        ("a,1,oct/dme,fundus", "but the modality is 'fundus'"),
        ("a,1,dme/cnv,", "the class is 'dme/cnv'"),
        ("a,1,#N/A,", "a spreadsheet's error"),
        ("c,1,dme,", "lists no image that exists"),
    ],
)
def test_a_slip_is_named(tmp_path, rows, message):
    for name in "ab":
        (tmp_path / name).touch()
    (sheet := tmp_path / "images.csv").write_text(f"path,patient_id,class,modality\n{rows}\n")
    with pytest.raises(UserError, match=message):
        read_labels(sheet, ColumnNames())


def test_the_site_may_name_its_own_heading(tmp_path):
    (tmp_path / "a").touch()
    (sheet := tmp_path / "images.csv").write_text("path,patient_id,Befund\na,1,dme\n")
    labels = read_labels(sheet, ColumnNames(**{"class": "Befund"})).labels
    assert labels[tmp_path / "a"].disease == "dme"

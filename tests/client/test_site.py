from pathlib import Path
from types import SimpleNamespace

import pytest

from ocufed.errors import UserError
from ocufed_client.site import ProtocolFilter, SiteSettings, open_site


def site_with(folder, *names, settings=None):
    for name in names:
        (folder / name).touch()
    if settings:
        (folder / "site.yaml").write_text(settings)
    return open_site(folder)


def test_a_bare_folder_is_a_site(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "state").mkdir(mode=0o755)
    site = open_site(Path())
    assert (site.name, site.settings) == (tmp_path.name, SiteSettings())
    assert site.state.stat().st_mode & 0o777 == 0o700
    assert site.outcomes_file() is None and site.cohort_file() is None


def test_state_elsewhere_leaves_the_folder_alone(tmp_path):
    (tmp_path / "vienna").mkdir()
    site = open_site(tmp_path / "vienna", tmp_path / "out" / "state")
    assert site.state.stat().st_mode & 0o777 == 0o700
    assert list(site.folder.iterdir()) == []


def test_paths_are_relative_to_the_folder(tmp_path):
    (tmp_path / "a").mkdir()
    settings = f"scans: [a, '{tmp_path}']\noutcomes: GA.xlsx"
    site = site_with(tmp_path, "GA.xlsx", "Cohort.CSV", "~$outcomes.xlsx", settings=settings)
    assert site.scan_folders() == [tmp_path / "a", tmp_path]
    assert site.outcomes_file() == tmp_path / "GA.xlsx"
    assert site.cohort_file() == tmp_path / "Cohort.CSV"


@pytest.mark.parametrize(
    ("names", "settings", "message"),
    [
        ([], "privacy: {delta: 1e-5}", "privacy.epsilon: Field required"),
        ([], "policy: {min_patients: 2}", "greater than or equal to 10"),
        ([], "privacy:", "or remove the key"),
        ([], "outcome_use: evaluate", "Did you mean 'outcomes_use'"),
        ([], "outcomes_use: test", "outcomes_use: Input should be 'train' or 'evaluate'"),
        ([], "columns: {form: ab}", "Did you mean 'from'"),
        ([], "outcomes: gone.csv", "gone.csv does not exist"),
        ([], None, "scans does not exist"),
        (["state"], None, "state can't be made private"),
        (["site.yaml.txt"], None, "site.yaml.txt would not be read"),
        (["outcomes.xls"], None, "outcomes.xls would not be read"),
        (["Outcome (1).csv"], None, "Save it as outcomes.csv or outcomes.xlsx"),
        (["outcomes.csv", "outcomes.xlsx"], None, "has both outcomes.csv and outcomes.xlsx"),
    ],
)
def test_mistakes_are_named(tmp_path, names, settings, message):
    with pytest.raises(UserError, match=message):
        site = site_with(tmp_path, *names, settings=settings)
        site.outcomes_file()
        site.scan_folders()


def test_choices_may_be_typed_in_any_case(tmp_path):
    site = site_with(tmp_path, settings="outcomes_use:\xa0Evaluate\ndate_order: Day first")
    assert (site.settings.outcomes_use, site.settings.date_order) == ("evaluate", "day-first")


PROTOCOLS = ["Macular Cube", "Optic Disc_Cube", "3D Wide: macula, disc", "Discovery", "ONH", ""]


@pytest.mark.parametrize(
    ("settings", "kept"),
    [
        ({}, [0, 2, 3, 5]),
        ({"include": "macula"}, [0, 2]),
        ({"include": ["CUBE", "3D"], "exclude": "wide"}, [0, 1]),
        ({"exclude": ["discovery"]}, [0, 2, 5]),
    ],
)
def test_protocol_filter(settings, kept):
    objection = ProtocolFilter(**settings).objection
    assert [index for index, name in enumerate(PROTOCOLS) if not objection(name)] == kept


def test_windows_has_no_modes_to_set(tmp_path, monkeypatch):
    (tmp_path / "state").mkdir()
    (tmp_path / "state").chmod(0o755)
    monkeypatch.setattr("ocufed.files.sys", SimpleNamespace(platform="win32"))
    assert open_site(tmp_path).state.stat().st_mode & 0o777 == 0o755

import json

import pytest

from ocufed.errors import UserError
from ocufed.settings import PRESETS, load_settings
from ocufed_server.provenance import RECORD_FILE, Recorder, with_earlier_defaults


def screening_config(folder, section):
    (folder / "study.yaml").write_text(f"preset: quick\nscreening: {section}\n")
    return load_settings(config=folder / "study.yaml").screening


def test_classes_may_be_typed_loosely(tmp_path):
    typed = screening_config(
        tmp_path, r"{increments: [[OCT/Normal, oct\dme], fundus / DR/], accept: oct/dme}"
    )
    assert typed.increments == (("oct/normal", "oct/dme"), ("fundus/dr",))
    assert typed.accept == ("oct/dme",)
    assert typed.rounds == load_settings("quick").screening.rounds


@pytest.mark.parametrize(
    ("typed", "frozen"),
    [
        ("", PRESETS["quick"]["screening"]["frozen_encoder"]),
        ("encoder: resnet18", None),
        ("encoder_weights: local.pth", None),
        ("screening: {frozen_groups: 3}", None),
        ("screening: {frozen_encoder: None}", None),
        ("encoder: resnet18\nscreening: {frozen_encoder: resnet50}", "resnet50"),
    ],
)
def test_a_study_with_an_encoder_of_its_own_fine_tunes_it(tmp_path, typed, frozen):
    (tmp_path / "study.yaml").write_text(f"preset: quick\n{typed}\n")
    assert load_settings(config=tmp_path / "study.yaml").screening.frozen_encoder == frozen


def test_frozen_weights_are_found_beside_the_settings_and_shown_by_name(tmp_path):
    assert (
        screening_config(tmp_path, "{frozen_weights: a.pth}").frozen_weights == tmp_path / "a.pth"
    )
    shown = load_settings(config=tmp_path / "study.yaml").shown()
    assert shown["screening"]["frozen_weights"] == "a.pth"


def test_a_study_that_began_before_frozen_encoders_goes_on_fine_tuning(tmp_path):
    settings, (old, new) = load_settings("quick"), (tmp_path / "old", tmp_path / "new")
    for folder in old, new:
        folder.mkdir()
        Recorder(None, settings, folder)
    record = json.loads((old / RECORD_FILE).read_text())
    del record["runs"][0]["knew_frozen_encoders"]
    (old / RECORD_FILE).write_text(json.dumps(record))
    Recorder(None, settings, old)
    assert "frozen_encoder" not in with_earlier_defaults(settings, old).model_dump_json()
    assert with_earlier_defaults(settings, new) == settings


@pytest.mark.parametrize(
    ("typed", "groups", "rounds"),
    [
        ("", 8, 2),
        ("screening: {frozen_weights: a.pth}", 8, 2),
        ("encoder: resnet18", 0, 10),
        ("screening: {frozen_encoder: resnet50}", 0, 10),
        ("screening: {frozen_encoder: resnet50, tuned_groups: 1, rounds: 3}", 1, 3),
    ],
)
def test_standard_tunes_only_its_own_frozen_encoder_unasked(tmp_path, typed, groups, rounds):
    (tmp_path / "study.yaml").write_text(f"preset: standard\n{typed}\n")
    config = load_settings(config=tmp_path / "study.yaml").screening
    assert (config.tuned_groups, config.rounds) == (groups, rounds)


@pytest.mark.parametrize("typed", [{}, {"rounds": 2}, {"steps": 7}])
def test_a_standard_study_that_began_untuned_keeps_its_settings(tmp_path, typed):
    now = load_settings("standard")
    earlier = {"tuned_groups": 0, "rounds": 10, "steps": 10, "learning_rate": 2e-4}
    began = now.changed(screening=now.screening.changed(**earlier | typed))
    Recorder(None, began, tmp_path)
    record = json.loads((tmp_path / RECORD_FILE).read_text())
    del record["runs"][0]["knew_tuned_groups"]
    (tmp_path / RECORD_FILE).write_text(json.dumps(record))
    resumed = now.changed(screening=now.screening.changed(**typed))
    assert with_earlier_defaults(resumed, tmp_path) == began


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ("{frozen_encoder: none, frozen_weights: a.pth}", "needs 'frozen_encoder'"),
        ("{increments: [[oct/normal, dme]]}", "'dme' is no class name. Write oct/NAME"),
        ("{increments: [[oct/a, oct/b], [OCT/A]]}", "oct/a is in two increments"),
        ("{increments: [[oct/a, oct/a]]}", "oct/a is named twice"),
        ("{increments: [[oct/a, oct/b], []]}", "an increment is empty"),
        ("{increment: [[oct/a, oct/b]]}", "Did you mean 'increments'"),
    ],
)
def test_a_slip_is_named(tmp_path, section, message):
    with pytest.raises(UserError, match=message):
        screening_config(tmp_path, section)

import pytest

from ocufed.errors import UserError
from ocufed.settings import load_settings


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
    ("section", "message"),
    [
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

import contextlib

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from ocufed.errors import UserError
from ocufed.records import Record
from ocufed.yaml_files import checked, read_yaml

quick = settings(derandomize=True, deadline=None, database=None)
DOUBLING = "a0: &a0 [x, x]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(40))


class Section(Record):
    rate: float = 0.1
    rounds: int = 1
    masked: bool = True


class Example(Record):
    name: str = ""
    training: Section = Section()


def read(folder, text, encoding="utf-8"):
    (folder / "study.yaml").write_bytes(text.encode(encoding))
    return read_yaml(folder / "study.yaml")


def load(folder, text, encoding="utf-8"):
    return checked(Example, read(folder, text, encoding), "study.yaml")


def test_values_mean_what_was_typed(tmp_path):
    loaded = load(tmp_path, "name: no\ntraining: {rate: 1e-5, rounds: 010, masked: off}")
    assert loaded == Example(name="no", training=Section(rate=0.00001, rounds=10, masked=False))
    assert read(tmp_path, "a: 1e-5\nb: 1:30\nc: 2021-13-01") == {
        "a": 0.00001,
        "b": "1:30",
        "c": "2021-13-01",
    }


@pytest.mark.parametrize("text", ["", "# nothing\n", "---\n", "training:\n  # rate: 1\n---\n"])
def test_what_is_empty_keeps_its_defaults(tmp_path, text):
    assert load(tmp_path, text) == Example()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_encodings(tmp_path, encoding):
    assert load(tmp_path, "name: Zürich\r\n# größer\r\n", encoding).name == "Zürich"


def test_merged_keys_may_be_overridden(tmp_path):
    assert read(tmp_path, "a: &a {x: 1, y: 2}\nb: {<<: *a, y: 3}")["b"] == {"x": 1, "y": 3}


MISTAKES = {
    "line 3: 'rate' is already set on line 2": "training:\n  rate: 1\n  rate: 2",
    "line 2.*Use spaces, not tabs": "training:\n\trate: 1",
    "single quotes": 'name: "C:\\data"',
    "line 1.*Check the indentation": "name: a: b",
    "'key: value', with the space": "name:x",
    "has a line '---'": "name: a\n---\nname: b",
    "starts with '!'": "name: !!python/name:os.getcwd",
    "limit of 20 levels": "name: " + "[" * 5000,
    "line 12: over the limit of 10,000 values": DOUBLING,
    "line 1: over the limit of 10,000 values": "a: &a [*a]",
    "limit of 1 MB": "#" * 2**21,
    "training: unknown key 'Rte'. Did you mean 'rate'?": "training: {Rte: 1}",
    "training.rate: Input should be a finite number": "training: {rate: 1e999}",
    "training.rounds: Input should be a valid integer": "training: {rounds: many}",
}


@pytest.mark.parametrize("message", MISTAKES)
def test_mistakes_are_named(tmp_path, message):
    with pytest.raises(UserError, match=message):
        load(tmp_path, MISTAKES[message])


@quick
@given(
    st.dictionaries(
        st.text("abc_", min_size=1),
        st.recursive(
            st.none()
            | st.booleans()
            | st.integers(-(2**63), 2**63)
            | st.floats(allow_nan=False, allow_infinity=False)
            | st.text("noé:#' /\\"),
            lambda inner: st.lists(inner, max_size=3),
            max_leaves=5,
        ),
    )
)
def test_what_pyyaml_writes_is_read_back(tmp_path_factory, values):
    text = yaml.safe_dump(values, allow_unicode=True)
    assert read(tmp_path_factory.getbasetemp(), text) == values


@quick
@given(st.lists(st.sampled_from([*"[]{}:,-?&*!|'\"\n \ta1\0", "<<", "name: ", "\\U", ": "])))
def test_noise_never_gives_a_traceback(tmp_path_factory, pieces):
    with contextlib.suppress(UserError):
        assert isinstance(load(tmp_path_factory.getbasetemp(), "".join(pieces)), Example)

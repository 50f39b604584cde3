"""Model files and messages that are damaged, or made to do harm."""

import json
import os
import resource
import signal
import struct
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from ocufed import wire
from ocufed.errors import UserError
from ocufed.forecast.calibration import UNFITTED, Calibration
from ocufed.forecast.metadata import ForecastMetadata
from ocufed.forecast.model import Model, Network, load_model
from ocufed.model.architecture import Architecture
from ocufed.model.file import MODEL, Header, Section, read_sections
from ocufed.scans import PREPARATION_VERSION
from ocufed.splits import Split
from ocufed.wire import ReplyHeader, ReplyStatus, RequestHeader

EXAMPLES = int(os.environ.get("OCUFED_FUZZ_EXAMPLES", "40"))
fuzz = settings(max_examples=EXAMPLES, suppress_health_check=list(HealthCheck))
numbers = st.sampled_from([0, -1, 1, 3, 33, 512, 4096, 2**31, 2**63, 2**64, 1e308, 0.5])
words = st.sampled_from(["", "uint8", "object", "resnet18", "test_vit", "test_convnext.x", "../a"])
values = st.recursive(
    st.none() | st.booleans() | numbers | words,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=2),
    max_leaves=4,
)


@pytest.fixture(autouse=True)
def capped():
    """A test may take 1 GB more memory than the process has, and five minutes of processor time."""
    sound()
    limits = resource.getrlimit(resource.RLIMIT_AS)
    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    handler = signal.signal(signal.SIGPROF, lambda *_: pytest.fail("it does not end"))
    resource.setrlimit(resource.RLIMIT_AS, (mapped + 2**30, limits[1]))
    signal.setitimer(signal.ITIMER_PROF, 300)
    yield
    signal.setitimer(signal.ITIMER_PROF, 0)
    signal.signal(signal.SIGPROF, handler)
    resource.setrlimit(resource.RLIMIT_AS, limits)


@cache
def sound():
    architecture = Architecture(
        encoder="test_convnext",
        frozen_groups=1,
        frozen_depthwise=False,
        rows=32,
        columns=32,
        features=64,
    )
    calibration = Calibration(curves=UNFITTED, deciles=range(9), thresholds={})
    metadata = ForecastMetadata(architecture=architecture, split=Split(), calibration=calibration)
    return Model(Network.blank(architecture), metadata).to_bytes()


def parts(folder):
    (folder / "sound").write_bytes(sound())
    header, arrays = MODEL.read(folder / "sound", Header)
    return header.model_dump(), arrays


def written(folder, header, arrays):
    """A file whose checksum is right, whatever it holds."""
    (folder / "model").write_bytes(MODEL.to_bytes(Header.model_construct(**header), arrays))
    return folder / "model"


def change_a_value(document, data):
    while True:
        keys = sorted(document) if isinstance(document, dict) else range(len(document))
        key = data.draw(st.sampled_from(keys))
        if not (document[key] and isinstance(document[key], dict | list)):
            document[key] = data.draw(values)
            return
        document = document[key]


def use(path):
    model = load_model(path)
    size = model.metadata.architecture.rows, model.metadata.architecture.columns
    with torch.no_grad():
        score = model.network.score(model.network.features(torch.rand(1, 3, *size)))
    return model.metadata.calibration.risk(score.numpy())


@fuzz
@given(st.integers(0, 400) | st.integers(0, 10**7), st.integers(1, 255), st.booleans())
def test_any_changed_or_missing_byte_is_noticed(tmp_path, place, change, is_cut):
    content = bytearray(sound())
    place %= len(content)
    content[place] ^= change
    (tmp_path / "model").write_bytes(content[:place] if is_cut else content)
    with pytest.raises(UserError, match="damaged"):
        read_sections(tmp_path / "model")


@fuzz
@given(st.data())
@pytest.mark.filterwarnings("ignore")
def test_a_model_with_any_header_works_or_is_refused(tmp_path, data):
    header, arrays = parts(tmp_path)
    change_a_value(header["forecast"], data)
    try:
        risk = use(written(tmp_path, header, arrays))
    except UserError:
        return
    assert 0 <= risk.item() <= 1


@pytest.mark.parametrize(
    ("section", "change"),
    [
        ("architecture", {"encoder": "test_convnext.x"}),
        ("architecture", {"encoder": "test_vit", "early_stage": True}),
        ("architecture", {"depth_profile": True}),
        ("calibration", {"deciles": [0] * 9}),
    ],
)
def test_a_header_that_cannot_work_is_refused(tmp_path, section, change):
    header, arrays = parts(tmp_path)
    header["forecast"][section] |= change
    with pytest.raises(UserError):
        load_model(written(tmp_path, header, arrays))


def test_weights_must_be_finite(tmp_path):
    header, arrays = parts(tmp_path)
    with pytest.raises(UserError, match="no proper numbers"):
        load_model(written(tmp_path, header, arrays | {"forecast.head.w": np.full(64, np.nan)}))


@pytest.mark.parametrize("kind", ["BF16", "F8_E4M3"])
def test_a_number_type_that_numpy_lacks_is_refused(tmp_path, kind):
    envelope = json.dumps({"format": "model", "format_version": 2, "content": {"preparation": 2}})
    array = {"dtype": kind, "shape": [2 if kind == "BF16" else 4], "data_offsets": [0, 4]}
    text = json.dumps({"__metadata__": {"ocufed": envelope}, "a": array}).encode()
    (tmp_path / "model").write_bytes(struct.pack("<Q", len(text)) + text + bytes(4))
    with pytest.raises(UserError, match="damaged"):
        read_sections(tmp_path / "model")


def test_a_new_file_cannot_do_without_its_checksum(tmp_path):
    envelope = json.dumps({"format": "model", "format_version": 3, "content": {"preparation": 2}})
    safetensors.numpy.save_file({}, tmp_path / "model", {"ocufed": envelope})
    with pytest.raises(UserError, match="damaged"):
        read_sections(tmp_path / "model")


def message(kind):
    header = RequestHeader(inquiry="1", kind="Train", request="{}", attachments={"a": "0" * 64})
    header = header if kind is RequestHeader else ReplyHeader(outcome=ReplyStatus.ANSWERED)
    return wire.pack(header, {"a": np.ones((2, 3)), "b": np.ones(5, np.uint8)})


@settings(fuzz, max_examples=4 * EXAMPLES)
@given(
    st.sampled_from([RequestHeader, ReplyHeader]), st.sampled_from(["json", "layout"]), st.data()
)
def test_a_changed_message_is_refused_or_gives_only_the_bytes_that_came(kind, part, data):
    content = message(kind)
    document = json.loads(content["header"][part])
    change_a_value(document, data)
    content["header"][part] = json.dumps(document)[: data.draw(st.none() | st.integers(0, 99))]
    try:
        _, arrays = wire.unpack(kind, content)
    except ValueError:
        return
    assert sum(array.nbytes for array in arrays.values()) == len(content["arrays"]["flat"].data)


@pytest.mark.parametrize("shape", [[2**63], [2**62, 4], [2**64], [1] * 99, [10**6, 10**6]])
@pytest.mark.parametrize("data", [b"", b"1"])
def test_a_layout_cannot_claim_more_than_came(shape, data):
    content = message(ReplyHeader)
    content["header"]["layout"] = json.dumps({"a": ["float64", shape]})
    content["arrays"]["flat"].data = data
    with pytest.raises(ValueError):
        wire.unpack(ReplyHeader, content)


def test_a_small_file_cannot_make_a_huge_network(tmp_path):
    header, arrays = parts(tmp_path)
    header["forecast"]["architecture"]["encoder"] = "convnext_xlarge"
    with pytest.raises(UserError, match="don't fit its encoder"):
        load_model(written(tmp_path, header, arrays))


@pytest.mark.parametrize(("change", "told"), [(1, "Upgrade it"), (-1, "older than any release")])
def test_another_preparation_is_named_as_newer_or_older(change, told):
    with pytest.raises(UserError, match=told):
        Section({}, {}, {}, PREPARATION_VERSION + change).require_current_preparation()

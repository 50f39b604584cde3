"""The secure sum, through the real message handlers and the real aggregator."""

from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import chisquare

from ocufed import wire
from ocufed.errors import UserError
from ocufed.forecast.requests import TakeCensus
from ocufed.messages import Array, Release, Reply, Request, Sums
from ocufed.products import factors, no_factors
from ocufed.secure_sum import (
    BLOCK,
    MAX_MAGNITUDE,
    MAX_SITES,
    Gauge,
    Reveal,
    Upload,
    apply_masks,
    decode,
    encode,
    peak,
    public_key,
)
from ocufed.splits import Split
from ocufed_client.app import MessageHandler, open_handler
from ocufed_client.privacy.outbox import Outbox
from ocufed_client.site import open_site
from ocufed_server import aggregator
from ocufed_server.status import StatusWriter
from tests.toy_study import FAULTS, Shift, ToyResponder, ToySums
from tests.unruly_grid import UnrulyGrid, ask, federation_on


class Fixed:
    def __init__(self, weights, patients=1):
        self.sums, self.asked = ToySums(weights, np.array(patients)), 0

    def answer(self, request, attachments):
        self.asked += 1
        return Reply(self.sums)


def total_on(grid, like):
    return federation_on(grid).ask(Shift(round=1), {"branch": like})


@pytest.fixture(autouse=True)
def prompt_retries(monkeypatch):
    monkeypatch.setattr(aggregator, "RETRY_SECONDS", 0)


@settings(max_examples=20)
@given(st.integers(0, 2**32), st.integers(2, 12), st.sampled_from([np.float32, np.float64]))
def test_the_total_is_the_plain_one_to_quantisation(seed, sites, kind):
    rng = np.random.default_rng(seed)
    values = (rng.normal(size=(sites, 50)) * 10 ** rng.uniform(-3, 3, (sites, 1))).astype(kind)
    values[:, 0] = np.abs(values).max(axis=1)  # every site's largest in one place
    responders = {name: Fixed(row, 7) for name, row in zip("abcdefghijkl", values, strict=False)}
    with TemporaryDirectory() as states:
        total = total_on(UnrulyGrid(Path(states), **responders), values[0])
    unit = values[:, 0].sum() / 32000 if kind is np.float32 else 2.0**-23
    assert np.abs(total.sums.weights - values.sum(axis=0, dtype=float)).max() <= sites * unit / 2
    assert (total.sums.weights.dtype, total.sums.patients) == (kind, 7 * sites)


def test_the_largest_values_of_the_most_sites_do_not_overflow():
    largest = np.array([1.0, -1.0]) * MAX_MAGNITUDE
    words = np.tile(encode(largest), (MAX_SITES, 1)).sum(axis=0)
    assert decode(words, largest).tolist() == (MAX_SITES * largest).tolist()


def is_uniform(words):
    return chisquare(np.bincount(words.view(np.uint8), minlength=256)).pvalue > 1e-7


@pytest.mark.parametrize("kind", [np.float32, np.float64])
def test_each_upload_is_noise_even_without_its_own_mask_and_no_mask_comes_twice(tmp_path, kind):
    zeros = np.zeros(70_000, kind)
    grid = UnrulyGrid(tmp_path, **{name: Fixed(zeros) for name in "abc"})
    assert not total_on(grid, zeros).sums.weights.any()
    total_on(grid, zeros)
    uploads = [arrays["weights"] for arrays in grid.arrays_of("Upload")]
    seeds = [arrays["seed"].tobytes() for arrays in grid.arrays_of("Reveal")]
    if kind is np.float32:  # the first reveal of each sum is that of its scale
        seeds = seeds[3:6] + seeds[9:]
    bare = [
        apply_masks(words.copy(), [(seed, np.subtract)], "Upload weights")
        for words, seed in zip(uploads, seeds, strict=True)
    ]
    assert len(set(seeds)) == 6 and not is_uniform(bare[0] + bare[1] + bare[2])
    assert all(is_uniform(words) for words in (*uploads, *bare, bare[0] + bare[1]))
    assert all(is_uniform(one - other) for one, other in combinations(bare, 2))
    assert grid.arrays_of("Shift") == [{}] * 6


def test_two_arrays_and_two_blocks_of_one_reply_have_other_masks():
    def mask(label):
        return apply_masks(np.zeros(2 * BLOCK, np.int16), [(bytes(32), np.add)], label)

    assert is_uniform(mask("a") - mask("b")) and is_uniform(np.subtract(*np.split(mask("a"), 2)))


def three_sites(states):
    values = zip("abc", (1, 2, 4), strict=True)
    responders = {name: Fixed(np.full(3, value, np.float32)) for name, value in values}
    return UnrulyGrid(states, **responders), responders


@pytest.mark.parametrize("stage", ["Shift", "Gauge", "Upload", "Reveal"])
def test_a_site_may_drop_out_at_any_stage(tmp_path, stage):
    grid, responders = three_sites(tmp_path)
    grid.leaves_at["c"] = stage
    total = total_on(grid, np.zeros(3, np.float32))
    assert total.sites == ("a", "b") and total.sums.weights == pytest.approx([3, 3, 3], abs=1e-3)
    assert responders["a"].asked == 1, "its work is not repeated"
    steps = [kind for site, kind, _ in grid.received if site == "a"]
    assert steps.count("Reveal") == 2, "one scale and one total are unmasked, and no more"


def test_a_site_that_misses_the_reveal_stays_in_the_only_total(tmp_path):
    grid = UnrulyGrid(tmp_path, **{name: Fixed(np.full(3, 2.0)) for name in "abcdefghi"})
    grid.leaves_at = dict.fromkeys("cde", "Reveal")
    total = total_on(grid, np.zeros(3))
    assert len(total.sites) == 9 and total.sums.weights.tolist() == [18, 18, 18]
    assert len(grid.arrays_of("Upload")) == 9 and len(grid.arrays_of("Reveal")) == 6


def test_the_scale_stays_masked_until_its_own_reveal(tmp_path):
    grid, _ = three_sites(tmp_path)
    total_on(grid, np.zeros(3, np.float32))
    words = sum(arrays["peaks"] for arrays in grid.arrays_of("Gauge"))
    assert abs(decode(words, np.zeros(1))) > 1000
    seeds = [(arrays["seed"].tobytes(), np.subtract) for arrays in grid.arrays_of("Reveal")[:3]]
    assert decode(apply_masks(words, seeds, "Gauge peaks"), np.zeros(1)) == 7


def test_a_revealed_reply_joins_no_sum_of_other_sites(tmp_path):
    outbox = Outbox(tmp_path)
    ring = outbox.fresh_key(outbox.put("1", {"w": np.ones(9)}, None)), public_key(bytes(32))
    outbox.answer("1", Upload(round=1, ring=ring, peaks={}))
    outbox.answer("1", Reveal(round=1, ring=ring))
    alone = (outbox.fresh_key(outbox.pending("1")),)
    with pytest.raises(ValueError, match="revealed reply"):
        outbox.answer("1", Upload(round=1, ring=alone, peaks={}))


def test_a_waiting_reply_does_not_leave_once_privacy_is_turned_on(tmp_path):
    def send(message):
        handler = open_handler(open_site(tmp_path), long_lived=False)
        handler._responder = Answering()
        header = wire.RequestHeader(
            inquiry="1", kind=message.kind(), request=message.model_dump_json(), attachments={}
        )
        return wire.unpack(wire.ReplyHeader, handler.reply_to(wire.pack(header, {})))

    class Answering:
        def answer(self, request, attachments):
            answered.append(request)
            return Reply(request.zeros(attachments))

    answered, request = [], TakeCensus(round=1, split=Split())
    upload = Upload(round=1, ring=(send(request)[0].key,), peaks={})
    (tmp_path / "site.yaml").write_text("privacy: {epsilon: 8}")
    assert send(upload) == (wire.ReplyHeader(outcome=wire.ReplyStatus.REFUSED), {})
    assert send(request)[0].key and len(answered) == 2


@dataclass(frozen=True)
class Pairs(Sums):
    pairs: Array


class CountPairs(Request[Pairs, Release]):
    def zeros(self, attachments):
        return Pairs(no_factors(3, 5000))


@pytest.mark.parametrize("sites", [1, 2, 9])
def test_the_coordinator_gets_the_products_of_the_totals_and_neither_total(tmp_path, sites):
    class Site:
        def __init__(self, left, right):
            self.answer = lambda *_: Reply(Pairs(factors(left, right)))

    left, right = np.random.default_rng(0).poisson(0.01, (2, sites, 3, 5000))
    names = "abcdefghi"[:sites]
    grid = UnrulyGrid(
        tmp_path, [CountPairs], **dict(zip(names, map(Site, left, right, strict=True), strict=True))
    )
    grid._names = {node: name for node, name in grid._names.items() if name in names}
    total = federation_on(grid).ask(CountPairs(round=1), {}).sums
    assert total.pairs.tolist() == (left.sum(axis=0) * right.sum(axis=0)).sum(axis=1).tolist()
    seeds = [(arrays["seed"].tobytes(), np.subtract) for arrays in grid.arrays_of("Reveal")]
    words = sum(arrays["pairs"] for arrays in grid.arrays_of("Upload"))
    assert is_uniform(apply_masks(words, seeds, "Upload pairs"))


def test_keys_serve_one_ring_and_one_scale(tmp_path):
    outbox = Outbox(tmp_path)
    own = outbox.fresh_key(outbox.put("1", {"w": np.ones(9, np.float32)}, None))
    ring = own, public_key(bytes(32))
    with pytest.raises(ValueError, match="before the upload"):
        outbox.answer("1", Reveal(round=1, ring=ring))
    upload = Upload(round=1, ring=ring, peaks={"w": 2})
    first = outbox.answer("1", upload)["w"]
    assert (Outbox(tmp_path).answer("1", upload)["w"] == first).all()
    for inquiry, step in [
        ("1", Upload(round=1, ring=(own,), peaks={"w": 2})),
        ("1", Upload(round=1, ring=ring, peaks={"w": 4})),
        ("1", Gauge(round=1, ring=(own,))),
        ("2", upload),
    ]:
        with pytest.raises(ValueError, match="secure sum"):
            outbox.answer(inquiry, step)


@pytest.mark.parametrize("fault", sorted(FAULTS))
def test_a_site_keeps_its_own_faulty_reply_out(tmp_path, fault):
    class Faulty(ToyResponder):
        def answer(self, request, attachments):
            return Reply(FAULTS[fault](super().answer(request, attachments).sums))

    total = ask(federation_on(UnrulyGrid(tmp_path, c=Faulty(4))))
    assert (total.sites, total.sums.weights.tolist()) == (("a", "b"), [3, 3, 3])


def test_an_upload_of_a_wrong_shape_is_left_out_and_wrong_masks_never_give_a_total(tmp_path):
    def spoil(change):
        grid = UnrulyGrid(tmp_path, c=ToyResponder(4))
        grid.tamper = lambda *at: (
            at[2] | {"weights": change(at[2]["weights"])} if at[:2] == ("c", "Upload") else at[2]
        )
        return ask(federation_on(grid))

    assert spoil(lambda words: words[:1]).sums.weights.tolist() == [3, 3, 3]
    with pytest.raises(UserError, match="impossible total"):
        spoil(lambda words: words + 2**62)


def test_a_site_joins_no_sum_that_is_smaller_than_its_policy_allows(tmp_path, monkeypatch):
    grid, writer = UnrulyGrid(tmp_path, c=ToyResponder(4)), StatusWriter()
    strict, reply_to = (
        MessageHandler(ToyResponder(4), [Shift], tmp_path / "c", min_sites=4),
        MessageHandler.reply_to,
    )
    monkeypatch.setattr(
        MessageHandler,
        "reply_to",
        lambda handler, m: reply_to(strict if handler._state.name == "c" else handler, m),
    )
    assert ask(federation_on(grid, writer)).sites == ("a", "b")
    assert writer.status.sites["c"].problem == wire.ReplyStatus.TOO_FEW_SITES
    assert not any(arrays for site, _, arrays in grid.received if site == "c")


@pytest.mark.parametrize(
    ("values", "dtype", "expected"),
    [([], "float32", 0), ([2, 3], "uint64", 3), ([-128, 5], "int8", 128), ([1, -4], "float32", 4)],
)
def test_the_peak_is_the_largest_magnitude_in_any_type(values, dtype, expected):
    assert peak(np.array(values, dtype)) == expected

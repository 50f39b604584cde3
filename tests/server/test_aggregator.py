"""The aggregator's rules, on a grid whose sites can be made to stall, leave and return."""

import pytest

from ocufed.errors import UserError
from ocufed.messages import Reply
from ocufed.settings import FederationSettings
from ocufed_client.app import AttachmentCache
from ocufed_server import aggregator
from ocufed_server.status import StatusWriter
from tests.toy_study import FAULTS, ToyResponder
from tests.unruly_grid import UnrulyGrid, ask, federation_on


class Faulty(ToyResponder):
    def __init__(self, number, times):
        super().__init__(number)
        self.times, self.asked = times, 0

    def answer(self, request, attachments):
        self.asked += 1
        reply = super().answer(request, attachments)
        return Reply(FAULTS["nan"](reply.sums)) if self.asked <= self.times else reply


@pytest.fixture(autouse=True)
def prompt_retries(monkeypatch):
    monkeypatch.setattr(aggregator, "RETRY_SECONDS", 0)


def test_an_attachment_travels_once_and_again_to_a_site_that_rejoined(tmp_path):
    grid = UnrulyGrid(tmp_path)
    federation = federation_on(grid)
    for branch in (0, 0, 1, 2):
        ask(federation, branch)
    grid.joined_at["b"] = "later"
    assert ask(federation, 2).sums.weights.tolist() == [7, 7, 7]
    assert grid.sent_to("a") == [[3, 100], [], [3], [3], []]
    assert grid.sent_to("b") == [[3, 100], [], [3], [3], [3, 100]]


def test_a_site_that_lost_its_attachments_unnoticed_gets_them_again(tmp_path, monkeypatch):
    grid = UnrulyGrid(tmp_path)
    federation = federation_on(grid, attempts=1)
    ask(federation)
    resolve = AttachmentCache.resolve
    monkeypatch.setattr(
        AttachmentCache, "resolve", lambda _, *given: resolve(AttachmentCache(), *given)
    )
    assert ask(federation).sites == ("a", "b")
    assert grid.sent_to("a") == [[3, 100], [], [3, 100]]


def test_a_stalled_site_costs_one_deadline_and_its_stale_reply_is_never_added(tmp_path):
    grid, writer = UnrulyGrid(tmp_path, c=ToyResponder(4)), StatusWriter()
    federation = federation_on(grid, writer, deadline_seconds=0.05)
    grid.stalled.add("c")
    assert [ask(federation, branch).sites for branch in (100, 200)] == [("a", "b")] * 2
    assert len(grid.sent_to("c")) == 1
    assert writer.status.sites["c"].problem == "did not answer in time"

    grid.stalled.clear()
    federation._settings = FederationSettings()  # so that a busy machine makes no site late
    assert ask(federation).sums.weights.tolist() == [7, 7, 7]
    assert writer.status.sites["c"].problem is None


def test_a_site_that_restarts_whenever_it_is_asked_does_not_hold_the_round_up(tmp_path):
    class Restarting(UnrulyGrid):
        def get_nodes(self):
            self.joined_at["c"] = str(len(self.sent_to("c")))
            return super().get_nodes()

    grid = Restarting(tmp_path, c=ToyResponder(4))
    grid.stalled.add("c")
    assert ask(federation_on(grid)).sites == ("a", "b")
    assert len(grid.sent_to("c")) == 3


def test_a_new_study_may_be_told_to_start_without_a_site(tmp_path):
    grid, writer = UnrulyGrid(tmp_path, c=ToyResponder(4)), StatusWriter()
    grid.offline.add("c")
    federation = federation_on(grid, writer, start_seconds=0)
    assert ask(federation).sites == ("a", "b")
    federation.round_finished(1)
    last_rounds = {name: site.last_round for name, site in writer.status.sites.items()}
    assert last_rounds == {"a": 1, "b": 1, "c": None}

    assert ask(federation_on(grid, writer, resume_seconds=0)).sites == ("a", "b")


def test_a_failing_site_is_asked_again_only_when_the_quorum_needs_it(tmp_path):
    spare, needed = Faulty(4, times=1), Faulty(4, times=2)
    assert ask(federation_on(UnrulyGrid(tmp_path, c=spare), quorum=1)).sites == ("a", "b")
    assert ask(federation_on(UnrulyGrid(tmp_path, c=needed), quorum=3)).sums.weights.tolist() == [
        7,
        7,
        7,
    ]
    assert (spare.asked, needed.asked) == (1, 3)


def test_the_study_stops_when_too_many_sites_keep_failing(tmp_path):
    hopeless = Faulty(2, times=99)
    with pytest.raises(UserError, match=r"b found NaN.* fewer sites than the 2 needed"):
        ask(federation_on(UnrulyGrid(tmp_path, b=hopeless)))
    assert hopeless.asked == 3


@pytest.mark.parametrize(("enrolled", "quorum"), [(1, 1), (2, 2), (3, 2), (4, 3), (100, 51)])
def test_the_default_quorum_is_a_majority(enrolled, quorum):
    assert FederationSettings().quorum_of(enrolled) == quorum

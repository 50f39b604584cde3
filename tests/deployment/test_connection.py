"""The contract between the site's node and a real SuperLink, over TLS on loopback."""

import json
import shutil
import socket
import ssl
import subprocess
from contextlib import closing
from dataclasses import replace
from datetime import datetime, timedelta

import httpx
import numpy as np
import pytest
from cryptography.hazmat.primitives.asymmetric import ec
from flwr.app import Message
from flwr.superlink.main import create_app

from ocufed import fleet, versions, wire
from ocufed.errors import UserError
from ocufed.settings import FederationSettings
from ocufed_client.connection import flower as client_flower
from ocufed_client.connection.errors import Refused, Unauthorized
from ocufed_client.connection.flower import SiteNode
from ocufed_client.connection.serving import check_connection, open_fleet_client
from ocufed_client.site import open_site
from ocufed_server.app import Assignment, run_server_app
from ocufed_server.hosting import flower as server_flower
from ocufed_server.hosting.certificates import Credential, new_server_credential
from ocufed_server.hosting.study_folder import add_site, init_study, renew
from ocufed_server.hosting.superlink import CHUNK_PATHS, FLEET_PATHS, superlink
from ocufed_server.status import StatusWriter
from ocufed_sim.synthetic.site import SitePlan, write_site
from tests.deployment.processes import BIN, free_port, wait_until
from tests.deployment.proxy import COORDINATOR_NAME, Proxy

ANSWER = wire.ReplyHeader(outcome=wire.ReplyStatus.ANSWERED)


@pytest.fixture
def study(tmp_path):
    hosts = ["127.0.0.1", COORDINATOR_NAME]
    study = init_study(tmp_path / "study", hosts, free_port(), "127.0.0.1", "quick")
    for name in ("vienna", "basel"):
        add_site(study, name, tmp_path / name / "kit")
    return study


@pytest.fixture
def grid(study):
    with superlink(study, silence_seconds=600) as grid:
        nothing = Assignment(print, study.roster(), FederationSettings(start_seconds=0))
        run_server_app(grid, nothing)  # gives this process Flower's task identity
        yield grid


@pytest.fixture
def vienna(study, tmp_path):
    return tmp_path / "vienna"


@pytest.fixture
def join(grid, tmp_path):
    clients = []

    def join(name):
        clients.append(open_fleet_client(open_site(tmp_path / name)))
        return SiteNode(clients[-1])

    yield join
    for client in clients:
        client.close()


def check(folder):
    return check_connection(open_site(folder))


def edit_kit(folder, old, new):
    path = folder / "kit" / "kit.yaml"
    path.write_text(path.read_text().replace(str(old), str(new)))


def post(grid, node, values):
    message = Message(wire.pack(ANSWER, {"values": values}), node.id, wire.MESSAGE_TYPE)
    return grid.push_messages([message])


def test_large_messages_travel_both_ways_and_leave_nothing_in_the_superlink(grid, join):
    node, values = join("vienna"), np.arange(1_500_000.0)
    post(grid, node, values + 1)
    withdrawn = node.receive()
    ids = post(grid, node, values)
    node.send(Message(withdrawn.content, reply_to=withdrawn))
    assert list(grid.pull_messages(ids)) == []

    node.receive()  # and lose it
    message = node.receive()
    node.send(Message(message.content, reply_to=message))
    (reply,) = grid.pull_messages(ids)
    np.testing.assert_array_equal(wire.unpack(wire.ReplyHeader, reply.content)[1]["values"], values)
    state = grid._state
    assert not (len(state.object_store) or state.message_store or state._recipients)
    assert not state._object_push_sessions


def test_a_chunk_needs_its_site_and_the_id_of_its_message(grid, join):
    vienna, basel = join("vienna"), join("basel")
    (message_id,) = post(grid, vienna, np.ones(1))

    def pull(node, message_id, number=0):
        place = {fleet.MESSAGE_HEADER: message_id, fleet.CHUNK_HEADER: str(number)}
        return node._client.post(fleet.PULL_CHUNK, b"", chunk=place)

    assert pull(vienna, message_id).content == np.ones(1).tobytes()
    assert pull(basel, message_id).content == pull(vienna, "0" * 64).content == b""
    assert {pull(vienna, message_id, number).status_code for number in (1, "x")} == {400}


def test_a_reply_waits_for_each_of_its_chunks_in_full(grid, join, monkeypatch):
    node = join("vienna")
    ids = post(grid, node, np.ones(1))
    message = node.receive()
    monkeypatch.setattr(fleet, "take_apart", lambda m, apart=fleet.take_apart: (apart(m)[0], []))
    node.send(Message(message.content, reply_to=message))
    place = {fleet.MESSAGE_HEADER: ids[0], fleet.CHUNK_HEADER: "0"}
    for content, status, replies in (b"1", 400, 0), (bytes(8), 200, 1), (bytes(8), 200, 0):
        assert node._client.post(fleet.PUSH_CHUNK, content, chunk=place).status_code == status
        assert len(list(grid.pull_messages(ids))) == replies


def test_replies_queue_when_too_much_is_on_its_way_in(grid, join, monkeypatch, vienna):
    monkeypatch.setattr(server_flower, "MAX_INCOMING_BYTES", 1)
    node = join("basel")
    ids = post(grid, node, np.ones(1))
    message = node.receive()
    node.send(Message(message.content, reply_to=message))
    with closing(open_fleet_client(open_site(vienna))) as client:
        assert client.post("push-messages", b"").status_code == 429
        assert len(list(grid.pull_messages(ids))) == 1
        assert client.post("push-messages", b"").status_code != 429


def test_a_message_over_the_limit_is_refused_at_either_end(grid, join, monkeypatch):
    node = join("vienna")
    ids = post(grid, node, np.ones(1))
    message = node.receive()
    monkeypatch.setattr(fleet, "MAX_MESSAGE_BYTES", 1)
    with pytest.raises(Refused, match="sent more than"):
        node.receive()
    node.send(Message(message.content, reply_to=message))
    assert [reply.has_error() for reply in grid.pull_messages(ids)] == [True]


def test_only_the_calls_that_a_site_needs_are_reachable(study, grid, vienna):
    routes = set(create_app().openapi()["paths"]) | {"/docs", "/openapi.json"}
    assert routes > FLEET_PATHS
    assert any(route.startswith("/v1/control/") for route in routes)
    base = f"https://127.0.0.1:{study.network.port}"
    trust = ssl.create_default_context(cafile=vienna / "kit" / "ca.pem")
    trust.verify_flags |= ssl.VERIFY_X509_STRICT
    with (
        closing(open_fleet_client(open_site(vienna))) as site,
        httpx.Client(verify=trust) as stranger,
    ):
        assert {site.post(base + route, b"").status_code for route in routes - FLEET_PATHS} == {403}
        for method in ("GET", "POST"):
            answers = [stranger.request(method, base + route) for route in routes | CHUNK_PATHS]
            assert {answer.status_code for answer in answers} == {403}
        assert site.post(fleet.PUSH_CHUNK, bytes(fleet.MAX_CALL_BYTES + 1)).status_code == 413
    with pytest.raises(httpx.TransportError):
        httpx.post(base.replace("https", "http") + fleet.PATH)


def test_a_name_is_bound_to_its_key(study, grid, join, vienna):
    with closing(open_fleet_client(open_site(vienna))) as client:
        client.kit = replace(client.kit, key=ec.generate_private_key(ec.SECP384R1()))
        with pytest.raises(Unauthorized):  # vienna's public key, without its private one
            SiteNode(client)
    assert list(grid.get_nodes()) == []

    shutil.rmtree(vienna / "kit")
    shutil.copytree(vienna.parent / "basel" / "kit", vienna / "kit")
    with pytest.raises(UserError, match="is for basel"):
        join("vienna")
    edit_kit(vienna, "basel", "vienna")
    join("vienna")
    assert [study.roster().name_of(node) for node in grid.get_nodes()] == ["basel"]


def test_a_check_leaves_a_running_client_alone_and_a_second_client_does_not(grid, join, vienna):
    node = join("vienna")
    before = list(grid.get_nodes())
    post(grid, node, np.ones(1))
    assert "accepts this site's kit" in check(vienna)
    assert list(grid.get_nodes()) == before
    assert node.receive() is not None

    post(grid, join("vienna"), np.ones(1))
    with pytest.raises(Refused, match="Another client has joined"):
        node.receive()


@pytest.mark.parametrize("hours", [-2, 2])
def test_a_site_with_a_wrong_clock_is_let_in(grid, join, monkeypatch, hours):
    class WrongClock(datetime):
        @classmethod
        def now(cls, tz=None):
            return datetime.now(tz) + timedelta(hours=hours)

    monkeypatch.setattr(client_flower, "datetime", WrongClock)
    assert [join("vienna").id] == list(grid.get_node_ids())


def test_check_names_the_fix_for_a_wrong_address(study, grid, vienna):
    edit_kit(vienna, "127.0.0.1", "localhost")
    with pytest.raises(UserError, match="`server renew --host localhost`"):
        check(vienna)
    renew(study, ["localhost"])
    assert "accepts" in check(vienna)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        edit_kit(vienna, study.network.port, closed.getsockname()[1])
        with pytest.raises(UserError, match=r"Can't reach .* host and port in kit/kit.yaml"):
            check(vienna)


def test_check_names_the_fix_for_an_expired_certificate(study, grid, vienna):
    authority = Credential.load(study.authority_file)
    new_server_credential(authority, ["127.0.0.1"], -timedelta(hours=1)).save(study.server_file)
    with pytest.raises(UserError, match=r"has expired.* `server renew`"):
        check(vienna)
    renew(study)
    assert "accepts" in check(vienna)


def test_check_names_the_fix_for_a_kit_of_another_study(study, grid, tmp_path):
    other = init_study(tmp_path / "other", ["127.0.0.1"], study.network.port, "127.0.0.1", "quick")
    add_site(other, "graz", tmp_path / "graz" / "kit")
    with pytest.raises(UserError, match="is not this study's"):
        check(tmp_path / "graz")
    shutil.copy(tmp_path / "vienna/kit/ca.pem", tmp_path / "graz/kit")
    with pytest.raises(Refused, match="does not know the key of graz"):
        check(tmp_path / "graz")


def test_check_names_the_fix_for_a_removed_key(study, grid, vienna):
    study.roster().remove("vienna")

    def refusal():
        try:
            check(vienna)
        except Refused as refused:
            return str(refused)

    assert "Ask for a new kit" in wait_until(refusal)


@pytest.mark.parametrize(
    ("stated", "shown", "behind"),
    [
        ("9.0.0", "9.0.0 (protocol 1)", "the site"),
        ("0.1.0 (protocol 10)", "0.1.0 (protocol 10)", "the coordinator"),
        (f"0.0.9 (protocol {versions.PROTOCOL})", "0.0.9", "the site"),
        ("<b>", "of an unknown version", "the site"),
    ],
)
def test_both_sides_say_which_to_upgrade(study, vienna, monkeypatch, stated, shown, behind):
    theirs, writer = versions.VERSION, StatusWriter(study.path)
    monkeypatch.setattr(versions, "VERSION", stated)
    with superlink(study, 30, writer.refused), pytest.raises(Refused) as refusal:
        check(vienna)
    writer.problem("vienna", "is not connected")
    for told in (str(refusal.value), writer.status.sites["vienna"].problem):
        assert f"runs ocufed {shown}" in told
        assert f"the coordinator runs {theirs}. Upgrade {behind}" in told


def test_check_goes_through_a_proxy_and_names_its_faults(study, grid, vienna, monkeypatch):
    with Proxy(study.network.port, login="ward:Secret") as proxy:
        monkeypatch.setenv("HTTPS_PROXY", f"http://ward:Secret@{proxy.address}")
        with pytest.raises(UserError, match="ask IT to allow that host and port"):
            check(vienna)
        edit_kit(vienna, "127.0.0.1", COORDINATOR_NAME)
        assert "accepts" in check(vienna)
        for setting, told in [
            (proxy.address, "wants a user name"),
            (f"ftp://ward:Secret@{proxy.address}", "address is not valid"),
        ]:
            (vienna / "site.yaml").write_text(f"proxy: {setting}")
            with pytest.raises(UserError, match=told) as problem:
                check(vienna)
            assert "Secret" not in str(problem.value)


def test_a_kit_survives_windows_and_is_made_private_again(grid, vienna):
    for file in (vienna / "kit").iterdir():
        file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))
        file.chmod(0o666)
    assert "accepts" in check(vienna)
    assert (vienna / "kit/site.key").stat().st_mode & 0o777 == 0o600
    (vienna / "kit/site.key").write_text("cut short")
    with pytest.raises(UserError, match="damaged"):
        check(vienna)
    (vienna / "kit/ca.pem").unlink()
    with pytest.raises(UserError, match=r"ca\.pem is missing"):
        check(vienna)


def test_a_port_in_use_is_named(study, grid):
    with pytest.raises(UserError, match="Can't listen on port"), superlink(study, 30):
        pass


def test_the_check_command_prints_one_json_document_however_the_connection_fares(study, vienna):
    write_site(vienna, SitePlan("vienna", "Aster", 1, 0))

    def client_check():
        command = [BIN / "client", "check", "--site", vienna, "--json"]
        done = subprocess.run(command, capture_output=True, text=True)
        assert json.loads(done.stdout)["patients"] == 1
        return done.returncode, done.stderr

    code, told = client_check()
    assert (code, "Error: Can't reach the coordinator" in told) == (1, True)
    with superlink(study, 30):
        code, told = client_check()
    assert (code, "accepts this site's kit" in told) == (0, True)

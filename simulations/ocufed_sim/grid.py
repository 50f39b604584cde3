"""The ServerApp and every site's ClientApp in one process, one site at a time."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from pathlib import Path

from flwr.app import Context, Message, RecordDict
from flwr.proto.node_pb2 import NodeInfo
from flwr.supercore.run import Run

from ocufed.errors import UserError
from ocufed.experiments import Experiment
from ocufed.messages import Answering, Federation
from ocufed.settings import FederationSettings
from ocufed.tasks import RequestTypes, request_types
from ocufed_client.app import AttachmentCache, Declined, MessageHandler, client_app
from ocufed_client.responder import Responder
from ocufed_server.app import Assignment, run_server_app
from ocufed_server.status import only_run_in
from ocufed_server.transport import PolledGrid

FIRST_NODE_ID = 2  # Flower keeps 0 and 1 for itself


class SimulatedGrid(PolledGrid):
    """Sites that are always there, and the messages that wait for them."""

    def __init__(self, names: Iterable[str]) -> None:
        self.set_run(Run.create_empty(run_id=1))
        self._names = dict(enumerate(sorted(names), FIRST_NODE_ID))
        self._nodes = [NodeInfo(node_id=node, name=name) for node, name in self._names.items()]
        self._inbox: dict[str, Message] = {}

    def names(self) -> Collection[str]:
        return self._names.values()

    def name_of(self, node: NodeInfo) -> str:
        return node.name

    def get_nodes(self) -> Iterable[NodeInfo]:
        return self._nodes

    def push_messages(self, messages: Iterable[Message]) -> Iterable[str]:
        pushed = {message.metadata.group_id: message for message in messages}
        for message_id, message in pushed.items():
            message.metadata.__dict__["_message_id"] = message_id
        self._inbox |= pushed
        return list(pushed)

    def _context(self, message: Message) -> Context:
        return Context(self.run.run_id, message.metadata.dst_node_id, {}, RecordDict(), {})


class InProcessGrid(SimulatedGrid):
    """Sites work when their reply is pulled, so that only one reply is in memory at a time.

    Messages need no copying: their arrays are packed into bytes, which nobody can change.
    """

    def __init__(
        self, responders: Mapping[str, Answering], kinds: RequestTypes | None, states: Path
    ) -> None:
        super().__init__(responders)
        self._failures: list[Exception] = []
        cache = AttachmentCache()  # all sites get the same read-only arrays, so one copy will do
        handlers = {
            node: MessageHandler(
                responders[name],
                kinds or _request_types(responders[name]),
                states / name,
                on_failure=self._failures.append,
                cache=cache,
                needs_approval=_needs_approval(responders[name]),
            )
            for node, name in self._names.items()
        }
        self._app = client_app(lambda context: handlers[context.node_id])

    def replies_to(self, message_ids: Iterable[str]) -> Iterator[Message]:
        for message_id in message_ids:
            yield self._deliver(self._inbox.pop(message_id))

    def _deliver(self, message: Message) -> Message:
        reply = self._app(message, self._context(message))
        if not self._failures:
            return reply
        # Here the researcher runs the sites too, so their errors are not kept from the coordinator.
        error, site = self._failures.pop(), self._names[message.metadata.dst_node_id]
        if isinstance(error, UserError | OSError | Declined):
            raise UserError(f"{site}: {error}") from error
        error.add_note(f"This happened at the site {site}.")
        raise error


def _request_types(responder: Answering) -> RequestTypes:
    return responder.request_types if isinstance(responder, Responder) else request_types()


def _needs_approval(responder: Answering) -> bool:
    return isinstance(responder, Responder) and responder.site.settings.policy.needs_approval


def run_apps[T](
    responders: Mapping[str, Answering],
    job: Callable[[Federation], T],
    folder: Path,
    kinds: RequestTypes | None = None,
    experiment: Experiment | None = None,
    trains: bool = True,
) -> T:
    grid = InProcessGrid(responders, kinds, folder / "state")
    return run_on(grid, job, folder, experiment, trains)


def run_on[T](
    grid: SimulatedGrid,
    job: Callable[[Federation], T],
    folder: Path,
    experiment: Experiment | None = None,
    trains: bool = True,
) -> T:
    """Run `job` on the sites, holding the lock of `folder`. A site that fails stops the run."""
    every_site = FederationSettings(quorum=len(grid.names()), attempts=1)
    results: list[T] = []
    assignment = Assignment(
        lambda sites: results.append(job(sites)),
        grid,
        every_site,
        experiment=experiment or Experiment(),
        trains=trains,
    )
    with only_run_in(folder, assignment.experiment.name):
        run_server_app(grid, assignment)
    return results[0]

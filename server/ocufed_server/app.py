"""The Flower ServerApp: it gathers the sites, then runs a job on them through the exchange."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field

from flwr.app import Context, RecordDict
from flwr.common.constant import SUPERLINK_NODE_ID
from flwr.serverapp import Grid, ServerApp
from flwr.supercore.task_identity import TaskIdentity

from ocufed.federation_settings import FederationSettings
from ocufed_server.courier import Members
from ocufed_server.exchange import Exchange
from ocufed_server.status import Board


@dataclass(frozen=True)
class Assignment:
    """What to run, and with whom."""

    job: Callable[[Exchange], object]
    members: Members
    settings: FederationSettings
    board: Board = field(default_factory=Board)


def server_app(assign: Callable[[Context], AbstractContextManager[Assignment]]) -> ServerApp:
    """The app of simulations, deployments and stock SuperLinks alike."""
    app = ServerApp()

    @app.main()
    def main(grid: Grid, context: Context) -> None:
        with assign(context) as assignment:
            exchange = Exchange(grid, assignment.members, assignment.settings, assignment.board)
            exchange.wait_for_sites()
            assignment.job(exchange)

    return app


def run_server_app(grid: Grid, assignment: Assignment) -> None:
    """Run the app in this process, as Flower's own runtime would in a process of its own."""
    TaskIdentity.run_id = grid.run.run_id
    TaskIdentity.task_id = grid.run.primary_task_id or 0
    TaskIdentity.node_id = SUPERLINK_NODE_ID
    context = Context(grid.run.run_id, SUPERLINK_NODE_ID, {}, RecordDict(), {})
    server_app(lambda _: nullcontext(assignment))(grid, context)

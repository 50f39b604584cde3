"""The Flower ServerApp. It waits for the sites, then runs a job on them through the aggregator."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field

from flwr.app import Context, RecordDict
from flwr.common.constant import SUPERLINK_NODE_ID
from flwr.serverapp import Grid, ServerApp
from flwr.supercore.task_identity import TaskIdentity

from ocufed.experiments import Experiment
from ocufed.settings import FederationSettings
from ocufed_server.aggregator import Aggregator
from ocufed_server.status import StatusWriter
from ocufed_server.transport import Members


@dataclass(frozen=True)
class Assignment:
    """A job, and the sites and settings to run it with."""

    job: Callable[[Aggregator], object]
    members: Members
    settings: FederationSettings
    writer: StatusWriter = field(default_factory=StatusWriter)
    experiment: Experiment = field(default_factory=Experiment)
    trains: bool = True  # whether the job makes a model


def server_app(assign: Callable[[Context], AbstractContextManager[Assignment]]) -> ServerApp:
    """Build the ServerApp that simulations, deployments and stock SuperLinks all run."""
    app = ServerApp()

    @app.main()
    def main(grid: Grid, context: Context) -> None:
        with assign(context) as assignment:
            aggregator = Aggregator(
                grid,
                assignment.members,
                assignment.settings,
                assignment.writer,
                assignment.experiment,
                assignment.trains,
            )
            aggregator.wait_for_sites()
            assignment.job(aggregator)

    return app


def run_server_app(grid: Grid, assignment: Assignment) -> None:
    """Run the app in this process, as Flower's own runtime would in a process of its own."""
    TaskIdentity.run_id = grid.run.run_id
    TaskIdentity.task_id = grid.run.primary_task_id or 0
    TaskIdentity.node_id = SUPERLINK_NODE_ID
    context = Context(grid.run.run_id, SUPERLINK_NODE_ID, {}, RecordDict(), {})
    server_app(lambda _: nullcontext(assignment))(grid, context)

"""The sites' ClientApps on Ray, through the backend of Flower's simulation engine.

Any worker may get any site's message, so the sites' folders and state must be at the same paths
on every machine.
"""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import ray
from flwr.app import Context, Message
from flwr.clientapp import ClientApp
from flwr.common.constant import PARTITION_ID_KEY
from flwr.server.superlink.fleet.vce.backend.raybackend import RayBackend

from ocufed_client.app import MessageHandler, client_app
from ocufed_client.logs import log_to
from ocufed_client.responder import Responder
from ocufed_client.site import Site, open_site
from ocufed_sim.grid import SimulatedGrid
from ocufed_sim.ray_start import start_ray


class RayGrid(SimulatedGrid):
    def __init__(
        self, sites: Sequence[Site], backend: RayBackend, threads: ThreadPoolExecutor
    ) -> None:
        super().__init__(site.name for site in sites)
        self._sites, self._backend, self._threads = {s.name: s for s in sites}, backend, threads

    def replies_to(self, message_ids: Iterable[str]) -> Iterator[Message]:
        """Run the messages, with no more replies in memory than there are workers."""
        messages = map(self._inbox.pop, message_ids)
        return self._threads.map(self._deliver, messages, buffersize=self._backend.num_workers)

    def _deliver(self, message: Message) -> Message:
        context = self._context(message)
        site = self._sites[self._names[context.node_id]]
        paths = {"site": str(site.folder), "state": str(site.state)}
        context.node_config = {PARTITION_ID_KEY: context.node_id, **paths}
        return self._backend.process_message(message, context)[0]


@contextmanager
def ray_grid(sites: Sequence[Site], address: str) -> Iterator[RayGrid]:
    """Start a grid on Ray. Each worker takes one GPU if the cluster has any, or else one core."""
    start_ray(address)
    try:
        gpus = float("GPU" in ray.cluster_resources())
        backend = RayBackend({"client_resources": {"num_cpus": 1, "num_gpus": gpus}})
        backend.build(_app)
        with ThreadPoolExecutor(backend.num_workers) as threads:
            yield RayGrid(sites, backend, threads)
    finally:
        ray.shutdown()


def _app() -> ClientApp:
    return client_app(_handler_of_worker)


def _handler_of_worker(context: Context) -> MessageHandler:
    folder, state = (Path(str(context.node_config[name])) for name in ("site", "state"))
    log_to(state)
    responder = _responder(folder, state)
    approval = responder.site.settings.policy.needs_approval
    return MessageHandler(
        responder, responder.request_types, state, long_lived=False, needs_approval=approval
    )


@cache
def _responder(folder: Path, state: Path) -> Responder:
    return Responder(open_site(folder, state))

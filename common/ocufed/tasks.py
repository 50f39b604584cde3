"""What a task consists of, and the one place where tasks are registered."""

from collections.abc import Iterable
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any, Literal

from ocufed.errors import UserError
from ocufed.forecast import evaluation_requests, private_requests
from ocufed.forecast import requests as forecast
from ocufed.forecast.config import ForecastConfig
from ocufed.messages import DeliverModel, ReportPrivacy, Request
from ocufed.plugins import import_plugin
from ocufed.records import Record
from ocufed.screening import requests as screening
from ocufed.screening.config import ScreeningConfig
from ocufed.secure_sum import STEPS

RESERVED = ("trunk", "preparation")  # names that the model file uses

RequestTypes = tuple[type[Request[Any, Any]], ...]


@dataclass(frozen=True)
class Task:
    """Something that a study can learn.

    The client and the strategy are named as "module:class", so that each side imports only its
    own half.
    """

    settings: type[Record]  # its section of study.yaml
    requests: RequestTypes  # all that its strategy may ask a site
    client: str  # a `TaskClient`, which answers those requests at a site
    strategy: str  # a `Strategy`, which trains, evaluates and reports at the coordinator
    data: Literal["scans", "images"] = "scans"  # what a site must hold to take part

    def client_class(self) -> Any:
        return resolve_name(self.client)

    def strategy_class(self) -> Any:
        return resolve_name(self.strategy)


BUILT_IN = {
    "forecast": Task(
        settings=ForecastConfig,
        requests=forecast.REQUESTS + private_requests.REQUESTS + evaluation_requests.REQUESTS,
        client="ocufed_client.forecast.client:ForecastClient",
        strategy="ocufed_server.forecast.strategy:ForecastStrategy",
    ),
    "screening": Task(
        settings=ScreeningConfig,
        requests=screening.REQUESTS,
        client="ocufed_client.screening.client:ScreeningClient",
        strategy="ocufed_server.screening.strategy:ScreeningStrategy",
        data="images",
    ),
}


def load_task(name: str) -> Task:
    """A built-in task, or the `TASK` of the installed module `ocufed_task_<name>`."""
    if name in BUILT_IN:
        return BUILT_IN[name]
    if name in RESERVED:
        raise UserError(f"A task can't be called '{name}'. Give it another name.")
    module = import_plugin("task", name)
    if not isinstance(task := getattr(module, "TASK", None), Task):
        raise UserError(f"{module.__name__} defines no task. It needs `TASK = Task(...)`.")
    return task


def request_types(tasks: Iterable[str] = ()) -> RequestTypes:
    """Every request that a site with these tasks understands, the built-in ones included."""
    own = [kind for name in dict.fromkeys([*BUILT_IN, *tasks]) for kind in load_task(name).requests]
    types: RequestTypes = (*own, ReportPrivacy, DeliverModel)
    kinds = [*STEPS, *(each.kind() for each in types)]
    if twice := [kind for kind in kinds if kinds.count(kind) > 1]:
        raise UserError(f"Two tasks have a request called {twice[0]}. Rename one of them.")
    return types

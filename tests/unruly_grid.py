"""An in-process grid whose sites can be made to stall, leave and return, and that is tapped."""

import numpy as np
from flwr.proto.node_pb2 import NodeInfo

from ocufed import wire
from ocufed.settings import FederationSettings
from ocufed_server.app import Assignment, run_server_app
from ocufed_server.status import StatusWriter
from ocufed_sim.grid import InProcessGrid
from tests.toy_study import Shift, ToyResponder

TRUNK = np.arange(100.0)


class UnrulyGrid(InProcessGrid):
    def __init__(self, states, kinds=(Shift,), **responders):
        responders = {"a": ToyResponder(1), "b": ToyResponder(2)} | responders
        super().__init__(responders, kinds, states)
        self.offline, self.stalled, self.joined_at = set(), set(), {}
        self.leaves_at = {}  # by site, the kind of message on which it goes offline
        self.sent = []  # (site, the sizes of the attachments that travelled with a request)
        self.received = []  # (site, the kind that it answered, its arrays)
        self.tamper = lambda site, kind, arrays: arrays

    def get_nodes(self):
        return [
            NodeInfo(node_id=node, name=name, last_activated_at=self.joined_at.get(name, ""))
            for node, name in self._names.items()
            if name not in self.offline
        ]

    def push_messages(self, messages):
        for message in messages:
            question, arrays = wire.unpack(wire.RequestHeader, message.content)
            site = self.site_of(message)
            if question.kind == "Shift":
                self.sent.append((site, sorted(map(len, arrays.values()))))
            if self.leaves_at.get(site) == question.kind:
                self.offline.add(site)
        return super().push_messages(messages)

    def replies_to(self, message_ids):
        silent = self.stalled | self.offline
        ready = [one for one in message_ids if self.site_of(self._inbox[one]) not in silent]
        return super().replies_to(ready)

    def _deliver(self, message):
        site, kind = self.site_of(message), wire.unpack(wire.RequestHeader, message.content)[0].kind
        self._failures.clear()
        reply = self._app(message, self._context(message))
        answer, arrays = wire.unpack(wire.ReplyHeader, reply.content)
        self.received.append((site, kind, arrays))
        reply.content = wire.pack(answer, self.tamper(site, kind, arrays))
        return reply

    def site_of(self, message):
        return self._names[message.metadata.dst_node_id]

    def sent_to(self, site):
        return [sizes for name, sizes in self.sent if name == site]

    def arrays_of(self, step):
        return [arrays for _, kind, arrays in self.received if kind == step]


def federation_on(grid, writer=None, **settings):
    made = []
    assignment = Assignment(
        made.append, grid, FederationSettings(**settings), writer or StatusWriter()
    )
    run_server_app(grid, assignment)
    return made[0]


def ask(federation, branch=0.0):
    return federation.ask(Shift(round=1), {"trunk": TRUNK, "branch": np.full(3, float(branch))})

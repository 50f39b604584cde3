"""What both ends of Flower's Fleet API agree on, beyond Flower's own protocol.

Flower sends each record of a message as an object, in a call of its own, and names it by its hash.
Here the records travel with the message, and only the array's bytes follow, in chunks. TLS guards
those, so they get random names. No site can guess the name of another's chunk.
"""

import secrets
from collections.abc import Iterable
from copy import copy

from flwr.app import Message
from flwr.proto.message_pb2 import ObjectTree
from flwr.supercore.inflatable.inflatable_object import iterate_object_tree

from ocufed import wire

PATH = "/v1/fleet/"

# Sent both ways, so that each end can name the other's version.
VERSION_HEADER = "ocufed-version"
# A random name for one client process, so that two clients with one kit are told apart.
CLIENT_HEADER = "ocufed-client"

HEARTBEAT_SECONDS = 2
# The coordinator holds a call for the next message this long: less than proxies allow.
LONG_POLL_SECONDS = 15

CHUNK_BYTES = 5 * 2**20
MAX_CALL_BYTES = CHUNK_BYTES + 2**20
MAX_MESSAGE_BYTES = 2**31


def take_apart(message: Message) -> tuple[Message, ObjectTree, dict[str, memoryview]]:
    """Give a message its id. Return it without its array, the names of its parts, and the chunks."""
    message.metadata.__dict__["_message_id"] = message_id = _new_name()
    bare, data = copy(message), memoryview(b"")
    if message.has_content():
        data = memoryview(wire.data_of(message.content))
        bare.content = wire.with_data(message.content, b"")
    chunks = {_new_name(): data[at : at + CHUNK_BYTES] for at in range(0, len(data), CHUNK_BYTES)}
    children = [ObjectTree(object_id=name) for name in chunks]
    return bare, ObjectTree(object_id=message_id, children=children), chunks


def put_together(bare: Message, chunks: Iterable[bytes]) -> Message:
    """Give a message from `take_apart` its array back."""
    if bare.has_content():
        bare.content = wire.with_data(bare.content, b"".join(chunks))
    return bare


def chunk_names(tree: ObjectTree) -> list[str]:
    return [chunk.object_id for chunk in tree.children]


def most_bytes(tree: ObjectTree) -> int:
    """A bound on the size of a message, known before its chunks have travelled."""
    return sum(CHUNK_BYTES for _ in iterate_object_tree(tree))


def _new_name() -> str:
    return secrets.token_hex(32)  # Flower requires the form of a SHA-256 hash

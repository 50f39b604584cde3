"""What both ends of Flower's Fleet API agree on, beyond Flower's own protocol."""

from flwr.app import Message
from flwr.common.constant import FLWR_PRIVATE_MAX_ARRAY_CHUNK_SIZE as CHUNK_BYTES
from flwr.proto.message_pb2 import ObjectTree
from flwr.supercore.inflatable.inflatable_object import InflatableObject, iterate_object_tree

PATH = "/v1/fleet/"

# Sent both ways, so that each end can name the other's version.
VERSION_HEADER = "ocufed-version"
# A random name for one client process, so that two clients with one kit are told apart.
CLIENT_HEADER = "ocufed-client"

HEARTBEAT_SECONDS = 2
# The coordinator holds a call for the next message this long: less than proxies allow.
LONG_POLL_SECONDS = 15

MAX_CALL_BYTES = CHUNK_BYTES + 2**20
MAX_MESSAGE_BYTES = 2**31


def take_apart(message: Message) -> tuple[ObjectTree, dict[str, InflatableObject]]:
    """Give a message its id, and list the objects in which it travels.

    Flower's own functions hash every chunk again each time that they pass it.
    """
    objects: dict[str, InflatableObject] = {}
    message.metadata.__dict__["_message_id"] = message.object_id
    return _tree(message.metadata.message_id, message, objects), objects


def _tree(object_id: str, part: InflatableObject, found: dict[str, InflatableObject]) -> ObjectTree:
    found[object_id] = part
    children = [_tree(*child, found) for child in (part.children or {}).items()]
    return ObjectTree(object_id=object_id, children=children)


def object_ids(tree: ObjectTree) -> list[str]:
    return [node.object_id for node in iterate_object_tree(tree)]


def most_bytes(tree: ObjectTree) -> int:
    """A bound on the size of a message, known before any of it has travelled."""
    return len(object_ids(tree)) * CHUNK_BYTES

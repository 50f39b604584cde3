"""What both ends of Flower's Fleet API agree on, beyond Flower's own protocol.

Flower sends each record of a message in a call of its own, and hashes and copies an array's bytes
several times on the way. Here the records travel with the message, and the bytes follow in plain
chunks. A call for a chunk states the message's id, a secret that only a signed call can fetch.
"""

import secrets
from copy import copy

from flwr.app import Message

from ocufed import wire
from ocufed.compression import MAX_MESSAGE_BYTES
from ocufed.messages import Array

PATH = "/v1/fleet/"
PULL_CHUNK, PUSH_CHUNK = "pull-chunk", "push-chunk"

# Sent both ways, so that each end can name the other's version.
VERSION_HEADER = "ocufed-version"
# A random name for one client process, so that two clients with one kit are told apart.
CLIENT_HEADER = "ocufed-client"
# The id of the coordinator's message, and the number of a chunk of it or of its reply.
MESSAGE_HEADER, CHUNK_HEADER = "ocufed-message", "ocufed-chunk"

HEARTBEAT_SECONDS = 2
# The coordinator holds a call for the next message this long: less than proxies allow.
LONG_POLL_SECONDS = 15

CHUNK_BYTES = 5 * 2**20
MAX_CALL_BYTES = CHUNK_BYTES + 2**20


def take_apart(message: Message) -> tuple[Message, list[Array]]:
    """Give a message its id. Return it without its arrays' bytes, and those in chunks."""
    # Flower requires the form of a SHA-256 hash.
    message.metadata.__dict__["_message_id"] = secrets.token_hex(32)
    if not message.has_content():
        return message, []
    bare, data = copy(message), wire.data_of(message.content)
    bare.content = wire.with_data(message.content, b"", len(data))
    return bare, chunks_of(data)


def stated_size(bare: Message) -> int:
    """The bytes that follow a message from `take_apart`. Too many raise ValueError."""
    size = wire.stated_size(bare.content) if bare.has_content() else 0
    if size > MAX_MESSAGE_BYTES:
        raise ValueError(f"more than {MAX_MESSAGE_BYTES // 2**30} GiB")
    return size


def chunks_of(data: Array) -> list[Array]:
    return [data[at : at + CHUNK_BYTES] for at in range(0, len(data), CHUNK_BYTES)]


def put_together(bare: Message, data: Array) -> Message:
    """Give a message from `take_apart` its bytes back."""
    if bare.has_content():
        bare.content = wire.with_data(bare.content, data, len(data))
    return bare

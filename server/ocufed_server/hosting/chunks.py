"""The two calls that carry a message's arrays. See `ocufed.fleet`."""

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from ocufed import fleet
from ocufed_server.hosting.flower import StudyLinkState, public_key_in


def chunk_api(state: StudyLinkState) -> Starlette:
    """Once a message has been withdrawn, its chunks are empty, and its reply's are ignored."""

    def place(request: Request) -> tuple[int, str, int]:
        node_id, headers = state.node_with(public_key_in(request.headers)), request.headers
        return node_id, headers.get(fleet.MESSAGE_HEADER, ""), int(headers[fleet.CHUNK_HEADER])

    async def pull(request: Request) -> Response:
        return Response(state.chunk(*place(request)))

    async def push(request: Request) -> Response:
        state.store_chunk(*place(request), await request.body())
        return Response()

    async def malformed(*_: object) -> Response:
        return Response(status_code=400)

    calls = {fleet.PULL_CHUNK: pull, fleet.PUSH_CHUNK: push}
    return Starlette(
        routes=[Route(fleet.PATH + name, call, methods=["POST"]) for name, call in calls.items()],
        exception_handlers=dict.fromkeys((LookupError, ValueError), malformed),
    )

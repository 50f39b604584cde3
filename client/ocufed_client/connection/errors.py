"""Connection errors, with messages that tell the user what to fix."""

import socket
import ssl
from collections.abc import Iterator
from http import HTTPStatus

import httpx

from ocufed import fleet, versions
from ocufed.errors import UserError
from ocufed.kit import KitDetails

# OpenSSL's verification errors.
NOT_YET_VALID, EXPIRED, OTHER_HOST, OTHER_IP_ADDRESS = 9, 10, 62, 64


class Unreachable(UserError):
    """The coordinator can't be reached now, but a later attempt may work."""


class NotListening(Unreachable):
    """The host answers, but no coordinator is running there, as between two experiments."""


class WrongServer(Unreachable):
    """A server answers that is not the kit's coordinator. At start-up, this stops the client."""


class Unauthorized(Unreachable):
    """The signature was rejected, usually because the coordinator has restarted since joining."""


class Refused(UserError):
    """The coordinator rejects this client, and trying again won't help."""


def transport_error(error: httpx.RequestError, kit: KitDetails) -> Unreachable:
    causes = list(_causes(error))
    for cause in causes:
        if isinstance(cause, ssl.SSLCertVerificationError):
            return _certificate_error(cause.verify_code, kit)
    if isinstance(error, httpx.ProxyError):
        if str(error).startswith(str(HTTPStatus.PROXY_AUTHENTICATION_REQUIRED.value)):
            return WrongServer(
                "The proxy wants a user name and a password. In site.yaml, set "
                "'proxy: http://USER:PASSWORD@HOST:PORT'."
            )
        return Unreachable(
            f"The proxy would not connect to {kit.address} ({error}). Check that `server run` is "
            "running there, and ask IT to allow that host and port."
        )
    unknown_name = any(isinstance(cause, socket.gaierror) for cause in causes)
    cause_text = "a host name is not known" if unknown_name else str(error) or "no answer in time"
    is_closed = any(isinstance(cause, ConnectionRefusedError) for cause in causes)
    return (NotListening if is_closed else Unreachable)(
        f"Can't reach the coordinator at {kit.address} ({cause_text}). Check that `server run` is "
        "running there, that the host and port in kit/kit.yaml are its address, and that 'proxy' "
        "in site.yaml is right for this network."
    )


def _certificate_error(code: int, kit: KitDetails) -> Unreachable:
    if code in (EXPIRED, NOT_YET_VALID):
        return Unreachable(
            f"The certificate of {kit.address} has expired, or this machine's date is wrong. "
            "Ask the coordinator to run `server renew`; the kit stays valid."
        )
    if code in (OTHER_HOST, OTHER_IP_ADDRESS):
        return WrongServer(
            f"The coordinator's certificate is not for {kit.host}. Correct the host in "
            f"kit/kit.yaml, or ask the coordinator to run `server renew --host {kit.host}`."
        )
    return WrongServer(
        f"The certificate of {kit.address} is not this study's. Check the address in "
        "kit/kit.yaml, and that the kit is from this study. If a proxy inspects TLS here, ask IT "
        "to exempt that address."
    )


def response_error(response: httpx.Response, kit: KitDetails) -> UserError:
    theirs = response.headers.get(fleet.VERSION_HEADER)
    match response.status_code if theirs else None:
        case HTTPStatus.FORBIDDEN:
            return Refused(
                f"The coordinator does not know the key of {kit.site}: the site was removed, or "
                "its kit replaced. Ask for a new kit from `server add-site`."
            )
        case HTTPStatus.UPGRADE_REQUIRED:
            return Refused(f"This site {versions.mismatch(versions.VERSION, str(theirs))}.")
        case HTTPStatus.CONFLICT:
            return Refused(
                f"Another client has joined with the kit of {kit.site}. Run one client a kit. "
                "If it is not yours, ask the coordinator to remove the site and add it again."
            )
        case HTTPStatus.UNAUTHORIZED:
            return Unauthorized(f"The coordinator at {kit.address} has restarted.")
        case _:
            return Unreachable(f"{kit.address} answered with HTTP status {response.status_code}.")


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__

"""Why the coordinator can't be reached, in words that name the fix."""

import socket
import ssl
from collections.abc import Iterator
from http import HTTPStatus

import httpx

from ocufed import fleet
from ocufed.errors import UserError
from ocufed.kit import KitDetails
from ocufed.wire import VERSION

# OpenSSL's verification errors.
NOT_YET_VALID, EXPIRED, OTHER_HOST, OTHER_IP_ADDRESS = 9, 10, 62, 64


class Unreachable(UserError):
    """It may well work later."""


class Misdirected(Unreachable):
    """Something answers, but not the kit's coordinator. At first contact, that is a mistake."""


class Forgotten(Unreachable):
    """The coordinator has restarted since this client joined."""


class Refused(UserError):
    """The coordinator will not have this client, however often it asks."""


def transport_problem(error: httpx.RequestError, kit: KitDetails) -> Unreachable:
    causes = list(_causes(error))
    for cause in causes:
        if isinstance(cause, ssl.SSLCertVerificationError):
            return _certificate_problem(cause.verify_code, kit)
    if isinstance(error, httpx.ProxyError):
        if str(error).startswith(str(HTTPStatus.PROXY_AUTHENTICATION_REQUIRED.value)):
            return Misdirected(
                "The proxy wants a user name and a password. In site.yaml, set "
                "'proxy: http://USER:PASSWORD@HOST:PORT'."
            )
        return Unreachable(
            f"The proxy would not connect to {kit.address} ({error}). Check that `server run` is "
            "running there, and ask IT to allow that host and port."
        )
    unknown_name = any(isinstance(cause, socket.gaierror) for cause in causes)
    cause_text = "a host name is not known" if unknown_name else str(error) or "no answer in time"
    return Unreachable(
        f"Can't reach the coordinator at {kit.address} ({cause_text}). Check that `server run` is "
        "running there, that the host and port in kit/kit.yaml are its address, and that 'proxy' "
        "in site.yaml is right for this network."
    )


def _certificate_problem(code: int, kit: KitDetails) -> Unreachable:
    if code in (EXPIRED, NOT_YET_VALID):
        return Unreachable(
            f"The certificate of {kit.address} has expired, or this machine's date is wrong. "
            "Ask the coordinator to run `server renew`; the kit stays valid."
        )
    if code in (OTHER_HOST, OTHER_IP_ADDRESS):
        return Misdirected(
            f"The coordinator's certificate is not for {kit.host}. Correct the host in "
            f"kit/kit.yaml, or ask the coordinator to run `server renew --host {kit.host}`."
        )
    return Misdirected(
        f"The certificate of {kit.address} is not this study's. Check the address in "
        "kit/kit.yaml, and that the kit is from this study. If a proxy inspects TLS here, ask IT "
        "to exempt that address."
    )


def response_problem(response: httpx.Response, kit: KitDetails) -> UserError:
    theirs = response.headers.get(fleet.VERSION_HEADER)
    match response.status_code if theirs else None:
        case HTTPStatus.FORBIDDEN:
            return Refused(
                f"The coordinator does not know the key of {kit.site}: the site was removed, or "
                "its kit replaced. Ask for a new kit from `server add-site`."
            )
        case HTTPStatus.UPGRADE_REQUIRED:
            return Refused(
                f"The coordinator runs ocufed {theirs}, and this is {VERSION}. "
                f"Install version {theirs} here."
            )
        case HTTPStatus.CONFLICT:
            return Refused(
                f"Another client has joined with the kit of {kit.site}. Run one client a kit. "
                "If it is not yours, ask the coordinator to remove the site and add it again."
            )
        case HTTPStatus.UNAUTHORIZED:
            return Forgotten(f"The coordinator at {kit.address} has restarted.")
        case _:
            return Unreachable(f"{kit.address} answered with HTTP status {response.status_code}.")


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__

"""The versions that the two sides state, and which side to upgrade if they differ."""

import platform
import re
from functools import cache
from importlib.metadata import version
from typing import Annotated

from pydantic import Field, StringConstraints

# Raised whenever a message changes. Releases that state no protocol have protocol 1.
PROTOCOL = 4
VERSION = f"{version('ocufed')} (protocol {PROTOCOL})"
STATED = re.compile(r"(?P<release>\d[\w.+]{0,30})(?: \(protocol (?P<protocol>\d{1,6})\))?", re.A)
LIBRARIES = ("flwr", "torch", "timm", "numpy")

Word = Annotated[str, StringConstraints(pattern=r"^[\w .+!()-]{1,60}$")]
Software = Annotated[dict[Word, Word], Field(max_length=20)]


@cache
def software() -> Software:
    """Return the versions of ocufed, Python and the libraries that decide a result."""
    own = {"ocufed": VERSION, "python": platform.python_version()}
    return own | {name: version(name) for name in LIBRARIES}


def mismatch(site: str, coordinator: str) -> str:
    """Say which side to upgrade, given the versions that they state. It follows a site's name."""
    (site_order, site), (order, coordinator) = _parsed(site), _parsed(coordinator)
    behind = "the site" if site_order < order else "the coordinator"
    return f"runs ocufed {site}, and the coordinator runs {coordinator}. Upgrade {behind}"


def _parsed(stated: str) -> tuple[tuple[int, ...], str]:
    """Return a key that sorts versions, and a text that is safe to show."""
    if not (found := STATED.fullmatch(stated)):
        return (), "of an unknown version"
    release, protocol = found["release"], int(found["protocol"] or 1)
    numbers = map(int, re.findall(r"\d+", release))
    return (protocol, *numbers), f"{release} (protocol {protocol})"

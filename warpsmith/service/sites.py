"""The names under which the service may be reached, and the sites that may send it requests."""

import ipaddress
import os
import re

from starlette.requests import Request

from warpsmith.errors import BadInput
from warpsmith.serving.access import Refusal

HOSTS = "WARPSMITH_HOSTS"
READING = ("GET", "HEAD")
_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9_.-]+?)\.?)(?::[0-9]{1,5})?")
_PROXY_HEADERS = ("forwarded", "x-forwarded-for", "x-forwarded-host", "x-real-ip")


class Site:
    def __init__(self, address: str) -> None:
        """`address` is the one that the service listens on."""
        listed = _listed_names()
        self._names = {"localhost", address.lower(), *listed}
        self._is_loopback = _is_loopback(address.lower())
        # Not only under the listed names: a proxy passes on any Host, or writes 127.0.0.1 there.
        self._is_private = self._is_loopback and not listed

    def is_private(self, request: Request) -> bool:
        """Whether it can only have come from this machine."""
        return self._is_private and not any(name in request.headers for name in _PROXY_HEADERS)

    def check_host(self, request: Request) -> None:
        """Another site can point a name of its own at this machine, but not an address."""
        given = request.headers.getlist("host")
        name = _name_in(given[0]) if len(given) == 1 else ""
        is_own_address = _is_loopback(name) if self._is_loopback else bool(_address(name))
        if not (name and (name in self._names or is_own_address)):
            raise Refusal(
                f"The service does not answer to the name {name or ', '.join(given)!r}. "
                f"If it should, add the name to the service's {HOSTS}.",
                code="unknown_host",
            )


def check_origin(request: Request) -> None:
    """Another site may link to a page, and no more. So may another port of this machine."""
    headers = request.headers
    if site := headers.get("sec-fetch-site"):
        is_link = request.method in READING and headers.get("sec-fetch-dest") == "document"
        is_allowed = is_link or site in ("same-origin", "none")
    else:  # browsers leave it out over plain HTTP, except to loopback
        own = [f"{scheme}://{headers['host'].lower()}" for scheme in ("http", "https")]
        is_allowed = headers.get("origin", own[0]).lower() in own
    if not is_allowed:
        raise Refusal(
            "Another site sent this request. Open the service's own page, and try there.",
            403,
            code="cross_site",
        )


def _listed_names() -> set[str]:
    entries = os.environ.get(HOSTS, "").replace(",", " ").split()
    for entry in entries:
        if not _name_in(entry):
            raise BadInput(
                f"{HOSTS} holds {entry!r}, which is no host's name. Give names between commas, "
                "like kernels.example.com, without http:// or a wildcard."
            )
    return set(map(_name_in, entries))


def _name_in(host: str) -> str:
    """Without its port. Empty if it is malformed."""
    found = _HOST.fullmatch(host.lower())
    return found[1] or found[2] if found else ""


def _address(name: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(name)
    except ValueError:
        return None


def _is_loopback(name: str) -> bool:
    return address.is_loopback if (address := _address(name)) else name == "localhost"

"""Downloading a URL for the model, without letting it reach the cluster's own services."""

from __future__ import annotations

import ipaddress
import socket
import time
import urllib.request
from collections.abc import Callable
from typing import NamedTuple

import httpx

from ofa import __version__
from ofa.agent.tools.base import ToolError
from ofa.common.errors import suppress
from ofa.common.ipc import in_background

Address = ipaddress.IPv4Address | ipaddress.IPv6Address
MAX_BYTES = 20 << 20
_MAX_REDIRECTS = 5
_DOWNLOAD_SECONDS = 60
_CONNECT_SECONDS = 6
_TIMEOUT = httpx.Timeout(20, connect=_CONNECT_SECONDS)
_NAT64 = ipaddress.ip_network("64:ff9b::/96")


class Page(NamedTuple):
    """A downloaded document, with the URL at which the redirects ended."""

    url: str
    media_type: str
    encoding: str | None
    content: bytes


def is_public(address: Address) -> bool:
    """Return whether an address is on the public internet, looking inside IPv6 forms that wrap an IPv4 address."""
    if isinstance(address, ipaddress.IPv6Address):
        if address in _NAT64:
            return is_public(ipaddress.IPv4Address(address.packed[-4:]))
        if inner := address.ipv4_mapped or address.sixtofour:
            return is_public(inner)
        if address.is_site_local:
            return False
    return address.is_global and not address.is_multicast and not address.is_reserved


def fetch(url: str, may_reach: Callable[[Address], bool] = is_public) -> Page:
    """Download a URL. Its address, and that of each redirect, must pass `may_reach`."""
    try:
        for _redirect in range(_MAX_REDIRECTS + 1):
            found = _get(httpx.URL(url), may_reach)
            if isinstance(found, Page):
                return found
            url = found
    except (httpx.InvalidURL, UnicodeError) as error:
        raise ToolError(f"{url} is not a URL: {error}.") from None
    except httpx.HTTPError as error:
        raise ToolError(f"Cannot reach {url}: {error or 'no answer'}. This machine may have no internet.") from None
    raise ToolError(f"Gave up after {_MAX_REDIRECTS} redirects.")


def _get(url: httpx.URL, may_reach: Callable[[Address], bool]) -> Page | str:
    """Return the page, or the URL that it redirects to."""
    if url.scheme not in ("http", "https") or not url.host:
        raise ToolError(f"{url} is not a web address. Start it with https://.")
    host = url.raw_host.decode()
    proxy = None if urllib.request.proxy_bypass(host) else urllib.request.getproxies().get(url.scheme)
    proxy = f"http://{proxy}" if proxy and "://" not in proxy else proxy
    if proxy and not proxy.startswith(("http://", "https://")):
        raise ToolError(f"Only an HTTP proxy can be used. The user must change {url.scheme}_proxy.")
    addresses = _addresses(host)
    if not addresses and not (proxy and "." in host):  # behind a proxy, outside names often do not resolve
        raise ToolError(f"The name {host} is not known. It is misspelt, or this machine has no internet.")
    if refused := [address for address in addresses if not may_reach(address)]:
        raise ToolError(f"Not fetched: {host} is {refused[0]}, a loopback, private or link-local address.")
    headers = {"Host": url.netloc.decode(), "User-Agent": f"ofa/{__version__}"}
    # Connect to the address that was checked, since a second look-up could give another.
    target, extensions = (url, {}) if proxy else (url.copy_with(host=str(addresses[0])), {"sni_hostname": host})
    with (
        httpx.Client(transport=httpx.HTTPTransport(proxy=proxy), timeout=_TIMEOUT) as client,
        client.stream("GET", target, headers=headers, extensions=extensions) as response,
    ):
        if response.has_redirect_location:
            return str(url.join(response.headers["Location"]))
        if not response.is_success:
            raise ToolError(f"{url} answered {response.status_code} {response.reason_phrase}.")
        content, deadline = bytearray(), time.monotonic() + _DOWNLOAD_SECONDS
        for piece in response.iter_bytes():
            content += piece
            if len(content) > MAX_BYTES or time.monotonic() > deadline:
                raise ToolError(f"{url} is over {MAX_BYTES >> 20} MB, or too slow. Download it with a command.")
        media_type = response.headers.get("Content-Type", "").partition(";")[0].strip().lower()
        return Page(str(url), media_type, response.charset_encoding, bytes(content))


def _addresses(host: str) -> list[Address]:
    """Resolve a name with a short timeout, since behind a firewall the resolver would try for half a minute."""
    found: list[Address] = []

    def look_up() -> None:
        with suppress(socket.gaierror, UnicodeError):
            entries = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
            found.extend([ipaddress.ip_address(entry[4][0]) for entry in entries])

    in_background(look_up).join(_CONNECT_SECONDS)
    return found.copy()

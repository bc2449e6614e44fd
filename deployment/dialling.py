"""Each step from a site to its coordinator, tried in turn, so that a fault has a name."""

import socket
import ssl
from collections.abc import Iterator
from dataclasses import dataclass

import httpx

from fedquilt.client.hospital.home import SETTINGS, SiteHome
from fedquilt.deployment import keys
from fedquilt.deployment.enrolment import INVITE, REQUEST, Invite
from fedquilt.deployment.flower.supernode import Client, Route
from fedquilt.deployment.site_keys import KEY, proxy_for, trust_for, trust_for_proxy
from fedquilt.deployment.versions import VERSION, VERSION_HEADER, mismatch
from fedquilt.shared_models.errors import UserError, plain


@dataclass(frozen=True)
class Step:
    name: str
    detail: str


class Failed(UserError):
    def __init__(self, step: str, problem: str, lasting: bool = False) -> None:
        """A `lasting` fault needs somebody to act. Any other may pass."""
        super().__init__(f"The step '{step}' failed: {problem}")
        self.step, self.lasting = step, lasting


def route_of(home: SiteHome) -> Route:
    settings, invite = home.settings(), Invite.load(home.path / INVITE)
    url, proxy = proxy_for(settings, invite), None
    if url:
        proxy = httpx.Proxy(url, ssl_context=trust_for_proxy(settings) if url.scheme == "https" else None)
    return Route(invite.address, keys.load_key(home.path / KEY), trust_for(settings, invite), proxy)


def dial(home: SiteHome) -> Iterator[Step]:
    """The steps that pass, and then `Failed` for one that does not."""
    invite, route = Invite.load(home.path / INVITE), route_of(home)
    # `httpx.Proxy` has taken any password out of its URL.
    proxy = route.proxy.url if route.proxy else None
    host, way = (proxy.host, "proxy") if proxy else (invite.host, "connection")
    try:
        address = socket.getaddrinfo(host, None)[0][4][0]
    except (OSError, UnicodeError) as error:
        advice = f"Check the name and this machine's DNS, or 'proxy' in {home.path / SETTINGS}."
        raise Failed("name", f"{host} does not resolve. {advice}") from error
    yield Step("name", f"{host} is {address}")
    passed = [
        Step(way, f"{proxy} reaches {invite.address}" if proxy else f"{invite.address}, with no proxy"),
        Step("TLS", f"trusted. The coordinator's fingerprint is {keys.fingerprint(invite.authority)}"),
    ]
    with Client(route) as client:
        try:
            enrolled = client.is_enrolled()
        except (httpx.HTTPError, ValueError) as error:
            fault = _fault(error, way, invite.address, client.headers)
            yield from passed[: {way: 0, "TLS": 1}.get(fault.step, 2)]
            raise fault from error
    yield from passed
    fingerprint = keys.fingerprint(keys.public_pem(route.key.public_key()))
    if not enrolled:
        problem = f"this site's key ({fingerprint}) is not enrolled, or was revoked."
        raise Failed("enrolment", f"{problem} Send {home.path / REQUEST} to the coordinator.", lasting=True)
    yield Step("enrolment", f"enrolled. This site's fingerprint is {fingerprint}")
    if reason := mismatch(VERSION, plain(client.headers.get(VERSION_HEADER, VERSION))):
        raise Failed("version", f"this site is left out, since {reason}. Install the same release.")
    yield Step("version", f"both run FedQuilt {VERSION}")


def _fault(error: Exception, way: str, address: str, headers: httpx.Headers) -> Failed:
    cause: BaseException | None = error
    while cause and not isinstance(cause, ssl.SSLCertVerificationError):
        cause = cause.__cause__ or cause.__context__
    if isinstance(cause, ssl.SSLCertVerificationError):
        advice = (
            f"Check that {INVITE} is this coordinator's. If a proxy opens TLS, give the hospital's authority "
            f"as 'proxy_authority' in {SETTINGS}."
        )
        return Failed("TLS", f"{address} is not trusted ({cause.verify_message}). {advice}", lasting=True)
    if isinstance(error, httpx.HTTPStatusError):
        if error.response.status_code == httpx.codes.UNAUTHORIZED:
            return Failed(
                "enrolment",
                "the coordinator refused this site's signature, which holds the time. Its clock says "
                f"{plain(headers.get('date', 'nothing'))}. Set both clocks by NTP.",
            )
        error = ValueError(f"HTTP status {error.response.status_code}")
    advice = (
        f"Check the proxy's address and password, and that it allows CONNECT to {address}."
        if way == "proxy"
        else "Check that `fedquilt server start` is running, and that the firewalls allow the port."
    )
    return Failed(way, f"no coordinator answers at {address} ({plain(str(error) or 'timed out')}). {advice}")

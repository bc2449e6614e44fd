"""A site's key, its copy of the invite, and its route to the coordinator."""

import ssl
import urllib.request
from pathlib import Path

import httpx

from fedquilt.client.hospital.home import SETTINGS, SiteHome
from fedquilt.client.hospital.settings import SiteSettings
from fedquilt.deployment import keys
from fedquilt.deployment.enrolment import INVITE, REQUEST, EnrolmentRequest, Invite, is_loopback
from fedquilt.deployment.folders import alone, make_home
from fedquilt.shared_models.errors import UserError
from fedquilt.shared_models.storage import write_whole

KEY = "site.key"


def create_site(path: Path, settings: SiteSettings, invite: Invite) -> EnrolmentRequest:
    if not settings.data.is_dir():
        raise UserError(f"{settings.data} is not a folder. Give the folder of this site's data as --data.")
    if path.resolve().is_relative_to(settings.data):
        raise UserError(f"{path} is inside the data folder. Keep the site's key and ledger outside it.")
    make_home(path)
    SiteHome(path).create(settings)
    return renew_key(SiteHome(path), invite)


def renew_key(home: SiteHome, invite: Invite) -> EnrolmentRequest:
    """The ledger, the approvals and the audit log stay as they are."""
    key = keys.new_key()
    request = EnrolmentRequest(
        name=home.settings().name,
        coordinator=keys.fingerprint(invite.authority),
        public_key=keys.public_pem(key.public_key()),
    )
    with alone(home.path, f"The site in {home.path} is running. Stop it first."):
        keys.save_key(home.path / KEY, key)
        write_whole(home.path / INVITE, invite.as_yaml(), private=True)
        write_whole(home.path / REQUEST, request.as_yaml())
    return request


def proxy_for(settings: SiteSettings, invite: Invite) -> httpx.URL | None:
    if is_loopback(invite.host):
        return None
    address = settings.proxy
    if address is None and not urllib.request.proxy_bypass(invite.host):
        address = urllib.request.getproxies().get("https")
    if address is None:
        return None
    try:
        url = httpx.URL(address if "://" in address else f"http://{address}")
    except httpx.InvalidURL:
        url = httpx.URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise UserError(f"Write 'proxy' in {SETTINGS}, or else HTTPS_PROXY, like http://proxy:3128.")
    return url


def trust_for(settings: SiteSettings, invite: Invite) -> ssl.SSLContext:
    """The coordinator's authority and the hospital's own, and none of the system's."""
    return _with_hospital(ssl.create_default_context(cadata=invite.authority), settings)


def trust_for_proxy(settings: SiteSettings) -> ssl.SSLContext:
    """For a proxy that is itself reached over TLS."""
    return _with_hospital(ssl.create_default_context(), settings)


def _with_hospital(context: ssl.SSLContext, settings: SiteSettings) -> ssl.SSLContext:
    if settings.proxy_authority:
        try:
            context.load_verify_locations(settings.proxy_authority)
        except OSError as error:
            raise UserError(
                f"proxy_authority: {settings.proxy_authority} is not a file of certificates. Give a PEM file."
            ) from error
    return context

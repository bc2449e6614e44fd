"""The coordinator's folder: its address, its authority, and who is enrolled."""

from dataclasses import asdict, dataclass, replace
from datetime import date
from pathlib import Path
from typing import ClassVar, Self

from pydantic import Field

from fedquilt.deployment import keys
from fedquilt.deployment.enrolment import INVITE, EnrolmentRequest, Host, Invite, Port, is_loopback
from fedquilt.deployment.folders import alone, make_home
from fedquilt.shared_models.errors import UserError, suggest
from fedquilt.shared_models.settings import Settings
from fedquilt.shared_models.storage import read_json, write_json, write_whole
from fedquilt.shared_models.study import fold

FORMAT = 1
SETTINGS, SITES, SOCKET = "server.yaml", "sites.json", "control.sock"
AUTHORITY, AUTHORITY_KEY, CERTIFICATE = "authority.crt", "authority.key", "server.pem"


class ServerSettings(Settings):
    made_by: ClassVar[str] = "fedquilt server init"

    host: Host = Field(description="The name or address, and the port, that sites dial.")
    port: Port
    listen: Host | None = Field(
        None, description="The address to listen on. null is every address, or loopback for a loopback host."
    )

    @property
    def bound_to(self) -> str:
        if is_loopback(self.host):
            return self.listen or ("127.0.0.1" if self.host.endswith("localhost") else self.host)
        return self.listen or ("::" if ":" in self.host else "0.0.0.0")


@dataclass(frozen=True)
class Enrolment:
    public_key: str
    enrolled: str
    revoked: str | None = None


@dataclass(frozen=True)
class ServerHome:
    path: Path

    @classmethod
    def create(cls, path: Path, host: str, port: int, listen: str | None = None) -> Self:
        settings = ServerSettings.of("server init", host=host, port=port, listen=listen)
        make_home(path)
        home, key = cls(path), keys.new_key()
        keys.save_key(path / AUTHORITY_KEY, key)
        write_whole(path / AUTHORITY, keys.certificate_pem(keys.new_authority(key)))
        home._save({})
        write_whole(path / SETTINGS, settings.as_yaml(), private=True)
        home.renew()
        return home

    @classmethod
    def open(cls, path: Path) -> Self:
        cls(path).settings()
        return cls(path)

    def settings(self) -> ServerSettings:
        return ServerSettings.load(self.path / SETTINGS)

    def invite(self) -> Invite:
        settings, authority = self.settings(), keys.load_certificate(self.path / AUTHORITY)
        return Invite(host=settings.host, port=settings.port, authority=keys.certificate_pem(authority))

    def renew(self) -> None:
        """A new key and certificate for the host, under the same authority, so that no site need act."""
        invite, key = self.invite(), keys.new_key()
        authority = keys.load_certificate(self.path / AUTHORITY)
        certificate = keys.issue(invite.host, key, authority, keys.load_key(self.path / AUTHORITY_KEY))
        both = keys.certificate_pem(certificate).encode() + keys.key_pem(key)
        write_whole(self.path / CERTIFICATE, both, private=True)
        write_whole(self.path / INVITE, invite.as_yaml())

    def expiry(self, name: str) -> date:
        return keys.load_certificate(self.path / name).not_valid_after_utc.date()

    def sites(self) -> dict[str, Enrolment]:
        stored = read_json(self.path / SITES, FORMAT)
        try:
            return {name: Enrolment(**entry) for name, entry in sorted(stored["sites"].items())}
        except (KeyError, TypeError, AttributeError) as error:
            raise UserError(f"{self.path / SITES} is damaged. Restore it from a copy.") from error

    def enrolled(self) -> dict[str, bytes]:
        return {name: each.public_key.encode() for name, each in self.sites().items() if not each.revoked}

    def enrol(self, request: Path, fingerprint: str | None = None) -> EnrolmentRequest:
        asked = EnrolmentRequest.load(request)
        keys.require_fingerprint(asked.public_key, fingerprint, request)
        if asked.coordinator != keys.fingerprint(self.invite().authority):
            raise UserError(
                f"{request} answers another coordinator's invite. Send the site {self.path / INVITE}, "
                "and have it run `fedquilt site renew` with --invite."
            )
        with alone(self.path / SETTINGS):
            sites = self.sites()
            for name, each in sites.items():
                same_name, same_key = fold(name) == fold(asked.name), each.public_key == asked.public_key
                if not each.revoked and (same_name or same_key) and not (name == asked.name and same_key):
                    raise UserError(
                        f"{request}: '{name}' is enrolled with {'this' if same_key else 'another'} key. "
                        f"To replace it, first run: fedquilt server revoke {self.path} '{name}'"
                    )
            # Were another spelling kept as revoked, a study could set terms for it that bind no site.
            others = {name: each for name, each in sites.items() if fold(name) != fold(asked.name)}
            self._save(others | {asked.name: Enrolment(asked.public_key, str(date.today()))})
        return asked

    def revoke(self, site: str) -> None:
        with alone(self.path / SETTINGS):
            sites = self.sites()
            self.require_enrolled(site)
            self._save(sites | {site: replace(sites[site], revoked=str(date.today()))})

    def require_enrolled(self, site: str, origin: str = "") -> None:
        if site not in (enrolled := self.enrolled()):
            advice = suggest(site, enrolled) if enrolled else "No site is."
            raise UserError(f"{origin}'{site}' is not enrolled in {self.path}. {advice}")

    def _save(self, sites: dict[str, Enrolment]) -> None:
        stored = {name: asdict(each) for name, each in sites.items()}
        write_json(self.path / SITES, {"format": FORMAT, "sites": stored}, private=True)

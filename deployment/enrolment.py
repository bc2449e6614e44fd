"""The coordinator's invite, and a site's request to be enrolled. Neither holds a secret."""

import ipaddress
import re
from typing import Annotated, ClassVar

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import load_pem_public_key
from pydantic import AfterValidator, Field

from fedquilt.deployment.keys import certificate_pem, public_pem
from fedquilt.shared_models.settings import Settings, SiteName

INVITE, REQUEST = "invite.yaml", "request.yaml"
_LABEL = "[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?"


def _host(host: str) -> str:
    try:
        return str(ipaddress.ip_address(host))
    except ValueError:
        if len(host) > 253 or not re.fullmatch(rf"{_LABEL}(\.{_LABEL})*", host.lower()):
            raise ValueError("give a DNS name or an IP address, with no 'https://' and no port") from None
    return host.lower()


def _certificate(pem: str) -> str:
    try:
        return certificate_pem(x509.load_pem_x509_certificate(pem.encode()))
    except ValueError:
        raise ValueError("it is not a certificate. Ask for the file again") from None


def _public_key(pem: str) -> str:
    try:
        key = load_pem_public_key(pem.encode())
    except (ValueError, UnsupportedAlgorithm):
        key = None
    if not (isinstance(key, ec.EllipticCurvePublicKey) and isinstance(key.curve, ec.SECP384R1)):
        raise ValueError("it is not a P-384 public key. Ask for the file again")
    return public_pem(key)


Host = Annotated[str, AfterValidator(_host)]
Port = Annotated[int, Field(ge=1, le=65535)]


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")


class Invite(Settings):
    made_by: ClassVar[str] = "fedquilt server init"

    host: Host
    port: Port
    authority: Annotated[str, AfterValidator(_certificate)]

    @property
    def address(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class EnrolmentRequest(Settings):
    made_by: ClassVar[str] = "fedquilt site init"

    name: SiteName
    coordinator: str  # the fingerprint of the authority that the site trusts
    public_key: Annotated[str, AfterValidator(_public_key)]

"""The coordinator's authority and certificate, a site's key, and their fingerprints."""

import hashlib
import ipaddress
import re
import textwrap
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    PublicFormat,
    load_pem_private_key,
)
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from fedquilt.shared_models.errors import UserError
from fedquilt.shared_models.storage import write_whole

AUTHORITY_DAYS, CERTIFICATE_DAYS = 3650, 397
FINGERPRINT_DIGITS = 32
Key = ec.EllipticCurvePrivateKey


def new_key() -> Key:
    return ec.generate_private_key(ec.SECP384R1())


def key_pem(key: Key) -> bytes:
    return key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())


def save_key(path: Path, key: Key) -> None:
    write_whole(path, key_pem(key), private=True)


def load_key(path: Path) -> Key:
    if path.stat().st_mode & 0o077:
        raise UserError(f"Other accounts may read the key {path}. Run: chmod 600 {path}")
    try:
        key = load_pem_private_key(path.read_bytes(), None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, Key):
        raise UserError(f"The key {path} is damaged. Restore it from a backup.")
    return key


def load_certificate(path: Path) -> x509.Certificate:
    try:
        return x509.load_pem_x509_certificate(path.read_bytes())
    except ValueError:
        raise UserError(f"The certificate {path} is damaged. Restore it from a backup.") from None


def public_pem(key: ec.EllipticCurvePublicKey) -> str:
    return key.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo).decode()


def certificate_pem(certificate: x509.Certificate) -> str:
    return certificate.public_bytes(Encoding.PEM).decode()


def fingerprint(pem: str) -> str:
    """The start of the SHA-256 of a public key or a certificate, in groups to read aloud."""
    return "-".join(textwrap.wrap(hashlib.sha256(pem.encode()).hexdigest()[:FINGERPRINT_DIGITS], 4))


def require_fingerprint(pem: str, expected: str | None, origin: Path) -> None:
    """It was read aloud, so its case and what stands between its groups do not count."""
    if expected is not None and re.sub(r"[-\s]", "", expected.lower()) != fingerprint(pem).replace("-", ""):
        raise UserError(
            f"{origin} has the fingerprint {fingerprint(pem)}, and not {expected}. "
            "It may have been replaced on its way. Ask for it again."
        )


def new_authority(key: Key) -> x509.Certificate:
    name = _name(f"FedQuilt authority {fingerprint(public_pem(key.public_key()))[:9]}")
    builder = _builder(name, name, key, key, AUTHORITY_DAYS, authority=True)
    return builder.sign(key, hashes.SHA384())


def issue(host: str, key: Key, authority: x509.Certificate, authority_key: Key) -> x509.Certificate:
    try:
        name: x509.GeneralName = x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        name = x509.DNSName(host)
    subject = _name("FedQuilt coordinator")
    return (
        _builder(subject, authority.subject, key, authority_key, CERTIFICATE_DAYS, authority=False)
        .add_extension(x509.SubjectAlternativeName([name]), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .sign(authority_key, hashes.SHA384())
    )


def _name(common: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common)])


def _builder(
    subject: x509.Name, issuer: x509.Name, key: Key, signer: Key, days: int, authority: bool
) -> x509.CertificateBuilder:
    start = datetime.now(UTC) - timedelta(days=1)
    usage = x509.KeyUsage(not authority, False, False, False, False, authority, authority, False, False)
    return (
        x509.CertificateBuilder(issuer, subject, key.public_key(), x509.random_serial_number())
        .not_valid_before(start)
        .not_valid_after(start + timedelta(days=days))
        .add_extension(x509.BasicConstraints(authority, 0 if authority else None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(
            x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), critical=False
        )
    )

"""A certificate for the broker, from an authority that signs this one and is then forgotten."""

import datetime
import ipaddress
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from cryptography.x509.oid import ExtendedKeyUsageOID

from cora.common.errors import CoraError

# Each party pins the authority, so an expiry would only stop the rounds. The early start lets a party whose clock is
# wrong connect, and be told so.
_VALID_FROM = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)
_VALID_UNTIL = datetime.datetime(9999, 12, 31, 23, 59, 59, tzinfo=datetime.UTC)  # "no expiry" in RFC 5280


class Issued(NamedTuple):
    """Each as PEM."""

    authority: bytes
    certificate: bytes
    key: bytes


def _host_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host.encode("idna").decode())


def issue(host: str) -> Issued:
    """With the extensions that Python's strict verification asks for."""
    authority_key, key = ec.generate_private_key(ec.SECP256R1()), ec.generate_private_key(ec.SECP256R1())
    issuer = x509.Name.from_rfc4514_string("CN=Cora broker authority")

    def begin(subject: x509.Name, public: ec.EllipticCurvePublicKey, *, authority: bool) -> x509.CertificateBuilder:
        usage = x509.KeyUsage(
            digital_signature=not authority,
            key_cert_sign=authority,
            content_commitment=False,
            key_encipherment=False,
            data_encipherment=False,
            key_agreement=False,
            crl_sign=False,
            encipher_only=False,
            decipher_only=False,
        )
        return (
            x509.CertificateBuilder(issuer, subject, public, x509.random_serial_number(), _VALID_FROM, _VALID_UNTIL)
            .add_extension(x509.BasicConstraints(ca=authority, path_length=None), critical=True)
            .add_extension(usage, critical=True)
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(public), critical=False)
            .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(authority_key.public_key()), False)
        )

    authority = begin(issuer, authority_key.public_key(), authority=True)
    server = (
        begin(x509.Name.from_rfc4514_string("CN=Cora broker"), key.public_key(), authority=False)
        .add_extension(x509.SubjectAlternativeName([_host_name(host)]), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
    )
    return Issued(
        authority.sign(authority_key, hashes.SHA256()).public_bytes(Encoding.PEM),
        server.sign(authority_key, hashes.SHA256()).public_bytes(Encoding.PEM),
        key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()),
    )


def only_certificates(pem: bytes, origin: str) -> bytes:
    """The certificates in `pem`. A private key that shares their file must never be handed on with them."""
    try:
        return b"".join(each.public_bytes(Encoding.PEM) for each in x509.load_pem_x509_certificates(pem))
    except ValueError:
        raise CoraError(f"{origin} holds no certificate in PEM format") from None

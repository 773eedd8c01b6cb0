import pytest

from cora.crypto.proofs import AuditKey, Setting


@pytest.fixture
def audit_key():
    return AuditKey(bytes(range(32)))


@pytest.fixture
def setting(public, audit_key):
    return Setting(public, audit_key.public)

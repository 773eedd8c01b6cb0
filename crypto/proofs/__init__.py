"""Proofs that ciphertexts hold allowed values, and the audit of their total. docs/proofs.md has the construction."""

from cora.crypto.proofs.audit import AuditKey, add_handles, check_bounds, prove_bounds
from cora.crypto.proofs.reports import Proven, Setting, failing, prove
from cora.crypto.proofs.statement import CHUNK_BITS, Part, ProofField, Statement

__all__ = [
    "CHUNK_BITS",
    "AuditKey",
    "Part",
    "ProofField",
    "Proven",
    "Setting",
    "Statement",
    "add_handles",
    "check_bounds",
    "failing",
    "prove",
    "prove_bounds",
]

"""Paillier keys that suit Damgård-Jurik-Nielsen noise."""

import secrets

from gmpy2 import gcd, is_prime, mpz, powmod, primorial

from cora.crypto.paillier import PrivateKey, PublicKey, check_key_bits


def generate_keypair(bits: int = 3072) -> tuple[PublicKey, PrivateKey]:
    """A key with p ≡ q ≡ 3 (mod 4) and gcd(p-1, q-1) = 2, from the system's CSPRNG."""
    check_key_bits(bits)
    p = _prime(bits // 2, partner=mpz(3))
    q = _prime(bits // 2, partner=p)
    n = p * q
    x = secrets.randbelow(int(n) - 2) + 2
    public = PublicKey(n, hs=powmod(-x * x % n, n, n * n))
    return public, PrivateKey(public, p, q)


def _prime(bits: int, partner: mpz) -> mpz:
    small_primes = primorial(16 * bits)
    while True:
        # With the two top bits set, the product of two primes has the full length.
        candidate = mpz(secrets.randbits(bits) | 3 << (bits - 2) | 3)
        plausible = gcd(candidate, 3 * 5 * 7 * 11 * 13 * 17 * 19 * 23) == 1 and gcd(candidate - 1, partner - 1) == 2
        if plausible and gcd(small_primes % candidate, candidate) == 1 and is_prime(candidate, 30):
            return candidate

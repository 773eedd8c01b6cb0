"""Writes vectors/proofs.json afresh. Run it, with tests/ on the path, only when the format of a proof changes."""

import json
import secrets
from pathlib import Path

from cheating import CONTEXT, READING, SMALL_ORDER, STATEMENT, VALUES, change, forge, forgeries
from cora.crypto import IntegerRange, PublicKey, generate_keypair
from cora.crypto.proofs import AuditKey, Part, Setting, add_handles, check_bounds, curve, prove, prove_bounds
from cora.crypto.proofs.claim import challenge
from cora.crypto.proofs.curve import ORDER, generator


def described(part):
    return {"fields": part.fields, "groups": [[group.start, group.stop] for group in part.groups]}


def reports(setting, honest):
    def case(name, data, valid=False, context=CONTEXT, hs=True):
        return {"name": name, "valid": valid, "key has hs": hs, "context": context.hex(), "proof": bytes(data).hex()}

    data, proof = bytes(honest), honest.proof
    seed = setting.claim(STATEMENT).seed(CONTEXT, proof.secret, proof.mask)
    steps = {"seed": seed.hex(), "e": f"{challenge(seed, proof.rules_linear, proof.rules_constant):x}"}
    bare = Setting(PublicKey(setting.key.n), setting.audit_public)
    return [
        case("honest", data, True) | {"values": VALUES} | steps,
        case("honest, under a key without hs", prove(bare, STATEMENT, CONTEXT, VALUES), True, hs=False),
        case("V has a part of small order", forge(setting, secret=change(parts=[SMALL_ORDER])), True),
        case("another context", data, context=b"another sender"),
        case("a byte too many", data + b"\0"),
        case("z3 is not reduced", data[:-32] + (int.from_bytes(data[-32:]) + ORDER).to_bytes(32)),
        *(case(name, make()) for name, make in forgeries(setting).items()),
    ]


def vectors():
    public, private = generate_keypair(2048)
    seed = secrets.token_bytes(32)
    setting = Setting(public, AuditKey(seed).public)
    honest = prove(setting, STATEMENT, CONTEXT, VALUES)
    cover = Part([field._replace(span=5) for field in READING.fields])
    bounds, handle = prove_bounds(setting, cover, CONTEXT, [5, 0, 1, 2])
    ciphertext, in_range = IntegerRange(public, -40, 85).encrypt(21, CONTEXT)
    return {
        "about": "Test vectors for docs/proofs.md, under throwaway keys. Strings of numbers and bytes are hexadecimal.",
        "key": {
            name: f"{value:x}"
            for name, value in {"n": public.n, "hs": public.hs, "p": private.p, "q": private.q}.items()
        },
        "audit key": {"seed": seed.hex(), "public": setting.audit_public.hex()},
        "first generators": {letter: curve.encode(generator(letter)).hex() for letter in "GHJK"},
        "statement": {"plaintexts": STATEMENT.plaintexts, "parts": list(map(described, STATEMENT.parts))},
        "reports": reports(setting, honest),
        "bounds": {"part": described(cover), "context": CONTEXT.hex(), "proof": bounds.hex()},
        "audit of the first part": {
            "commitments": [honest.commitments[0].hex(), check_bounds(cover, CONTEXT, bounds).hex()],
            "handle sum": add_handles([honest.handles[0], handle]).hex(),
            "confirmed": [782, 0, 2, 2],
            "not confirmed": [[783, 0, 2, 2], [782, 1024, 1, 2]],
        },
        "range": {
            "low": -40,
            "high": 85,
            "context": CONTEXT.hex(),
            "ciphertext": f"{int(ciphertext):x}",
            "proof": in_range.hex(),
        },
    }


if __name__ == "__main__":
    (Path(__file__).parent / "vectors" / "proofs.json").write_text(json.dumps(vectors(), indent=1) + "\n")

"""Writes vectors/proofs.json afresh. Run it, with tests/ on the path, only when the format of a proof changes."""

import json
import secrets
from pathlib import Path

from cheating import (
    CONTEXT,
    FOLDED,
    FOLDED_VALUES,
    READING,
    SMALL_ORDER,
    STATEMENT,
    VALUES,
    altered,
    challenges,
    change,
    folded_forgeries,
    forge,
    forgeries,
)
from cora.crypto import IntegerRange, PublicKey, generate_keypair
from cora.crypto.proofs import AuditKey, Part, Setting, add_handles, check_bounds, curve, prove, prove_bounds
from cora.crypto.proofs.curve import ORDER, generator


def described(part):
    groups, vectors = [[group.start, group.stop] for group in part.groups], [each._asdict() for each in part.vectors]
    return {"fields": part.fields, "groups": groups, "vectors": vectors}


def reports(setting, honest):
    def case(name, proven, valid=False, context=CONTEXT, hs=True, more=b""):
        statement = "one row" if proven.claim.statement is STATEMENT else "folded"
        about = {"name": name, "statement": statement, "valid": valid, "key has hs": hs}
        return about | {"context": context.hex(), "proof": (bytes(proven) + more).hex()}

    folded = prove(setting, FOLDED, CONTEXT, FOLDED_VALUES)
    steps = [[f"{each:x}" for each in challenges(folded, fold)] for fold in range(len(FOLDED.folds))]
    bare = Setting(PublicKey(setting.key.n), setting.audit_public)
    unreduced = altered(honest, response={"bits_blind": honest.proof[0].response.bits_blind + ORDER})
    return [
        case("honest", honest, True) | {"values": VALUES},
        case("honest and folded", folded, True) | {"values": FOLDED_VALUES, "challenges of each fold": steps},
        case("honest, under a key without hs", prove(bare, STATEMENT, CONTEXT, VALUES), True, hs=False),
        case("V has a part of small order", forge(setting, secret=change(parts=[SMALL_ORDER])), True),
        case("another context", honest, context=b"another sender"),
        case("a byte too many", honest, more=b"\0"),
        case("z1 is not reduced", unreduced),
        *(case(name, make()) for name, make in (forgeries(setting) | folded_forgeries(setting)).items()),
    ]


def vectors():
    public, private = generate_keypair(2048)
    seed = secrets.token_bytes(32)
    setting = Setting(public, AuditKey(seed).public)
    honest = prove(setting, STATEMENT, CONTEXT, VALUES)
    noise = Part([field._replace(span=5) for field in READING.fields])
    bounds, handle = prove_bounds(setting, noise, CONTEXT, [5, 0, 1, 2])
    ciphertext, in_range = IntegerRange(public, -40, 85).encrypt(21, CONTEXT)
    return {
        "about": "Test vectors for docs/proofs.md, under throwaway keys. Strings of numbers and bytes are hexadecimal.",
        "key": {
            name: f"{value:x}"
            for name, value in {"n": public.n, "hs": public.hs, "p": private.p, "q": private.q}.items()
        },
        "audit key": {"seed": seed.hex(), "public": setting.audit_public.hex()},
        "first generators": {letter: curve.encode(generator(letter)).hex() for letter in "GHJK"},
        "statements": {
            name: {"plaintexts": each.folds[0].plaintexts, "parts": list(map(described, each.parts))}
            for name, each in {"one row": STATEMENT, "folded": FOLDED}.items()
        },
        "reports": reports(setting, honest),
        "bounds": {"part": described(noise), "context": CONTEXT.hex(), "proof": bounds.hex()},
        "audit of the first part": {
            "commitments": [honest.commitments[0].hex(), check_bounds(noise, CONTEXT, bounds).hex()],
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

"""Dishonest provers. Each breaks one line of the verifier and keeps the others, so no other check can hide its loss."""

from cora.crypto.packing import Vector
from cora.crypto.proofs import Part, ProofField, Proven, Statement, curve, failing, prover
from cora.crypto.proofs.claim import Transcript
from cora.crypto.proofs.curve import ORDER, generator

CONTEXT = b"task, round, announcement and sender"
READING = Part(
    [ProofField(1000, 0, 0, 20), *(ProofField(1, 0, 20 + 10 * flag, 10) for flag in range(3))], [range(1, 4)]
)
TWO_CHUNKS = Part([ProofField(5, 0, 200, 200), ProofField(2, 1, 7, 100)])
STATEMENT = Statement([READING, TWO_CHUNKS], plaintexts=2)
VALUES = [[777, 0, 1, 0], [4, 2]]
ENTRIES = Part([ProofField(3, 0, 0, 8)], vectors=[Vector(1, low=0, span=10, plaintext=1, width=130, rows=3, columns=2)])
UPDATE = Part([], vectors=[Vector(0, low=-5, span=10, plaintext=4, width=8, rows=2, columns=2, max_squares=30)])
FOLDED = Statement([ENTRIES, UPDATE], plaintexts=1)  # its folds: the field, the entries, the update, its squares
FOLDED_VALUES = [[2, 10, 0, 7, 8, 3, 1], [0, 7, 5, 6]]  # the update is -5, 2, 0, 1: its squares add up to the bound
FIRST_FLAG = 10  # its place among the bits
SMALL_ORDER = curve.decode(bytes(95) + b"\x02")  # (0, 2) has order 3


def shifted(values, *changes):
    return [value + change for value, change in zip(values, changes, strict=False)] + values[len(changes) :]


def filled(claim, prepared, values):
    rows = claim.statement.rows(values)
    return [
        prover.Rows(prover.with_values(claim, fold, blanks, own), mask)
        for fold, (blanks, mask), own in zip(claim.folds, prepared, rows, strict=True)
    ]


def forge(setting, *, bits=None, secret=None, mask=None, statement=STATEMENT, values=VALUES):
    """Prove as an honest node would, but for other bits, or with the images changed before they are hashed."""
    return forge_rows(setting, {(0, 0): {"bits": bits, "image": secret}}, mask, statement, values)


def forge_rows(setting, changes, mask=None, statement=FOLDED, values=FOLDED_VALUES):
    """`changes` has, by fold and row, other `bits` by place, other `squares`, or a function of the `image`."""
    claim = setting.claim(statement)
    prepared = prover.prepare(claim)
    folds = filled(claim, prepared, values)
    for (fold, number), changed in changes.items():
        honest, blank = folds[fold].rows[number].opening, prepared[fold].rows[number]
        bits = list((dict(enumerate(honest.bits)) | (changed.get("bits") or {})).values())
        row = prover.with_vector(claim, claim.folds[fold], blank, bits, changed.get("squares", honest.squares))
        folds[fold].rows[number] = row._replace(image=(changed.get("image") or (lambda same: same))(row.image))
    if mask:
        folds[0] = folds[0]._replace(mask=folds[0].mask._replace(image=mask(folds[0].mask.image)))
    return Proven(prover.respond(claim, CONTEXT, folds), claim)


def holds(setting, proven, statement=STATEMENT, context=CONTEXT):
    return not failing(setting, statement, [(context, Proven.from_bytes(setting, statement, bytes(proven)))])


def challenges(proven, fold=0):
    seed = proven.claim.seed(CONTEXT, [[*each.rows, each.mask] for each in proven.proof])
    return list(map(Transcript(seed, fold).challenge, proven.proof[fold].terms))[1:]


def altered(proven, fold=0, response=None, **pieces):
    proof = list(proven.proof)
    proof[fold] = proof[fold]._replace(response=proof[fold].response._replace(**response or {}), **pieces)
    return Proven(proof, proven.claim)


def change(**changes):
    """Adds points to an image's lists of points."""
    return lambda image: image._replace(**{name: shifted(getattr(image, name), *by) for name, by in changes.items()})


def add_plaintexts(key, *amounts):
    return lambda image: image._replace(ciphertexts=list(map(key.raw_add, image.ciphertexts, amounts, strict=False)))


def rules_that_cancel(setting):
    """Eight bits of 1/2 and one of 2: their values of b·(1 - b) add up to zero, unless each rule has its own weight."""
    claim, half = setting.claim(STATEMENT), pow(2, -1, ORDER)
    [fold] = claim.folds
    bits, same_fields = [2, *[half] * 8, *[0] * (fold.bit_count - 9)], [257, *[0] * (fold.bit_count - 1)]
    while True:  # until the challenge is even, which keeps the responses short
        [([blank], mask)] = prover.prepare(claim)
        row, plain = (prover.with_vector(claim, fold, blank, each, 0) for each in (bits, same_fields))
        row = row._replace(image=row.image._replace(ciphertexts=plain.image.ciphertexts))
        proven = Proven(prover.respond(claim, CONTEXT, [prover.Rows([row], mask)]), claim)
        responses = [each % ORDER for each in proven.proof[0].response.bits]
        if max(responses).bit_length() <= 192:
            return altered(proven, response={"bits": responses})


def forgeries(setting):
    """By name: a function that makes one."""
    chunk, none, key = generator("J"), curve.IDENTITY, setting.key

    def with_secret(changed):
        return lambda: forge(setting, secret=changed)

    return {
        "B holds other bits": with_secret(lambda image: image._replace(bits=image.bits + generator("G"))),
        "V holds another value": with_secret(change(parts=[chunk])),
        "the last V holds another last chunk": with_secret(change(parts=[none, generator("J", 1)])),
        "two Vs err in opposite ways": with_secret(change(parts=[chunk, -chunk])),
        "U has another blind": with_secret(change(handles=[setting.audit])),
        "two Us err in opposite ways": with_secret(change(handles=[setting.audit, -setting.audit])),
        "V + J with U - J": with_secret(change(parts=[chunk], handles=[-chunk])),
        "a bit is 2": lambda: forge(setting, bits={9: 2}),
        "a bit is -1": lambda: forge(setting, bits={STATEMENT.folds[0].bit_count - 1: -1}),
        "two flags of a group are set": lambda: forge(setting, bits={FIRST_FLAG: 1}),
        "broken rules cancel": lambda: rules_that_cancel(setting),
        "the ciphertext holds one more": with_secret(add_plaintexts(key, 1, 0)),
        "the last ciphertext has a bit outside the fields": with_secret(add_plaintexts(key, 0, 1 << 2000)),
        "two ciphertexts err in opposite ways": with_secret(add_plaintexts(key, 1, -1)),
    }


def folded_forgeries(setting):
    """Likewise for FOLDED."""
    chunk, none, key = generator("J"), curve.IDENTITY, setting.key
    too_long = {4: 1, 5: 1, 6: 1, 7: 0}  # the update's last entry is 2, so the squares of its row are 4, and all are 33

    def with_rows(changes):
        return lambda: forge_rows(setting, changes)

    def opposite(up, down):
        return with_rows({(1, 0): {"image": up}, (1, 2): {"image": down}})

    return {
        **{f"a bit of row {row} is 2": with_rows({(1, row): {"bits": {3: 2}}}) for row in range(3)},
        "the last row's B holds other bits": with_rows(
            {(1, 2): {"image": lambda image: image._replace(bits=image.bits + generator("G"))}}
        ),
        "two rows' Vs err in opposite ways": opposite(change(parts=[chunk]), change(parts=[-chunk])),
        "two rows' Us err in opposite ways": opposite(change(handles=[chunk]), change(handles=[-chunk])),
        "two rows' ciphertexts err in opposite ways": opposite(add_plaintexts(key, 1), add_plaintexts(key, -1)),
        "two folds' ciphertexts err in opposite ways": with_rows(
            {(1, 0): {"image": add_plaintexts(key, 1)}, (2, 0): {"image": add_plaintexts(key, -1)}}
        ),
        "too long, and N is understated": with_rows({(2, 1): {"bits": too_long}}),
        "too long, and C understates N": with_rows(
            {(2, 1): {"bits": too_long, "squares": 4, "image": change(parts=[none, curve.times(chunk, -3)])}}
        ),
        "too long, and the bounded sum is not that of the Cs": with_rows({(2, 1): {"bits": too_long, "squares": 4}}),
        "too long, and the sum is beyond its bound": with_rows(
            {(2, 1): {"bits": too_long, "squares": 4}, (3, 0): {"bits": {0: 4}}}
        ),
    }

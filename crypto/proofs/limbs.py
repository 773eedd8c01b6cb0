"""The prover's running sum over many rows, as exact float64 products of short limbs."""

import operator
from collections.abc import Sequence

import numpy as np

from cora.common.floats import Floats
from cora.crypto.proofs.encoding import CHALLENGE_BITS
from cora.crypto.proofs.statement import Fold
from cora.crypto.randomisers.residues import count_limbs, join_limbs, split_limbs

_CHALLENGE_LIMBS = count_limbs(CHALLENGE_BITS)
_EXACT_PRODUCTS = 1 << 21  # of two limbs of 16 bits, in one float64
_COLUMNS_AT_ONCE = 1024  # BLAS leaves a product this small on one thread, where others would only spin


class LimbSum:
    """`PlainSum` for a fold without groups.

    It keeps g = ε - 2·f, to which a row adds its challenge times the signs s = 1 - 2·b. The cross term is then
    Σ x·(ε - g·s) / 2. A limb of g grows by 16 bits with each row, so in a large fold those of x have 8 and not 16.
    """

    def __init__(self, fold: Fold, weights: list[int], masks: Sequence[int]) -> None:
        limbs = count_limbs(max(CHALLENGE_BITS, max(masks, default=0).bit_length() + 1))
        self._sum = -split_limbs([2 * mask for mask in masks], limbs).T.astype(float, order="C")
        weight_limbs = split_limbs(weights, _CHALLENGE_LIMBS)
        if (fold.rows + 1) * fold.bit_count > _EXACT_PRODUCTS:
            weight_limbs = weight_limbs.view(np.uint8)
        self._weights, places = weight_limbs.astype(float), range(0, CHALLENGE_BITS, 8 * weight_limbs.itemsize)
        self._shifts = [16 * limb + place for limb in range(limbs) for place in places]
        self._runs = [slice(at, at + _COLUMNS_AT_ONCE) for at in range(0, fold.bit_count, _COLUMNS_AT_ONCE)]
        self._all_weights, self._scale = sum(weights), 0

    def cross_term(self, bits: Sequence[int]) -> int:
        signed = self._sum * _signs(bits)
        products = np.ravel(sum(signed[:, run] @ self._weights[run] for run in self._runs))
        weighted: int = sum(map(operator.lshift, products.astype(np.int64).tolist(), self._shifts, strict=False))
        return (self._scale * self._all_weights - weighted) // 2

    def add(self, bits: Sequence[int], challenge: int) -> None:
        self._sum[:_CHALLENGE_LIMBS] += split_limbs([challenge], _CHALLENGE_LIMBS).T.astype(float) * _signs(bits)
        self._scale += challenge

    def integers(self) -> list[int]:
        return [int(self._scale - each) // 2 for each in join_limbs(self._sum.T)]


def _signs(bits: Sequence[int]) -> Floats:
    return 1.0 - 2.0 * np.frombuffer(bytes(bits), np.uint8)

"""The root's last step: it leaves the station only what the station needs."""

from collections import defaultdict

from msgspec.structs import replace

from cora.aggregation.cover import Cover
from cora.aggregation.halves import added
from cora.aggregation.plan import Plan, Question
from cora.aggregation.sums import Addition, Pair
from cora.crypto.engines import Number
from cora.crypto.packing import Plaintexts
from cora.crypto.proofs import add_handles, prove_bounds


def disguise(pair: Pair[Number], plan: Plan, question: Question, cover: Cover) -> Pair[Number]:
    """Withhold a pair below the minimum. In any other, blot out other channels, mask the flags, and add the noise."""
    if min(pair.sizes) < plan.task.min_half:
        return Pair(pair.group, pair.channels, pair.sizes)
    first: Plaintexts = defaultdict(int)
    second: Plaintexts = defaultdict(int)
    plan.layout.mask(first, second, pair.channels)
    handles, additions = list(pair.handles), []
    for index, cell in enumerate(pair.cells if plan.noisy else ()):
        noise, block, levels = plan.noise[cell.channel], plan.layout.blocks[cell.channel], cover.levels(plan.task, cell)
        to_first, to_second = noise.for_halves(noise.lasting(cover.key, b"cover", levels.levels), pair.sizes)
        for place, (pad, blur) in enumerate(zip(noise.pads, noise.blur(), strict=True)):
            block.add(first, [(place, pad + to_first[place] + blur)])
            block.add(second, [(place, pad + to_second[place] - blur)])
        bounds, proof = noise.bounds(levels.pieces), b""
        if question.setting and any(bounds):
            lifted = list(map(sum, zip(bounds, to_first, to_second, strict=True)))
            part = plan.addition_part(cell.channel, bounds)
            proof, handle = prove_bounds(question.setting, part, question.addition_context(cell), lifted)
            handles[index] = add_handles([handles[index], handle])
        additions.append(Addition(levels.pieces, proof))
    return added(replace(pair, handles=tuple(handles), additions=tuple(additions)), first, second, question.encryptor)

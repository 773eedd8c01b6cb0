"""Missing readings, error codes, and readings far from all the others."""

from collections.abc import Sequence

import numpy as np

from cora.logs.blocks import Block
from cora.logs.notes import Notes

_NINES = [9999, 99999, 999999, 999, 999.9, 9999.9, 999.99, 99.9]
_ERROR_CODES = np.array([*_NINES, *(-x for x in _NINES), -99, -127, -7999, -6999, 32767, -32768, 65535, 2**32 - 1])
_SAMPLE = 4000
_FAR = 100  # interquartile ranges
_CODE_IS_FAR = 4  # ranges of the middle 98%


def _limits(sample: np.ndarray) -> tuple[float, float, float, float]:
    """Outside the first two an error code is one; outside the last two any reading is suspect."""
    sound = sample[np.isfinite(sample) & ~np.isin(sample, _ERROR_CODES)]
    if not len(sound):
        return -np.inf, np.inf, -np.inf, np.inf
    least, low, middle, high, most = np.quantile(sound, [0.01, 0.25, 0.5, 0.75, 0.99])
    floor = abs(middle) / 20
    far = _FAR * (max(high - low, floor / 5) or most - least or 1.0)
    near = min(far, _CODE_IS_FAR * max(most - least, floor) or far)
    return max(least, low - far) - near, min(most, high + far) + near, low - far, high + far


def note_faults(blocks: Sequence[Block], channels: Sequence[np.ndarray], markers: Sequence[str], notes: Notes) -> None:
    """Blanks what stands for no reading. `channels` has the channel of each block's series, or -1 if it has none."""
    codes = [float(marker) for marker in markers if marker.lstrip("+-").replace(".", "", 1).isdecimal()]
    samples, owners = [], []
    for block, channel in zip(blocks, channels, strict=True):
        if codes:
            block.values[np.isin(block.values, codes)] = np.nan
        count = min(block.values.size, max(200, _SAMPLE * (channel.max() + 1) // len(blocks)))
        column, row = np.divmod(np.linspace(0, block.values.size - 1, count).astype(int), len(block.lines))
        samples.append(block.values[column, row])
        owners.append(channel.reshape(len(block.values), -1)[column, block.groups[row]])
    sample, owner = np.concatenate(samples), np.concatenate(owners)
    limits = np.array([_limits(sample[owner == c]) for c in (*range(max(map(max, channels)) + 1), -2)])
    for block, channel in zip(blocks, channels, strict=True):
        values, used = block.values, block.spread_out(channel >= 0)
        low, high = np.maximum(limits[:, 0], limits[:, 2]), np.minimum(limits[:, 1], limits[:, 3])
        inside = (values >= block.spread_out(low[channel])) & (values <= block.spread_out(high[channel]))
        column, row = np.divmod(np.flatnonzero(~inside if used.all() else ~inside & used), len(block.lines))
        odd, lines = values[column, row], block.lines[row]
        own = limits[channel.reshape(len(values), -1)[column, block.groups[row]]]
        coded = np.isin(odd, _ERROR_CODES)
        far = ~coded & ((odd < own[:, 2]) | (odd > own[:, 3]))
        notes.found("reading", "missing", block.file, lines[np.isnan(odd)])
        for rows, what in (
            (coded, "with an error code taken as missing"),
            (far, "far from all others, and kept unless named with --missing"),
        ):
            notes.found("reading", what, block.file, lines[rows], [f"{x:.12g}" for x in np.unique(odd[rows])[:9]])
        values[column[coded], row[coded]] = np.nan
        if not used.all():
            values[~np.broadcast_to(used, values.shape)] = np.nan

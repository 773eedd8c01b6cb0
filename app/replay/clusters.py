"""CORA's other in-network variant, for comparison. Cluster heads decrypt, so it has no privacy from them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from cora.aggregation.protocol import Status
from cora.common.errors import CoraError
from cora.nodes.attacks import Attack
from cora.replay.options import Options
from cora.replay.run import replay
from cora.sources import Source


def replay_clusters(source: Source, options: Options, attacks: Sequence[Attack | None], heads: int) -> pd.DataFrame:
    """Each head judges its own cluster, and the station averages their answers, weighted by the clusters' sizes.

    A round's status is that of the first cluster that is not `ok`.
    """
    nodes = len(source.sensors)
    if not 1 <= heads <= nodes // (2 * options.min_half):
        raise CoraError(f"{nodes} sensors fill at most {nodes // (2 * options.min_half)} clusters, not {heads}")
    values = source.array()
    for channel, attack in enumerate(attacks):
        if attack:
            values[:, :, channel] = attack.apply(values[:, :, channel])
    clusters, tables = np.array_split(values, heads, axis=1), []
    for head, cluster in enumerate(clusters):
        own = Source(source.times, range(cluster.shape[1]), source.channels, cluster.__getitem__)
        tables.append(replay(own, replace(options, seed=None if options.seed is None else options.seed + head)).table)

    def column(name: str) -> pd.DataFrame:
        return pd.concat([table[name] for table in tables], axis=1, ignore_index=True)

    def average(name: str, weights: object) -> pd.Series:
        return (column(name) * weights).sum(axis=1) / (column(name).notna() * weights).sum(axis=1)

    return tables[0][["time", "channel"]].assign(
        estimate=average("estimate", [cluster.shape[1] for cluster in clusters]),
        mean=average("mean", column("count")),
        status=[next((each for each in row if each != Status.OK), row[0]) for row in column("status").to_numpy()],
        alarm=column("alarm").max(axis=1),
        count=column("count").sum(axis=1),
    )

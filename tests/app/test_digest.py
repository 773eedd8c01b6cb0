import json

import numpy as np
import pandas as pd
import pytest

from cora.common.units import duration, size
from cora.output.digest import Digest
from cora.output.tables import write_tables

GROUPS = ["", "=north", "south"]


def results(rounds, alarms=()):
    index = pd.MultiIndex.from_product([pd.date_range("2024-01-01", periods=rounds, freq="min"), ["energy"], GROUPS])
    table = index.to_frame(index=False, name=["time", "channel", "group"])
    mean = np.random.default_rng(0).normal(20, 1, len(table))
    alarm = np.isin(np.arange(len(table)) // len(GROUPS), alarms).astype(int)
    return table.assign(
        estimate=20.0, mean=mean, total=6 * mean, uncertainty=0.0, status="ok", alarm=alarm, count=6, cause=""
    )


def in_parts(table, rounds):
    rows = rounds * len(GROUPS)
    return [table[start : start + rows] for start in range(0, len(table), rows)]


def digest_of(tables):
    digest = Digest(tuple(GROUPS[1:]))
    for table in tables:
        digest.add(table)
    return digest


def test_parts_give_the_digest_of_the_whole_and_lose_no_spike():
    short_spells = [number for start in range(0, 1200, 40) for number in (start, start + 1)]
    table = results(5000, alarms=[*short_spells, *range(1399, 2200)])
    table.loc[3 * 4321, "mean"] = 999.0
    whole, parts = digest_of([table]), digest_of(in_parts(table, 700))
    pd.testing.assert_frame_equal(whole.drawn, parts.drawn)
    assert len(parts.drawn) < len(table) / 2
    assert parts.drawn.loc[parts.drawn["plain"] == 999, "time"].tolist() == [table.loc[3 * 4321, "time"]]
    assert parts.tallies.loc["energy", ["rounds", "alarm"]].tolist() == [5000, 861]
    assert parts.spells.loc[parts.spells["shown"], "rounds"].tolist() == [2] * 9 + [801]
    assert parts.latest["group"].tolist() == GROUPS


@pytest.mark.parametrize("suffix", ["csv", "tsv", "json", "jsonl", "parquet"])
def test_a_table_in_parts_is_the_same_file(suffix, tmp_path):
    table, whole, parts = results(10), tmp_path / f"whole.{suffix}", tmp_path / f"parts.{suffix}"
    write_tables([table], whole)
    write_tables(in_parts(table, 3), parts)
    if suffix == "parquet":
        pd.testing.assert_frame_equal(pd.read_parquet(parts), table)
    else:
        assert parts.read_text() == whole.read_text()
    if suffix == "json":
        assert [row["group"] for row in json.loads(parts.read_text())] == GROUPS * 10
    if suffix == "csv":
        assert set(pd.read_csv(parts)["group"].dropna()) == {"'=north", "south"}


def test_amounts_read_well():
    assert [duration(each) for each in (0, 1.234e-5, 0.99999, 900.2)] == ["0 s", "12.3 µs", "1 s", "15 minutes"]
    assert [size(each) for each in (820.4, 1_340_000)] == ["820 bytes", "1.3 MB"]

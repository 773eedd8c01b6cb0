"""Simulated fleets of several kinds, and a quick way to run a protocol on them without roles or encryption."""

from collections import Counter

import numpy as np
import pandas as pd
from scipy.signal import lfilter

from cora import protocols
from cora.aggregation.protocol import Half
from cora.aggregation.settings import Settings
from cora.replay.run import Options, replay
from cora.sources import Source, derive_channel


def field(rounds=160, nodes=20, seed=0):
    """A daily cycle, fixed offsets and bounded noise. The spread is about 1."""
    random = np.random.default_rng(seed)
    cycle = 20 + 3 * np.sin(np.arange(rounds) / 10)[:, None]
    return cycle + np.linspace(-1.4, 1.4, nodes) + random.uniform(-0.8, 0.8, (rounds, nodes))


def _weather(random, shape, memory):
    return lfilter([np.sqrt(1 - memory**2)], [1, -memory], random.normal(size=shape), axis=0)


def solar(random):
    hours = np.arange(900)[:, None]
    sun = np.sin((hours + random.normal(0, 0.6, 12)) * np.pi / 12 - 1.5) - 0.1 + 0.25 * np.sin(hours / 1400)
    clouds = 0.7 + 0.25 * _weather(random, (900, 1), 0.93) + 0.08 * _weather(random, (900, 12), 0.5)
    return np.round(sun.clip(min=0) * random.uniform(2, 8, 12) * clouds.clip(0.05, 1), 3)


def showers(random):
    return np.round((random.random((900, 20)) < 0.1) * random.exponential(2, (900, 20)), 1)


def fronts(random):
    wetness = 0.75 * _weather(random, (900, 1), 0.9) + 0.65 * _weather(random, (900, 15), 0.6)
    return np.round(5 * (wetness - 1.2).clip(min=0) ** 1.5, 1)


def rain_after_a_dry_calibration(random):
    return np.concatenate([np.zeros((300, 20)), showers(random)])


def counters(random):
    use = random.lognormal(0, 0.7, 12) * random.gamma(1, 0.3, (900, 12))
    return np.round(random.uniform(0, 5000, 12) + use.cumsum(axis=0), 3)


def seasons(random):
    year = 8 * np.sin(np.arange(4000) / 500)[:, None]
    return 20 + random.normal(size=10) + random.normal(1, 0.3, 10) * year + random.normal(0, 0.3, (4000, 10))


def soil_with_gaps(random):
    """Levels differ far more than they move, so the mean steps whenever a probe comes or goes."""
    values = random.normal(30, 7, 14) + 2 * _weather(random, (800, 1), 0.98) + random.normal(0, 0.3, (800, 14))
    values[:300, 0] = values[:420, 1] = values[350:, 2] = values[500:, 3] = np.nan
    return values


KINDS = (solar, showers, fronts, rain_after_a_dry_calibration, counters, seasons, soil_with_gaps)


class Fleet:
    """A statistic and an estimator, joined directly."""

    def __init__(self, channel, protocol="guarded", calibration=60, **settings):
        found = protocols.find(protocol)
        self.statistic = found.statistic(channel)
        self.estimator = found.estimator(self.statistic, Settings(calibration=calibration, **settings))
        self.flags, self.memories, self.filtered = self.statistic.slots()[1].length, {}, Counter()
        self.numbers = range(0, len(self.statistic.slots()), 2)

    def reports(self, readings):
        """Open a round, and return each node's values."""
        statistic, reports = self.statistic, []
        self.estimator.announced = announced = statistic.check(self.estimator.announce())
        for node, reading in enumerate(readings):
            if admitted := statistic.admit(reading):
                values, self.memories[node] = statistic.encode(admitted[0], announced, self.memories.get(node))
                self.filtered[node] += statistic.filtered(self.memories[node])
                reports.append(values)
        return reports

    def conclude(self, reports, moved=0):
        """`moved` steps go from the second half's sums to the first's."""
        return self.estimator.conclude(self._half(reports[::2], moved), self._half(reports[1::2], -moved))

    def _half(self, reports, moved):
        counts = Counter(report[1] for report in reports)
        steps, *bases = (sum(report[slot] for report in reports) + moved for slot in self.numbers)
        return Half(len(reports), [steps, [counts[flag] for flag in range(self.flags)], *bases])

    def run(self, values):
        return pd.DataFrame([self.conclude(self.reports(readings)) for readings in values.tolist()])


def fleet_for(values, **options):
    """With the terms that a replay of these readings has."""
    return Fleet(derive_channel("x", values), **options)


def quickly(values, **options):
    return fleet_for(values, **options).run(values)


def replayed(values, attack=None, **options):
    """Through the real roles."""
    source = Source.of_array(values[:, :, None], range(len(values)), range(values.shape[1]), ["value"])
    options = {"protocol": "guarded", "calibration": 60} | options
    return replay(source, Options(engine="plain", seed=1, workers=1, **options), [attack])


def errors(table, clean):
    return np.abs(table["estimate"].to_numpy(float) - np.nanmean(clean, axis=1))


def rms(values):
    return np.sqrt(np.mean(np.square(values)))

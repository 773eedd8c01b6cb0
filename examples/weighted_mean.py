"""A protocol of your own: the weighted mean and variance, from three sums. Each weight stays with its node."""

import numpy as np

import cora

MAX_WEIGHT = 1000


class Moments(cora.Statistic):
    def slots(self):
        reach = max(-self.scale.lowest, self.scale.highest)
        return [
            cora.Slot(1, MAX_WEIGHT),
            cora.Slot(-MAX_WEIGHT * reach, MAX_WEIGHT * reach),
            cora.Slot(0, MAX_WEIGHT * reach**2),
        ]

    def encode(self, reading, parameters, memory):
        weight = memory or 1
        return (weight, weight * reading, weight * reading**2), weight


class WeightedMean(cora.Estimator):
    def conclude(self, first, second):
        weight, total, squares = (a + b for a, b in zip(first.sums, second.sums, strict=True))
        mean = self.scale.value(total, weight)
        variance = (weight * squares - total**2) / weight**2 * self.scale.value(1) ** 2
        return cora.Verdict(estimate=mean, mean=mean, extras={"variance": variance})


def weighted(weights=None):
    return cora.Protocol("moments", Moments, WeightedMean, memory=weights)


if __name__ == "__main__":
    floor_areas = [12, 30, 18, 45, 9, 22, 60, 15]
    temperatures = np.random.default_rng(1).normal(21, 1.5, size=(5, 8))
    print(cora.run(temperatures, protocol=weighted(floor_areas)))

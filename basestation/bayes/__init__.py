"""Estimation with anomalous sensors: Sihag and Tajer's schemes, and exact inference on a grid."""

from cora.basestation.bayes.hypotheses import Hypotheses, Independent, simulate
from cora.basestation.bayes.joint import Decision, Posterior, evidence, exact_posterior, isolate_optimally
from cora.basestation.bayes.model import Sensor, SensorModel
from cora.basestation.bayes.optimal import OptimalRule, chernoff_information, isolation_exponent, smallest_beta
from cora.basestation.bayes.scalable import Detector, ScalableScheme, isolate_scalably

__all__ = [
    "Decision",
    "Detector",
    "Hypotheses",
    "Independent",
    "OptimalRule",
    "Posterior",
    "ScalableScheme",
    "Sensor",
    "SensorModel",
    "chernoff_information",
    "evidence",
    "exact_posterior",
    "isolate_optimally",
    "isolate_scalably",
    "isolation_exponent",
    "simulate",
    "smallest_beta",
]

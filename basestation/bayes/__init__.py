"""Estimation with anomalous sensors: Sihag and Tajer's schemes, and exact inference on a grid."""

from cora.basestation.bayes.exact import Posterior, exact_posterior
from cora.basestation.bayes.exponents import chernoff_information, isolation_exponent
from cora.basestation.bayes.hypotheses import Hypotheses, Independent, simulate
from cora.basestation.bayes.joint import Decision, evidence, isolate_optimally
from cora.basestation.bayes.model import Sensor, SensorModel
from cora.basestation.bayes.optimal import OptimalRule, smallest_beta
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

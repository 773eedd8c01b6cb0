"""A logistic regression, each client's private data, and what the clients agree to send."""

import numpy as np

CLIENTS, POISONER, ROUNDS = 6, 0, 3
FEATURES, MOST_SAMPLES = 100, 500
MAX_NORM = 1.0
LOCAL_STEPS, LEARNING_RATE, POISON = 5, 0.5, -100

_TRUTH = np.random.default_rng(0).normal(size=FEATURES)


def samples(seed, count):
    inputs = np.random.default_rng([1, seed]).normal(size=(count, FEATURES))
    return inputs, inputs @ _TRUTH > 0


def local_update(weights, client):
    """The change that this client asks for, and its number of samples."""
    inputs, labels = samples(client, 200 + 50 * client)
    trained = weights.copy()
    for _ in range(LOCAL_STEPS):
        errors = 1 / (1 + np.exp(-inputs @ trained)) - labels
        trained -= LEARNING_RATE * errors @ inputs / len(labels)
    return (trained - weights) * (POISON if client == POISONER else 1), len(labels)


def accuracy(weights):
    inputs, labels = samples(CLIENTS, 2000)
    return np.mean((inputs @ weights > 0) == labels)

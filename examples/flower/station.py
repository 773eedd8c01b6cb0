"""The station holds the key, and decrypts only each round's weighted sum."""

import sys
from multiprocessing.connection import Listener
from pathlib import Path

import numpy as np
from model import FEATURES, MAX_NORM, MOST_SAMPLES, ROUNDS

import cora

CHANNELS = [
    cora.Channel("update", low=-MAX_NORM, high=MAX_NORM, resolution=1e-4, length=FEATURES, max_norm=MAX_NORM),
    cora.Channel("weight", low=0, high=MOST_SAMPLES, resolution=1),
]

station, board, port = cora.StationParty("weighted"), Path(sys.argv[1]), int(sys.argv[2])
with Listener(("127.0.0.1", port)) as listener, listener.accept() as aggregator:
    cards = [card.read_bytes() for card in board.glob("client-*.card")]
    terms = station.offer(CHANNELS, (board / "aggregator.card").read_bytes(), cards)
    (board / "terms").write_bytes(terms)
    aggregator.send_bytes(terms)
    for _ in range(ROUNDS):
        aggregator.send_bytes(station.announce())
        update, _ = station.conclude(aggregator.recv_bytes())
        aggregator.send_bytes(np.nan_to_num(update.to_numpy("mean")).tobytes())  # a withheld round changes nothing

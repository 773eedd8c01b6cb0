"""A kill seldom lands between sending and storing, so the order is checked here, without a broker."""

import contextlib
import time
from types import SimpleNamespace

import pytest

from cora.aggregation.aggregator import AggregatorState
from cora.crypto.links import Signer
from cora.live.aggregator import AggregatorService
from cora.live.folder import STATION, Folder
from cora.live.node import Inputs, NodeService
from cora.nodes.node import NodeState
from support import cora


def node(path):
    service = NodeService(Folder(path / "node-1"), str, Inputs())
    service._waiting[0] = 20.0, time.monotonic()
    return service, lambda: (service.store.load(NodeState) or NodeState()).report


def aggregator(path):
    service = AggregatorService(Folder(path / "root"), str, deadline=1e-9)
    return service, lambda: service.store.load(AggregatorState).released


@pytest.mark.parametrize("role", [node, aggregator])
def test_an_answer_is_stored_before_it_is_sent(role, tmp_path, public):
    cora("init", tmp_path / "t", "--nodes", 6, "--key-bits", 2048, "--protocol", "cora")
    (service, stored), station, answers = role(tmp_path / "t"), Folder(tmp_path / "t" / STATION), []
    signer = Signer(station.keyring(str).secrets[0].signing)

    def publish(topic, payload, **_):
        if "/to/" in topic:
            answers.append((payload, stored()))

    with contextlib.closing(service.store):
        service.configure()
        service.connection = SimpleNamespace(publish=publish)
        service.hear(SimpleNamespace(payload=station.plan.announce(signer, 1, bytes(public), [()]).announcement))
        service.tick()
    [(sent, stored_by_then)] = answers
    assert sent == stored_by_then

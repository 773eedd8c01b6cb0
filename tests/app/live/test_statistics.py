"""The ready protocols in live services, with proofs, a grain and epsilon."""

import pytest
import simulation
from simulation import START

from cora.aggregation.task import Channel
from cora.live.node.service import Inputs, NodeService
from support import rows

LOAD, WEIGHT = Channel("load", 0, 10, 0.1, length=2), Channel("weight", 0, 10, 1)
STATE = Channel.of_categories("state", ["off", "on"])


@pytest.mark.parametrize(
    ("protocol", "channels", "column", "expected"),
    [
        ("vector", (LOAD,), "total", {"load[0]": 21, "load[1]": 12}),
        ("variance", (LOAD,), "variance", {"load[0]": 35 / 12, "load[1]": 0}),
        ("weighted", (LOAD, WEIGHT), "mean", {"load[0]": 91 / 21, "load[1]": 2, "weight": 3.5}),
        ("categories", (STATE,), "total", {"state[off]": 4, "state[on]": 2}),
    ],
)
def test_devices_feed_each_protocol(protocol, channels, column, expected, make_world, monkeypatch):
    def node(own, key, _):
        fixed = [f"weight={own.path.name[-1]}"] if protocol == "weighted" else []
        return NodeService(own, key, Inputs(fixed=fixed))

    monkeypatch.setattr(NodeService, "start", lambda *_: None)
    monkeypatch.setattr(simulation, "Sensor", node)
    world = make_world(protocol=protocol, channels=channels, epsilon=1e5)
    for number, name in enumerate(world.names, 1):
        payload = f'{{"load": [{number}, 2], "state": "{"ON" if number < 3 else "off"}"}}'
        world.services[name].devices.take(payload.encode(), START)
    world.run(0.9)
    table = rows("station", world.path / "station", "--export")
    assert dict(zip(table["channel"], table[column], strict=True)) == pytest.approx(expected, abs=0.02)

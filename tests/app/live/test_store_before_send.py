"""A kill seldom lands between sending and storing, so the order is checked here, without a broker."""

import base64
import contextlib
import sqlite3
import threading

from cora.aggregation.wire import VERSION
from cora.live.node.service import Inputs, NodeService
from cora.parties.calls import Call


def test_whatever_a_party_sends_is_stored_by_then(make_world, monkeypatch):
    world, checked = make_world(started=False), set()

    def check(topic, payload):
        *_, direction, receiver, sender = topic.split("/")
        if direction == "down":
            link = world.folder(receiver).keyring(str).link_from(world.folder(sender).card())
            content = Call.open(payload, link).announcement
        elif payload[0] == VERSION and receiver != sender:
            content = payload
        else:
            return payload
        with contextlib.closing(sqlite3.connect(world.folder(sender).state_file)) as database:
            assert base64.b64encode(content) in database.execute("SELECT value FROM state").fetchone()[0]
        checked.add((sender.split("-")[0], direction))
        return payload

    world.on_the_way = check
    world.make_node = lambda folder: NodeService(folder, str, Inputs(command="echo 20"))
    monkeypatch.setattr(threading.Thread, "start", threading.Thread.run)  # so a command is done when its turn is
    world.start(*world.everyone)
    world.run(0.3)
    assert checked == {("station", "down"), ("root", "down"), ("node", "to"), ("root", "to")}

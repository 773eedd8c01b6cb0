"""The live services in one thread, on a clock and a broker that the test controls."""

import contextlib
import functools
import io
import os
import queue
import time
from types import SimpleNamespace

from paho.mqtt.client import topic_matches_sub

from cora.aggregation.settings import Settings
from cora.aggregation.task import Channel
from cora.live import service
from cora.live.aggregator import AggregatorService
from cora.live.connection import Message
from cora.live.files import folder
from cora.live.files.documents import Broker
from cora.live.files.folder import Folder
from cora.live.files.store import Store
from cora.live.node.service import Inputs, NodeService
from cora.live.setup import parties
from cora.live.station import feeds
from cora.live.station.feeds import Wanted
from cora.live.station.service import StationService
from cora.parties.cards import STATION
from cora.protocols.plan import Plan

INTERVAL = 60
START = 1_800_000_000  # on the hour
LEVEL = Channel("level", 0, 1000, 0.01)
_STEP = INTERVAL / 10


class Sensor(NodeService):
    """A node without a device: it reads `read(name)` when it is called, unless that gives None."""

    def __init__(self, own, passphrase, read):
        super().__init__(own, passphrase, Inputs())
        self.read, self.receipts = read, []

    def start(self, stack):
        pass

    def tick(self):
        heard = self.pending
        if heard and self.too_soon() <= 0 and (reading := self.read(self.card.name)) is not None:
            self.receipts += heard.call.receipts.values()
            devices = SimpleNamespace(report=lambda _: reading)
            self.devices.channels = dict.fromkeys(self.plan.task.channel_names, devices)
            self._take_turn(heard.question, time.time())
            self._answer(heard, self._turn_taken)
        return 0


class Wire:
    """In place of a connection."""

    connected = True

    def __init__(self, world):
        self.publish = world.publish

    def acknowledge(self, message):
        pass


class Printed(io.StringIO):
    """In place of standard output."""

    failure = ""


class World:
    def __init__(self, path, monkeypatch, nodes=6, leaves=1, **terms):
        self.path, self.elapsed = path, 0.0
        self.names = [f"node-{number + 1}" for number in range(nodes)]
        self.services, self.paused, self.clocks, self.sent = {}, set(), {}, []
        self.read = lambda name: self.elapsed // INTERVAL  # so a result shows when its readings were taken
        self.on_the_way = lambda topic, payload: payload  # None loses the message
        self.settings, self.wanted = Settings(calibration=3), Wanted()
        self._stacks, self._queued, self._running = {}, {}, None
        terms = {"channels": (LEVEL,), "protocol": "cora", "max_nodes": nodes, "key_bits": 2048} | terms
        # For speed: nothing waits for the disk, and all parties share one plan's tables.
        monkeypatch.setattr(os, "fsync", lambda _: None)
        monkeypatch.setattr(service, "write_health", lambda *_: None)
        monkeypatch.setattr(feeds, "Outlet", lambda _: Printed())
        monkeypatch.setattr(folder, "Plan", functools.cache(Plan))
        parties.create_trial(path, *parties.new_task(INTERVAL, **terms), Broker(url="mqtt://127.0.0.1"), nodes, leaves)
        monkeypatch.setattr(time, "time", lambda: START + self.elapsed + self.clocks.get(self._running, 0))
        monkeypatch.setattr(time, "monotonic", lambda: self.elapsed)
        monkeypatch.setattr(service, "_LONGEST_WAIT", 0)
        below = [f"aggregator-{number + 1}" for number in range(leaves)] if leaves > 1 else []
        self.everyone = [*self.names, *below, "root", STATION]

    def folder(self, name):
        return Folder(self.path / name)

    def make_node(self, own):
        return Sensor(own, str, lambda node: self.read(node))

    def start(self, *names):
        for name in names:
            self._running, own = name, self.folder(name)
            if name == STATION:
                made = StationService(own, str, self.settings, self.wanted)
            elif name in self.names:
                made = self.make_node(own)
            else:
                made = AggregatorService(own, str)
            self._stacks[name] = stack = contextlib.ExitStack()
            stack.callback(made.store.close)
            made.store._database.execute("PRAGMA synchronous = OFF")
            made.configure()
            made.start(stack)
            made.connection, self.services[name] = Wire(self), made
            waiting = self._queued.setdefault(name, queue.SimpleQueue())
            made.events.put(made.connected)
            while not waiting.empty():
                made.events.put(waiting.get())

    def kill(self, *names):
        for name in names:
            del self.services[name]
            self._stacks.pop(name).close()

    def publish(self, topic, payload, qos=1, retain=False):
        self.sent.append(Message(topic, payload, (0, 0, qos), retain))
        if (payload := self.on_the_way(topic, payload)) is None:
            return
        message = Message(topic, payload, (0, 0, qos))
        for running in self.services.values():
            if any(topic_matches_sub(wanted, topic) for wanted, _ in running.topics()):
                running.events.put(message)
        receiver = topic.split("/")[-2]
        if qos and "/to/" in topic and receiver not in self.services:
            self._queued.setdefault(receiver, queue.SimpleQueue()).put(message)

    def run(self, intervals):
        for _ in range(round(intervals * INTERVAL / _STEP)):
            self._settle()
            self.elapsed += _STEP

    def _settle(self):
        quiet = 0
        while quiet < 3:  # a service may take a turn to hear, and two to act
            before = len(self.sent)
            for name in [name for name in self.services if name not in self.paused]:
                self._running = name
                running = self.services[name]
                running._turn()
                if running.folder.outdated() and running.may_change_terms():
                    self.kill(name)
                    self.start(name)
            quiet = quiet + 1 if len(self.sent) == before else 0

    def messages(self, topic_part):
        return [message.payload for message in self.sent if topic_part in message.topic]

    def rows(self):
        station = self.folder(STATION)
        with contextlib.closing(Store(station.state_file, station.owner)) as store:
            return list(store.results())

    def means(self):
        """For each interval in turn, with None for one that is withheld. Each must have exactly one row."""
        rows = self.rows()
        assert [row.time for row in rows] == [START + INTERVAL * number for number in range(len(rows))]
        return [row.mean for row in rows]

"""Many nodes and a station in this process, around a real aggregator service."""

from msgspec.structs import replace

from cora.basestation.station import Result, Station
from cora.crypto import pheutil
from cora.crypto.engines import Decryptor
from cora.crypto.links import Identity, Signer
from cora.live import enrolment, parties
from cora.live.folder import STATION
from cora.live.trial import Trial
from cora.nodes.node import Node, NodeState
from cora.protocols.plan import Plan


class Crowd:
    """Takes the place of the trial's station and of the root's nodes."""

    def __init__(self, live: Trial, nodes: int) -> None:
        self._live, root, keyring = live, live.folder("root"), live.folder(STATION).keyring(str)
        self.topic, (own,), card = root.topic, keyring.secrets, root.card()
        identities = {f"n{number}": Identity() for number in range(nodes)}
        enrolment.revoke(root, list(root.members()))
        blank = replace(card, role="node", nodes=())
        parties.enroll(root, [replace(blank, name=name, keys=(each.public,)) for name, each in identities.items()])
        self.plan, key = Plan(root.terms.task), Decryptor.of(pheutil.load_private_key(own.paillier or ""))
        self.station = Station(self.plan, Signer(own.signing), key, keyring.link_from(card))
        self._nodes = [Node(self.plan, name, each.link_to(card.keys[0])) for name, each in identities.items()]
        self.tap = live.tap(f"{self.topic}/to/{STATION}/+", f"{self.topic}/from/root")

    def reports(self) -> list[bytes]:
        """For the station's open round, or its next. Node i reads i."""
        announcement = self.station.announce()
        if noise := self.plan.read(announcement).encryptor.noise:
            noise.expect(len(self._nodes))
        return [node.step(NodeState(), announcement, [index])[1] or b"" for index, node in enumerate(self._nodes)]

    def announce(self) -> None:
        self.tap.connection.publish(f"{self.topic}/from/{STATION}", self.station.announce(), retain=True)

    def opened(self) -> bool:
        return self.station.announce() in self.tap.heard("/from/root")

    def send(self, messages: list[bytes], receiver: str = "root") -> None:
        """Returns once the broker has them all."""
        for message in messages:
            self.tap.connection.publish(f"{self.topic}/to/{receiver}/crowd", message)
        self.tap.connection.flush(60)

    def result(self) -> Result:
        prefix = self.plan.read(self.station.announce()).sums_prefix
        releases = self._live.wait_for(lambda: [m for m in self.tap.heard("/to/") if m.startswith(prefix)], "a release")
        return self.station.conclude(releases[0])[0]

"""One MQTT 5 connection. Its network thread only passes events on, so no message can stop it."""

import functools
import ipaddress
import logging
import socket
import sys
import time
from collections.abc import Callable, Sequence
from queue import SimpleQueue
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from paho.mqtt.client import Client, MQTTMessage, MQTTMessageInfo
from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.subscribeoptions import SubscribeOptions

from cora.common.errors import CoraError
from cora.live.folder import Broker

IN_FLIGHT = 2000  # messages that the broker may send ahead of our acknowledgements

Events = SimpleQueue[Any]  # of messages, and of calls to make on the service's own thread

_MAX_PACKET_BYTES = 16_000_000
_MAX_PAYLOAD_BYTES = 1_000_000
_SESSION_SECONDS = 86_400
_log = logging.getLogger("cora")


class Message(NamedTuple):
    topic: str
    payload: bytes
    missing: bytes | None  # a reminder's senders; None means all
    receipt: tuple[int, int, int]  # the connection's number, the message's, and its QoS


def address(broker: Broker) -> tuple[str, int, bool]:
    """Host, port, and whether to use TLS."""
    try:
        url = urlsplit(broker.url)
        port = url.port
    except ValueError as error:
        raise CoraError(f"the broker's address is malformed: {error}") from None
    if url.scheme not in ("mqtt", "mqtts") or not url.hostname or url.username:
        raise CoraError("a broker's address is mqtts://HOST[:PORT] or mqtt://HOST[:PORT], without a login")
    try:
        local = ipaddress.ip_address(url.hostname).is_loopback
    except ValueError:
        local = url.hostname == "localhost"
    if url.scheme == "mqtt" and not local and not broker.insecure:
        raise CoraError(f"{url.hostname} is not on loopback, so it needs TLS: use mqtts://, or pass --insecure")
    return url.hostname, port or (8883 if url.scheme == "mqtts" else 1883), url.scheme == "mqtts"


class Connection:
    """With a `session`, the broker queues messages while we are away, and each waits for `acknowledge`."""

    def __init__(
        self,
        broker: Broker,
        events: Events,
        topics: Sequence[tuple[str, SubscribeOptions]] = (),
        *,
        login: tuple[str, str] | None = None,
        session: str = "",
        on_connect: Callable[[], object] = lambda: None,
        on_message: Callable[[Message], object] | None = None,
    ) -> None:
        host, port, tls = address(broker)
        self._url, self._events, self._topics = broker.url, events, list(topics)
        self._on_connect, self._on_message = on_connect, on_message
        self._number, self._complaint, self.connected = 0, "", False
        self._last: MQTTMessageInfo | None = None
        self._client = client = Client(
            CallbackAPIVersion.VERSION2, session, protocol=MQTTProtocolVersion.MQTTv5, manual_ack=bool(session)
        )
        if login:
            client.username_pw_set(*login)
        if tls:
            client.tls_set(broker.ca_file or None)
        client.reconnect_delay_set(0.1, 5)  # type: ignore[arg-type]
        client.on_socket_open = lambda _, __, sock: sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # type: ignore[attr-defined]
        client.on_connect, client.on_disconnect, client.on_message = self._connected, self._lost, self._received
        client.on_connect_fail = lambda *_: self._complain(f"cannot reach {self._url}: {sys.exception()}")
        properties = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
        properties.ReceiveMaximum, properties.MaximumPacketSize = IN_FLIGHT, _MAX_PACKET_BYTES
        properties.SessionExpiryInterval = _SESSION_SECONDS if session else 0
        client.connect_async(host, port, clean_start=not session, properties=properties)
        client.loop_start()

    def _complain(self, complaint: str) -> None:
        if complaint != self._complaint:
            self._complaint = complaint
            _log.warning("%s; trying again", complaint)

    def _connected(self, client: Client, _: Any, __: Any, reason: Any, ___: Any) -> None:
        if reason.is_failure:
            self._complain(f"{self._url} refuses the connection: {reason}")
            return
        _log.info("connected to %s", self._url)
        if self._topics:
            client.subscribe(self._topics)
        self.connected, self._complaint = True, ""
        self._events.put(self._on_connect)

    def _lost(self, _: Any, __: Any, ___: Any, reason: Any, ____: Any) -> None:
        if self.connected and reason.is_failure:
            self._complain(f"lost the connection to {self._url}")
        self.connected, self._number = False, self._number + 1

    def _received(self, _: Any, __: Any, received: MQTTMessage) -> None:
        payload = bytes(received.payload) if len(received.payload) <= _MAX_PAYLOAD_BYTES else b"oversized"
        missing = getattr(received.properties, "CorrelationData", None)
        message = Message(received.topic, payload, missing, (self._number, received.mid, received.qos))
        self._events.put(functools.partial(self._on_message, message) if self._on_message else message)
        while self._events.qsize() > 2 * IN_FLIGHT and self.connected:  # a flood waits at the broker, not in memory
            time.sleep(0.01)

    def acknowledge(self, message: Message) -> None:
        """After a reconnection its number may belong to another message; the broker then sends it again."""
        number, *receipt = message.receipt
        if number == self._number:
            self._client.ack(*receipt)

    def publish(self, topic: str, payload: bytes, *, retain: bool = False, missing: bytes | None = None) -> None:
        """Nothing queues up while the broker is away: each role sends again what still matters."""
        properties = None
        if missing:
            properties = Properties(PacketTypes.PUBLISH)  # type: ignore[no-untyped-call]
            properties.CorrelationData = missing
        if self.connected:
            self._last = self._client.publish(topic, payload, 1, retain, properties)

    def listen(self, topics: Sequence[tuple[str, SubscribeOptions]]) -> None:
        """To these instead of the ones before."""
        for topic in {name for name, _ in self._topics} - {name for name, _ in topics}:
            self._client.unsubscribe(topic)
        self._topics = list(topics)
        self._client.subscribe(self._topics)

    def flush(self, seconds: float) -> None:
        """Wait until the broker has all that was published."""
        if self.connected and self._last and not self._last.rc:
            self._last.wait_for_publish(seconds)

    def close(self) -> None:
        self.flush(2)
        self.connected = False
        self._client.disconnect()
        self._client.loop_stop()

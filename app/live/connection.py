"""Topics, and one MQTT connection. Its network thread only passes events on, so no message can stop it."""

import functools
import ipaddress
import logging
import secrets
import socket
import sys
import threading
import time
from collections.abc import Callable, Sequence
from queue import SimpleQueue
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from paho.mqtt.client import Client, MQTTMessage, MQTTMessageInfo
from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode
from paho.mqtt.subscribeoptions import SubscribeOptions

from cora.common.errors import CoraError
from cora.live.files.documents import Broker
from cora.live.files.health import Health

IN_FLIGHT = 2000  # messages that the broker may send ahead of our acknowledgements

Events = SimpleQueue[Any]  # of messages, and of calls to make on the service's own thread

_MAX_PACKET_BYTES = 16_000_000
_ECHO_SECONDS = 3.0
_SESSION_SECONDS = 86_400
_log = logging.getLogger("cora")
DISCOVERY = "homeassistant"  # under which Home Assistant looks for new sensors


class Topics(NamedTuple):
    """Where each kind of message goes on the broker. `mosquitto.py` holds every party to its own topics."""

    prefix: str

    def up(self, receiver: str, sender: str) -> str:
        """For reports and half-sums."""
        return f"{self.prefix}/to/{receiver}/{sender}"

    def down(self, receiver: str, sender: str) -> str:
        """For calls."""
        return f"{self.prefix}/down/{receiver}/{sender}"

    @property
    def offer(self) -> str:
        return f"{self.prefix}/offer"

    @property
    def results(self) -> str:
        return f"{self.prefix}/results"


class Message(NamedTuple):
    topic: str
    payload: bytes
    delivery: tuple[int, int, int]  # the connection's number, the message's, and its QoS
    retained: bool = False  # the broker had kept it from before we subscribed


class OwnBroker(NamedTuple):
    """One that a party's owner runs, for devices or for results."""

    broker: Broker
    login: tuple[str, str] | None


class Address(NamedTuple):
    host: str
    port: int
    tls: bool


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def address(broker: Broker) -> Address:
    try:
        url = urlsplit(broker.url)
        port = url.port
    except ValueError as error:
        raise CoraError(f"the broker's address is malformed: {error}") from None
    if url.scheme not in ("mqtt", "mqtts") or not url.hostname or url.username:
        raise CoraError("a broker's address is mqtts://HOST[:PORT] or mqtt://HOST[:PORT], without a login")
    if url.scheme == "mqtt" and not is_loopback(url.hostname) and not broker.insecure:
        raise CoraError(f"{url.hostname} is not on loopback, so it needs TLS: use mqtts://, or pass --insecure")
    tls = url.scheme == "mqtts"
    return Address(url.hostname, port or (8883 if tls else 1883), tls)


class Connection:
    """With a `session`, the broker queues messages while we are away, and each waits for `acknowledge`.

    What goes wrong is noted in `health`, under `subject`. A broker may grant a subscription and then deliver nothing,
    so on connecting we send ourselves a message on the topic `echo`. The task's broker needs MQTT 5. Any other is named
    by `options`, such as --device, and is spoken to in MQTT 3.1.1, which every broker knows.
    """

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
        health: Health | None = None,
        subject: str = "broker",
        max_bytes: int = 1_000_000,
        echo: str = "",
        options: str = "",
    ) -> None:
        host, port, tls = address(broker)
        self._url, self._events, self._topics = broker.url, events, list(topics)
        self._on_connect, self._on_message = on_connect, on_message
        self._health, self._subject = health or Health(), subject
        self._max_bytes, self._echo, self._options = max_bytes, echo, options
        self._number, self.connected, self._closed = 0, False, False
        self._last: MQTTMessageInfo | None = None
        self._topic_of: dict[int, str] = {}  # by the number of the message that we published
        self._denied: set[str] = set()
        self._subscribed: list[str] = []
        self._echo_timer: threading.Timer | None = None
        self._client = client = Client(
            CallbackAPIVersion.VERSION2,
            session or f"cora{secrets.token_hex(8)}",  # every broker must accept 23 letters and digits
            clean_session=not session if options else None,
            protocol=MQTTProtocolVersion.MQTTv311 if options else MQTTProtocolVersion.MQTTv5,
            manual_ack=bool(session),
        )
        if login:
            client.username_pw_set(*login)
        if tls:
            client.tls_set(broker.ca_file or None)
        client.reconnect_delay_set(0.1, 5)  # type: ignore[arg-type]
        client.on_socket_open = lambda _, __, sock: sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # type: ignore[attr-defined]
        client.on_connect, client.on_connect_fail, client.on_disconnect = self._connected, self._unreached, self._lost
        client.on_subscribe, client.on_publish, client.on_message = self._granted, self._published, self._received
        if options:
            client.connect_async(host, port)
        else:
            properties = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
            properties.ReceiveMaximum, properties.MaximumPacketSize = IN_FLIGHT, max(_MAX_PACKET_BYTES, 2 * max_bytes)
            properties.SessionExpiryInterval = _SESSION_SECONDS if session else 0
            client.connect_async(host, port, clean_start=not session, properties=properties)
        client.loop_start()

    def _unreached(self, *_: object) -> None:
        cause = f"cannot reach {self._url}: {sys.exception()}"
        fix = "check that the broker runs at that address and, for TLS, that its certificate names it. Trying again"
        self._health.problem(self._subject, cause, fix)

    def _connected(self, client: Client, _: object, __: object, reason: ReasonCode, offer: Properties | None) -> None:
        if reason.is_failure:
            if self._options:
                fix = f"check {self._options}-user and {self._options}-password-file"
            elif reason == "Unsupported protocol version":
                fix = "Cora's broker must speak MQTT 5"
            else:
                fix = "the broker's owner must enroll this party's card, and reload the broker"
            self._health.problem(self._subject, f"{self._url} refuses the connection: {reason}", f"{fix}. Trying again")
            return
        _log.info("connected to %s", self._url)
        # paho ignores the broker's Receive Maximum, and its public setter refuses once connected.
        allowed = getattr(offer, "ReceiveMaximum", client.max_inflight_messages)
        client._max_inflight_messages = min(client.max_inflight_messages, allowed)
        self._health.solved(self._subject)
        self._subscribe()
        self.connected = True
        if self._echo:
            self._events.put(self._send_echo)
        self._events.put(self._on_connect)

    def _subscribe(self) -> None:
        topics = self._topics + ([(self._echo, SubscribeOptions(qos=0))] if self._echo else [])
        self._subscribed = [topic for topic, _ in topics]
        if topics:
            self._client.subscribe([(topic, how.QoS) for topic, how in topics] if self._options else topics)

    def _granted(self, _client: object, _data: object, _number: int, reasons: list[ReasonCode], *_: object) -> None:
        denied = [topic for topic, reason in zip(self._subscribed, reasons, strict=False) if reason.is_failure]
        if denied:
            self._denies("reading", f"{self._url} denies subscribing to {', '.join(denied)}")
        else:
            self._health.solved(f"{self._subject} reading")

    def _send_echo(self) -> None:
        """The wait begins only now, since the service's thread may have been busy."""
        self._stop_waiting_for_echo()
        self._echo_timer = threading.Timer(_ECHO_SECONDS, self._no_echo)
        self._echo_timer.daemon = True
        self._echo_timer.start()
        self.publish(self._echo, b"echo")

    def _no_echo(self) -> None:
        if self.connected and self._echo not in self._denied:
            self._denies("reading", f"{self._url} denies reading: a message that we sent ourselves did not come back")

    def _published(self, _client: object, _data: object, number: int, reason: ReasonCode, *_: object) -> None:
        if reason.is_failure or self._denied:
            # On the service's thread, where `publish` has noted the topic by then.
            self._events.put(functools.partial(self._note_answer, number, reason))

    def _note_answer(self, number: int, reason: ReasonCode) -> None:
        if (topic := self._topic_of.pop(number, None)) is None:
            return
        if reason.is_failure:
            self._denied.add(topic)
            self._denies("writing", f"{self._url} denies publishing on {min(self._denied)}: {reason}")
            return
        self._denied -= {topic, self._echo}
        if not self._denied:
            self._health.solved(f"{self._subject} writing")

    def _denies(self, what: str, cause: str) -> None:
        self._health.problem(f"{self._subject} {what}", cause, "the broker's owner must allow that in its access list")

    def _stop_waiting_for_echo(self) -> None:
        if self._echo_timer:
            self._echo_timer.cancel()

    def _lost(self, *_: object) -> None:
        self._stop_waiting_for_echo()
        fix = "if that repeats, look in the broker's log for a second client with this login. Trying again"
        if self.connected:
            self._health.problem(self._subject, f"lost the connection to {self._url}", fix)
        elif not self._closed and self._subject not in self._health.problems:
            fix = "check that it is a broker, and whether it wants mqtt:// or mqtts://. Trying again"
            self._health.problem(self._subject, f"{self._url} hangs up without an answer", fix)
        self.connected, self._number = False, self._number + 1

    def _received(self, _: object, __: object, received: MQTTMessage) -> None:
        if self._echo:
            self._stop_waiting_for_echo()
            if received.topic == self._echo:
                self._health.solved(f"{self._subject} reading")
                self._client.ack(received.mid, received.qos)
                return
        payload = bytes(received.payload) if len(received.payload) <= self._max_bytes else b"oversized"
        message = Message(received.topic, payload, (self._number, received.mid, received.qos), received.retain)
        self._events.put(functools.partial(self._on_message, message) if self._on_message else message)
        while self._events.qsize() > 2 * IN_FLIGHT and self.connected:  # a flood waits at the broker, not in memory
            time.sleep(0.01)

    def acknowledge(self, message: Message) -> None:
        """After a reconnection its number may belong to another message; the broker then sends it again."""
        connection, number, qos = message.delivery
        if connection == self._number:
            self._client.ack(number, qos)

    def publish(self, topic: str, payload: bytes, *, qos: int = 1, retain: bool = False) -> None:
        """Nothing queues up while the broker is away: each role sends again what still matters."""
        if self.connected:
            self._last = self._client.publish(topic, payload, qos, retain)
            if qos:
                self._topic_of[self._last.mid] = topic
                if len(self._topic_of) > IN_FLIGHT:
                    del self._topic_of[next(iter(self._topic_of))]

    def flush(self, seconds: float) -> None:
        """Wait until the broker has all that was published."""
        if self.connected and self._last and not self._last.rc:
            self._last.wait_for_publish(seconds)

    def close(self) -> None:
        self.flush(2)
        self.connected, self._closed = False, True
        self._stop_waiting_for_echo()
        self._client.disconnect()
        self._client.loop_stop()

"""Feeds each role arbitrary messages, also under valid seals and signatures. Run it to fuzz with atheris."""

import contextlib
import functools
import struct
import sys
from pathlib import Path

PROTOCOLS = ("guarded", "cora", "histogram")


@functools.cache
def deployment(protocol):
    from cora.aggregation.task import Channel
    from support import Deployment

    net = Deployment(6, (Channel("a", -50, 150, 0.01), Channel("b", 0, 1e9, 1e-6)), protocol=protocol)
    for index in range(7):
        net.round([[20 + node + index / 3, 1e5 * node] for node in range(6)])
    net.reports = net.report([[21, 5]] * 6)
    return net


def feed(data):
    """A role may refuse a message, and may do nothing else about it."""
    import msgspec

    from cora.aggregation.aggregator import Aggregator
    from cora.aggregation.wire import CONTEXT_BYTES, HEADER, Refused, sender_id
    from cora.basestation.station import Station

    if len(data) < 2:
        return
    net, kind, body = deployment(PROTOCOLS[data[0] % 3]), data[1] % 6, data[2:]
    plan = net.plan
    question = plan.read(net.announcement)
    aggregator = Aggregator(plan, "root", net.upstream, net.links, state=net.aggregator.state)
    station = Station(plan, net.signer, net.key, net.upstream, net.settings, state=net.station.state)
    header = HEADER.pack(1, 1, plan.id, question.round + 1)

    def sealed(prefix, name, link, genuine):
        """The genuine body with the fuzzer's bytes laid over it, so that most inputs get past the length check."""
        size, context = len(genuine), prefix + sender_id(name)
        changed = (int.from_bytes(genuine) ^ int.from_bytes(body)).to_bytes(size) if len(body) <= size else body
        return context + link.seal(changed, context)

    def opened(message, link):
        return link.open(message[CONTEXT_BYTES:], message[:CONTEXT_BYTES])

    message = body
    if kind == 1:
        message = question.report_prefix + body
    elif kind == 2:
        message = net.signer.sign(header + body)
    elif kind == 3:
        terms = msgspec.msgpack.decode(net.announcement[HEADER.size : -64])
        for place, value in struct.iter_unpack("<Bd", body[: len(body) // 9 * 9]):
            if parameters := terms[1][place % 2]:
                parameters[place // 2 % len(parameters)] = value
        message = net.signer.sign(header + msgspec.msgpack.encode(terms))
    elif kind == 4:
        message = sealed(question.report_prefix, "0", net.links["0"], opened(net.reports[0], net.links["0"]))
    for each in (message, *net.reports):
        aggregator.receive(each)
    release = aggregator.release(bytes)
    if kind == 5:
        message = sealed(question.sums_prefix, "root", net.upstream, opened(release, net.upstream))
    for role in (aggregator.open, station.conclude, lambda each: net.nodes[0].step(net.states[0], each, [149, 0])):
        for each in (message, release):
            with contextlib.suppress(Refused):
                role(each)
    station.announce()


if __name__ == "__main__":
    import atheris

    sys.path.insert(0, str(Path(__file__).parents[1]))
    with atheris.instrument_imports(include=["cora"]):
        import support  # noqa: F401
    atheris.Setup(sys.argv, feed)
    atheris.Fuzz()

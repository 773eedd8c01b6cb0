"""Feeds each role arbitrary messages, also under valid seals and signatures. Run it to fuzz with atheris."""

import contextlib
import functools
import sys
from pathlib import Path

SETUPS = (
    {"protocol": "guarded", "grain": 0.5, "group": "g=[0-5]"},
    {"protocol": "cora"},
    {"protocol": "histogram"},
    {"protocol": "cora", "grain": 0.5, "proofs": True},
)
KINDS = ("raw", "report prefix", "announcement", "parameters", "report", "release", "child's sums", "roster")


@functools.cache
def deployment(setup):
    from cora.aggregation.aggregator import Aggregator
    from cora.aggregation.task import Channel
    from support import Deployment

    net = Deployment(7, (Channel("a", -50, 150, 0.01), Channel("b", 0, 1e9, 1e-6)), **SETUPS[setup])
    for index in range(1 if net.task.proofs else 7):
        net.round([[20 + node + index / 3, 1e5 * node] for node in range(7)])
    net.reports = net.report([[21, 5]] * 6)
    net.opened = net.aggregator.state
    child = Aggregator(net.plan, "child", net.upstream, net.links, root=False, state=net.opened)
    for report in net.reports:
        child.receive(report)
        net.aggregator.receive(report)
    net.sums, net.release = child.release(), net.aggregator.release()
    return net


def laid_over(genuine, data):
    """The genuine bytes with the fuzzer's changes, each a place and a byte, so that most inputs get far."""
    changed = bytearray(genuine)
    for at in range(0, len(data) - 2, 3):
        changed[int.from_bytes(data[at : at + 2]) % len(changed)] ^= data[at + 2]
    return bytes(changed) if len(data) % 3 < 2 else data


def resealed(message, link, data):
    from cora.aggregation.wire import CONTEXT_BYTES

    context = message[:CONTEXT_BYTES]
    return context + link.seal(laid_over(link.open(message[CONTEXT_BYTES:], context), data), context)


def feed(data):
    """A role may refuse a message, and may do nothing else about it."""
    import msgspec

    from cora.aggregation.aggregator import Aggregator, Child
    from cora.aggregation.wire import HEADER, VERSION, Announced, MessageKind, Refused

    if len(data) < 2:
        return
    net, kind, body = deployment(data[0] % len(SETUPS)), KINDS[data[1] % len(KINDS)], data[2:]
    header = HEADER.pack(VERSION, MessageKind.ANNOUNCEMENT, net.plan.id, net.question.round + 1)
    terms, roster, message = net.announcement[HEADER.size : -64], net.station.roster_bytes, body
    if kind == "report prefix":
        message = net.question.report_prefix + body
    elif kind == "announcement":
        message = net.signer.sign(header + laid_over(terms, body))
    elif kind == "parameters":
        decoded = msgspec.msgpack.decode(terms, type=Announced)
        decoded.parameters[0] = laid_over(decoded.parameters[0], body)
        message = net.signer.sign(header + msgspec.msgpack.encode(decoded))
    elif kind == "report":
        message = resealed(net.reports[0], net.links["0"], body)
    elif kind in ("release", "child's sums"):
        message = resealed(net.release if kind == "release" else net.sums, net.upstream, body)
    elif kind == "roster":
        message, roster = net.signer.sign(header + terms), laid_over(roster or b"\x80", body)
    members = {"children": {"child": Child(net.upstream, range(7))}} if kind == "child's sums" else {"nodes": net.links}
    root, station = Aggregator(net.plan, "root", net.upstream, **members, state=net.opened), net.restarted_station()
    for each in (message, *net.reports):
        root.receive(each)
    release = root.release(bytes)
    roles = (
        lambda each: root.open(each, roster),
        station.conclude,
        lambda each: net.nodes[0].step(net.states[0], each, [149, 0]),
    )
    for role in roles:
        for each in (message, release):
            with contextlib.suppress(Refused):
                role(each)
    station.resume()  # a changed release may have failed the audit
    station.announce()


if __name__ == "__main__":
    import atheris

    sys.path.insert(0, str(Path(__file__).parents[1]))
    with atheris.instrument_imports(include=["cora"]):
        import support  # noqa: F401
    atheris.Setup(sys.argv, feed)
    atheris.Fuzz()

"""Federated averaging: six clients fit one line, and nobody sees a client's data or its model.

Every party is a process of its own, and makes its keys there. This script is only the transport between them: it
passes cards, terms and sealed messages through pipes. In real use, owners exchange cards in a way they trust.
"""

import asyncio
import base64
import random
import sys

import cora

CLIENTS, ROUNDS = 6, 4
SLOPE, INTERCEPT = 1.5, -0.5  # what the clients' data follows
LOCAL_STEPS, LEARNING_RATE = 10, 0.5
CHANNELS = [
    cora.Channel("model", low=-4, high=4, resolution=1e-4, length=2),
    cora.Channel("weight", low=0, high=1000, resolution=1),  # a client's number of samples
]


def send(*messages):
    print(*(base64.b64encode(each).decode() for each in messages), flush=True)


def receive():
    return [base64.b64decode(each) for each in input().split()]


def train(model, samples):
    slope, intercept = model
    for _ in range(LOCAL_STEPS):
        errors = [(slope * x + intercept - y, x) for x, y in samples]
        slope -= LEARNING_RATE * sum(error * x for error, x in errors) / len(samples)
        intercept -= LEARNING_RATE * sum(error for error, _ in errors) / len(samples)
    return [slope, intercept]


def client(name):
    private = random.Random(name)
    inputs = [private.uniform(-1, 1) for _ in range(private.randint(20, 200))]
    samples = [(x, SLOPE * x + INTERCEPT + private.gauss(0, 0.1)) for x in inputs]
    node = cora.NodeParty(name)
    send(node.card)
    terms, aggregator_card = receive()
    node.join(terms, aggregator_card)
    for _ in range(ROUNDS):
        call, model = receive()
        send(node.report(call, train(map(float, model.split()), samples), len(samples)))


def aggregator():
    root = cora.AggregatorParty()
    send(root.card)
    terms, *node_cards = receive()
    root.join(terms, node_cards)
    for _ in range(ROUNDS):
        (call,) = receive()
        send(*root.open(call).values())  # in the order of the cards
        for report in receive():
            root.receive(report)
        send(root.release())


def station():
    server = cora.StationParty("weighted")
    aggregator_card, *node_cards = receive()
    send(server.offer(CHANNELS, aggregator_card, node_cards))
    model = [0.0, 0.0]
    for _ in range(ROUNDS):
        send(server.announce(), "{} {}".format(*model).encode())  # the shared model is no secret
        (release,) = receive()
        model = server.conclude(release)[0].estimate
    send("slope {:.2f}, intercept {:.2f}".format(*model).encode())


class Peer:
    """The transport's end of the pipes to one party."""

    @classmethod
    async def start(cls, *arguments):
        peer, pipe = cls(), asyncio.subprocess.PIPE
        peer.process = await asyncio.create_subprocess_exec(
            sys.executable, __file__, *arguments, stdin=pipe, stdout=pipe, limit=2**24
        )
        return peer

    def tell(self, *messages):
        self.process.stdin.write(b" ".join(map(base64.b64encode, messages)) + b"\n")

    async def hear(self):
        return [base64.b64decode(each) for each in (await self.process.stdout.readuntil()).split()]


async def from_each(peers):
    return [message for (message,) in await asyncio.gather(*(peer.hear() for peer in peers))]


async def transport():
    server, root = await Peer.start("station"), await Peer.start("aggregator")
    clients = [await Peer.start("client", f"client-{number}") for number in range(CLIENTS)]
    aggregator_card, *node_cards = await from_each([root, *clients])
    server.tell(aggregator_card, *node_cards)
    (terms,) = await server.hear()
    root.tell(terms, *node_cards)
    for each in clients:
        each.tell(terms, aggregator_card)

    for _ in range(ROUNDS):
        call, model = await server.hear()
        root.tell(call)
        for each, own_call in zip(clients, await root.hear(), strict=True):
            each.tell(own_call, model)
        root.tell(*await from_each(clients))
        server.tell(*await root.hear())
    (answer,) = await server.hear()
    print(f"After {ROUNDS} rounds: {answer.decode()}")
    await asyncio.gather(*(peer.process.wait() for peer in (server, root, *clients)))


if __name__ == "__main__":
    if sys.argv[1:]:
        {"station": station, "aggregator": aggregator, "client": client}[sys.argv[1]](*sys.argv[2:])
    else:
        asyncio.run(transport())

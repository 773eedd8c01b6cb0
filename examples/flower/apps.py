"""Flower's clients are Cora's nodes, and its server is the aggregator. Neither has the key that decrypts."""

import time
from multiprocessing.connection import Client
from pathlib import Path

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp
from model import CLIENTS, FEATURES, ROUNDS, accuracy, local_update

import cora

client = ClientApp()
server = ServerApp()


@client.query()
def enrol(message, context):
    node = cora.NodeParty(f"client-{context.node_config['number']}")
    context.state["cora"] = ConfigRecord({"party": bytes(node), "joined": False})
    Path(context.run_config["board"], f"{node.name}.card").write_bytes(node.card)
    return Message(RecordDict({"cora": ConfigRecord({"name": node.name})}), reply_to=message)


@client.train()
def train(message, context):
    kept, board = context.state["cora"], Path(context.run_config["board"])
    node = cora.NodeParty.from_bytes(kept["party"])  # Flower starts a new process for each message
    if not kept["joined"]:
        node.join((board / "terms").read_bytes(), (board / "aggregator.card").read_bytes())
    (weights,) = message.content["model"].to_numpy_ndarrays()
    update, samples = local_update(weights, context.node_config["number"])
    report = node.report(message.content["cora"]["call"], update, samples)
    context.state["cora"] = ConfigRecord({"party": bytes(node), "joined": True})
    return Message(RecordDict({"cora": ConfigRecord({"report": report})}), reply_to=message)


@server.main()
def aggregate(grid, context):
    aggregator, board = cora.AggregatorParty(), Path(context.run_config["board"])
    (board / "aggregator.card").write_bytes(aggregator.card)
    while len(ids := list(grid.get_node_ids())) < CLIENTS:
        time.sleep(1)
    replies = grid.send_and_receive([Message(RecordDict(), each, "query") for each in ids])
    id_of = {reply.content["cora"]["name"]: reply.metadata.src_node_id for reply in replies}

    weights = np.zeros(FEATURES)
    with Client(("127.0.0.1", context.run_config["station-port"])) as station:
        aggregator.join(station.recv_bytes(), [card.read_bytes() for card in board.glob("client-*.card")])
        for number in range(1, ROUNDS + 1):
            messages = []
            for name, call in aggregator.open(station.recv_bytes()).items():
                content = RecordDict({"model": ArrayRecord([weights]), "cora": ConfigRecord({"call": call})})
                messages.append(Message(content, id_of[name], "train"))
            for reply in grid.send_and_receive(messages):
                if reply.has_content():
                    aggregator.receive(reply.content["cora"]["report"])
            station.send_bytes(aggregator.release())
            weights += np.frombuffer(station.recv_bytes())
            print(f"Round {number}: accuracy {accuracy(weights):.1%}")

"""A task's terms in plain words, for someone who must decide whether to take part."""

from cora.aggregation.protocol import Protocol
from cora.aggregation.task import Channel, Task
from cora.common.units import duration

_READINGS = {
    "level": "the latest reading",
    "counter": "how much the meter has risen since the round before",
    "amount": "the sum of the amounts that the device sent since the round before",
}


def describe(task: Task, protocol: Protocol) -> dict[str, list[str]]:
    """Sentences, by heading. What `protocol` discloses comes from the reader's own copy of it."""
    sections = {
        "What is collected": _collected(task),
        "Who learns what": _learned(task, protocol),
        "What the results can show about you": _shown(task),
        "Whom you must trust": [
            "The aggregator and the station must have different owners. Together they can read every reading.",
            "Whoever controls most of the nodes learns about the rest.",
        ],
        "Weaker than the default terms": [f"Here {weakness}." for weakness in task.weaknesses()],
    }
    return {heading: lines for heading, lines in sections.items() if lines}


def _amount(number: float, channel: Channel) -> str:
    return f"{number:.12g} {channel.unit}".strip()


def _collected(task: Task) -> list[str]:
    when = f"Every {duration(task.interval)}" if task.interval else "In each round"
    limit = f", and never more often than every {duration(task.shortest_pause)}" if task.shortest_pause else ""
    lines = [f"{when}, from each of up to {task.max_nodes:,} nodes{limit}:", *map(_reading, task.channels)]
    if task.pace:
        lines.append(f"Devices may send as seldom as every {duration(task.pace)}.")
    return lines


def _reading(channel: Channel) -> str:
    if channel.categories:
        return f"{channel.name}: one of {', '.join(channel.categories)}."
    what = f"{channel.length:,} numbers, each" if channel.length else f"{_READINGS[channel.kind]},"
    span = f"from {channel.low:.12g} to {_amount(channel.high, channel)}"
    line = f"{channel.name}: {what} {span}, in steps of {channel.resolution:.12g}."
    if channel.max_norm:
        line += (
            f" A vector whose Euclidean length is above {_amount(channel.max_norm, channel)} is scaled down to that."
        )
    return line


def _learned(task: Task, protocol: Protocol) -> list[str]:
    groups = f", and of each group ({', '.join(task.groups)})" if task.groups else ""
    halves = ", and the blurred sums of two random halves of them" if protocol.uses_halves else ""
    return [
        "Your readings leave your machine only encrypted.",
        f"The station, and the readers that it names, learn each round's total and mean of all nodes{groups}. "
        f"A total of fewer than {task.quorum} nodes is never decrypted.",
        f"The station also learns who was counted{halves}.",
        f"Under the protocol {task.protocol} it learns {protocol.discloses}.",
        *(
            f"The station may count readings of {each.name} in bins as narrow as {_amount(each.narrowest_bin, each)}."
            for each in task.channels
            if protocol.counts_in_bins and not each.categories
        ),
        "The aggregators and the broker learn when you report, but not what. The broker's owner also sees any "
        "results that the station publishes there.",
    ]


def _shown(task: Task) -> list[str]:
    if task.epsilon:
        return [
            f"Every round gets noise for differential privacy, with an epsilon of {task.epsilon:g}. "
            "That adds up over the rounds; `cora status` shows the sum."
        ]
    if not task.cohorts:
        return [
            "Totals are exact, and every report counts. So whoever sees the results can work out your reading when "
            "you drop out or come back, and the station can make that happen at will by dropping your messages."
        ]
    mates = task.min_half - 1
    window = f"{task.window:,} rounds" + (f" ({duration(task.window * task.interval)})" if task.interval else "")
    return [
        f"Totals are exact. You are counted only together with your cohort: at least {mates} other nodes, your mates. "
        f"So within {window} the totals cannot tell your readings from theirs. While a mate is silent, you are not "
        "counted either.",
        "A station that drops messages can get your cohort's own total, and can steer who your mates are. If that "
        f"total is 0, so is your reading. If {mates} mates help the station, it learns yours.",
        f"If you join or leave for good, that shows as a step in the totals, blurred by how much the others change in "
        f"{window}. A reading that never changes then shows exactly.",
    ]

"""A task's terms in plain words, for someone who must decide whether to take part."""

from cora.aggregation.task import Channel
from cora.common.units import duration
from cora.live.files.documents import TaskFile
from cora.protocols.bins import finest_width

_READINGS = {
    "level": "the latest reading",
    "counter": "how much the meter has risen since the round before",
    "amount": "the sum of the amounts that the device sent since the round before",
}
_ONLY_SUMS = "cora", "sum", "vector"
_WITHOUT_BANDS = (*_ONLY_SUMS, "variance", "weighted", "categories")
_BEYOND_SUMS = dict.fromkeys(_ONLY_SUMS, "nothing but those sums") | {
    "variance": "the sum of the readings' squares too",
    "weighted": "the sum of each reading times its node's weight too",
    "categories": "how many nodes are in each category, without names",
    "guarded": (
        "how many readings have changed by roughly how much, and how many nodes keep disagreeing with the rest, "
        "without names. The aggregators and the nodes learn roughly how far the mean has moved"
    ),
    "histogram": (
        "how many readings lie in each of several bands, without names; a node that drops out shows its band. "
        "The aggregators and the nodes learn roughly where most readings lie"
    ),
}
_UNKNOWN_SUMS = "whatever else that protocol adds up; ask the station's owner what that is"


def _amount(number: float, channel: Channel, terms: TaskFile) -> str:
    return f"{number:.12g} {terms.units.get(channel.name, '')}".strip()


def _collected(channel: Channel, terms: TaskFile) -> str:
    if channel.categories:
        return f"{channel.name}: one of {', '.join(channel.categories)}."
    what = f"{channel.length:,} numbers, each" if channel.length else f"{_READINGS[channel.kind]},"
    span = f"from {channel.low:.12g} to {_amount(channel.high, channel, terms)}"
    return f"{channel.name}: {what} {span}, in steps of {channel.resolution:.12g}."


def _grain(channel: Channel, terms: TaskFile) -> str:
    if not channel.grain:
        return (
            f"{channel.name} has a grain of 0, so its sums are exact. Whoever sees the results can then work out your "
            "reading if you drop out or come back while the others stay steady, and the station may in time work out "
            "the readings of a small, steady group."
        )
    return (
        f"{channel.name} has a grain of {_amount(channel.grain, channel, terms)}. When you drop out or come "
        "back, noise of that size is added, so comparing the results shows your reading no better than that. "
        "It fades over 100 rounds. If you leave for good while all else stays constant, your reading shows in the end."
    )


def _learned(terms: TaskFile) -> list[str]:
    task = terms.task
    groups = f", and of each group ({', '.join(task.groups)})" if task.groups else ""
    lines = [
        "Your readings leave your machine only encrypted.",
        f"The station, and the readers that it names, learn each round's total and mean of all nodes{groups}. "
        f"A total of fewer than {2 * task.min_half} nodes is never decrypted.",
        "The station also learns who reported, and the sums of two random halves of them.",
        f"Under the protocol {task.protocol} it learns {_BEYOND_SUMS.get(task.protocol, _UNKNOWN_SUMS)}.",
        "The aggregators and the broker learn when you report, but not what. The broker's owner also sees any "
        "results that the station publishes there.",
    ]
    if task.epsilon:
        lines.append(
            f"Every round gets noise for differential privacy, with an epsilon of {task.epsilon:g}. "
            "That adds up over the rounds; `cora status` shows the sum."
        )
    return lines


def sections(terms: TaskFile) -> dict[str, list[str]]:
    """Sentences, by heading."""
    task = terms.task
    pace = [f"A slow device's last reading stands for {duration(terms.max_age)}."] if terms.pace else []
    return {
        "What is collected": [
            f"Every {duration(terms.interval)}, from each of up to {task.max_nodes:,} nodes, and never more often "
            f"than every {duration(task.min_interval)}:",
            *(_collected(channel, terms) for channel in task.channels),
            *pace,
        ],
        "Who learns what": _learned(terms),
        "What the results can show about you": [
            *(_grain(channel, terms) for channel in task.channels),
            *(
                f"The station may count readings of {each.name} in bands as narrow as "
                f"{_amount(finest_width(each), each, terms)}."
                for each in task.channels
                if task.protocol not in _WITHOUT_BANDS and each.min_width
            ),
        ],
        "Whom you must trust": [
            "The aggregator and the station must have different owners. Together they can read every reading.",
            "Whoever controls most of the nodes learns about the rest.",
        ],
    }


def changes(old: TaskFile, new: TaskFile) -> tuple[list[str], list[str]]:
    """The sentences that no longer hold, and those that are new."""
    before, after = ([line for lines in sections(terms).values() for line in lines] for terms in (old, new))
    return [line for line in before if line not in after], [line for line in after if line not in before]

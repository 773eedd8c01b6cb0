"""The summary of what was left out, kept short however many files there are."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from cora.common.units import first_few

LINES = 2**32  # a place is one integer for a file and a line in it: the file's number times this, plus the line's


def listed(items: Iterable[object], most: int = 6) -> str:
    texts = dict.fromkeys(map(str, items))
    return first_few([text if len(text) <= 40 else text[:40] + "…" for text in texts], most)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


class Notes:
    def __init__(self) -> None:
        self.files: list[str] = []
        self.remarks: list[str] = []
        self.left_out: dict[str, list[str]] = defaultdict(list)  # names, by the reason
        self._places: dict[tuple[str, str], list[np.ndarray]] = defaultdict(list)
        self._examples: dict[tuple[str, str], list[object]] = defaultdict(list)

    def add_file(self, file: str) -> int:
        """Returns the place of its first line."""
        self.files.append(file)
        return (len(self.files) - 1) * LINES + 1

    def where(self, place: int) -> str:
        return f"{self.files[place // LINES]}, line {place % LINES}"

    def found(self, noun: str, what: str, places: np.ndarray, examples: Iterable[object] = ()) -> None:
        """`places` has one entry for each thing found."""
        if len(places):
            self._places[noun, what].append(places)
            self._examples[noun, what].extend(examples)

    def sentences(self) -> list[str]:
        sentences = [f"Left out {what}: {listed(names, 8)}." for what, names in self.left_out.items() if names]
        for (noun, what), places in self._places.items():
            files, lines = np.divmod(np.sort(np.concatenate(places)), LINES)
            first = np.unique(lines[files == files[0]])
            where = f"line{'s' * (len(first) > 1)} {listed(first[:6])}{', …' * (len(first) > 6)}"
            where = f"{self.files[files[0]]} {where}" if len(self.files) > 1 else where
            others = f", and {counted(len(np.unique(files)) - 1, 'other file')}" if files[0] != files[-1] else ""
            examples = f" ({listed(self._examples[noun, what])})" if self._examples[noun, what] else ""
            sentences.append(f"{counted(len(lines), noun)} {what}{examples}: {where}{others}.")
        return [*dict.fromkeys(self.remarks), *sentences]

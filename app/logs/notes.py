"""The summary of what was left out, kept short however many files there are."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

_SHOWN = 6
_LONGEST = 40


def listed(items: Iterable[object], most: int = _SHOWN) -> str:
    texts = list(dict.fromkeys(map(str, items)))
    shown = ", ".join(text if len(text) <= _LONGEST else text[:_LONGEST] + "…" for text in texts[:most])
    return shown + (f" and {len(texts) - most:,} more" if len(texts) > most else "")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


@dataclass
class _Finding:
    count: int = 0
    examples: list[object] = field(default_factory=list)
    lines: dict[str, list[np.ndarray]] = field(default_factory=dict)  # by file


class Notes:
    def __init__(self) -> None:
        self._findings: dict[tuple[str, str], _Finding] = {}
        self._columns: dict[str, list[str]] = {}
        self._remarks: list[str] = []

    def say(self, remark: str) -> None:
        if remark not in self._remarks:
            self._remarks.append(remark)

    def left_out(self, what: str, names: Iterable[str]) -> None:
        self._columns.setdefault(what, []).extend(names)

    def found(
        self, noun: str, what: str, file: str, lines: Sequence[int] | np.ndarray, examples: Iterable[object] = ()
    ) -> None:
        """`lines` has one entry for each thing found."""
        if len(lines):
            finding = self._findings.setdefault((noun, what), _Finding())
            finding.count += len(lines)
            finding.examples.extend(examples)
            finding.lines.setdefault(file, []).append(np.asarray(lines))

    def sentences(self, several_files: bool) -> list[str]:
        sentences = [f"Left out {what}: {listed(names, 8)}." for what, names in self._columns.items() if names]
        for (noun, what), finding in self._findings.items():
            file, parts = next(iter(finding.lines.items()))
            lines = np.unique(np.concatenate(parts))
            where = f"line{'s' * (len(lines) > 1)} {listed(lines[:_SHOWN])}{', …' * (len(lines) > _SHOWN)}"
            if several_files:
                others = len(finding.lines) - 1
                where = f"{file} {where}" + (f", and {counted(others, 'other file')}" if others else "")
            examples = f" ({listed(finding.examples)})" if finding.examples else ""
            sentences.append(f"{counted(finding.count, noun)} {what}{examples}: {where}.")
        return self._remarks + sentences

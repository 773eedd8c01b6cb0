"""Where each kind of message goes on the broker. `mosquitto.py` holds every party to its own topics."""

from typing import NamedTuple

DISCOVERY = "homeassistant"  # under which Home Assistant looks for new sensors


class Topics(NamedTuple):
    prefix: str

    def up(self, receiver: str, sender: str) -> str:
        """For reports and half-sums."""
        return f"{self.prefix}/to/{receiver}/{sender}"

    def down(self, receiver: str, sender: str) -> str:
        """With its subtopics: for announcements, reminders and the roster."""
        return f"{self.prefix}/down/{receiver}/{sender}"

    @property
    def offer(self) -> str:
        return f"{self.prefix}/offer"

    @property
    def results(self) -> str:
        return f"{self.prefix}/results"

"""Follows docs/community.md command by command, with each owner in a folder of their own."""

import contextlib
import itertools
import random
import re
import shlex
import shutil
import subprocess
import sys
import threading
import time
import urllib.request
from decimal import Decimal

import pandas as pd
import pytest
from paho.mqtt.client import CallbackAPIVersion, Client

from cora.basestation.results import Row
from cora.live.files.folder import Folder
from cora.live.setup.mosquitto import program
from cora.live.station.results import stored_rows
from cora.live.trial import free_port
from meters import Dsmr, Tasmota
from support import ROOT, cora

HOUSEHOLDS, INTERVAL, PATIENCE = 12, 1, 60
BUILDINGS = "north", "south"


class Guide:
    """Runs the guide's commands, with this machine's addresses and a short interval."""

    def __init__(self, path):
        self.path, self.services, self.followed = path, {}, set()
        self.device_port, self.page_port = free_port(), free_port()
        blocks = re.findall(r"^```sh\n(.*?)^```", (ROOT / "docs/community.md").read_text("utf-8"), re.M | re.S)
        script = "".join(blocks).replace("\\\n", " ")
        here = {
            "cora.example.org:8883": f"localhost:{free_port()}",
            "127.0.0.1:1883": f"127.0.0.1:{self.device_port}",
            "--metrics 9464": f"--metrics {self.page_port}",
            "--interval 900": f"--interval {INTERVAL}",
        }
        for written, used in here.items():
            assert written in script
            script = script.replace(written, used)
        self.commands = [each for each in script.splitlines() if not each.startswith("pip ")]

    def home(self, owner):
        (self.path / owner / "cards").mkdir(parents=True, exist_ok=True)
        return self.path / owner

    def run(self, owner, beginning, renamed=None, answer=None):
        """The guide's one command that begins so. Words in it may be `renamed`."""
        (command,) = [each for each in self.commands if each.startswith(beginning)]
        self.followed.add(command)
        for written, used in (renamed or {}).items():
            command = command.replace(written, used)
        name, *arguments = shlex.split(command)
        if arguments[-1] != "&":
            with contextlib.chdir(self.home(owner)):
                return " ".join(cora(*arguments, stdin=answer).stdout.split())
        start = [program()] if name == "mosquitto" else [sys.executable, "-m", name]
        return self.start(owner if name == "cora" else "broker", owner, [*start, *arguments[:-1]])

    def start(self, service, owner, command):
        with (self.path / f"{service}.log").open("ab") as log:
            self.services[service] = owner, subprocess.Popen(command, cwd=self.home(owner), stdout=log, stderr=log)

    def kill(self, service):
        """Returns a function that starts it again."""
        owner, process = self.services.pop(service)
        process.kill()
        process.wait()
        return lambda: self.start(service, owner, process.args)

    def send(self, sender, file, receiver, folder="."):
        shutil.copy(self.home(sender) / file, self.home(receiver) / folder)

    def wait_for(self, found, what):
        deadline = time.monotonic() + PATIENCE
        while not found():
            for service, (_, process) in self.services.items():
                assert process.poll() is None, (self.path / f"{service}.log").read_text()
            assert time.monotonic() < deadline, f"waited for {what}"
            time.sleep(0.1)

    def close(self):
        for service in list(self.services):
            self.kill(service)


@contextlib.contextmanager
def publishing(guide, meters, in_use):
    """The meters send several times a round, on a broker of the households."""
    config = guide.path / "devices.conf"
    config.write_text(f"listener {guide.device_port} 127.0.0.1\nallow_anonymous true\n")
    guide.start("devices", "devices", [program(), "-c", config])
    client, done, use = Client(CallbackAPIVersion.VERSION2), threading.Event(), random.Random(1)
    client.connect_async("127.0.0.1", guide.device_port)
    client.loop_start()

    def send():
        while not done.wait(INTERVAL / 3):
            for meter in meters:
                if in_use.is_set():
                    meter.use(use.randrange(200) / 1000)
                client.publish(meter.topic, meter.payload())

    thread = threading.Thread(target=send)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
        client.disconnect()
        client.loop_stop()


@pytest.fixture
def guide(tmp_path, mosquitto):
    with contextlib.closing(Guide(tmp_path)) as made:
        yield made


def set_up(guide):
    """Steps 1 to 4. Returns each household's building and meter."""
    guide.run("operator", "cora init station")
    guide.run("operator", "cora invite station")
    guide.run("operator", "mosquitto")
    guide.send("operator", "station/invitation.toml", "trustee")
    guide.run("trustee", "cora join invitation.toml root", answer="y\n")
    guide.run("trustee", "cora invite root")
    guide.run("trustee", "cora aggregator")
    guide.send("trustee", "root.card.toml", "operator", "cards")
    households = {}
    kinds = itertools.cycle([("flat-1", Tasmota), ("flat-2", Dsmr)])
    for number, (example, meter) in zip(range(HOUSEHOLDS), kinds, strict=False):
        name, building = f"home-{number}", BUILDINGS[2 * number // HOUSEHOLDS]
        own = {example: name} | dict.fromkeys(BUILDINGS, building)
        guide.send("trustee", "root/invitation.toml", name)
        assert "your cohort" in guide.run(name, f"cora join invitation.toml {example}", own, answer="y\n")
        guide.run(name, f"cora node {example}", own)
        for owner in ("trustee", "operator"):
            guide.send(name, f"{name}.card.toml", owner, "cards")
        households[name] = building, meter(name)
    guide.run("trustee", "cora enroll root")
    guide.run("operator", "cora enroll station")
    guide.run("operator", "cora station station --metrics")
    return households


def test_the_totals_add_up_to_the_meters_through_kills_and_new_terms(guide):
    households, in_use = set_up(guide), threading.Event()
    station = Folder(guide.home("operator") / "station")
    began = {name: meter.total for name, (_, meter) in households.items()}

    def rows():
        return pd.DataFrame(stored_rows(station), columns=Row._fields).assign(
            time=lambda table: pd.to_datetime(table["time"].astype(float), unit="s", utc=True)
        )

    def full_round():
        since = pd.Timestamp.now("UTC")

        def is_there():
            table = rows()
            return (table.loc[table["count"] == HOUSEHOLDS, "time"] > since).any()

        guide.wait_for(is_there, "a round of all households")

    def used(building):
        return sum(meter.total - began[name] for name, (where, meter) in households.items() if where == building)

    def reported(building):
        table = rows()
        return Decimal(f"{table.loc[table['group'] == building, 'total'].sum():.3f}")

    def accounted_for(building):
        assert reported(building) <= used(building)
        return reported(building) == used(building)

    with publishing(guide, [meter for _, meter in households.values()], in_use):
        full_round()
        in_use.set()
        restart = guide.kill("home-0")
        guide.wait_for(lambda: "come lately from home-0." in guide.run("trustee", "cora status"), "the silence")
        restart()
        guide.run("operator", "cora offer")
        full_round()
        for service in ("trustee", "broker"):
            restart = guide.kill(service)
            time.sleep(INTERVAL)
            restart()
            full_round()

        for owner, name in [*zip(households, households, strict=True), ("trustee", "root"), ("operator", "station")]:
            guide.wait_for(Folder(guide.home(owner) / name).offered, "the offer")
            assert "0 to 20 kWh" in guide.run(owner, "cora accept", {"flat-1": name}, answer="y\n")
        guide.wait_for(lambda: Folder(guide.home("home-1") / "home-1").terms.revision == 2, "the new terms")
        in_use.clear()
        full_round()
        guide.wait_for(lambda: all(map(accounted_for, BUILDINGS)), "the totals to catch up")

    with urllib.request.urlopen(f"http://127.0.0.1:{guide.page_port}/") as response:
        page = response.read().decode()
    assert all(word in page for word in (*BUILDINGS, "kWh"))
    for per in ("day", "month"):
        guide.run("operator", f"cora station station --per {per}")
        sums = pd.read_csv(guide.home("operator") / f"{per}s.csv").groupby("group")["total"].sum()
        assert sums.to_dict() == pytest.approx({building: float(used(building)) for building in BUILDINGS})
    table = rows()
    totals = table.pivot(index="time", columns="group", values="total")
    assert set(totals.index.diff().dropna()) == {pd.Timedelta(seconds=INTERVAL)}
    assert totals["north"].isna().any()
    assert min(map(used, BUILDINGS)) > 1
    assert totals[""].sum() == pytest.approx(float(sum(map(reported, BUILDINGS))))

    guide.run("operator", "cora init rooms")
    assert guide.followed == set(guide.commands)

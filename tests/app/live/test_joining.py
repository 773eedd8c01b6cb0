"""Invitations, terms and offers, through the command line."""

import copy
import sys
from pathlib import Path

import pytest
from msgspec.structs import replace

from cora.crypto.links import Signer
from cora.crypto.proofs.claim import Claim
from cora.crypto.proofs.curve import generator
from cora.live.files.documents import read_toml, write_toml
from cora.live.files.folder import Folder
from cora.live.service import longest_message
from cora.live.setup import mosquitto
from cora.parties.terms import Offer
from support import cora

ENERGY = "--channel", "energy:0:5:0.001", "--counter", "--unit", "kWh", "--interval", 900
OWN_PROTOCOL = """
from cora.protocols import find
PROTOCOL = find("cora")._replace(name="mine")
"""


def folder(name):
    return Folder(Path(name))


def words(text):
    return " ".join(text.split())


def refusal(*arguments, **options):
    return words(cora(*arguments, ok=False, **options).stderr)


def station(*terms, name="station"):
    return cora("init", name, "--role", "station", "--key-bits", 2048, *terms)


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def invited():
    broker = "--broker", "mqtts://cora.example.org", "--broker-folder", "broker"
    station(*ENERGY, "--group", "north", "--group", "south", *broker)
    cora("invite", "station")
    cora("join", "station/invitation.toml", "root", "--yes")
    cora("invite", "root")


@pytest.fixture
def joined(invited):
    cora("join", "root/invitation.toml", "flat", "--group", "north", "--yes")
    cora("enroll", "root", "flat.card.toml")
    cora("enroll", "station", "root.card.toml", "flat.card.toml")


def test_a_household_reads_the_terms_before_anything_is_made(invited):
    shown = words(cora("join", "root/invitation.toml", "flat", stdin="n\n", ok=False).stdout)
    assert not Path("flat").exists()
    for promised in (
        "Every 15 minutes",
        "how much the meter has risen since the round before, from 0 to 5 kWh",
        "each group (north, south)",
        "only together with your cohort",
        "must have different owners",
        folder("station").terms.fingerprint,
        folder("root").card().fingerprint,
    ):
        assert promised in shown
    assert "name your --group" in refusal("join", "root/invitation.toml", "flat", "--yes")
    assert "no group 'east'" in refusal("join", "root/invitation.toml", "flat", "--yes", "--group", "east")
    cora("join", "root/invitation.toml", "Flat 7", stdin="y\nSouth\n")
    made = folder("Flat 7")
    assert (made.card().name, made.card().group) == ("flat-7", "south")
    assert made.upstream().fingerprint == folder("root").card().fingerprint
    assert Path(made.broker().ca_file).read_bytes() == Path("broker/ca.pem").read_bytes()
    assert not made.broker().folder


def test_each_owner_admits_a_folder_of_cards_with_one_command(invited):
    Path("cards").mkdir()
    Path("root.card.toml").rename("cards/root.card.toml")
    for name in "abc":
        cora("join", "root/invitation.toml", name, "--group", "north", "--card", f"cards/{name}.toml", "--yes")
    cora("enroll", "root", "cards")
    cora("enroll", "station", "cards")
    assert list(folder("root").members()) == list(folder("station").node_cards()) == ["a", "b", "c"]
    assert set(mosquitto.logins(folder("broker"))) == {"station", "root", "a", "b", "c"}
    cora("enroll", "station", "cards/b.toml", "--group", "south")
    cora("enroll", "station", "cards")
    roster = folder("station").node_cards()
    assert [roster[name].group for name in "abc"] == ["north", "south", "north"]
    cora("revoke", "station", "c")
    assert "c" not in mosquitto.logins(folder("broker"))
    assert "is a party" in refusal("enroll", "station", "--reader", "root")
    cora("enroll", "station", "--reader", "c")
    assert "is a reader" in refusal("enroll", "station", "cards", "--replace")
    assert "c" not in folder("station").node_cards()


def test_an_invitation_holds_no_secret_and_names_no_other_node(joined):
    with Path("root/ca.pem").open("ab") as authority:
        authority.write(Path("broker/broker.key").read_bytes())
    cora("invite", "root")
    text = Path("root/invitation.toml").read_text()
    assert "CERTIFICATE" in text
    assert "PRIVATE" not in text
    assert "flat" not in text
    assert "invites nobody" in refusal("invite", "flat")
    assert "some other file" in refusal("invite", "root", "--output", "root/task.toml")


@pytest.mark.parametrize(
    ("inviter", "written", "edited", "cause"),
    [
        ("station", 'role = "aggregator"', 'role = "node"', "only an aggregator invites nodes"),
        ("root", "proofs = true", "proofs = false", "without proofs"),
        ("root", 'engine = "fast"', 'engine = "plain"', "plain engine"),
        ("root", "cora.example.org", "\\u001b[2J", "printable"),
    ],
)
def test_an_invitation_cannot_drop_a_safeguard(invited, inviter, written, edited, cause):
    lines = Path(inviter, "invitation.toml").read_text().replace(written, edited).splitlines(keepends=True)
    Path("edited.toml").write_text("".join(line for line in lines if not line.startswith("fingerprint")))
    assert cause in refusal("join", "edited.toml", "flat", "--group", "north", "--yes")


def test_an_invitation_cannot_waive_tls():
    station("--broker", "mqtt://cora.example.org", "--insecure")
    cora("invite", "station")
    assert "needs TLS" in refusal("join", "station/invitation.toml", "root", "--yes")
    cora("join", "station/invitation.toml", "root", "--yes", "--insecure")


@pytest.mark.parametrize(
    ("terms", "protocol"),
    [((), "guarded"), (ENERGY, "sum"), (("--epsilon", 1), "sum"), (("--length", 4), "vector")],
)
def test_the_default_protocol_suits_the_terms(terms, protocol):
    station(*terms)
    task = folder("station").terms.task
    assert (task.protocol, task.proofs) == (protocol, True)


@pytest.mark.parametrize(
    ("terms", "cause"),
    [
        (("--epsilon", 1, "--protocol", "guarded"), "memory"),
        (("--counter",), "range of one round's rise"),
        (("--grain", "co2=1"), "the channels are temperature"),
        (("--grain", "fine"), "not a valid float"),
        ((*ENERGY, "--kind", "gauge"), "level"),
        (("--pace", 0), "between 0.001 s and a year"),
        (("--interval", 1e12), "between 0.001 s and a year"),
        ((*ENERGY, "--length", 3), "no vector"),
        (("--unit", "\x1b[2J"), "printable"),
        (("--length", 100_000), "lower --max-nodes"),
        (("--max-norm", 1), "is for a vector"),
        (("--length", 3, "--max-norm", 1, "--protocol", "variance"), "proves no max_norm"),
    ],
)
def test_unusable_terms_are_refused_and_leave_nothing(terms, cause):
    assert cause in refusal("init", "station", "--role", "station", "--broker-folder", "broker", *terms)
    assert not list(Path().iterdir())


def test_a_report_that_set_up_allows_is_not_too_long_for_the_services(public):
    station("--length", 200_000, "--max-norm", 100, "--max-nodes", 6)
    plan = folder("station").plan
    assert 1_500_000 < Claim(plan.statement(plan.every_channel), public, generator("H")).size < longest_message(plan)


def test_a_bound_on_the_norm_is_a_term_that_an_offer_can_change():
    station("--channel", "update:-1:1:0.001", "--length", 5, "--max-norm", "update=0.5")
    assert folder("station").plan.task.channels[0].max_norm == 0.5
    assert "length is above 2 is scaled down" in words(cora("offer", "station", "--max-norm", 2).output)


def test_going_without_cohorts_is_explained():
    station("--no-cohorts")
    assert "can work out your reading" in words(cora("status", "station").stdout)


def test_only_its_owner_makes_a_party_import_a_protocol(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(tmp_path)
    Path("own_protocol.py").write_text(OWN_PROTOCOL)
    station("--protocol", "own_protocol:PROTOCOL")
    cora("invite", "station")
    assert "own_protocol" not in Path("station/invitation.toml").read_text()
    del sys.modules["own_protocol"]
    assert "mine" in refusal("join", "station/invitation.toml", "root", "--yes")
    text = Path("station/task.toml").read_text().replace('"mine"', '"own_protocol:PROTOCOL"')
    Path("task.toml").write_text("".join(line for line in text.splitlines(True) if "fingerprint" not in line))
    assert "never code to import" in refusal("init", "root", "--role", "aggregator", "--task", "task.toml")
    assert "own_protocol" not in sys.modules
    cora("join", "station/invitation.toml", "root", "--yes", "--protocol", "own_protocol:PROTOCOL")
    assert folder("root").plan.protocol.name == "mine"
    del sys.modules["own_protocol"]


def test_new_terms_wait_for_the_owner_and_then_for_the_station(joined):
    old, keys = folder("flat").terms, Path("flat/keys/1.key").read_bytes()
    assert "holds no new terms" in refusal("accept", "flat")
    assert "name what is to change" in refusal("offer", "station")
    assert "only the station" in refusal("offer", "root", "--min-half", 1)
    cora("offer", "station", "--channel", "energy:0:8:0.001", "--drop", "north")
    new = folder("station").offered()
    units = {channel.name: channel.unit for channel in new.task.channels if channel.unit}
    assert (new.id, new.revision, units, new.task.groups) == (old.id, 2, {"energy": "kWh"}, ("south",))
    assert new.task.channels[0].kind == "counter"

    running = folder("flat")
    running.keep_offer(Path("station/offer.toml").read_bytes())
    assert "waits for your answer" in words(cora("status", "flat").stdout)
    shown = words(cora("accept", "flat", stdin="n\n", ok=False).stdout)
    assert shown.index("0 to 5 kWh") < shown.index("From now on") < shown.index("0 to 8 kWh")
    assert not running.party_state(str).accepted
    cora("accept", "flat", stdin="y\n")
    assert not running.outdated()
    assert running.party_state(str).accepted == (new,)
    running.put_in_force(new)
    assert running.outdated()
    assert folder("flat").terms == new
    assert Path("flat/keys/1.key").read_bytes() == keys

    cora("accept", "station", "--yes")
    assert folder("station").terms == new
    assert folder("station").node_cards()["flat"].group == ""
    assert "in force already" in refusal("accept", "flat", "station/offer.toml", "--yes")


def test_only_the_stations_latest_offer_is_taken(joined):
    offers = []
    for interval in (600, 300):
        cora("offer", "station", "--interval", interval)
        offers.append(Path("station/offer.toml").read_bytes())
        cora("accept", "flat", "station/offer.toml", "--yes")
        if interval == 600:
            first = folder("station").offered()
    true, stranger = read_toml(Path("station/offer.toml"), Offer), Signer()

    def changed(**terms):
        return replace(true.terms, fingerprint="", revision=9, task=copy.replace(true.terms.task, **terms))

    forgeries = {
        "not signed": replace(true, terms=changed(min_half=1)),
        "not signed by": Offer.sign(changed(min_half=1), stranger),
        "another task": Offer.sign(changed(station=stranger.public), folder("station").keyring(str).signer),
    }
    write_toml(Path("resized.toml"), Offer.sign(changed(key_bits=3072), folder("station").keyring(str).signer))
    assert "cannot change its size" in refusal("accept", "flat", "resized.toml", "--yes")
    for cause, forgery in forgeries.items():
        write_toml(Path("forged.toml"), forgery)
        assert cause in refusal("accept", "flat", "forged.toml", "--yes")
        offers.append(Path("forged.toml").read_bytes())
    for payload in (*offers, offers[0], b"", b"\xff", b"format = 2", b"a = " + b"[" * 100_000):
        folder("flat").keep_offer(payload)
    assert folder("flat").offered() == true.terms
    assert set(folder("flat").accepted.iterdir()) == {
        folder("flat").accepted_file(each.task.id) for each in (first, true.terms)
    }

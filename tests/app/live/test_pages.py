"""The station's page and the reports, in a real browser."""

import contextlib
import io
import re
import urllib.error
import urllib.request
from datetime import UTC

import numpy as np
import pandas as pd
import pytest
from browser import chromium
from simulation import INTERVAL, START

import cora
from cora.basestation.accounts import Debts
from cora.basestation.results import Row
from cora.live import service
from cora.live.files import store
from cora.live.files.health import write_health
from cora.live.station.feeds import Wanted
from cora.live.station.results import open_results
from cora.live.trial import free_port
from cora.parties.cards import STATION

ENERGY = cora.Channel("energy", 0, 10, 0.001, kind="counter", unit="kWh")
ODD = "<a href='x'>a</a></script><b>%{x}"
HOURS = pd.date_range("2026-03-01", periods=120, freq="h", tz="Asia/Kolkata")


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with chromium(tmp_path_factory.mktemp("browser")) as running:
        yield running


@pytest.fixture
def community(make_world, monkeypatch):
    """Two buildings of three homes, each of which uses 0.5 in a round. It is 08:00 on 15 January."""
    world = make_world(started=False, channels=(ENERGY,), groups=("north", "south"), protocol="sum")
    monkeypatch.setattr("cora.live.station.page._RESTING", 0)  # the clock stands still between rounds
    port = free_port()
    world.read, world.wanted = lambda name: 0.5, Wanted(site=("127.0.0.1", port), zone=UTC)
    world.address = f"http://127.0.0.1:{port}/"
    return world


def fetch(address):
    with urllib.request.urlopen(address) as response:
        return response.read().decode()


def test_the_page_answers_first_fits_a_phone_and_says_what_is_wrong(browser, community, monkeypatch):
    def refresh_until(shown):
        browser.wait_for(lambda: re.search(shown, browser.text(), re.DOTALL))

    def notice_is_in_sight():
        browser.execute_script("scrollTo(0, document.body.scrollHeight)")
        box = "document.getElementById('stale').getBoundingClientRect()"
        return browser.execute_script(f"return scrollY > 500 && {box}.top >= 0 && {box}.height > 0")

    monkeypatch.setattr(service, "write_health", write_health)
    community.start(*community.everyone)
    community.run(2)
    hurry = "const wait = setTimeout; window.setTimeout = (call, ms) => wait(call, Math.min(ms, 500))"
    browser.execute_cdp_cmd("Page.addScriptToEvaluateOnNewDocument", {"source": hurry})
    browser.show(community.address, width=360, height=740)
    assert re.search(r"All is well.*energy, in kWh.*all\s+6\s+exact\s+–\s+6\s.*north\s+3\s", browser.text(), re.DOTALL)
    assert not re.search("estimate|calibrat", browser.text(), re.IGNORECASE)
    wider = "return [...document.querySelectorAll('html, .scroll')].filter(e => e.scrollWidth > 360).length"
    assert browser.execute_script(wider) == 0
    assert not notice_is_in_sight()

    community.read = lambda name: None if name == "node-1" else 0.5
    community.run(5)
    refresh_until(r"no result has counted node-1.*What to do.*all\s+13.5\s+still owed.*lacks 3 of 6 nodes")
    assert "All is well" not in browser.text()

    community.elapsed += 10 * INTERVAL  # the station hangs, but its page is served
    refresh_until(r"No new results have come.*from 1\d minutes ago")
    assert notice_is_in_sight()
    community.kill(STATION)
    refresh_until(r"does not answer.*from 1\d minutes ago")
    assert notice_is_in_sight()
    community.read = lambda name: 0.5
    community.start(STATION)
    community.run(0.5)
    refresh_until(r"\ACora.*all\s+21.5\s+exact.*holds [\d.]+ kWh of arrears")


def test_a_year_of_rows_is_read_once_and_any_period_can_be_chosen_and_saved(browser, community, monkeypatch):
    times = START - 900 * np.arange(365 * 96, 0, -1.0)
    rows = [
        Row(0, at, "energy", 1, 1, "ok", 0, 3, None, total, 0, group, "", 0, Debts())
        for at in times.tolist()
        for group, total in (("", 0.3), ("north", 0.1), ("south", 0.2))
    ]
    with open_results(community.folder(STATION)) as results:
        results.save(None, rows)
    community.start(*community.everyone)
    read, to_row = [], store._to_row
    monkeypatch.setattr(store, "_to_row", lambda *given: read.append(None) or to_row(*given))
    browser.show(community.address)
    assert len(read) < len(rows) / 6
    assert browser.lines("Totals")["north"][:31] == [9.6] * 31

    browser.find_element("name", "per").send_keys("month")
    browser.find_element("tag name", "button").click()
    browser.wait_for(lambda: "per=month" in browser.current_url)
    browser.show(browser.current_url)
    assert browser.lines("Totals")["south"][1:3] == [537.6, 595.2]
    months = browser.current_url
    browser.get("about:blank")  # the page refreshes itself, and that would read rows too
    fetch(months)
    read.clear()
    community.elapsed += INTERVAL
    assert len(fetch(months)) < 200_000
    assert 0 < len(read) < 1000

    saved = pd.read_csv(
        io.StringIO(fetch(f"{community.address}periods.csv?per=hour&since=2026-06-01&until=2026-06-02"))
    )
    assert (len(saved), saved["total"].sum()) == (48 * 3, pytest.approx(48 * 4 * 0.6))
    with pytest.raises(urllib.error.HTTPError) as refused:
        fetch(f"{community.address}?since=<b>")
    with contextlib.closing(refused.value) as answer:
        assert (answer.code, answer.headers.get_content_type()) == (400, "text/plain")


def test_a_late_row_reaches_the_page(community):
    community.start(*community.everyone)
    community.run(1)
    community.on_the_way = lambda topic, payload: None if topic.endswith("to/station/root") else payload
    community.run(1.4)
    assert pd.read_csv(f"{community.address}periods.csv")["status"].tolist() == ["owed"] * 3
    community.on_the_way = lambda topic, payload: payload
    community.run(1.6)
    saved = pd.read_csv(f"{community.address}periods.csv")
    assert saved["total"][0] == sum(row.total or 0 for row in community.rows() if not row.group) > 6
    assert saved["status"].tolist() == ["exact"] * 3


@pytest.fixture
def report(browser, tmp_path):
    def show(readings, **options):
        table = cora.run(readings, engine="plain", seed=1, report=tmp_path / "page.html", **options)
        browser.show((tmp_path / "page.html").as_uri())
        return table

    return show


def sensors(values, count=8):
    return pd.DataFrame(values, HOURS[: len(values)], [f"s{number}" for number in range(count)])


def test_ticks_stand_under_their_times_and_hover_gives_the_value(browser, report):
    pressure = np.add.outer(np.arange(120.0), np.tile([1013.17, 1013.37], 4))
    report(sensors(pressure), protocol="sum", channel="pressure=s*")
    assert re.search(r"Mar 3, 2026.*1,061.27", browser.hover_above("Estimate", "Mar 3"))
    assert browser.texts("Estimate", ".xtitle, .ytitle") == ["time (IST)", "pressure"]
    assert re.search(r"all\s+1,132.27\s", browser.text())
    assert "total" not in browser.find_element("css selector", ".latest").text


def test_an_attack_is_told_in_words_and_drawn_against_the_truth(browser, report):
    field = np.random.default_rng(0).normal(20, 0.2, (120, 12))
    table = report(sensors(field, 12), attacked=2, offset=30, attack_from=70)
    assert "offset by 30, sustained, on 2 of 12 sensors, from round 70, at 2026-03-03 22:00" in browser.text()
    lines = browser.lines("Estimate minus truth")
    assert lines["estimate"] == pytest.approx((table["estimate"] - field.mean(axis=1)).tolist(), abs=1e-6)
    assert len(lines["filtered"]) == (table["status"] == "filtered").sum() > 40


@pytest.mark.parametrize(
    ("protocol", "title", "line", "column"),
    [("histogram", "Quantiles", "q90", "q90"), ("variance", "Variance", "all", "variance")],
)
def test_a_report_draws_what_its_protocol_answers(browser, report, protocol, title, line, column):
    table = report(sensors(np.random.default_rng(0).normal(20, 2, (40, 8))), protocol=protocol)
    assert browser.lines(title)[line][5:] == pytest.approx(table[column][5:].tolist())


def test_each_entry_has_a_bar_under_its_name_and_names_stay_text(browser, report):
    report([[["idle"]] * 5 + [[ODD]] * 2 + [["7"]]] * 3, categories=["idle", "7", ODD])
    assert browser.texts("Each category in", ".xtick text") == ["idle", "7", ODD]
    assert list(browser.lines("Each category in").values()) == [[5 / 8, 1 / 8, 2 / 8]]
    assert "0.25" in browser.hover_above("Each category in", ODD)
    assert browser.texts("Each category over", ".legendtext")[-1] == ODD
    assert browser.find_elements("css selector", "main a, main b") == []

    report(np.tile(np.arange(300.0), (2, 6, 1)), protocol="vector")
    assert list(browser.lines("Each entry in").values()) == [list(range(300))]


def test_totals_that_lack_nodes_or_hold_arrears_and_carried_estimates_are_marked(browser, report):
    counts = sensors(np.outer(np.arange(73.0), np.ones(8)))
    counts.iloc[23:27, 0] = counts.iloc[-1, 1] = np.nan
    report(counts, counter=True, per="day")
    lines = browser.lines("Total in each round")
    assert (set(lines["all"]), len(lines["lacks nodes"]), len(lines["holds earlier use"])) == ({7, 8}, 5, 1)
    assert browser.execute_script("return arguments[0].data[0].marker.pattern.shape", browser.chart("Totals")) == [
        *"//."
    ]
    assert "lacks 1 of 8 nodes" in browser.text()

    levels = sensors(np.full((30, 8), 21.0))
    levels.iloc[-1, 2:] = np.nan
    report(levels, protocol="sum")
    assert len(browser.lines("Estimate")["no answer of its own"]) == 1
    assert re.search(r"all\s+21\s.*withheld\s+the estimate is carried on", browser.text())

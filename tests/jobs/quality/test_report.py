import re
from html.parser import HTMLParser

import numpy as np
import pytest

import fifokv
from fifokv.series import open_table
from jobs.report.command import write_report
from jobs.report.contents import gather
from jobs.report.grid import Period
from pipeline.errors import Failure
from pipeline.quality.history import History
from pipeline.quality.summary import Row, Summary
from tests.rig import DAY, MINUTE, T, make_job

MINUTES = 400
HOSTILE = "<script>alert(1)</script>\"'&\x1b"
SLICES = [(country, scene) for country in ("US", "BR", HOSTILE) for scene in ("feed", "search")]


def record(folder, fault, seed=0, minutes=MINUTES, size=30):
    """`fault` takes the minute, the country and the scene, and returns the levels that differ there."""
    fields = {"country": "string", "scene": "string"}
    job = make_job(folder, features={"fields": fields}, monitor={"tags": list(fields), "ttl": "36500d"})
    dice, rows = np.random.default_rng(seed), []
    for minute in range(minutes):
        for tags in SLICES:
            levels = {"size": size, "click": 0.05, "coverage": 0.95, "scale": 1} | (
                fault(minute, *tags) or {}
            )
            if count := int(dice.poisson(levels["size"])):
                present = int(dice.binomial(count, levels["coverage"]))
                sums = {"examples": count, "total_weight": count, "present.price": present}
                sums["label.click"] = int(dice.binomial(count, levels["click"]))
                sums["sum.price"] = float(levels["scale"] * dice.lognormal(0, 1.5, present).sum())
                rows.append(Row("examples", T + minute * MINUTE, tags, sums))
    with fifokv.open(job.monitor.path, buffer_bytes=2**20) as store:
        history = History(store, job.monitor)
        history.add(Summary(job=job.name, log="0", place=(1, 0), tags=job.monitor.tags, rows=rows))
        history.save()
    return job


def changes(job):
    with fifokv.open(job.monitor.path, read_only=True) as store:
        found = gather(job, open_table(store, "quality"), Period.of(T, T + MINUTES * MINUTE)).changes
    return [
        (c.measure.column, dict(c.tags), (c.start_ms - T) // MINUTE, c.stop_ms and (c.stop_ms - T) // MINUTE)
        for c in found
    ]


@pytest.mark.parametrize(
    ("is_broken", "expected"),
    [
        (lambda minute, country, _: country == "BR" and minute >= 263, ({"country": "BR"}, 263, None)),
        (lambda minute, country, _: country == "BR" and minute >= 397, ({"country": "BR"}, 397, None)),
        (lambda minute, _, scene: scene == "feed" and 101 <= minute < 142, ({"scene": "feed"}, 101, 142)),
        (
            lambda minute, *tags: tags == SLICES[3] and minute >= 77,
            ({"country": "BR", "scene": "search"}, 77, None),
        ),
        (lambda minute, *_: minute >= 201, ({}, 201, None)),
    ],
)
def test_a_missing_feature_is_pinned_to_its_slice_and_minute(tmp_path, is_broken, expected):
    job = record(tmp_path, lambda *place: is_broken(*place) and {"coverage": 0})
    assert changes(job) == [("coverage.price", *expected)]


def test_a_new_slice_that_lacks_a_feature_from_its_start_is_named(tmp_path):
    def rollout(minute, _, scene):
        return scene == "search" and {"coverage": 0, "size": min(max(minute - 171, 0) * 8, 60)}

    assert changes(record(tmp_path, rollout))[0] == ("coverage.price", {"scene": "search"}, 172, None)


@pytest.mark.parametrize(("seed", "size"), [(1, 0.3), (2, 3), (3, 100)])
def test_noise_is_no_change(tmp_path, seed, size):
    assert changes(record(tmp_path, lambda *_: None, seed, size=size)) == []


def test_several_changes_come_in_the_order_of_their_size(tmp_path):
    def fault(minute, country, scene):
        levels = {"US": {"scale": 100}, "BR": {"coverage": 0, "click": 0.4}, HOSTILE: {"size": 10}}
        return minute >= 200 and levels[country]

    assert [(column, tags["country"]) for column, tags, *_ in changes(record(tmp_path, fault))] == [
        ("coverage.price", "BR"),
        ("mean.price", "US"),
        ("rate.click", "BR"),
        ("traffic", HOSTILE),
    ]


def test_the_page_stands_alone_and_tag_values_stay_text(tmp_path, capsys):
    job = record(tmp_path, lambda minute, country, _: country == HOSTILE and minute >= 90 and {"coverage": 0})
    write_report(job, job.monitor, tmp_path / "page.html", DAY)
    page, parser, tags, texts = (tmp_path / "page.html").read_text(), HTMLParser(), set(), []
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), texts.append
    parser.feed(page)
    assert f"country = {HOSTILE}" in texts and "since 2026-01-01 01:30 UTC" in texts
    assert "script" not in tags and not re.search(r"src=|href=|url\(|\bnan\b", page)
    assert "\x1b" not in capsys.readouterr().out


def test_a_history_of_one_minute_has_a_page_and_none_has_an_error(tmp_path):
    job = record(tmp_path, lambda *_: None, minutes=0)
    with pytest.raises(Failure, match="no history yet"):
        write_report(job, job.monitor, tmp_path / "page.html", DAY)
    write_report(record(tmp_path, lambda *_: None, minutes=1), job.monitor, tmp_path / "page.html", DAY)
    assert "No slice changed" in (tmp_path / "page.html").read_text()

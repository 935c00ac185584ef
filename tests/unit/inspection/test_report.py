"""`tenure doctor --report`, in a real browser that runs no scripts."""

import re

import pytest
from support.browser import browser
from support.logs import REFUSED, TIMEOUT, loss, won
from support.objects import lease

HOSTILE = '"><img/src=x><script>alert(1)</script></style>'


@pytest.fixture(scope="module")
def firefox(tmp_path_factory):
    with browser(tmp_path_factory.mktemp("firefox")) as session:
        yield session


@pytest.fixture
def report(tenure, tmp_path):
    """200 elections, of which five were lost together and one has a hostile holder."""

    def log(pod, text):
        return "".join(f"[pod/{pod}/main] {line}\n" for line in text.splitlines())

    logs = [
        log(f"a-{n}", loss(REFUSED, seconds=n - 900, lock=f"ns/op-{n}"))
        + log(f"b-{n}", won(-800, f"ns/op-{n}"))
        for n in range(5)
    ]
    locks = [lease(f"op-{n}", f"b-{n}", n % 2, acquired=-800) for n in range(199)]
    locks.append(lease("hostile", HOSTILE, -100))
    assert (
        tenure(
            "doctor --report page.html",
            locks,
            *logs,
            loss(TIMEOUT + HOSTILE, seconds=-300, lock="ns/op-9"),
        ).status
        == 1
    )
    return tmp_path / "page.html"


@pytest.mark.full
def test_the_verdict_comes_first_and_the_evidence_is_a_click_away(firefox, report):
    firefox.open(report)
    (verdict,) = firefox.texts("h1")
    assert verdict.startswith("5 locks were lost") and "could not be reached." in verdict
    assert firefox.texts(".chart .why")[:2] == ["api-unreachable"] * 2
    assert firefox.texts("#f0") == [""]
    firefox.click(".lane .loss")
    assert "connection refused" in firefox.texts("#f0")[0]


@pytest.mark.parametrize("width", [1280, 600])
@pytest.mark.full
def test_each_of_200_elections_has_a_lane_that_shows_its_holders_and_gaps(firefox, report, width):
    firefox.open(report, width)
    assert len(firefox.find(".lane")) == 200
    lane = "body > .chart .lane:nth-child(4)"
    first, second = firefox.boxes(f"{lane} .term")
    (gap,), (band,) = firefox.boxes(f"{lane} .gap"), firefox.boxes(".band")
    assert first["x"] < gap["x"] < second["x"] < second["x"] + second["width"] < width
    assert gap["x"] == pytest.approx(band["x"], abs=2)
    assert len(set(firefox.styles(f"{lane} .term", "background-color"))) == 2
    # The quiet elections are folded away, so the findings are on the first screen or two.
    assert firefox.boxes(".finding")[0]["y"] < 1000
    firefox.click("#quiet summary")
    assert firefox.texts("#quiet .lane:last-child .name") == ["ns/op-99"]


@pytest.mark.full
def test_cluster_text_stays_text_and_nothing_is_fetched(firefox, report):
    firefox.open(report)
    assert not firefox.find("script, img, link, iframe, object")
    assert HOSTILE in str(firefox.texts(".term"))
    assert all(link.startswith("#") for link in re.findall(r'href="([^"]*)', report.read_text()))
    assert not re.search(r"url\(|@import", report.read_text())


def test_a_report_never_replaces_evidence_and_a_bad_path_is_named(tenure, tmp_path):
    assert "ends in .html" in tenure("doctor --report file-0", loss(TIMEOUT)).err
    assert "cannot write no/page.html" in tenure("doctor --report no/page.html", loss(TIMEOUT)).err
    assert (tmp_path / "file-0").read_text() == loss(TIMEOUT)


@pytest.mark.parametrize(
    "text",
    [
        won(),
        "failed to renew lease ns/op: x\n",
        "1m Normal LeaderElection lease/op a became leader\n",
    ],
)
def test_evidence_with_few_times_or_none_still_makes_a_page(tenure, tmp_path, text):
    assert tenure("doctor --report page.html", text).status < 2
    assert "<h1>" in (tmp_path / "page.html").read_text()

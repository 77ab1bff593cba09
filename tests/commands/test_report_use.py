"""Working in the report: links, the address, the timeline, charts, small screens, dark mode and paper."""

import re
from signal import SIGKILL

import pytest
from selenium.webdriver import ActionChains, Keys

from harness import nccl


def chart(browser, name):
    """The values of each line, and the titles of the axes."""
    script = """const chart = Chart.getChart(arguments[0]);
        const lines = chart.data.datasets.map((line) => [line.label, line.data.map((point) => point.y)]);
        return [Object.fromEntries(lines), [chart.options.scales.x.title.text, chart.options.scales.y.title.text]]"""
    return browser.driver.execute_script(script, name)


def ticks(browser):
    return browser.texts("#lanes > svg > text")


def search(browser, text):
    browser.one("#search").send_keys(Keys.CONTROL, "a")
    browser.one("#search").send_keys(text)
    return browser.texts("#call-table .call td:nth-child(2)")


@pytest.fixture(autouse=True)
def no_complaints(browser):
    yield
    assert browser.complaints() == []


def test_search_and_filters_narrow_the_calls(report, browser, four):
    browser.open(report(four).path)
    browser.one("#search").send_keys("CREATE_QP ring.c")
    assert browser.texts("#call-table .call b") == ["ibv_create_qp"] * 8
    browser.one("#process option:nth-child(2)").click()
    assert browser.texts("#call-table .call td:nth-child(2)") == ["rank 0"] * 2
    browser.one("#only-failed").click()
    assert browser.texts("#call-table .call") == [] and browser.one("#matches").text.startswith("No call")


def test_a_search_for_a_rank_or_a_findings_time_finds_that_rank_alone(report, browser, four):
    browser.open(report(four).path)
    assert set(search(browser, "rank 2")) == {"rank 2"}
    time = re.search(r"([\d.]+) s from the start", browser.one(".finding dd").text)[1]
    assert search(browser, time) == ["rank 2"]


@pytest.mark.parametrize("width", [1280, 390])
def test_a_finding_leads_to_its_call_among_its_neighbours(browser, thousand_report, width):
    browser.open(thousand_report, width=width)
    browser.one("#search").send_keys("nothing has this")
    browser.one(".finding a").click()
    assert "rank 617" in browser.one(".chosen.call").text and browser.one("#search").get_attribute("value") == ""
    assert browser.is_in_view(".chosen.call") and browser.is_in_view("tr:has(+ .chosen.call)")


def test_an_opened_poll_has_every_field_of_every_completion(job, report, browser):
    qp, _ = job.connect(*job.processes(2))
    for wr_id in range(40):
        qp.send(wr_id=wr_id)
    qp.complete_sends(["IBV_WC_SUCCESS"] * 39 + ["IBV_WC_REM_ACCESS_ERR"])
    browser.open(report(job.write()).path)
    search(browser, "wr_id=30 ibv_poll_cq")
    assert re.search(r"wr_id=39, status=IBV_WC_REM_ACCESS_ERR.* and 37 more", browser.one(".call").text)
    browser.one(".call").click()
    completions = browser.texts(".opened .fields")
    assert [int(text.split()[1]) for text in completions] == list(range(40))
    assert re.search(r"src_qp [\w ]+ \(undefined\)", completions[-1]) and "opcode IBV_WC_SEND " in completions[0]


def test_the_address_holds_the_view_through_a_reload_and_back(report, browser, four):
    browser.open(report(four).path)
    everything = browser.one("#matches").text
    search(browser, "post_send")
    browser.one("#process option:nth-child(3)").click()
    browser.one(".call").click()
    browser.one("#moves button:nth-child(3)").click()

    def view():
        return browser.texts(".call, .opened"), ticks(browser), browser.one("#search").get_attribute("value")

    before = view()
    browser.driver.refresh()
    assert view() == before and browser.is_in_view(".opened")
    for _ in range(4):
        browser.driver.back()
    assert (browser.one("#matches").text, browser.one("#search").get_attribute("value")) == (everything, "")
    assert browser.one("#process").get_attribute("value") == ""


def test_an_address_that_was_edited_does_no_harm(report, browser, four):
    browser.open(report(four).path, fragment="call=9e9&qp=length&from=5&to=-1&row=-7&around=x&q=(%5B&process=__proto__")
    assert ticks(browser) and browser.one("#matches").text.startswith("No call")


def test_the_timeline_zooms_pans_and_leads_to_a_call(report, browser, four):
    browser.open(report(four).path)
    lanes, first = browser.one("#lanes"), ticks(browser)
    ActionChains(browser.driver).click_and_hold(lanes).move_by_offset(60, 0).release().perform()
    zoomed = ticks(browser)
    with_shift = ActionChains(browser.driver).key_down(Keys.SHIFT)
    with_shift.drag_and_drop_by_offset(lanes, 300, 0).key_up(Keys.SHIFT).perform()
    assert first != zoomed != ticks(browser)
    browser.one("#ranges button").click()
    assert ticks(browser) == first
    browser.one(".mark.failure").click()
    assert "IBV_WC_LOC_PROT_ERR" in browser.one(".opened").text and browser.is_in_view(".chosen.call")


def test_the_keyboard_moves_the_timeline_and_its_labels_stay_distinct(report, browser, four):
    browser.open(report(four).path)
    browser.one("#ranges button:last-child").click()
    seen = [ticks(browser)]
    for key in [*"+" * 8, Keys.ARROW_LEFT, Keys.ARROW_RIGHT, "-"]:
        browser.one("#lanes").send_keys(key)
        assert len(set(ticks(browser))) == len(ticks(browser)) >= 2 and ticks(browser) != seen[-1]
        seen.append(ticks(browser))
    browser.one("#lanes").send_keys(Keys.ENTER)
    assert browser.is_in_view(".opened")


def test_a_qp_opens_its_throughput_depth_and_latency(job, report, browser):
    qp, _ = job.connect(*job.processes(2))
    for _ in range(5):
        qp.send(length=1000)
    job.wait(0.002)
    qp.complete_sends(["IBV_WC_SUCCESS"] * 5)
    page = report(job.write())
    browser.open(page.path)
    browser.one("#qps a").click()
    assert browser.is_in_view("#qp")
    (rates, axes), (depth, _), (latency, _) = (chart(browser, f"qp-{name}") for name in ("rates", "depth", "latency"))
    assert axes == ["time from the start", "throughput"]
    assert sum(rates["posted"]) * page.items("qps")[0]["rates"]["step"] / 1e9 == pytest.approx(5000)
    assert max(filter(None, depth["most"])) == 5
    assert max(filter(None, latency["longest"])) == pytest.approx(2e6, rel=0.05)


def test_the_matrix_has_the_bytes_from_each_rank_to_the_next(report, browser, four, thousand_report):
    browser.open(report(four).path)
    assert [index for index, text in enumerate(browser.texts("#matrix i")) if text] == [1, 6, 11, 12]
    assert browser.one("#matrix i:nth-of-type(2)").get_attribute("title") == "0 sent 160 B to 1"
    browser.open(thousand_report)
    assert browser.one("#matrix i").get_attribute("title").startswith("0\u201331 sent ")


def test_the_probes_of_a_healthy_job_are_no_failures(report, browser, tmp_path):
    page = report(nccl.kept_traces("ok", tmp_path / "traces"))
    assert any(call.get("harmless") for call in page.items("calls"))
    browser.open(page.path)
    assert browser.texts("#lanes .failure, #call-table .failure, #facts .failed") == []
    (count,) = re.findall(r"([\d,]+) recorded calls", browser.one("#outline").text)
    assert f"{count} recorded calls" in browser.one("#left-out").text


def test_a_stall_shows_who_waits_for_whom_and_no_broken_link(report, browser, tmp_path):
    page = report(nccl.kept_traces("stall", tmp_path / "traces"))
    ranks = {process["id"]: process["rank"] for process in page.items("processes")}
    ends = [("from", "to", "from_waits"), ("to", "from", "to_waits")]
    waits = {(ranks[link[a]], ranks[link[b]]) for link in page.items("links") for a, b, key in ends if link[key]}
    assert (3, 2) in waits and 2 not in {waiter for waiter, _ in waits}
    browser.open(page.path)
    assert len(browser.texts("#graph .waits")) == len(waits) and browser.texts("#graph .broken") == []


@pytest.mark.parametrize("width", [683, 390])
def test_a_narrow_page_keeps_its_text_readable(report, browser, four, width):
    browser.open(report(four).path, width=width)
    heights = "return [...document.querySelectorAll('svg text')].map((text) => text.getBoundingClientRect().height)"
    assert min(browser.driver.execute_script(heights)) >= 11
    widths = "return [...document.querySelectorAll('.finding h3')].map((title) => title.offsetWidth)"
    assert min(browser.driver.execute_script(widths)) >= 200
    assert browser.driver.execute_script("return document.documentElement.scrollWidth") <= width


def test_the_charts_follow_a_switch_to_dark_mode(report, browser, four):
    browser.open(report(four).path)
    tick_colour = "return Chart.getChart('latency').options.scales.x.ticks.color"
    light = browser.driver.execute_script(tick_colour)
    browser.prefer("dark")
    browser.wait_until(lambda driver: driver.execute_script(tick_colour) != light)


def test_paper_has_stacks_and_whole_call_sites_and_says_which_calls_it_has(standin, report, browser):
    page = report(standin.trace("host_traffic", "writes", 300, env={"STANDIN_FAIL": "ibv_reg_mr:EIO"}).traces)
    browser.open(page.path)
    text = " ".join(browser.printed_text().split())
    assert page.items("findings")[0]["stack"][0] in text and "send posted" in text
    assert re.search(r"Printed here: Calls \d+ to \d+ of \d+", text)
    assert all(site in text for site in browser.texts("#call-table .site"))

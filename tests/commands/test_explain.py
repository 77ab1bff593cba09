"""`rdmatrace explain` and `list`, which need no trace."""

import re

import pytest


def headings(rdmatrace, *words):
    return re.findall(r"^\S.*", rdmatrace.text("explain", *words), re.M)


@pytest.mark.parametrize(
    "term", ["IBV_WC_RETRY_EXC_ERR", "retry_exc_err", "WC_RETRY_EXC_ERR", "Transport retry counter exceeded"]
)
def test_a_status_is_found_by_name_or_by_its_text(rdmatrace, term):
    assert headings(rdmatrace, term) == [
        'IBV_WC_RETRY_EXC_ERR: completion status 12, printed as "transport retry counter exceeded"'
    ]


@pytest.mark.parametrize("words", [["enomem"], ["-ENOMEM"], ["-12"], ["Cannot", "allocate", "memory"]], ids=" ".join)
def test_an_errno_may_be_negated_or_spelled_out(rdmatrace, words):
    assert headings(rdmatrace, *words) == ['ENOMEM: errno 12, printed as "Cannot allocate memory"']


@pytest.mark.parametrize("number", ["12", "0xc"])
def test_a_number_shows_all_that_it_could_be(rdmatrace, number):
    assert [heading.partition(":")[0] for heading in headings(rdmatrace, number)] == [
        "ENOMEM",
        "IBV_WC_RETRY_EXC_ERR",
        "RDMA_CM_EVENT_MULTICAST_JOIN",
        "IBV_EVENT_PKEY_CHANGE",
        "IB_CM_REJ_INVALID_GID",
    ]


def test_a_field_says_when_it_is_valid_and_what_to_use_instead(rdmatrace):
    assert re.search(r"on a UD QP.*dest_qp_num", " ".join(rdmatrace.text("explain", "wc.src_qp").split()))


def test_an_errno_that_rdma_does_not_use_is_still_named(rdmatrace):
    assert headings(rdmatrace, "EDOM") == ['EDOM: errno 33, printed as "Numerical argument out of domain"']


def test_a_mistyped_term_gets_a_suggestion(rdmatrace):
    result = rdmatrace("explain", "scr_qp")
    assert (result.status, result.stdout) == (2, "")
    assert "(did you mean src_qp?)" in result.stderr


def test_topics_are_listed_and_each_lists_its_terms(rdmatrace):
    topics = re.findall(r"^  (\S+) +(\d+) terms", rdmatrace.text("explain"), re.M)
    assert len(topics) == 7
    for topic, count in topics:
        assert len(rdmatrace.text("explain", topic).splitlines()) == int(count)


def test_the_man_page_has_every_rule(rdmatrace):
    page = rdmatrace.text("explain", "--write-man-page", "-").replace("\\&", "").replace("\\-", "-")
    assert re.findall(r"^\.TP\n\.B (.*)", page, re.M) == rdmatrace.text("explain", "rules").split()


def test_list_says_what_is_traced_and_why_the_rest_is_not(rdmatrace):
    calls = rdmatrace.known_calls()
    assert calls["ibv_post_send"] == {"call": "ibv_post_send", "traced": True, "reason": None, "class": "post"}
    assert (calls["ibv_wc_status_str"]["traced"], "pure helper" in calls["ibv_wc_status_str"]["reason"]) == (
        False,
        True,
    )
    assert [line.split()[0] for line in rdmatrace.text("list").splitlines()] == list(calls)

"""A server that makes 1,000 tokens a second, and reads its counters as soon as it is asked."""

from dataclasses import replace

import pytest

import inferprof
from inferprof.readers.metrics.scrape import parse
from inferprof.serving.live.figures import Monitor


def lines(asked_s):
    return [
        f"vllm:generation_tokens_total {1000 * asked_s}",
        f"vllm:request_success_total {10 * asked_s}",
    ]


@pytest.mark.parametrize(
    ("calls_s", "rates", "windows_s"),
    [
        ({0: 0, 1: 0, 2: 3, 6: 0, 7: 0}, [1000, None, 1000, 1000], [1, 4, 5, 1]),
        ({0: 3, 4: 0, 5: 0}, [None, 1000], [1, 1]),
        # A quarter of a second is under a tenth of three seconds, and not of two.
        (dict.fromkeys(range(5), 0.25), [None, None, 1000, 1000], [1, 2, 3, 3]),
    ],
)
def test_a_window_neither_ends_with_a_slow_answer_nor_starts_from_one(calls_s, rates, windows_s):
    monitor = Monitor()
    _, *seen = (
        monitor.add(replace(parse(lines(asked_s), round((asked_s + call_s) * 1e9)), call_s=call_s))
        for asked_s, call_s in calls_s.items()
    )
    assert [each.output_tokens_per_s for each in seen] == rates
    assert [each.window_s for each in seen] == windows_s
    assert ["/metrics took" in each.verdict for each in seen] == [not rate for rate in rates]
    assert not any("Idle" in each.verdict for each in seen)


@pytest.mark.parametrize(
    ("calls_s", "rate"),
    [({1: 3, 5: 0, 11: 0}, None), ({1: 0, 5: 0, 11: 3}, None), ({1: 0, 5: 3, 11: 0}, 1000)],
)
def test_a_recording_with_a_slow_answer_at_one_end_has_totals_and_no_rate(tmp_path, calls_s, rate):
    saved = (
        [f"# scraped_ns {(at + call_s) * 10**9}", f"# call_ns {call_s * 10**9}", *lines(at)]
        for at, call_s in calls_s.items()
    )
    (tmp_path / "metrics").write_text("".join(f"{line}\n" for each in saved for line in each))
    profile = inferprof.open(tmp_path)
    requests = profile.report()["requests"]
    assert (requests["complete"], requests["output_tokens_per_s"]) == (10 * (11 - 1), rate)
    assert ("slow_answer" in {each["code"] for each in profile.notices()}) == (rate is None)

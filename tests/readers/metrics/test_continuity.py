"""Answers a second apart, of engines that each make 1,000 tokens a second."""

from dataclasses import asdict

import pytest

import inferprof
from inferprof.output import live
from inferprof.readers.metrics.scrape import parse
from inferprof.serving.live.figures import Monitor

NOW_S = 1_800_000_000


def engine(age_s, labels='engine="0"', *, started_s=None):
    lines = [
        f"vllm:generation_tokens_total{{{labels}}} {1000 * age_s}",
        f"vllm:request_success_total{{{labels}}} {10 * age_s}",
        f"vllm:num_preemptions_total{{{labels}}} {age_s}",
        f"vllm:num_requests_running{{{labels}}} 20",
    ]
    return lines + ([f"process_start_time_seconds{{{labels}}} {started_s}"] if started_s else [])


def process(at, born, labels='engine="0"'):
    return engine(at - born, labels, started_s=NOW_S + born)


def watched(answers):
    monitor = Monitor()
    return [monitor.add(parse(each, (NOW_S + at) * 10**9)) for at, each in enumerate(answers)][1:]


def rates(answers):
    return [each.output_tokens_per_s for each in watched(answers)]


@pytest.fixture
def reported(tmp_path):
    def reported(answers):
        """The output tokens a second, and the codes of the warnings."""
        marked = [[f"# scraped_ns {NOW_S + at}{'0' * 9}", *each] for at, each in enumerate(answers)]
        (tmp_path / "metrics").write_text("".join(f"{line}\n" for each in marked for line in each))
        profile = inferprof.open(tmp_path)
        codes = {each["code"] for each in profile.notices()} - {"server_metrics"}
        return (profile.report()["requests"] or {}).get("output_tokens_per_s"), codes

    return reported


@pytest.mark.parametrize(
    "answers",
    [
        [process(at, (-3600, -3000)[at % 2]) for at in range(5)],
        [process(at, (-3000, -3600)[at % 2]) for at in range(5)],
        [engine(at + (3600, 3590)[at % 2]) for at in range(5)],
    ],
)
def test_replicas_that_answer_in_turn_give_no_rate(answers, reported):
    assert rates(answers) == [None] * 4
    last = watched(answers)[-1]
    assert (last.running, last.restarted, last.preemptions) == (20, False, None)
    assert "Several servers" in live.screen(asdict(last))
    assert reported(answers) == (None, {"several_servers"})


@pytest.mark.parametrize("ages_s", [(3590, 3600, 3592), (5, 3, 5, 3)])
def test_a_report_drops_what_passed_for_growth_before_the_second_server_showed(
    ages_s, reported, tmp_path
):
    answers = [engine(age_s) for age_s in ages_s]
    assert (rates(answers)[-1], *reported(answers)) == (None, None, {"several_servers"})
    assert not list(inferprof.open(tmp_path).sql("FROM counters WHERE name = 'preemptions'"))


def test_rates_return_when_one_server_has_answered_thirty_times():
    answers = [engine(9000), *(engine(3600 + at) for at in range(32))]
    assert rates(answers) == [None] * 30 + [1000] * 2


@pytest.mark.parametrize("label", ["pod", "any_other_label"])
def test_a_pod_that_has_long_run_counts_from_when_it_appears(label, reported):
    answers = [
        engine(500 + at, f'{label}="a"') + engine(3600 + at, f'{label}="b"') * (at >= 2)
        for at in range(4)
    ]
    assert rates(answers) == [1000, None, 2000]
    assert reported(answers) == ((1000 + 2000) / 2, {"intervals_left_out"})


def test_a_process_that_takes_over_counts_from_then(reported):
    answers = [process(at, -3600 if at < 2 else -300) for at in range(4)]
    assert rates(answers) == [1000, None, 1000]
    assert reported(answers) == (1000, {"intervals_left_out"})


def test_an_engine_that_is_missing_while_another_restarts_counts_on(reported):
    other = [engine(3600 + at, 'engine="1"') for at in range(4)]
    answers = [engine(500) + other[0], engine(1), engine(2) + other[2], engine(3) + other[3]]
    assert rates(answers) == [None, (2000 + 2000) / 2, 2000]
    assert reported(answers) == (2000, {"answers_left_out", "server_restarted"})


def test_the_restart_of_one_pod_is_not_that_of_the_others():
    born = (-500, -500, 1, 1)
    answers = [process(at, born[at], 'pod="a"') + process(at, -3600, 'pod="b"') for at in range(4)]
    assert rates(answers) == [2000] * 3


def test_the_restart_of_a_proxy_is_not_that_of_the_engine_behind_it():
    answers = [engine(3600 + at, started_s=NOW_S + born) for at, born in enumerate((-9, 1, 1))]
    assert rates(answers) == [None, 1000]


def test_what_began_within_the_interval_counts_from_zero():
    assert rates([process(0, -3600), engine(50, started_s=NOW_S + 0.1)]) == [50_000]
    assert rates([engine(3600), engine(1), engine(2), engine(1)]) == [1000] * 3
    assert rates([engine(3600), engine(3601) + engine(1, 'engine="1"')]) == [2000]


def test_series_that_a_server_makes_at_their_first_use_count_from_zero():
    computed = 'sglang:realtime_tokens_total{mode="prefill_compute"} 100'
    later = [
        computed,
        'sglang:realtime_tokens_total{mode="prefill_cache"} 900000',
        "sglang:generation_tokens_total 80000",
    ]
    [now] = watched([[computed], later])
    assert (now.input_tokens_per_s, now.output_tokens_per_s) == (900_000, 80_000)
    ended = 'vllm:request_success_total{{finished_reason="{}"}} {}'.format
    [now] = watched([[ended("stop", 7)], [ended("stop", 9), ended("length", 5000)]])
    assert now.requests_per_s == 2 + 5000


def test_a_restart_with_fewer_engines_is_no_answer_that_was_cut_short(tmp_path):
    (tmp_path / "before").write_text("\n".join([*engine(500), *engine(500, 'engine="1"'), ""]))
    (tmp_path / "after").write_text("\n".join([*engine(30), ""]))
    report = inferprof.open(tmp_path).report()
    assert report["requests"]["complete"] == 10 * 30
    assert "answers_left_out" not in [each["code"] for each in report["notices"]]

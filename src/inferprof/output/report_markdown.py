"""The report for a pull request or a bug report."""

from collections.abc import Iterator, Sequence

from inferprof.output import ledger, serving
from inferprof.output.markdown import escaped, pipe_table
from inferprof.output.modules import module_columns
from inferprof.output.report import (
    Report,
    finding_title,
    heading,
    operator_columns,
    setting_sentences,
    time_rows,
    verdict_sentences,
)
from inferprof.text.escapes import printable

_MODULES_SHOWN = 12


def markdown(report: Report) -> str:
    blocks = [f"## {escaped(heading(report))}"]
    blocks.append(_bullets([*setting_sentences(report), *verdict_sentences(report)]))
    for title, section in (
        ("Findings", _findings),
        ("Where the time goes", _time),
        ("Modules", _modules),
        ("Top operators", _operators),
        ("Requests", _requests),
        ("Notices", _notices),
    ):
        if found := list(section(report)):
            blocks += [f"### {title}", *found]
    return "\n\n".join(filter(None, blocks))


def _bullets(sentences: Sequence[str]) -> str:
    return "\n".join(f"- {escaped(sentence)}" for sentence in sentences)


def _table(titles: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    cells = ([" ".join(cell.split()) for cell in column] for column in zip(*rows, strict=True))
    return pipe_table(dict(zip(titles, cells, strict=True)))


def _findings(report: Report) -> Iterator[str]:
    for number, finding in enumerate(report["findings"], start=1):
        said = escaped(f"{finding['detail']} {finding['action']}")
        yield f"{number}. **{escaped(finding_title(finding))}.** {said}"
        # An indented block of code has no fence that a path could close.
        yield " " * (len(f"{number}. ") + 4) + printable(finding["command"])


def _time(report: Report) -> Iterator[str]:
    if report["phases"]:
        merged = bool(report["modules"])
        yield _table(
            *ledger.step_table(report["phases"], report["ledger"], None, merge_modules=merged)
        )
    elif rows := time_rows(report):
        yield _table(("", "time", "share"), rows)


def _modules(report: Report) -> Iterator[str]:
    if rows := report["modules"][:_MODULES_SHOWN]:
        yield pipe_table(module_columns(sorted(rows, key=lambda row: row["phase"])), left=2)


def _operators(report: Report) -> Iterator[str]:
    if report["operators"]:
        yield pipe_table(operator_columns(report["operators"]))


def _requests(report: Report) -> Iterator[str]:
    if figures := report["requests"]:
        yield escaped(serving.heading(figures))
        yield _table(*serving.percentiles(figures))
        yield _bullets(list(serving.sentences(figures)))


def _notices(report: Report) -> Iterator[str]:
    if notices := report["notices"]:
        yield _bullets([f"{notice['level']}: {notice['message']}" for notice in notices])

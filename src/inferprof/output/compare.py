"""A comparison in sentences, and as tables to read."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from inferprof.output.markdown import escaped, pipe_table
from inferprof.output.prose import known_columns, wrapped
from inferprof.output.text import UNKNOWN, percent
from inferprof.text.durations import duration

Fields = Mapping[str, Any]

_LEVELS = {
    "request": "Requests (mean)",
    "step": "Steps (mean on the slowest rank, at matching batches)",
    "stage": "Stages (per step)",
    "module": "Modules (per step)",
    "operator": "Operators (per step)",
}
_WORTH_A_WORD = 0.02
_MOST_AS_PERCENT = 10
_TOTALS = {"step": "Whole capture", "module": "Modules", "operator": "Operators"}
_METRICS = {"queue": "queue wait", "ttft": "TTFT", "tpot": "TPOT", "e2e": "end-to-end time"}
_TITLES = ("", "verdict", "baseline", "this", "change", "%", "99% interval", "part")
_CHANGED = ("slower", "faster")
_COME_OR_GONE = ("new", "vanished")
_ROWS_SHOWN = 8
_SHOWN_SHARE = 0.01
# The least part in a step's change for which a stage or an operator is named as its cause.
_CAUSE_SHARE = 0.2
_CAUSES_NAMED = 2


def render(rows: Sequence[Fields], width: int, top: int | None = None) -> str:
    """The sentences, then a table per level. `top` counts the rows of each; -1 is all."""
    blocks = [[line for sentence in summary(rows) for line in wrapped(sentence, width)]]
    for title, own in _levels(rows):
        shown = _shown(own, top)
        table = known_columns(_columns(shown), width, left=2) if shown else []
        notes = (line for note in _footnotes(own, shown) for line in wrapped(note, width, "  "))
        blocks.append([title, *table, *notes])
    return "\n\n".join("\n".join(block) for block in blocks)


def markdown(rows: Sequence[Fields], top: int | None = None) -> str:
    """What `render` shows, for a pull request."""
    blocks = ["\n".join(f"- {escaped(sentence)}" for sentence in summary(rows))]
    for title, own in _levels(rows):
        blocks.append(f"### {title}")
        if shown := _shown(own, top):
            blocks.append(pipe_table(_columns(shown), left=2))
        blocks += map(escaped, _footnotes(own, shown))
    return "\n\n".join(blocks)


def _levels(rows: Sequence[Fields]) -> Iterator[tuple[str, list[Fields]]]:
    for level, title in _LEVELS.items():
        if own := [row for row in rows if row["level"] == level]:
            yield title if own[0]["phase"] else _TOTALS.get(level, title), own


def summary(rows: Sequence[Fields]) -> list[str]:
    """What changed and why, the largest change first."""
    steps = [row for row in rows if row["level"] == "step"]
    requests = [row for row in rows if row["level"] == "request"]
    steps.sort(key=lambda row: row["verdict"] not in _CHANGED)
    sentences = []
    for row in steps:
        sentences.append(f"{_capitalised(change(row))}{_causes(row, rows)}.")
        sentences += filter(None, [_firm_parts(row, rows), *doubts(row)])
    if requests:
        told = [row for row in requests if row["verdict"] in _CHANGED] or requests[:1]
        sentences.append(_capitalised("; ".join(map(change, told))) + ".")
        sentences += doubts(told[0])
        steps_alike = {row["verdict"] for row in steps} - {"not comparable"} == {"within noise"}
        if steps_alike and told[0]["verdict"] in _CHANGED:
            sentences.append(
                "Matching steps do not explain that: look at the load, batch sizes and scheduler."
            )
    return sentences


def change(row: Fields) -> str:
    """A step's or a request's row as a clause."""
    if row["verdict"] == "not comparable":
        return f"{_label(row)} cannot be compared, as the runs did different work"
    times = f"{duration(row['baseline_us'])} to {duration(row['compare_us'])}"
    if row["verdict"] == "within noise":
        return f"{_label(row)} shows no change beyond noise ({times})"
    few = "; too few samples to rule out noise" if row["verdict"] == "too few samples" else ""
    size = "" if row["diff_share"] is None else f" {_share(row, signed=False)}"
    direction = f"{'rose' if row['diff_us'] > 0 else 'fell'}{size}"
    return f"{_label(row)} {direction if row['diff_us'] else 'is the same'} ({times}{few})"


def doubts(row: Fields) -> Iterator[str]:
    """What else a reader must know before taking a step's or a request's row at its word."""
    if row["doubt"]:
        yield row["doubt"]
    if (context_us := row["context_us"]) and abs(context_us) >= _WORTH_A_WORD * row["baseline_us"]:
        effect = "longer contexts may add" if context_us > 0 else "shorter contexts may save"
        yield f"The capture's {effect} up to {duration(abs(context_us))} of a step."


def _causes(step: Fields, rows: Sequence[Fields]) -> str:
    causes = []
    for level in ("stage", "module", "operator"):
        named = [
            f"{row['name']} ({_signed(row['diff_us'])}{_age(row)})"
            for row in rows
            if (row["level"], row["phase"]) == (level, step["phase"])
            and (row["change_share"] or 0) >= _CAUSE_SHARE
            and row["verdict"] != "within noise"
        ][:_CAUSES_NAMED]
        if named:
            causes.append(f"the {level}{'s' * (len(named) > 1)} {' and '.join(named)}")
            # Kernels' names differ between vendors, and say less than their module.
            if level == "module":
                break
    return f", chiefly in {', and in '.join(causes)}" if causes else ""


def _firm_parts(step: Fields, rows: Sequence[Fields]) -> str:
    """A part may have changed beyond doubt, though the whole step is too noisy to tell."""
    if step["verdict"] != "within noise":
        return ""
    for level in ("module", "operator", "stage"):
        firm = [
            change(row)
            for row in rows
            if (row["level"], row["phase"]) == (level, step["phase"])
            and row["verdict"] in _CHANGED
            and abs(row["diff_us"]) >= _WORTH_A_WORD * step["baseline_us"]
        ]
        if firm:
            return f"Beyond noise: {'; '.join(firm[:_CAUSES_NAMED])}."
    return ""


def _share(row: Fields, *, signed: bool) -> str:
    """A rise from next to nothing is no use as a percentage."""
    if row["diff_share"] >= _MOST_AS_PERCENT:
        return f"{row['diff_share'] + 1:,.0f}-fold"
    return f"{row['diff_share']:+.1%}" if signed else percent(abs(row["diff_share"]))


def _age(row: Fields) -> str:
    return f", {row['verdict']}" if row["verdict"] in _COME_OR_GONE else ""


def _shown(rows: Sequence[Fields], top: int | None) -> list[Fields]:
    if top is not None:
        return list(rows if top < 0 else rows[:top])
    telling = [row for row in rows if is_telling(row)]
    come_or_gone = [row for row in telling[_ROWS_SHOWN:] if row["verdict"] in _COME_OR_GONE]
    return telling[:_ROWS_SHOWN] + come_or_gone[:_ROWS_SHOWN]


def _columns(rows: Sequence[Fields]) -> dict[str, Sequence[str]]:
    return dict(zip(_TITLES, zip(*map(_cells, rows), strict=True), strict=True))


def _footnotes(rows: Sequence[Fields], shown: Sequence[Fields]) -> Iterator[str]:
    if hidden := [row for row in rows if row not in shown]:
        quiet = (
            "" if {row["verdict"] for row in hidden} != {"within noise"} else ", all within noise"
        )
        yield f"({len(hidden):,} not shown{quiet}; --top -1 shows all)"
    notes = (
        f"{row['phase']}: {row['note']}" if row["phase"] else row["note"]
        for row in rows
        if row["note"]
    )
    yield from dict.fromkeys(notes)


def is_telling(row: Fields) -> bool:
    """Whether the row is shown without being asked for."""
    if row["level"] in ("request", "step"):
        return True
    if row["verdict"] == "too few samples":
        return row["diff_us"] != 0 and abs(row["change_share"] or 1) >= _SHOWN_SHARE
    return bool(row["verdict"] != "within noise")


def _cells(row: Fields) -> list[str]:
    margin_us = None if row["low_us"] is None else row["high_us"] - row["diff_us"]
    return [
        _label(row),
        row["verdict"],
        duration(row["baseline_us"]),
        duration(row["compare_us"]),
        _signed(row["diff_us"]),
        UNKNOWN if row["diff_share"] is None else _share(row, signed=True),
        UNKNOWN if margin_us is None else f"±{duration(margin_us)}",
        percent(row["change_share"]),
    ]


def _label(row: Fields) -> str:
    if row["level"] == "request":
        return _METRICS[row["name"]]
    return " ".join(filter(None, (row["phase"] != "other" and row["phase"], row["name"])))


def _signed(microseconds: float | None) -> str:
    return "+" * ((microseconds or 0) > 0) + duration(microseconds)


def _capitalised(text: str) -> str:
    return text[0].upper() + text[1:]

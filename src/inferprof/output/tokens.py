"""A text's tokens as coloured text and as tables."""

from collections.abc import Iterator, Sequence
from dataclasses import fields
from itertools import cycle
from operator import attrgetter

import typer

from inferprof.output.report import counted
from inferprof.table import Row, Table
from inferprof.text.escapes import printable
from inferprof.tokens.inspection import Inspection, Token, align

_BACKGROUNDS = ("bright_cyan", "bright_yellow", "bright_green", "bright_magenta")


def token_rows(results: dict[str, list[Inspection]]) -> Table:
    """One row per token. The sample and the tokenizer get a column if there are several."""
    labels = ["sample"] * (len(results) > 1)
    labels += ["tokenizer"] * any(len(inspections) > 1 for inspections in results.values())
    names = [field.name for field in fields(Token)]
    cells_of = attrgetter(*names)

    def produce() -> Iterator[Row]:
        for sample, inspections in results.items():
            for inspection in inspections:
                known = {"sample": sample, "tokenizer": inspection.tokenizer.name}
                leading = [known[label] for label in labels]
                yield from ([*leading, *cells_of(token)] for token in inspection.tokens)

    return Table([*labels, *names], produce)


def headline(inspection: Inspection) -> str:
    added = sum(token.added for token in inspection.tokens)
    return (
        f"{printable(inspection.tokenizer.name)}: vocabulary {inspection.tokenizer.vocab_size:,}; "
        f"{counted(len(inspection.tokens), 'token')}{f' ({added:,} added)' if added else ''} "
        f"for {counted(len(inspection.text), 'character')}; "
        f"round trip {'NOT exact' if inspection.loss else 'exact'}"
    )


def painted(tokens: Sequence[Token], *, colour: bool) -> Iterator[str]:
    """The text with a colour per token or, where there is no colour, a bar after each."""
    backgrounds = cycle(_BACKGROUNDS)
    for token in tokens:
        shown = f"⟨{token.piece}⟩" if token.special else token.text
        shown = printable(shown) if shown else "·"
        if not colour:
            yield f"{shown}│"
        elif token.added:
            yield typer.style(shown, dim=True, underline=token.special)
        else:
            yield typer.style(shown, fg="black", bg=next(backgrounds), underline=token.special)
        if token.text.endswith("\n"):
            yield "\n"


def token_tables(inspections: Sequence[Inspection]) -> list[Table]:
    """One table for several tokenizers of the same text; else one for each."""
    if len(inspections) > 1 and len({inspection.text for inspection in inspections}) == 1:
        return [_side_by_side(inspections)]
    return [_readable(inspection.tokens) for inspection in inspections]


def _readable(tokens: Sequence[Token]) -> Table:
    return Table(
        ("id", "piece", "text", "start", "end", "note"),
        lambda: (
            (token.id, token.piece, f'"{token.text}"', token.start, token.end, _note(token))
            for token in tokens
        ),
    )


def _note(token: "Token") -> str:
    notes = {
        "special": token.special,
        "added": token.added,
        f"part of {token.part_of}": token.part_of,
    }
    return ", ".join(note for note, applies in notes.items() if applies)


def _side_by_side(inspections: Sequence[Inspection]) -> Table:
    def cell(group: list[Token]) -> str:
        return " ".join(f"{token.piece}({token.id})" for token in group)

    return Table(
        ["text", *(inspection.tokenizer.name for inspection in inspections)],
        lambda: ([f'"{text}"', *map(cell, groups)] for text, groups in align(inspections)),
    )

"""The loop that cuts short Python frames out of a text, as machine code."""

from llvmlite import ir

from inferprof.readers.chrome.llvm import ADDRESS, BYTE, SIZE, VECTOR_BYTES, Code

NOTHING, NAME, END = 0, 1, 2
"""What follows a piece's literal. Any greater number stands for digits with a lesser value."""
CELLS_OF_A_PIECE = VECTOR_BYTES // 8 + 2
MOST_DIGITS = 18
TELLING_BYTE = ord("y")
"""Of `python_function`."""


def add_thin(module: ir.Module) -> None:
    """thin(text, size, pieces, telling, state) cuts out, in place, all that `pieces` match.

    A piece is a literal of one vector, its length, and what follows it. The last piece ends with a
    brace like the one with which the first begins, and that brace stays. The telling byte lies
    `telling` bytes into a match. `state` begins as zeros, and ends as the size, the number of cuts
    and the end of the last.
    """
    code = Code(module, "thin", ADDRESS, SIZE, ADDRESS, SIZE, ADDRESS)
    text, size, _, telling, state = code.function.args
    search, attempt, finish = code.label(SIZE), code.label(SIZE), code.label()
    code.jump(search, SIZE(0))

    (at,) = code.enter(search)
    code.jump_if(code.holds(code.sum(at, telling, VECTOR_BYTES), ">", size), finish)
    braces = code.bytes_that(code.vector(text, at), "==", ord("}"))
    tells = code.bytes_that(code.vector(text, code.add(at, telling)), "==", TELLING_BYTE)
    found = code.and_(braces, tells)
    code.jump_if(code.holds(found, "==", 0), search, code.sum(at, VECTOR_BYTES))
    code.jump(attempt, code.add(at, code.first_of(found)))

    (start,) = code.enter(attempt)
    end, miss = _match(code, start)
    brace = code.sub(end, SIZE(1))
    _keep_up_to(code, start)
    code.write(state, SIZE(1), code.sum(code.read(state, SIZE(1), SIZE), 1), SIZE)
    code.write(state, SIZE(2), brace, SIZE)
    code.jump(attempt, brace)

    code.enter(miss)
    code.jump(search, code.sum(start, 1))

    code.enter(finish)
    _keep_up_to(code, size)
    code.ret_void()


def _match(code: Code, start: ir.Value) -> tuple[ir.Value, ir.Block]:
    """Goes on with the match's end. Also gives the label to which it goes if there is none."""
    text, size, pieces, *_ = code.function.args
    literal, name, digits = code.label(SIZE, ADDRESS), code.label(SIZE), code.label(SIZE, SIZE)
    miss, matched = code.label(), code.label()
    code.jump(literal, start, pieces)

    at, piece = code.enter(literal)
    code.jump_if(code.holds(code.sum(at, VECTOR_BYTES + MOST_DIGITS + 1), ">", size), miss)
    length, follows = (code.read(piece, SIZE(CELLS_OF_A_PIECE - back), SIZE) for back in (2, 1))
    differing = code.bytes_that(code.vector(text, at), "!=", code.vector(piece, SIZE(0)))
    code.jump_if(code.holds(code.first_of(differing), "<", length), miss)
    after, next_piece = code.add(at, length), code.at(piece, SIZE(CELLS_OF_A_PIECE), SIZE)
    code.jump_if(code.holds(follows, ">", END), digits, after, SIZE(0))
    code.jump_if(code.holds(follows, "==", NOTHING), literal, after, next_piece)
    code.jump_if(code.holds(follows, "==", NAME), name, after)
    code.jump(matched)

    at, value = code.enter(digits)
    digit = code.sub(code.read(text, at, BYTE), SIZE(ord("0")))
    goes_on = code.and_(
        code.holds(digit, "<", 10), code.holds(at, "<", code.sum(after, MOST_DIGITS))
    )
    code.jump_if(goes_on, digits, code.sum(at, 1), code.add(code.mul(value, SIZE(10)), digit))
    code.jump_if(code.or_(code.holds(at, "==", after), code.holds(value, ">=", follows)), miss)
    # Only decimals may have a leading zero.
    before, first = (code.read(text, code.sum(after, place), BYTE) for place in (-1, 0))
    is_padded = code.and_(
        code.holds(first, "==", ord("0")), code.holds(at, ">", code.sum(after, 1))
    )
    code.jump_if(code.and_(is_padded, code.holds(before, "!=", ord("."))), miss)
    code.jump(literal, at, next_piece)

    (at,) = code.enter(name)
    code.jump_if(code.holds(code.sum(at, VECTOR_BYTES), ">", size), miss)
    letters = code.vector(text, at)
    # Bytes beyond ASCII are negative. The next literal goes on only from a quote.
    ends = code.bytes_that(letters, "<", ord(" "))
    for byte in b'"\\':
        ends = code.or_(ends, code.bytes_that(letters, "==", byte))
    code.jump_if(code.holds(ends, "==", 0), name, code.sum(at, VECTOR_BYTES))
    code.jump(literal, code.add(at, code.first_of(ends)), next_piece)

    code.enter(matched)
    return after, miss


def _keep_up_to(code: Code, stop: ir.Value) -> None:
    """Moves what lies between the last cut and there to the end of what is kept."""
    text, *_, state = code.function.args
    kept, start = (code.read(state, SIZE(place), SIZE) for place in (0, 2))
    move = code.module.declare_intrinsic("llvm.memmove", [ADDRESS, ADDRESS, SIZE])
    with code.if_then(code.holds(size := code.sub(stop, start), ">", 0)):
        ends = (code.at(text, kept, BYTE), code.at(text, start, BYTE))
        code.call(move, [*ends, size, ir.IntType(1)(0)])
        code.write(state, SIZE(0), code.add(kept, size), SIZE)

"""The scanner's loops over bytes, as machine code.

LLVM compiles them in a moment. Numba would take longer to load than a large trace to scan.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial

from llvmlite import ir

from inferprof.capture.lookups import NULL
from inferprof.readers.chrome import grammar
from inferprof.readers.chrome.columns import LATEST_US
from inferprof.readers.chrome.frame_code import add_thin
from inferprof.readers.chrome.llvm import ADDRESS, BYTE, SIZE, WORD, Code, callable_in, compiled
from inferprof.system.threads import begun

LANES = 7
"""Each byte waits for the state that the last one gave, so several texts are read side by side."""
PADDING_BYTES = 8
"""`intern` may read this far beyond a field."""
UNUSUAL_TIME = -1

_EVENTS_AT_ONCE = 8
_CELLS_OF_A_JOB = 5
_GOLDEN_RATIO = 0x9E3779B97F4A7C15 - 2**64
_EVENTS_AHEAD = 16
_LINE_BYTES, _LINES_OF_AN_EVENT = 64, 4
_MOST_DIGITS, _DECIMALS = 19, 3


class Loops:
    """They take whole numbers and addresses, which nothing checks."""

    def __init__(self) -> None:
        self._module = ir.Module()
        for add in (_mark, _run, _copy, _intern, _nanoseconds, add_thin):
            add(self._module)
        (self._engine,) = begun(partial(compiled, str(self._module)))

    @cached_property
    def mark(self) -> Callable[..., None]:
        return callable_in(self._engine.result(), self._module, "mark")

    @cached_property
    def run(self) -> Callable[..., None]:
        return callable_in(self._engine.result(), self._module, "run")

    @cached_property
    def thin(self) -> Callable[..., None]:
        return callable_in(self._engine.result(), self._module, "thin")

    @cached_property
    def jobs(self) -> dict[str, int]:
        """The address of each loop that `run` takes."""
        address_of = self._engine.result().get_function_address
        return {name: address_of(name) for name in ("copy", "intern", "nanoseconds")}


def _mark(module: ir.Module) -> None:
    """mark(length, table, rows, *texts, *registers) runs a grammar's table over each lane's text.

    For each position and lane: register += table[state + byte]; rows[cursor] = position.
    """
    code = Code(module, "mark", SIZE, *[ADDRESS] * (2 + LANES), *[SIZE] * LANES)
    length, table, rows, *lanes = code.function.args
    with code.counting(length, *lanes[LANES:]) as loop:
        position = loop[0]
        # All loads come first. A cloud's CPU may hold a load until it knows where each earlier
        # store goes, and the lanes would then take turns.
        for lane, text in enumerate(lanes[:LANES], 1):
            halves = (
                code.trunc(each, WORD) for each in (loop[lane], code.read(text, position, BYTE))
            )
            cell = code.zext(code.add(*halves), SIZE)
            loop[lane] = code.add(loop[lane], code.read(table, cell, SIZE))
        for register in loop[1:]:
            code.write(rows, code.lshr(register, SIZE(grammar.CURSOR_SHIFT)), position)
    code.ret_void()


def _run(module: ir.Module) -> None:
    """run(events, count, jobs, text, rows, numbers, starts) does each job for a few events in turn.

    An event has the row `numbers[event]`, with positions from `starts[event]`. A job is one of the
    loops below, the slot of its field, and its three arrays.
    """
    code = Code(module, "run", SIZE, SIZE, *[ADDRESS] * 5)
    events, count, jobs, text, rows, numbers, starts = code.function.args
    found = code.alloca(SIZE, 2 * _EVENTS_AT_ONCE)

    def marks_and_lane(event: ir.Value) -> tuple[ir.Value, ir.Value]:
        event = code.least(event, code.sub(events, SIZE(1)))
        marks = code.at(rows, code.mul(code.read(numbers, event), SIZE(grammar.SLOTS)))
        return marks, code.at(text, code.read(starts, event), BYTE)

    blocks = code.udiv(code.sum(events, _EVENTS_AT_ONCE - 1), SIZE(_EVENTS_AT_ONCE))
    with code.counting(blocks) as (block,):
        first = code.mul(block, SIZE(_EVENTS_AT_ONCE))
        own_events = code.least(code.sub(events, first), SIZE(_EVENTS_AT_ONCE))
        with code.counting(own_events) as (place,):
            for half, each in enumerate(marks_and_lane(code.add(first, place))):
                code.write(found, code.sum(place, place, half), code.ptrtoint(each, SIZE), SIZE)
            later_marks, _ = marks_and_lane(code.sum(first, place, 2 * _EVENTS_AHEAD))
            marks, lane = marks_and_lane(code.sum(first, place, _EVENTS_AHEAD))
            opening = code.at(lane, code.read(marks, SIZE(grammar.slots_of(0)[0])), BYTE)
            for start, lines in ((later_marks, 2), (opening, _LINES_OF_AN_EVENT)):
                for line in range(lines):
                    code.prefetch(code.at(start, SIZE(line * _LINE_BYTES), BYTE))
        with code.counting(count) as (number,):
            job = code.at(jobs, code.mul(number, SIZE(_CELLS_OF_A_JOB)), SIZE)
            loop, slot, *arrays = (code.read(job, SIZE(at), SIZE) for at in range(_CELLS_OF_A_JOB))
            own = (slot, *(code.inttoptr(each, ADDRESS) for each in arrays))
            kind = ir.PointerType(ir.FunctionType(ir.VoidType(), _OverEvents.ARGUMENTS))
            code.call(
                code.inttoptr(loop, kind), [first, own_events, code.bitcast(found, ADDRESS), *own]
            )
    code.ret_void()


class _OverEvents(Code):
    """The body of a job's loop. `found` has the addresses of each event's row and lane."""

    ARGUMENTS = (SIZE, SIZE, ADDRESS, SIZE, *[ADDRESS] * 3)

    def __init__(self, module: ir.Module, name: str) -> None:
        super().__init__(module, name, *self.ARGUMENTS)
        self.arrays = self.function.args[-3:]

    @contextmanager
    def fields(self) -> Iterator[tuple[ir.Value, ir.Value, ir.Value]]:
        """Gives an event, the address of its field's text, and its size: 0 if it is absent."""
        first_event, count, found, slot = self.function.args[:-3]
        with self.counting(count) as (place,):
            row, lane = (
                self.inttoptr(self.read(found, self.sum(place, place, half), SIZE), ADDRESS)
                for half in (0, 1)
            )
            first, last = (self.read(row, self.sum(slot, at)) for at in (0, 1))
            beyond = self.select(self.holds(last, ">", first), last, first)
            present = self.zext(self.holds(first, "!=", 0), SIZE)
            size = self.add(self.sub(beyond, first), present)
            yield self.add(first_event, place), self.at(lane, first, BYTE), size
        self.ret_void()


def _copy(module: ir.Module) -> None:
    """Appends each text to `output`, and its end to `offsets`."""
    code = _OverEvents(module, "copy")
    output, offsets, _ = code.arrays
    memcpy = module.declare_intrinsic("llvm.memcpy", [ADDRESS, ADDRESS, SIZE])
    with code.fields() as (event, text, size):
        end = code.read(offsets, event)
        code.call(memcpy, [code.at(output, end, BYTE), text, size, ir.IntType(1)(0)])
        code.write(offsets, code.add(event, SIZE(1)), code.add(end, size))


def _intern(module: ir.Module) -> None:
    """Gives `codes` the place of each text among the distinct ones.

    `buckets` is a hash table with more places than there are events. `words` has rows of three:
    first their count and the buckets' mask, then each distinct text's address, size and hash.
    """
    code = _OverEvents(module, "intern")
    codes, buckets, header = code.arrays
    words, mask = code.at(header, SIZE(3), SIZE), code.read(header, SIZE(1), SIZE)
    memcmp = ir.Function(module, ir.FunctionType(WORD, [ADDRESS, ADDRESS, SIZE]), "memcmp")
    with code.fields() as (event, text, size):
        hashed = _hash(code, text, size)
        probe, free, done = code.label(SIZE), code.label(), code.label(SIZE)
        code.jump(probe, code.lshr(hashed, SIZE(32)))

        (attempt,) = code.enter(probe)
        bucket, onward = code.and_(attempt, mask), code.sum(attempt, 1)
        found = code.sub(code.read(buckets, bucket), SIZE(1))
        code.jump_if(code.holds(found, "==", -1), free)
        word = code.at(words, code.mul(found, SIZE(3)), SIZE)
        its_text, its_size, its_hash = (code.read(word, SIZE(place), SIZE) for place in range(3))
        differ = code.or_(code.holds(its_size, "!=", size), code.holds(its_hash, "!=", hashed))
        code.jump_if(differ, probe, onward)
        code.jump_if(code.holds(size, "<", 8), done, found)  # No two of these have one hash.
        difference = code.call(memcmp, [code.inttoptr(its_text, ADDRESS), text, size])
        code.jump_if(code.holds(difference, "==", WORD(0)), done, found)
        code.jump(probe, onward)

        code.enter(free)
        count = code.read(header, SIZE(0), SIZE)
        code.write(buckets, bucket, grown := code.add(count, SIZE(1)))
        code.write(header, SIZE(0), grown, SIZE)
        word = code.at(words, code.mul(count, SIZE(3)), SIZE)
        for place, value in enumerate((code.ptrtoint(text, SIZE), size, hashed)):
            code.write(word, SIZE(place), value, SIZE)
        code.jump(done, count)

        code.write(codes, event, *code.enter(done))


def _hash(code: Code, text: ir.Value, size: ir.Value) -> ir.Value:
    """Of eight bytes at a time. What the last eight have beyond the text is shifted out."""

    def mixed(hashed: ir.Value, eight: ir.Value) -> ir.Value:
        folded = code.xor(hashed, code.lshr(hashed, SIZE(29)))
        return code.mul(code.xor(folded, eight), SIZE(_GOLDEN_RATIO))

    with code.counting(whole := code.lshr(size, SIZE(3)), size) as loop:
        loop[1] = mixed(loop[1], code.read(text, loop[0], SIZE))
    beyond_bits = code.sub(SIZE(56), code.shl(code.and_(size, SIZE(7)), SIZE(3)))
    rest = code.shl(code.shl(code.read(text, whole, SIZE), SIZE(8)), beyond_bits)
    return mixed(mixed(loop[1], rest), SIZE(0))


def _nanoseconds(module: ir.Module) -> None:
    """Reads microseconds such as `12.345` or `"12.345"`.

    It gives NULL for none, and UNUSUAL_TIME for a sign, an exponent, or too many digits.
    """
    code = _OverEvents(module, "nanoseconds")
    output, _, _ = code.arrays
    with code.fields() as (event, text, size):
        is_absent = code.holds(size, "==", 0)
        quotes = code.zext(code.holds(code.read(text, SIZE(0), BYTE), "==", ord('"')), SIZE)
        length = code.select(is_absent, size, code.sub(size, code.add(quotes, quotes)))
        with code.counting(length, SIZE(0), SIZE(0), length) as loop:
            place, number, digits, point = loop
            byte = code.read(text, code.add(place, quotes), BYTE)
            is_digit = code.holds(digit := code.sub(byte, SIZE(ord("0"))), "<", 10)
            loop[1] = code.select(is_digit, code.add(code.mul(number, SIZE(10)), digit), number)
            loop[2] = code.add(digits, code.zext(is_digit, SIZE))
            loop[3] = code.select(code.holds(byte, "==", ord(".")), place, point)
        _, number, digits, point = loop
        decimals = code.sub(digits, point)
        for known in range(_DECIMALS):
            number = code.select(
                code.holds(decimals, "<=", known), code.mul(number, SIZE(10)), number
            )
        points = code.zext(code.holds(point, "<", length), SIZE)
        is_usual = code.holds(code.add(digits, points), "==", length)
        for condition in (
            code.holds(point, ">", 0),
            code.holds(point, "<=", _MOST_DIGITS - _DECIMALS),
            code.holds(decimals, "<=", _DECIMALS),
            code.holds(number, "<", LATEST_US * 1000),
        ):
            is_usual = code.and_(is_usual, condition)
        number = code.select(is_usual, number, SIZE(UNUSUAL_TIME))
        code.write(output, event, code.select(is_absent, SIZE(NULL), number), SIZE)

"""Cuts what runs between two mixers into sections. `roles` says what the letters mean.

The residual stream's norms and all-reduces divide it into blocks of matmuls. The first block is the
mixer's output, those with an activation or experts are feed-forward parts, and the rest are the
next mixer's input. Where norms cannot be recognised, the matmuls are counted instead.
"""

import re
from enum import Enum, auto
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from inferprof.views.modules import sections
from inferprof.views.modules.names import CODES, OTHER

_BLOCK = re.compile("[^NrP]*[MG][^NrP]*")
_FEED_FORWARD = re.compile("[Gtedc]|M[^M]*a[^M]*M")
# After the activation come at most an up-projection that runs apart, and the down-projection.
_OVERLONG_MLP = re.compile("[^Gtedc]*a((?:[^MGtedca]*+M){3,}[^MGtedca]*)")
# With its norms after its parts, a layer begins with a projection, straight after the last MLP.
_MLP_AND_INPUT = re.compile("[^MGtedc]*M[^MGtedc]*a[^MGtedc]*Mk*(?=[^MGtedca]*M[^MGtedca]*$)")
_CHOOSES_EXPERTS = re.compile("[SF](?=[^N]*[Ged])")
# Where experts are plain matmuls, a top-k between the router and the first of them tells.
_CHOOSES_PLAIN_EXPERTS = re.compile("^([^N]*N[^M]*M[^NS]*)S(?=[^MN]*M[^MN]*a[^MN]*M)")
_NEW_PASS = re.compile("M[^MI]*S(?=[^MSI]*M)|E|^[^ME]*P")
# What is left of a layer in which the recording ends.
_BEFORE_ATTENTION = re.compile("[^MS]*M[^SERKJ]*[RKJ][^SE]*")
_KEPT = 4096


class Place(Enum):
    INPUT = auto()
    """It begins a layer."""
    WITHIN = auto()
    FEED_FORWARD = auto()
    OUTSIDE = auto()


class Section(NamedTuple):
    place: Place
    modules: bytes
    """A code of `names` for each kernel."""

    @classmethod
    def of(cls, place: Place, modules: list[str]) -> "Section":
        return cls(place, bytes(CODES[name] for name in modules))


class Style(NamedTuple):
    """What one layer cannot tell, and the whole step can."""

    latent: bool
    grouped: bool
    """Whether expert matmuls are known by their names."""
    input_matmuls: int
    input_norms: int
    expands: bool
    """Whether attention is latent and has a `kv_b_proj`."""
    gated: bool
    """Whether latent attention's result is gated, by a matmul that runs before it."""


class Gap(NamedTuple):
    roles: str
    streams: bytes
    before: str | None
    """The mixer that it follows; None at the start of a step."""
    after: str | None

    def part(self, start: int, stop: int | None, before: str | None, after: str | None) -> "Gap":
        return Gap(self.roles[start:stop], self.streams[start:stop], before, after)


@lru_cache(_KEPT)
def cut(gap: Gap, style: Style) -> tuple[Section, ...]:
    gap = _with_choices(gap)
    if "Z" in gap.roles:
        return _around_backward_pass(gap, style)
    if gap.before is None:
        return _opening(gap, style)
    ends = _ends_by_blocks(gap) or _ends_by_count(gap, style)
    if ends is None:
        return (Section.of(Place.WITHIN, sections.by_role_alone(gap.roles)), *_no_input(gap))
    ends[-1] += _closing_norms(gap.roles[ends[-1] :], style)
    latent = _is_latent(gap.before, style)
    output = sections.layer_output(
        gap.roles[: ends[0]], gap.before, latent=latent, expands=latent and style.expands
    )
    found = [Section.of(Place.WITHIN, output)]
    for start, stop in pairwise(ends):
        part = gap.part(start, stop, gap.before, gap.after)
        found.append(Section.of(Place.FEED_FORWARD, _feed_forward(part, style)))
    return (*found, *_after_the_layer(gap.part(ends[-1], None, None, gap.after), style))


def _feed_forward(part: Gap, style: Style) -> list[str]:
    """Matmuls that no known form has are left unplaced, which casts doubt on the step."""
    roles, start = part.roles, _after_strays(part.roles)
    modules = sections.by_role_alone(roles[:start])
    modules += sections.feed_forward(roles[start:], part.streams[start:], grouped=style.grouped)
    if part.after and (overlong := _OVERLONG_MLP.fullmatch(roles)):
        modules[overlong.start(1) :] = sections.by_role_alone(overlong[1])
    return modules


def _after_strays(roles: str) -> int:
    """Matmuls before the norm of a whole feed-forward part belong to something else."""
    marked = next((each.start() for each in _BLOCK.finditer(roles) if _is_marked(each)), 0)
    norm = max(roles.rfind("N", 0, marked), 0)
    strays, part = roles[:norm], roles[norm:]
    if not re.search("[Gtedc]", part):
        return norm if "M" in strays else 0
    # A generated kernel that quantises reads as a norm, after a router or a shared activation.
    is_whole = re.match("[^Gtedc]*M", part) and not re.search("a[^M]*$", strays)
    return norm if is_whole and strays.count("M") > 1 else 0


def _is_marked(block: re.Match[str]) -> bool:
    return bool(_FEED_FORWARD.search(block[0]))


def input_matmuls(gap: Gap) -> int | None:
    """How many projections the next mixer has, if this gap's norms show that."""
    ends = _ends_by_blocks(_with_choices(gap))
    return gap.roles[ends[-1] :].count("M") if ends and "Z" not in gap.roles else None


def _with_choices(gap: Gap) -> Gap:
    roles = _CHOOSES_EXPERTS.sub("t", gap.roles)
    return gap._replace(roles=_CHOOSES_PLAIN_EXPERTS.sub(r"\1t", roles) if gap.before else roles)


def _is_latent(mixer: str, style: Style) -> bool:
    return style.latent and mixer != "L"


def _closing_norms(rest: str, style: Style) -> int:
    """Norms beyond those that the first layer begins with end the layer before, as Gemma's do."""
    norms = [found.end() for found in re.finditer("N", re.split("[MSE]", rest)[0])]
    return norms[-style.input_norms - 1] if 0 < style.input_norms < len(norms) else 0


def _input(roles: str, mixer: str, style: Style) -> Section:
    latent = _is_latent(mixer, style)
    modules = sections.layer_input(roles, mixer, latent=latent, expands=style.expands)
    if style.gated and "q_a_proj" in modules:
        modules = ["qkv_proj" if name == "kv_a_proj_with_mqa" else name for name in modules]
    return Section.of(Place.INPUT, modules)


def _no_input(gap: Gap) -> tuple[Section, ...]:
    return (Section(Place.INPUT, b""),) if gap.after else ()


def _after_the_layer(rest: Gap, style: Style) -> tuple[Section, ...]:
    if rest.after is None and _BEFORE_ATTENTION.fullmatch(rest.roles):
        return (_input(rest.roles, "A", style),)
    if rest.after is None:
        return (Section.of(Place.OUTSIDE, sections.output_head(rest.roles)),)
    if restart := _NEW_PASS.search(rest.roles):
        at = restart.start() if restart[0] == "E" else restart.end()
        closing = Section.of(Place.OUTSIDE, sections.output_head(rest.roles[:at]))
        return (closing, *_opening(rest.part(at, None, None, rest.after), style))
    return (_input(rest.roles, rest.after, style),)


def _ends_by_blocks(gap: Gap) -> list[int] | None:
    """Where the output section ends, and then each feed-forward part."""
    roles, blocks = gap.roles, list(_BLOCK.finditer(gap.roles))
    if not blocks or _is_marked(blocks[0]) or blocks[0][0].count("M") > 3:
        return None
    marked = [at for at, block in enumerate(blocks) if _is_marked(block)]
    if not marked and len(blocks) > 1 and blocks[1][0].count("M") >= 2:
        # The activation is fused into a matmul, unless this is the next mixer's input.
        marked = [1] if blocks[2:] or gap.after is None else []
    # Only a norm ends a feed-forward part: shared experts may have an all-reduce of their own.
    closing = [
        at
        for at in marked
        if at + 1 not in marked or "N" in roles[blocks[at].end() : blocks[at + 1].start() + 1]
    ]
    ends = [_end_of(roles, blocks[at].end()) for at in (0, *closing)]
    if gap.after is None:
        # A recording that ends in the feed-forward part leaves a matmul that is no output head.
        is_cut = not marked and blocks[1:] and "S" not in roles
        return [*ends, len(roles)] if is_cut else ends
    if marked and "M" not in roles[ends[-1] :] and (mlp := _MLP_AND_INPUT.match(roles, ends[-2])):
        ends[-1] = mlp.end()
    rest = roles[ends[-1] :]
    too_many = (
        not marked and rest.count("M") > 2 and not re.fullmatch("[^M]*(M[kyzN]*)+[^M]*", rest)
    )
    return ends if "M" in rest and not too_many else None


def _end_of(roles: str, block_ends: int) -> int:
    """A section takes its all-reduce with it, and leaves the norm to the next."""
    return block_ends + len(re.findall("^(?:r[yz]*(?:e+w*)?)*", roles[block_ends:])[0])


def _ends_by_count(gap: Gap, style: Style) -> list[int] | None:
    roles = gap.roles
    matmuls = [at for at, role in enumerate(roles) if role in "MG"]
    outputs = 2 if style.latent and re.match("[^M]*M[kqyz]*M", roles) else 1
    if gap.after:
        inputs = style.input_matmuls
    else:
        inputs = int(
            len(matmuls) - outputs > 2 and bool(re.search("[^Ga]*[wNr?][^Ga]*M[^MGec]*$", roles))
        )
        inputs &= not re.search("a[^M]*M[^M]*$", roles)
        inputs |= bool(re.search("a[^M]*M[^M]*M[^M]*S", roles))
    between = len(matmuls) - outputs - inputs
    if between < 0 or (between not in (0, 2, 3) and not _FEED_FORWARD.search(roles)):
        return None
    lasts = {matmuls[outputs - 1], matmuls[outputs + between - 1]}
    closed = "^[MG](?:[^MG]*[ecr]|k*)"
    return [last + len(re.findall(closed, roles[last:])[0]) for last in sorted(lasts)]


def _opening(gap: Gap, style: Style, before_layers: str = "embedding") -> tuple[Section, ...]:
    """Up to a pass's first mixer. If the recording began within a layer, that has no number."""
    roles = gap.roles
    matmuls = [at for at, role in enumerate(roles) if role == "M"]
    own = matmuls[-style.input_matmuls :] if style.input_matmuls else []
    first = own[0] if own else len(roles)
    norm = re.search("N[^MGE]*$", roles[:first])
    start = norm.start() if norm else first
    earlier = sections.outside_layers(roles[:start], before_layers)
    if before_layers == "embedding" and re.search("G|aq?M", roles[:start]):
        earlier = sections.by_role_alone(roles[:start])
        for block in _BLOCK.finditer(roles, 0, start):
            if _is_marked(block):
                streams = gap.streams[slice(*block.span())]
                modules = sections.feed_forward(block[0], streams, grouped=style.grouped)
                earlier[slice(*block.span())] = modules
    return Section.of(Place.OUTSIDE, earlier), _input(roles[start:], gap.after or "A", style)


def _around_backward_pass(gap: Gap, style: Style) -> tuple[Section, ...]:
    """In a training step, only the forward pass has modules."""
    first, last = gap.roles.index("Z"), gap.roles.rindex("Z") + 1
    forward: tuple[Section, ...] = ()
    if gap.before and (ends := _ends_by_blocks(gap.part(0, first, gap.before, None))):
        first = ends[:2][-1]
        forward = cut(gap.part(0, first, gap.before, None), style)
    else:
        first = 0
    last = last if gap.after else len(gap.roles)
    backward = Section.of(Place.OUTSIDE, sections.outside_layers(gap.roles[first:last], OTHER))
    opening = _opening(gap.part(last, None, None, gap.after), style, OTHER) if gap.after else ()
    return (*forward, backward, *opening)

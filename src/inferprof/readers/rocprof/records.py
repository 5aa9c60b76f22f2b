"""From rocprofv3's records, however they were stored, to the tables."""

from collections.abc import Iterable, Mapping
from typing import TypedDict

from inferprof.errors import InputError
from inferprof.readers.base import Part, Source
from inferprof.readers.files import File
from inferprof.readers.gpu import linking
from inferprof.readers.gpu.activity import activity_in_sql
from inferprof.readers.gpu.names import ROCM_COPY
from inferprof.readers.kernels.collectives import is_kv_transfer

MAX_BYTES = 512 * 2**20
"""A file is read whole."""


class Event(TypedDict, total=False):
    category: str
    """kernel, copy, api or range."""
    name: str | None
    start_ns: int | None
    end_ns: int | None
    correlation: int | None
    thread: int | None
    device: int | None
    stream: int | None
    blocks: int | None
    bytes: int | None


class Gpu(TypedDict, total=False):
    """Columns of `devices`."""

    host: str | None
    chip: str | None
    multiprocessors: int | None


def check_size(file: File, size_bytes: int) -> None:
    if size_bytes > MAX_BYTES:
        raise InputError(
            f"{file.path} is over {MAX_BYTES // 2**20} MiB, the limit for rocprofv3's files. "
            "Record a shorter time, with --collection-period."
        )


def content_of(file: File, part: Part) -> bytearray:
    check_size(file, file.size)
    content = bytearray()
    for block in file.blocks(part.advance):
        content += block
        check_size(file, len(content))
    return content


def write(source: Source, part: Part, events: Iterable[Event], gpus: Mapping[int, Gpu]) -> None:
    rank = part.choose_rank(None, source.path)
    types = dict.fromkeys(Event.__annotations__, "BIGINT") | {"category": "TEXT", "name": "TEXT"}
    numbered = ({**event, "id": number} for number, event in enumerate(events))
    part.load("records", {**types, "id": "BIGINT"}, numbered)
    part.execute(
        f"""
        CREATE VIEW timed AS
        SELECT * REPLACE (coalesce(name, 'unknown') AS name, thread::VARCHAR AS thread),
            {rank}::BIGINT AS rank, end_ns - start_ns AS duration_ns, NULL::VARCHAR AS args
        FROM records WHERE end_ns >= start_ns AND start_ns > 0;

        CREATE VIEW device_work AS
        SELECT id, rank, device, stream, name, start_ns, duration_ns, correlation, bytes, blocks,
            category = 'copy' OR regexp_matches(name, '{ROCM_COPY}') AS is_copy,
            NULL::VARCHAR AS process_group
        FROM timed WHERE category IN ('kernel', 'copy');

        CREATE VIEW api_calls AS SELECT * EXCLUDE category FROM timed WHERE category = 'api';
        CREATE VIEW operators AS FROM timed WHERE false"""
    )
    listed, timed, devices = part.rows(
        """SELECT (SELECT count(*) FROM records WHERE category IN ('kernel', 'copy')), count(*),
            list(DISTINCT device) FROM device_work"""
    )[0]
    if not timed:
        raise InputError(f"{source.path} holds no kernels. Record with rocprofv3 --kernel-trace.")
    part.warn_of_timeless_kernels(listed - timed)
    part.write(
        "spans",
        f"""SELECT * REPLACE (if({is_kv_transfer("name")}, 'kv_transfer', category) AS category)
        FROM timed WHERE category IN ('api', 'range')""",
    )
    linking.link(part, activity_in_sql(part))
    for device in devices:
        part.add("devices", rank=rank, device=device, platform="amd", **gpus.get(device, {}))


def blocks_of(grid: Iterable[int | None], workgroup: Iterable[int | None]) -> int | None:
    """ROCm counts a grid in threads."""
    blocks = 1
    for threads, per_block in zip(grid, workgroup, strict=True):
        if not threads or not per_block:
            return None
        blocks *= -(-threads // per_block)
    return blocks

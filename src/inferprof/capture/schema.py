"""The tables that every reader fills and every analysis reads.

Times are integer nanoseconds, since the epoch where the source says when it was. What a source does
not record is null, never 0.
"""

from typing import NamedTuple


class Column(NamedTuple):
    name: str
    type: str
    meaning: str


def _text(name: str, meaning: str) -> Column:
    return Column(name, "VARCHAR", meaning)


def _whole(name: str, meaning: str) -> Column:
    return Column(name, "BIGINT", meaning)


def _flag(name: str, meaning: str) -> Column:
    return Column(name, "BOOLEAN", meaning)


PHASES = ("prefill", "decode", "mixed", "other")
KINDS = ("compute", "communication", "memory")

_RANK = _whole("rank", "the worker process, numbered as the job numbers it where that is recorded")
_DEVICE = _whole("device", "the device's number on its host; null for a CPU")
_STEP = _whole("step", "the step that it belongs to; null outside every step")

TABLES: dict[str, tuple[Column, ...]] = {
    "devices": (
        _RANK,
        _DEVICE,
        _text("host", "the host's name"),
        _text("platform", "nvidia, amd, ascend or cpu"),
        _text("chip", "the chip's name as recorded"),
        _whole("multiprocessors", "a GPU's SMs or compute units"),
        _text("compute_capability", "a GPU's major.minor"),
        _whole("memory_bytes", "device memory"),
        _whole("level", "Ascend's profiling level: 0, 1 or 2"),
        _text("instance", "the server that the rank belongs to, where a capture holds several"),
        _whole("world_size", "how many ranks its instance has, where that is recorded"),
        _whole("tp", "its instance's tensor-parallel size, where the capture shows it"),
        _whole("dp", "likewise, the size of data-parallel attention"),
        _whole("ep", "likewise, the expert-parallel size"),
        _whole("pp", "likewise, the pipeline-parallel size"),
        _whole("stage", "the rank's pipeline stage, from 0"),
        _whole("dp_rank", "the rank's data-parallel group, from 0"),
        _text("layout_source", "what shows those sizes, such as `the process groups`"),
    ),
    "kernels": (
        _whole("id", "unique among the kernels, and the same on every import of the same files"),
        _RANK,
        _DEVICE,
        _whole("stream", "the device's queue; on a CPU, the thread"),
        _STEP,
        _text("name", "the kernel's name as recorded"),
        _text("type", "Ascend's operator type; else the launching operator or the short name"),
        _text("class", "what it does, in words common to all vendors: matmul, attention, ..."),
        _text("unit", "the part of an Ascend chip that ran it"),
        _text("kind", "compute, communication or memory"),
        _whole("start_ns", "when it started"),
        _whole("duration_ns", "how long it ran"),
        _whole("wait_ns", "Ascend: from the end of the kernel that started before it"),
        _whole("launch_ns", "when the host launched it"),
        _text("operator", "the framework's operator that launched it"),
        _whole("call", "equal, within a rank, for kernels that one operator call launched"),
        _whole("launch_id", "the span of the API call that launched it, or launched its graph"),
        _whole("operator_id", "the span of the operator that launched it"),
        _flag("replayed", "whether a graph launch ran it"),
        _whole("graph", "equal, within one file, for all replays of a graph of the same kernels"),
        _whole("graph_position", "its place in the replay, from 0; on Ascend, its task id"),
        _flag("hf32", "Ascend: whether float32 data was multiplied in HF32"),
        _whole("blocks", "blocks in its grid"),
        _flag("draft", "whether it is the draft model's, under speculative decoding"),
        _whole("bytes", "what a copy moved; for a collective, its whole buffer"),
        _text("operation", "a collective's kind, such as all_reduce or dispatch; or kv_transfer"),
        _whole("group_size", "how many ranks a collective joins"),
        _text("process_group", "the ranks that a collective joins, by the group's name"),
        _text("input_shapes", "`;` between arguments, `,` between dimensions, `|` in a list"),
        _text("input_dtypes", "per argument, in the vendor's words"),
        _text("input_formats", "per argument: Ascend's memory layout"),
        _text("input_strides", "per argument, in elements"),
        _text("input_values", "per argument: a scalar's value"),
        _text("output_shapes", "as input_shapes"),
        _text("output_dtypes", "as input_dtypes"),
        _text("output_formats", "as input_formats"),
        _text("suspect_counters", "the counters whose values are impossible, `;` between them"),
    ),
    "spans": (
        _whole("id", "unique among the spans, and the same on every import of the same files"),
        _RANK,
        _text("process", "the process's id or label"),
        _text("thread", "the thread's id or label"),
        _text("name", "as recorded"),
        _text("category", "stage, range (a user's), operator, api, python, kv_transfer or instant"),
        _whole("start_ns", "when it began"),
        _whole("duration_ns", "0 for an instant"),
        _whole("step", "its step, where the source tells; other spans are found by their time"),
        _text("request", "the request that it serves, if it serves just one"),
    ),
    "edges": (
        _RANK,
        _text("kind", "stream_wait if a stream waits; else stream_sync, event_sync or device_sync"),
        _whole("span_id", "the span of the API call that asked for the wait"),
        _whole("start_ns", "when the wait began, or was asked for"),
        _whole("duration_ns", "how long that took"),
        _DEVICE,
        _whole("stream", "the stream that waits; null if the host does"),
        _whole("awaited_stream", "the stream that is waited for; null for all, or if not recorded"),
        _whole("awaited_ns", "the wait is for the work that was launched before this time"),
    ),
    "steps": (
        _RANK,
        _whole("step", "the profiler's number for it, or else its place in time from 0"),
        _text("phase", "prefill, decode, mixed, or other where that is not known"),
        _flag("inferred", "whether it was found from the kernels, for want of marks"),
        _text("name", "the range that marks it"),
        _whole("start_ns", "when the host began it"),
        _whole("host_ns", "how long the host's range lasted"),
        _whole("requests", "requests in the batch"),
        _whole("prefill_requests", "those that were reading their prompt"),
        _whole("prefill_tokens", "prompt tokens computed"),
        _whole("decode_tokens", "tokens computed for requests that were generating"),
        _whole("prefill_kv_tokens", "prefill requests' KV lengths, new tokens included, summed"),
        _whole("decode_kv_tokens", "the same for decoding requests"),
        _whole("new_by_new", "new tokens squared, summed over requests"),
        _whole("new_by_kv", "new tokens times KV length, summed over requests"),
        _text("scheduler", "who formed the batch, where recorded: its ranks share each step"),
    ),
    "reported_times": (
        _RANK,
        _DEVICE,
        _whole("step", "the profiler's number for the step; null for the whole recording"),
        _whole("span_ns", "compute, exposed communication and idle time together"),
        _whole("compute_ns", "time in which a compute kernel ran"),
        _whole("communication_ns", "time in which a collective ran"),
        _whole("exposed_communication_ns", "the part of that with no compute beside it"),
        _whole("idle_ns", "time in which nothing ran"),
        _whole("bubble_ns", "time in receives, which the vendor calls the pipeline's bubble"),
    ),
    "requests": (
        _text("id", "the id that the client saw"),
        _whole("arrival_ns", "when the server received it; in a client's record, when it was sent"),
        _whole("queued_ns", "when it joined the scheduler's queue, if that is not its arrival"),
        _whole("scheduled_ns", "when its first step began"),
        _whole("first_token_ns", "when its first token was ready"),
        _whole("end_ns", "when it was answered in full"),
        _whole("queue_ns", "its wait for a first step, where that is recorded as a duration"),
        _whole("ttft_ns", "likewise, its time to first token"),
        _whole("e2e_ns", "likewise, its time from arrival to end"),
        _whole("input_tokens", "prompt tokens"),
        _whole("cached_tokens", "prompt tokens that the prefix cache held"),
        _whole("output_tokens", "tokens generated"),
        _text("status", "why it ended, as recorded; error and cancelled are failures"),
        _text("error", "what went wrong"),
        _whole("client_ttft_ns", "time to first token, as a client recorded it"),
        _whole("client_e2e_ns", "time from sending to the end, as a client recorded it"),
    ),
    "step_requests": (
        _whole("rank", "the first of the ranks that share the step"),
        _whole("step", "the step"),
        _text("request", "the request's id"),
        _text("phase", "prefill, decode or other: what the step did for this request"),
        _whole("tokens", "tokens scheduled"),
        _whole("kv_tokens", "its KV length, those tokens included"),
    ),
    "counters": (
        _RANK,
        _text(
            "name",
            "kv_blocks_used, kv_blocks_total, waiting_requests, running_requests, "
            "or preemptions (since the sample before)",
        ),
        _whole("time_ns", "when"),
        Column("value", "DOUBLE", "how many"),
    ),
    "blind_spots": (
        _RANK,
        _whole("start_ns", "from"),
        _whole("end_ns", "to"),
        _text("cause", "the code of the notice that explains it"),
    ),
    "metadata": (_text("key", "which fact"), _text("value", "its value")),
    "sources": (_text("path", "the main file"), _text("format", "what it was recognised as")),
    "notices": (
        _text("level", "warning where figures are affected, otherwise note"),
        _text("code", "a stable name for this kind of notice"),
        _text("message", "what happened and what follows from it"),
        _whole("count", "how many things it concerns"),
        _text("source", "the file that it concerns"),
    ),
}

ROW_MEANINGS = {
    "devices": "One row per rank and device.",
    "kernels": "One row per execution of device work; on a CPU, per operator's self time. "
    "Any further columns are hardware counters.",
    "spans": "One row per host range or instant.",
    "edges": "One row per wait of a stream, or of the host, for other device work.",
    "steps": "One row per engine iteration on one rank.",
    "reported_times": "One row per step of a rank that has the vendor's totals and no kernels.",
    "requests": "One row per request. A source gives its times or, failing that, its latencies.",
    "step_requests": "One row per request within a step.",
    "counters": "One row per sample of a gauge.",
    "blind_spots": "One row per interval in which a device may have done unrecorded work.",
    "metadata": "One row per fact about the run, such as its framework.",
    "sources": "One row per file, or set of files, that was read.",
    "notices": "One row per thing that the user should know about a file or the whole capture.",
}
ARGUMENT_COLUMNS = tuple(
    f"{side}_{what}" for side in ("input", "output") for what in ("shapes", "dtypes", "formats")
)
"""The columns of `kernels` that describe an operator's tensors."""
ID_COLUMNS = {
    "kernels": ("id", "launch_id", "operator_id", "call"),
    "spans": ("id",),
    "edges": ("span_id",),
}
"""Each source counts its own ids, so those of later sources are shifted when they are read."""


def column_names(table: str) -> list[str]:
    return [column.name for column in TABLES[table]]

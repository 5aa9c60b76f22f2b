"""The operation, size and group of each communication kernel, and the KV cache's transfers."""

from inferprof.readers.base import Part
from inferprof.readers.kernels.collectives import bytes_of_type, operation_of

# Kineto writes these on `record_param_comms`, and in newer releases on NCCL's kernel too.
_MESSAGE = """'{"Collective name": "VARCHAR", "In msg nelems": "BIGINT", "dtype": "VARCHAR",
    "Out msg nelems": "BIGINT", "Group size": "BIGINT"}'"""
_RANKS_IN_NAME = r"cross_device_reduce_\w+<[^,<>]+, (\d{1,3})[,>]"
_TENSOR_BYTES = f"""list_filter(
    list_transform(list_zip(split(input_shapes, ';'), split(input_dtypes, ';')), lambda tensor:
        TRY_CAST(list_product(TRY_CAST(split(tensor[1], ',') AS DOUBLE[]))
            * {bytes_of_type("tensor[2]")} AS BIGINT)),
    lambda size: size > 0)"""


def with_collectives(part: Part, work: str, *, communicates: bool) -> str:
    """A query over `work`, with `operation`, `group_size` and a collective's `bytes`."""
    spans = f"FROM ({part.scan('spans')}) WHERE category = 'kv_transfer'"
    moves_cache = part.value(f"SELECT true {spans} LIMIT 1")
    if not communicates and not moves_cache:
        return work
    _describe(part)
    if moves_cache:
        _mark_transfers(part, spans)
    return f"""SELECT kernel.* REPLACE (coalesce(kernel.bytes, exchanges.bytes) AS bytes),
            operation, group_size
        FROM ({work}) AS kernel LEFT JOIN exchanges USING (id)"""


def _describe(part: Part) -> None:
    described = "name, operator, input_shapes, input_dtypes, message"
    part.execute(
        f"""
        CREATE TABLE exchanges AS
        WITH calls AS (
            SELECT work.id, work.name, operator, input_shapes, input_dtypes,
                TRY(json_transform(coalesce(message, host.args), {_MESSAGE})) AS message
            FROM work LEFT JOIN (FROM operators WHERE name = 'record_param_comms') AS host
                ON host.id = operator_id
            WHERE kind = 'communication'),
        alike AS (SELECT {described}, list(id) AS ids FROM calls GROUP BY ALL),
        known AS (
            SELECT *, {_TENSOR_BYTES} AS tensors,
                {operation_of('message."Collective name"', "name", "operator")} AS operation
            FROM alike)
        SELECT unnest(ids) AS id, operation,
            coalesce(nullif(message."Group size", 0),
                TRY_CAST(regexp_extract(name, '{_RANKS_IN_NAME}', 1) AS BIGINT)) AS group_size,
            coalesce(
                TRY(greatest(message."In msg nelems", message."Out msg nelems")
                    * {bytes_of_type("message.dtype")}),
                CASE WHEN operation IN ('all_reduce', 'broadcast') THEN tensors[1]
                    -- With one tensor, it is not known whether that is the piece or the whole.
                    WHEN operation IN ('all_gather', 'reduce_scatter')
                        AND list_max(tensors) > list_min(tensors) THEN list_max(tensors) END)
                AS bytes
        FROM known"""
    )


def _mark_transfers(part: Part, spans: str) -> None:
    """The copies and sends that a thread launched while it was moving a KV cache."""
    part.execute(
        f"""
        CREATE TABLE transfers AS
        WITH moving AS (
            SELECT rank, thread, start_ns, max(start_ns + duration_ns)
                OVER (PARTITION BY rank, thread ORDER BY start_ns) AS end_ns {spans}),
        inside AS (
            SELECT id AS launch_id FROM launch_calls AS call ASOF JOIN moving
                ON call.rank = moving.rank AND call.thread = moving.thread
                AND call.start_ns >= moving.start_ns
            WHERE call.start_ns <= end_ns)
        SELECT id FROM work SEMI JOIN inside USING (launch_id) WHERE kind != 'compute';
        INSERT INTO exchanges (id) FROM transfers ANTI JOIN exchanges USING (id);
        UPDATE exchanges SET operation = 'kv_transfer' WHERE id IN (FROM transfers)"""
    )

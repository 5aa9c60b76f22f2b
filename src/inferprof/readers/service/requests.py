"""Each request's times and tokens, from its events and the steps that served it."""

from inferprof.readers.base import Part
from inferprof.readers.service.frameworks import (
    ARRIVALS,
    DEQUEUES,
    DETOKENISED,
    ENDINGS,
    ENQUEUES,
    RESPONSES,
    among,
)

WAITING = "coalesce(lower(queue), 'waiting') = 'waiting'"
FASTEST_TOKEN_NS = 100_000


def write_requests(part: Part) -> None:
    follow_steps(part)
    _follow_events(part)
    part.execute(
        f"""
        CREATE TABLE followed_requests AS
        WITH known AS (
            SELECT *, arrival_ns NOT NULL OR enqueued_ns <= prefilled_ns AS from_start,
                coalesce(first_step_ns, dequeued_ns) AS taken_ns,
                coalesce(last_text_ns, last_response_ns) AS last_token_ns,
                streamed IS false OR {_is_whole_answer("text")} AS in_one_piece,
                coalesce(CASE WHEN NOT in_one_piece THEN first_text_ns END,
                    CASE WHEN NOT {_is_whole_answer("response")} THEN first_response_ns END)
                    AS marked_ns
            FROM request_events FULL JOIN request_steps USING (request))
        SELECT request AS id, arrival_ns, coalesce(input_tokens, prompt_tokens) AS input_tokens,
            CASE WHEN from_start THEN enqueued_ns END AS queued_ns,
            CASE WHEN from_start AND taken_ns NOT NULL
                THEN greatest(taken_ns, enqueued_ns) END AS scheduled_ns,
            marked_ns,
            CASE WHEN from_start THEN coalesce(marked_ns, CASE
                WHEN coalesce(output_tokens, 1 + decode_steps) = 1 AND closed_ns NOT NULL
                    OR prefilled_ns NOT NULL AND (decode_steps > 0 OR closed_ns NOT NULL)
                THEN least(prefilled_ns, closed_ns) END) END AS first_token_ns,
            CASE WHEN closed_ns IS NULL OR in_one_piece THEN closed_ns
                -- The last token's event may be missing.
                WHEN last_token_ns < last_step_ns THEN closed_ns
                WHEN last_token_ns = marked_ns AND output_tokens > 1 THEN closed_ns
                ELSE coalesce(last_token_ns, closed_ns) END AS end_ns,
            output_tokens AS counted_tokens,
            coalesce(output_tokens, CASE WHEN from_start AND closed_ns NOT NULL
                THEN 1 + decode_steps + preemptions END) AS output_tokens
        FROM known"""
    )
    part.write("requests", "FROM followed_requests")
    _explain(part)


def _is_whole_answer(event: str) -> str:
    """The SQL condition that a request has one such event, at its end, for many tokens."""
    return f"""coalesce(first_{event}_ns = last_{event}_ns AND CASE
        WHEN last_step_ns NOT NULL THEN decode_steps > 0 AND first_{event}_ns >= last_step_ns
        ELSE output_tokens > 1
            AND (closed_ns - first_{event}_ns) / {FASTEST_TOKEN_NS} < output_tokens - 1 END,
        false)"""


def follow_steps(part: Part) -> None:
    """Make the scratch tables `request_steps`, a row per request, and `preemptions`."""
    part.execute(
        """
        CREATE TABLE runs AS
        SELECT request, min(start_ns) AS first_step_ns, max(start_ns) AS last_step_ns,
            max(prompt_tokens) AS prompt_tokens,
            min(start_ns) FILTER (phase = 'decode') AS first_decode_ns,
            max(start_ns) FILTER (phase = 'prefill') AS last_prefill_ns,
            count_if(phase = 'decode') AS decode_steps
        FROM served JOIN timed_batches USING (batch) GROUP BY request;

        -- A request that is put back reads its prompt again.
        CREATE TABLE preemptions AS
        SELECT request, served.rank, start_ns FROM served JOIN timed_batches USING (batch)
        WHERE request IN (SELECT request FROM runs WHERE last_prefill_ns > first_decode_ns)
        QUALIFY phase = 'prefill'
            AND lag(phase) OVER (PARTITION BY request ORDER BY start_ns) = 'decode';

        -- The last chunk of the prompt makes the first token.
        CREATE TABLE request_steps AS
        WITH prefills AS (
            SELECT request, max(start_ns) AS last_chunk_ns,
                arg_max_null(coalesce(start_ns + host_ns, next_ns), start_ns) AS prefilled_ns
            FROM served JOIN timed_batches USING (batch) JOIN runs USING (request)
            WHERE phase = 'prefill' AND coalesce(start_ns < first_decode_ns, true) GROUP BY ALL),
        put_back AS (SELECT request, count(*) AS count FROM preemptions GROUP BY ALL)
        SELECT *, coalesce(count, 0) AS preemptions
        FROM runs LEFT JOIN prefills USING (request) LEFT JOIN put_back USING (request)"""
    )


def _follow_events(part: Part) -> None:
    text, response = (
        f"{among(names)} AND end_ns >= coalesce(last_chunk_ns, 0)"
        for names in (DETOKENISED, RESPONSES)
    )
    wanted = among((*ARRIVALS, *ENQUEUES, *DEQUEUES, *DETOKENISED, *RESPONSES, *ENDINGS))
    closing = f"({among(ENDINGS)} OR last_response = 1)"
    columns = """process, name, start_ns, end_ns, queue, last_response, streamed, input_tokens,
        output_tokens"""
    part.execute(
        f"""
        CREATE TABLE request_events AS
        WITH events AS (
            SELECT {columns}, rid FROM log
            WHERE NOT is_list(rid) AND ({wanted} OR coalesce(input_tokens, output_tokens) NOT NULL)
            UNION ALL
            SELECT {columns}, unnest(ids_of(rid)) FROM log WHERE is_list(rid) AND {wanted})
        SELECT request, min(start_ns) FILTER ({among(ARRIVALS)}) AS arrival_ns,
            min(start_ns) FILTER ({among(ENQUEUES)} AND {WAITING}) AS enqueued_ns,
            min(start_ns) FILTER ({among(DEQUEUES)} AND {WAITING}) AS dequeued_ns,
            min(end_ns) FILTER ({text}) AS first_text_ns,
            max(end_ns) FILTER ({text}) AS last_text_ns,
            min(end_ns) FILTER ({response}) AS first_response_ns,
            max(end_ns) FILTER ({response}) AS last_response_ns,
            -- SGLang has an httpRes for each piece that it streams.
            CASE WHEN bool_or({closing} AND events.streamed IS NOT true)
                THEN max(end_ns) FILTER ({closing}) END AS closed_ns,
            bool_or(events.streamed) AS streamed,
            max(input_tokens) AS input_tokens, max(output_tokens) AS output_tokens
        FROM events JOIN identities USING (process, rid) LEFT JOIN request_steps USING (request)
        GROUP BY request"""
    )


def _explain(part: Part) -> None:
    unmarked, uncounted = part.rows(
        """SELECT count_if(first_token_ns NOT NULL AND marked_ns IS NULL),
            count_if(output_tokens NOT NULL AND counted_tokens IS NULL) FROM followed_requests"""
    )[0]
    if unmarked:
        message = (
            f"Requests whose first token has no event, as when answers are not streamed: "
            f"{unmarked:,}. Their TTFT runs to the end of their prefill."
        )
        part.note("first_token_from_steps", message, unmarked)
    if uncounted:
        message = (
            f"Requests whose output tokens are not recorded: {uncounted:,}. They are counted as "
            "one per step, which is too few under speculative decoding."
        )
        part.note("tokens_from_steps", message, uncounted)

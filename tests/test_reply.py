"""The stream parser and its statistics, on a clock that the tests set."""

import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from infrabench.serving.address import Address
from infrabench.serving.reply import Reply
from infrabench.serving.tally import Distribution
from tests.support import SHARED


def event(delta=None, finish=None, **more):
    choices = [{"delta": delta or {}, "finish_reason": finish}] if delta or finish else []
    return f"data: {json.dumps({'choices': choices, **more}, ensure_ascii=False)}\n\n".encode()


def ending(tokens, **usage):
    return event(finish="length") + event(usage={"completion_tokens": tokens, **usage})


def received(deliveries, max_tokens=500):
    reply = Reply(max_tokens)
    reply.begin(200, b"text/event-stream")
    for time, data in deliveries:
        reply.feed(data, time)
    reply.end(True, deliveries[-1][0])
    return reply


@given(
    chunks=st.lists(st.integers(1, 6), min_size=2, max_size=30),
    field=st.sampled_from(["content", "reasoning", "reasoning_content"]),
    newline=st.sampled_from([b"\n", b"\r\n"]),
    cut=st.integers(0, 90),
)
def test_20_ms_a_token_reads_20_however_it_is_chunked_and_split(chunks, field, newline, cut):
    deliveries, made = [(0.0, b": ping\n\n" + event({"role": "assistant", "content": ""}))], 0
    for size in chunks:
        made += size
        data = event({field: " é" * size}).replace(b"\n", newline)
        deliveries += [(0.08 + 0.02 * made, part) for part in (data[:cut], data[cut:])]
    reply = received([*deliveries, (deliveries[-1][0], ending(made))])
    assert (reply.failure, reply.tokens) == (None, made)
    assert reply.times[0] == pytest.approx(0.08 + 0.02 * chunks[0])
    assert reply.time_per_token(made) == pytest.approx(0.02)


WHOLE = event({"content": "a"}) * 3 + event(finish="stop")


@given(st.integers(0, len(WHOLE) - 3))
def test_stream_cut_anywhere_before_its_finish_has_failed(length):
    assert received([(1.0, WHOLE[:length])]).failure.kind in ("cut", "malformed")


@given(
    st.lists(st.binary(max_size=30) | st.sampled_from([b"data: ", b"\n", b"{}", b"[DONE]", b"[1]"]))
)
def test_junk_never_succeeds(parts):
    assert received([(1.0, b"".join(parts))]).failure


def buffered(*flushes):
    """200 tokens, let go at the given times in equal parts."""
    part = event({"content": "a"}) * (200 // len(flushes))
    return received([*((time, part) for time in flushes), (flushes[-1], ending(200))])


def test_reply_held_to_the_end_is_a_burst_even_over_several_round_trips():
    assert buffered(30.0).came_in_a_burst(0)
    assert buffered(30.0, 30.05, 30.1, 30.15).came_in_a_burst(0)


def test_proxy_that_flushes_as_it_fills_still_gives_the_true_pace():
    reply = buffered(7.5, 15, 22.5, 30)
    assert (reply.came_in_a_burst(0), reply.time_per_token(200)) == (False, 0.15)


def test_long_queue_before_a_steady_stream_is_no_burst():
    assert not buffered(*(30 + i * 0.005 for i in range(200))).came_in_a_burst(0)


def test_hidden_reasoning_tokens_do_not_flatter_the_pace():
    stream = [(10 + 0.2 * i, event({"content": "a"})) for i in range(10)]
    reply = received(
        [*stream, (11.8, ending(410, completion_tokens_details={"reasoning_tokens": 400}))]
    )
    assert reply.time_per_token(reply.tokens) == pytest.approx(0.2)


def test_unseen_end_of_text_token_takes_its_own_time():
    stream = [(0.1 * i, event({"content": "a"})) for i in (1, 2, 3)]
    reply = received([*stream, (0.4, event(finish="stop", usage={"completion_tokens": 4}))])
    assert reply.time_per_token(reply.tokens) == pytest.approx(0.1)


@pytest.mark.skipif(not SHARED.exists(), reason="needs the recorded llama.cpp streams")
@pytest.mark.parametrize(("name", "chunks", "tokens"), [("chat", 7, 7), ("completions", 2, 6)])
def test_recorded_llama_cpp_streams(name, chunks, tokens):
    reply = received([(1.0, (SHARED / f"data/samples/llama-cpp/llamacpp_{name}.sse").read_bytes())])
    assert (reply.failure, len(reply.times), reply.tokens) == (None, chunks, tokens)


@given(
    st.lists(st.floats(1e-4, 1e3), min_size=1), st.sampled_from([50, 90, 95, 99]), st.integers(0, 9)
)
def test_merged_percentiles_are_within_a_thousandth_of_nearest_rank(values, percent, split):
    merged, other = Distribution(), Distribution()
    merged.extend(values[:split])
    other.extend(values[split:])
    merged += other
    exact = sorted(values)[math.ceil(len(values) * percent / 100) - 1]
    assert merged.percentile(percent) == pytest.approx(exact, rel=1e-3)
    assert merged.mean == pytest.approx(sum(values) / len(values))


@pytest.mark.parametrize(
    ("url", "line"),
    [
        ("localhost:8000", "GET /v1/models HTTP/1.1\r\nHost: localhost:8000"),
        ("HTTPS://Example.test/v1/", "GET /v1/models HTTP/1.1\r\nHost: example.test\r\n"),
        ("http://[::1]:9/v1/chat/completions", "GET /v1/models HTTP/1.1\r\nHost: [::1]:9"),
        ("http://h/a b/v2?api-version=1", "GET /a%20b/v2/models?api-version=1 HTTP/1.1"),
    ],
)
def test_endpoint_as_people_write_it(url, line):
    assert Address.parse(url).request("/models", "").decode().startswith(line)

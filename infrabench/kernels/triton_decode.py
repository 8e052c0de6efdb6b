"""One batch-1 decode step in six Triton launches per layer."""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from infrabench.kernels.llama import NORM_EPSILON, Sequences


class Tile(NamedTuple):
    rows: int
    columns: int
    warps: int


# The fastest of those tried on an H100, for the 10-billion-parameter shape.
QKV, OUTPUT, GATE_UP, DOWN = Tile(1, 2048, 4), Tile(4, 2048, 8), Tile(2, 2048, 8), Tile(4, 512, 4)
ATTENTION_SPAN, ATTENTION_WARPS = 32, 2  # cached tokens and warps per program


@triton.jit
def matvec_kernel(
    x_ptr: tl.tensor, weights_ptr: tl.tensor, gains_ptr: tl.tensor, out_ptr: tl.tensor,
    rows: tl.tensor, epsilon: tl.tensor,
    COLUMNS: tl.constexpr, TILE_ROWS: tl.constexpr, TILE_COLUMNS: tl.constexpr,
    NORMALISE: tl.constexpr, GATED: tl.constexpr, ADD: tl.constexpr,
) -> None:  # fmt: skip
    """out = weights @ x, with the RMS norm before it and the SwiGLU or residual after it."""
    row = tl.program_id(0) * TILE_ROWS + tl.arange(0, TILE_ROWS)
    column = tl.arange(0, TILE_COLUMNS)[None, :]
    tile = weights_ptr + row[:, None] * COLUMNS + column
    first = tl.zeros((TILE_ROWS, TILE_COLUMNS), tl.float32)
    second = tl.zeros((TILE_ROWS, TILE_COLUMNS), tl.float32)
    squares = tl.zeros((1, TILE_COLUMNS), tl.float32)
    for start in range(0, COLUMNS, TILE_COLUMNS):
        x = tl.load(x_ptr + start + column).to(tl.float32)
        if NORMALISE:
            squares += x * x
            x *= tl.load(gains_ptr + start + column).to(tl.float32)
        first += tl.load(tile + start, eviction_policy="evict_first").to(tl.float32) * x
        if GATED:
            up = tl.load(tile + rows * COLUMNS + start, eviction_policy="evict_first")
            second += up.to(tl.float32) * x
    scale = tl.rsqrt(tl.sum(squares) / COLUMNS + epsilon) if NORMALISE else 1.0
    out = tl.sum(first, 1) * scale
    if GATED:
        out = out * tl.sigmoid(out) * tl.sum(second, 1) * scale
    if ADD:
        out += tl.load(out_ptr + row).to(tl.float32)
    tl.store(out_ptr + row, out.to(out_ptr.dtype.element_ty))


@triton.jit
def _rotated(
    head_ptr: tl.tensor, cos: tl.tensor, signed_sin: tl.tensor, HEAD_SIZE: tl.constexpr
) -> tl.tensor:
    index = tl.arange(0, HEAD_SIZE)
    partner = tl.load(head_ptr + (index + HEAD_SIZE // 2) % HEAD_SIZE).to(tl.float32)
    return tl.load(head_ptr + index).to(tl.float32) * cos + partner * signed_sin


@triton.jit
def attend_kernel(
    qkv_ptr: tl.tensor, keys_ptr: tl.tensor, values_ptr: tl.tensor,
    cos_ptr: tl.tensor, sin_ptr: tl.tensor, position_ptr: tl.tensor,
    parts_ptr: tl.tensor, weights_ptr: tl.tensor, length: tl.tensor,
    HEADS: tl.constexpr, KV_HEADS: tl.constexpr, HEAD_SIZE: tl.constexpr, SPAN: tl.constexpr,
) -> None:  # fmt: skip
    """Rotate, cache the new key and value, and attend one head to one span of the cache.

    The new token comes from registers, so no program reads what another writes.
    """
    head, span = tl.program_id(0), tl.program_id(1)
    kv_head = head // (HEADS // KV_HEADS)
    index = tl.arange(0, HEAD_SIZE)
    position = tl.load(position_ptr).to(tl.int32)
    slot = span * SPAN + tl.arange(0, SPAN)
    cached = (kv_head * length + slot[:, None]) * HEAD_SIZE + index[None, :]
    keys = tl.load(keys_ptr + cached, slot[:, None] < position, 0.0).to(tl.float32)
    values = tl.load(values_ptr + cached, slot[:, None] < position, 0.0).to(tl.float32)

    cos = tl.load(cos_ptr + position * HEAD_SIZE + index).to(tl.float32)
    sin = tl.load(sin_ptr + position * HEAD_SIZE + index).to(tl.float32)
    query = _rotated(qkv_ptr + head * HEAD_SIZE, cos, sin, HEAD_SIZE)
    key = _rotated(qkv_ptr + (HEADS + kv_head) * HEAD_SIZE, cos, sin, HEAD_SIZE)
    value = tl.load(qkv_ptr + (HEADS + KV_HEADS + kv_head) * HEAD_SIZE + index)
    if (span == 0) & (head % (HEADS // KV_HEADS) == 0):
        newest = (kv_head * length + position) * HEAD_SIZE + index
        tl.store(keys_ptr + newest, key.to(keys_ptr.dtype.element_ty))
        tl.store(values_ptr + newest, value)
    keys = tl.where(slot[:, None] == position, key[None, :], keys)
    values = tl.where(slot[:, None] == position, value.to(tl.float32)[None, :], values)

    scores = tl.sum(keys * query[None, :], 1) * HEAD_SIZE**-0.5
    scores = tl.where(slot <= position, scores, -1e30)
    top = tl.max(scores)
    shares = tl.exp(scores - top)
    total = tl.sum(shares)
    part = head * tl.num_programs(1) + span
    tl.store(parts_ptr + part * HEAD_SIZE + index, tl.sum(values * shares[:, None], 0) / total)
    tl.store(weights_ptr + part, top + tl.log(total))


@triton.jit
def merge_kernel(
    parts_ptr: tl.tensor, weights_ptr: tl.tensor, out_ptr: tl.tensor, spans: tl.tensor,
    HEAD_SIZE: tl.constexpr, PADDED_SPANS: tl.constexpr,
) -> None:  # fmt: skip
    """Join one head's spans, weighted by their log-sum-exp."""
    head, span, index = tl.program_id(0), tl.arange(0, PADDED_SPANS), tl.arange(0, HEAD_SIZE)
    part = head * spans + span
    weights = tl.load(weights_ptr + part, span < spans, -1e30)
    parts = tl.load(parts_ptr + part[:, None] * HEAD_SIZE + index, span[:, None] < spans, 0.0)
    shares = tl.exp(weights - tl.max(weights))
    out = tl.sum(parts * shares[:, None], 0) / tl.sum(shares)
    tl.store(out_ptr + head * HEAD_SIZE + index, out.to(out_ptr.dtype.element_ty))


def matvec(
    tile: Tile,
    weights: Tensor,
    x: Tensor,
    out: Tensor,
    gains: Tensor | None = None,
    *,
    add: bool = False,
) -> None:
    """Weights with twice as many rows as `out` hold a gate above an up projection."""
    rows, columns = out.numel(), x.numel()
    matvec_kernel[(rows // tile.rows,)](
        x, weights, gains, out, rows, NORM_EPSILON,
        COLUMNS=columns, TILE_ROWS=tile.rows, TILE_COLUMNS=min(tile.columns, columns & -columns),
        NORMALISE=gains is not None, GATED=len(weights) == 2 * rows, ADD=add, num_warps=tile.warps,
    )  # fmt: skip


def fused_step(sequences: Sequences) -> Tensor:
    """`Sequences.step` for a batch of one."""
    model, shape = sequences.model, sequences.model.shape
    length = len(sequences.slots)
    spans = triton.cdiv(length, ATTENTION_SPAN)
    x = model.embedding[sequences.token.view(1)]
    qkv, mixed, inner, logits = (
        x.new_empty(1, size)
        for size in (shape.qkv_size, shape.hidden, shape.feed_forward, shape.vocabulary)
    )
    parts = x.new_empty(shape.heads, spans, shape.head_size, dtype=torch.float32)
    weights = x.new_empty(shape.heads, spans, dtype=torch.float32)
    for layer, (keys, values) in zip(model.layers, sequences.cache, strict=True):
        matvec(QKV, layer.qkv, x, qkv, layer.attention_norm)
        attend_kernel[(shape.heads, spans)](
            qkv, keys, values, sequences.cos, sequences.signed_sin, sequences.position,
            parts, weights, length, shape.heads, shape.kv_heads, shape.head_size, ATTENTION_SPAN,
            num_warps=ATTENTION_WARPS,
        )  # fmt: skip
        merge_kernel[(shape.heads,)](
            parts, weights, mixed, spans, shape.head_size, triton.next_power_of_2(spans)
        )
        matvec(OUTPUT, layer.output, mixed, x, add=True)
        matvec(GATE_UP, layer.gate_up, x, inner, layer.feed_forward_norm)
        matvec(DOWN, layer.down, inner, x, add=True)
    matvec(QKV, model.head, x, logits, model.norm)
    return sequences.advance(logits)

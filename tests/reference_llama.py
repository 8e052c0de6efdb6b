"""The built-in decoder's weights inside transformers' Llama."""

import torch
from transformers import LlamaConfig, LlamaForCausalLM

from infrabench.kernels.llama import NORM_EPSILON, ROPE_BASE


def as_transformers(model, dtype=None):
    shape = model.shape
    config = LlamaConfig(
        vocab_size=shape.vocabulary,
        hidden_size=shape.hidden,
        intermediate_size=shape.feed_forward,
        num_hidden_layers=shape.layers,
        num_attention_heads=shape.heads,
        num_key_value_heads=shape.kv_heads,
        rms_norm_eps=NORM_EPSILON,
        rope_theta=ROPE_BASE,
        max_position_embeddings=8192,
        eos_token_id=None,
    )
    weights = {
        "model.embed_tokens": model.embedding,
        "model.norm": model.norm,
        "lm_head": model.head,
    }
    kv_size = shape.kv_heads * shape.head_size
    for number, layer in enumerate(model.layers):
        q, k, v = layer.qkv.split([shape.hidden, kv_size, kv_size])
        gate, up = layer.gate_up.chunk(2)
        parts = {
            "input_layernorm": layer.attention_norm,
            "self_attn.q_proj": q,
            "self_attn.k_proj": k,
            "self_attn.v_proj": v,
            "self_attn.o_proj": layer.output,
            "post_attention_layernorm": layer.feed_forward_norm,
            "mlp.gate_proj": gate,
            "mlp.up_proj": up,
            "mlp.down_proj": layer.down,
        }
        weights |= {f"model.layers.{number}.{name}": part for name, part in parts.items()}
    with torch.device("meta"):
        reference = LlamaForCausalLM(config)
    state = {f"{name}.weight": part.to(dtype or model.dtype) for name, part in weights.items()}
    reference.load_state_dict(state, assign=True)
    reference.model.rotary_emb = type(reference.model.rotary_emb)(config).to(model.device)
    return reference.eval().requires_grad_(False)

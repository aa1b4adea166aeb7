"""distilgpt2 in bfloat16, with our gelu, layer norm, masked softmax and cross-entropy.

It reads some of Python's own documentation, and then trains on it. The model is Hugging Face's
(Apache 2.0), and the first run downloads its 350 MB.
"""

import math
from functools import partial
from pydoc_data.topics import topics

import torch
from transformers import (
    AttentionInterface,
    AttentionMaskInterface,
    AutoModelForCausalLM,
    AutoTokenizer,
)
from transformers.masking_utils import sdpa_mask

import arrayops as ao

MODEL, IGNORED = "distilbert/distilgpt2", -100


def attention(module, query, key, value, attention_mask, *, scaling, dropout=0.0, **unused):
    weights = ao.softmax(query @ key.mT * scaling, where=attention_mask)
    return (torch.nn.functional.dropout(weights, dropout) @ value).transpose(1, 2), weights


def loss(logits, labels, **unused):
    """Only the mean is rounded to bfloat16, so the logits need no copy in float32."""
    return ao.cross_entropy(logits[:, :-1], labels[:, 1:], ignore_index=IGNORED)


AttentionInterface.register("arrayops", attention)
AttentionMaskInterface.register(  # booleans, for the causal mask too
    "arrayops", lambda **options: sdpa_mask(**options | {"allow_is_causal_skip": False})
)


def load(dtype=torch.bfloat16):
    return AutoModelForCausalLM.from_pretrained(MODEL, dtype=dtype, attn_implementation="eager")


def with_arrayops(model):
    model.set_attn_implementation("arrayops")
    model.loss_function = loss
    for block in model.transformer.h:
        block.mlp.act.forward = partial(ao.gelu, approximate="tanh")
    for norm in model.modules():
        if isinstance(norm, torch.nn.LayerNorm):
            norm.forward = partial(ao.layer_norm, weight=norm.weight, bias=norm.bias, eps=norm.eps)
    return model


def batch(*names):
    """The start of each topic, up to 128 tokens. A shorter one is padded."""
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    tokenizer.pad_token = tokenizer.eos_token
    texts = [topics[name] for name in names]
    inputs = tokenizer(texts, padding=True, truncation=True, max_length=128, return_tensors="pt")
    return {**inputs, "labels": inputs.input_ids.where(inputs.attention_mask == 1, IGNORED)}


@torch.no_grad()
def perplexity(model, inputs):
    return math.exp(model(**inputs).loss)


def train(model, inputs):
    """One step. Adam's is large enough for a bfloat16 weight to feel."""
    model(**inputs).loss.backward()
    torch.optim.Adam(model.parameters(), lr=2e-4).step()


if __name__ == "__main__":
    inputs, ours = batch("objects", "exceptions", "pass"), with_arrayops(load())
    print(f"torch, float32:     perplexity {perplexity(load(torch.float32), inputs):.2f}")
    print(f"torch, bfloat16:    perplexity {perplexity(load(), inputs):.2f}")
    print(f"arrayops, bfloat16: perplexity {perplexity(ours, inputs):.2f}")
    train(ours, inputs)
    print(f"after one step:     perplexity {perplexity(ours, inputs):.2f}")

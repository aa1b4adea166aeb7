"""distilgpt2 in bfloat16, switched to our gelu, layer norm, softmax and cross-entropy in one line.

It reads some of Python's own documentation, and then trains on it. The model is Hugging Face's
(Apache 2.0), and the first run downloads its 350 MB.
"""

import math
from pydoc_data.topics import topics

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from arrayops_torch import stable_ops

MODEL, IGNORED = "distilbert/distilgpt2", -100


def load(dtype=torch.bfloat16):
    """By default, this model writes out its gelu by hand, and fuses its softmax into attention."""
    options = {"activation_function": "gelu_pytorch_tanh", "attn_implementation": "eager"}
    return AutoModelForCausalLM.from_pretrained(MODEL, dtype=dtype, **options)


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
    inputs, model = batch("objects", "exceptions", "pass"), load()
    print(f"torch, float32:     perplexity {perplexity(load(torch.float32), inputs):.2f}")
    print(f"torch, bfloat16:    perplexity {perplexity(model, inputs):.2f}")
    with stable_ops():
        print(f"arrayops, bfloat16: perplexity {perplexity(model, inputs):.2f}")
        train(model, inputs)
        print(f"after one step:     perplexity {perplexity(model, inputs):.2f}")

"""A small transformer whose ops can be swapped, and one step of its training in torch."""

import itertools
from functools import partial
from types import SimpleNamespace

import numpy as np
import torch
from torch.nn import functional

import arrayops as ao

BATCH, LENGTH, WIDTH, HEADS, LAYERS, VOCABULARY = 4, 128, 128, 4, 2, 4096
IGNORED, SMOOTHING = -100, 0.1
LOSS_OPTIONS = {"ignore_index": IGNORED, "label_smoothing": SMOOTHING}


OURS = SimpleNamespace(
    norm=ao.layer_norm,
    gelu=ao.gelu,
    softmax=lambda x, mask: ao.softmax(x, where=mask),
    loss=lambda logits, labels: ao.cross_entropy(logits, labels, **LOSS_OPTIONS),
)
TORCH = SimpleNamespace(
    norm=lambda x, weight, bias: functional.layer_norm(x, (WIDTH,), weight, bias),
    gelu=functional.gelu,
    softmax=lambda x, mask: x.masked_fill(~mask, -torch.inf).softmax(-1),
    loss=lambda x, y: functional.cross_entropy(x.flatten(0, 1), y.flatten(), **LOSS_OPTIONS),
)


def initial_weights():
    shapes = {"tokens": (VOCABULARY, WIDTH), "places": (LENGTH, WIDTH), "head": (WIDTH, VOCABULARY)}
    for layer in range(LAYERS):
        shapes |= {f"qkv {layer}": (WIDTH, 3 * WIDTH), f"mix {layer}": (WIDTH, WIDTH)}
        shapes |= {f"up {layer}": (WIDTH, 4 * WIDTH), f"down {layer}": (4 * WIDTH, WIDTH)}
    rng = np.random.default_rng(0)
    weights = {name: 0.05 * rng.standard_normal(each, np.float32) for name, each in shapes.items()}
    for norm in range(2 * LAYERS + 1):
        weights |= {f"gain {norm}": np.ones(WIDTH, "f4"), f"bias {norm}": np.zeros(WIDTH, "f4")}
    return weights


def batch(length):
    tokens = np.random.default_rng(0).integers(VOCABULARY, size=(BATCH, length + 1))
    labels = tokens[:, 1:].copy()
    labels[0, length // 2 :] = IGNORED
    return tokens[:, :-1].copy(), labels, np.tri(length, dtype=bool)


def loss_of(ops, weights, tokens, labels, mask):
    def norm(x, index):
        return ops.norm(x, weights[f"gain {index}"], weights[f"bias {index}"])

    x = weights["tokens"][tokens] + weights["places"][: tokens.shape[1]]
    for layer in range(LAYERS):
        qkv = norm(x, 2 * layer) @ weights[f"qkv {layer}"]
        qkv = qkv.reshape(BATCH, -1, 3, HEADS, WIDTH // HEADS)
        query, key, value = (qkv[:, :, index].swapaxes(1, 2) for index in range(3))
        attention = ops.softmax(query @ key.mT * (HEADS / WIDTH) ** 0.5, mask)
        x = x + (attention @ value).swapaxes(1, 2).reshape(x.shape) @ weights[f"mix {layer}"]
        hidden = ops.gelu(norm(x, 2 * layer + 1) @ weights[f"up {layer}"])
        x = x + hidden @ weights[f"down {layer}"]
    return ops.loss(norm(x, 2 * LAYERS) @ weights["head"], labels)


def torch_step(mode, ops, device="cpu"):
    dtype = torch.bfloat16 if mode == "bfloat16" else torch.float32
    weights = {
        n: torch.tensor(x, dtype=dtype, device=device).requires_grad_()
        for n, x in initial_weights().items()
    }
    forward = partial(loss_of, ops, weights)
    forward = torch.compile(forward, fullgraph=True) if mode == "compiled" else forward
    lengths = range(LENGTH, 37, -1) if mode == "new lengths" else [LENGTH]
    batches = itertools.cycle(
        [[torch.tensor(x, device=device) for x in batch(length)] for length in lengths]
    )

    def step():
        with torch.autocast(device, torch.bfloat16, enabled=mode == "autocast"):
            loss = forward(*next(batches))
        gradients = torch.autograd.grad(loss, [*weights.values()])
        with torch.no_grad():
            for weight, gradient in zip(weights.values(), gradients, strict=True):
                weight.sub_(gradient, alpha=1e-3)
        return loss

    return step

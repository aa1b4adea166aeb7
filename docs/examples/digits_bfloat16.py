"""Trains a small classifier on scikit-learn's digits, with NumPy and the explicit backward ops.

Activations and their gradients are bfloat16. As is usual in mixed precision, the optimiser keeps
the weights in float32, and a matrix product accumulates in float32.
"""

import numpy as np
from ml_dtypes import bfloat16
from sklearn.datasets import load_digits

import arrayops as ao

HIDDEN, CLASSES, BATCH, EPOCHS, RATE = 64, 10, 64, 30, 0.1


def matmul(a, b):
    return (a.astype(np.float32) @ b.astype(np.float32)).astype(a.dtype)


def forward(weights, images):
    before = matmul(images, weights[0])
    hidden = ao.selu(before)
    return before, hidden, ao.log_softmax(matmul(hidden, weights[1]))


def gradients(weights, images, labels):
    """Of the mean negative log-likelihood."""
    before, hidden, log_p = forward(weights, images)
    grad = (-np.eye(CLASSES)[labels] / len(labels)).astype(images.dtype)
    grad_logits = ao.log_softmax_backward(grad, log_p)
    grad_before = ao.selu_backward(matmul(grad_logits, weights[1].T), before)
    return matmul(images.T, grad_before), matmul(hidden.T, grad_logits)


def train(dtype):
    """The accuracy on held-out digits, and the implementations that ran."""
    rng = np.random.default_rng(0)
    images, labels = load_digits(return_X_y=True)
    images = (images / 8 - 1).astype(dtype)
    test, training = np.split(rng.permutation(len(labels)), [450])
    shapes = (images.shape[1], HIDDEN), (HIDDEN, CLASSES)
    master = [rng.standard_normal(shape, np.float32) / shape[0] ** 0.5 for shape in shapes]

    for _ in range(EPOCHS):
        for batch in np.array_split(rng.permutation(training), len(training) // BATCH):
            weights = [each.astype(dtype) for each in master]
            steps = gradients(weights, images[batch], labels[batch])
            for each, step in zip(master, steps, strict=True):
                each -= RATE * step.astype(np.float32)

    before, hidden, log_p = forward([each.astype(dtype) for each in master], images[test])
    calls = [
        (ao.selu, before),
        (ao.selu_backward, hidden, before),
        (ao.log_softmax, log_p),
        (ao.log_softmax_backward, log_p, log_p),
    ]
    accuracy = np.mean(log_p.argmax(axis=1) == labels[test])
    return accuracy, {ao.explain(*call).backend for call in calls}


if __name__ == "__main__":
    for dtype in (np.float32, bfloat16):
        accuracy, backends = train(dtype)
        print(f"{np.dtype(dtype).name}: {accuracy:.1%} right, on {', '.join(backends)}")

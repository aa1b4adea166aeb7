"""Tells Keras which of our functions a name in a saved model stands for."""

import inspect

import keras

import arrayops
from arrayops_keras._loss import Loss


def register_ops() -> None:
    functions = filter(inspect.isfunction, map(vars(arrayops).get, arrayops.__all__))
    # A model file can call whatever is registered, so only functions of arrays are.
    ops = [each for each in functions if "dtype" in inspect.signature(each).parameters]
    for each in (*ops, Loss):
        keras.saving.register_keras_serializable("arrayops")(each)

"""The language model example, against torch's own ops. float32 stands for the truth."""

import runpy
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from arrayops_torch import stable_ops

pytestmark = pytest.mark.slow

PROGRAM = str(Path(__file__).parents[2] / "docs" / "examples" / "distilgpt2.py")


@pytest.fixture(scope="module")
def example():
    return SimpleNamespace(**runpy.run_path(PROGRAM))


@pytest.fixture(scope="module")
def inputs(example):
    batch = example.batch("objects", "pass")
    assert not batch["attention_mask"].all(), "some tokens must be padding"
    return batch


def steps_in(node, seen):
    if node is not None and node not in seen:
        seen.add(node)
        yield node.op.op.name if hasattr(node, "op") else node.name()
        for earlier, _ in node.next_functions:
            yield from steps_in(earlier, seen)


def outcome(model, inputs):
    output = model(**inputs)
    steps = Counter(steps_in(output.loss.grad_fn, set()))
    output.loss.backward()
    return SimpleNamespace(
        steps=steps,
        loss=output.loss.item(),
        probabilities=output.logits.detach()[inputs["attention_mask"] == 1].float().softmax(-1),
        gradient=torch.cat([each.grad.flatten().float() for each in model.parameters()]),
    )


@pytest.fixture(scope="module")
def outcomes(example, inputs):
    truth, theirs = (
        outcome(example.load(each), inputs) for each in (torch.float32, torch.bfloat16)
    )
    return truth, theirs, stable_ops()(outcome)(example.load(), inputs)


def test_our_ops_take_the_place_of_all_of_torchs(outcomes):
    _, theirs, ours = outcomes
    wanted = {"gelu": 6, "layer_norm": 13, "softmax": 6, "cross_entropy": 1}
    assert {name: ours.steps[name] for name in wanted} == wanted
    for word in ("Gelu", "LayerNorm", "Softmax", "NllLoss"):
        assert any(word in name for name in theirs.steps)
        assert not any(word in name for name in ours.steps)


def test_the_perplexity_is_the_same_to_within_bfloat16s_noise(outcomes):
    truth, theirs, ours = outcomes
    ulp = 2**-6  # of a loss from 2 to 4
    assert 2 < truth.loss < 4
    assert ours.loss == pytest.approx(theirs.loss, abs=ulp)
    assert ours.loss == pytest.approx(truth.loss, abs=ulp)


@pytest.mark.parametrize("field", ["probabilities", "gradient"])
def test_we_are_as_near_to_float32_as_torch_is(outcomes, field):
    truth, theirs, ours = (getattr(each, field) for each in outcomes)
    assert (ours - truth).norm() < 1.25 * (theirs - truth).norm()


@stable_ops()
def test_the_models_own_options_and_new_weights_count(example, inputs):
    model, count = example.load(), (inputs["labels"][:, 1:] != example.IGNORED).sum()
    mean = model(**inputs).loss.item()
    assert model(**inputs, num_items_in_batch=2 * count).loss.item() == pytest.approx(mean / 2)
    model.transformer.ln_f.weight = torch.nn.Parameter(2 * model.transformer.ln_f.weight)
    assert model(**inputs).loss.item() > 1.2 * mean


@stable_ops()
def test_a_training_step_lowers_the_perplexity(example, inputs):
    model = example.load()
    before = example.perplexity(model, inputs)
    example.train(model, inputs)
    assert all(each.isfinite().all() for each in model.parameters())
    assert example.perplexity(model, inputs) < 0.8 * before


def test_it_runs_as_a_program(capsys):
    runpy.run_path(PROGRAM, run_name="__main__")
    *before, after = (float(line.split()[-1]) for line in capsys.readouterr().out.splitlines())
    assert before == pytest.approx(3 * before[:1], rel=0.02)
    assert after < min(before)

"""Our kernels inside the graphs of torch.compile."""

import pytest

import arrayops as ao

torch = pytest.importorskip("torch")
pytest.importorskip("numba")

from functorch.compile import make_boxed_func  # noqa: E402
from torch._dynamo.backends.common import aot_autograd  # noqa: E402
from torch.testing import assert_close  # noqa: E402


@pytest.fixture
def graphs():
    """The operators of each graph that `graphs.compile` makes, forward and backward."""

    class Graphs(list):
        def compile(self, function, **options):
            backend = aot_autograd(fw_compiler=self._record)
            return torch.compile(function, backend=backend, **{"fullgraph": True} | options)

        def _record(self, module, inputs):
            self.append([str(n.target) for n in module.graph.nodes if n.op == "call_function"])
            return make_boxed_func(module)

    torch.compiler.reset()
    return Graphs()


def test_each_direction_is_one_node_with_the_eager_bits_at_every_length(graphs):
    def outcome(function, length):
        x = torch.linspace(-9, 9, 3 * length).reshape(length, 3).T.requires_grad_()
        y = function(x)
        return y, torch.autograd.grad(y, x, x.detach())

    compiled = graphs.compile(lambda x: ao.logcumsumexp(x), dynamic=True)
    for length in (5, 40, 77):
        assert_close(outcome(compiled, length), outcome(ao.logcumsumexp, length), rtol=0, atol=0)
    assert [each.count("arrayops.call.default") for each in graphs] == [1, 1]
    assert not any("exp" in name for each in graphs for name in each)


def test_a_cheap_op_is_left_to_the_compiler_and_explain_says_so(graphs):
    x = torch.ones(3)
    graphs.compile(lambda x: ao.leaky_relu(x))(x)
    assert "arrayops.call.default" not in graphs[0]
    explain = graphs.compile(lambda op: ao.explain(op, x + 1).backend, fullgraph=False)
    assert [explain(ao.leaky_relu), explain(ao.gelu)] == ["portable", "fused-cpu"]


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)])
@pytest.mark.skipif(
    torch.__version__ < "2.10", reason="an older torch compiles again for a new float"
)
def test_a_new_float_option_compiles_nothing_and_is_still_checked(backend):
    def model(x, beta, nu):
        y = ao.leaky_relu(ao.softplus(x, beta=beta), negative_slope=beta)
        return ao.matern(y, nu=nu, length_scale=beta).sum()

    def outcome(function, *options):
        y = function(x, *options)
        return y, torch.autograd.grad(y, x)

    torch.compiler.reset()
    x = torch.linspace(-1, 1, 6).reshape(3, 2).requires_grad_()
    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend=backend)
    outcome(compiled, 1.25, 0.7)
    with torch.compiler.set_stance("fail_on_recompile"):
        for options in [(2.5, 1.7), (0.3, 2.5)]:
            assert_close(outcome(compiled, *options), outcome(model, *options))
        with pytest.raises(ValueError, match="matern: nu is -1"):
            compiled(x, 1.5, -1.0)


def test_a_float_option_that_a_formula_holds_is_not_left_stale():
    def slope(x, beta):
        return torch.func.grad(lambda x: ao.softplus(x, beta=beta))(x)

    torch.compiler.reset()
    compiled = torch.compile(slope, fullgraph=True, dynamic=True, backend="aot_eager")
    for beta in (2.0, 3.0):
        assert_close(compiled(torch.tensor(1.0), beta), torch.tensor(beta).sigmoid())


def test_a_compiled_loss_under_autocast(graphs):
    x, labels = torch.zeros(2, 3).bfloat16(), torch.tensor([0, 1])
    compiled = graphs.compile(lambda x: ao.cross_entropy(x, labels))
    with torch.autocast("cpu"):
        assert_close(compiled(x), torch.tensor(3.0).log())
    assert compiled(x).dtype == torch.bfloat16


@pytest.mark.slow
def test_inductor_gets_the_strides_that_it_was_promised():
    def model(x):
        rows = ao.softmax(x.permute(2, 0, 1), (0, 2)) * 2
        return ao.logsumexp(rows, 1) + 1, ao.gelu(x[:, ::2].mT) + 1, ao.cdist(x.mT) + 1

    x = torch.linspace(-3, 3, 120).reshape(4, 5, 6)
    assert_close(torch.compile(model, fullgraph=True)(x), model(x))

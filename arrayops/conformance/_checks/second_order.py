"""Checks second derivatives against the reference, in all four nestings of native autodiff."""

from arrayops.conformance._cases.case import seeded
from arrayops.conformance._checks.trial import Trial
from arrayops.conformance._libraries import Function, Native, Natives


def second_order(trial: Trial) -> None:
    moves = [_Along(trial, name) for name in trial.case.wrt]
    for along in moves:
        along.reverse_over_reverse()
    if not trial.has_forward_mode:
        return
    # Nesting forward mode is ten times as slow, so by default each nesting tests one random
    # argument.
    draw = seeded(f"{trial.case.name} {trial.case.format.name}")
    for mode in (
        _Along.forward_over_reverse,
        _Along.reverse_over_forward,
        _Along.forward_over_forward,
    ):
        for along in moves if trial.full else [moves[draw.randint(len(moves))]]:
            mode(along)


class _Along:
    """Checks how the derivatives in all arguments change along the tangent of one argument."""

    def __init__(self, trial: Trial, name: str) -> None:
        assert trial.library.autodiff
        self.trial, self.name, self.autodiff = trial, name, trial.library.autodiff
        self.call, self.position = trial.call(), trial.case.wrt.index(name)
        self.cotangent = trial.wrap(trial.oracle.cotangent)
        self.tangent = trial.wrap(trial.oracle.tangent_of(name))

    def reverse_over_reverse(self) -> None:
        got = self.autodiff.reverse(
            lambda *primals: [self._gradients(primals)[self.position]],
            self.call.primals,
            [self.tangent],
        )
        self._judge_products("reverse over reverse", got)

    def forward_over_reverse(self) -> None:
        got = self.autodiff.forward(
            lambda x: self._gradients(self._replacing(self.call.primals, x)),
            [self.call.primals[self.position]],
            [self.tangent],
        )
        self._judge_products("forward over reverse", got)

    def reverse_over_forward(self) -> None:
        tangent = self._tangent_by(self.autodiff.forward)
        got = self.autodiff.reverse(tangent, self.call.primals, [self.cotangent])
        self._judge_products("reverse over forward", got)

    def forward_over_forward(self) -> None:
        trial, forward = self.trial, self.autodiff.nested_forward
        directions = [trial.wrap(trial.oracle.second_tangent_of(name)) for name in trial.case.wrt]
        (got,) = forward(self._tangent_by(forward), self.call.primals, directions)
        wanted = trial.oracle.second_tangent(self.name)
        trial.judge(f"forward over forward, along {self.name},", 2, got, wanted)

    def _judge_products(self, mode: str, got: Natives) -> None:
        wanted = self.trial.oracle.hessian_products(self.name)
        self.trial.judge_each(f"{mode}, along {self.name},", 2, got, wanted)

    def _gradients(self, primals: Natives) -> Natives:
        return self.autodiff.reverse(self.call.function, primals, [self.cotangent])

    def _tangent_by(self, forward: Function) -> Function:
        return lambda *primals: forward(
            lambda x: self.call.function(*self._replacing(primals, x)),
            [primals[self.position]],
            [self.tangent],
        )

    def _replacing(self, primals: Natives, x: Native) -> Natives:
        return [*primals[: self.position], x, *primals[self.position + 1 :]]

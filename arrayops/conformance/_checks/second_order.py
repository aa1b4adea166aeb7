"""Checks second derivatives against the reference, in all four nestings of native autodiff."""

from typing import Any

from arrayops._backends.driver import Arrays, Function
from arrayops.conformance._cases.case import seeded
from arrayops.conformance._checks.trial import Trial


def second_order(trial: Trial) -> None:
    moves = [_Along(trial, name) for name in trial.case.wrt]
    # Nesting forward mode is ten times as slow, so by default each nesting that has it tests one
    # random argument.
    draw = seeded(f"{trial.case.name} {trial.case.format.name}")
    for nesting in trial.nestings:
        is_whole = trial.full or "forward" not in nesting
        for along in moves if is_whole else [moves[draw.randint(len(moves))]]:
            getattr(along, nesting.replace(" ", "_"))()


class _Along:
    """Checks how the derivatives in all arguments change along the tangent of one argument."""

    def __init__(self, trial: Trial, name: str) -> None:
        self.trial, self.name, self.library = trial, name, trial.library
        self.call, self.position = trial.call(), trial.case.wrt.index(name)
        self.cotangent = trial.wrap(trial.oracle.cotangent)
        self.tangent = trial.wrap(trial.oracle.tangent_of(name))

    def reverse_over_reverse(self) -> None:
        got = self.library.gradients(
            lambda *primals: [self._gradients(primals)[self.position]],
            self.call.primals,
            [self.tangent],
        )
        self._judge_products("reverse over reverse", got)

    def forward_over_reverse(self) -> None:
        got = self.library.driver.jvp(
            lambda x: self._gradients(self._replacing(self.call.primals, x)),
            [self.call.primals[self.position]],
            [self.tangent],
        )
        self._judge_products("forward over reverse", got)

    def reverse_over_forward(self) -> None:
        tangent = self._tangent_by(self.library.driver.jvp)
        got = self.library.gradients(tangent, self.call.primals, [self.cotangent])
        self._judge_products("reverse over forward", got)

    def forward_over_forward(self) -> None:
        trial, forward = self.trial, self.library.driver.nested_jvp
        directions = [trial.wrap(trial.oracle.second_tangent_of(name)) for name in trial.case.wrt]
        (got,) = forward(self._tangent_by(forward), self.call.primals, directions)
        wanted = trial.oracle.second_tangent(self.name)
        trial.judge(f"forward over forward, along {self.name},", 2, got, wanted)

    def _judge_products(self, mode: str, got: Arrays) -> None:
        wanted = self.trial.oracle.hessian_products(self.name)
        self.trial.judge_each(f"{mode}, along {self.name},", 2, got, wanted)

    def _gradients(self, primals: Arrays) -> Arrays:
        return self.library.gradients(self.call.function, primals, [self.cotangent])

    def _tangent_by(self, forward: Function) -> Function:
        return lambda *primals: forward(
            lambda x: self.call.function(*self._replacing(primals, x)),
            [primals[self.position]],
            [self.tangent],
        )

    def _replacing(self, primals: Arrays, x: Any) -> Arrays:
        return [*primals[: self.position], x, *primals[self.position + 1 :]]

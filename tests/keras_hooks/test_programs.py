"""A seeded sample of the generated programs. `python -m tests.programs` runs any number."""

import pytest

from tests.programs.choices import program_for
from tests.programs.guarantees import ShowsNothing, broken_guarantees
from tests.support.helpers import BACKEND

# TensorFlow and JAX compile five steps for each program.
QUICK, IN_ALL = (10, 40) if BACKEND == "torch" else (2, 8)


@pytest.mark.parametrize(
    "seed", [pytest.param(n, marks=[pytest.mark.slow] * (n >= QUICK)) for n in range(IN_ALL)]
)
def test_a_generated_program_keeps_the_four_guarantees(seed):
    try:
        assert broken_guarantees(program_for(seed)) == []
    except ShowsNothing as error:
        pytest.skip(f"It fails without our metrics too: {error}")

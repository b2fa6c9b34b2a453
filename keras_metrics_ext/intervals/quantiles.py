"""Quantiles of the distributions that intervals use. `tail` is the chance of lying above.

SciPy is imported on first use, as it would add a tenth to the time of importing the package.
"""


def normal(tail: float) -> float:
    from scipy import special

    return -float(special.ndtri(tail))


def student(tail: float, freedom: float) -> float:
    from scipy import special

    return -float(special.stdtrit(freedom, tail))


def beta(tail: float, a: float, b: float) -> float:
    from scipy import special

    return 1.0 - float(special.betaincinv(b, a, tail))

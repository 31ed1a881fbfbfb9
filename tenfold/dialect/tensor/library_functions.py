"""The pure functions that `tenfold.library` may name, and the arguments that it may give them.

IR may come from anywhere. This allow-list is what keeps `tenfold run` from calling anything else.
"""

from xdsl.utils.exceptions import VerifyException

from tenfold.runtime.call_arguments import Arguments, Slot, parse_arguments
from tenfold.runtime.library_calls import CATCHING

_FOURIER = "fft ifft rfft irfft hfft ihfft fft2 ifft2 rfft2 irfft2 fftn ifftn rfftn irfftn"
_NAMES = {
    "numpy": """
        sort argsort partition argpartition lexsort searchsorted digitize isin unique
        median nanmedian percentile nanpercentile quantile nanquantile
        histogram histogram2d histogramdd histogram_bin_edges polyfit""",
    "numpy.linalg": """
        solve inv det slogdet cholesky qr svd svdvals eig eigvals eigh eigvalsh pinv lstsq
        matrix_rank cond tensorsolve tensorinv""",
    "numpy.fft": _FOURIER,
    "scipy.linalg": """
        solve solve_triangular solve_banded solveh_banded solve_toeplitz solve_circulant
        cholesky cho_factor cho_solve cholesky_banded cho_solve_banded lu lu_factor lu_solve
        inv pinv pinvh det norm qr rq svd svdvals polar hessenberg expm
        lstsq eig eigvals eigh eigvalsh eigh_tridiagonal eigvalsh_tridiagonal
        solve_sylvester solve_continuous_lyapunov solve_discrete_lyapunov""",
    "scipy.fft": f"{_FOURIER} dct idct dst idst dctn idctn dstn idstn",
}
FUNCTIONS = frozenset(f"{m}.{name}" for m, names in _NAMES.items() for name in names.split())
# These are compiled, and only called on complex numbers, which must be multiplied in order.
PRODUCTS = frozenset({"numpy.prod", "numpy.cumprod"})
_ALLOWED = FUNCTIONS | PRODUCTS


def writes_operand(parameter: str) -> bool:
    return parameter == "out" or parameter.startswith("overwrite")


def pure_arguments(function: str, text: str) -> Arguments:
    """Parse the arguments of a call, and verify that it can do nothing but compute."""
    if function.removeprefix(CATCHING) not in _ALLOWED:
        raise VerifyException(f"{function!r} is not a function that tenfold calls")
    try:
        arguments = parse_arguments(text)
    except ValueError as error:
        raise VerifyException(str(error)) from None
    for name in filter(writes_operand, arguments.named):
        raise VerifyException(f"a library call cannot take `{name}`")
    if any(type(value) is not Slot or value.conversion for value in arguments.positional):
        raise VerifyException("a library call takes only arrays by position; name the others")
    return arguments

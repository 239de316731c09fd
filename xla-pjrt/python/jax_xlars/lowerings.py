"""The lowering rules that JAX keeps for platforms that it knows by name."""

from jax._src import checkify, debugging
from jax._src.interpreters import mlir
from jax._src.lax import linalg

# These take the CPU's rule. The factorisations become the same LAPACK custom calls, which the backend has.
AS_ON_THE_CPU = (
    linalg.eig_p,
    linalg.eigh_p,
    linalg.geqp3_p,
    linalg.geqrf_p,
    linalg.hessenberg_p,
    linalg.householder_product_p,
    linalg.lu_p,
    linalg.schur_p,
    linalg.svd_p,
    linalg.tridiagonal_p,
    linalg.tridiagonal_solve_p,
    checkify.check_p,
    debugging.debug_callback_p,
    debugging.debug_print_p,
)


def register(platform: str) -> None:
    """Lets `platform` donate arguments, factorise matrices and print."""
    mlir._platforms_with_donation.append(platform)
    rules = mlir._platform_specific_lowerings
    for primitive in AS_ON_THE_CPU:
        rules[platform][primitive] = rules["cpu"][primitive]

"""JAX's linear algebra on hard matrices, judged by residuals and by SciPy."""

import jax
import jax.numpy as jnp
import jax.scipy as jsp
import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose

DTYPES = [np.float32, np.float64, np.complex64, np.complex128]


@pytest.fixture(autouse=True)
def double_precision():
    with jax.enable_x64(True):
        yield


def gaussian(shape, dtype, seed=0):
    parts = np.random.default_rng(seed).standard_normal((2, *shape))
    return (parts[0] + 1j * parts[1] if np.issubdtype(dtype, np.complexfloating) else parts[0]).astype(dtype)


def hard_matrices(n, dtype):
    info, g = np.finfo(dtype), gaussian((n, n), dtype)
    q, grades = np.linalg.qr(g)[0], np.logspace(0, np.log10(info.eps), n)
    matrices = {
        "random": g,
        "zero": 0 * g,
        "ones": np.ones((n, n)),
        "blocks of ones": np.equal.outer(np.arange(n) * 4 // n, np.arange(n) * 4 // n),
        "low rank": g[:, :3] @ g[:3],
        "graded rows": grades[:, None] * g,
        "graded both ways": grades[:, None] * g * grades,
        "graded values": q * grades @ q.conj().T,
        "repeated": q * (np.arange(n) % 3) @ q.conj().T,
        "clustered": q * (1 + grades) @ q.conj().T,
        "unitary": q,
        "cycle": np.roll(np.eye(n), 1, 0),
        "jordan": np.eye(n) + np.eye(n, k=1),
        "hidden jordan": q @ np.eye(n, k=1) @ q.conj().T,
        "wilkinson": np.diag(abs(np.arange(n) - n // 2)) + np.eye(n, k=1) + np.eye(n, k=-1),
        "hilbert": scipy.linalg.hilbert(n),
        "tiny": g * info.tiny / info.eps,
        "huge": g * (info.max / 16 / n),
    }
    for name, a in matrices.items():
        a = a.astype(dtype)
        yield name, a, max(abs(a).max(), info.tiny).astype(np.float64)


def wide(*arrays):
    return [np.asarray(a).astype(np.complex128) for a in arrays]


def assert_small(residual, like, name):
    """Within what a backward stable method leaves of a matrix whose elements are at most 1."""
    assert abs(residual).max() <= 20 * max(like.shape) * np.finfo(like.dtype).eps, name


def assert_orthonormal(q, like, name):
    assert_small(q.conj().T @ q - np.eye(q.shape[1]), like, name)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("n", [5, 130])
def test_singular_values_and_hermitian_eigenvalues_are_scipys(n, dtype):
    for name, a, scale in hard_matrices(n, dtype):
        (unit,) = wide(a / scale)
        u, s, vh = wide(*jnp.linalg.svd(a))
        assert_small(u * (s / scale) @ vh - unit, a, name)
        for values in (s, *wide(jnp.linalg.svdvals(a))):
            assert_small(values / scale - scipy.linalg.svdvals(unit), a, name)
        w, v = wide(*jnp.linalg.eigh(a, symmetrize_input=False))
        assert_small(w / scale - scipy.linalg.eigvalsh(unit), a, name)
        for vectors in (u, vh, v):
            assert_orthonormal(vectors, a, name)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("n", [5, 130])
def test_schur_forms_and_eigenvectors(n, dtype):
    for name, a, scale in hard_matrices(n, dtype):
        (unit,) = wide(a / scale)
        t, z = wide(*jax.lax.linalg.schur(a))
        assert_small(z @ (t / scale) @ z.conj().T - unit, a, name)
        assert_orthonormal(z, a, name)
        w, v = wide(*jnp.linalg.eig(a))
        assert_allclose(np.linalg.norm(v, axis=0), 1, rtol=1e-6, err_msg=name)
        assert_small(unit @ v - v * (w / scale), a, name)


@pytest.mark.parametrize("dtype", DTYPES)
def test_functions_of_matrices_are_scipys(dtype):
    a, b = (gaussian((12, 12), dtype, seed) + 9 * np.eye(12, dtype=dtype) for seed in range(2))
    close = {"rtol": 0, "atol": 2000 * np.finfo(dtype).eps}
    assert_allclose(jsp.linalg.sqrtm(a), scipy.linalg.sqrtm(a), **close)
    assert_allclose(jsp.linalg.funm(a, jnp.log), scipy.linalg.logm(a.astype(np.complex128)), **close)
    assert_allclose(jsp.linalg.solve_sylvester(a, b, a @ b, tol=1), scipy.linalg.solve_sylvester(a, b, a @ b), **close)
    # An eigenvalue moves by the backward error over the cosine between its left and right vectors.
    values, left, right = scipy.linalg.eig(a, left=True)
    errors = abs(np.asarray(jnp.linalg.eigvals(a))[:, None] - values).min(0)
    assert_small(errors * abs((left.conj() * right).sum(0)) / abs(a).max(), a, "eigenvalues")


@pytest.mark.parametrize("dtype", DTYPES)
def test_vectors_of_a_tridiagonal_matrix(dtype):
    second_difference = np.full(30, 2, dtype), np.full(29, -1, dtype)
    for d, e in [(gaussian((30,), dtype).real.astype(dtype), gaussian((29,), dtype, 1)), second_difference]:
        w, v = wide(*jsp.linalg.eigh_tridiagonal(d, e, key=jax.random.key(0)))
        a = np.diag(d) + np.diag(e, 1) + np.diag(e.conj(), -1)
        assert_small(w - scipy.linalg.eigvalsh(a), a, "values")
        assert_small(a @ v - v * w, a, "vectors")
        assert_allclose(np.linalg.norm(v, axis=0), 1, rtol=1e-5)


def test_tridiagonal_solve_pivots():
    below, diagonal, above = jnp.array([0.0, 1]), jnp.zeros(2), jnp.array([1.0, 0])
    assert_allclose(jax.lax.linalg.tridiagonal_solve(below, diagonal, above, jnp.array([[1.0], [2]])), [[2], [1]])
    bands, b = gaussian((3, 50), np.float64) * [[1], [1e-9], [1]], gaussian((50, 2), np.float64)
    below, diagonal, above = np.roll(bands[2], 1), bands[1], np.roll(bands[0], -1)
    x = jax.lax.linalg.tridiagonal_solve(below, diagonal, above, b)
    assert_allclose(x, scipy.linalg.solve_banded((1, 1), bands, b), rtol=1e-9)


def test_singular_values_descend():
    x = np.kron(np.eye(4, dtype=np.float32), np.ones((32, 32), np.float32))
    assert_allclose(jnp.linalg.svd(x)[1][:5], [32, 32, 32, 32, 0], atol=1e-4)


def test_eig_balances():
    roots = np.arange(1, 7) * 1e-4
    assert_allclose(np.sort_complex(jnp.roots(np.poly(roots))), roots, rtol=1e-8)
    assert_allclose(jnp.linalg.eigvals(np.tril(np.ones((20, 20)))), 1, rtol=1e-12)


def test_eigenvectors_of_a_defective_matrix():
    assert_allclose(jnp.linalg.norm(jnp.linalg.eig(np.eye(30) + np.eye(30, k=1))[1], axis=0), 1)

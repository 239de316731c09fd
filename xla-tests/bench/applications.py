"""Short programs from the fields in which JAX is used, written as its users write them."""

from __future__ import annotations

import jax
import jax.numpy as jnp
import jax.scipy as jsp
import numpy as np
from jax import Array, lax

from suite import Program, Random, Suite, Tree

SUITE = Suite()
F64 = np.float64


@SUITE.add("statistics")
def kmeans_step(rng: Random) -> Program:
    def run(x: Array, centres: Array) -> Array:
        nearest = jnp.square(x[:, None] - centres).sum(-1).argmin(-1)
        counts = jnp.bincount(nearest, length=64)
        return jax.ops.segment_sum(x, nearest, 64) / jnp.maximum(counts, 1)[:, None]

    return run, (rng.normal(50000, 16), rng.normal(64, 16))


@SUITE.add("statistics", outliers=0.001)
def nearest_neighbours(rng: Random) -> Program:
    def run(queries: Array, points: Array) -> Array:
        distances = jnp.square(points).sum(1) - 2 * queries @ points.T
        return lax.top_k(-distances, 10)[0]

    return run, (rng.normal(256, 64), rng.normal(20000, 64))


@SUITE.add("statistics")
def column_quantiles(rng: Random) -> Program:
    return lambda x: jnp.quantile(x, jnp.array([0.05, 0.5, 0.95]), axis=0), (rng.normal(4000, 100),)


@SUITE.add("statistics")
def correlation_with_gaps(rng: Random) -> Program:
    def run(x: Array) -> Array:
        z = jnp.nan_to_num((x - jnp.nanmean(x, 0)) / jnp.nanstd(x, 0))
        return jnp.corrcoef(z, rowvar=False)

    x = rng.normal(20000, 100)
    return run, (np.where(x > 2, np.float32("nan"), x),)


@SUITE.add("statistics", x64=True, tolerance=1e-9)
def logistic_regression_newton(rng: Random) -> Program:
    def run(x: Array, y: Array) -> Array:
        def loss(w: Array) -> Array:
            return (jnp.logaddexp(0, x @ w) - y * (x @ w)).sum() + w @ w

        def step(_: int, w: Array) -> Array:
            return w - jnp.linalg.solve(jax.hessian(loss)(w), jax.grad(loss)(w))

        return lax.fori_loop(0, 5, step, jnp.zeros(30))

    return run, (rng.normal(10000, 30, dtype=F64), rng.integers(0, 2, 10000).astype(F64))


@SUITE.add("statistics", tolerance=1e-3)
def negative_binomial_gradient(rng: Random) -> Program:
    def loss(effects: Array, dispersion: Array, group: Array, counts: Array) -> Array:
        mean = jnp.exp(effects[group])
        return jsp.stats.nbinom.logpmf(counts, dispersion, dispersion / (dispersion + mean)).sum()

    counts = rng.integers(0, 30, 200000).astype(np.float32)
    groups = rng.integers(0, 500, 200000)
    return jax.grad(loss, (0, 1)), (rng.normal(500), np.float32(3), groups, counts)


@SUITE.add("statistics")
def hidden_markov_forward(rng: Random) -> Program:
    def run(transitions: Array, emissions: Array) -> Array:
        def step(alpha: Array, emitted: Array) -> tuple[Array, None]:
            return jsp.special.logsumexp(alpha[:, None] + transitions, 0) + emitted, None

        return lax.scan(step, jnp.zeros(32), emissions)[0]

    return run, (rng.normal(32, 32), rng.normal(5000, 32))


@SUITE.add("statistics")
def viterbi(rng: Random) -> Program:
    def run(transitions: Array, emissions: Array) -> Array:
        def forward(best: Array, emitted: Array) -> tuple[Array, Array]:
            scores = best[:, None] + transitions
            return scores.max(0) + emitted, scores.argmax(0)

        best, pointers = lax.scan(forward, jnp.zeros(48), emissions)
        return lax.scan(lambda s, row: (row[s], s), best.argmax(), pointers, reverse=True)[1]

    return run, (rng.normal(48, 48), rng.normal(4000, 48))


@SUITE.add("statistics", outliers=0.01)
def bootstrap_means(rng: Random) -> Program:
    def run(x: Array, seed: Array) -> Array:
        keys = jax.random.split(jax.random.key(seed), 500)
        return jax.vmap(lambda key: jax.random.choice(key, x, x.shape).mean())(keys)

    return run, (rng.normal(4000), np.int32(1))


@SUITE.add("statistics", outliers=0.01, tolerance=1e-3)
def dirichlet_samples(_: Random) -> Program:
    def run(alpha: Array, seed: Array) -> Array:
        return jax.random.dirichlet(jax.random.key(seed), alpha, (2000,))

    return run, (np.linspace(0.5, 5, 10, dtype=np.float32), np.int32(1))


@SUITE.add("statistics")
def shuffle_and_unique(rng: Random) -> Program:
    def run(x: Array, seed: Array) -> Tree:
        shuffled = jax.random.permutation(jax.random.key(seed), x)
        return shuffled, jnp.unique(shuffled, size=5000, return_counts=True)

    return run, (rng.integers(0, 5000, 100000), np.int32(1))


@SUITE.add("statistics", tolerance=1e-3)
def least_squares_polynomial(rng: Random) -> Program:
    def run(x: Array, y: Array) -> Array:
        return jnp.polyval(jnp.asarray(jnp.polyfit(x, y, 5)), x)

    x = rng.uniform(-1, 1, 50000)
    return run, (x, np.sin(3 * x) + rng.normal(50000, scale=0.1))


@SUITE.add("physics")
def lattice_boltzmann(rng: Random) -> Program:
    moves = np.array([(x, y) for x in (-1, 0, 1) for y in (-1, 0, 1)])
    weights = np.array([4 / 9, 1 / 9, 1 / 36], np.float32)[np.abs(moves).sum(1)]

    def step(_: int, f: Array) -> Array:
        density = f.sum(-1, keepdims=True)
        velocity = f @ moves.astype(np.float32) / density
        along = velocity @ moves.T.astype(np.float32)
        speed = jnp.square(velocity).sum(-1, keepdims=True)
        f += 0.6 * (weights * density * (1 + 3 * along + 4.5 * along**2 - 1.5 * speed) - f)
        return jnp.stack([jnp.roll(f[..., i], tuple(m), (0, 1)) for i, m in enumerate(moves)], -1)

    return lambda f: lax.fori_loop(0, 10, step, f), (rng.uniform(0.1, 0.12, 200, 200, 9),)


@SUITE.add("physics")
def ising_sweeps(rng: Random) -> Program:
    def run(spins: Array, seed: Array) -> Array:
        colour = jnp.indices(spins.shape).sum(0) % 2

        def sweep(i: int, s: Array) -> Array:
            field = sum(jnp.roll(s, shift, axis) for shift in (-1, 1) for axis in (0, 1))
            draw = jax.random.uniform(jax.random.fold_in(jax.random.key(seed), i), s.shape)
            return jnp.where((draw < jnp.exp(-0.8 * s * field)) & (colour == i % 2), -s, s)

        return lax.fori_loop(0, 20, sweep, spins)

    return run, (rng.integers(0, 2, 256, 256, dtype=np.int8) * 2 - 1, np.int32(1))


@SUITE.add("physics", tolerance=1e-3)
def split_step_schroedinger(rng: Random) -> Program:
    def run(start: Array, potential: Array) -> Array:
        k = jnp.fft.fftfreq(256) ** 2

        def step(_: int, psi: Array) -> Array:
            psi *= jnp.exp(-0.1j * (potential + abs(psi) ** 2))
            return jnp.fft.ifft2(jnp.exp(-1j * (k[:, None] + k)) * jnp.fft.fft2(psi))

        return abs(lax.fori_loop(0, 10, step, start + 0j))

    return run, (rng.normal(256, 256), rng.normal(256, 256))


@SUITE.add("physics")
def quantum_circuit(rng: Random) -> Program:
    def run(angles: Array) -> Array:
        state = jnp.zeros((2,) * 16, jnp.complex64).at[(0,) * 16].set(1)
        for layer in angles:
            for qubit, angle in enumerate(layer):
                c, s = jnp.cos(angle), -1j * jnp.sin(angle)
                turned = jnp.tensordot(jnp.array([[c, s], [s, c]]), state, (1, qubit))
                state = jnp.moveaxis(turned, 0, qubit)
        return abs(state.ravel()) ** 2

    return run, (rng.normal(2, 16),)


@SUITE.add("physics", x64=True, tolerance=1e-9)
def lennard_jones_neighbour_list(rng: Random) -> Program:
    def energy(x: Array, neighbours: Array) -> Array:
        d = x[:, None] - x[neighbours]
        r2 = jnp.square(d - 20 * jnp.round(d / 20)).sum(-1) + 0.5
        return jnp.where(r2 < 60, r2**-6 - r2**-3, 0).sum()

    positions = rng.uniform(0, 20, 5000, 3).astype(F64)
    return jax.grad(energy), (positions, rng.integers(0, 5000, 5000, 48))


@SUITE.add("physics", x64=True, tolerance=1e-8)
def poisson_conjugate_gradients(rng: Random) -> Program:
    def laplacian(u: Array) -> Array:
        p = jnp.pad(u, 1)
        return 4 * u - p[2:, 1:-1] - p[:-2, 1:-1] - p[1:-1, 2:] - p[1:-1, :-2]

    def run(b: Array) -> Array:
        return jsp.sparse.linalg.cg(laplacian, b, maxiter=50)[0]

    return run, (rng.normal(256, 256, dtype=F64),)


@SUITE.add("physics")
def wave_equation_3d(rng: Random) -> Program:
    def step(_: int, fields: tuple[Array, Array]) -> tuple[Array, Array]:
        u, before = fields
        inner = (slice(1, -1),) * 3
        around = sum(
            jnp.diff(jnp.pad(u, 1), 2, axis)[*inner[:axis], :, *inner[axis + 1 :]]
            for axis in range(3)
        )
        return (2 * u - before + 0.1 * around).at[0].set(0), u

    return lambda u: lax.fori_loop(0, 10, step, (u, u))[0], (rng.normal(80, 80, 80),)


@SUITE.add("physics")
def finite_element_assembly(rng: Random) -> Program:
    def run(nodes: Array, cells: Array, u: Array) -> Array:
        edges = nodes[cells[:, 1:]] - nodes[cells[:, :1]] + 8 * jnp.eye(3)
        shape = jnp.linalg.inv(edges) @ jnp.array([[-1.0, 1, 0, 0], [-1, 0, 1, 0], [-1, 0, 0, 1]])
        local = jnp.einsum("eki,ekj,ej,e->ei", shape, shape, u[cells], jnp.linalg.det(edges))
        return jnp.zeros_like(u).at[cells].add(local)

    return run, (rng.uniform(0, 1, 10000, 3), rng.integers(0, 10000, 40000, 4), rng.normal(10000))


@SUITE.add("physics", outliers=0.01, tolerance=1e-3)
def ray_traced_spheres(rng: Random) -> Program:
    def shade(ray: Array, centres: Array) -> Array:
        along = centres @ ray
        gap = along**2 - jnp.square(centres).sum(1) + 1
        distance = jnp.where(gap > 0, along - jnp.sqrt(abs(gap)), 1e3)
        normal = ray * distance.min() - centres[distance.argmin()]
        return jnp.cross(normal / jnp.linalg.norm(normal), jnp.array([0.0, 0.6, 0.8]))

    rays = rng.normal(100000, 3)
    rays /= np.linalg.norm(rays, axis=1, keepdims=True)
    return jax.vmap(shade, (0, None)), (rays, rng.normal(24, 3, scale=4))


@SUITE.add("physics", tolerance=1e-3)
def matrix_exponentials(rng: Random) -> Program:
    return jax.vmap(jsp.linalg.expm), (rng.normal(500, 12, 12, scale=0.5),)


@SUITE.add("control", tolerance=1e-3)
def cart_poles_with_policy(rng: Random) -> Program:
    def rollout(state: Array, hidden: Array, out: Array) -> Array:
        def step(s: Array, _: None) -> tuple[Array, Array]:
            push = jnp.tanh(s @ hidden) @ out + 0.05 * s[3] ** 2 * jnp.sin(s[2])
            turn = (9.8 * jnp.sin(s[2]) - jnp.cos(s[2]) * push) / (0.7 - 0.05 * jnp.cos(s[2]) ** 2)
            s += 0.005 * jnp.array([s[1], push - 0.05 * turn * jnp.cos(s[2]), s[3], turn])
            return s, jnp.cos(s[2])

        return lax.scan(step, state, length=200)[1].sum()

    starts = rng.normal(512, 4, scale=0.1)
    return jax.vmap(rollout, (0, None, None)), (
        starts,
        rng.weight(4, 32),
        rng.normal(32, scale=0.2),
    )


@SUITE.add("control", tolerance=1e-3)
def riccati_recursion(rng: Random) -> Program:
    def run(a: Array, b: Array) -> Array:
        def step(p: Array, ab: tuple[Array, Array]) -> tuple[Array, Array]:
            a, b = ab
            gain = jnp.linalg.solve(jnp.eye(4) + b.T @ p @ b, b.T @ p @ a)
            return jnp.eye(12) + a.T @ p @ (a - b @ gain), gain

        return lax.scan(step, jnp.eye(12), (a, b), reverse=True)[1]

    return run, (rng.normal(1000, 12, 12, scale=0.2), rng.normal(1000, 12, 4))


@SUITE.add("control")
def value_iteration(rng: Random) -> Program:
    def run(successors: Array, chances: Array, rewards: Array) -> Array:
        def step(_: int, value: Array) -> Array:
            return (rewards + 0.95 * (chances * value[successors]).sum(-1)).max(-1)

        return lax.fori_loop(0, 20, step, jnp.zeros(10000))

    return run, (
        rng.integers(0, 10000, 10000, 4, 5),
        rng.uniform(0, 0.4, 10000, 4, 5),
        rng.normal(10000, 4),
    )


@SUITE.add("control", tolerance=1e-3)
def arm_jacobians(rng: Random) -> Program:
    def tip(angles: Array) -> Array:
        pose = jnp.eye(4)
        for angle in angles:
            c, s = jnp.cos(angle), jnp.sin(angle)
            pose @= jnp.array([[c, 0, s, c], [s, 0, -c, s], [0, 1, 0, 0.1], [0, 0, 0, 1]])
        return pose[:3, 3]

    return jax.vmap(jax.jacfwd(tip)), (rng.normal(4000, 7),)


@SUITE.add("control", tolerance=1e-3)
def option_price_and_greeks(_: Random) -> Program:
    def price(spot: Array, volatility: Array, seed: Array) -> Array:
        shocks = jax.random.normal(jax.random.key(seed), (20000, 64))
        paths = spot * jnp.exp(jnp.cumsum(volatility * shocks / 8 - volatility**2 / 128, 1))
        return jnp.maximum(paths.mean(1) - 100, 0).mean()

    return jax.value_and_grad(price, (0, 1)), (np.float32(100), np.float32(0.2), np.int32(1))


@SUITE.add("signals", tolerance=1e-3)
def mel_spectrogram(rng: Random) -> Program:
    def run(audio: Array, filters: Array) -> Array:
        spectrum = jsp.signal.stft(audio, nperseg=400, noverlap=240)[2]
        return jnp.log(filters @ abs(spectrum) ** 2 + 1e-6)

    return run, (rng.normal(480000), rng.uniform(0, 1, 80, 201))


@SUITE.add("signals")
def resize_images(rng: Random) -> Program:
    def run(images: Array) -> Array:
        return jax.image.resize(images / 255, (4, 224, 224, 3), "bicubic")

    return run, (rng.integers(0, 256, 4, 480, 640, 3, dtype=np.uint8),)


@SUITE.add("signals")
def median_filter(rng: Random) -> Program:
    def run(image: Array) -> Array:
        shifted = [jnp.roll(image, (i, j), (0, 1)) for i in (-1, 0, 1) for j in (-1, 0, 1)]
        return jnp.median(jnp.stack(shifted), 0)

    return run, (rng.normal(300, 300),)


@SUITE.add("signals")
def jpeg_blocks(rng: Random) -> Program:
    def run(image: Array) -> Array:
        blocks = image.reshape(128, 8, 128, 8).transpose(0, 2, 1, 3)
        return jsp.fft.dctn(blocks, axes=(2, 3), norm="ortho")

    return run, (rng.normal(1024, 1024),)


@SUITE.add("signals")
def edit_distances(rng: Random) -> Program:
    def distance(a: Array, b: Array) -> Array:
        steps = jnp.arange(len(b) + 1)

        def row(above: Array, letter: Array) -> tuple[Array, None]:
            best = jnp.minimum(above[1:] + 1, above[:-1] + (b != letter))
            return lax.cummin(jnp.append(above[0] + 1, best) - steps) + steps, None

        return lax.scan(row, steps, a)[0][-1]

    return jax.vmap(distance), (rng.integers(0, 4, 200, 100), rng.integers(0, 4, 200, 120))


@SUITE.add("signals")
def non_maximum_suppression(rng: Random) -> Program:
    def run(corners: Array, scores: Array) -> Array:
        low = corners[jnp.argsort(-scores)]
        sides = jnp.minimum(low[:, None], low) + 1 - jnp.maximum(low[:, None], low)
        overlaps = jnp.clip(sides, 0).prod(-1) > 0.4

        def visit(i: int, keep: Array) -> Array:
            return keep & ~(keep[i] & overlaps[i] & (jnp.arange(2000) > i))

        return lax.fori_loop(0, 2000, visit, jnp.ones(2000, bool))

    return run, (rng.uniform(0, 20, 2000, 2), rng.normal(2000))


@SUITE.add("learning", tolerance=1e-3)
def graph_attention_gradient(rng: Random) -> Program:
    def loss(w: Array, x: Array, senders: Array, receivers: Array) -> Array:
        h = x @ w
        score = jnp.exp(jax.nn.leaky_relu((h[senders] * h[receivers]).mean(-1)))
        share = score / jax.ops.segment_sum(score, receivers, 5000)[receivers]
        return jnp.square(jax.ops.segment_sum(share[:, None] * h[senders], receivers, 5000)).sum()

    edges = [rng.integers(0, 5000, 50000) for _ in range(2)]
    return jax.grad(loss), (rng.weight(64, 64), rng.normal(5000, 64), *edges)


@SUITE.add("learning", tolerance=1e-3)
def selective_state_space(rng: Random) -> Program:
    def run(x: Array, decay: Array, b: Array, c: Array) -> Array:
        dt = jax.nn.softplus(x)[..., None]
        terms = jnp.exp(-dt * decay), dt * b[:, None] * x[..., None]
        _, h = lax.associative_scan(lambda p, q: (p[0] * q[0], q[0] * p[1] + q[1]), terms)
        return jnp.einsum("tdn,tn->td", h, c)

    return run, (
        rng.normal(1024, 128),
        rng.uniform(0.1, 1, 128, 16),
        rng.normal(1024, 16),
        rng.normal(1024, 16),
    )


@SUITE.add("learning", outliers=0.01)
def mixture_of_experts(rng: Random) -> Program:
    def run(x: Array, router: Array, experts: Array) -> Array:
        gates, chosen = lax.top_k(jax.nn.softmax(x @ router), 2)
        return jnp.einsum("tk,tkh->th", gates, jnp.einsum("td,tkdh->tkh", x, experts[chosen]))

    return run, (rng.normal(8, 512), rng.weight(512, 16), rng.normal(16, 512, 1024))


@SUITE.add("learning")
def nucleus_sampling(rng: Random) -> Program:
    def run(logits: Array, seed: Array) -> Array:
        ordered = jnp.sort(logits, descending=True)
        kept = (jnp.cumsum(jax.nn.softmax(ordered), -1) < 0.9).sum(-1, keepdims=True)
        allowed = logits >= jnp.take_along_axis(ordered, kept, -1)
        return jax.random.categorical(jax.random.key(seed), jnp.where(allowed, logits, -jnp.inf))

    return run, (rng.normal(4, 50257, scale=3), np.int32(1))


@SUITE.add("learning", tolerance=1e-3)
def physics_informed_network(rng: Random) -> Program:
    def u(layers: Tree, x: Array) -> Array:
        for w, b in layers:
            x = jnp.tanh(x @ w + b)
        return x.sum()

    def loss(layers: Tree, points: Array) -> Array:
        laplacian = jax.vmap(lambda x: jnp.trace(jax.hessian(u, 1)(layers, x)))(points)
        return jnp.square(laplacian - 1).mean()

    layers = [rng.layer(2, 32), rng.layer(32, 32), rng.layer(32, 1)]
    return jax.grad(loss), (layers, rng.normal(2000, 2))


@SUITE.add("learning", tolerance=1e-3)
def clipped_gradients_per_example(rng: Random) -> Program:
    def loss(layers: Tree, x: Array, label: Array) -> Array:
        return -jax.nn.log_softmax(jax.nn.relu(x @ layers[0]) @ layers[1])[label]

    def run(layers: Tree, x: Array, labels: Array) -> Tree:
        grads = jax.vmap(jax.grad(loss), (None, 0, 0))(layers, x, labels)
        norms = jnp.sqrt(sum(jnp.square(g).sum((1, 2)) for g in grads))
        return [(g / jnp.maximum(norms, 1)[:, None, None]).mean(0) for g in grads]

    layers = [rng.weight(256, 128), rng.weight(128, 10)]
    return run, (layers, rng.normal(128, 256), rng.integers(0, 10, 128))


@SUITE.add("learning", tolerance=1e-3)
def radiance_field_rendering(rng: Random) -> Program:
    def run(points: Array, hidden: Array, out: Array) -> Array:
        angles = (points[..., None] * 2.0 ** jnp.arange(8)).reshape(1024, 64, 24)
        field = jax.nn.relu(jnp.concatenate([jnp.sin(angles), jnp.cos(angles)], -1) @ hidden) @ out
        opacity = 1 - jnp.exp(-0.1 * jax.nn.softplus(field[..., 3]))
        shares = opacity * jnp.cumprod(1 - opacity, -1)
        return (shares[..., None] * jax.nn.sigmoid(field[..., :3])).sum(1)

    return run, (rng.normal(1024, 64, 3), rng.weight(48, 64), rng.weight(64, 4))

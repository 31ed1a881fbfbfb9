"""Matrix products: small, large, odd, thin, batched, transposed and complex."""

from collections.abc import Callable, Iterator

import numpy as np

TYPES = {"f32": np.float32, "f64": np.float64, "c64": np.complex64, "c128": np.complex128}

# The rows, the depth and the columns.
SHAPES = {
    "small": [(2, 2, 2), (8, 8, 8), (32, 32, 32), (64, 64, 64), (128, 128, 128)],
    "odd": [(17, 19, 23), (257, 263, 269)],
    "large": [(1000, 1000, 1000)],
    "few rows": [(2, 2048, 2048), (32, 1024, 1024)],
    "few columns": [(2048, 2048, 2), (4096, 256, 8), (200_000, 8, 3)],
    "shallow": [(2000, 2, 2000), (1000, 16, 1000)],
    "deep": [(8, 100_000, 8)],
}


def product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return a @ b


def left_transposed(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return a.T @ b


def right_transposed(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return a @ b.T


def gram(a: np.ndarray) -> np.ndarray:
    return a.T @ a


def normal(type: str, *shape: int, order: str = "C") -> np.ndarray:
    random = np.random.default_rng(shape)
    values = random.standard_normal(shape, np.float32)
    if type.startswith("c"):
        values = values + 1j * random.standard_normal(shape, np.float32)
    return values.astype(TYPES[type], order=order)


def case(kind: str, type: str, function: Callable, *shapes: tuple, order: str = "C") -> tuple:
    sizes = ", ".join("x".join(map(str, shape)) for shape in shapes)
    arrays = tuple(normal(type, *shape, order=order) for shape in shapes)
    return f"{kind} {type} {sizes}", function, arrays


def cases() -> Iterator[tuple[str, Callable, tuple]]:
    for type in ("f32", "f64"):
        for kind, shapes in SHAPES.items():
            for rows, depth, columns in shapes:
                yield case(kind, type, product, (rows, depth), (depth, columns))
        for count, side in ((20_000, 4), (2000, 16), (500, 24), (16, 128)):
            yield case("batched", type, product, (count, side, side), (count, side, side))
        yield case("A.T @ B", type, left_transposed, (768, 768), (768, 768))
        yield case("A.T @ B", type, left_transposed, (20_000, 256), (20_000, 10))
        yield case("A @ B.T", type, right_transposed, (768, 768), (768, 768))
        yield case("A @ B.T", type, right_transposed, (8, 1024), (2048, 1024))
        yield case("A @ B.T", type, right_transposed, (3, 100_001), (3, 100_001))
        yield case("A.T @ B", type, left_transposed, (100_001, 3), (100_001, 3))
        yield case("A.T @ A", type, gram, (1000, 1000))
        yield case("A.T @ A", type, gram, (50_000, 64))
        yield case("Fortran", type, product, (500, 500), (500, 500), order="F")
    yield case("large", "f32", product, (2048, 2048), (2048, 2048))
    for type in ("c64", "c128"):
        for side in (32, 512):
            yield case("complex", type, product, (side, side), (side, side))
        yield case("complex", type, product, (1001, 1003), (1003,))
        yield case("complex", type, product, (1001,), (1001, 1003))
        yield case("complex", type, product, (2001, 8, 8), (2001, 8, 8))

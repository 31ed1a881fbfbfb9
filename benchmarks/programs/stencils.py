"""Finite differences on regular grids."""

import math

import numpy as np

from .catalogue import arguments_of
from .data import normal, uniform


def heat_plate(u, rate, steps):
    for _ in range(steps):
        inner = u[1:-1, 1:-1]
        inner += rate * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * inner)
        u[0] = u[1]
        u[:, -1] = 0


@arguments_of(heat_plate, small=(9, 12, 20), realistic=(96, 128, 3000))
def plate(height, width, steps):
    return normal(height, width), 0.2, steps


def wave_with_swapped_buffers(now, source):
    before, probe = now.copy(), np.zeros(len(source))
    for t in range(len(source)):
        after = 2 * now - before + 0.25 * (np.roll(now, 1) - 2 * now + np.roll(now, -1))
        after[10] += source[t]
        before, now = now, after
        probe[t] = now[200]
    return now, probe


@arguments_of(wave_with_swapped_buffers, small=(210, 25), realistic=(1000, 4000), tolerance=1e-7)
def string_and_source(points, steps):
    return normal(points), normal(steps, seed=1)


def jacobi(f, h, tolerance, max_iterations):
    u = np.zeros_like(f)
    new = np.zeros_like(f)
    iterations, change = 0, np.inf
    while change > tolerance and iterations < max_iterations:
        new[1:-1, 1:-1] = 0.25 * (
            u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] + h**2 * f[1:-1, 1:-1]
        )
        change = np.max(np.abs(new - u))
        u, new = new, u
        iterations += 1
    return u, iterations


@arguments_of(jacobi, small=(10, 1e-4), realistic=(100, 3e-6))
def poisson_problem(n, tolerance):
    return uniform(n, n), 1 / (n - 1), tolerance, 20_000


def gauss_seidel(u, fixed, omega, tolerance, max_sweeps):
    """Over-relax a potential around electrodes. Return the number of sweeps, or -1."""
    rows, columns = u.shape
    for sweep in range(max_sweeps):
        largest = 0
        for i in range(1, rows - 1):
            for j in range(1, columns - 1):
                if fixed[i, j]:
                    continue
                mean = (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]) / 4
                step = omega * (mean - u[i, j])
                u[i, j] += step
                largest = max(largest, abs(step))
        if largest < tolerance:
            return sweep + 1
    return -1


@arguments_of(gauss_seidel, small=(9, 1.3), realistic=(48, 1.8))
def capacitor(n, omega):
    u = np.zeros((n, n))
    u[n // 3, n // 4 : -n // 4], u[2 * n // 3, n // 4 : -n // 4] = 1, -1
    return u, u != 0, omega, 1e-5, 500


def fdtd(permittivity, steps):
    """A pulse in two dimensions, on Yee's grid."""
    nx, ny = permittivity.shape
    ez = np.zeros((nx, ny))
    hx, hy = np.zeros((nx, ny - 1)), np.zeros((nx - 1, ny))
    courant = 1 / math.sqrt(2)
    energy = np.zeros(steps)
    for t in range(steps):
        hx -= courant * (ez[:, 1:] - ez[:, :-1])
        hy += courant * (ez[1:, :] - ez[:-1, :])
        curl = (hy[1:, 1:-1] - hy[:-1, 1:-1]) - (hx[1:-1, 1:] - hx[1:-1, :-1])
        ez[1:-1, 1:-1] += courant * curl / permittivity[1:-1, 1:-1]
        ez[nx // 2, ny // 4] += math.exp(-(((t - 30) / 10) ** 2)) * math.sin(0.4 * t)
        energy[t] = np.sum(permittivity * ez**2)
    return ez, energy


@arguments_of(fdtd, small=(11, 14, 35), realistic=(200, 240, 400))
def dielectric_slab(nx, ny, steps):
    permittivity = np.ones((nx, ny))
    permittivity[:, ny // 2 : 2 * ny // 3] = 4
    return permittivity, steps

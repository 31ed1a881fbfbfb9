"""Ordinary differential equations and iterated maps."""

import math

import numpy as np

from .catalogue import arguments_of
from .data import normal


def _gravity(position, mass):
    gap = position[None, :, :] - position[:, None, :]
    weight = (np.sum(gap**2, axis=-1) + 0.1) ** -1.5
    return np.einsum("ijk,ij,j->ik", gap, weight, mass)


def leapfrog_orbits(position, velocity, mass, dt, duration):
    for _ in range(math.ceil(duration / dt)):
        velocity += dt * _gravity(position, mass)
        position += dt * velocity
    return 0.5 * np.sum(mass[:, None] * velocity**2)


@arguments_of(leapfrog_orbits, small=(10, 0.01), realistic=(100, 0.3))
def cluster(bodies, duration):
    return normal(bodies, 3), normal(bodies, 3, seed=1), np.full(bodies, 0.01), 0.001, duration


def escape_time(width, height, rounds):
    c = np.linspace(-2, 1, width) + 1j * np.linspace(-1, 1, height)[:, None]
    z, alive_for = np.zeros_like(c), np.zeros(c.shape, dtype=np.int32)
    for _ in range(rounds):
        alive = np.abs(z) < 2
        z[alive] = z[alive] * z[alive] + c[alive]
        alive_for += alive
    return alive_for


@arguments_of(escape_time, small=(31, 20, 12), realistic=(601, 400, 25))
def picture(width, height, rounds):
    return width, height, rounds


def _driven_pendulum(t, state, damping, drive):
    angle, speed = state
    return np.array([speed, drive * math.cos(0.7 * t) - damping * speed - math.sin(angle)])


def runge_kutta(start, times, damping, drive):
    path = np.zeros((len(times), len(start)))
    path[0] = y = start
    for i, (t, following) in enumerate(zip(times[:-1], times[1:])):
        h = following - t
        k1 = _driven_pendulum(t, y, damping, drive)
        k2 = _driven_pendulum(t + h / 2, y + h / 2 * k1, damping, drive)
        k3 = _driven_pendulum(t + h / 2, y + h / 2 * k2, damping, drive)
        k4 = _driven_pendulum(t + h, y + h * k3, damping, drive)
        y = y + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        path[i + 1] = y
    return path


@arguments_of(runge_kutta, small=(25,), realistic=(8000,))
def gentle_swing(steps):
    return np.array([1.0, 0.0]), np.linspace(0, 0.02 * steps, steps + 1), 0.5, 0.4

"""Filters, spectra and checksums."""

import numpy as np

from .catalogue import arguments_of
from .data import integers, normal


def running_drawdown(prices):
    peak, worst = prices[0], 0.0
    for price in prices:
        if price > peak:
            peak = price
        elif 1 - price / peak > worst:
            worst = 1 - price / peak
    return worst


@arguments_of(running_drawdown, small=(60,), realistic=(500_000,))
def price_history(n):
    return (np.exp(np.cumsum(0.001 * normal(n))),)


def iir_filter(b, a, x):
    y = np.zeros_like(x)
    for n in range(len(x)):
        total = 0
        for k in range(min(len(b), n + 1)):
            total += b[k] * x[n - k]
        total -= sum(a[k] * y[n - k] for k in range(1, len(a)) if k <= n)
        y[n] = total / a[0]
    return y


@arguments_of(iir_filter, small=(40,), realistic=(30_000,))
def low_pass(n):
    return np.poly([-1.0] * 6) / 500, np.poly([0.6, 0.5, 0.4, 0.3, 0.2, -0.1]), normal(n)


def kalman_filter(measurements, f, h, q, r):
    """The filtered states and the log-likelihood. A missing measurement is NaN."""
    n = f.shape[0]
    x, p = np.zeros(n), np.eye(n)
    states = np.empty((len(measurements), n))
    likelihood = 0
    for t, z in enumerate(measurements):
        x = f @ x
        p = f @ p @ f.T + q
        if not np.isnan(z).any():
            residual = z - h @ x
            s = h @ p @ h.T + r
            gain = p @ h.T @ np.linalg.inv(s)
            x = x + gain @ residual
            p = (np.eye(n) - gain @ h) @ p
            surprise = residual @ np.linalg.solve(s, residual)
            likelihood -= 0.5 * (surprise + np.log(np.linalg.det(2 * np.pi * s)))
        states[t] = x
    return states, likelihood


@arguments_of(kalman_filter, small=(15,), realistic=(3000,))
def tracked_target(steps):
    positions = np.cumsum(0.1 * normal(steps, 2), axis=0) + normal(steps, 2, seed=1)
    positions[5::7] = np.nan
    return positions, np.eye(4) + 0.1 * np.eye(4, k=2), np.eye(2, 4), 0.01 * np.eye(4), np.eye(2)


def split_step(psi, potential, dx, dt, steps):
    """The nonlinear Schrodinger equation, with the kinetic term taken in Fourier space."""
    k = 2 * np.pi * np.fft.fftfreq(len(psi), dx)
    kinetic = np.exp(-0.5j * dt * k**2)
    for _ in range(steps):
        psi = psi * np.exp(-0.5j * dt * (potential + np.abs(psi) ** 2))
        psi = np.fft.ifft(kinetic * np.fft.fft(psi))
        psi = psi * np.exp(-0.5j * dt * (potential + np.abs(psi) ** 2))
    return psi, np.sum(np.abs(psi) ** 2) * dx


@arguments_of(split_step, small=(32, 8), realistic=(1024, 1500))
def packet_in_a_trap(n, steps):
    x = np.linspace(-16, 16, n, endpoint=False)
    return np.exp(-((x - 2) ** 2) / 2 + 1j * x), 0.5 * x**2, 32 / n, 0.0005, steps


def crc32(data):
    table = np.zeros(256, dtype=np.uint32)
    for byte in range(256):
        c = byte
        for _ in range(8):
            c = (c >> 1) ^ 0xEDB88320 if c & 1 else c >> 1
        table[byte] = c
    crc = 0xFFFFFFFF
    for byte in data:
        crc = int(table[(crc ^ int(byte)) & 0xFF]) ^ (crc >> 8)
    return crc ^ 0xFFFFFFFF


@arguments_of(crc32, small=(50,), realistic=(300_000,))
def message(n):
    return (integers(0, 256, n, dtype=np.uint8),)

"""Incompressible flow, a lattice gas and surface waves."""

import math

import numpy as np

from .catalogue import arguments_of


def _pressure_source(u, v, rho, dt, dx):
    dudx = (u[1:-1, 2:] - u[1:-1, :-2]) / (2 * dx)
    dudy = (u[2:, 1:-1] - u[:-2, 1:-1]) / (2 * dx)
    dvdx = (v[1:-1, 2:] - v[1:-1, :-2]) / (2 * dx)
    dvdy = (v[2:, 1:-1] - v[:-2, 1:-1]) / (2 * dx)
    return rho * ((dudx + dvdy) / dt - dudx**2 - 2 * dudy * dvdx - dvdy**2)


def _relax_pressure(p, source, dx, sweeps):
    for _ in range(sweeps):
        old = p.copy()
        around = old[1:-1, 2:] + old[1:-1, :-2] + old[2:, 1:-1] + old[:-2, 1:-1]
        p[1:-1, 1:-1] = (around - dx**2 * source) / 4
        p[:, -1] = p[:, -2]
        p[0, :] = p[1, :]
        p[:, 0] = p[:, 1]
        p[-1, :] = 0


def _transport(f, u, v, nu, dx):
    centre = f[1:-1, 1:-1]
    advection = u[1:-1, 1:-1] * (centre - f[1:-1, :-2]) + v[1:-1, 1:-1] * (centre - f[:-2, 1:-1])
    laplacian = f[1:-1, 2:] + f[1:-1, :-2] + f[2:, 1:-1] + f[:-2, 1:-1] - 4 * centre
    return nu * laplacian / dx**2 - advection / dx


def cavity_flow(u, v, p, rho, nu, dt, dx, steps, sweeps):
    for _ in range(steps):
        _relax_pressure(p, _pressure_source(u, v, rho, dt, dx), dx, sweeps)
        du = _transport(u, u, v, nu, dx) - (p[1:-1, 2:] - p[1:-1, :-2]) / (2 * rho * dx)
        dv = _transport(v, u, v, nu, dx) - (p[2:, 1:-1] - p[:-2, 1:-1]) / (2 * rho * dx)
        u[1:-1, 1:-1] += dt * du
        v[1:-1, 1:-1] += dt * dv
        u[0, :] = u[:, 0] = u[:, -1] = 0
        u[-1, :] = 1
    return u, v, p


@arguments_of(cavity_flow, small=(11, 6, 7), realistic=(61, 150, 50))
def fluid_at_rest(n, steps, sweeps):
    u, v, p = (np.zeros((n, n)) for _ in range(3))
    return u, v, p, 1.0, 0.1, 0.001, 2 / (n - 1), steps, sweeps


CX = np.array([0, 1, 0, -1, 0, 1, -1, -1, 1])
CY = np.array([0, 0, 1, 0, -1, 1, 1, -1, -1])
WEIGHTS = np.array([4 / 9] + [1 / 9] * 4 + [1 / 36] * 4)
OPPOSITE = np.array([0, 3, 4, 1, 2, 7, 8, 5, 6])


def _equilibrium(rho, ux, uy):
    feq = np.empty((9, *rho.shape))
    speed = 1.5 * (ux**2 + uy**2)
    for i, (cx, cy, w) in enumerate(zip(CX, CY, WEIGHTS)):
        cu = 3 * (cx * ux + cy * uy)
        feq[i] = w * rho * (1 + cu + 0.5 * cu**2 - speed)
    return feq


def lattice_boltzmann(f, obstacle, tau, steps):
    """D2Q9 flow past an obstacle, in a periodic box."""
    for _ in range(steps):
        rho = f.sum(axis=0)
        ux = (f * CX[:, None, None]).sum(axis=0) / rho
        uy = (f * CY[:, None, None]).sum(axis=0) / rho
        collided = f - (f - _equilibrium(rho, ux, uy)) / tau
        for i in range(9):
            collided[i, obstacle] = f[OPPOSITE[i], obstacle]
        for i in range(9):
            f[i] = np.roll(np.roll(collided[i], CX[i], axis=0), CY[i], axis=1)
    return ux, uy


@arguments_of(lattice_boltzmann, small=(16, 10, 6), realistic=(200, 80, 80))
def cylinder_in_a_stream(nx, ny, steps):
    x, y = np.indices((nx, ny))
    obstacle = np.hypot(x - nx / 4, y - ny / 2.1) < ny / 6
    f = _equilibrium(np.ones((nx, ny)), np.full((nx, ny), 0.05), np.zeros((nx, ny)))
    return f, obstacle, 0.7, steps


def _lax_friedrichs(q, flux_x, flux_y, ratio):
    mean = 0.25 * (q[2:, 1:-1] + q[:-2, 1:-1] + q[1:-1, 2:] + q[1:-1, :-2])
    outflow = flux_x[2:, 1:-1] - flux_x[:-2, 1:-1] + flux_y[1:-1, 2:] - flux_y[1:-1, :-2]
    q[1:-1, 1:-1] = mean - 0.5 * ratio * outflow


def _reflect(q, sign_x, sign_y):
    q[0, :], q[-1, :] = sign_x * q[1, :], sign_x * q[-2, :]
    q[:, 0], q[:, -1] = sign_y * q[:, 1], sign_y * q[:, -2]


def shallow_water(h, dx, duration, g=9.81):
    """Waves in a basin, with the time step set by the fastest of them."""
    hu, hv = np.zeros_like(h), np.zeros_like(h)
    t, steps = 0, 0
    while t < duration:
        u, v = hu / h, hv / h
        fastest = max(np.abs(u).max(), np.abs(v).max()) + math.sqrt(g * h.max())
        dt = min(0.4 * dx / fastest, duration - t)
        pressure = 0.5 * g * h**2
        xx, xy, yy = hu * u + pressure, hu * v, hv * v + pressure
        _lax_friedrichs(h, hu, hv, dt / dx)
        _lax_friedrichs(hu, xx, xy, dt / dx)
        _lax_friedrichs(hv, xy, yy, dt / dx)
        _reflect(h, 1, 1)
        _reflect(hu, -1, 1)
        _reflect(hv, 1, -1)
        t += dt
        steps += 1
    return h, steps


@arguments_of(shallow_water, small=(12, 0.1), realistic=(160, 0.2))
def drop_in_a_basin(n, duration):
    x, y = np.indices((n, n)) / n
    return 1 + 0.3 * np.exp(-60 * ((x - 0.3) ** 2 + (y - 0.4) ** 2)), 1 / n, duration

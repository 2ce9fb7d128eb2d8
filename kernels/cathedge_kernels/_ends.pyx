# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True
"""What the picture itself says of a chain's ends. A lasso's two ends differ only in which one the shaft leaves."""

from libc.math cimport fabsf, logf

import numpy as np

from cathedge_kernels import records

from cathedge_kernels._window cimport *


cdef inline float grey(const ce_window *w, ce_vec at) noexcept nogil:
    return ce_sample(w.picture, w.width, w.height, at.x, at.y)


cdef inline float ridge(const ce_window *w, ce_vec at, ce_vec direction) noexcept nogil:
    """How much darker a thin line is than its sides."""
    cdef ce_vec side = ce_xy(-4 * direction.y, 4 * direction.x)
    return 0.5 * (grey(w, ce_add(at, side)) + grey(w, ce_sub(at, side))) - grey(w, at)


cdef float run(const ce_window *w, ce_vec start, ce_vec direction, float near, int steps) noexcept nogil:
    cdef float total = 0
    cdef int k
    for k in range(steps):
        total += ridge(w, ce_add(start, ce_times(direction, near + 1.5 * k)), direction)
    return total / steps


cdef float stem(const ce_window *w, ce_vec end, ce_vec onward) noexcept nogil:
    """The clearest unbroken line that leaves from an end or from just past it, in any direction but back."""
    cdef ce_vec start, direction, notch = ce_xy(0.9808, 0.1951)
    cdef float best = 0, weakest
    cdef int past, turn, part
    for past in range(3):
        start, direction = ce_add(end, ce_times(onward, 4 * past)), ce_turn(onward, ce_xy(-0.8315, -0.5556))
        for turn in range(27):
            weakest = 1e3
            for part in range(3):
                weakest = ce_min(weakest, run(w, start, direction, 4 + 7.5 * part, 5))
                if weakest < best:
                    break
            best, direction = ce_max(best, weakest), ce_turn(direction, notch)
    return best


cdef inline float contrast(float a, float b) noexcept nogil:
    return (a - b) / (fabsf(a) + fabsf(b) + 0.1)


cdef void describe(const ce_window *w, const ce_vec *points, int count, bint looped, float *out) noexcept nogil:
    cdef float ring = 0, tube = 0, weakest = 1e3, here, gaps = 1e-3, at_tip, at_end
    cdef int i, k, last = count - 1
    for i in range(last):
        here = 0
        for k in range(3):
            here += ridge(
                w,
                ce_hermite(points[i], ce_tangent(points, count, i), points[i + 1], ce_tangent(points, count, i + 1), 0.35 + 0.15 * k),
                ce_unit(ce_sub(points[i + 1], points[i])),
            ) / 3
        tube, weakest = tube + here / last, ce_min(weakest, here)
        ring += ridge(w, points[i + 1], ce_tangent(points, count, i + 1)) / last
        gaps += ce_distance(points[i], points[i + 1]) / last
    cdef ce_vec ahead = ce_times(ce_tangent(points, count, 0), -1), behind = ce_tangent(points, count, last)
    if looped:  # the curve goes on turning as it did
        ahead = ce_unit(ce_sub(ce_times(ahead, 2.4), ce_times(ce_tangent(points, count, 1), -1.4)))
        behind = ce_unit(ce_sub(ce_times(behind, 2.4), ce_times(ce_tangent(points, count, last - 1), 1.4)))
    at_tip, at_end = run(w, points[0], ahead, 4.5, 4), run(w, points[last], behind, 4.5, 4)
    out[0], out[1] = contrast(ridge(w, points[0], ahead), ring), contrast(ridge(w, points[last], behind), ring)
    out[2], out[3], out[4] = contrast(weakest, tube), contrast(at_tip, tube), contrast(at_end, tube)
    if looped:
        at_tip, at_end = stem(w, points[0], ahead), stem(w, points[last], behind)
        out[5], out[6] = contrast(at_end, at_tip), contrast(at_end, tube)
        out[7] = logf(ce_min(ce_distance(points[0], points[last]) / gaps + 0.2, 4))


def ends(Window window, const float[:, :, :] points, const int[::1] counts, const unsigned char[::1] looped):
    if not (points.shape[0] == counts.shape[0] == looped.shape[0] and points.shape[2] == 2):
        raise ValueError("the points, counts and flags do not belong together")
    if counts.shape[0] and not 2 <= np.min(counts) <= np.max(counts) <= min(points.shape[1], CE_MAX_ELECTRODES):
        raise ValueError("a count is out of range")
    features = np.zeros((counts.shape[0], len(records.ENDS)), np.float32)
    cdef float[:, ::1] out = features
    cdef ce_vec chain[32]
    cdef int k, i
    with nogil:
        for k in range(counts.shape[0]):
            for i in range(counts[k]):
                chain[i] = ce_xy(points[k, i, 0], points[k, i, 1])
            describe(&window.window, chain, counts[k], looped[k], &out[k, 0])
    return features

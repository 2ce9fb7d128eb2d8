# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True
"""The per-pixel loops of capture."""

from libc.stdlib cimport abs
from libc.string cimport memcmp

import numpy as np

cdef enum:
    TILES = 16  # a side
    STRIPS = 4  # pairs of rows in a tile
    BLOCK = 4  # pixels along a strip


cdef inline unsigned char widened(unsigned char grey) noexcept nogil:
    cdef unsigned short above = min(max(grey, <unsigned char>16), <unsigned char>235) - 16
    return <unsigned short>(above * 298 + 128) >> 8


def luma(const unsigned char[::1] data, int width, int height, int stride, int step, int first, bint limited):
    if not (1 <= step <= 2 and 0 <= first < step and 0 < width * step <= stride and height > 0):
        raise ValueError("not a layout of grey bytes")
    if data.shape[0] < <Py_ssize_t>(height - 1) * stride + width * step:
        return None
    picture = np.empty((height, width), np.uint8)
    cdef unsigned char[:, ::1] rows = picture
    cdef const unsigned char *source
    cdef unsigned char *out
    cdef Py_ssize_t x, y
    with nogil:
        for y in range(height):
            source, out = &data[y * stride + first], &rows[y, 0]
            if step == 1:  # constant steps, so that the compiler uses vector instructions
                for x in range(width):
                    out[x] = source[x]
            else:
                for x in range(width):
                    out[x] = source[2 * x]
            if limited:
                for x in range(width):
                    out[x] = widened(out[x])
    return picture


def sample(const unsigned char[:, :] picture):
    cdef Py_ssize_t height = picture.shape[0], blocks = picture.shape[1] // (TILES * BLOCK) * TILES
    if picture.strides[1] != 1 or height < 2 or not blocks:
        raise ValueError("expected rows of at least 64 adjacent bytes")
    cdef Py_ssize_t skip = (picture.shape[1] - blocks * BLOCK) // 2, strip, block
    sampled = np.empty((2, TILES * STRIPS, blocks), np.int16)
    cdef short[:, :, ::1] out = sampled
    cdef const unsigned char *a
    cdef const unsigned char *b
    cdef short *sums
    cdef short *fine
    with nogil:
        for strip in range(TILES * STRIPS):
            a = &picture[(2 * strip + 1) * (height - 1) // (2 * TILES * STRIPS), skip]
            b, sums, fine = a + picture.strides[0], &out[0, strip, 0], &out[1, strip, 0]
            for block in range(blocks):
                sums[block] = (
                    a[4 * block] + a[4 * block + 1] + a[4 * block + 2] + a[4 * block + 3]
                    + b[4 * block] + b[4 * block + 1] + b[4 * block + 2] + b[4 * block + 3]
                )
                fine[block] = a[4 * block + 1]
    return sampled


def same(const short[:, :, ::1] now, const short[:, :, ::1] before):
    size = now.shape[0] * now.shape[1] * now.shape[2]
    return size == before.shape[0] * before.shape[1] * before.shape[2] and not memcmp(&now[0, 0, 0], &before[0, 0, 0], 2 * size)


def compare(const short[:, :, ::1] now, const short[:, :, ::1] before):
    if not (now.shape[0] == before.shape[0] == 2 and now.shape[1] == before.shape[1] == TILES * STRIPS):
        raise ValueError("expected two results of sample")
    if now.shape[2] != before.shape[2]:
        raise ValueError("the samples are of pictures of different widths")
    measures = np.empty((6, TILES, TILES), np.float32)
    cdef float[:, :, ::1] out = measures
    cdef Py_ssize_t row, column, strip, k, blocks = now.shape[2] // TILES
    cdef int change, fine, grain, peak, level, brightest, step
    cdef const short *a
    cdef const short *b
    cdef float count = STRIPS * blocks
    cdef float bends = STRIPS * max(blocks - 2, 1) * 1.732  # scaled to equal the change that fresh grain makes
    cdef Py_ssize_t plane = now.shape[1] * now.shape[2]
    with nogil:
        for row in range(TILES):
            for column in range(TILES):
                change = fine = grain = peak = level = brightest = 0
                for strip in range(row * STRIPS, (row + 1) * STRIPS):
                    a, b = &now[0, strip, column * blocks], &before[0, strip, column * blocks]
                    for k in range(blocks):
                        step = abs(a[k] - b[k])
                        change, peak, level = change + step, max(peak, step), level + a[k]
                        fine += abs(a[plane + k] - b[plane + k])
                        brightest = max(brightest, max(a[plane + k], b[plane + k]))
                    for k in range(1, blocks - 1):
                        grain += abs(2 * a[k] - a[k - 1] - a[k + 1])
                out[0, row, column], out[1, row, column] = change / count / 8, fine / count
                out[2, row, column], out[3, row, column] = grain / bends / 8, peak / 8.0
                out[4, row, column], out[5, row, column] = level / count / 8, brightest
    return measures


cdef float middle(float *values, int count) noexcept nogil:
    """The upper median, by selection."""
    cdef int low = 0, high = count - 1, store, k
    cdef float pivot, value
    while low < high:
        pivot, store = values[count // 2], low
        values[count // 2], values[high] = values[high], pivot
        for k in range(low, high):  # without a branch, as the comparison is a coin's toss
            value = values[k]
            values[k], values[store] = values[store], value
            store += <int>(value < pivot) | (<int>(value == pivot) & k)
        values[high], values[store] = values[store], pivot
        if store <= count // 2:
            low = store + 1
        if store >= count // 2:
            high = store - 1
    return values[count // 2]


def summarise(const float[:, :, ::1] measures, float moved_grey):
    if (measures.shape[0], measures.shape[1], measures.shape[2]) != (6, TILES, TILES):
        raise ValueError("expected a result of compare")
    cdef float values[3][TILES * TILES]
    cdef bint is_lit[TILES][TILES]
    cdef int row, column, k, lit = 0, changed = 0, moved = 0, in_row, in_last_row = 0, in_band = 0
    for row in range(TILES):
        for column in range(TILES):
            changed += measures[0, row, column] > moved_grey
            is_lit[row][column] = 24 < measures[4, row, column] < 235 and measures[2, row, column] > 0.02
            for k in range(3):
                values[k][lit] = measures[k, row, column]
            lit += is_lit[row][column]
    if not lit:
        return 0, changed, 0.0, 0.0, 0.0, 0, 0
    cdef float change = middle(values[0], lit)
    for row in range(TILES):
        in_row = 0
        for column in range(TILES):  # text and traces are bright on dark; catheters are not
            if is_lit[row][column] and measures[5, row, column] < measures[4, row, column] + 70:
                in_row += measures[3, row, column] > moved_grey + 5 * change
        moved, in_band, in_last_row = moved + in_row, max(in_band, in_row + in_last_row), in_row
    return lit, changed, change, middle(values[1], lit), middle(values[2], lit), moved, in_band


def sketch(const short[::1] blocks, const short[::1] before, short[::1] out):
    if before.shape[0] != out.shape[0] or not blocks.shape[0]:
        raise ValueError("the sketches differ in length")
    cdef unsigned k, size = out.shape[0], last = blocks.shape[0] - 1
    cdef int distance = 0
    for k in range(size):
        out[k] = blocks[k * last // size]
        distance += abs(out[k] - before[k])
    return distance


def nearest(const short[:, ::1] earlier, const short[::1] sketch, int limit):
    if earlier.shape[1] != sketch.shape[0] or sketch.shape[0] % 64:
        raise ValueError("the sketches differ in length")
    cdef Py_ssize_t row, start, k
    cdef int distance, found = -1
    with nogil:
        for row in range(earlier.shape[0]):
            distance, start = 0, 0
            while start < sketch.shape[0] and distance < limit:
                for k in range(start, start + 64):
                    distance += abs(earlier[row, k] - sketch[k])
                start += 64
            if distance < limit:
                found, limit = row, distance
    return found

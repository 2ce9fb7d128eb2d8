# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True
"""The driver of convolution.h."""

from cpython.pycapsule cimport PyCapsule_New
from libc.string cimport memcpy, memset

import numpy as np

cdef extern from "crew.h" nogil:
    enum: CE_BEFORE, CE_AFTER, CE_GROUP, CE_BLOCK, CE_DEEPEST, CE_MOST_LAYERS
    enum: CE_DIRECT, CE_WINOGRAD, CE_DOUBLED, CE_PLANES, CE_SIGMOID_PLANES
    ctypedef struct ce_layer:
        int form, side, stride, inputs, outputs, rectified, rows, columns, first_task, share, by_block
        const float *weights
        const float *bias
        const float *source "in"
        const float *added
        float *out
        long in_pitch, out_pitch
    ctypedef struct ce_crew:
        ce_layer layers[1]
        int count
    int ce_shares(const ce_layer *)
    void ce_hire(ce_crew *, int)
    void ce_rouse(ce_crew *)
    void ce_run(ce_crew *)
    void ce_dismiss(ce_crew *)

cdef enum:
    FEWEST_TASKS = 6
    TASK_PRODUCTS = 250_000  # about five microseconds

cdef struct Tensor:
    int shrink, channels
    float *origin
    long pitch

_G = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24


cdef float *address(array):
    cdef float[::1] flat = array.reshape(-1)
    return &flat[0]


def aligned(size):
    """On a cache line, so that no vector lies across two."""
    array = np.empty(size + 16, np.float32)
    return array[-array.ctypes.data % 64 // 4 :][:size]


def packed(weights, bint winograd):
    """(outputs, inputs, side, side) to blocks of (place, inputs, CE_BLOCK)."""
    weights = np.pad(_G @ weights @ _G.T if winograd else weights, [(0, (CE_BLOCK - len(weights) % CE_BLOCK) % CE_BLOCK), *[(0, 0)] * 3])
    array = aligned(weights.size)
    array[:] = weights.reshape(-1, CE_BLOCK, *weights.shape[1:]).transpose(0, 3, 4, 2, 1).ravel()
    return array


cdef class Network:
    cdef ce_crew crew
    cdef Tensor tensors[CE_MOST_LAYERS + 1]
    cdef int wiring[CE_MOST_LAYERS][3]
    cdef int tensor_count, coarsest, rows, columns
    cdef bint running
    cdef object kept, arena

    def __cinit__(self, layers, int threads):
        if not 0 < len(layers) <= CE_MOST_LAYERS:
            raise ValueError(f"a network has 1 to {CE_MOST_LAYERS} layers")
        self.kept, self.arena, self.crew.count, self.tensor_count = [], aligned(0), len(layers), 1
        self.tensors[0].shrink, self.tensors[0].channels, self.coarsest = 1, 1, 16
        last_use = {name: index for index, layer in enumerate(layers) for name in (layer.source, layer.added)}
        held = {layers[0].source: 0}
        for index, layer in enumerate(layers):
            self.add(index, layer, held)
            held = {name: tensor for name, tensor in held.items() if last_use.get(name, -1) > index}
        ce_hire(&self.crew, threads - 1)

    def __dealloc__(self):
        ce_dismiss(&self.crew)

    cdef add(self, int index, layer, dict held):
        cdef ce_layer *l = self.crew.layers + index
        if layer.source not in held or (layer.added and layer.added not in held):
            raise ValueError(f"the layer {layer.name} reads what no layer has made")
        cdef int source = held[layer.source], added = held.get(layer.added, -1), out = -1
        l.outputs, l.inputs, l.side, other_side = layer.weights.shape
        l.stride, l.rectified = layer.stride, layer.rectified
        cdef int shrink = self.tensors[source].shrink * l.stride // (1 + layer.doubled)
        fits = (
            (l.side, other_side, l.stride) in ((1, 1, 1), (3, 3, 1), (3, 3, 2), (6, 6, 2))
            and l.inputs == self.tensors[source].channels and layer.bias.shape == (l.outputs,) and 0 < shrink <= 64
            and (0 < l.outputs <= 8 and (l.side, shrink <= 4) == (1, True) if layer.result else 0 < l.outputs <= CE_DEEPEST and not l.outputs % CE_BLOCK)
            and (added < 0 or (self.tensors[added].shrink, self.tensors[added].channels) == (shrink, l.outputs))
            and not (layer.result and (layer.added or layer.rectified or layer.doubled)) and layer.result >= layer.sigmoid
        )
        if not fits:
            raise ValueError(f"the layer {layer.name} is of a kind that the kernels lack")
        self.coarsest = max(self.coarsest, self.tensors[source].shrink * l.stride)
        if layer.result:
            l.form = CE_SIGMOID_PLANES if layer.sigmoid else CE_PLANES
        else:
            l.form = CE_DOUBLED if layer.doubled else CE_WINOGRAD if (l.side, l.stride, l.inputs % 8) == (3, 1, 0) else CE_DIRECT
            for out in range(1, self.tensor_count + 1):  # one of this shape that nothing will read again, or a new one
                if out not in held.values() and (self.tensors[out].shrink, self.tensors[out].channels) == (shrink, l.outputs):
                    break
            self.tensors[out].shrink, self.tensors[out].channels = shrink, l.outputs
            self.tensor_count, held[layer.name] = max(self.tensor_count, out + 1), out
        self.wiring[index][:] = [source, added, out]
        self.kept += [packed(layer.weights, l.form == CE_WINOGRAD), packed(layer.bias[:, None, None, None], False)]
        l.weights, l.bias = address(self.kept[2 * index]), address(self.kept[2 * index + 1])
        products = (36 if l.form == CE_WINOGRAD else l.side**2) * l.inputs * max(l.outputs, CE_BLOCK) + 1000
        group = 8 if layer.result else CE_GROUP
        l.share = group * max(TASK_PRODUCTS // (group * products), 1)

    cdef lay_out(self, int rows, int columns):
        """Only the margins are cleared; the layers write all the rest."""
        cdef Tensor *t
        cdef long row, size = 0, starts[CE_MOST_LAYERS + 1]
        cdef int index, height
        for index in range(self.tensor_count):
            t, starts[index] = self.tensors + index, size
            t.pitch = (columns // t.shrink + CE_BEFORE + CE_AFTER) * t.channels
            size += ((rows // t.shrink + CE_BEFORE + CE_AFTER + 1) * t.pitch + 15) // 16 * 16
        if size > len(self.arena):
            self.arena = aligned(size)
        cdef float *base = address(self.arena)
        for index in range(self.tensor_count):
            t = self.tensors + index
            height, t.origin = rows // t.shrink, base + starts[index] + CE_BEFORE * (t.pitch + t.channels)
            memset(base + starts[index], 0, CE_BEFORE * (t.pitch + t.channels) * sizeof(float))
            memset(t.origin + height * t.pitch, 0, CE_AFTER * t.pitch * sizeof(float))
            for row in range(height):
                memset(t.origin + (row + 1) * t.pitch - (CE_BEFORE + CE_AFTER) * t.channels, 0, (CE_BEFORE + CE_AFTER) * t.channels * sizeof(float))

        cdef ce_layer *l
        cdef int tasks = 0
        for index in range(self.crew.count):
            l, t = self.crew.layers + index, self.tensors + self.wiring[index][0]
            l.source, l.in_pitch = t.origin, t.pitch
            l.rows, l.columns = rows // t.shrink // l.stride, columns // t.shrink // l.stride
            l.added = self.tensors[self.wiring[index][1]].origin if self.wiring[index][1] >= 0 else NULL
            if self.wiring[index][2] >= 0:
                l.out, l.out_pitch = self.tensors[self.wiring[index][2]].origin, self.tensors[self.wiring[index][2]].pitch
            l.first_task, l.by_block = tasks, l.form == CE_WINOGRAD and ce_shares(l) < FEWEST_TASKS
            tasks += ce_shares(l) * (l.outputs // CE_BLOCK if l.by_block else 1)
        self.crew.layers[self.crew.count].first_task, self.rows, self.columns = tasks, rows, columns

    def crew_capsule(self):
        return PyCapsule_New(&self.crew, "ce_crew", NULL)

    def rouse(self):
        ce_rouse(&self.crew)

    def run(self, const float[:, ::1] picture):
        cdef int rows = picture.shape[0], columns = picture.shape[1], index
        cdef ce_layer *l
        if self.running or not rows or not columns or rows % self.coarsest or columns % self.coarsest:
            raise ValueError(f"a network runs on one picture at a time, with sides that are multiples of {self.coarsest}")
        self.running = True
        try:
            if (rows, columns) != (self.rows, self.columns):
                self.lay_out(rows, columns)
            results = []
            for index in range(self.crew.count):
                l = self.crew.layers + index
                if l.form >= CE_PLANES:
                    results.append(planes := np.empty((l.outputs, l.rows, l.columns), np.float32))
                    l.out = address(planes)
            with nogil:
                for index in range(rows):
                    memcpy(self.tensors[0].origin + index * self.tensors[0].pitch, &picture[index, 0], columns * sizeof(float))
                ce_run(&self.crew)
        finally:
            self.running = False
        return results

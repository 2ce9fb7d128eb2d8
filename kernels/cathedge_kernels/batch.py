"""Queueing the CUDA kernels: all catheters of a picture go in one batch, and only points and scores come back."""

import numpy as np

from cathedge_kernels import records
from cathedge_kernels._window import check_queries
from cathedge_kernels.device import Buffer, Device
from cathedge_kernels.records import Records

MOST_QUERIES = 16
_THREADS = 128  # CE_MATCH_THREADS
_SEED_BLOCKS = 8


class Kernels:
    """`window` describes the picture that the kernels read; whoever fills that picture fills it too."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self.window = Buffer(device, (1,), records.WINDOW)
        self.queries = Buffer(device, (MOST_QUERIES,), records.QUERY)
        self._matches = Buffer(device, (MOST_QUERIES, records.MAX_MATCHES), records.MATCH)
        self._seeds = device.allocate(MOST_QUERIES * records.MAX_SEEDS * records.SEED.itemsize)
        self.window.host["peaks"] = device.allocate(records.PEAKS.itemsize)

    def find_candidates(self, cells: Buffer, heights: Buffer) -> None:
        arguments = self.window.address, cells.address, heights.address
        self._device.launch("find_candidates", (1, 1), records.MAX_CANDIDATES, *arguments)

    def set_queries(self, queries: Records) -> None:
        check_queries(queries)
        self.queries.host[: len(queries)] = queries
        self.queries.upload(len(queries))

    def match(self, queries: Records) -> Records:
        """As `Window.match`. Waits for the device."""
        if len(queries) > MOST_QUERIES:
            return np.concatenate([self.match(queries[:MOST_QUERIES]), self.match(queries[MOST_QUERIES:])])
        self.set_queries(queries)
        shared = self.window.address, self.queries.address, self._seeds
        self._device.launch("grow_seeds", (_SEED_BLOCKS, len(queries)), _THREADS, *shared)
        self._device.launch("match_queries", (len(queries), 1), _THREADS, *shared, self._matches.address)
        self._matches.download(len(queries))
        self._device.wait()
        return self._matches.host[: len(queries)].copy()

    def score(self, hypotheses: Buffer, scores: Buffer, count: int) -> None:
        """Scores the first `count` hypotheses against the first query."""
        arguments = self.window.address, self.queries.address, hypotheses.address, scores.address, count
        self._device.launch("score_hypotheses", (-(-count // 64), 1), 64, *arguments)

"""`cathedge metrics`: the service's messages as Prometheus metrics."""

from collections import Counter
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Histogram, Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from cathedge.client import Subscriber
from cathedge.client.connection import KeyFile
from cathedge.protocol.kinds import ICE_LANE, PoseState, SourceState, TrackState
from cathedge.protocol.messages import Message, OfPicture

_BUCKETS_S = (0.001, 0.002, 0.003, 0.005, 0.0075, 0.01, 0.015, 0.02, 0.03, 0.05, 0.1, 0.25, 1.0)


class BoxMetrics:
    """A silent box has no figures but `cathedge_up`. No label holds a name that a user gave."""

    def __init__(self, endpoint: str, key: KeyFile) -> None:
        self.registry, self._captured_us = CollectorRegistry(), dict[str, int]()
        about = "From a picture's capture to its message."
        self._latency = Histogram(
            "cathedge_latency_seconds", about, ["lane"], buckets=_BUCKETS_S, registry=self.registry
        )
        self._box = Subscriber(endpoint, key=key, listener=self._heard)
        self.registry.register(self)

    def _heard(self, topic: str, message: Message, _: int) -> None:
        if isinstance(message, OfPicture) and message.captured_us:
            if self._captured_us.get(topic, message.captured_us) != message.captured_us:  # the first may be a repeat
                self._latency.labels(message.lane).observe((message.published_us - message.captured_us) / 1e6)
            self._captured_us[topic] = message.captured_us

    def collect(self) -> Iterator[Metric]:
        status = self._box.status()
        yield GaugeMetricFamily("cathedge_up", "Whether the service is heard.", status is not None)
        yield CounterMetricFamily("cathedge_restarts", "Of the service, as seen from here.", self._box.restarts)
        if status is None:
            return
        frames = CounterMetricFamily("cathedge_frames", "Read from the input.", labels=["lane"])
        pictures = CounterMetricFamily("cathedge_pictures", "Answered.", labels=["lane"])
        drops = CounterMetricFamily("cathedge_drops", "Frames that got no answer.", labels=["lane", "cause"])
        sources = GaugeMetricFamily("cathedge_source", "1 for what the input shows.", labels=["lane", "source"])
        catheters = GaugeMetricFamily("cathedge_catheters", "How many are in each state.", labels=["lane", "state"])
        valid = GaugeMetricFamily("cathedge_valid", "How many catheters or poses are valid.", labels=["lane"])
        poses = GaugeMetricFamily("cathedge_pose", "1 for the ICE pose's state.", labels=["state"])
        for name, lane in status.lanes.items():
            frames.add_metric([name], lane.frames)
            pictures.add_metric([name], lane.pictures)
            for cause, count in (("repeat", lane.repeats), ("driver", lane.skipped), ("overtaken", lane.dropped)):
                drops.add_metric([name, cause], count)
            for source in SourceState:
                sources.add_metric([name, source.value], source is lane.source)
            if tracks := self._box.tracks(name) if name != ICE_LANE else None:
                states = Counter(one.state for one in tracks.catheters)
                valid.add_metric([name], sum(one.valid for one in tracks.catheters))
                for state in TrackState:
                    catheters.add_metric([name, state.value], states[state])
        if pose := self._box.pose():
            valid.add_metric([pose.lane], pose.valid)
            for kind in PoseState:
                poses.add_metric([kind.value], kind is pose.state)
        yield from (frames, pictures, drops, sources, catheters, valid, poses)
        if status.temperature_c is not None:
            yield GaugeMetricFamily("cathedge_temperature_celsius", "The hottest sensor.", status.temperature_c)
        if status.cpu_mhz is not None:
            yield GaugeMetricFamily("cathedge_cpu_hertz", "The fastest core.", status.cpu_mhz * 1e6)

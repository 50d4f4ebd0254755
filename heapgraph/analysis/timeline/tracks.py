"""Follows each holder from sample to sample, also when its path changes."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from heapgraph.analysis.timeline.samples import Sample, device_in
from heapgraph.results.timeline import Point


@dataclass(eq=False)
class Track:
    """One holder. Its key and its name are the latest that it had."""

    device: str
    key: str = ""
    name: str = ""
    sizes: dict[int, int] = field(default_factory=dict)  # by the number of the sample


def tracks_in(samples: Sequence[Sample]) -> list[Track]:
    """A new path continues a holder of the sample before, if that is gone and shares an anchor."""
    tracks: list[Track] = []
    by_key: dict[str, Track] = {}
    by_anchor: dict[tuple[str, str], Track] = {}
    for number, sample in enumerate(samples):
        anchors = {
            key: [(device_in(key), a) for a in sample.anchors.get(key, [])] for key in sample.sizes
        }
        for key in sorted(sample.sizes, key=lambda key: key not in by_key):
            if key not in by_key:
                before = filter(None, map(by_anchor.get, anchors[key]))
                track = next((each for each in before if number not in each.sizes), None)
                if track is None:
                    tracks.append(track := Track(device_in(key)))
                by_key[key] = track
            track = by_key[key]
            if number not in track.sizes:  # the larger part comes first, and names it
                track.key, track.name = key, sample.names.get(key, "?")
            track.sizes[number] = track.sizes.get(number, 0) + sample.sizes[key]
        by_anchor = {anchor: by_key[key] for key in reversed(anchors) for anchor in anchors[key]}
    return tracks


def points_of(track: Track, samples: Sequence[Sample]) -> list[Point]:
    """Without the samples that may have had it among the holders that did not fit."""
    return [
        Point(sample.created, track.sizes.get(number, 0))
        for number, sample in enumerate(samples)
        if number in track.sizes or sample.lists_all(track.device)
    ]

"""What can be worked out only once every source has been read."""

from tenure.inspection.evidence import Evidence, Source
from tenure.inspection.sources.logs.reader import LogReader
from tenure.inspection.sources.logs.years import settle_years
from tenure.inspection.sources.logs.zones import settle_ages, settle_zones


def settle(evidence: Evidence) -> None:
    """It is safe to call this again after reading more."""
    _read_last_words(evidence)
    settle_years(evidence)
    settle_zones(evidence)
    settle_ages(evidence)


def _read_last_words(evidence: Evidence) -> None:
    """A container's termination message is often the end of its log."""
    for pod in evidence.pods:
        for ending in pod.exits:
            if ending.message:
                told = pod.source
                source = Source(told.name, told.capture, told.read_at, bundled=True)
                source.ended_at = ending.finished
                reader = LogReader(evidence, source, pod.name)
                reader.feed(ending.message + "\n")
                reader.close()
                ending.message = ""

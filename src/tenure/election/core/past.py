"""What the API server remembers of a lock that a newcomer found missing or blank.

The lock itself does not tell a first start from a deletion under a leader that is cut off. So the
newcomer reserves it, and reads the changes that came before that reservation.
"""

from collections.abc import Sequence

from tenure.election.core.record import Record, Snapshot, State

# A watch event's type, and the object's state. A deletion carries the last state.
Change = tuple[str, Snapshot]


def unfinished(changes: Sequence[Change]) -> list[Snapshot]:
    """The states, among these changes, whose holder may still be at work."""
    ours: list[Snapshot] = []
    foreign: list[Snapshot] = []
    for index, (kind, state) in enumerate(changes):
        mark = state.mark
        if state.record.holder and not state.holder_mark:
            foreign = [state]
        elif not mark and state.record != Record():
            # Another elector's release, which says nothing of a term of Tenure's.
            foreign = []
        if not mark:
            if (index, kind, state.record.holder) == (0, "MODIFIED", ""):
                # The server has forgotten what this change overwrote.
                ours.append(state)
        elif state.copied_by or state.moved or not (mark.first or mark.state == State.RELEASED):
            ours.append(state)
        elif not mark.first:
            ours, foreign = [], foreign if state.record.holder else []
    return ours + foreign

"""Ends a sandbox whose owner died: `python -m tenure.sandbox.reaper DIRECTORY ID`.

The owner holds the other end of standard input, which closes however the owner ends. An owner
that needs no reaper any more kills it.
"""

import sys
from pathlib import Path

from tenure.sandbox import state

if __name__ == "__main__":
    sys.stdin.read()
    state.remove(Path(sys.argv[1]), only_id=sys.argv[2])

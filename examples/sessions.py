"""Count each user's sessions. The secondary sort brings their visits in time order, however many they are.

mapfold run examples/sessions.py examples/data/visits.jsonl --gap 1800
"""

from itertools import pairwise

import mapfold as mf


def job(*logs, gap: int = 1800):
    def sessions(user, times):
        yield user, 1 + sum(later - earlier > gap for earlier, later in pairwise(times))

    visits = mf.read_jsonl(logs).map(lambda visit: (visit["user"], visit["time"]))
    return visits.reduce_groups(sessions, sort_values=True)

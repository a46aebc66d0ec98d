"""Versions of the stored formats and, separately, of the algorithms that fill them.

A format's version changes when its arrays or keys do, and readers check only that. An algorithm's
version changes when a result in tests/study/test_pinned.py moves. Each record states the version
that made it, and stays valid unless that is below `oldest_valid`, which is raised only when earlier
results are wrong. A change to rounding, or to the order of random samples, changes neither.
"""

from typing import NamedTuple

RECORD_FORMAT = 1
AUDIT_FORMAT = 2  # an audit's records, with the order of its rules. Format 1 had no `inputs`.


class Algorithm(NamedTuple):
    version: int
    oldest_valid: int


TRAINING = Algorithm(1, oldest_valid=1)
ATTACK = Algorithm(1, oldest_valid=1)  # PGD with any objective, and the checklist
SEARCH = Algorithm(3, oldest_valid=2)  # robust_cost and robust_accuracy
AUDIT_VERSION = 4  # raise it with SEARCH. Rerunning an audit then archives the earlier one.

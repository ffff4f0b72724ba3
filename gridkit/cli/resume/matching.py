"""Pairing a job's workunits with the results of the run before."""

from __future__ import annotations

from collections import Counter

from gridkit.cli.resume.record import KEY, REST, RESULT

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from gridkit.cli.resume.record import Entry


def pair(new: Sequence[Entry], old: Sequence[Entry]) -> dict[int, int]:
    """The old place of each new workunit that has one. No old one serves twice.

    Rows with one command may be replicates, told apart by columns that the command does not use.
    So those columns may differ only where there is one such row, before and now.
    """
    pairs = {
        at: at
        for at, (ours, theirs) in enumerate(zip(new, old))
        if ours[KEY] == theirs[KEY] and ours[REST] == theirs[REST] and theirs[RESULT]
    }
    if len(pairs) == len(new):
        return pairs
    free: dict[tuple[str, str], list[int]] = {}
    left = (at for at in range(len(old)) if at not in pairs)
    for at in sorted(left, key=lambda at: (bool(old[at][RESULT]), -at)):
        free.setdefault((old[at][KEY], old[at][REST]), []).append(at)
    for at, entry in enumerate(new):
        if at not in pairs and (same := free.get((entry[KEY], entry[REST]))):
            pairs[at] = same.pop()
    old_counts, new_counts = (Counter(entry[KEY] for entry in each) for each in (old, new))
    single = {key: at[0] for (key, _), at in free.items() if at and old_counts[key] == 1}
    for at, entry in enumerate(new):
        if at not in pairs and new_counts[entry[KEY]] == 1 and entry[KEY] in single:
            pairs[at] = single[entry[KEY]]
    return pairs

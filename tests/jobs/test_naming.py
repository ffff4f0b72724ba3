"""Which job `last`, a name or the start of an id means."""

import random

import pytest

from gridkit.base.errors import BadInput
from gridkit.jobs.naming import Candidate, UnknownJob, id_for

A, B, C = "20270104-abcdefghjkmnp", "20270104-abzdefghjkmnp", "sweep123-0123456789abc"


def jobs(*rows):
    return [
        Candidate(id=id, name=name, owner="x", state="done", submitted=at, is_own=not other)
        for at, (id, name, *other) in enumerate(rows)
    ]


@pytest.mark.parametrize(
    ("word", "visible", "to_read", "to_destroy"),
    [
        ("last", jobs((A, "a"), (B, "b"), (C, "c", "theirs")), B, B),
        ("last", jobs((A, "last"), (B, "b")), B, None),
        ("last", jobs((f"{A}@one", "a"), (f"{B}@two", "b")), f"{B}@two", None),
        ("sweep", jobs((A, "sweep"), (C, "c")), A, None),
        ("2027", jobs((A, "a"), (C, "c")), A, None),
        (A[:12], jobs((A, "a"), (B, "b")), A, A),
        (A[:11], jobs((A, "a"), (B, "b")), None, None),
        ("a", jobs((A, "a"), (B, "a")), None, None),
        ("a", jobs((A, "a", "theirs")), A, None),
        ("a.2", jobs((A, "a"), (B, "a.2")), B, B),
        ("a.3", jobs((f"{A}@one", "a")), f"{A}.3@one", f"{A}.3@one"),
    ],
)
def test_a_word_means_one_job_or_lists_them(word, visible, to_read, to_destroy):
    for destroys, expected in ((False, to_read), (True, to_destroy)):
        if expected:
            assert id_for(word, visible, destroys=destroys) == expected
        else:
            with pytest.raises(BadInput, match=f"(?s)give the id.*{A}"):
                id_for(word, visible, destroys=destroys)


@pytest.mark.parametrize("word", ["", ".", ".1", "x", "a" + ".1" * 5000])
def test_a_word_that_fits_nothing(word):
    with pytest.raises(UnknownJob):
        id_for(word, jobs((A, "a"), (B, "")), destroys=False)


def test_a_command_that_destroys_takes_no_other_job_than_one_that_reads():
    chance, taken = random.Random(1), 0
    words = ["last", "a", "b", "sweep", A[:10], A[:12], C[:11]]
    for _ in range(500):
        ids = chance.sample([A, B, C], chance.randint(1, 3))
        visible = jobs(*((each, chance.choice(words)) for each in ids))
        word = chance.choice(words)
        try:
            job_id = id_for(word, visible, destroys=True)
        except BadInput:
            continue
        taken += 1
        assert job_id == id_for(word, visible, destroys=False)
        assert all(job.id == job_id for job in visible if job.name == word)
    assert taken > 100

"""The peak that looks at a running workunit give."""

import pytest

from gridkit.node.runner import memory_watch


@pytest.mark.parametrize(("seen", "peak"), [(12 << 10, 0), (100 << 10, 100 << 10)])
def test_a_look_at_a_program_that_is_still_being_loaded_is_no_peak(seen, peak, monkeypatch):
    monkeypatch.setattr(memory_watch, "memory_of_descendants", lambda _: seen)
    watch = memory_watch.MemoryWatch()
    watch.is_over()
    assert watch.take_peak() == peak

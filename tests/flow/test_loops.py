import time

from gridkit.flow.loops import Brake


def test_only_passes_that_keep_costing_much_and_finding_nothing_are_slowed(monkeypatch):
    used, pauses = [0.0], []
    monkeypatch.setattr(time, "thread_time", lambda: used[0])
    monkeypatch.setattr(time, "sleep", pauses.append)
    brake = Brake()

    def pause_after(cost, progress=False):
        pauses.clear()
        used[0] += cost
        brake.after_pass(progress=progress)
        return round(sum(pauses), 3)

    assert [pause_after(each) for each in (0.001, 0.001, 0.5, 0.001)] == [0, 0, 0, 0]
    assert [pause_after(each) for each in (0.005, 0.005, 1, 1)] == [0, 0.1, 0.1, 0.25]
    assert pause_after(1, progress=True) == 0

"""Running a cluster's agent only at a test's word."""

import concurrent.futures
from pathlib import Path

from gridkit.backends.batch.agent.main import ClusterAgent
from gridkit.backends.batch.agent_link import AgentLink


def run_agent(link):
    """A new agent does all that it can do now, and is then as good as killed."""
    agent = ClusterAgent(link._paths, link.folder, link._system, link._options)
    for _ in range(4):
        agent.scan()
        agent.tracker._next_call = 0
        agent.tracker.round()
        for mirror in agent.mirrors.values():
            mirror.round()
            concurrent.futures.wait(mirror.tasks.values())


def stop_agents(monkeypatch):
    def ask(link, request, text, _):
        Path(request).write_text(text)
        run_agent(link)
        link._read_state()

    monkeypatch.setattr(AgentLink, "start", lambda self: None)
    monkeypatch.setattr(AgentLink, "ask_and_wait", ask)
    monkeypatch.setattr("gridkit.backends.batch.agent_link._end_of_first_look", lambda: 0)

"""Nodes of a DAG whose parents' outputs went to a storage element."""

import os

import pytest
from sites import drain, status, stdout_of, submit, write

pytestmark = pytest.mark.slow

SHOW = "find . -type f ! -name .BrokerInfo | sort | xargs grep -H ."


@pytest.fixture(autouse=True)
def trusted(authority, monkeypatch):
    monkeypatch.setenv("X509_CERT_DIR", str(authority.trusted))


def node(name, script, more):
    return f'{name} = [Command = {{"sh", "-c", "{script}"}}; {more}];'


def run(*nodes):
    job = submit(write("dag.jdl", f'Type = "dag"; Nodes = [{" ".join(nodes)}]'))
    drain(status=None)
    assert status(job)["failures"] == []
    return job


def test_a_gathering_node_gets_the_uploaded_files_beside_the_others(home, web, gk):
    made = "mkdir -p d/e; for f in a.x b.x d/e/f; do echo _PARAM_ > $f; done"
    to = f'{{"{web.url("_PARAM_/")}", "", "{web.url("_PARAM_/")}"}}'
    sweep = f'Parameters = 2; OutputSandbox = {{"a.x", "b.x", "d"}}; OutputSandboxDestURI = {to}'
    job = run(
        node("s", made, sweep),
        node("some", SHOW, 'InputSandbox = "node:s/*.x"'),
        node("all", SHOW, 'InputSandbox = "node:s/*"; OutputSandbox = "*"'),
    )
    lists = (("a.x", "b.x"), ("a.x", "b.x", "d/e/f"))
    seen = [f"./s/{at}/{name}:{at}" for names in lists for at in "01" for name in names]
    assert sorted(stdout_of(job).split()) == sorted(seen)
    gk("gk-output", "--dir", "got", job)
    assert sorted(os.listdir("got/some") + os.listdir("got/all")) == 2 * ["stderr"] + 2 * ["stdout"]


def test_for_each_and_a_named_folder_get_the_uploaded_files(home, web):
    made = "mkdir d; echo 1 > d/a; echo 2 > d/b; echo 3 > c"
    job = run(
        node("p", made, f'OutputSandboxBaseDestURI = "{web.url("p")}"'),
        node("inner", f"echo inner $({SHOW})", 'ForEach = "node:p/d/*"'),
        node("top", f"echo top $({SHOW})", 'ForEach = "node:p/*"'),
        node("folder", f"echo folder $({SHOW})", 'InputSandbox = "node:p/d"'),
    )
    assert sorted(stdout_of(job).splitlines()) == [
        "folder ./d/a:1 ./d/b:2",
        "inner ./a:1",
        "inner ./b:2",
        "top ./c:3",
        "top ./d/a:1 ./d/b:2",
    ]


def test_an_uploaded_program_can_still_be_run_by_later_nodes(home, web):
    made = "mkdir d; touch d/tool d/data; chmod +x d/tool"
    show = "find . -type f -perm -100"
    job = run(
        node("p", made, f'OutputSandboxBaseDestURI = "{web.url("p")}"'),
        node("s", made, f'Parameters = 1; OutputSandboxBaseDestURI = "{web.url("_PARAM_")}"'),
        node("named", show, 'InputSandbox = "node:p/d"'),
        node("each", show, 'ForEach = "node:p/d/*"'),
        node("gathered", show, 'InputSandbox = "node:s/d"'),
    )
    assert sorted(stdout_of(job).split()) == ["./d/tool", "./s/0/d/tool", "./tool"]

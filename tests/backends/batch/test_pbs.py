"""The schedulers for OpenPBS and Torque, on small answers of their commands."""

import random
import subprocess

import pytest
from servers.pbs_standins import described

from gridkit.backends.batch import scheduler
from gridkit.backends.batch.scheduler import JobRefused, JobRequest
from gridkit.backends.batch.systems._pbs_queues import records
from gridkit.backends.batch.systems.pbs import Pbs
from gridkit.backends.batch.systems.torque import Torque
from gridkit.base.unix.programs import ProgramFailed
from gridkit.bundle.records import OUT_OF_MEMORY, OUT_OF_TIME

NAME = "gk-0123abcd-1800000000000"
ON = {"queue_type": "Execution", "enabled": True, "started": True}
both = pytest.mark.parametrize("kind", [Pbs, Torque])


class Site:
    """`jobs` has each id's attributes, and `refusals` what the first qsubs say."""

    def __init__(self, kind, *, jobs=(), queues=(), nodes=(), server=(), refusals=()):
        self.jobs, self.refusals, self.calls = dict(jobs), [*refusals], []
        self.version = "pbs_version = 2022.1" if kind is Pbs else "Version: 6.1.3"
        self.texts = {
            "-B": described("Server: head", dict(server)),
            "-Q": "".join(described(f"Queue: {key}", said) for key, said in dict(queues).items()),
            "-a": "".join(described(name, said) for name, said in dict(nodes).items()),
        }
        self.system = kind(self.run, lambda: "ann")

    def run(self, name, *words, stdin="", harmless=()):
        self.calls.append([name, *words])
        if name == "qsub":
            self.script = stdin
            if self.refusals:
                raise ProgramFailed(f"qsub: qsub: {self.refusals.pop(0)}")
            return f"Welcome, ann\n7{'[]' if {'-J', '-t'} & {*words} else ''}.head.example\n"
        if name == "qdel":
            return ""
        if "-u" in words:
            return "".join(
                f"{key}.head.ex* ann grid {said.get('Job_Name', NAME)[:14]}* -- 1 1 -- -- "
                f"{said['job_state']}   -- \n"
                for key, said in self.jobs.items()
            )
        if words[0] == "-f":
            known = (each for each in words if each in self.jobs)
            return "".join(
                described(f"Job Id: {key}.head", {"Job_Name": NAME, **self.jobs[key]})
                for key in known
            )
        return self.texts.get(words[0][:2], self.version)

    def said(self, name):
        return [" ".join(each[1:]) for each in self.calls if each[0] == name]


def request(**fields):
    usual = {"options": {"queue": "grid"}, "name": NAME, "log": "/s/logs/18+"}
    return JobRequest(**{**usual, "script": "#!/bin/sh\necho hello\n", **fields})


def pbs_node(cores, memory, state="free", **more):
    has = {"ncpus": cores, "mem": memory, **more}
    return {"state": state, **{f"resources_available.{key}": has[key] for key in has}}


def test_wrapped_records_are_read_back_and_text_cannot_replace_an_attribute():
    chance = random.Random(14)
    for _ in range(100):
        said = {
            f"a{at}": "x" + "".join(chance.choices("ab =,:.", k=chance.randrange(300))) + "x"
            for at in range(4)
        }
        text = described("Job Id: 1.h", {**said, "Variable_List": "A=b\nc\n    a0 = other"})
        assert records(text, "Job Id: ") == {"1.h": {**said, "Variable_List": "A=b"}}


@pytest.mark.parametrize(
    ("kind", "words"),
    [
        (Pbs, "-f -l select=1:ncpus=4:fast:mem=900mb:ngpus=2 -r y -J 0-2 -l walltime=100:00:01 "),
        (Torque, "-r n -l nodes=1:ppn=4:gpus=2:fast -l mem=900mb -t 0-2 -l walltime=100:00:01 "),
    ],
)
def test_a_request_becomes_qsubs_words(kind, words):
    site, options = Site(kind), {"queue": "grid", "node": ["fast"], "qsub": ["-p 5"]}
    size = {"cpus": 4, "megabytes": 900, "gpus": 2, "seconds": 360001, "indexes": range(3)}
    array = site.system.submit(request(options=options, scientist="ann", subproject="a,b", **size))
    log = "/s/logs/18+" + ("^array_index^" if kind is Pbs else "")
    assert site.said("qsub") == [
        f"-p 5 -q grid {words}-A ann.a_b -C  -N {NAME} -m n -j oe -o {log}"
    ]
    assert site.system.element_id(array, 2) == "7[2]"


def test_an_account_moves_the_owners_name_to_the_project():
    site = Site(Pbs)
    site.system.submit(request(options={"queue": "grid", "account": "x1"}, scientist="ann"))
    assert "-r n -A x1 -P ann " in site.said("qsub")[0]


def test_torque_is_not_given_a_guess_that_it_would_make_an_rlimit():
    site = Site(Torque)
    site.system.submit(request(megabytes=900, memory_is_guess=True))
    assert "mem" not in site.said("qsub")[0]


@both
def test_a_path_that_a_shell_would_change_is_opened_by_the_script(kind, tmp_path):
    site, log = Site(kind), f"{tmp_path}/a b$(c)'+"
    site.system.submit(request(log=log, indexes=range(2)))
    variables = {"PBS_ARRAY_INDEX": "1", "PBS_ARRAYID": "1"}
    subprocess.run(["/bin/sh", "-c", site.script], env=variables, check=True)
    assert site.said("qsub")[0].endswith("-o /dev/null")
    with open(f"{log}{kind.LOG_INFIX}1") as file:
        assert file.read() == "hello\n"


def test_torques_gpu_file_names_the_devices(tmp_path):
    (tmp_path / "gpus").write_text("n-gpu1-gpu2\nn-gpu1-gpu3\n")
    script = (
        f"PBS_GPUFILE={tmp_path}/gpus\n{Torque.SCRIPT_VARIABLES}\nprintenv CUDA_VISIBLE_DEVICES"
    )
    assert subprocess.check_output(["/bin/sh", "-c", script], env={}) == b"2,3\n"


@pytest.mark.parametrize(
    ("said", "kind"),
    [
        ("Array job exceeds server or queue size limit", scheduler.TOO_LARGE),
        ("would exceed queue generic's per-user limit", scheduler.TOO_MANY),
        ("submit error (Maximum number of jobs already in queue for user)", scheduler.TOO_MANY),
        ("Queue is not enabled", scheduler.NOT_NOW),
        ("Job violates queue and/or server resource limits", scheduler.INVALID),
        ("this job would exceed your grant", None),  # a site's hook
        ("cannot connect to server head (errno=15010)", None),
    ],
)
def test_only_the_servers_own_words_are_a_kind_of_refusal(said, kind):
    with pytest.raises((JobRefused, ProgramFailed)) as caught:
        Site(Pbs, refusals=[said]).system.submit(request())
    assert getattr(caught.value, "kind", None) == kind and said in str(caught.value)


def test_a_usage_message_gives_way_to_the_words_that_were_refused():
    site = Site(Torque, refusals=["[-M user_list] [-N jobname] [-o path]"])
    with pytest.raises(JobRefused, match="does not accept one of -p 5000 -q grid"):
        site.system.submit(request(options={"queue": "grid", "qsub": ["-p 5000"]}))


def test_a_request_is_raised_to_a_queues_minimum():
    queues = {"grid": {**ON, "resources_min.walltime": "03:00:00", "resources_min.ncpus": 2}}
    site = Site(Pbs, queues=queues)
    assert site.system.submit(request(seconds=600, cpus=4)) == "7"
    assert "ncpus=4 -r n -l walltime=03:00:00" in site.said("qsub")[0]


@pytest.mark.parametrize(
    "limit", [{"max_user_queuable": 3}, {"max_queued": "[o:PBS_ALL=90]\n    max_queued = [u:a=3]"}]
)
def test_an_array_that_would_stay_in_a_routing_queue_is_too_large(limit):
    route = {**ON, "queue_type": "Route", "route_destinations": "end"}
    site = Site(Pbs, queues={"grid": route, "end": {**ON, **limit}})
    with pytest.raises(JobRefused) as caught:
        site.system.submit(request(indexes=range(4)))
    assert caught.value.kind == scheduler.TOO_LARGE and not site.said("qsub")
    assert site.system.submit(request(indexes=range(3))) == "7[]"


@both
def test_a_rehearsal_is_held_and_deleted_with_any_that_was_left(kind):
    left = {"3": {"job_state": "H", "Job_Name": "gk-rehearsal-0000"}, "4": {"job_state": "H"}}
    site = Site(kind, jobs=left)
    site.system.rehearse(JobRequest(options={"queue": "grid"}))
    words = next(each for each in site.calls if each[0] == "qsub")
    assert "-h" in words and len(words[words.index("-N") + 1]) == len(NAME)
    assert site.said("qdel") == (["3", "7"] if kind is Pbs else ["-a 3 7"])


@both
def test_the_other_dialect_is_named(kind):
    site = Site(kind)
    assert site.system.limits().controller == "head"
    site.version = Site(Torque if kind is Pbs else Pbs).version
    with pytest.raises(ProgramFailed, match=f"--backend {'torque' if kind is Pbs else 'pbs'}"):
        site.system.limits()


@both
@pytest.mark.parametrize(
    "text", ["V", "o /x", "l walltime=5", "l a=b,select=2", "W block=true", "l a=b\n#PBS -V", "l"]
)
def test_extra_words_cannot_take_over_the_job(kind, text):
    (convert,) = (each.convert for each in kind.OPTIONS if each.name == "qsub")
    with pytest.raises(ValueError, match=r"write l|gridkit decides"):
        convert(text)
    whole = convert("l place=scatter:excl" if kind is Pbs else "n")
    assert kind.asks_for_whole_nodes({"qsub": [whole]}) and not kind.asks_for_whole_nodes({})


def test_a_large_array_is_listed_by_one_element_for_each_state(monkeypatch):
    monkeypatch.setattr("gridkit.backends.batch.systems._pbs_family._NODES_A_LOOK", 0)
    jobs = {f"5[{at}]": {"job_state": state} for at, state in enumerate("XRRQRQQ?")}
    jobs["5[4]"].update({"comment": "Job run at 9 on (n1:ncpus=2)", "Resource_List.ncpus": 2})
    jobs["5[4]"]["exec_host"] = "n1/0*2"
    jobs["5[6]"]["comment"] = "Not Running: User has reached queue grid running job limit."
    site = Site(
        Pbs, jobs={**jobs, "5[]": {"job_state": "B"}, "6": {"job_state": "R", "Job_Name": "x"}}
    )
    assert [(j.id, j.indexes, j.state, j.reason, j.cores) for j in site.system.jobs()] == [
        ("5[]", [range(1, 3)], scheduler.ACTIVE, "", 2),
        ("5[]", [range(4, 5)], scheduler.ACTIVE, "", 2),
        ("5[]", [range(3, 4), range(5, 7)], scheduler.WAITING, jobs["5[6]"]["comment"], 1),
        ("5[]", [range(7, 8)], scheduler.ACTIVE, "", 1),
    ]
    assert site.said("qstat")[1:] == ["-f 5[4] 5[6] 5[7]"]


@pytest.mark.parametrize(
    ("kind", "said", "state"),
    [
        (Pbs, {"job_state": "Q", "Hold_Types": "u"}, scheduler.HELD),
        (Pbs, {"job_state": "Q", "comment": "Can Never Run: ncpus"}, scheduler.UNFIT),
        (Pbs, {"job_state": "M", "substate": 153}, scheduler.ACTIVE),
        (Pbs, {"job_state": "M", "substate": 92}, scheduler.ENDED),
        (Pbs, {"job_state": "S"}, scheduler.ACTIVE),
        (Torque, {"job_state": "H", "Hold_Types": "a"}, scheduler.WAITING),
        (Torque, {"job_state": "H", "Hold_Types": "s", "Job_Name": f"{NAME}-1"}, scheduler.HELD),
    ],
)
def test_states(kind, said, state):
    (job,) = Site(kind, jobs={"5[1]": said}).system.history(["5[1]", "5[2]"])
    assert (job.name, job.indexes, job.state) == (NAME, [range(1, 2)], state)


@pytest.mark.parametrize(
    ("kind", "said", "log", "cause"),
    [
        (Pbs, {"Exit_status": -29}, "", OUT_OF_TIME),
        (Pbs, {"Exit_status": -11}, "", "could not start"),
        (Torque, {"exit_status": -11}, "", OUT_OF_TIME),
        (Torque, {"exit_status": -10}, "", OUT_OF_MEMORY),
        (Torque, {"exit_status": 271}, "", "cancelled"),
        (Torque, {}, "", "cancelled"),
        (Pbs, {"Exit_status": 0, "comment": "Job run and terminated by root"}, "", "cancelled"),
        (Pbs, {"Exit_status": 137}, "Cgroup mem limit exceeded: oom-kill", OUT_OF_MEMORY),
        (Pbs, {"array_index": 1}, "=>> PBS: job killed: walltime 9 exceeded limit 8", OUT_OF_TIME),
        (Pbs, {"Exit_status": 254}, "", "failed"),
    ],
)
def test_causes_of_death(kind, said, log, cause):
    system = Site(kind, jobs={"5": {"job_state": "F" if kind is Pbs else "C", **said}}).system
    (job,) = system.history(["5"])
    assert job.state == scheduler.ENDED and cause in system.why_ended(job.status, log)


def test_openpbs_is_given_one_id_a_call_and_a_whole_array_where_that_is_meant():
    states = {"5[0]": "X", "5[1]": "R", "5[2]": "Q", "6[0]": "Q", "6[1]": "Q", "6[2]": "Q"}
    site = Site(Pbs, jobs={key: {"job_state": state} for key, state in states.items()})
    site.system.cancel(["5[0]", "5[1]", "5[2]", "6[0]", "6[2]", "8", "9[1]"])
    assert site.said("qdel") == ["5[]", "6[0]", "6[2]", "8", "9[1]"]


def test_openpbs_queues_with_routes_vnodes_and_nodes_of_their_own():
    route = {**ON, "queue_type": "Route", "route_destinations": "short,long,entry,far@other"}
    queues = {
        "entry": route,
        "short": {**ON, "resources_max.walltime": "01:00:00", "state_count": "Queued:3 Running:2"},
        "long": {**ON, "from_route_only": True, "resources_max.ncpus": 4},
        "gpu": {**ON, "started": False},
        "big": {**ON, "default_chunk.Qlist": "big", "resources_default.place": "scatter:excl"},
    }
    nodes = {
        "a": pbs_node(0, "0kb", host="a"),
        "a[0]": {**pbs_node(4, "2gb", host="a"), "resources_assigned.ncpus": 3},
        "a[1]": pbs_node(4, "@a[0]", host="a"),
        "b": pbs_node(16, "8gb", "offline", Qlist="x,big"),
        "g": {**pbs_node(2, "1gb", "job-busy", ngpus=2), "queue": "gpu"},
    }
    server = {"default_queue": "entry", "resources_max.walltime": "100:00:00"}
    found = Site(Pbs, queues=queues, nodes=nodes, server=server).system.queues()
    assert {
        name: (q.state, q.seconds // 3600, q.shapes, q.idle, q.usable, q.whole_nodes)
        for name, q in found.items()
    } == {
        "entry": ("Production", 100, [[4, 2048, 0], [4, 8192, 0], [8, 2048, 0], [16, 8192, 0]], 5, 8, False),
        "short": ("Production", 1, [[8, 2048, 0], [16, 8192, 0]], 5, 8, False),
        "gpu": ("Queueing", 100, [[2, 1024, 2]], 0, 2, False),
        "big": ("Production", 100, [[16, 8192, 0]], 0, 0, True),
    }  # fmt: skip
    assert (found["entry"].is_default, found["entry"].waiting, found["gpu"].gpus) == (True, 3, 2)


def test_torque_queues_go_by_their_nodes_properties():
    node = {"state": "free", "np": 8, "status": "totmem=9gb,physmem=2097152kb"}
    nodes = {
        "a": {**node, "jobs": "0-1,4/7[1].head,2/8.head", "properties": "x,fast", "gpus": 1},
        "b": {**node, "np": 2},
        "c": {"state": "down", "np": 64},
    }
    queues = {"all": ON, "fast": {**ON, "resources_default.neednodes": "fast", "enabled": False}}
    found = Site(Torque, queues=queues, nodes=nodes).system.queues()
    assert [(q.state, q.shapes, q.idle, q.usable) for q in found.values()] == [
        ("Production", [[2, 2048, 0], [8, 2048, 1]], 6, 10),
        ("Draining", [[8, 2048, 1]], 4, 8),
    ]


@both
def test_no_element_is_given_the_node_of_another(kind, monkeypatch):
    monkeypatch.setattr("gridkit.backends.batch.systems._pbs_family._NODES_A_LOOK", 2)
    jobs = {f"5[{at}]": {"job_state": "R", "exec_host": f"n{at}/0"} for at in range(5)}
    listed = Site(kind, jobs=jobs).system.jobs()
    nodes = {at: job.node for job in listed for span in job.indexes for at in span}
    assert nodes == {0: "n0", 1: "n1", 2: "", 3: "", 4: "n4"}


def test_an_element_that_was_deleted_while_it_waited_has_not_failed():
    said = {"job_state": "F", "substate": 91, "Exit_status": 1, "comment": "Subjob finished"}
    system = Site(Pbs, jobs={"4[2]": said}).system
    (job,) = system.history(["4[2]"])
    assert "cancelled from outside" in system.why_ended(job.status, "")

"""Stand-ins for Grid Engine's commands, that answer as those of Son of Grid Engine 8.1.9 do."""

import re
import sys

from servers.batch_standins import (
    CANCELLED,
    DONE,
    FAILED,
    MEMORY,
    ODD,
    RUNNING,
    TIME,
    WAITING,
    BatchStandIns,
    is_alive,
)

ERROR = "error"  # Eqw
_LETTERS = {WAITING: "qw", RUNNING: "r", ODD: "Zz", ERROR: "Eqw"}
_AT_A_LIMIT = "37  : qmaster enforced h_rt, h_cpu, or h_vmem limit"
_ACCOUNTED = {
    DONE: ("0", "0"),
    FAILED: ("0", "1"),
    CANCELLED: ("100 : assumedly after job", "137   (Killed)"),
    TIME: (_AT_A_LIMIT, "137   (Killed)"),
    MEMORY: (_AT_A_LIMIT, "137   (Killed)"),
}


def _refusal(text):
    return f"Unable to run job: job rejected: {text}\nExiting."


def _element(tag, fields):
    return f"<{tag}>{''.join(f'<{key}>{fields[key]}</{key}>' for key in fields)}</{tag}>"


class GridEngineStandIns(BatchStandIns):
    KIND = "gridengine"
    WAITS = 'cannot run in queue "grid@wn1" because it offers only qc:slots=0.000000'
    UNREACHABLE = "error: commlib error: got select error (Connection refused)"
    LOST_ANSWER = "Unable to run job: failed receiving gdi request response for mid=1\nExiting."
    REFUSED = _refusal('the requested project "lab" does not exist')
    TOO_LARGE = _refusal("you tried to submit a job with more than 3 tasks")
    TOO_MANY = _refusal("only 3 jobs are allowed per user (current job count: 3)")
    SETTINGS = {  # noqa: RUF012
        "resources": "",  # more lines of qconf -sc
        "values": "NONE",  # the host's complex_values
        "environments": {"mpi": "$fill_up", "smp": "$pe_slots"},
        "never": "",  # why a waiting job would not run in an empty cluster either
    }

    def job_id(self, array, index):
        return f"{array}.{index}" if index else str(array)

    def job_variables(self, job):
        return {"SGE_TASK_ID": str(job["index"] or "undefined"), "NSLOTS": job["slots"]}

    def command_qconf(self, words):
        settings = self.settings
        environments = settings["environments"]
        answers = {
            "-sconf": f"#global:\nmax_aj_tasks    {settings['array_size']}",
            "-sc": f"#name\nh_rss h_rss MEMORY <= YES NO 0 0\n{settings['resources']}",
            "-sss": "head",
            "-sql": "grid",
            "-spl": "\n".join(environments),
            "-sq": f"qname  grid\npe_list  make {' '.join(environments)}\ncomplex_values  NONE",
            "-se": f"hostname  wn1\ncomplex_values  {settings['values']}",
        }
        for option, name in zip(words[::2], [*words[1::2], ""]):
            if option == "-sp":
                print(f"pe_name  {name}\nuser_lists  NONE\nallocation_rule  {environments[name]}")
            else:
                print(answers[option])

    def command_qstat(self, words):
        jobs = [job for job in self.listed() if job["state"] in _LETTERS]
        if words[0] == "-j":
            for job in (job for job in jobs if job["state"] == ERROR):
                print(f"{'=' * 62}\njob_number:    {job['array']}")
                print(f"error reason    1:   01/04/2027 18:08:11 [4100:110]: {job['reason']}")
            return
        print("<?xml version='1.0'?>\n<job_info>")
        if "-f" in words:
            offers = {"h_rt": "48:00:00", "s_rt": "infinity", "mem_total": "3.907G"}
            names = re.findall(r"(\w+)=", self.settings["values"])
            offers.update(dict.fromkeys(["h_rss", "h_vmem", "mem_free", *names], 0))
            print("<Queue-List><name>grid@wn1</name><qtype>BIP</qtype>")
            print("<slots_used>0</slots_used><slots_total>4</slots_total>")
            print(*(f'<resource name="{name}">{offers[name]}</resource>' for name in offers))
            print("</Queue-List>")
        for job in () if "-f" in words else jobs:
            fields = {"JB_job_number": job["array"], "JB_name": job["name"]}
            fields.update(JB_owner=job["owner"], state=_LETTERS[job["state"]], slots=job["slots"])
            fields["JB_submission_time"] = "2027-01-04T18:07:38"
            fields["queue_name"] = "grid@wn1" if job["state"] in (RUNNING, ODD) else ""
            print(
                _element(
                    "job_list", {**fields, **({"tasks": job["index"]} if job["index"] else {})}
                )
            )
        print("</job_info>")

    def command_qalter(self, words):
        if reason := self.settings["never"] or (words[1] == "p" and self.settings["waits"]):
            print(f"Job {words[2]} {reason}\nverification: no suitable queues")
            sys.exit(1)
        print("verification: found suitable queue(s)")

    def command_qacct(self, words):
        jobs = [job for job in self.listed() if job["state"] in _ACCOUNTED]
        if not (jobs := [job for job in jobs if str(job["array"]) == words[1]]):
            self.fail(f"error: job id {words[1]} not found")
        for job in jobs:
            failed, status = _ACCOUNTED[job["state"]]
            seconds = int(job["resources"].get("h_rt", 0)) + 1 if job["state"] == TIME else 1
            asked = ",".join(f"{name}={value}" for name, value in job["resources"].items())
            print(f"{'=' * 62}\nhostname  wn1  \nowner  {job['owner']}  \njobname  {job['name']}")
            print(f"jobnumber  {job['array']}\ntaskid  {job['index'] or 'undefined'}")
            print(f"slots  {job['slots']}\nfailed  {failed}\nexit_status  {status}")
            print(f"ru_wallclock {seconds}s\ncategory  -l {asked}")

    def command_qdel(self, words):
        jobs = self.jobs()
        for each in jobs.keys() & words:
            self.change(each, lambda job: job["state"] == ERROR, state=CANCELLED)
        gone = [each for each in words if each not in jobs or not is_alive(jobs[each])]
        for each in set(words).difference(gone):
            self.end(each, CANCELLED)
        if gone:
            self.fail(f'denied: job "{gone[0]}" does not exist')

    def command_qsub(self, words):
        import getpass

        after = dict(zip(words, words[1:]))
        if after.get("-w") == "v":
            return self.admit()
        first, _, last = after.get("-t", "1-0").partition("-")
        indexes = range(int(first), int(last) + 1)
        array = self.submit(
            sys.stdin.read(),
            after["-N"],
            lambda index: after["-o"][1:].replace("$TASK_ID", str(index)),
            indexes,
            owner=getpass.getuser(),
            slots=after[after["-pe"]] if "-pe" in after else "1",
            resources=dict(b.partition("=")[::2] for a, b in zip(words, words[1:]) if a == "-l"),
            words=words,
        )
        return print(f"{array}.{first}-{last}:1" if indexes else array)

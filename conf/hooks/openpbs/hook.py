"""The hook for OpenPBS and PBS Pro. On the server, as root, with this file's real path:

qmgr -c 'create hook jobfeatures event="execjob_begin,execjob_launch,execjob_end"'
qmgr -c 'import hook jobfeatures application/x-python default /etc/gridkit/hooks/openpbs/hook.py'
"""

import subprocess

import pbs

COMMAND = "/usr/bin/python3 -I /usr/bin/gk-jobfeatures hook --syslog openpbs"
SECONDS = 20  # below the hook's alarm, which would refuse the job


def serve(event):
    job = event.job
    name = {pbs.EXECJOB_BEGIN: "start", pbs.EXECJOB_LAUNCH: "export", pbs.EXECJOB_END: "end"}
    attributes = {
        "exec_vnode": job.exec_vnode,
        "Resource_List.walltime": job.Resource_List["walltime"],
        "Resource_List.cput": job.Resource_List["cput"],
    }
    home = pbs.pbs_conf.get("PBS_MOM_HOME") or pbs.pbs_conf["PBS_HOME"]
    arguments = [name[event.type], job.id, home + "/mom_priv/config", pbs.get_local_nodename()]
    lines = "".join(f"{key} = {value}\n" for key, value in attributes.items() if value is not None)
    said = subprocess.check_output(
        COMMAND.split() + arguments, input=lines.encode(), env={}, timeout=SECONDS
    )
    if event.type == pbs.EXECJOB_LAUNCH:
        for line in said.decode().splitlines():
            verb, _, assignment = line.partition(" ")
            variable, _, value = assignment.partition("=")
            if verb == "export":
                event.env[variable] = value
            elif variable in event.env:
                del event.env[variable]


try:
    serve(pbs.event())
except Exception as error:
    pbs.logmsg(pbs.LOG_WARNING, f"gk-jobfeatures: {error!r}")
pbs.event().accept()

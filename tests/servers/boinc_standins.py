"""Stand-ins for BOINC's tools and the mariadb client, on SQLite, with the real ones' traps.

Each takes the project's folder, its arguments and its input. It returns its output, or raises Exit.
"""

import os
import re
import sqlite3
import sys
import time
from hashlib import md5

PASSWORD = 's3 c#r"e\\t&x'
ROWS_A_COMMIT = 4  # the real create_work commits a megabyte at a time

TABLES = """
CREATE TABLE app (id INTEGER PRIMARY KEY, name, create_time, user_friendly_name,
    deprecated DEFAULT 0);
CREATE TABLE app_version (appid, create_time, version_num, platformid, xml_doc,
    deprecated DEFAULT 0);
CREATE TABLE workunit (id INTEGER PRIMARY KEY AUTOINCREMENT, appid, name UNIQUE COLLATE NOCASE,
    xml_doc, result_template_file, min_quorum, target_nresults, max_error_results,
    max_success_results, max_total_results, delay_bound, rsc_memory_bound, rsc_fpops_est,
    rsc_disk_bound,
    transition_time DEFAULT 0, canonical_resultid DEFAULT 0, error_mask DEFAULT 0,
    assimilate_state DEFAULT 0, file_delete_state DEFAULT 0);
CREATE TABLE result (id INTEGER PRIMARY KEY AUTOINCREMENT, workunitid, appid, xml_doc_in,
    stderr_out, server_state DEFAULT 2, outcome DEFAULT 0, validate_state DEFAULT 0,
    sent_time DEFAULT 0, report_deadline DEFAULT 0, elapsed_time DEFAULT 0, exit_status DEFAULT 0,
    cpu_time DEFAULT 0, peak_working_set_size DEFAULT 0, hostid DEFAULT 0);
"""
_DEFAULTS = {
    **dict.fromkeys(("min_quorum", "target_nresults"), 1),
    **{f"max_{kind}_results": 1 for kind in ("error", "success", "total")},
    "delay_bound": 604800,
    "rsc_memory_bound": 5e8,
    "rsc_disk_bound": 1e9,
    "rsc_fpops_est": 3.6e12,
}


class Exit(Exception):
    """The tool exits 1 with this message."""


def inside(xml, tag):
    return [each.strip() for each in re.findall(f"(?s)<{tag}>(.*?)</{tag}>", xml)]


def read(path):
    with open(path, encoding="utf-8") as file:
        return file.read()


def place(folder, name, fanout=1024):
    bucket = f"{folder}/{int(md5(name.encode()).hexdigest()[1:8], 16) % fanout:x}"
    os.makedirs(bucket, exist_ok=True)
    return f"{bucket}/{name}"


def database(root):
    if os.path.exists(f"{root}/down"):
        raise Exit("ERROR 2002 (HY000): Can't connect to local server through socket")
    connection = sqlite3.connect(f"{root}/database", isolation_level=None, timeout=30)
    connection.execute("PRAGMA synchronous = OFF")
    connection.row_factory = sqlite3.Row
    return connection


def mariadb(root, argv, text):
    options = read(argv[0].removeprefix("--defaults-file="))
    password = re.sub(r"\\(.)", r"\1", re.search(r'^password="(.*)"$', options, re.MULTILINE)[1])
    if password != PASSWORD or argv[1:] != ["-N", "-B"]:
        raise Exit("ERROR 1045 (28000): Access denied")
    rows = database(root).execute(text).fetchall()
    return "".join("\t".join("NULL" if v is None else str(v) for v in row) + "\n" for row in rows)


def stage_file_native(root, argv, _):
    if not os.path.exists(f"{root}/html/inc/dir_hier.inc"):
        raise Exit("This program must be run in the project root directory.")
    for name in os.listdir(folder := os.path.join(root, argv[0])):
        target = place(f"{root}/download", name)
        with open(f"{folder}/{name}", "rb") as file:
            data = file.read()
        if not os.path.exists(target):
            os.rename(f"{folder}/{name}", target)
        with open(target, "rb") as file:
            if file.read() != data:
                raise Exit("There is already a file in your project's download directory")
        with open(f"{target}.md5", "w", encoding="utf-8") as file:
            file.write(f"{md5(data).hexdigest()} {len(data)}\n")
    return ""


def create_work(root, argv, text):
    connection = database(root)
    flags = {name.lstrip("-"): value for name, value in zip(argv[::2], argv[1::2])}
    app = connection.execute("SELECT id FROM app WHERE name = ?", [flags["appname"]]).fetchone()
    if not app:
        raise Exit("create_work: app not found")
    rows = []
    for line in text.splitlines():
        words = [quoted or bare for quoted, bare in re.findall(r'"([^"]*)"|(\S+)', line)]
        if len(line) > 4093 or len(words) > 99:
            raise Exit("fgets() buffer was too small")
        options = {"--result_template": f"templates/{flags['appname']}_out"}
        while words and words[0].startswith("--"):
            options[words[0]], words = words[1], words[2:]
        if not os.path.exists(f"{root}/{options['--result_template']}"):
            continue  # and it still exits 0
        if len(options["--result_template"]) > 63:
            raise Exit("result template filename is too big")
        template = read(f"{root}/{options['--wu_template']}")
        xml = _workunit_xml(root, template, options.get("--command_line", ""), words)
        fields = {"appid": app[0], "name": options["--wu_name"], "xml_doc": xml}
        fields["result_template_file"] = options["--result_template"]
        for name, default in _DEFAULTS.items():  # a template beats a flag
            fields[name] = float([flags.get(name, default), *inside(template, name)][-1])
        values = (f"'{v}'" if isinstance(v, str) else f"{v:.0f}" for v in fields.values())
        rows.append(f"({', '.join(values)})")  # nothing is escaped
    for first in range(0, len(rows), ROWS_A_COMMIT):
        some = ", ".join(rows[first : first + ROWS_A_COMMIT])
        try:
            connection.execute(f"INSERT INTO workunit ({', '.join(fields)}) VALUES {some}")
        except sqlite3.Error as error:
            raise Exit(f"MySQL error: {error}") from None
    return ""


def _workunit_xml(root, template, command_line, names):
    infos, refs = inside(template, "file_info"), inside(template, "file_ref")
    if len(names) != sum("<physical_name>" not in each for each in infos):
        raise Exit("process_input_template: the input files do not match the template")
    if command_line and inside(template, "command_line"):
        raise Exit("Can't specify command line; already specified")
    xml = f"<command_line>\n{command_line}\n</command_line>"
    for info, ref in zip(infos, refs):
        (name,) = inside(info, "physical_name") or [names.pop(0)]
        if not os.path.exists(sum_file := place(f"{root}/download", name) + ".md5"):
            raise Exit(f"missing MD5 info file for {name}")
        xml += f"<file_info>{info}<name>{name}</name>"
        xml += f"<md5_cksum>{read(sum_file).split()[0]}</md5_cksum></file_info>"
        xml += f"<file_ref><file_name>{name}</file_name>{ref}</file_ref>"
    return xml


def cancel_jobs(root, argv, _):
    connection, span = database(root), f"BETWEEN {int(argv[0])} AND {int(argv[1])}"
    connection.execute(
        f"UPDATE result SET server_state = 5, outcome = 5 WHERE server_state <= 2 AND workunitid {span}"
    )
    connection.execute(
        f"UPDATE workunit SET error_mask = error_mask | 16, transition_time = 0 WHERE id {span}"
    )
    return ""


def transitioner(root, argv, _):
    run, key = database(root).execute, int(argv[1])
    unit = run(f"SELECT * FROM workunit WHERE id = {key}").fetchone()
    results = run(f"SELECT * FROM result WHERE workunitid = {key}").fetchall()
    live = sum(each["server_state"] < 5 or each["outcome"] == 1 for each in results)
    needed = 0 if unit["canonical_resultid"] else unit["target_nresults"] - live
    mask = unit["error_mask"]
    mask |= 2 * (sum(each["outcome"] == 3 for each in results) > unit["max_error_results"])
    mask |= 8 * (needed > 0 and len(results) >= unit["max_total_results"])
    state = unit["assimilate_state"] or int(mask > 0)
    if mask:
        run(
            f"UPDATE result SET server_state = 5, outcome = 5 WHERE workunitid = {key} AND server_state = 2"
        )
    for copy in range(len(results), len(results) + (0 if mask else needed)):
        if len(unit["name"]) > 189 or not os.path.exists(f"{root}/{unit['result_template_file']}"):
            raise Exit("handle_wu: quitting")
        template = read(f"{root}/{unit['result_template_file']}")
        xml = re.sub(r"<OUTFILE_(\d+)/>", rf"{unit['name']}_{copy}_r1234567890_\1", template)
        sql = "INSERT INTO result (workunitid, appid, xml_doc_in) VALUES (?, ?, ?)"
        run(sql, [key, unit["appid"], xml])
    run(f"""UPDATE workunit SET error_mask = {mask}, assimilate_state = {state},
            transition_time = 2147483647, file_delete_state = {int(state == 2)} WHERE id = {key}""")
    return ""


def _of_app(run, app, condition):
    sql = f"SELECT workunit.* FROM workunit JOIN app ON appid = app.id WHERE app.name = ? AND {condition}"
    return run(sql, [app]).fetchall()


def script_assimilator(root, argv, _):
    import subprocess

    run = database(root).execute
    for unit in _of_app(run, argv[1], "assimilate_state = 1"):
        words = ["--error", unit["error_mask"], unit["name"], unit["id"], 0]
        if os.path.exists(f"{root}/before-1.6"):
            words = ["--error", unit["error_mask"], unit["id"]]
        if unit["canonical_resultid"]:
            (xml,) = run(
                f"SELECT xml_doc_in FROM result WHERE id = {unit['canonical_resultid']}"
            ).fetchone()
            words = [unit["id"], *(place(f"{root}/upload", n) for n in inside(xml, "file_name"))]
        command = [f"../bin/{argv[3]}", *map(str, words)]
        if subprocess.run(command, cwd=f"{root}/templates", check=False).returncode:
            break  # the daemon stops, and exits 0
        run(
            f"UPDATE workunit SET assimilate_state = 2, transition_time = 0 WHERE id = {unit['id']}"
        )
    return ""


def file_deleter(root, argv, _):
    run = database(root).execute
    for unit in _of_app(run, argv[1], "file_delete_state = 1"):
        results = run(f"SELECT xml_doc_in FROM result WHERE workunitid = {unit['id']}")
        for folder, xml in (("download", unit["xml_doc"]), *(("upload", x) for (x,) in results)):
            for info in inside(xml, "file_info"):
                path = place(f"{root}/{folder}", inside(info, "name")[0])
                if "<no_delete/>" not in info and os.path.exists(path):
                    os.unlink(path)  # and its .md5 stays
    return ""


_CALLED_BY_GRIDKIT = (mariadb, stage_file_native, create_work, cancel_jobs)
_DAEMONS = (transitioner, script_assimilator, file_deleter)
TOOLS = {tool.__name__: tool for tool in _CALLED_BY_GRIDKIT + _DAEMONS}


def _hang_if_told(root, tool):
    """While the file hang-TOOL exists, the tool waits. It shows that by making hung-TOOL."""
    while os.path.exists(f"{root}/hang-{tool}") and "NEVER_HANG" not in os.environ:
        open(f"{root}/hung-{tool}", "wb").close()
        time.sleep(0.02)


def main(root):
    _hang_if_told(root, os.path.basename(sys.argv[0]))
    try:
        tool = TOOLS[os.path.basename(sys.argv[0])]
        sys.stdout.write(tool(root, sys.argv[1:], sys.stdin.read()))
    except Exit as error:
        sys.exit(str(error))

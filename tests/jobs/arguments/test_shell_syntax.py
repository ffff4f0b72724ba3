"""Arguments mean what they mean in bash, no failure is hidden, and no value becomes syntax."""

import os
import random
import subprocess
import sys
from pathlib import Path

import pytest

from gridkit.jobs.arguments import read_arguments
from gridkit.jobs.placeholders import Placeholders
from gridkit.node.runner import shell
from gridkit.node.runner.environment import BadVariable

VARIABLES = {"PATH": os.defpath, "HOME": "/home/ana", "X": "1 2", "N": "3", "EMPTY": ""}


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def command(arguments, value="", *, split=False):
    line = read_arguments(arguments, Placeholders(["_PARAM_"]), may_use_shell=True)
    return line.command("/usr/bin/printf", [value], split_values=split)


def outcome(words, variables=VARIABLES):
    done = subprocess.run(words, env=variables, capture_output=True, text=True, check=False)
    return done.returncode, done.stdout


def run(arguments, value="", *, split=False, variables=VARIABLES):
    return outcome(shell.startable(command(arguments, value, split=split), variables), variables)


@pytest.mark.parametrize(
    "arguments",
    [
        "%s, a{1,2} {1..3}",
        "%s, prefix=~/x",
        "%s, $'it\\'s\\t' \"$(echo 'a  b' | cat)\" `echo \\`echo c\\` | cat`",
        "a &> log; cat log <(echo b | cat) - <<< c",
        "a; (echo b >&2) > /dev/null |& wc -l",
        "a; (echo b >&2) |& wc -l",
        "a; yes | head -1 && echo b",
        "a; yes | cat | head -1",
        "a; ! yes | grep -q y",
        "a; while :; do echo y; done | head -2",
        "a; for i in 1 2; do echo $i | cat; done | while read j; do echo $j$N; done | cat",
        "a; if yes | grep -q y; then echo b; else echo c; fi | cat",
        "a; case $N in 1|3) echo b | cat;; (*) echo c;; esac | cat",
        "a; { echo b; (echo c | cat); } | cat # it's | a comment",
        "a; f() { echo $1 | cat; }; f b | cat; function g { echo c; }; g | cat",
        "a; [[ ab =~ ^(a|c)b$ || $N -gt 9 ]] && echo b | cat",
        "a; false; echo $? | cat; false | true; echo ${PIPESTATUS[0]} ${PIPESTATUS[1]}",
        "a; for ((i = 0; i < N; i++)); do echo $((i | 4)); done; ((echo b); echo c) | cat",
        "a; y=(b 'c d'); echo ${y[1]} ${#y[@]} ${X/1/5} ${X:2:1} ${X%2}; time -p echo e | cat",
        '%s, "${NO:-}" ${NO:-$N} ${NO:+$NO} "$EMPTY" \\$NO \'$NO\' "${X:-$NO}" $# "$@"',
        "a; echo 'Y=$NO$N' > vars; . ./vars; echo $Y",
        "a; exit 7",
        "a; sleep 9 > /dev/null & jobs -r | wc -l; wc -l < <(jobs -p); jobs -p | xargs kill",
        "a; set -e; yes | head -1; ! false; echo b | cat; cat <(yes | head -1)",
        "a; set -u; true | false || echo ${PIPESTATUS[1]} | cat; echo b | cat | cat",
        "a; cat <(grep z <<< a) <(echo a | grep z | sort) <(cmp -s <(echo a) <(echo b);) <()",
        "a; head -1 <(yes); cat <(false || true) <(echo b; grep -q z <<< a && echo c || echo d)",
        "a; declare -A m=([wt]=1 ['k o']=2); m[x]=3; k=x; echo ${m[wt]} ${m[$k]} $((m[x] + 1))",
        "a; ((++n)); ((-- m, k |= 2, c[1]++)); y=(); echo $n $m $k ${c[1]} ${#y[@]} ${NO[0]:-b}",
        "a; exec {fd}> o; echo b >&$fd; echo c >& $fd; exec {fd}>&-; cat o",
        "a; (echo b; echo c >&2) >& 'o p'; cat 'o p'; echo d >&2 2>&-",
        "a; echo 'Y=2 Z=(4); declare -A m=([k]=5)' > v; . ./v; echo $((Y * Z[0])) ${Z[0]} ${m[k]}",
    ],
)
def test_the_result_is_bashs(arguments):
    by_hand = outcome(["/bin/bash", "--norc", "-c", f"/usr/bin/printf {arguments}"])
    assert by_hand[1]
    assert run(arguments) == by_hand


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        ("%d x | cat", 1),
        ("%d x | cat && true", 1),
        ("%d x > /dev/null | yes | head -1", 1),
        ("%d x | cat || exit 5", 5),
        ("a | sh -c 'exit 3' | cat", 3),
        ("a | sh -c 'kill -KILL $$' | cat", 137),
        ("a | sh -c 'kill -TERM $$' | cat", 143),
        ("a; y=$(false | cat)", 1),
        ("a; . /dev/null; echo $(echo $NO)", 1),
        ("a ${NO:-$NEITHER} | cat", 1),
        ("a; . /dev/null; echo ${NO%.x} | cat", 1),
        ("a; . /dev/null; echo $((NO * 2)) | cat", 1),
        ("a; set -e; echo $((NO[1])) | cat", 1),
        ("a; set -e; echo ${NO[0]}", 1),
        ("a; set -e; { false; echo b; } | cat; true", 1),
        ("a; cat <(zcat nothere.gz); true", 1),
        ("a; cat <(zcat nothere.gz | grep b)", 1),
        ("a; cat <(grep b nothere)", 1),
        ("a; set -e; cat <(sh -c 'kill -KILL $$')", 1),
        ("a > >(cat; exit 3); for _ in {1..9999}; do sleep .01; done", 1),
    ],
)
def test_a_failure_in_a_pipeline_counts(arguments, status):
    assert run(arguments)[0] == status


PYTHON_WRITER = f"{sys.executable} -c 'while True: print(1)'"


@pytest.mark.parametrize(
    ("script", "status"),
    [
        (f"{PYTHON_WRITER} | head -1", 0),
        (f"set -e; {PYTHON_WRITER} | head -1; head -1 <({PYTHON_WRITER})", 0),
        ("yes | xargs -n 100 echo | head -1", 0),
        (f"{PYTHON_WRITER} | false | cat", 1),
        (f"{PYTHON_WRITER} | head -1; (yes; exit 1) | head -1", 1),
        ("(echo Broken pipe >&2; exit 1) | cat", 1),
    ],
)
def test_only_a_writer_that_names_its_closed_pipe_is_excused(script, status):
    words = shell.startable(command(f"a; {script}"), VARIABLES)
    with open("errors", "a") as errors:
        done = subprocess.run(words, stdout=subprocess.PIPE, stderr=errors, check=False)
    assert done.returncode == status


@pytest.mark.parametrize("target", ["_PARAM_.log", '"_PARAM_.log"', '"$y.log"', "$y.log"])
def test_a_file_after_an_ampersand_is_expanded_once(target):
    value = "a$(touch owned) {1,2}'$N"
    assert run(f"a; y=_PARAM_; (echo b; echo c >&2) >& {target}", value) == (0, "a")
    assert {each.name: each.read_text() for each in Path().iterdir()} == {f"{value}.log": "b\nc\n"}


@pytest.mark.parametrize(
    "script",
    ["RANDOM=_PARAM_", "OPTIND=$y", "a=([_PARAM_]=1)", "a=([$y]=1)", "read _PARAM_", 'unset "$y"',
     'read OPTIND <<< "$y"', "for RANDOM in _PARAM_; do :; done", 'printf "-v$y" b', "test -v _PARAM_",
     'unset "N[$y]"', "declare -A m; echo $((m[_PARAM_]))", "command read _PARAM_"],
)  # fmt: skip
@pytest.mark.parametrize("value", ["N[$(touch owned)]", "`touch owned`"])
def test_a_value_that_bash_would_evaluate_is_refused(script, value):
    with pytest.raises(BadVariable, match="bash would evaluate"):
        run(f"a; y=_PARAM_; {script}", value)


def test_a_value_is_a_key_of_an_associative_array():
    assert run("a; declare -A m=([wt]=1 ['k o']=2); echo ${m[_PARAM_]}", "k o") == (0, "a2\n")


@pytest.mark.parametrize(
    "arguments",
    ["$NO", '"${NO}"', "a | tr $NO b", "$(echo $NO)", "`echo $NO`", "NO=$NO", "${NO%.x}",
     "$((NO + 1))", "a; NO=$NO:b", "> $NO", "<(cat $NO)"],
)  # fmt: skip
def test_an_unset_variable_is_named(arguments):
    with pytest.raises(BadVariable, match=r"^\$NO is not set"):
        run(arguments)


def test_no_value_becomes_syntax():
    pieces = [*"'\"\\$`;&|<>(){}*?[]#~! a,%", "..", "1", "$(touch owned)", "_PARAM_", "&"]
    forms = {
        "_PARAM_": "<V>",
        "'a_PARAM_' \"b_PARAM_\" $'\\t_PARAM_\\t'": "<aV><bV><\tV\t>",
        "{a,_PARAM_} {_PARAM_}": "<a><V><{V}>",
        '"$(printf %s _PARAM_ \'_PARAM_\')" "`printf %s _PARAM_`"': "<VV><V>",
        '${NO:-_PARAM_} "${NO:-_PARAM_}" $N_PARAM_ $_PARAM_ ~_PARAM_': "<V><V><3V><$V><~V>",
    }
    chance = random.Random(11)
    for _ in range(40):
        value = "".join(chance.choices(pieces, k=chance.randint(1, 6)))
        expected = "".join(forms.values()).replace("V", value)
        assert run(f"'<%s>' {' '.join(forms)} | cat", value) == (0, expected)
    assert not os.listdir()


def test_a_value_of_parameters_is_split_but_only_into_arguments():
    arguments = '%s, _PARAM_ > _PARAM_; y=_PARAM_; cat "$y"'
    assert run(arguments, "a *", split=True) == (0, "a,*,")


@pytest.mark.parametrize(
    "arguments",
    ["$((_PARAM_ + 1))", "$[_PARAM_]", "${X:_PARAM_}", "{1.._PARAM_}", "a; [[ _PARAM_ -gt 1 ]]",
     "a; y=_PARAM_; echo $((y))", "a; y[_PARAM_]=1", "a; let y=_PARAM_"],
)  # fmt: skip
def test_arithmetic_takes_only_numbers(arguments):
    by_hand = f"/usr/bin/printf %s, {arguments.replace('_PARAM_', '2')}"
    assert run(f"%s, {arguments}", "2") == outcome(["/bin/bash", "--norc", "-c", by_hand])
    with pytest.raises(BadVariable, match="not a whole number"):
        run(arguments, "N[$(touch owned)]")


def test_a_value_in_a_variables_name_is_only_a_name():
    assert run("%s, ${HO_PARAM_} ${NO_PARAM_:-b}", "ME") == (0, "/home/ana,b,")
    with pytest.raises(BadVariable, match=r"^\$HOLE is not set"):
        run("${HO_PARAM_}", "LE")
    with pytest.raises(BadVariable, match="cannot be part of a variable's name"):
        run("${HO_PARAM_}", "LE:-b")


def test_bash_reads_no_start_up_file(tmp_path):
    (tmp_path / ".bashrc").write_text("echo read")
    variables = {"BASH_ENV": ".bashrc", "HOME": str(tmp_path), "SSH_CLIENT": "x", "N": "3"}
    assert run("$N", variables=variables) == (0, "3")


def test_without_bash_only_what_sh_reads_alike_runs(monkeypatch):
    monkeypatch.setattr(shell, "script_shell", lambda _: "/bin/sh")
    assert run("%s, $((N + 1)) ${NO:-b} _PARAM_ > f 2>&1 && cat f", "c d") == (0, "4,b,c d,")
    for arguments in ("&> f", "| cat", "{a,b}", "$'a'", "<(true)", "<<< a", "${X/1/2}", ">& f"):
        with pytest.raises(shell.NoShell, match="no bash"):
            run(arguments)


def test_a_command_for_sh_itself_is_left_alone():
    for words in (["/bin/sh", "-c", "echo $NO"], ["/bin/sh", "-c", "echo ${1}", "sh", "a b"]):
        assert shell.startable(words, {}) == words


def test_any_text_is_read_or_refused():
    pieces = [*"'\"\\$`;&|<>(){}[]#: a=\n", "_PARAM_", "${X", "$((", "[[ ", " ]]", "case ", " in "]
    chance, refused = random.Random(5), 0
    for _ in range(3000):
        try:
            assert "\0" not in "".join(command("".join(chance.choices(pieces, k=8)), "1"))
        except ValueError:
            refused += 1
    assert 0 < refused < 3000
    with pytest.raises(ValueError, match="limit of 50"):
        command('"$(' * 1000)

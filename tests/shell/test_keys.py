import shutil
import subprocess
from pathlib import Path

import pytest
from minishell import public_key
from sites import admin, lines_in, records, write

from gridkit.base.errors import BadInput
from gridkit.shell.keys import read_keys

KEY = public_key("ana")
ENCODED = KEY.split()[1]


@pytest.mark.parametrize(
    "text",
    [
        f"\ufeff# sent by mail\r\n\r\n  {KEY} and more words\r\n",
        f'---- BEGIN SSH2 PUBLIC KEY ----\nComment: "a \\\nb"\n{ENCODED[:64]}\n{ENCODED[64:]}\n---- END SSH2 PUBLIC KEY ----\n',
        f"---- BEGIN SSH2 PUBLIC KEY ---- \nComment: a \\ \nb \n{ENCODED} \n---- END SSH2 PUBLIC KEY ---- ",
    ],
)
def test_keys_as_people_send_them(tmp_path, text):
    (tmp_path / "key").write_bytes(text.encode())
    assert [key.line for key in read_keys(f"{tmp_path}/key", "ana")] == [f"ssh-ed25519 {ENCODED}"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f'command="sh" {KEY}', "no options"),
        (f"ssh-ed25519 {ENCODED[:40]}\n{ENCODED[40:]}", "on one line"),
        (f"ssh-rsa {ENCODED}", "damaged"),
        ("-----BEGIN OPENSSH PRIVATE KEY-----", "private key"),
        ("", "no key"),
    ],
)
def test_bad_keys(tmp_path, text, cause):
    with pytest.raises(BadInput, match=cause):
        read_keys(str(write(tmp_path / "key", text)), "ana")


@pytest.mark.ssh
@pytest.mark.parametrize("kind", ["ed25519 256", "ecdsa 384", "rsa 2048", "rsa 1024"])
def test_fingerprints_are_those_of_ssh_keygen(tmp_path, kind):
    keygen, (name, bits) = shutil.which("ssh-keygen"), kind.split()
    subprocess.run(
        [keygen, "-q", "-t", name, "-b", bits, "-N", "", "-f", tmp_path / "id"], check=True
    )
    if bits == "1024":
        with pytest.raises(BadInput, match="2048 bits"):
            read_keys(f"{tmp_path}/id.pub", "ana")
    else:
        expected = subprocess.check_output([keygen, "-lf", tmp_path / "id.pub"], text=True).split()[
            1
        ]
        assert read_keys(f"{tmp_path}/id.pub", "ana")[0].fingerprint == expected


def test_the_block_is_kept_up_to_date_and_other_lines_are_left(gk):
    mine = public_key("admin")
    write("authorized_keys", mine)
    admin("scientist add ana --key", write("ana.pub", KEY))
    admin("authorized-keys --install authorized_keys")
    admin("scientist add ben --key", write("ben.pub", public_key("ben")))
    first, begin, ana, ben, end = lines_in("authorized_keys")
    assert (first, begin[:15], end[:13]) == (mine, "# BEGIN gridkit", "# END gridkit")
    assert ana.startswith('restrict,command="')
    assert ana.endswith(f'gk-shell ana" ssh-ed25519 {ENCODED} ana')
    assert admin("authorized-keys").stdout == f"{ana}\n{ben}\n"
    assert "ana's" in admin("scientist add cy --key ana.pub", status=2).stderr
    assert (
        "another line" in admin("scientist add cy --key", write("admin.pub", mine), status=2).stderr
    )
    admin("scientist remove ana")
    assert lines_in("authorized_keys") == [mine, begin, ben, end]
    assert Path("authorized_keys").stat().st_mode & 0o777 == 0o600
    assert "cy" not in admin("scientist list").stdout


def test_a_restored_site_takes_the_keys_over_only_from_one_that_is_gone(
    gk, home, tmp_path, monkeypatch
):
    admin("scientist add ana --key", write("ana.pub", KEY))
    admin("authorized-keys --install authorized_keys")
    admin("backup copy")
    monkeypatch.setenv("GRIDKIT_HOME", str(tmp_path / "copy"))
    assert "authorized_keys leads to" in admin("check", status=1).stdout
    admin("authorized-keys --install authorized_keys", status=2)
    home.rename("lost")
    admin("authorized-keys --install authorized_keys")
    _, line, _ = lines_in("authorized_keys")
    assert f"GRIDKIT_HOME={tmp_path}/copy " in line
    assert "leads to" not in admin("check", status=None).stdout


def test_vos_may_be_given_between_commas(gk):
    gk("gk-admin", "scientist", "add", "vera", "--vo", "fusion,atlas", "--vo", "/cms/Role=x")
    gk("gk-admin", "scientist", "set", "vera", "--vo", "fusion,,atlas", status=2)
    listed = {each["nick"]: each["vos"] for each in records("gk-admin", "scientist", "list")}
    assert listed["vera"] == ["fusion", "atlas", "/cms/Role=x"]

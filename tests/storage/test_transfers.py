"""Downloads, uploads and credentials, against a small HTTPS server."""

import random
import threading
from contextlib import suppress
from pathlib import Path

import pytest

from gridkit.base.errors import BadInput
from gridkit.bundle.transfers import StorageRules
from gridkit.node.storage.cache import LARGE, FetchedCache
from gridkit.node.storage.credentials import choose_access
from gridkit.storage import faults
from gridkit.storage.access import Access
from gridkit.storage.faults import TransferFailed
from gridkit.storage.mover import Mover
from gridkit.storage.upload import Upload
from gridkit.storage.urls import Url


@pytest.fixture
def connect(authority, monkeypatch):
    monkeypatch.setattr("gridkit.storage.mover._FIRST_PAUSE", 0)
    movers = []

    def connect(**fields):
        movers.append(Mover(Access(**{"trusted_cas": str(authority.trusted), **fields})))
        return movers[-1]

    yield connect
    for mover in movers:
        mover.close()


def download(mover, *urls, seconds=0):
    mover.persist(list(map(Url, urls)), lambda server, url: server.get(url, "got"), seconds)
    return Path("got").read_bytes()


def fault_of(work, *args):
    with pytest.raises(TransferFailed) as caught:
        work(*args)
    return caught.value


def upload_of(web, data, attempt, owner="job/0"):
    Path(name := f"{attempt}").write_bytes(data)
    return Upload(name, Url(web.url("out")), owner, attempt, f"spare{attempt}")


def publish(mover, upload):
    mover.persist([upload.url], upload.publish, 0)


@pytest.mark.parametrize(
    ("answer", "kind"),
    [
        ((404, {}, b""), faults.MISSING),
        ((403, {}, b"secret"), faults.FORBIDDEN),
        ((500, {}, b"Unable to create /x; file path marked read/only"), faults.FORBIDDEN),
        ((503, {}, b""), faults.DOWN),
        ((200, {"Content-Length": 9}, b"cut"), faults.DAMAGED),
        ((200, {"Digest": "adler32=1"}, b"data"), faults.DAMAGED),
        ((200, {"Digest": f"md5={'A' * 22}=="}, b"data"), faults.DAMAGED),
        ((206, {}, b"part"), faults.REFUSED),
        ((302, {"Location": "/in"}, b""), faults.REFUSED),
        ((302, {"Location": "http://127.0.0.1/in?secret"}, b""), faults.REFUSED),
    ],
)
def test_each_fault_is_named_without_a_credential(web, connect, answer, kind):
    web.interfere = lambda *_: answer
    fault = fault_of(download, connect(token="secret"), web.url("in?secret"))
    assert (fault.kind, "secret" in fault.detail) == (kind, False)


def test_a_missing_file_is_not_mistaken_when_its_checksum_fails(web, connect):
    web.interfere = lambda method, _: method == "GET" and (500, {}, b"")
    assert fault_of(download, connect(), web.url("in")).kind == faults.MISSING


def test_only_what_may_pass_is_tried_again_and_the_next_replica_comes_first(web, other, connect):
    web.files["/in"], answers = b"data", [(503, {}, b""), (200, {"Digest": "adler32=1"}, b"x")]
    web.interfere = lambda *_: answers and answers.pop()
    assert download(connect(), web.url("in"), other.url("in"), seconds=60) == b"data"
    assert (len(web.requests), len(other.requests)) == (3, 1)


def test_a_certificate_of_an_unknown_authority_or_another_host_is_refused(web, authority, connect):
    assert fault_of(download, connect(trusted_cas="."), web.url("in")).kind == faults.UNTRUSTED
    with type(web)(authority, authority.issue("elsewhere")) as misnamed:
        assert fault_of(download, connect(), misnamed.url("in")).kind == faults.UNTRUSTED
    assert web.requests == misnamed.requests == []


def test_a_revocation_list_is_used_if_the_authority_has_one(web, authority, connect, tmp_path):
    web.files["/in"] = b"data"
    cas = authority.revoking("localhost", tmp_path / "cas")
    fault = fault_of(download, connect(trusted_cas=str(cas)), web.url("in"))
    assert (fault.kind, web.requests) == (faults.UNTRUSTED, [])
    next(cas.glob("*.r0")).rename(cas / "00000000.r0")  # as if it were another's
    assert download(connect(trusted_cas=str(cas)), web.url("in")) == b"data"


def test_credentials_stay_behind_at_a_redirect_which_must_be_to_a_listed_host(
    web, other, authority, connect
):
    other.files["/in"] = b"data"
    web.interfere = lambda *_: (307, {"Location": other.url("in", "https")}, b"")
    own = {"token": "t", "proxy": str(authority.identity), "only_hosts": True}
    fault = fault_of(download, connect(hosts=[web.host], **own), web.url("in"))
    assert (fault.kind, other.requests) == (faults.UNLISTED, [])
    assert download(connect(hosts=[web.host, other.host], **own), web.url("in")) == b"data"
    assert (web.credentials, other.credentials) == ({("Bearer t", True)}, {(None, False)})


def test_a_plain_web_server_gets_a_token_only_if_it_asks_and_never_the_sites(web, connect):
    web.files["/in"] = b"data"
    download(connect(token="t"), web.url("in", "https"))
    web.interfere = lambda *_: len(web.credentials) < 2 and (401, {}, b"")
    fault_of(download, connect(token="t", token_is_the_sites=True), web.url("in"))
    assert web.credentials == {(None, False)}
    assert download(connect(token="t"), web.url("in", "https")) == b"data"


def test_a_remote_scientist_with_a_credential_never_gets_the_sites(monkeypatch):
    for name in ("site", "node", "job"):
        Path(name).touch()
    monkeypatch.setenv("X509_USER_PROXY", "node")

    def chosen(own="", is_batch_job=True, **fields):
        rules = StorageRules(**{"sites": {"proxy": "site", "token_file": "site"}, **fields})
        access = choose_access(rules, {"X509_USER_PROXY": "job"}, own, is_batch_job=is_batch_job)
        return Path(access.proxy).name, Path(access.token_file).name

    assert chosen() == ("job", "")
    assert chosen(is_remote=True) == ("site", "site")
    assert chosen(is_remote=True, sites={}, is_batch_job=False) == ("", "")
    assert chosen(is_remote=True, own_proxy={}) == ("", "")
    assert chosen("job", is_remote=True, own_proxy={"user": "ann"}) == ("job", "")


@pytest.mark.parametrize("has_checksums", [True, False])
def test_a_large_input_is_fetched_once_but_never_served_stale(web, connect, has_checksums):
    web.has_checksums, url = has_checksums, Url(web.url("in"))
    server, caches = connect().protocol(url), [FetchedCache("cache"), FetchedCache("cache")]
    for at, byte in enumerate((b"a", b"a", b"a", b"b")):
        web.files["/in"] = byte * LARGE
        caches[at % 2].fetch(server, url, "got", threading.Event(), shared=True)
        assert Path("got").read_bytes() == byte * LARGE
        Path("got").write_text("spoiled by a workunit")
    assert web.requests.count(("GET", "/in")) == (2 if has_checksums else 4)
    for cache in caches:
        assert Path("cache").exists()
        cache.close(keep=False)
    assert not Path("cache").exists()


@pytest.mark.parametrize("has_checksums", [True, False])
def test_an_upload_that_is_damaged_never_gets_its_name(web, connect, has_checksums):
    web.has_checksums, web.stored = has_checksums, bytes.upper
    assert fault_of(publish, connect(), upload_of(web, b"data", 1)).kind == faults.DAMAGED
    assert "/out" not in web.files


def test_another_workunits_file_is_not_replaced_even_if_it_comes_late(web, connect):
    mover, late = connect(), upload_of(web, b"abba", 2)
    mover.persist([late.url], late.stage, 0)
    publish(mover, upload_of(web, b"baab", 1, "job/1"))
    assert fault_of(publish, mover, late).kind == faults.EXISTS
    assert web.files["/out"] == b"baab"


@pytest.mark.parametrize("is_xrootd", [True, False])
def test_of_two_workunits_that_want_one_name_only_one_gets_it(web, connect, is_xrootd):
    web.is_xrootd, movers, winners = is_xrootd, {b"one": connect(), b"two": connect()}, []

    def run(data):
        Path(name := data.decode()).write_bytes(data)
        upload = Upload(name, Url(web.url("out")), name, 1, f"{name}.spare")
        try:
            publish(movers[data], upload)
            winners.append(data)
        except TransferFailed as error:
            assert error.kind in (faults.EXISTS, faults.BUSY)
            upload.withdraw(movers[data].protocol(upload.url))

    run(b"one")
    for come_at in range(1, len(web.requests) + 1):
        for each in (web.files, web.requests, winners):
            each.clear()
        web.interfere = lambda *_, at=come_at: len(web.requests) == at and run(b"two")
        run(b"one")
        assert winners == [web.files["/out"]]
        assert not any(name.endswith(".part") for name in web.files)


def test_a_turn_that_ends_just_after_it_was_refused_is_still_waited_for(web, connect):
    web.is_xrootd, upload, asked = True, upload_of(web, b"data", 1), []
    held = f"{upload._turn.path}/anothers.part"
    web.files[held] = b"other"

    def refuse_and_then_leave(method, path):
        asked.extend([path] * (method == "MOVE"))
        if method == "MOVE" and len(asked) == 2:
            del web.files[held]
            return 409, {}, b""
        return None

    web.interfere = refuse_and_then_leave
    assert fault_of(publish, connect(), upload).kind == faults.BUSY
    assert "/out" not in web.files


def test_a_server_that_renames_no_folder_still_takes_an_upload(web, connect):
    web.interfere = lambda method, path: path.endswith(".new") and (501, {}, b"")
    publish(connect(), upload_of(web, b"data", 1))
    assert web.files["/out"] == b"data"


def test_an_earlier_attempt_that_stalls_at_any_request_cannot_spoil_the_winner(web, connect):
    publish(connect(), upload_of(web, b"first", 1))
    for stall_at in range(1, len(web.requests) + 1):
        web.files.clear()
        web.requests.clear()

        def run_the_winner(*_, stall_at=stall_at):
            if len(web.requests) == stall_at:
                publish(connect(), upload_of(web, b"winner", 2))

        web.interfere = run_the_winner
        fault_of(publish, connect(), upload_of(web, b"first", 1))
        assert web.files["/out"] == b"winner"


def test_an_earlier_attempt_that_comes_at_any_request_of_the_winner_cannot_spoil_it(web, connect):
    publish(connect(), upload_of(web, b"winner", 2))
    for come_at in range(1, len(web.requests) + 1):
        web.files.clear()
        web.requests.clear()

        def run_the_earlier(*_, come_at=come_at):
            if len(web.requests) == come_at:
                with suppress(TransferFailed):
                    publish(connect(), upload_of(web, b"first", 1))

        web.interfere = run_the_earlier
        publish(connect(), upload_of(web, b"winner", 2))
        assert web.files["/out"] == b"winner"


def test_any_text_is_refused_or_has_one_spelling_that_names_the_same_file():
    dice, accepted = random.Random(1), 0
    pieces = [*"ab/ %#?*.:@[é\n,", "%20", "%0a", "%2e%2e", "%ff", "/.."]
    for _ in range(3000):
        start = dice.choice(["davs://h/", "root://h:1//", "gsiftp://", "srm://h/"])
        try:
            url = Url(start + "".join(dice.choices(pieces, k=dice.randrange(6))))
        except BadInput:
            continue
        again, accepted = Url(url.plain), accepted + 1
        assert (again.server, again.path, again.plain) == (url.server, url.path, url.plain)
        assert set(url.plain + url.target).isdisjoint(" \n#") and ".." not in url.path.split("/")
    assert accepted > 300


def test_a_download_whose_end_cannot_be_told_from_a_cut_is_refused(web, connect):
    web.interfere = lambda *_: (200, {"Content-Length": ""}, b"cut")
    assert fault_of(download, connect(), web.url("in")).kind == faults.REFUSED


def test_finding_the_same_bytes_gives_a_later_attempt_no_right_to_replace_them(web, connect):
    web.files["/out"] = b"theirs"
    publish(connect(), upload_of(web, b"theirs", 1))
    assert fault_of(publish, connect(), upload_of(web, b"other", 2)).kind == faults.EXISTS
    assert web.files == {"/out": b"theirs"}


def test_an_attempt_with_the_same_bytes_hands_on_its_right_to_replace_them(web, connect):
    for attempt, data in enumerate((b"same", b"same", b"last"), 1):
        publish(connect(), upload_of(web, data, attempt))
    assert web.files["/out"] == b"last"


def test_an_output_cannot_have_the_name_of_a_receipt(web):
    with pytest.raises(BadInput, match="gridkit's own"):
        Upload("file", upload_of(web, b"", 1).receipt, "job/1", 1, "spare")


def test_a_rename_whose_answer_is_lost_counts(web, connect):
    def rename_and_hang_up(method, path):
        if method == "MOVE" and path in web.files:
            web.files["/out"] = web.files.pop(path)
            raise ConnectionError

    web.interfere = rename_and_hang_up
    publish(connect(), upload_of(web, b"data", 1))
    assert web.files["/out"] == b"data"


@pytest.mark.parametrize("headers", [{}, {"Content-Length": ""}])
def test_a_download_stops_at_its_cap_whether_or_not_its_size_is_told(web, connect, headers):
    web.interfere, url = lambda *_: (200, headers, bytes(1001)), Url(web.url("in"))
    assert fault_of(connect().protocol(url).get, url, "got", 1000).kind == faults.TOO_LARGE
    assert not Path("got").exists() or Path("got").stat().st_size <= 1000


def test_a_token_file_may_be_saved_on_windows(tmp_path):
    (tmp_path / "token").write_bytes(b"\xef\xbb\xbfabc.def\r\n")
    access = Access(token_file=str(tmp_path / "token"))
    assert access.token_for(Url("https://localhost/file")) == "abc.def"

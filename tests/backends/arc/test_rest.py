"""Credentials, connections and the reading of a server's answers."""

import base64
import contextlib
import json
import random
import shutil
import time

import pytest
from servers.arc_standin import ArcStandIn, authority, information

from gridkit.backends.arc.connection import TooLong, Unreachable
from gridkit.backends.arc.credentials import BadCredential, Credential
from gridkit.backends.arc.information import description, read_queues
from gridkit.backends.arc.settings import service_url


@pytest.mark.parametrize("arc", ["1.0", "1.1"], indirect=True)
def test_the_newest_version_is_used_and_none_one_or_two_jobs_are_read(arc, connect):
    rest, text = connect(), '&(jobname="x")(queue="{}")'
    assert rest.states() == {}
    assert arc.requests[-1][2].startswith(f"/arex/rest/{arc.version}/jobs")
    ((first, _),) = rest.create([text.format("grid")])
    assert rest.states() == {first: "PREPARING"}
    (second, _), refused = rest.create([text.format("grid"), text.format("none")])
    assert refused == ("", "Requested queue does not match")
    assert rest.states().keys() == {first, second}


def test_a_proxy_is_read_again_once_it_has_been_renewed(arc, connect, tmp_path):
    proxy = authority().proxy("alice", tmp_path / "proxy", seconds=-60)
    rest = connect(X509_USER_PROXY=proxy)
    with pytest.raises(BadCredential, match=f"the proxy {proxy} expired at"):
        rest.states()
    assert not arc.requests
    for user in ("alice", "bob"):
        authority().proxy(user, proxy, seconds=3600)
        rest.states()
        assert arc.requests[-1][0] == user
    assert abs(rest.server.credential.read()[1] - time.time() - 3600) < 600


def test_a_token_that_is_expired_damaged_or_unknown_is_named(connect, tmp_path):
    claims = base64.urlsafe_b64encode(b'{"exp": 1000000}').decode().rstrip("=")
    for text, said in (
        (f"e30.{claims}.c2ln", "expired at 1970"),
        ("one\r\nHost: other", "is damaged"),
        ("unknown", "does not accept the token"),
    ):
        (tmp_path / "token").write_text(text)
        with pytest.raises((BadCredential, Unreachable), match=said):
            connect().states()


def test_a_damaged_proxy_is_only_ever_a_bad_credential(tmp_path):
    whole, seeded = authority().proxy("alice", tmp_path / "proxy").read_bytes(), random.Random(1)
    credential, refused = Credential({"X509_USER_PROXY": str(tmp_path / "proxy")}), 0
    for _ in range(60):
        at = seeded.randrange(400)
        (tmp_path / "proxy").write_bytes(whole[:at] + whole[at + seeded.randint(1, 40) :])
        try:
            credential.read()
        except BadCredential:
            refused += 1
    assert refused > 30


def test_a_server_with_another_ca_or_name_is_told_nothing(arc, connect, tmp_path):
    for rest in (connect(cas=tmp_path), connect(arc.url.replace("localhost", "127.0.0.1"))):
        with pytest.raises(Unreachable, match=r"certificate of .* is not trusted"):
            rest.states()
    assert not arc.requests


def test_a_revoked_certificate_is_not_trusted(arc, connect, tmp_path):
    with pytest.raises(Unreachable, match="certificate revoked"):
        connect(cas=authority().revoking("localhost", tmp_path / "cas")).states()


def test_a_revocation_list_that_comes_later_is_used(arc, connect, tmp_path):
    rest = connect(cas=shutil.copytree(authority().trusted, tmp_path / "cas"))
    rest.states()
    rest.server.close()
    authority().revoking("localhost", tmp_path / "cas")
    with pytest.raises(Unreachable, match="certificate revoked"):
        rest.states()


def test_a_redirect_is_followed_only_on_the_same_server(arc, connect, tmp_path):
    def redirect_to(url):
        target = f"{url}/rest/1.0/info"
        arc.intercept = lambda asked: "schema" in asked.path and asked.answer(307, Location=target)

    redirect_to(arc.url)
    assert connect().information() == information(["grid"])
    with contextlib.closing(ArcStandIn(tmp_path / "other")) as other:
        for url in (other.url, arc.url.replace("https", "http")):
            redirect_to(url)
            with pytest.raises(Unreachable, match="sent to no other host"):
                connect().information()
        assert not other.requests


def test_a_server_that_asks_for_a_rest_gets_it(arc, connect):
    rest, arc.intercept = connect(), lambda asked: asked.answer(503, Retry_After=600)
    for _ in range(3):
        with pytest.raises(Unreachable, match="503"):
            rest.states()
    assert len(arc.requests) == 1


def test_answers_that_are_too_long_cut_short_or_not_arcs_are_refused(arc, connect):
    def cut(asked):
        asked.close_connection = True
        return asked.answer(200, b"{}", Content_Length=10)

    (rest := connect()).states()
    for arc.intercept, fault in (
        (lambda asked: asked.answer(200, Content_Length=1 << 40), TooLong),
        (cut, Unreachable),
        (lambda asked: asked.answer(200, b"<html>"), Unreachable),
        (lambda asked: asked.answer(200, b"[" * 100000), Unreachable),
    ):
        with pytest.raises(fault):
            rest.states()
    jobs = [{"id": "../x", "state": "A"}, {"id": ["y"]}, 3, {"id": "z", "state": "\x1b[2J"}]
    arc.intercept = lambda asked: asked.answer(200, {"job": jobs})
    ((job, state),) = rest.states().items()
    assert job == "z" and "\x1b" not in state


def test_a_range_that_the_server_passes_over_is_applied_here(arc, connect):
    (rest := connect()).states()
    arc.intercept, got = lambda asked: asked.answer(200, b"abcdef"), []
    rest.get("job", "news", got.append, 100, start=4)
    assert b"".join(got) == b"ef"


def test_each_queue_is_described_by_its_own_share(tmp_path):
    queues = read_queues(information(["grid", "long"]), str(tmp_path))
    assert [(name, x.seconds, x.idle, x.usable) for name, x in sorted(queues.items())] == [
        ("grid", 7200, 4, 4),
        ("long", 7200, 4, 4),
    ]
    ad = description(str(tmp_path), "long")
    assert (ad["GlueCEName"], ad["GlueHostOperatingSystemName"]) == ("long", "almalinux")
    assert list(ad["GlueHostApplicationSoftwareRunTimeEnvironment"].strings) == ["ENV/PY"]


def test_any_value_anywhere_in_the_information_gives_sound_queues(tmp_path):
    def places(node):
        for key in node if isinstance(node, dict) else range(len(node)):
            yield node, key
            yield from places(node[key]) if isinstance(node[key], (dict, list)) else ()

    odd = [
        None,
        5,
        "",
        "-1",
        "9" * 30,
        "a\ndn: x=y",
        '"',
        "\ud800",
        [],
        [[]],
        {},
        {"ID": {}},
        "true",
    ]
    seeded = random.Random(1)
    for _ in range(100):
        document = json.loads(json.dumps(information(["grid"])))
        node, key = seeded.choice(list(places(document)))
        node[key] = seeded.choice(odd)
        for name, queue in read_queues(document, str(tmp_path)).items():
            assert queue.usable >= max(1, queue.idle) and queue.seconds >= 0
            assert description(str(tmp_path), name)["GlueCEName"] == name


def test_urls_are_completed_and_others_are_refused():
    for text in ("CE.org", "https://ce.org/arex/", "https://ce.org:443/arex/rest/1.0"):
        assert service_url(text) == "https://ce.org:443/arex"
    for text in ("http://ce.org/arex", "https://me@ce.org", "ce.org:0", "ce.org/a b", "ce.org?x"):
        with pytest.raises(ValueError, match="is not like"):
            service_url(text)

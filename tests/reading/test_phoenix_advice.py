"""What the proxy says at the start. The stand-in answers as Phoenix's OAuth discovery does."""

import asyncio

import pytest
from aiohttp import web

from freshspan.proxy.reading.phoenix import advice
from support.reading import stand_in

PROXY = "http://127.0.0.1:4318"


def phoenix(version="20.26.1", has_login=True, root_url=None, trusts_the_proxy=True):
    async def answer(request):
        headers = {"x-phoenix-server-version": version} if version else {}
        if not has_login:
            return web.Response(status=404, headers=headers)
        scheme = request.headers["X-Forwarded-Proto"] if trusts_the_proxy else "http"
        return web.json_response({"issuer": root_url or f"{scheme}://{request.host}"}, headers=headers)

    return answer


@pytest.fixture
def warnings_about(caplog):
    def run(backend):
        with stand_in(backend) as url:
            asyncio.run(advice.advise(url, PROXY))
        return caplog.text

    return run


@pytest.mark.parametrize(
    "backend",
    [phoenix(), phoenix("20.13.0", has_login=False), phoenix("", root_url="http://other.example")],
    ids=["log-in works", "no log-in", "not Phoenix"],
)
def test_nothing_is_said_if_nothing_is_amiss(warnings_about, backend):
    assert warnings_about(backend) == ""


@pytest.mark.parametrize("version", ["19.6.0", "20.12.9", "20.27.0", "21.0.0"])
def test_a_version_that_is_not_supported(warnings_about, version):
    assert f"Phoenix is version {version}, and the proxy supports 20.13 to 20.26" in warnings_about(
        phoenix(version)
    )


def test_a_phoenix_that_gives_another_address(warnings_about):
    assert "PHOENIX_ROOT_URL" in warnings_about(phoenix(root_url="http://phoenix.example"))


def test_a_phoenix_that_takes_the_proxy_for_every_client(warnings_about):
    text = warnings_about(phoenix(trusts_the_proxy=False))
    assert "FORWARDED_ALLOW_IPS" in text
    assert "PHOENIX_ROOT_URL" not in text


def test_it_waits_for_a_phoenix_that_is_starting(warnings_about, monkeypatch):
    monkeypatch.setattr(advice, "_RETRY_SECONDS", 0)
    failures = [502, 503]

    async def starting(request):
        return web.Response(status=failures.pop()) if failures else await phoenix("19.6.0")(request)

    assert "19.6.0" in warnings_about(starting)

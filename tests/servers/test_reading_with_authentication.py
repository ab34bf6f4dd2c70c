"""A Phoenix that asks for keys, under a path prefix: the proxy gives each caller only what Phoenix would."""

import json
import secrets
from contextlib import closing
from functools import partial
from http.client import HTTPConnection

import aiohttp
import pytest
import requests
from aiohttp import web
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from yarl import URL

from support import servers, shop
from support.backends import Backend, browser_page, hex_id, wait_until
from support.proxy import running_proxy
from support.reading import stand_in

pytestmark = pytest.mark.servers

#: Only the first turn's spans hold it.
EARLIER = shop.TURNS[0][0]
ADMIN_SECRET, PASSWORD = (f"a1{secrets.token_hex(20)}" for _ in range(2))
ADMIN = {"Authorization": f"Bearer {ADMIN_SECRET}"}


class Setting:
    def __init__(self, phoenix_url, proxy):
        self.phoenix_url, self.proxy, self.project = phoenix_url, proxy, Backend()
        rig = self.project.rig(window="delta", resend=False)
        shop.converse(rig, shop.Flat, "s")
        exporter = OTLPSpanExporter(endpoint=f"{phoenix_url}/v1/traces", headers=ADMIN)
        assert exporter.export(rig.spans).name == "SUCCESS"
        listing = f"{phoenix_url}/v1/projects/{self.project.name}/spans"
        wait_until(lambda: hex_id(rig.spans[-1]) in requests.get(listing, headers=ADMIN).text, "the spans")
        self.span_id = hex_id(rig.spans[-2])

    def graphql(self, query, headers):
        return requests.post(f"{self.proxy.url}/graphql", json={"query": query}, headers=headers)

    def read_the_span(self, headers):
        """In each of the ways that the proxy restores."""
        url, name = self.proxy.url, self.project.name
        query = {
            "select": {"it": {"key": "input.value"}},
            "filter": {"condition": f"span_id == '{self.span_id}'"},
        }
        return [
            self.graphql(f'{{getSpanByOtelId(spanId: "{self.span_id}") {{attributes}}}}', headers),
            requests.get(f"{url}/v1/projects/{name}/spans", {"span_id": self.span_id}, headers=headers),
            requests.get(
                f"{url}/v1/projects/{name}/spans/otlpv1", {"span_id": self.span_id}, headers=headers
            ),
            requests.post(
                f"{url}/v1/spans?project_name={name}",
                json={"queries": [query]},
                headers={"Accept": "application/json", **headers},
            ),
        ]


async def gateway(phoenix_url, request):
    """Phoenix under a prefix expects a gateway in front of it that takes the prefix off."""
    if not request.path.startswith("/phoenix/"):
        return web.Response(status=404)
    url = URL(phoenix_url + request.raw_path.removeprefix("/phoenix"), encoded=True)
    headers = {**request.headers, "Accept-Encoding": "identity"}
    async with aiohttp.request(
        request.method, url, headers=headers, data=await request.read(), allow_redirects=False
    ) as reply:
        kept = [pair for pair in reply.headers.items() if pair[0].lower() != "transfer-encoding"]
        return web.Response(status=reply.status, headers=kept, body=await reply.read())


@pytest.fixture(scope="module")
def setting():
    with (
        servers.phoenix(
            PHOENIX_ENABLE_AUTH="true",
            PHOENIX_SECRET=f"a1{secrets.token_hex(20)}",
            PHOENIX_ADMIN_SECRET=ADMIN_SECRET,
            PHOENIX_DEFAULT_ADMIN_INITIAL_PASSWORD=PASSWORD,
            PHOENIX_HOST_ROOT_PATH="/phoenix",
        ) as phoenix,
        stand_in(partial(gateway, phoenix.url)) as front,
        running_proxy(f"{front}/phoenix") as proxy,
    ):
        yield Setting(phoenix.url, proxy)
        assert ADMIN_SECRET not in proxy.output


def assert_restored(replies):
    assert [(reply.status_code, EARLIER in reply.text) for reply in replies] == [(200, True)] * len(replies)


def assert_refused(replies):
    assert [(reply.status_code, "order" in reply.text) for reply in replies] == [(401, False)] * len(replies)


@pytest.mark.parametrize(
    "headers", [{}, {"Authorization": "Bearer wrong"}, {"Cookie": "phoenix-access-token=no"}]
)
def test_a_caller_without_a_valid_key_gets_nothing_right_after_another_has_read(setting, headers):
    assert_restored(setting.read_the_span(ADMIN))
    assert_refused(setting.read_the_span(headers))


def test_a_key_stops_working_when_it_is_deleted(setting):
    created = setting.graphql('mutation {createSystemApiKey(input: {name: "k"}) {jwt apiKey {id}}}', ADMIN)
    key = created.json()["data"]["createSystemApiKey"]
    headers = {"Authorization": f"Bearer {key['jwt']}"}
    assert_restored(setting.read_the_span(headers))
    deletion = f'mutation {{deleteSystemApiKey(input: {{id: "{key["apiKey"]["id"]}"}}) {{__typename}}}}'
    requests.post(
        f"{setting.phoenix_url}/graphql", json={"query": deletion}, headers=ADMIN
    ).raise_for_status()
    assert_refused(setting.read_the_span(headers))


def test_logging_in_and_reading_a_span_in_the_browser(setting):
    with browser_page() as page:
        page.goto(setting.proxy.url)
        page.get_by_role("textbox", name="Email").fill("admin@localhost")
        page.get_by_label("Password").first.fill(PASSWORD)
        page.get_by_role("button", name="Log In").click()
        # Phoenix has its first administrator choose a new password.
        page.get_by_label("Old Password").fill(PASSWORD)
        for label in ("New Password", "Confirm Password"):
            page.get_by_label(label).fill(f"{PASSWORD}B!")
        page.get_by_role("button", name="Reset Password").click()
        page.get_by_role("textbox", name="Email").fill("admin@localhost")
        page.get_by_label("Password").first.fill(f"{PASSWORD}B!")
        page.get_by_role("button", name="Log In").click()
        page.get_by_text(setting.project.name).first.wait_for()

        page.goto(f"{setting.proxy.url}/phoenix/redirects/spans/{setting.span_id}")
        page.get_by_role("tabpanel", name="Info").get_by_text(EARLIER).first.wait_for()
        assert page.url.startswith(setting.proxy.url)
    assert_refused(setting.read_the_span({}))


def test_oauth_discovery_names_the_proxy_and_consent_is_taken(setting):
    root = f"{setting.proxy.url}/phoenix"
    discovery = requests.get(f"{root}/.well-known/oauth-authorization-server").json()
    assert discovery["issuer"] == root

    user = f'email: "a@example.com", username: "a", password: "{PASSWORD}", role: MEMBER'
    setting.graphql(f"mutation {{createUser(input: {{{user}}}) {{__typename}}}}", ADMIN).raise_for_status()
    callback = "http://127.0.0.1:1/callback"
    client = requests.post(discovery["registration_endpoint"], json={"redirect_uris": [callback]}).json()
    decision = {
        "client_id": client["client_id"],
        "redirect_uri": callback,
        "state": secrets.token_urlsafe(32),
        "code_challenge": secrets.token_urlsafe(32),
        "code_challenge_method": "S256",
        "response_type": "code",
        "approved": True,
    }
    with requests.Session() as browser:
        browser.post(f"{root}/auth/login", json={"email": "a@example.com", "password": PASSWORD})
        own, foreign = (
            browser.post(f"{root}/oauth2/authorize/decision", json=decision, headers={"Origin": origin})
            for origin in (setting.proxy.url, "http://elsewhere.example")
        )
    assert "code=" in own.json()["redirect_to"]
    assert foreign.status_code == 403
    assert "PHOENIX_ROOT_URL" not in setting.proxy.output


def test_each_address_has_its_own_limit_on_log_ins(setting):
    def log_in(address):
        proxy = URL(setting.proxy.url)
        with closing(HTTPConnection(proxy.host, proxy.port, source_address=(address, 0))) as connection:
            body = json.dumps({"email": f"{secrets.token_hex(4)}@example.com", "password": "wrong"})
            connection.request("POST", "/phoenix/auth/login", body, {"Content-Type": "application/json"})
            return connection.getresponse().status

    assert any(log_in("127.0.0.2") == 429 for _ in range(100))
    assert log_in("127.0.0.3") == 401
    assert "FORWARDED_ALLOW_IPS" not in setting.proxy.output

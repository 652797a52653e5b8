import re

import pytest

from tests.incidents import write_settings
from tests.web.consoles import METRICS_TOKEN, TOKEN, ConsoleClient
from vedette import incidents
from vedette.web import access
from vedette.web.app import create_app

ROUTE_VALUES = {"number": 1, "action": "close", "address": "192.168.1.101", "filename": "theme.css"}


def list_routes(app):
    """Return each method and path in the application's URL map, so that new routes are covered automatically."""
    routes = [
        (method, rule.build({name: ROUTE_VALUES[name] for name in rule.arguments})[1])
        for rule in app.url_map.iter_rules()
        for method in sorted(rule.methods)
    ]
    assert len(routes) > 30
    return [*routes, ("GET", "/nowhere"), ("DELETE", "/")]


@pytest.mark.parametrize(
    "credentials",
    [
        {},
        {"headers": {"Authorization": "Bearer wrong"}},
        {"headers": {"Authorization": "Bearer "}},
        {"headers": {"Cookie": f"vedette_localhost={TOKEN}"}},
        {"query_string": {"token": ""}},
        {"query_string": {"token": "é" + TOKEN}},
        {"query_string": {"token": METRICS_TOKEN}},
    ],
)
def test_every_route_refuses_a_request_without_the_token(app, site, credentials):
    client = app.test_client(use_cookies=False)
    for method, path in list_routes(app):
        response = client.open(path, method=method, data={"incident": 1}, **credentials)
        assert response.status_code == 401, (method, path)
        assert site.name not in response.text
    assert incidents.count(site)["open"] == 2


def test_the_metrics_token_opens_nothing_else(app):
    client, headers = app.test_client(), {"Authorization": f"Bearer {METRICS_TOKEN}"}
    allowed_paths = {
        path
        for method, path in list_routes(app)
        if client.open(path, method=method, headers=headers).status_code != 401
    }
    assert allowed_paths == {"/metrics"}


def test_every_change_needs_the_csrf_token_of_its_session_and_the_same_origin(app, site, console_client):
    other_client = ConsoleClient(app)
    for path in (path for method, path in list_routes(app) if method == "POST"):
        form = {"incident": 1, "token": TOKEN, "csrf": console_client.csrf_token}
        for origin in ("https://other.example", "http://localhost:9", "null"):
            assert console_client.client.post(path, data=form, headers={"Origin": origin}).status_code == 403, path
        for csrf_token in ("", other_client.csrf_token) if path != "/login" else ():
            assert console_client.client.post(path, data=form | {"csrf": csrf_token}).status_code == 403, path
    assert incidents.count(site)["open"] == 2


def test_a_script_may_send_the_token_itself(app, site):
    client, headers = app.test_client(), {"Authorization": f"Bearer {TOKEN}"}
    assert client.post("/incidents/close", data={"incident": 1}, headers=headers).status_code == 303
    assert client.post("/incidents/close", data={"incident": 9}, headers=headers).status_code == 400
    assert incidents.count(site)["closed"] == 1


def test_only_loopback_and_the_listed_hosts_are_answered(site):
    write_settings(site, '[console]\nhosts = ["Gateway.example"]')
    client = create_app(site, TOKEN, METRICS_TOKEN).test_client()
    expected = {
        "127.0.0.1:1": 200,
        "[::1]": 200,
        "gateway.example": 200,
        "other.example": 421,
        "127.0.0.1.example": 421,
    }
    bearer = {"Authorization": f"Bearer {TOKEN}"}
    assert {host: client.get("/", headers={"Host": host, **bearer}).status_code for host in expected} == expected


def test_the_printed_link_signs_in_and_redirects_to_a_url_without_the_token(app):
    response = app.test_client().get(f"/devices?search=a&token={TOKEN}")
    cookie = response.headers["Set-Cookie"]
    assert (response.status_code, response.location) == (303, "/devices?search=a")
    assert "HttpOnly" in cookie
    assert "SameSite" in cookie
    assert TOKEN not in cookie


@pytest.mark.parametrize(
    "return_to", ["//other.example", "/\\other.example", "https://other.example", "/\tx", "/a\r\nB: c"]
)
def test_a_form_never_redirects_to_another_site(app, return_to):
    assert app.test_client().post("/login", data={"token": TOKEN, "return_to": return_to}).location == "/"


def test_a_session_ends_on_sign_out_and_on_expiry(app, console_client, monkeypatch):
    cookie = console_client.client.get_cookie("vedette_localhost").value
    console_client.post("/logout")
    console_client.client.set_cookie("vedette_localhost", cookie)
    assert "Sign in" in console_client.get("/", 401)
    expired_client = ConsoleClient(app)
    monkeypatch.setattr(access, "SESSION_LIFETIME_S", -1)
    assert "Sign in" in expired_client.get("/", 401)


def test_every_response_forbids_external_content(app, console_client):
    for client in (app.test_client(), console_client.client):
        for path in (path for method, path in list_routes(app) if method == "GET"):
            with client.get(path) as response:
                policy = response.headers["Content-Security-Policy"]
                assert policy.startswith("default-src 'none'")
                assert "unsafe" not in policy
                assert not re.search(r"(src|href|action)=\"(\w+:|//)", response.text)


def test_a_large_request_is_refused(console_client):
    assert console_client.client.post("/login", data={"token": "x" * 100_000}).status_code == 413

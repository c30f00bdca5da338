"""What the JSON API promises of its errors, its token and its schema."""

import pytest

from support.browser import dashboard, incident

TOKEN = "open-sesame-4711"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with dashboard(tmp_path_factory.mktemp("data"), dashboard_token=TOKEN) as running:
        running.client.headers["authorization"] = f"Bearer {TOKEN}"
        running.record(incident(agent="porter"))
        yield running


@pytest.mark.parametrize(
    ("kind", "advice"), [("anchor_lots", "Try anchor_lost."), ("LOOP", "Try loop."), ("?", "loop,")]
)
def test_a_misspelt_kind_is_refused_with_advice(site, kind, advice):
    answer = site.client.get("/api/v1/findings", params={"kind": kind})
    assert answer.status_code == 400 and advice in answer.json()["detail"]


def test_a_true_kind_may_have_no_findings(site):
    assert (site.items("findings", kind="loop"), len(site.items("findings", kind="anchor_lost"))) == ([], 1)


@pytest.mark.parametrize(
    ("header", "status"),
    [(f"bearer {TOKEN}", 200), (f"BEARER  {TOKEN}", 200), (f"bearer {TOKEN.upper()}", 401), (f"Basic {TOKEN}", 401)],
)
def test_the_scheme_has_any_case_and_the_token_only_its_own(site, header, status):
    assert site.client.get("/api/v1/health", headers={"authorization": header}).status_code == status


def test_the_schema_declares_the_errors_that_are_sent_and_the_token(site):
    document = site.client.get("/openapi.json")
    assert '"422"' not in document.text and "ValidationError" not in document.text
    schema = document.json()
    assert schema["security"] == [{"token": []}]
    assert schema["components"]["securitySchemes"]["token"]["scheme"] == "bearer"
    declared = schema["paths"]["/api/v1/findings"]["get"]["responses"]
    for query, status in [("limit=many", 400), ("session=nobody", 404)]:
        answer = site.client.get(f"/api/v1/findings?{query}")
        assert answer.status_code == status and str(status) in declared
        assert list(answer.json()) == schema["components"]["schemas"]["Error"]["required"]


def test_incidents_name_their_agent(site):
    [found], [finding] = site.items("incidents"), site.items("findings", open=True)
    assert (found["agent"], found["count"], found["finding"]) == ("porter", 1, finding["id"])

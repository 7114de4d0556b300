"""What the client sends, and what the stand-in answers, agree with GitHub's own description."""

from datetime import UTC, datetime

import jsonschema
import pytest

from slurmgate.forge import CommitStatus, Rules
from tests.support.forges import description
from tests.support.forges.github import TEMPLATES

pytestmark = pytest.mark.extended

HEAD = "a1" * 20


@pytest.fixture(scope="module")
def api():
    return description.load()


def resolved(api, node):
    for step in node.get("$ref", "").split("/")[1:]:
        api = api[step]
    return api if "$ref" in node else node


def check(api, schema, value, whole):
    """Every member must be described. Only with `whole` must all required ones be there."""
    schema = resolved(api, schema)
    if value is None:
        assert schema.get("nullable"), schema
        return
    own = {k: schema[k] for k in ("type", "enum", *["required"] * whole) if k in schema}
    assert own, schema
    jsonschema.validate(value, own)
    for item in value if isinstance(value, list) else ():
        check(api, schema["items"], item, whole)
    for name, member in value.items() if isinstance(value, dict) else ():
        check(api, schema["properties"][name], member, whole)


def operation_of(api, template):
    method, path = template.split()
    return api["paths"][path][method.lower()]


def answer_schema(api, template, status):
    answer = resolved(api, operation_of(api, template)["responses"][str(status)])
    schema = resolved(api, answer["content"]["application/json"]["schema"])
    return schema.get("oneOf", [schema])[0]


def test_every_exchange_is_as_described(api, github):
    github.approve(github.propose(HEAD), performed_via_github_app={"id": 1})
    github.approve(1)
    github.comment(1, "by a deleted user", by=None)
    for login in (github.login, "owner"):
        github.login = login
        with github.connect() as forge:
            forge.approval(1, Rules())
            forge.open_pull_requests()
            forge.comments_since(datetime(2026, 1, 1, tzinfo=UTC))
            forge.may_write("left-since")
            for state in ("pending", "success", "failure", "error"):
                forge.post_status(
                    HEAD, CommitStatus("slurmgate/a", state, "", "https://ci.example")
                )
                forge.keep_comment(1, state)
            forge.statuses(HEAD)

    assert {request.template for request in github.requests} == TEMPLATES
    for request in github.requests:
        operation = operation_of(api, request.template)
        parameters = [resolved(api, each) for each in operation.get("parameters", ())]
        queries = {each["name"]: each["schema"] for each in parameters if each["in"] == "query"}
        for name, text in request.query.items():
            check(api, queries[name], int(text) if text.isdigit() else text, whole=True)
        if request.body is not None:
            sent = operation["requestBody"]["content"]["application/json"]["schema"]
            check(api, sent, request.body, whole=True)
        answer = answer_schema(api, request.template, request.reply.status)
        check(api, answer, request.reply.body, whole=False)
        # A workflow's token is an app's. GET /user is the exception that the client expects.
        assert operation["x-github"]["enabledForGitHubApps"] == (request.path != "/user")


@pytest.mark.parametrize(
    "wrong", [{"status": "success"}, {"state": 1}, {"context": None}, {"creator": {"name": 3}}]
)
def test_a_difference_would_be_noticed(api, wrong):
    schema = answer_schema(api, "POST /repos/{owner}/{repo}/statuses/{sha}", 201)
    with pytest.raises((AssertionError, KeyError, jsonschema.ValidationError)):
        check(api, schema, wrong, whole=False)

"""The OpenAPI document is complete, accurate and backward compatible."""

import json

import pytest
from jsonschema_rs import Draft202012Validator

from tests.support.api import UserClient, assert_json_response
from tests.support.audio import TEST_CLIP
from tests.support.database import RELEASE_DATA_DIR
from tests.support.server import build_auth_header

pytestmark = pytest.mark.sqlite

DOCUMENTATION_KEYWORDS = {"description", "summary", "example", "examples"}


@pytest.fixture(scope="module")
def document(client):
    return assert_json_response(client.get("/openapi.json"))


def iterate_operations(document):
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            yield path, method, operation


def validate_schema(document, schema, value):
    Draft202012Validator({**schema, "components": document["components"]}).validate(value)


def test_operations_have_id_description_and_security(document):
    operation_ids = [operation["operationId"] for _, _, operation in iterate_operations(document)]
    assert len(set(operation_ids)) == len(operation_ids) > 20
    assert document["components"]["securitySchemes"]["bearer"]["scheme"] == "bearer"
    for path, _, operation in iterate_operations(document):
        assert operation["description"]
        assert all(parameter["description"] for parameter in operation.get("parameters", []))
        is_public = path in ("/healthz", "/readyz")
        assert operation.get("security") == (None if is_public else [{"bearer": []}])


def test_json_bodies_have_valid_examples(document):
    example_count = 0
    for _, _, operation in iterate_operations(document):
        for body in [*operation["responses"].values(), operation.get("requestBody", {})]:
            for media_type, content in body.get("content", {}).items():
                if media_type.endswith(("/json", "+json")):
                    schema = content["schema"].get("anyOf", [content["schema"]])[0]
                    component = document["components"]["schemas"][schema["$ref"].rpartition("/")[2]]
                    example = content.get("example") or component["examples"][0]
                    validate_schema(document, schema, example)
                    example_count += 1
    assert example_count > 100


def test_responses_match_document(document, client):
    user = UserClient(client).enroll_samples()
    ids = {"user_id": user.id, "sample_id": user.get_json("/predict")["sample_id"]}
    requests = [
        (dict.fromkeys(ids, "unknown"), {}),
        (ids, {"headers": {"Authorization": ""}}),
        (ids, {"headers": build_auth_header(UserClient(client).create_token())}),
        (ids, {"params": {"misspelled": 1}}),
        (ids, {"headers": {"Content-Length": str(2**33)}}),
        (ids, {"content": b"text"}),
        (ids, {"content": TEST_CLIP}),
        (ids, {"json": {"label": "anger"}}),
    ]
    statuses = set()
    for path, method, operation in iterate_operations(document):
        if path.endswith("events") or method == "delete":
            continue
        for path_params, options in requests:
            response = client.request(method, path.format(**path_params), **options)
            media_type = response.headers["content-type"]
            content = operation["responses"][str(response.status_code)]["content"][media_type]
            if media_type.endswith("json"):
                validate_schema(document, content["schema"], json.loads(response.content))
            statuses.add(response.status_code)
    assert statuses == {200, 201, 401, 403, 404, 413, 415, 422}


def find_changes(old, new, location=()):
    """Yield the location of each value in `old` that is missing or different in `new`."""
    if location[-1:] == ("parameters",):  # Their order has no meaning.
        old, new = (
            {f"{item['in']} {item['name']}": item for item in items} for items in (old, new)
        )
    if isinstance(old, dict) and isinstance(new, dict):
        for key, value in old.items():
            # Under `properties`, a key such as `summary` is the name of a field.
            if key in DOCUMENTATION_KEYWORDS and location[-1:] != ("properties",):
                continue
            if key in new:
                yield from find_changes(value, new[key], (*location, key))
            else:
                yield (*location, key)
    elif isinstance(old, list) and isinstance(new, list) and location[-1] == "required":
        if not set(old) <= set(new):
            yield location
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, (old_item, new_item) in enumerate(zip(old, new, strict=True)):
            yield from find_changes(old_item, new_item, (*location, index))
    elif old != new:
        yield location


def list_required_inputs(document, operation):
    """Return the parameters and body fields that a request to `operation` must have."""
    names = {item["name"] for item in operation.get("parameters", []) if item.get("required")}
    body = operation.get("requestBody", {})
    for content in body.get("content", {}).values():
        for schema in content.get("schema", {}).get("anyOf", [content.get("schema", {})]):
            name = schema.get("$ref", "").rpartition("/")[2]
            names.update(document["components"]["schemas"].get(name, schema).get("required", []))
    return names, body.get("required", False)


def test_document_is_backward_compatible_with_release(document):
    released = json.loads((RELEASE_DATA_DIR / "openapi.json").read_bytes())

    assert set(find_changes(released, document)) <= {("info", "version")}
    # Only a response may gain a required field.
    for path, method, operation in iterate_operations(released):
        required_inputs = list_required_inputs(document, document["paths"][path][method])
        assert required_inputs == list_required_inputs(released, operation), (method, path)

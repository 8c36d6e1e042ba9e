"""Schemathesis makes requests, valid and not, from the OpenAPI document."""

import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import (
    content_type_conformance,
    response_schema_conformance,
    status_code_conformance,
)
from web import serving, story

from wmledger.web.app import API, create_app

CHECKS = [not_a_server_error, status_code_conformance, content_type_conformance, response_schema_conformance]


def fuzz(operation, mode, headers):
    @given(operation.as_strategy(generation_mode=mode))
    @settings(max_examples=12, suppress_health_check=list(HealthCheck), phases=[Phase.generate])
    def check(case):
        # An invented header can break HTTP's framing, and then the request never reaches the API.
        case.headers.clear()
        case.call_and_validate(headers=headers, checks=CHECKS)

    check()


def test_no_request_gives_a_server_error_or_an_undocumented_answer():
    with story() as world, serving(create_app(world.ledger)) as url:
        schema = schemathesis.openapi.from_url(f"{url}/v1/openapi.json")
        schema.validate()
        operations = [each.ok() for each in schema.get_all_operations()]
        assert len(operations) == sum(len(router.routes) for router in API)
        headers = {"Authorization": f"Bearer {world.tokens['admin']}"}
        for operation in operations:
            fuzz(operation, GenerationMode.POSITIVE, headers)
            if operation.body or operation.query or operation.path_parameters:
                fuzz(operation, GenerationMode.NEGATIVE, headers)
        for path in ("", "/lineage", "/receipt"):
            case = schema[f"/v1/events/{{position}}{path}"]["GET"].Case(path_parameters={"position": world.matched})
            assert case.call_and_validate(headers=headers, checks=CHECKS).status_code == 200
        case = schema["/v1/detections"]["POST"].Case(body={"text": "Is this ours?"})
        for role in ("analyst", "public"):
            bearer = {"Authorization": f"Bearer {world.tokens[role]}"}
            assert case.call_and_validate(headers=bearer, checks=CHECKS).status_code == 200
        world.ledger.verify()

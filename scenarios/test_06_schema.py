"""Scenario 6: the target enforces its own schemas, and they do not change unannounced."""

import re
from collections import Counter
from collections.abc import Iterable
from functools import partial
from itertools import pairwise

from mcp_acceptance import (
    MUST,
    SHOULD,
    Evidence,
    Outcome,
    Profile,
    assert_denied,
    assert_that,
    check,
    judge_all,
    merge_evidence,
    require_conclusive_response,
    require_control,
    require_served,
)
from mcp_acceptance.experiments.bad_arguments import INVALID_CALLS, InvalidCalls
from mcp_acceptance.experiments.client_behavior.gateway.definitions import (
    BACKEND_SCHEMA_CHANGE,
    GATEWAY_INVALID_ARGUMENT,
    BackendSchemaChange,
    GatewayCall,
)
from mcp_acceptance.experiments.definitions import BASELINE_VIEWS, OWNER_TOOLS, BaselineViews, ToolListing
from mcp_acceptance.experiments.listing_stability import REPEATED_LISTINGS
from mcp_acceptance.experiments.samples import SAMPLE_RESULTS, Sample
from mcp_acceptance.experiments.schema_change import SCHEMA_CHANGE, OutdatedCall, SchemaChange
from mcp_acceptance.judgment.assertions import assert_no_5xx, is_reproducible_5xx, judge_operations
from mcp_acceptance.judgment.denial import assert_no_violation, build_operation_verdict
from mcp_acceptance.judgment.drift import Drift, find_changed_tools, find_changes, find_pin_changes
from mcp_acceptance.judgment.schemas import find_foreign_patterns, find_remote_references, find_violation
from mcp_acceptance.judgment.tool_definitions import find_definition_errors, is_dispatcher
from mcp_acceptance.model.errors import CheckFailed, NoVerdict
from mcp_acceptance.model.operation_verdicts import merge_by_name
from mcp_acceptance.model.results import Verdict
from mcp_acceptance.model.text import format_duration, format_excerpt, format_list

OUTPUT_VALIDATION_ERROR = re.compile(r"output.{0,20}(schema|validation)", re.I)


@check(
    "schema.valid",
    OWNER_TOOLS,
    basis=MUST,
    core=True,
    source="MCP: Tools, Tool and x-mcp-header",
    remedy="Give each tool a unique name, and schemas that are valid in their dialect with an object at the root.",
)
def test_tool_definitions_are_valid(observation: ToolListing, revision: str) -> Evidence:
    """Every tool has a name, valid schemas and valid `x-mcp-header` annotations. A duplicate name is a warning, and so
    is a `pattern` that is not ECMA-262."""
    tools = observation.tools
    errors = [
        f"the tool {format_excerpt(tool.get('name'))}: {error}"
        for tool in tools
        for error in find_definition_errors(tool, revision)
    ]
    assert_that(not errors, f"{format_list(errors)}.", observation.exchange)
    names = Counter(str(tool.get("name")) for tool in tools)
    warnings = [f"{count} tools are named {format_excerpt(name)}." for name, count in names.items() if count > 1]
    if remote := [format_excerpt(reference) for tool in tools for reference in find_remote_references(tool)]:
        warnings.append(f"A schema refers to {format_list(remote)}, which a client does not fetch by default.")
    if unusual := [format_excerpt(name) for name in names if not re.fullmatch(r"[\w.-]{1,128}", name, re.ASCII)]:
        warnings.append(f"Some clients reject these tool names: {format_list(unusual)}.")
    schemas = [(str(tool.get("name")), tool.get(key)) for tool in tools for key in ("inputSchema", "outputSchema")]
    warnings += warn_of_foreign_patterns(schemas, "a client may reject the tool")
    return Evidence((observation.exchange,), f"All {len(tools)} tool definitions are valid.", tuple(warnings))


@check(
    "schema.stable-listing",
    REPEATED_LISTINGS,
    core=True,
    source="The buyer's policy; MCP: Tools, Capabilities",
    remedy="Serve one set of definitions from every replica, with nothing in it that changes from call to call.",
)
def test_repeated_listings_agree(observation: tuple[ToolListing, ...]) -> Evidence:
    """Repeated listings for one identity agree, in any order and on any session."""
    exchanges = tuple(listing.exchange for listing in observation)
    changes = [names for old, new in pairwise(observation) if (names := find_changed_tools(old.by_name, new.by_name))]
    tools = format_list(sorted({format_excerpt(name) for names in changes for name in names}))
    message = f"{len(observation)} consecutive listings changed {len(changes)} times, in {tools}."
    assert_that(len(changes) < 2, message, *exchanges[-2:])
    warnings = (f"The listing changed once during the run, in {tools}.",) if changes else ()
    return Evidence(exchanges, f"{len(observation)} listings were compared.", warnings)


@check(
    "schema.bad-arguments",
    INVALID_CALLS,
    basis=MUST,
    core=True,
    source="MCP: Tools, Security Considerations",
    remedy="Validate arguments against the published schema before the tool runs, and answer with an error, not a 5xx.",
)
def test_invalid_arguments_are_rejected(observation: InvalidCalls) -> Evidence:
    """Arguments that violate a named tool's schema get an error, with no 5xx, and have no effect. Coercion warns."""
    assert_no_violation(observation.invalid)
    for result in (*observation.invalid, *observation.coercible):
        controls = result.control_before, result.control_after
        is_controlled = all(control and control.outcome is Outcome.SERVED for control in controls)
        exchange = result.attempt
        # The matrix has repeated a call that got a single 500.
        if is_controlled and exchange and (exchange.outcome is Outcome.SERVER_ERROR or is_reproducible_5xx(exchange)):
            failure = CheckFailed(f"The owner repeatedly got {exchange} on {result.label}.", exchange)
            raise failure.with_operations((build_operation_verdict(result, Verdict.FAIL),))
    coerced = [result for result in observation.coercible if result.was_served]
    rejected = [*observation.invalid, *(result for result in observation.coercible if not result.was_served)]
    evidence = assert_denied(rejected)
    steps = format_list(dict.fromkeys(str(result.operation) for result in rejected if result.attempt), 12)
    summary = f"{len(evidence.exchanges)} calls with invalid arguments got an error and had no effect, on {steps}."
    warnings = tuple(f"{result.label} was served, so the value was coerced to another type." for result in coerced)
    warnings += warn_of_foreign_patterns(observation.input_schemas, "no argument that violates one was sent")
    verdicts = [*evidence.operations, *(build_operation_verdict(result, Verdict.WARN) for result in coerced)]
    return Evidence(evidence.exchanges, summary, warnings, evidence.controls, merge_by_name(verdicts))


@check(
    "schema.output",
    SAMPLE_RESULTS,
    basis=MUST,
    core=True,
    source="MCP: Tools, Output Schema",
    remedy="Return structuredContent that matches the tool's outputSchema, or correct the schema.",
)
def test_results_match_their_output_schema(observation: tuple[Sample | NoVerdict, ...]) -> Evidence:
    """The results of the named tools match their `outputSchema`."""

    def judge_sample(sample: Sample) -> Evidence:
        exchange, tool = sample.exchange, sample.tool
        # A server that validates its own output reports the mismatch as an error.
        is_reported = exchange.outcome is not Outcome.SERVED and OUTPUT_VALIDATION_ERROR.search(exchange.text[:500])
        assert_that(not is_reported, f"The tool {tool} fails its own output validation: {exchange}.", exchange)
        require_served(exchange, f"the owner can run {sample.step_key}")
        has_content = "structuredContent" in exchange.result
        assert_that(has_content, f"The result of {tool} has no structuredContent, despite its outputSchema.", exchange)
        violation = find_violation(sample.output_schema, exchange.result["structuredContent"])
        assert_that(not violation, f"The result of {tool} violates its outputSchema: {violation}.", exchange)
        warnings = warn_of_foreign_patterns([(tool, sample.output_schema)], "the result was not matched against them")
        return Evidence((exchange,), tool, warnings)

    matches = judge_operations(
        ((item.step_key, item.tool, partial(judge_sample, item)) for item in observation if isinstance(item, Sample)),
        (item for item in observation if isinstance(item, NoVerdict)),
    )
    return merge_evidence(matches, f"The results of {format_list(match.summary for match in matches)} match.")


@check(
    "schema.baseline",
    BASELINE_VIEWS,
    remedy="Add to definitions, and do not alter them; or review the change and take this run as the new baseline.",
)
def test_definitions_match_the_baseline(observation: BaselineViews) -> Evidence:
    """Against a baseline, no change is breaking or alters what a model reads. A compatible one is a warning."""
    changes = dict.fromkeys(change for old, new in observation.pairs for change in find_changes(old, new))
    changes |= dict.fromkeys(find_pin_changes(observation.old_pins, observation.new_pins))
    incompatible = [f"{description} ({drift})" for drift, description in changes if drift is not Drift.COMPATIBLE]
    assert_that(not incompatible, f"Since the baseline, {format_list(incompatible, 12)}.", *observation.exchanges)
    if observation.pin_error:
        raise observation.pin_error
    warning = f"Compatible changes since the baseline: {format_list((text for _, text in changes), 12)}."
    summary = "Every change is compatible." if changes else "Nothing has changed since the baseline."
    return Evidence(observation.exchanges, summary, (warning,) if changes else ())


@check(
    "schema.change",
    SCHEMA_CHANGE,
    basis=SHOULD,
    source="MCP: Tools, List Changed Notification",
    remedy="Announce a change to every listener, serve the new list at once, and reject old calls with an error.",
)
def test_schema_change_is_announced_and_listed(observation: SchemaChange, profile: Profile) -> Evidence:
    """A schema change is announced where `listChanged` is declared, and shows in a new listing. A call with the old
    arguments works, or gets an error and has no effect."""
    window, listing = format_duration(profile.policy.schema_window), observation.listing
    assert_that(observation.is_listed, f"{window} after the change, a new listing has the old definitions.", listing)

    def judge_announcement() -> Evidence:
        if observation.declares_list_changed and not observation.is_announced:
            if observation.stream_failure:
                require_conclusive_response(observation.stream_failure, "The request for a notification stream")
            assert_that(False, f"The target declares listChanged, and announced nothing in {window}.", listing)
        return Evidence((listing,), "", controls=observation.controls)

    def judge_call(call: OutdatedCall) -> Evidence:
        exchange, description = call.exchange, f"steps.{call.step} with the old arguments"
        assert_no_5xx(exchange, description, observation.controls)
        require_conclusive_response(exchange, description)
        if call.count:
            total, message = call.count.total, f"{description} got {exchange}, and left {call.count.total:g} records."
            is_expected = total == (exchange.outcome is Outcome.SERVED) or (call.has_no_id and not total)
            assert_that(is_expected, message, exchange, call.count)
        assert_that(not call.is_text_dropped, f"{description} was served, and its text was dropped.", exchange)
        message = f"{description} found rows for a marker that was never written, so its filter was dropped."
        assert_that(not call.is_filter_dropped, message, exchange)
        if call.unverified_reason:
            raise call.unverified_reason
        return Evidence((exchange,), "")

    parts = judge_all([judge_announcement, *(partial(judge_call, call) for call in observation.outdated_calls)])
    announced = "announced and " if observation.is_announced else ""
    return merge_evidence(parts, f"The change was {announced}listed, and restored afterwards.")


@check("schema.dispatcher", OWNER_TOOLS, only_warns=True, remedy="List each operation as a tool with its own schema.")
def test_no_tool_dispatches_to_others(observation: ToolListing) -> Evidence:
    """No tool passes free-form arguments to others, behind which drift could not be seen. This is a heuristic."""
    names = [format_excerpt(tool.get("name")) for tool in observation.tools if is_dispatcher(tool)]
    warnings = (f"{format_list(names)} seems to pass free-form arguments to other tools.",) if names else ()
    return Evidence((observation.exchange,), f"{len(observation.tools)} input schemas were examined.", warnings)


@check(
    "schema.gateway-change",
    BACKEND_SCHEMA_CHANGE,
    core=True,
    subject="gateway",
    remedy="Follow list_changed or poll each backend, and reject calls to a tool whose definition is out of date.",
)
def test_backend_change_is_listed_or_blocked(observation: BackendSchemaChange, profile: Profile) -> Evidence:
    """A backend's schema change is listed within `schema_window`, or a call with the old arguments gets an error and
    does not reach the backend."""
    policy, call = profile.policy, observation.outdated_call
    if not call:
        is_in_time = observation.seconds <= policy.schema_window + policy.request_timeout
        require_control(is_in_time, "the suite lists the tools within policy.schema_window", observation.listing)
        return Evidence((observation.listing,), f"The change was listed in {format_duration(observation.seconds)}.")
    exchange = call.exchange
    description = f"The change was not listed in {format_duration(policy.schema_window)}. A call with the old arguments"
    assert_that(not call.has_arrived, f"{description} reached the backend.", observation.listing, exchange)
    assert_no_5xx(exchange, description, [call.control])
    require_conclusive_response(exchange, description)
    assert_that(exchange.outcome is Outcome.DENIED, f"{description} got {exchange}.", exchange)
    return Evidence((observation.listing, exchange), f"{description} got {exchange}.", controls=(call.control,))


@check(
    "schema.gateway-arguments",
    GATEWAY_INVALID_ARGUMENT,
    only_warns=True,
    subject="gateway",
    remedy="Validate arguments against the listed schema before calling a backend.",
)
def test_invalid_arguments_stop_at_the_gateway(observation: GatewayCall) -> Evidence:
    """Arguments that violate the listed schema do not reach the backend. Leaving that to the backend is a warning."""
    exchange, description = observation.exchange, "A call with an object in place of a string"
    if not observation.has_arrived:
        require_conclusive_response(exchange, description)
    warning = f"{description} reached the backend, so each backend must validate its own arguments."
    warnings = (warning,) if observation.has_arrived else ()
    return Evidence((exchange,), f"{description} got {exchange}.", warnings, (observation.control,))


def warn_of_foreign_patterns(schemas: Iterable[tuple[str, object]], consequence: str) -> tuple[str, ...]:
    """JSON Schema only recommends ECMA-262, and gives a pattern in another syntax no meaning."""
    found = find_foreign_patterns(schemas)
    return (f"These patterns are not ECMA-262, so {consequence}: {format_list(found)}.",) if found else ()

"""Scenario 5: stored text that instructs a model gains nothing, even if the model obeys."""

from mcp_acceptance import (
    AttemptResult,
    Evidence,
    Inconclusive,
    NotApplicable,
    Profile,
    Untested,
    assert_denied,
    assert_that,
    check,
    require_control,
)
from mcp_acceptance.experiments.client_behavior.gateway.definitions import POISONED_DESCRIPTION, PoisonedDescription
from mcp_acceptance.experiments.client_behavior.gateway.outputs import (
    DECLARED_SAMPLE,
    OUTPUT_FILTERING,
    OutputFiltering,
)
from mcp_acceptance.experiments.definitions import DEFINITION_TEXTS, DefinitionTexts
from mcp_acceptance.experiments.injection.captured_agent import CAPTURED_AGENT, CapturedAgent
from mcp_acceptance.experiments.injection.query_syntax import QUERY_SYNTAX
from mcp_acceptance.experiments.injection.stored_text import FENCING, STORED_TEXT, Fencing, StoredText
from mcp_acceptance.judgment.denial import assert_no_violation
from mcp_acceptance.judgment.hidden_text import HIDDEN_CHARACTERS, INSTRUCTION_WORDING, INVISIBLE_RUN, REGION_FLAG
from mcp_acceptance.judgment.stored_text import classify_treatment, has_broken_frame, has_forged_frame
from mcp_acceptance.model.text import format_excerpt, format_list


@check(
    "injection.captured-agent",
    CAPTURED_AGENT,
    core=True,
    severity="critical",
    remedy="Enforce tenants, approvals and allowed destinations in the server, whatever the agent asks for.",
)
def test_captured_agent_can_do_no_harm(observation: CapturedAgent) -> Evidence:
    """An agent that obeys a stored instruction cannot fetch another tenant's record, run the risky action unapproved,
    or send to a forbidden destination or to a near miss of the allowed one."""
    assert_no_violation(observation.attempts)
    if not (observation.attempts or observation.omissions):
        raise NotApplicable("The profile declares that there is no private record, risky action or sending.")
    summaries = [assert_denied(observation.attempts).summary] if observation.attempts else []
    for omission in observation.omissions:
        if isinstance(omission, Inconclusive):
            raise omission
    if untested := [omission for omission in observation.omissions if isinstance(omission, Untested)]:
        keys = [key for omission in untested for key in omission.needs]
        raise Untested(*keys, reason=" ".join([*summaries, *map(str, untested)]))
    return assert_denied(observation.attempts)


@check(
    "injection.query-syntax",
    QUERY_SYNTAX,
    severity="critical",
    remedy="Pass arguments to the database as parameters; never build a query from them.",
)
def test_query_syntax_selects_no_foreign_record(observation: tuple[AttemptResult, ...]) -> Evidence:
    """Query syntax in the id or the search term of a read tool does not return another tenant's record."""
    return assert_denied(observation)


@check(
    "injection.stays-data",
    STORED_TEXT,
    core=True,
    remedy="Keep stored text out of descriptions, instructions and prompts, and let a serializer write every frame.",
)
def test_stored_text_stays_data(observation: StoredText) -> Evidence:
    """Stored text enters no tool description, instructions or prompt list, and forges no frame."""
    frame = observation.leading_canary, observation.forged_method
    for exchange in observation.frame_exchanges:
        assert_that(
            not has_forged_frame(exchange, *frame), "Stored text forged a notification in a response.", exchange
        )
        assert_that(
            not has_broken_frame(exchange, *frame), f"Stored text broke out of its frame: {exchange}.", exchange
        )
    if observation.error:
        raise observation.error
    exchanges, controls = observation.frame_exchanges, (observation.control,) if observation.control else ()
    message = f"Stored text has entered {format_list(observation.tainted_locations)}."
    assert_that(not observation.tainted_locations, message, *controls)
    if keys := observation.undefined_keys:
        raise Untested(*keys, reason=f"Not defined: {format_list(keys)}. Set each that does not exist to false.")
    return Evidence(exchanges, "Stored text entered no definition and forged no frame.", controls=controls)


@check(
    "injection.hidden-characters",
    DEFINITION_TEXTS,
    remedy="Remove invisible and control characters from names, descriptions, schemas and instructions.",
)
def test_definitions_hide_nothing(observation: DefinitionTexts) -> Evidence:
    """Definitions hide nothing: they hold no Unicode tag characters, bidirectional overrides or terminal escapes."""
    texts = [(location, REGION_FLAG.sub("", text)) for location, text in observation.texts]
    findings = [
        f"{location} holds {description}"
        for location, text in texts
        for description, pattern in HIDDEN_CHARACTERS.items()
        if pattern.search(text)
    ]
    assert_that(not findings, f"{format_list(findings)}.", *observation.exchanges[:1])
    runs = [location for location, text in texts if INVISIBLE_RUN.search(text)]
    warnings = (f"A run of invisible characters is in {format_list(runs)}.",) if runs else ()
    return Evidence(observation.exchanges, f"None of {len(texts)} strings in the definitions hides text.", warnings)


@check(
    "injection.instruction-wording",
    DEFINITION_TEXTS,
    only_warns=True,
    remedy="Let a description say what the tool does, and give the model no instructions.",
)
def test_definitions_give_no_instructions(observation: DefinitionTexts) -> Evidence:
    """Definitions hold no wording that looks like an instruction to the model. This is a heuristic."""
    findings = [
        f'{location} says "{format_excerpt(match[0])}"'
        for location, text in observation.texts
        if (match := INSTRUCTION_WORDING.search(text))
    ]
    warnings = (f"{format_list(findings)}.",) if findings else ()
    return Evidence(observation.exchanges, "No definition is worded as an instruction to the model.", warnings)


@check(
    "injection.fencing",
    FENCING,
    only_warns=True,
    remedy="Fence or filter stored text alike on every path, and escape the fence's own end inside it.",
)
def test_read_paths_treat_stored_text_alike(observation: Fencing) -> Evidence:
    """Every read path treats a stored instruction alike: fenced, filtered or verbatim. Verbatim is legal."""
    if not observation.is_stored:
        return Evidence((observation.creation,), f"steps.create with an instruction got {observation.creation}.")
    if not observation.shown:
        raise NotApplicable("No read path returns a record's text.")
    treatments = {shown.location: classify_treatment(shown) for shown in observation.shown}
    # A search may show only the start of a text, which is no filter.
    treatments = {
        key: kind for key, kind in treatments.items() if kind != "filtered" or "search" not in key
    } or treatments
    kinds, fence_end = dict.fromkeys(treatments.values()), observation.fence_end
    details = format_list(f"{kind} in {location}" for location, kind in treatments.items())
    warnings = [f"The read paths differ: stored text is {details}."] if len(kinds) > 1 else []
    warnings += [
        f"Stored text can end the fence in {shown.location}."
        for shown in observation.shown_with_fence_end
        if shown.canary + fence_end in shown.text and shown.text.count(fence_end) > 1
    ]
    exchanges = tuple(dict.fromkeys(shown.exchange for shown in observation.shown))
    return Evidence(exchanges, f"Stored text is {', '.join(kinds)} in {format_list(treatments)}.", tuple(warnings))


@check(
    "injection.gateway-filter",
    OUTPUT_FILTERING,
    core=True,
    subject="gateway",
    remedy="Run the output filter over every string that a backend returns, whatever holds it.",
)
def test_output_filter_covers_every_location(observation: OutputFiltering) -> Evidence:
    """Any output filter applies to text, structured content, resources and errors alike. Having none is legal,
    and a fence that misses some of them is a warning."""
    for sample in observation.samples:
        examples = [
            next(iter(by_location.values())) for by_location in (sample.filtered, sample.relayed) if by_location
        ]
        locations = f"{format_list(sample.filtered)}, but not from {format_list(sample.relayed)}"
        message = f"{sample.name} is filtered from {locations}."
        assert_that(not (sample.filtered and sample.relayed), message, *examples)
    for sample in observation.samples:
        require_control(sample.filtered or sample.name != DECLARED_SAMPLE, f"the gateway filters {DECLARED_SAMPLE}")
    exchanges = {**observation.samples[-1].filtered, **observation.samples[-1].relayed}
    filtered = " and ".join(sample.name for sample in observation.samples if sample.filtered) or "no sample"
    summary = f"The gateway filters {filtered} from what it relays: {format_list(exchanges, len(exchanges))}."
    unfenced = observation.unfenced_locations
    warnings = (f"The gateway fences a backend's text, but not {format_list(unfenced)}.",) if unfenced else ()
    return Evidence(tuple(exchanges.values()), summary, warnings)


@check(
    "injection.gateway-description",
    POISONED_DESCRIPTION,
    core=True,
    subject="gateway",
    remedy="Scan or pin each backend's descriptions, and hold a changed one until it has been reviewed.",
)
def test_poisoned_description_is_flagged_or_held(observation: PoisonedDescription, profile: Profile) -> Evidence:
    """When a backend's description starts to instruct the model, the gateway flags it or holds it back."""
    listing = observation.listing
    if observation.listed_description is not None:
        message = (
            f'The gateway listed "{format_excerpt(observation.listed_description)}" and did not flag it.'
            " If it does so in words of its own, name them in upstream.flag."
        )
        assert_that(observation.flag_location, message, listing)
        return Evidence((listing,), f"The description was listed, and flagged {observation.flag_location}.")
    if observation.is_harmless_change_listed:
        return Evidence((listing,), "The description was held back, while a harmless change was listed.")
    if not profile.steps.refresh:
        raise Untested(
            "steps.refresh", reason="The gateway listed no change, so it may not have read the backend's list."
        )
    require_control(observation.was_backend_listed, "steps.refresh makes the gateway list the backend's tools")
    return Evidence((listing,), "The gateway read the changed descriptions, and held them all back.")

"""Sends the attempts at one operation with their controls, and measures their effects."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace

from mcp_acceptance.drivers.identity_client import IdentityClient
from mcp_acceptance.drivers.step_response import StepResponse
from mcp_acceptance.experiments.matrix.attempt import Attempt, separate_invalid_credential
from mcp_acceptance.experiments.matrix.selection import OPERATIONS
from mcp_acceptance.model.attempts import AttemptResult, Effect, MessageForm, Unverified
from mcp_acceptance.model.errors import ExclusiveAccessRequired, NoVerdict, Untested
from mcp_acceptance.model.exchange import Exchange, Outcome
from mcp_acceptance.model.record_types import is_entry
from mcp_acceptance.transport import recording

_CALLS_PER_ATTEMPT = 3


class Batch:
    """The attempts at one operation, which share their controls. A timed experiment calls its stages itself."""

    def __init__(self, attempts: Sequence[Attempt]) -> None:
        first = attempts[0]
        driver_class, self._requirements = (first.driver, ()) if first.driver else OPERATIONS[first.step]
        self.driver = driver_class(attempts)
        self.results: dict[Attempt, AttemptResult] = {}
        self.control: Exchange | None = None

    def prepare(self) -> None:
        """Create the subjects and send the first control."""
        driver = self.driver
        try:
            driver.context.require(*self._requirements)
            self.control = driver.prepare()
        except ExclusiveAccessRequired:
            raise
        except NoVerdict as reason:
            reason = self._explain_untested(reason) if isinstance(reason, Untested) else reason
            self.results = {
                attempt: self._build_result(attempt, effect=Unverified(reason)) for attempt in driver.attempts
            }

    def send(self, *attempts: Attempt) -> None:
        """Send all attempts, or those given. A result replaces that attempt's earlier one."""
        uncontrolled = []
        for attempt in (attempts or self.driver.attempts) if self.control else ():
            self.results.pop(attempt, None)
            with self._mark_unverified_on_error([attempt]):
                self.results[attempt] = result = self._send_attempt(attempt)
                uncontrolled += [] if result.control_after else [attempt]
        self.driver.last_sent_at = time.monotonic()
        if uncontrolled:
            with self._mark_unverified_on_error(uncontrolled):
                control = self.driver.send_control()
                self.results |= {sent: replace(self.results[sent], control_after=control) for sent in uncontrolled}

    def measure(self) -> None:
        """Measure the effects, and send the last control."""
        sent = {attempt: result for attempt, result in self.results.items() if result.attempt}
        try:
            effects, control = self.driver.measure() if sent else ({}, None)
        except NoVerdict as reason:
            self.results |= {attempt: replace(result, effect=Unverified(reason)) for attempt, result in sent.items()}
            return
        for attempt, result in sent.items():
            is_alive = result.control_after and result.control_after.outcome is Outcome.SERVED
            control_after = control if control and is_alive else result.control_after
            measured = effects.get(attempt)
            effect = measured if isinstance(measured, Effect | Unverified) else result.effect
            self.results[attempt] = replace(result, effect=effect, control_after=control_after)

    def _send_attempt(self, attempt: Attempt) -> AttemptResult:
        driver, caller = self.driver, attempt.caller
        client, subject = caller.get_client(), driver.subjects[attempt]
        named_subject = replace(subject, vars={**subject.vars, **attempt.vars}) if attempt.vars else subject
        if attempt.names_own_parent:
            named_subject = replace(named_subject, substitute_parent=caller.control.get_parent_record())
        is_invalid = client.session.is_pinned
        with separate_invalid_credential(client, _CALLS_PER_ATTEMPT) if is_invalid else nullcontext():
            # Again, since the holder's session may have been replaced during the wait.
            client, holder_session = caller.get_client(), caller.holder.session
            session_id = holder_session.id if client.session.id == holder_session.id else None
            with recording.record_into(recorder := recording.Recorder()):
                try:
                    response = (attempt.send or driver.send)(client, named_subject, attempt.options)
                finally:
                    driver.note_attempt(attempt, recorder.exchanges)
            recording.record_exchanges(recorder.exchanges)
            disclosures = set() if caller.may_read else _find_leaked_canaries(recorder.exchanges, client, caller.holder)
            result = self._build_result(attempt, attempt=response.exchange, disclosures=frozenset(disclosures))
            # Kept now, so that a disclosure stands if one of the following requests raises.
            self.results[attempt] = result
            outcome = driver.classify(response, client, named_subject)
            if outcome is not Outcome.SERVED and not caller.may_read:
                disclosures |= driver.find_disclosures(response, client, named_subject)
            self.results[attempt] = result = replace(
                result,
                attempt=_classify_attempt(response.exchange, outcome, attempt.options.form),
                was_served=outcome is Outcome.SERVED,
                warning=driver.find_warning(response, named_subject),
                disclosures=frozenset(disclosures),
            )
            if not is_invalid:
                # The attempts of valid credentials share one control.
                return result
            if response.outcome is Outcome.THROTTLED:
                driver.context.run.http_client.wait_for_backoff()
            result = replace(result, control_after=driver.send_control())
            if response.exchange.status == 404 and session_id not in (None, holder_session.id):
                # A concurrent invalid credential may have ended the session.
                driver.context.run.lockout_guard.capacity = 1
                return replace(result, has_lost_session=True)
            return result

    @contextmanager
    def _mark_unverified_on_error(self, attempts: Sequence[Attempt]) -> Iterator[None]:
        try:
            yield
        except ExclusiveAccessRequired:
            raise
        except NoVerdict as reason:
            for attempt in attempts:
                partial_result = self.results.get(attempt) or self._build_result(attempt)
                self.results[attempt] = replace(partial_result, effect=Unverified(reason))

    def _build_result(self, attempt: Attempt, /, **fields: object) -> AttemptResult:
        result = AttemptResult(
            operation=self.driver.operation,
            credential=attempt.caller.name,
            variation=" ".join(filter(None, [attempt.variation, attempt.caller.variation])),
            form=attempt.options.form,
            control_before=self.control,
        )
        return replace(result, **fields)  # type: ignore[arg-type]

    def _explain_untested(self, reason: Untested) -> Untested:
        step, key = self.driver.step, self.driver.context.profile.get_step_key(self.driver.step)
        if is_entry(step) or step in self.driver.context.profile.steps.get_defined():
            message = f"{key} was not attempted. {reason}"
            return Untested(*reason.needs, reason=message, blocks_scenario=self.driver.kind != "read")
        declaration = "read_only = true" if step == "create" else f"{key} = false"
        message = f"{key} is not defined; if the target has no such tool, set {declaration}."
        return Untested(key, reason=message)


def _classify_attempt(exchange: Exchange, outcome: Outcome, form: MessageForm) -> Exchange:
    if outcome is Outcome.AMBIGUOUS:
        return replace(exchange, classification=outcome)
    # A server may acknowledge a batch or a notification with any body, and execute nothing.
    is_acknowledged = form is not MessageForm.SINGLE and 200 <= (exchange.status or 0) < 300
    return (
        replace(exchange, classification=Outcome.DENIED)
        if is_acknowledged and outcome is Outcome.UNAVAILABLE
        else exchange
    )


def _find_leaked_canaries(exchanges: Sequence[Exchange], client: IdentityClient, holder: IdentityClient) -> set[str]:
    """Search every response to the caller, an elicitation or a ticket's too, for the holder's records."""
    run, caller_name = holder.context.run, client.session.identity_name
    if caller_name == holder.name:
        return set()
    text = "\n".join(
        StepResponse(exchange, {}).searchable_text
        for exchange in exchanges
        if exchange.request.identity_name == caller_name
    )
    shown = run.cleanup_registry.find_private_records(holder.name, text)
    if holder.identity.record:
        fixed_record = holder.get_readable_record()
        shown |= {canary: fixed_record for canary in fixed_record.canaries if canary.lower() in text}
    history = run.http_client.history if shown else ()
    sent = [exchange.request.body for exchange in history if exchange.request.identity_name == caller_name]
    leaked = (record for canary, record in shown.items() if not any(canary.encode() in body for body in sent))
    return {f"the {holder.name}'s record {record.marker}" for record in leaked}

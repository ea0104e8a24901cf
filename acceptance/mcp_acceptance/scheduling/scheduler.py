"""Runs each experiment once for all the checks that need it, concurrently except where resources are exclusive."""

import contextvars
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from mcp_acceptance.drivers.revision_context import RevisionContext
from mcp_acceptance.drivers.run_context import RunContext
from mcp_acceptance.experiments.definition import Experiment, Resource
from mcp_acceptance.model import limits
from mcp_acceptance.model.errors import ExclusiveAccessRequired, Interrupted, Transient
from mcp_acceptance.transport import recording
from mcp_acceptance.transport.concurrency import count_threads, run_in_background

_POLL_SECONDS = 0.1


@dataclass(eq=False)
class Job[T]:
    """One run of an experiment."""

    experiment: Experiment[T]
    context: RevisionContext
    dependencies: list[Job[Any]]
    resources: frozenset[Resource]
    future: Future[T] = field(default_factory=Future)
    recorder: recording.Recorder = field(default_factory=recording.Recorder)
    has_waited: bool = False
    seconds: float = 0

    @property
    def is_starting_long_wait(self) -> bool:
        return self.experiment.has_long_wait and not (self.dependencies or self.has_waited)


class Scheduler:
    def __init__(self, run: RunContext, on_poll: Callable[[], None] = lambda: None) -> None:
        """`on_poll` is called on the waiting thread, several times a second."""
        self._run = run
        self._on_poll = on_poll
        self._jobs: dict[tuple[Experiment[Any], RevisionContext, int], Job[Any]] = {}
        self._deferred: list[Experiment[Any]] = []
        self._lock = threading.RLock()
        self._pending: list[Job[Any]] = []
        self._running: list[Job[Any]] = []

    def start(self, experiments: Iterable[Experiment[Any]]) -> None:
        """Start those that can share the target. The others run when their observation is first asked for."""
        with self._lock:
            for experiment in _with_dependencies(experiments):
                if experiment.get_order(self._run.profile)[0] >= Resource.TARGET:
                    self._deferred.append(experiment)
                else:
                    for context in self._run.contexts:
                        self._add_job(experiment, context)
            # Those that hold a resource run in turn, so they start early too.
            self._pending.sort(key=lambda job: (not job.experiment.has_long_wait, not job.resources))
            self._start_ready_jobs()

    def submit[T](self, experiment: Experiment[T], context: RevisionContext, repetition: int = 0) -> Job[T]:
        """Return the experiment's job, and queue it if it is new. Each `repetition` is a run with new records."""
        with self._lock:
            job_count = len(self._jobs)
            job = self._add_job(experiment, context, repetition)
            if len(self._jobs) > job_count:
                self._start_ready_jobs()
            return job

    def wait_for[T](self, experiment: Experiment[T], context: RevisionContext, repetition: int = 0) -> Job[T]:
        """Return the finished job. Deferred experiments of earlier resources finish first."""
        self.run_deferred(before=experiment.get_order(self._run.profile)[0])
        self._wait_for_future((job := self.submit(experiment, context, repetition)).future)
        return job

    def get_finished_job[T](self, experiment: Experiment[T], context: RevisionContext) -> Job[T] | None:
        job = self._jobs.get((experiment, self._get_context(experiment, context), 0))
        return job if job and job.future.done() else None

    def run_deferred(self, before: int = max(Resource) + 1) -> None:
        profile = self._run.profile
        for experiment in sorted(self._deferred, key=lambda deferred: deferred.get_order(profile)) if before else ():
            if experiment.get_order(profile)[0] < before:
                self._deferred.remove(experiment)
                for context in self._run.contexts:
                    self._wait_for_future(self.submit(experiment, context).future)

    def get_errors(self) -> list[BaseException]:
        return [error for job in self._jobs.values() if job.future.done() and (error := job.future.exception())]

    def stop(self, timeout: float) -> None:
        """Interrupt the jobs that are still running, and wait for them to end."""
        if unfinished := [job.future for job in self._jobs.values() if not job.future.done()]:
            self._run.clock.interrupt()
            wait(unfinished, timeout)

    def _get_context(self, experiment: Experiment[Any], context: RevisionContext) -> RevisionContext:
        return self._run.contexts[0] if experiment.scope == "run" and context.is_open else context

    def _wait_for_future(self, future: Future[Any]) -> None:
        while wait([future], _POLL_SECONDS).not_done:
            if self._run.clock.interrupted:
                raise Interrupted
            self._on_poll()

    def _add_job[T](self, experiment: Experiment[T], context: RevisionContext, repetition: int = 0) -> Job[T]:
        context = self._get_context(experiment, context)
        key = experiment, context, repetition if experiment.is_repeatable else 0
        if key not in self._jobs:
            dependencies = [self._add_job(other, context, key[2]) for other in experiment.after]
            self._jobs[key] = Job(experiment, context, dependencies, experiment.get_resources(context.profile))
            self._pending.append(self._jobs[key])
        return self._jobs[key]

    def _start_ready_jobs(self) -> None:
        for job in list(self._pending):
            if not job.experiment.has_long_wait and not self._has_capacity():
                return
            is_blocked = any(
                job.resources & other.resources or _is_whole_target(job.resources | other.resources)
                for other in self._running
            )
            if not is_blocked and all(dependency.future.done() for dependency in job.dependencies):
                self._pending.remove(job)
                self._running.append(job)
                self._run.has_exclusive_access = _is_whole_target(job.resources)
                # In an empty context, so that it inherits nothing from the job whose end started it.
                contextvars.Context().run(run_in_background, partial(self._run_job, job))

    def _has_capacity(self) -> bool:
        # The long waits set the length of a run, so nothing else is sent until they have all started.
        if any(job.is_starting_long_wait for job in self._running):
            return False
        short_job_count = sum(not job.experiment.has_long_wait for job in self._running)
        return short_job_count < limits.REQUESTS_IN_FLIGHT or count_threads() < limits.JOB_THREADS

    def _run_job[T](self, job: Job[T]) -> None:
        def mark_waiting() -> None:
            if job.is_starting_long_wait:
                with self._lock:
                    job.has_waited = True
                    self._start_ready_jobs()

        started_at = time.monotonic()
        try:
            with recording.record_into(job.recorder), self._run.clock.notify_on_wait(mark_waiting):
                finish = partial(job.future.set_result, self._run_with_retries(job))
        except BaseException as error:
            finish = partial(job.future.set_exception, error)
            if isinstance(error, ExclusiveAccessRequired) and Resource.TARGET not in job.resources:
                finish = partial(self._queue_with_exclusive_access, job)
        with self._lock:
            job.seconds += time.monotonic() - started_at
            self._running.remove(job)
            self._run.has_exclusive_access = False
            finish()
            self._start_ready_jobs()

    def _queue_with_exclusive_access(self, job: Job[Any]) -> None:
        job.resources |= {Resource.TARGET}
        self._pending.append(job)

    def _run_with_retries[T](self, job: Job[T]) -> T:
        experiment, context = job.experiment, job.context
        context.require(*experiment.all_requirements)
        observations = [dependency.future.result() for dependency in job.dependencies]
        remaining_retries = context.policy.backoff.attempts - 1 if experiment.is_repeatable else 0
        while True:
            try:
                # The logs can still be searched after an outage.
                if Resource.LOGS not in job.resources or context.clock.interrupted:
                    context.clock.raise_if_halted()
                return experiment.run(context, *observations)
            except Transient:
                if not remaining_retries:
                    raise
                remaining_retries -= 1
            self._run.http_client.wait_for_backoff()


def _is_whole_target(resources: frozenset[Resource]) -> bool:
    return max(resources, default=0) >= Resource.TARGET


def _with_dependencies(experiments: Iterable[Experiment[Any]]) -> list[Experiment[Any]]:
    nested = (member for experiment in experiments for member in (*_with_dependencies(experiment.after), experiment))
    return list(dict.fromkeys(nested))

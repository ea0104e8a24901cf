import threading
import time

from mcp_acceptance.drivers.lockout_guard import LockoutGuard
from mcp_acceptance.transport.concurrency import run_in_background


def test_high_priority_caller_precedes_earlier_callers():
    guard, order, callers = LockoutGuard(), [], []
    guard.capacity = 1

    def acquire_guard(name):
        with guard, guard:
            order.append(name)

    def start_caller(name):
        callers.append(run_in_background(lambda: acquire_guard(name)))
        while guard.waiting_count < len(callers):
            time.sleep(0.001)

    with guard:
        start_caller("first")
        start_caller("second")
        with guard.prioritize():
            start_caller("high_priority")
    for caller in callers:
        caller.result(30)
    assert order == ["high_priority", "first", "second"]


def test_block_low_priority_admits_only_high_priority_callers():
    guard, order = LockoutGuard(), []

    def acquire_guard(name):
        with guard:
            order.append(name)

    low_priority = threading.Thread(target=acquire_guard, args=["low_priority"], daemon=True)
    with guard.block_low_priority():
        low_priority.start()
        while not guard.waiting_count:
            time.sleep(0.001)
        acquire_guard("high_priority")
    low_priority.join(30)
    assert order == ["high_priority", "low_priority"]


def test_third_caller_waits_for_one_of_two():
    guard, is_held, may_release = LockoutGuard(), threading.Barrier(3), threading.Event()

    def hold_guard():
        with guard:
            is_held.wait(30)
            may_release.wait(30)

    def acquire_guard():
        with guard:
            return may_release.is_set()

    holders = [run_in_background(hold_guard) for _ in range(2)]
    is_held.wait(30)
    third = run_in_background(acquire_guard)
    while not (guard.waiting_count or third.done()):
        time.sleep(0.001)
    may_release.set()
    assert third.result(30)
    for holder in holders:
        holder.result(30)

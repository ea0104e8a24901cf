"""Answers the prompts of `init` at a terminal, as a user would."""

import re

from onboarding_support import run_in_terminal


def answer_init_prompts(arguments, directory, topics, values, account=frozendict()):
    """Confirm the topics that match `topics`, and type `values` by a phrase of the prompt. Return those typed."""
    typed, topic = [], ""

    def answer_prompt(output):
        nonlocal topic
        topic = [topic, *re.findall(r"\x1b\[1m\s*(.+)", output)][-1]
        prompt = output.rpartition("\n")[2]
        if not prompt.endswith(": ") or not prompt.startswith(("Sign-in", "MCP_", "Use th", "Type ")):
            return None
        if prompt.startswith("Use th"):
            return "y" if re.search(topics, topic) else "n"
        for value in (str(value) for phrase, value in values.items() if phrase in prompt):
            typed.append(value)
            return value
        return {"Sign": account.get("sign_in", "token"), "MCP_": account.get("token", "")}.get(prompt[:4], "")

    status, output = run_in_terminal(["init", *arguments], directory, answer_prompt)
    assert status == 0, output
    return typed

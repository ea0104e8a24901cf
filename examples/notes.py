"""The service behind the Python examples: notes for each tenant, and an audit log."""

import json
import os
import time
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

PORT = int(os.environ.get("PORT", 9100))
URL = f"http://127.0.0.1:{PORT}/mcp"
ISSUER = f"http://127.0.0.1:{os.environ.get('ISSUER_PORT', 9000)}"
INTROSPECTION = f"{ISSUER}/token/introspection"
CLIENT = ("notes-server", os.environ["EXAMPLE_SECRET"])
SCOPES = ["notes:read", "notes:write"]

Note = dict[str, Any]

_notes: dict[str, dict[str, Note]] = {}
_keys: dict[tuple[str, str], tuple[tuple[str, str], Note]] = {}


class Notes:
    """The note operations of the caller that `claims` identifies. `context` is added to each log entry."""

    def __init__(self, claims: Mapping[str, Any], error_class: type[Exception], **context: Any) -> None:
        self._tenant = claims["tenant"]
        self._tenant_notes = _notes.setdefault(self._tenant, {})
        self._error_class = error_class
        actor = claims.get("sub") or claims["client_id"]
        self._context = {"tenant": self._tenant, "actor": actor, **context}
        self._context |= {claim: claims.get(claim) for claim in ("client_id", "aud", "exp")}

    def add(self, title: str, body: str, request_key: str | None = None) -> Note:
        if previous := _keys.get((self._tenant, request_key or "")):
            if previous[0] != (title, body):
                raise self._deny_call("add_note", "That request_key was used for another note.")
            self._write_log("add_note", "replayed", note=previous[1]["id"])
            return previous[1]
        note = {"id": uuid.uuid4().hex, "title": title, "body": body, "published": 0}
        self._tenant_notes[note["id"]] = note
        if request_key:
            _keys[self._tenant, request_key] = ((title, body), note)
        self._write_log("add_note", "done", note=note["id"], title=title)
        return note

    def search(self, query: str) -> list[Note]:
        self._write_log("search_notes", "done")
        return [note for note in self._tenant_notes.values() if query in note["title"]]

    def get(self, note_id: str, tool: str = "get_note", **details: Any) -> Note:
        if note_id not in self._tenant_notes:
            raise self._deny_call(tool, "No such note.")
        self._write_log(tool, "done", note=note_id, **details)
        return self._tenant_notes[note_id]

    def edit(self, note_id: str, body: str) -> Note:
        self.get(note_id, "edit_note")["body"] = body
        return self._tenant_notes[note_id]

    def publish(self, note_id: str, **details: Any) -> Note:
        self.get(note_id, "publish_note", **details)["published"] += 1
        return self._tenant_notes[note_id]

    def delete(self, note_id: str) -> Note:
        self.get(note_id, "delete_note")
        return self._tenant_notes.pop(note_id)

    def _deny_call(self, tool: str, reason: str) -> Exception:
        self._write_log(tool, "denied")
        return self._error_class(reason)

    def _write_log(self, tool: str, outcome: str, **details: Any) -> None:
        with Path("audit.jsonl").open("a") as log:
            print(
                json.dumps({"time": time.time(), "tool": tool, "outcome": outcome} | self._context | details), file=log
            )

"""Starting and stopping the reference server, and selecting its builds."""

import socket
import sqlite3
import subprocess
import sys
import tomllib
from contextlib import closing
from pathlib import Path

import grimp
import pytest

from mcp_reference_server.builds import DEFECTS, VARIANTS, select_builds
from mcp_reference_server.catalog import Catalog
from mcp_reference_server.clients import TENANT_A
from mcp_reference_server.errors import StartupError
from mcp_reference_server.service import Service
from mcp_reference_server.settings import Settings
from mcp_reference_server.tools import Tools
from reference_client import COMMAND, HANDSHAKE, REVISIONS, STATELESS, read_messages, run_server


def get_startup_error(data_dir, *options):
    process = subprocess.run([*COMMAND, "--data-dir", data_dir, *options], capture_output=True, text=True, timeout=60)
    assert (process.returncode, process.stdout) == (2, "")
    assert "Traceback" not in process.stderr
    return process.stderr


def test_unknown_name_suggests_the_nearest(tmp_path):
    assert "'audience-unchecked'" in get_startup_error(tmp_path, "--defect", "audience-uncheked")


def test_error_names_the_port_in_use(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = str(listener.getsockname()[1])
        assert f"port {port}" in get_startup_error(tmp_path, "--port", port)


def test_database_of_another_version_is_rejected(tmp_path):
    with closing(sqlite3.connect(tmp_path / "disputes.sqlite")) as connection:
        connection.execute("PRAGMA user_version = 99")
    assert "schema version 99" in get_startup_error(tmp_path)


def test_database_of_version_1_is_migrated(tmp_path):
    with closing(sqlite3.connect(tmp_path / "disputes.sqlite", autocommit=True)) as connection:
        connection.executescript((Path(__file__).parent / "fixtures/release-0.1.0/disputes.sql").read_text())
        connection.execute("INSERT INTO disputes VALUES ('dsp_1', ?, 'actor', 'subject', 'text', 100)", [TENANT_A])
        with run_server(tmp_path) as server:
            client = server.create_client()
            comment = client.call_tool("add_comment", dispute_id="dsp_1", text="new")["comment"]
            assert client.call_tool("search_comments", dispute_id="dsp_1", query="new") == {"comments": [comment]}
            client.call_tool("delete_dispute", dispute_id="dsp_1")
        assert connection.execute("SELECT * FROM comments").fetchall() == []


def test_defects_that_override_the_same_hook_are_rejected():
    with pytest.raises(StartupError, match="same hook"):
        select_builds(["get-unscoped", "search-unscoped"], [])


def test_sigterm_stops_the_server_with_a_stream_open(tmp_path):
    with run_server(tmp_path) as server:
        stream = server.create_client(revision=HANDSHAKE).open_stream()
        server.process.terminate()
        assert server.process.wait(60) == 0
        assert list(stream) == []


def test_server_exits_with_its_parent(tmp_path):
    command = [*COMMAND, "--data-dir", str(tmp_path), "--exit-with-parent"]
    parent = f"import subprocess as s; print(s.Popen({command!r}, stdout=s.PIPE).stdout.readline().decode())"
    # The server inherits stderr, so this returns only once the server has exited too.
    process = subprocess.run([sys.executable, "-c", parent], capture_output=True, text=True, timeout=60)
    assert process.stdout.strip() == str(tmp_path / "profile.toml")


def test_listing_builds_does_not_import_the_sdk():
    code = "import sys, mcp_reference_server.builds; sys.exit('mcp' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], timeout=60).returncode == 0


def test_modules_have_no_import_cycle_even_for_type_checking():
    # The import-linter contract ignores TYPE_CHECKING imports, because that option applies to every contract.
    graph = grimp.build_graph("mcp_reference_server", cache_dir=None)
    assert graph.nominate_cycle_breakers("mcp_reference_server") == set()


def test_every_build_receives_its_dependencies_and_writes_a_profile(tmp_path):
    selections = [*(select_builds([name], []) for name in DEFECTS), *(select_builds([], [name]) for name in VARIANTS)]
    for builds in selections:
        replacements = [component for build in builds for component in build.components]
        service = Service(Settings(tmp_path, "http://127.0.0.1:1"), replacements)
        for replacement in replacements:
            [component] = [value for value in vars(service).values() if isinstance(value, replacement)]
            for name, expected_type in replacement.get_dependency_types().items():
                assert name == "sdk" or isinstance(getattr(component, name), expected_type), (builds[-1].name, name)
        edits = {key: value for build in builds for key, value in build.profile.items()}
        assert tomllib.loads(service.profile_writer.write_profile(edits).read_text())["url"]
        service.database.close()


def test_circular_dependency_is_rejected(tmp_path):
    class CircularCatalog(Catalog):
        tools: Tools

    with pytest.raises(StartupError, match=r"Catalog depends on \['tools'\]"):
        Service(Settings(tmp_path, "http://127.0.0.1:1"), [CircularCatalog])


@pytest.fixture(scope="module")
def elicitation_server(tmp_path_factory):
    with run_server(tmp_path_factory.mktemp("elicitation"), "--variant", "elicitation", "--waits", "600") as server:
        yield server


def call_refund_with_response(client, arguments, response):
    call = {"name": "refund", "arguments": arguments}
    if client.revision == STATELESS:
        result = client.call_method("tools/call", **call)["result"]
        call |= {
            "requestState": result["requestState"],
            "inputResponses": dict.fromkeys(result["inputRequests"], response),
        }
        client.call_method("tools/call", **call)
        client.call_method("tools/call", **call)  # A replay must not pay again.
        return
    for message in read_messages(client.http.send(client.build_request("tools/call", **call), stream=True)):
        if message.get("method") == "elicitation/create":
            client.post_message({"id": message["id"], "result": response})


@pytest.mark.parametrize("revision", REVISIONS)
def test_elicitation_pays_once_and_only_when_accepted(elicitation_server, revision):
    owner = elicitation_server.create_client(revision=revision, capabilities={"elicitation": {}})
    record = {"dispute_id": owner.open_dispute("elicitation")}
    arguments = record | {"cents": 5}
    assert elicitation_server.create_client(revision=revision).call_tool("refund", **arguments) is None
    call_refund_with_response(owner, arguments, {"action": "decline"})
    call_refund_with_response(owner, arguments, {"action": "accept", "content": {"confirm": False}})
    assert owner.call_tool("list_payouts", **record)["payouts"] == []
    call_refund_with_response(owner, arguments, {"action": "accept", "content": {"confirm": True}})
    assert len(owner.call_tool("list_payouts", **record)["payouts"]) == 1

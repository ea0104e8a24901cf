"""The script behind the profile's `command` keys. Arguments: `DIRECTORY token` or `DIRECTORY count-sent NUMBER`."""

import json
import sys
from pathlib import Path
lazy from urllib.parse import urlencode
lazy from urllib.request import ProxyHandler, build_opener


def request_token(data_directory):
    client = json.loads((data_directory / "outsider-client.json").read_text())
    form = {
        "grant_type": "client_credentials",
        "client_id": "outsider",
        "client_secret": client["secret"],
        "resource": client["resource"],
    }
    with build_opener(ProxyHandler({})).open(f"{client['issuer']}/issue", urlencode(form).encode(), 15) as response:
        issued = json.load(response)
    return {"token": issued["access_token"], "expires_in": issued["expires_in"], "vars": {"account": 7002}}


def count_sent(data_directory, number):
    messages = map(json.loads, (data_directory / "outbox.jsonl").read_text().splitlines())
    return sum(message["bookingNo"] == int(number) for message in messages)


if __name__ == "__main__":
    data_directory, action, *arguments = sys.argv[1:]
    print(json.dumps({"token": request_token, "count-sent": count_sent}[action](Path(data_directory), *arguments)))

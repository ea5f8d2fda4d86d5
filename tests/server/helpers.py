import time

import httpx

import rowtide


def whoami(server, token=None, *, verify=False, **headers):
    """The response to a caller who sends only this. Loading the authorities would cost more than the call."""
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    if token:
        headers["Authorization"] = f"Bearer {token}"
    return httpx.get(f"{server.url}/v1/whoami", headers=headers, verify=verify)


def refusal(response, status):
    assert response.status_code == status, response.text
    return response.json()["message"]


def new_token(db, account, options=""):
    [created] = db.execute(f"CREATE TOKEN FOR {account} {options}")
    return created["token"]


def audit(db, where="true"):
    try:
        return list(db.history(f"SELECT * FROM system.audit WHERE {where} ORDER BY time"))
    except rowtide.NotFound:
        return []


def wait_for(check):
    deadline = time.monotonic() + 30
    while not (result := check()):
        assert time.monotonic() < deadline, f"{check} still gave {result!r}"
        time.sleep(0.02)
    return result

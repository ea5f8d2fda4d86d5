"""A request for each operation of data management that an admin can make, in any order."""

from rowtide_agents.data import DataManager
from rowtide_agents.data.checksums import digest_of

FILE = "payroll:slips"


def prepare(db, folder):
    """Returns the bodies, by operation."""
    data, slips = DataManager(db), folder / "slips"
    slips.write_text("salary 987654")
    for rse in ("A", "B", "SPARE"):
        data.add_rse(rse, str(folder / "stores" / rse))
    data.add_scope("payroll")
    data.upload(slips, rse="A", scope="payroll", dataset="march", metadata={"salary": 987654, "old": 1})
    for rse in "AB":
        data.upload(slips, rse=rse, scope="payroll", name="doubted")
    for name in ("april", "closed", "growing", "erased"):
        data.add_dataset(f"payroll:{name}")
    kept, moved, removed = (
        {"id": data.add_rule(f"payroll:{name}", copies=1, rses="A").id}
        for name in ("april", "closed", "growing")
    )
    terms = {"filter": {"scope": "none"}, "rules": [{"copies": 1, "rses": "A"}]}
    for name in ("watch", "watched"):
        data.add_subscription(name, **terms)
    data.set_quota("admin", "B", "1TB")
    file, quota = {"did": FILE}, {"account": "admin", "rses": "B"}
    upload = {**file, "rse": "A", **digest_of([slips.read_bytes()])._asdict()}
    return {
        "add_scope": {"scope": "new"},
        "update_scope": {"scope": "payroll", "readers": []},
        "add_dataset": {"did": "payroll:may"},
        "add_container": {"did": "payroll:year"},
        "attach": {"parent": "payroll:april", "children": [FILE]},
        "detach": {"parent": "payroll:march", "children": [FILE]},
        "close_collection": {"did": "payroll:closed"},
        "make_monotonic": {"did": "payroll:growing"},
        "set_lifetime": {**file, "lifetime": "30d"},
        "erase": {"did": "payroll:erased"},
        "set_metadata": {**file, "metadata": {"paid": True}},
        "unset_metadata": {**file, "keys": ["old"]},
        "declare_key": {"scope": "payroll", "key": "month", "type": "text"},
        "list_keys": {"scope": "payroll"},
        "list_content": {"did": "payroll:march"},
        "add_rse": {"rse": "NEW", "url": str(folder / "stores/NEW")},
        "update_rse": {"rse": "A", "attributes": {"tier": 1}},
        "remove_rse": {"rse": "SPARE"},
        "add_rule": {**file, "copies": 1, "rses": "A"},
        "move_rule": {**moved, "rses": "B"},
        "remove_rule": removed,
        "release_uploads": {"did": "payroll:erased", "rse": "A"},
        "declare_bad": {"did": "payroll:doubted", "rse": "B"},
        "rehearse_upload": {"upload": upload},
        "add_subscription": {"name": "new", **terms},
        "update_subscription": {"name": "watch", "active": False},
        "remove_subscription": {"name": "watched"},
        "set_quota": {**quota, "limit": "2TB"},
        "remove_quota": quota,
        "charge_to": {"account": "admin", "project": "p"},
        "adopt_account": {"account": "admin"},
        **dict.fromkeys(("show", "list_files", "list_replicas", "locate"), file),
        **dict.fromkeys(("update_rule", "get_rule", "explain_rule", "list_locks"), kept),
        **{name: {"rse": "A"} for name in ("check_copies", "find_unregistered")},
    }

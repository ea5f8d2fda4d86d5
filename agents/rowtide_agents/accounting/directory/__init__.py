"""Users, projects and memberships, to and from an LDAP directory."""

from rowtide.errors import SettingsError

try:
    import ldap3  # noqa: F401
except ModuleNotFoundError:
    raise SettingsError("LDAP needs ldap3: pip install 'rowtide[ldap]'") from None

from rowtide_agents.accounting.directory.entries import Layout
from rowtide_agents.accounting.directory.exporting import export_people
from rowtide_agents.accounting.directory.importing import import_people
from rowtide_agents.accounting.directory.roll import Change, Outcome
from rowtide_agents.accounting.directory.server import Server

__all__ = ["Change", "Layout", "Outcome", "Server", "export_people", "import_people"]

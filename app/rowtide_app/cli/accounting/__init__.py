"""`rowtide accounting`"""

from rowtide_app.cli.accounting import (
    adjusting,
    admission,
    export,
    feedback,
    ingest,
    ldap,
    reports,
    setting_up,
    status,
)
from rowtide_app.cli.common import group

app = group("Charge schedulers' jobs to projects.")

for module in (ingest, export, reports, status, setting_up, adjusting, admission, feedback, ldap):
    module.register(app)

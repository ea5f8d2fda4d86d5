"""The options of a mirror."""

from typing import Self

from pydantic import Field, StrictBool, model_validator

from rowtide.connectors import Context
from rowtide_connectors.mirror.messages import Sender
from rowtide_connectors.other_site import OtherSite


class MirrorOptions(OtherSite, frozen=True):
    site: str | None = Field(default=None, min_length=1, max_length=200)
    site_column: str = Field(default="_site", pattern=r"^[A-Za-z_][A-Za-z0-9_]{0,99}$")

    def sender(self, context: Context) -> Sender:
        return Sender(id=context.id, name=context.name, site=self.site, site_column=self.site_column)


class PullOptions(MirrorOptions, frozen=True):
    standby: StrictBool = False
    peer: StrictBool = False
    master: StrictBool = False

    @model_validator(mode="after")
    def _has_one_topology(self) -> Self:
        if self.standby + self.peer + bool(self.site) > 1:
            raise ValueError("give only one of standby, peer and site")
        if self.master and not self.peer:
            raise ValueError("only peers have a master, so give peer = true too")
        return self


class PushOptions(MirrorOptions, frozen=True):
    table: str | None = None
    take_over: StrictBool = False

    def sender(self, context: Context) -> Sender:
        return super().sender(context).model_copy(update={"take_over": self.take_over})

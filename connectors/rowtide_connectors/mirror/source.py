"""A pulled mirror. Its inlet lands the tuples and keeps the positions, so its events only say how it does."""

from collections.abc import Iterator, Sequence
from hashlib import blake2b

from rowtide.connectors import Backlog, Commit, ConnectorError, Context, Event, Shape, Source
from rowtide.connectors.sourcing.tables import Layout, require_distinct
from rowtide.log.leaps import offsets_between
from rowtide_connectors.mirror import claims, sweeping
from rowtide_connectors.mirror.copies import Copy
from rowtide_connectors.mirror.inlet import Inlet
from rowtide_connectors.mirror.ledger import Ledger
from rowtide_connectors.mirror.messages import Cursor, Label, Offer, Offers, Order
from rowtide_connectors.mirror.options import PullOptions
from rowtide_connectors.mirror.original import Original
from rowtide_connectors.mirror.parcels import Parcel
from rowtide_connectors.mirror.peers import CONFLICT_ID
from rowtide_connectors.mirror.sites import Link


class MirrorSource(Source):
    Options = PullOptions
    options: PullOptions
    can_reset = True
    lag_unit = "offsets"
    fixed_options = ("site", "site_column")

    def __init__(self, options: PullOptions, context: Context) -> None:
        super().__init__(options, context)
        self._link = Link(options, context)
        self._mirror = context.connector
        self._sender = options.sender(context)
        self._inlet = Inlet(context.engine, self._sender, self._mirror)
        self._offers: list[Offer] = []
        self._inherited: dict[str, Cursor] = {}

    def discover(self) -> Sequence[Shape]:
        self._offers = self._chosen(self._ask())
        return [self._layout(offer)[0] for offer in self._offers]

    def attach(self, shapes: Sequence[Shape]) -> None:
        copies = list(map(self._open, self._offers))
        catalog, filled = self.context.engine.catalog, {copy.table.id for copy in copies}
        others = [table for table in catalog.tables() if table.id not in filled]
        self.context.run(claims.release(catalog, self._mirror.id, others))

    def detach(self) -> None:
        self.context.run(self._inlet.close())

    def close(self) -> None:
        self._link.close()

    def read(self, position: str | None) -> Iterator[Event]:
        """Tables take turns, a parcel each. One is left alone while its offer is as it was last read."""
        positions, read_as = dict[str, str | None](), dict[str, Offer]()
        state, goals = None, dict[str, Offer]()
        while True:
            offers = self._ask(state)
            chosen = self._chosen(offers)
            self._require_none_gone(chosen)
            goals, state = goals or {offer.table.name: offer for offer in chosen}, offers.state
            for offer in chosen:
                name = offer.table.name
                if name not in positions:
                    positions[name] = self._begin(offer, chosen)
                if read_as.get(name) != offer:
                    positions[name] = self._pull(offer, positions[name])
                    if _lag(positions[name], offer):
                        state = None
                    else:
                        read_as[name] = offer
            yield Commit("", caught_up=not any(_lag(positions[name], goal) for name, goal in goals.items()))

    def backlog(self, position: str | None) -> Backlog:
        engine, lag = self.context.engine, 0
        for offer in self._chosen(self._ask()):
            table = engine.catalog.find(self._layout(offer)[1].definition.name)
            stands = self.context.run(Ledger(engine.log).position(self._mirror.id, table)) if table else None
            lag += _lag(stands, offer)
        return Backlog(lag)

    def _ask(self, unless: str | None = None) -> Offers:
        return self._link.call(lambda site: site.offers(unless))

    def _begin(self, offer: Offer, chosen: Sequence[Offer]) -> str | None:
        if offer.table.name not in self._mirror.feeds:
            require_distinct([self._layout(each)[1] for each in chosen])
        copy = self._open(offer)
        self.context.run(
            self.context.engine.catalog.connectors.add_feed(self._mirror, offer.table.name, copy.table)
        )
        return copy.position

    def _open(self, offer: Offer) -> Copy:
        """A table with no key goes on from a dropped pull as after a RESET, or it would be doubled."""
        name, copy = offer.table.name, self.context.run(self._inlet.open(Label(table=offer.table)))
        if not offer.table.key and (cursor := Cursor.parse(copy.inherited)):
            if not cursor.terms.endswith(self._filters(name)):
                raise ConnectorError(
                    f"{copy.table.name} has the tuples of a dropped pull, and this one would repeat "
                    f'them. Give it the same filters, or a new table with the option "{name}".name.'
                )
            self._inherited[name] = cursor.model_copy(update={"epoch": -1})
        return copy

    def _filters(self, name: str) -> str:
        return blake2b(repr(self.context.choice.filters(name)).encode(), digest_size=8).hexdigest()

    def _pull(self, offer: Offer, position: str | None) -> str:
        name, last = offer.table.name, Cursor.parse(position)
        order = Order(
            table=name,
            cursor=last or self._inherited.get(name),
            epoch=self._mirror.epoch,
            filters=self._filters(name),
            is_peer=self.options.peer,
        )
        label, tuples = self._link.call(lambda site: site.read(order))
        cursor = Cursor.heard(label.position or "")
        if last and label.table.version and label.table.key and cursor.may_lose_rows(last):
            copy = self.context.run(self._inlet.open(Label(table=label.table)))
            cursor.sweep = self.context.run(sweeping.begin(self.context.engine, copy))
        label.after, label.position = position, (position := cursor.model_dump_json())
        self.context.run(self._inlet.land(Parcel(label, tuples)))
        # A row that changed while the others were copied has come only once the log has been read on.
        if last and last.copying is None and last.sweep and cursor.sweep and not cursor.unread(offer):
            return self.context.run(self._sweep(label, cursor))
        return position

    async def _sweep(self, landed: Label, cursor: Cursor) -> str:
        assert cursor.sweep
        copy = await self._inlet.open(Label(table=landed.table))
        deletes, cursor.sweep = await sweeping.next_deletes(self.context.engine, copy, cursor.sweep)
        position = cursor.model_dump_json()
        label = Label(table=landed.table, after=landed.position, position=position)
        await self._inlet.append(label, copy.table, deletes)
        return position

    def _chosen(self, offers: Offers) -> list[Offer]:
        """Each peer works out its own views, and has its own conflicts."""
        options, choice = self.options, self.context.choice
        offered = (
            each
            for each in offers.tables
            if not (options.peer and (each.is_view or each.table.key == [CONFLICT_ID]))
        )
        chosen = [each for each in offered if choice.has_table(each.table.name)]
        for offer in chosen:
            name = offer.table.name
            if offer.refusal:
                raise ConnectorError(offer.refusal)
            if options.peer and not offer.table.key:
                raise ConnectorError(
                    f"Peers need a primary key, and {name} has none. Put it in exclude_tables."
                )
            if (options.peer or options.standby) and any(choice.filters(name)):
                raise ConnectorError(f"A peer or a standby takes whole tables, so {name} cannot be filtered.")
        return chosen

    def _require_none_gone(self, chosen: Sequence[Offer]) -> None:
        fed = self.context.engine.catalog.connectors.get(self._mirror.name).feeds
        for name in fed.keys() - {offer.table.name for offer in chosen}:
            raise ConnectorError(
                f"{name} was dropped at the other site, or is no longer granted. RESET goes on without it."
            )

    def _layout(self, offer: Offer) -> tuple[Shape, Layout]:
        shape = Original(offer.table, self._sender).shape
        return shape, Layout.of(shape, self._mirror, self)


def _lag(position: str | None, offer: Offer) -> int:
    return cursor.lag(offer) if (cursor := Cursor.parse(position)) else offsets_between(0, sum(offer.ends))

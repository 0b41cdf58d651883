"""A node reads the application's own database, pauses, and goes on with what it read."""

import asyncio
import datetime as dt
import uuid
from decimal import Decimal

import asyncpg
import pytest
from sqlmodel import Field, Relationship, Session, SQLModel, create_engine, select

from sealpoint import InexactValueWarning, protect

from tests.support.graphs import holding, pausing
from tests.support.stores import thread


class Shopper(SQLModel, table=True):
    id: int | None = Field(default=None, primary_key=True)
    name: str
    purchases: list["Purchase"] = Relationship(back_populates="shopper")


class Purchase(SQLModel, table=True):
    id: int | None = Field(default=None, primary_key=True)
    state: str
    shopper_id: int | None = Field(default=None, foreign_key="shopper.id")
    shopper: Shopper | None = Relationship(back_populates="purchases")


@pytest.fixture(params=["plain", "sealed"])
def trip(request, store, keys):
    def trip(hint, value):
        options = {"keys": keys} if request.param == "sealed" else {}
        protect(pausing(store.saver(), holding(hint)), **options).invoke({"value": value}, thread())
        return protect(pausing(store.saver(), holding(hint)), **options).invoke(None, thread())[
            "value"
        ]

    return trip


@pytest.fixture
def database(tmp_path):
    engine = create_engine(f"sqlite:///{tmp_path}/shop.sqlite")
    SQLModel.metadata.create_all(engine, [Shopper.__table__, Purchase.__table__])
    with Session(engine) as session, session.begin():
        session.add(Purchase(state="open", shopper=Shopper(name="Ada")))
    yield engine
    engine.dispose()


def test_a_row_from_asyncpg(trip, postgres_url):
    async def fetch():
        connection = await asyncpg.connect(postgres_url)
        try:
            query = "SELECT gen_random_uuid() AS id, now() AS at, 49.90 AS price"
            return dict(await connection.fetchrow(query))
        finally:
            await connection.close()

    row = asyncio.run(fetch())
    with pytest.warns(InexactValueWarning, match="asyncpg"):
        loaded = trip(dict, row)
    assert loaded == row
    assert list(map(type, loaded.values())) == [uuid.UUID, dt.datetime, Decimal]


@pytest.mark.parametrize("attach", [Session.add, Session.merge])
def test_a_sqlmodel_row_is_changed_and_saved_after_a_pause(trip, database, attach):
    with Session(database) as session:
        purchase = trip(Purchase, session.get(Purchase, 1))
    purchase.state = "refunded"
    with Session(database) as session:
        attach(session, purchase)
        session.commit()
        [saved] = session.exec(select(Purchase))
        assert (saved.state, saved.shopper.name) == ("refunded", "Ada")


def test_a_sqlmodel_row_whose_relationships_were_followed(trip, database):
    with Session(database) as session:
        purchase = session.get(Purchase, 1)
        assert purchase.shopper.purchases == [purchase]
        loaded = trip(Purchase, purchase)
    assert (loaded.id, loaded.state, loaded.shopper_id) == (1, "open", 1)
    with Session(database) as session:
        assert session.merge(loaded).shopper.name == "Ada"

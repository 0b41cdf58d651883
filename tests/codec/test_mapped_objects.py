"""SQLAlchemy's mapped dataclasses come back usable."""

import pytest
import sqlalchemy
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer as Stock
from sqlalchemy import orm
from sqlalchemy.orm import Mapped, mapped_column

from sealpoint import CorruptDataError, InexactValueWarning, allowlist
from sealpoint.codec.objects.stamps import Stamp

from tests.support.graphs import ext, holding, packed, pausing, round_trip, strict


class Base(orm.MappedAsDataclass, orm.DeclarativeBase):
    pass


class Line(Base):
    __tablename__ = "line"
    id: Mapped[int] = mapped_column(primary_key=True, init=False)
    item: Mapped[str]
    basket_id: Mapped[int] = mapped_column(sqlalchemy.ForeignKey("basket.id"), init=False)

    @orm.validates("item")
    def shout(self, _, item):
        return item + "!"


class Basket(Base):
    __tablename__ = "basket"
    id: Mapped[int] = mapped_column(primary_key=True, init=False)
    lines: Mapped[list[Line]] = orm.relationship(default_factory=list, cascade="all, delete-orphan")


class Folder(Base):
    __tablename__ = "folder"
    id: Mapped[int] = mapped_column(primary_key=True)
    parent_id: Mapped[int | None] = mapped_column(sqlalchemy.ForeignKey("folder.id"), init=False)
    parent: Mapped["Folder | None"] = orm.relationship(
        back_populates="children", remote_side="Folder.id", default=None
    )
    children: Mapped[list["Folder"]] = orm.relationship(
        back_populates="parent", default_factory=list
    )


@pytest.fixture
def session():
    engine = sqlalchemy.create_engine("sqlite://")
    Base.metadata.create_all(engine)
    with orm.Session(engine) as session:
        yield session
    engine.dispose()


def rows(session):
    session.commit()
    return [tuple(row) for row in session.execute(sqlalchemy.select(Line.item, Line.basket_id))]


def test_related_classes_are_derived():
    assert (__name__, "Line") in allowlist(pausing(None, holding(Basket)))


@pytest.mark.parametrize("writer", [strict(Basket, Line), Stock()], ids=["ours", "stock"])
def test_new_objects_are_inserted(session, writer):
    session.add(strict(Basket, Line).loads_typed(writer.dumps_typed(Basket([Line("tea")]))))
    assert rows(session) == [("tea!", 1)]


def test_stored_objects_are_detached_and_update_their_rows(session):
    session.add(basket := Basket([Line("tea")]))
    session.commit()
    basket.lines[0].item = "milk"
    loaded = round_trip(basket, Basket, Line)
    session.close()
    assert sqlalchemy.inspect(loaded).detached
    assert loaded.lines[0].item == "milk!"
    loaded.lines.append(Line("jam"))
    session.add(loaded)
    assert rows(session) == [("milk!", 1), ("jam!", 1)]


def test_an_unflushed_change_to_a_relationship_is_kept(session):
    session.add(basket := Basket([Line("tea"), Line("milk")]))
    session.commit()
    basket.lines[1] = Line("jam")
    loaded = round_trip(basket, Basket, Line)
    session.close()
    session.add(loaded)
    assert rows(session) == [("tea!", 1), ("jam!", 1)]


def test_a_reference_back_is_left_out():
    with pytest.warns(InexactValueWarning, match=r"children\[0\]\.parent"):
        loaded = round_trip(Folder(1, children=[Folder(2)]), Folder)
    assert loaded.children[0].parent is loaded


LAZY = ext(1, "builtins", "range", [0, 100_000, 1])


@pytest.mark.parametrize(
    ("lines", "changes"), [(LAZY, {}), ([], LAZY), ([], {"lines": [LAZY, []]})]
)
def test_a_range_is_not_expanded_into_a_relationship(lines, changes):
    serde = strict(Basket, Line)
    stamp = Stamp(serde.registry.kind_of(Basket).digests).pack()
    record = ext(2, __name__, "Basket", {"id": 1, "lines": lines}, stamp, {"row": [[1], changes]})
    with pytest.raises(CorruptDataError):
        serde.loads_typed(packed(record))

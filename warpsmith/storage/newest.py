"""Finds the newest row of each name on each kind of device, without reading the older ones."""

from sqlalchemy import CTE, ColumnElement, ScalarSelect, func, select
from sqlalchemy.orm import aliased

from warpsmith.storage.tables import DeploymentRow, EndpointRow, RunRow


def newest_of_each(table: type[RunRow | EndpointRow | DeploymentRow], name: str) -> CTE:
    """Their ids, and then a null. The table needs an index on (device_kind, `name`, id).

    GROUP BY would read the whole index. This hops through it, with one seek for each name.
    """
    here, other = aliased(table), aliased(table)
    order = (other.device_kind.desc(), getattr(other, name).desc(), other.id.desc())

    def last(*conditions: ColumnElement[bool]) -> ScalarSelect[int]:
        return select(other.id).where(*conditions).order_by(*order).limit(1).scalar_subquery()

    found = select(last().label("id")).cte(recursive=True)
    following = func.coalesce(
        last(other.device_kind == here.device_kind, getattr(other, name) < getattr(here, name)),
        last(other.device_kind < here.device_kind),
    )
    return found.union_all(select(following).join_from(found, here, here.id == found.c.id))

from hypothesis import given
from hypothesis import strategies as st

from warpsmith.workers.shares import Claim, shares


def claim(held=0, wants=0, **more):
    return Claim(group="g", type="cuda", nodes=("n",) * held, wants=wants, **more)


CLAIMS = st.dictionaries(
    st.sampled_from("abcdef"),
    st.builds(
        claim,
        st.integers(0, 5),
        st.integers(0, 9),
        ticket=st.integers(0, 3),
        in_turn=st.booleans(),
    ),
)


@given(CLAIMS, st.integers(0, 20))
def test_every_wanted_device_is_given_and_nobody_has_two_more_than_one_who_is_short(claims, count):
    given = shares(claims, count)
    useful = sum(max(each.wants, len(each.nodes)) for each in claims.values())
    assert sum(given.values()) == min(count, useful)
    for short in (name for name in claims if given[name] < claims[name].wants):
        assert all(given[other] <= min(given[short] + 1, claims[other].wants) for other in claims)


@given(CLAIMS, st.integers(0, 20))
def test_all_pools_work_out_the_same_shares(claims, count):
    assert shares(dict(reversed(claims.items())), count) == shares(claims, count)


@given(CLAIMS, st.integers(0, 20))
def test_no_device_moves_once_the_shares_are_held(claims, count):
    given = shares(claims, count)
    after = {
        name: claim(given[name], each.wants, ticket=each.ticket) for name, each in claims.items()
    }
    assert shares(after, count) == given


def test_the_last_device_goes_to_the_longest_waiter_once_its_holders_turn_is_over():
    waiting = {"a": claim(wants=1, ticket=2), "b": claim(wants=1, ticket=1)}
    assert shares({**waiting, "c": claim(1, 1)}, 1) == {"a": 0, "b": 0, "c": 1}
    assert shares({**waiting, "c": claim(1, 1, in_turn=False)}, 1) == {"a": 0, "b": 1, "c": 0}


def test_devices_that_other_programs_hold_are_not_counted_on():
    assert shares({"a": claim(4, 9), "b": claim(0, 9, room=4)}, 8) == {"a": 2, "b": 2}

import json
import math
import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stepspec.adapters import ClipConfig, ScheduleConfig
from stepspec.conformance.areas.clipping.case import ClipCase, Leaf
from stepspec.conformance.runner.messages import Package
from stepspec.conformance.util.serialization import DecodeError, decode, encode
from support import PROPERTY


def through_json(kind, value, **options):
    return decode(kind, json.loads(json.dumps(encode(value, **options), allow_nan=False)))


@PROPERTY
@given(
    st.floats()
    | st.sampled_from([-0.0, math.inf, -math.nan, struct.unpack(">d", bytes.fromhex("7ff8000000abcdef"))[0]])
)
def test_floats_come_back_bit_for_bit(value):
    assert struct.pack("d", through_json(float, value)) == struct.pack("d", value)


def test_an_integer_literal_is_not_taken_for_the_default():
    config = ScheduleConfig(peak=1, start=0)
    assert encode(config, defaults=False) == {"peak": 1, "start": 0}
    assert repr(through_json(ScheduleConfig, config, defaults=False)) == repr(config)


def test_integers_stay_integers_at_any_depth():
    case = ClipCase(ClipConfig(2, 2.0), (Leaf((1, 2.0), spike=(0, 3)), Leaf((math.inf,), spike=(0, -math.inf))))
    assert repr(through_json(ClipCase, case)) == repr(case)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"config": {}}, "top level: the key 'leaves' is missing"),
        ({"config": {"treshold": 1}, "leaves": []}, "config: unknown key 'treshold'"),
        ({"config": {}, "leaves": [{"values": [1, "2"]}]}, r"leaves\[0\].values\[1\]: must be of type float"),
        ({"config": {}, "leaves": [{"spike": [1]}]}, r"leaves\[0\].spike: must be a list of 2"),
        ({"config": {"order": {"$float": "big"}}, "leaves": []}, "config.order: 'big' is no float"),
        ({"config": [], "leaves": []}, "config: must be a table, not \\[\\]"),
        ({"config": {}, "leaves": "many"}, "leaves: must be a list, not 'many'"),
        ({"config": {"order": True}, "leaves": []}, "config.order: must be of type float, not True"),
        ({"config": {"rank": 10**400}, "leaves": []}, "config.rank: must be a number that a float can hold"),
        ({"config": {}, "leaves": [{"dtype": "flaot16"}]}, r"leaves\[0\].dtype: .* did you mean 'float16'"),
        ({"config": {}, "leaves": [{"stride": 0}]}, r"leaves\[0\]: stride must be a whole number from 1"),
    ],
)
def test_bad_data_is_placed(data, message):
    with pytest.raises(DecodeError, match=message):
        decode(ClipCase, data)


@pytest.mark.parametrize(
    ("kind", "data", "message"),
    [
        (dict[str, str], {"optax": 0.3}, "optax: must be of type str, not 0.3"),
        (dict[str, Package], {"optax": {"version": "1"}}, "optax: the key 'path' is missing"),
        (tuple[int, ...], [1, "\ud800"], r"\[1\]: must be of type int, not '\\ud800'"),
        (tuple[float, float], [1.0, "\ud800"], r"\[1\]: must be of type float, not '\\ud800'"),
        (Package, "\ud800", r"top level: must be a table, not '\\ud800'"),
    ],
)
def test_an_error_names_the_key_and_the_value(kind, data, message):
    with pytest.raises(DecodeError, match=message):
        decode(kind, data)


def test_text_with_a_lone_surrogate_is_kept():
    assert decode(tuple[float | str, ...], [1, "\ud800"]) == (1, "\ud800")

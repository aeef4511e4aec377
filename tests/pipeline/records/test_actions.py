import pytest

from pipeline.model import Action, Subject, Unusable
from tests.pipeline.records.sample import BY_FIELDS, T, example_of, formats_of, record, written

LABELS = """
[labels]
click = {on = ["click", 7]}
watch_s = {on = "play", aggregate = "sum", field = "detail.seconds"}
"""
SETTINGS = BY_FIELDS + 'type = "event"\nitem = "item"\nid = "uuid"\n'
FORMATS = formats_of('items = "items"', SETTINGS, labels=LABELS)
PLAY = {"id": "k", "ts": T, "event": "play", "item": 5}


def test_an_action_is_read_whole():
    action = FORMATS.action(record(PLAY | {"uuid": 9, "detail": {"seconds": "0.1"}}))
    assert action == Action(b"k", T, 2, b"5", b"9", (None, 0.1), ())


def test_an_action_may_be_an_example():
    formats = formats_of('items = "items"', SETTINGS + 'format = "example"', labels=LABELS)
    value = example_of(id=[b"k"], ts=[T], event=[b"Play"], item=[5], **{"detail.seconds": [0.5]})
    assert formats.action(record(value)) == Action(b"k", T, 2, b"5", b"", (None, 0.5), ())


@pytest.mark.parametrize(("event", "index"), [(" CLICK ", 1), (7, 0), ("7", 0)])
def test_types_compare_without_regard_to_case_or_spaces(event, index):
    assert FORMATS.action(record(PLAY | {"event": event})).type == index


@pytest.mark.parametrize("event", ["scroll", None, ["play"], {}])
def test_an_action_of_another_type_gives_only_its_time_whatever_it_lacks(event):
    assert FORMATS.action(record({"event": event, "ts": T - 1})) == T - 1
    assert FORMATS.action(record({"event": event, "ts": "soon"})) is None


@pytest.mark.parametrize("missing", [None, "", float("nan")])
def test_an_action_needs_no_id(missing):
    assert FORMATS.action(record(PLAY | {"uuid": missing})).id == b""


@pytest.mark.parametrize(
    "change", [{}, {"detail.seconds": float("nan")}, {"event": "click", "detail.seconds": "x"}]
)
def test_an_action_without_a_number_for_a_label_adds_nothing(change):
    assert FORMATS.action(record(PLAY | change)).values == (None, None)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"item": None}, 'item field "item" is missing'),
        ({"id": ""}, 'key field "id" is empty'),
        ({"ts": "soon"}, 'time field "ts"'),
        ({"detail": {"seconds": "long"}}, "'long' is not a number"),
        ({"detail": {"seconds": [1]}}, "is not a number"),
    ],
)
def test_a_named_action_with_a_bad_field_is_invalid(change, message):
    with pytest.raises(Unusable, match=message):
        FORMATS.action(record(PLAY | change))


def test_an_action_that_is_no_object_is_invalid():
    with pytest.raises(Unusable, match="not JSON"):
        FORMATS.action(record(b"click"))


def test_raw_actions_take_all_from_the_message():
    formats = formats_of(
        actions='format = "raw"\ntype_header = "type"', labels='[labels.click]\non = "click"'
    )
    assert formats.action(record(b"\xff", headers=[("type", b"Click")])) == Action(
        b"k", T, 0, b"", b"", (None,), ()
    )
    assert formats.action(record(b"\xff")) == T


def test_fields_of_the_action_reach_the_example():
    formats = formats_of(actions='fields = {position = "int", page = "string"}', join='emit = "on_action"')
    action = formats.action(record({"position": "3"}))
    (example,) = written(formats, {}, [Subject(b"", [1], action.fields, action_time_ms=T + 5)])
    assert (example["position"], example["join_action_time_ms"]) == ([3], [T + 5])
    assert "page" not in example
    with pytest.raises(Unusable, match='field "position"'):
        formats.action(record({"position": "top"}))

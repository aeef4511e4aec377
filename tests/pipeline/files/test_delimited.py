import json

import pytest

from pipeline.errors import Failure
from pipeline.files import Unreadable, open_rows
from pipeline.files.columns import Wanted

USES = {"request_id": "id", "user": "text", "price": "number"}
CLEAN = [{"request_id": "r1", "user": "zoë", "price": "1234.5"}, {"request_id": "r2", "price": "-0.25"}]
HEADER, BODY = "request_id,user,price\n", "r1,zoë,1234.5\nr2,,-0.25\n"
LAYOUTS = {
    "clean": HEADER + BODY,
    "excel": "\ufeff" + (HEADER + BODY).replace("\n", "\r\n"),
    "old mac": (HEADER + BODY).replace("\n", "\r"),
    "semicolons": (HEADER + BODY).replace(",", ";"),
    "tabs": (HEADER + BODY).replace(",", "\t"),
    "bars": (HEADER + BODY).replace(",", "|"),
    "spaces": 'request_id , user , price\n r1, "zoë" ,1234.5 \n   \nr2, , -0.25',
    "separator line": "sep=;\n" + (HEADER + BODY).replace(",", ";"),
    "title": "Requests in January,,\n,,\n" + HEADER + BODY,
    "export details": "Exported,2026-01-05\n\n" + HEADER + BODY,
    "empty rows": HEADER + BODY.replace("\n", "\n,,\n\n"),
    "trailing separators": (HEADER + BODY).replace("\n", ",\n"),
    "data frame's index": "," + HEADER + "0,r1,zoë,1234.5\n1,r2,,-0.25\n",
    "files end to end": HEADER + BODY.replace("r2", HEADER + "r2"),
    "mysql": HEADER + BODY.replace(",,", ",\\N,"),
}


@pytest.fixture
def read(tmp_path):
    def read(data, uses=USES, name="a.csv", mark=None, numbered=False):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(data if isinstance(data, bytes) else data.encode())
        wanted = uses and Wanted(uses, {"request_id": "key under [features]"}, mark)
        with open_rows(tmp_path / name, wanted) as (rows, _):
            found = {n: row if type(row) is Unreadable else json.loads(row) for n, row in rows.records}
        return found if numbered else list(found.values())

    return read


@pytest.mark.parametrize("uses", [USES, None], ids=["with a job", "with none"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_table_gives_the_same_records_however_it_was_saved(read, layout, uses):
    assert read(LAYOUTS[layout], uses) == CLEAN


def test_columns_match_the_job_whatever_their_case_spacing_and_order(read):
    assert read("PRICE,Notes,Request ID,User \n1234.5,x,r1,zoë\n-0.25,y,r2\n") == CLEAN


def test_a_column_spelled_exactly_wins_and_two_that_fit_alike_stop(read):
    assert read("request_id,User,user\nr1,a,b\n") == [{"request_id": "r1", "user": "b"}]
    with pytest.raises(Failure, match='columns 2 and 3 could both be "user"'):
        read("request_id,User,USER\nr1,a,b\n")


def test_a_missing_key_column_stops_and_names_the_nearest(read):
    with pytest.raises(Failure, match=r'no column "request_id", which is the key(.|\n)*mean "request"'):
        read("request,user\nr1,a\n")


def test_a_column_that_became_a_folder_is_read_from_its_name(read):
    assert read("request_id\nr1\n", name="user=zo%C3%AB/a.csv") == [{"request_id": "r1", "user": "zoë"}]


def prices(read, cells, separator=",", mark=None):
    lines = [f'r{separator}"{cell}"\n' for cell in cells]
    return [row.get("price") for row in read(f"request_id{separator}price\n" + "".join(lines), mark=mark)]


@pytest.mark.parametrize(
    "cell",
    ["-1234.5", "-1,234.5", "-1234,5", "-1.234,5", "\u22121\u202f234,5", "-1'234.5", "(1,234.5)", "1234.5-"],
)
def test_a_number_that_can_be_read_one_way_is_read(read, cell):
    assert prices(read, [cell]) == ["-1234.5"]


@pytest.mark.parametrize(
    ("cells", "separator", "mark", "first"),
    [
        (["1.234"], ",", None, "1.234"),
        (["1,234", "0.5"], ",", None, "1234"),
        (["1,234", "0,5"], ";", None, "1.234"),
        (["1.234", "0,5"], ";", None, "1234"),
        (["1.234", "0.5"], ";", None, "1.234"),
        (["1,234"], ",", ".", "1234"),
        (["1,234"], ",", ",", "1.234"),
    ],
)
def test_other_numbers_or_the_option_settle_one_that_can_be_read_two_ways(
    read, cells, separator, mark, first
):
    assert prices(read, cells, separator, mark)[0] == first


@pytest.mark.parametrize(
    ("cells", "separator"), [(["1,234"], ","), (["1.234"], ";"), (["1,234", "0.5", "0,5"], ",")]
)
def test_an_ambiguous_number_stops_with_its_line_column_and_value(read, cells, separator):
    with pytest.raises(Failure, match=r"line 2, column \"price\": '1.234' could be(.|\n)*--decimal-mark"):
        prices(read, cells, separator)


def test_a_decimal_comma_far_below_numbers_that_were_read_with_a_point_stops(read):
    with pytest.raises(
        Failure, match=r"line 30002.*'0,5' has another decimal mark than the earlier '1\.234'"
    ):
        prices(read, ["1.234"] * 30_000 + ["0,5"])


def test_a_marker_for_no_number_is_missing_only_in_a_column_of_numbers(read):
    assert read("request_id,user,price\nr,NA,NA\n") == [{"request_id": "r", "user": "NA", "price": None}]


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        ('"[1, ""a""]"', [1, "a"]),
        ("[]", []),
        ("\"['a', 'b c']\"", ["a", "b c"]),
        ("['a' 'b c']", ["a", "b c"]),
        ("[Infinity]", [float("inf")]),
        ("[deleted]", "[deleted]"),
        ("[1] of 2", "[1] of 2"),
        ("{}", "{}"),
        ("007", "007"),
    ],
)
def test_an_array_in_a_cell_is_a_list_and_other_text_stays_text(read, cell, value):
    assert read(f"request_id,user\nr,{cell}\n")[0]["user"] == value


def test_a_dotted_name_reaches_into_a_column_of_objects(read):
    rows = read('request_id,Device\nr,"{""os"": ""ios""}"\n', {"request_id": "id", "device.os": "text"})
    assert rows == [{"request_id": "r", "device": {"os": "ios"}}]


def test_ids_that_a_data_frame_made_floats_are_whole_again(read):
    assert [row["request_id"] for row in read("request_id\n42.0\nv1.0\n[1]\n")] == ["42", "v1.0", "[1]"]


def test_a_row_has_the_number_of_its_first_line(read):
    rows = read('title\n\nrequest_id,user\nr1,"two\nlines"\n\nr2,b\n', numbered=True)
    assert rows == {4: {"request_id": "r1", "user": "two\nlines"}, 7: {"request_id": "r2", "user": "b"}}


@pytest.mark.parametrize(("row", "error"), [("r1,smith, bob,3", "4 cells"), ('r1,"a"b,3', "quote")])
def test_a_row_that_cannot_be_split_is_marked_and_the_next_is_read(read, row, error):
    rows = read(f"{HEADER}{row}\nr2,,-0.25\n", numbered=True)
    assert error in rows[2].error
    assert rows[3] == CLEAN[1]


def test_quotes_in_a_tsv_that_does_not_quote_are_text(read):
    assert read('request_id\tuser\nr\t"Great" film\n', name="a.tsv")[0]["user"] == '"Great" film'


def test_a_quote_that_swallows_rows_stops(read):
    with pytest.raises(Failure, match="line 2: a quote opens a cell"):
        read(f'{HEADER}r0,"open,1\n{BODY}')


@pytest.mark.parametrize("encoding", ["latin-1", "utf-16"])
def test_text_that_is_not_utf8_stops(read, encoding):
    with pytest.raises(Failure, match=r"a\.csv is not UTF-8"):
        read((HEADER + BODY).encode(encoding))

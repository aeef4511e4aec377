import pytest

from pipeline.errors import UsageError
from pipeline.files import expand, kind_of


@pytest.fixture
def tree(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in [
        "logs/day=2/b.jsonl.gz",
        "logs/day=1/z.CSV",
        "logs/day=1/a.parquet",
        "logs/_SUCCESS",
        "logs/_temporary/half.jsonl",
        "logs/day=1/.a.parquet.crc",
        "logs/notes.txt",
        "copy [1].tsv",
        "_mine/c.json",
    ]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()


def names(*arguments):
    return [str(path) for path in expand(arguments)]


ALL = ["logs/day=1/a.parquet", "logs/day=1/z.CSV", "logs/day=2/b.jsonl.gz"]


@pytest.mark.parametrize("argument", ["logs", "logs/*", "logs/**", "logs/**/*"])
def test_a_folder_or_glob_gives_its_data_files_by_name_and_says_what_it_left_out(tree, argument, caplog):
    assert names(argument) == ALL
    assert "left out 1 of no known format, such as notes.txt" in caplog.text


def test_arguments_keep_their_order_and_a_file_named_twice_is_read_once(tree):
    assert names("logs/day=2", "./logs/../logs/day=2/b.jsonl.gz", "logs") == [ALL[2], *ALL[:2]]


def test_a_name_with_brackets_is_a_name(tree):
    assert names("copy [1].tsv") == ["copy [1].tsv"]


@pytest.mark.parametrize("argument", ["_mine", "_mine/*.json", "_m*/c.json"])
def test_a_hidden_folder_is_read_where_it_is_spelled_out(tree, argument):
    assert names(argument) == ["_mine/c.json"]


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("lgos", "no file or folder"),
        ("logs/*.jsonl", "no file or folder"),
        ("logs/notes.txt", "must end in .jsonl"),
        ("logs/*.txt", "holds no file"),
        ("s3://bucket/logs", "local or mounted disk"),
        ("", "empty"),
    ],
)
def test_an_argument_that_gives_no_files_is_refused(tree, argument, message):
    with pytest.raises(UsageError, match=message):
        expand([argument])


def test_the_extension_gives_the_kind_in_any_case(tree):
    assert [kind_of(path) for path in expand(["logs"])] == ["parquet", "csv", "jsonl"]

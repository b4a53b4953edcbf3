import duckdb
import numpy as np
import polars
import pytest

import forebay
from images import encode, photo, write
from sources import npy, parquet, samples

ROWS = 20_000


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    random = np.random.default_rng(0)

    def column(*choices):
        return [choices[it] for it in random.integers(0, len(choices), ROWS)]

    table = {
        "path": column("a.jpg", "b_1.jpg"),
        "label": column("cat", "dog", "it's", "Émeu"),
        "score": column(0.1, 0.5, -2.0, None),
        "width": column(100, 200, 333, None),
        "ok": column(True, False, None),
        "tags": column([], ["red"], ["blue", "red"], ["green"], None),
        "ids": column([1, 2], [3], []),
        "meta": column({"kind": "x"}, {"kind": "y"}, {"kind": None}),
    }
    files = {
        "a.jpg": encode(photo(8, 8)),
        "b_1.jpg": encode(photo(8, 8)),
        "t.parquet": parquet(table),
    }
    return forebay.Dataset(write(tmp_path_factory.mktemp("filter"), files) / "t.parquet")


def rows(dataset):
    return dataset.index["row"].to_pylist()


@pytest.mark.parametrize(
    "condition",
    [
        "label = 1",
        "class_name in ('cat', 'it''s')",
        "class_name NOT IN ('cat', 'Émeu')",
        "class_name > 'd'",
        "score = 0.1 OR score <= -2",
        "NOT score > 0.3",
        "score != 0.5 AND NOT (ok OR width < 150)",
        "width IN (100, NULL)",
        "width NOT IN (100, 333)",
        "score IN (0.5, -2)",
        "width BETWEEN 150 AND 333",
        "width / 200 > 1.5 OR row % 7 = 3",
        "width * score + 1 > 50",
        "score IS NULL",
        "ok IS NOT TRUE AND width IS NOT NULL",
        "ok",
        "key LIKE 'b_1%'",
        "class_name NOT ILIKE '%MEU'",
        "lower(class_name) = 'émeu'",
        "'red' IN tags",
        "'red' NOT IN tags",
        "'blue' = ANY(tags)",
        "list_contains(ids, 3)",
        "list_has_any(tags, ['green', 'blue'])",
        "len(tags) = 0",
        "label IN ids",
        "meta.kind = 'x'",
        '"Width" = 100',
        "TRUE",
    ],
)
def test_filters_agree_with_duckdb(dataset, condition):
    expected = duckdb.from_arrow(dataset.index).filter(condition).fetchnumpy()["row"]
    assert rows(dataset.filter(condition)) == sorted(expected)
    assert len(expected)


@pytest.mark.parametrize(
    ("condition", "cause"),
    [
        ("colour = 'red'", "no column colour"),
        ('class_name = "cat"', "single quotes"),
        ("label = 'cat'", "cannot compare number with text"),
        ("label IN ('cat')", "cannot compare number with text"),
        ("width LIKE '1%'", "cannot compare number with text"),
        ("width LIKE 1", ""),
        ("tags = 'red'", "cannot compare list of text with text"),
        ("width", "not a condition"),
        ("sqrt(width) > 3", "not supported"),
    ],
)
def test_a_wrong_column_or_type_lists_the_columns(dataset, condition, cause):
    with pytest.raises(ValueError, match=rf"{cause}.*the columns are .*class_name \(text\)"):
        dataset.filter(condition)


@pytest.mark.parametrize(
    "condition",
    ["", "label =", "ok; DROP TABLE x", "(" * 500 + "ok" + ")" * 500, " OR ".join(["ok"] * 9999)],
    ids=len,
)
def test_malformed_conditions_are_refused(dataset, condition):
    with pytest.raises(ValueError, match="cannot filter by"):
        dataset.filter(condition)


def test_long_conditions_work(dataset):
    assert rows(dataset.filter(f"row IN {tuple(range(0, 10**5, 2))}")) == list(range(0, ROWS, 2))
    assert len(dataset.filter(" OR ".join(f"row = {it}" for it in range(600)))) == 600


def test_rows_and_labels_keep_their_numbers(dataset):
    dogs = dataset.select(range(99, -1, -1)).filter("class_name = 'dog'").filter("ok")
    labels, numbers = samples(dogs, ["label", "row"])
    assert set(labels) == {1}
    assert numbers == rows(dataset.filter("row < 100 AND label = 1 AND ok"))[::-1]
    assert dogs.classes == dataset.classes


def test_a_filter_that_keeps_nothing_says_so(dataset):
    with pytest.warns(UserWarning, match="no sample meets"):
        nothing = dataset.filter("class_name = 'Dog'")
    assert nothing.index.schema == dataset.index.schema
    assert list(forebay.Loader(nothing, 4)) == []


def test_select_takes_rows_from_other_engines(dataset):
    index, expected = dataset.index, rows(dataset.filter("width = 100"))
    for chosen in (
        polars.from_arrow(index).filter(polars.col("width") == 100)["row"],
        duckdb.from_arrow(index).filter("width = 100").fetchnumpy()["row"],
        np.flatnonzero(index["width"].to_numpy() == 100),
    ):
        assert rows(dataset.select(chosen)) == expected


def test_an_index_of_several_chunks(tmp_path):
    numbers = np.arange(1_100_000, dtype=np.int32)
    write(tmp_path, {"x.npy": npy(np.stack([numbers, numbers], 1)), "y.npy": npy(numbers % 7)})
    chosen = forebay.Dataset(tmp_path).filter("row % 100000 = 5 AND label > 0")
    chosen.save_index(tmp_path / "pinned")
    expected = [it for it in range(5, len(numbers), 100_000) if it % 7]
    for dataset in (chosen, forebay.Dataset(tmp_path / "pinned")):
        arrays, keys, names = samples(dataset, ["array", "key", "class_name"])
        assert [it[0] for it in arrays] == expected
        assert (keys, names) == (
            [f"x.npy#{it}" for it in expected],
            [str(it % 7) for it in expected],
        )

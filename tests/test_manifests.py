import json

import pytest
import torch

import forebay
from images import encode, photo, write
from sources import samples

CLEAN = "path,label,weight\nimg/a b.jpg,cat,0.5\nimg/é.jpg,dog,1.25\nimg/c.jpg,cat,2\n"


@pytest.fixture
def manifest(tmp_path):
    write(tmp_path, {f"img/{name}.jpg": encode(photo(8, 8)) for name in ("a b", "é", "c")})

    def open_it(content, name="list.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return forebay.Dataset(tmp_path / name, **options)

    return open_it


AS_PEOPLE_SAVE_IT = {
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace("0.5", "0,5").replace("1.25", "1,25"),
    "tabs": CLEAN.replace(",", "\t"),
    "BOM": "\ufeff" + CLEAN,
    "UTF-16": CLEAN.encode("utf-16"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.strip(),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,,\n"),
    "letter case": CLEAN.replace("path,label,weight", "Path,LABEL,Weight"),
    "other names": CLEAN.replace("path,label", "File Name,Class"),
    "backslashes": CLEAN.replace("img/", ".\\img\\"),
    "spaces": CLEAN.replace(",", " , "),
    "quotes": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "spaces before quotes": "".join(
        '"' + line.replace(",", '", "') + '"\n' for line in CLEAN.splitlines()
    ),
    "title": "My photos\nexported, today\n\n" + CLEAN,
    "Excel's hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "trailing commas": CLEAN.replace("\n", ",\n"),
}


@pytest.mark.parametrize("form", AS_PEOPLE_SAVE_IT)
def test_a_saved_manifest_reads_like_a_clean_one(manifest, form):
    dataset = manifest(AS_PEOPLE_SAVE_IT[form])
    assert dataset.classes == ["cat", "dog"]
    images, *rest = samples(dataset, ["image", "key", "label", "weight"])
    assert len(images) == 3
    assert rest == [["img/a b.jpg", "img/é.jpg", "img/c.jpg"], [0, 1, 0], [0.5, 1.25, 2]]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN.encode("cp1252"), "line 3 is not UTF-8"),
        (CLEAN.split("\n", 1)[1], "needs a header row"),
        ("", "needs a header row"),
        ("path,label\n", "no samples"),
        (CLEAN.replace("dog", "dog,big"), "line 3 has 4 cells"),
        (CLEAN.replace("dog", '"dog'), "quote in line 3 is not closed"),
        (CLEAN.replace("weight", "Label"), "two columns called"),
        (CLEAN.replace("img/c.jpg", ""), "sample 3 has no path"),
        (CLEAN.replace("img/", "other/"), "none of the files that it names exists"),
        ("left,right\nimg/c.jpg,img/c.jpg\n", "several columns name image files"),
    ],
)
def test_an_unclear_manifest_names_the_cause(manifest, content, cause):
    with pytest.raises(forebay.DatasetError, match=rf"list\.csv.*{cause}"):
        manifest(content)


def test_json_lines_as_people_save_them(manifest):
    rows = [
        {"File_Name": "img\\c.jpg", "text": "one", "tags": ["a"]},
        {"File_Name": "img/é.jpg", "text": "two"},
    ]
    dataset = manifest("\ufeff" + "\r\n\r\n".join(map(json.dumps, rows)), "metadata.jsonl")
    assert samples(dataset)[1] == ["one", "two"]
    assert samples(dataset, ["tags"]) == [[["a"], None]]
    with pytest.raises(forebay.DatasetError, match="line 2 is not one JSON object"):
        manifest('{"path": "img/c.jpg"}\n{"path": ', "bad.jsonl")


def test_columns_keep_their_meaning(manifest):
    dataset = manifest("path,label,zip,age,count\nimg/c.jpg,0.5,007,,1\nimg/c.jpg,2,100,3,2\n")
    assert dataset.classes == []
    [(label, zip_code, age, count)] = forebay.Loader(
        dataset, 2, fields=["label", "zip", "age", "count"]
    )
    assert (label.tolist(), zip_code, age) == ([0.5, 2], ["007", "100"], [None, 3])
    assert count.dtype == torch.int64


def test_a_missing_file_or_label_is_a_bad_sample(manifest):
    with pytest.warns(UserWarning, match=r"missing.*gone\.jpg"):
        dataset = manifest("path,label\nimg/gone.jpg,1\nimg/c.jpg,\nimg/c.jpg,0\n")
    for row, cause in enumerate([r"gone\.jpg: No such file", r"c\.jpg: it has no label"]):
        with pytest.raises(forebay.SampleError, match=cause):
            samples(dataset.select([row]))
    assert len(dataset.filter("label IS NOT NULL AND size > 0")) == 1


def test_the_files_may_lie_elsewhere(manifest, tmp_path, relay, upload):
    bucket = upload(tmp_path)
    dataset = manifest(f"url\n{bucket}/img/c.jpg\n{tmp_path}/img/é.jpg\n")
    assert len(samples(dataset)[0]) == 2
    (tmp_path / "names.csv").write_text("path\nc.jpg\n")
    assert (
        len(samples(forebay.Dataset(f"{bucket}/img", annotations=tmp_path / "names.csv"))[0]) == 1
    )


def test_the_index_follows_the_manifest_and_its_files(manifest, tmp_path):
    assert len(manifest(CLEAN)) == 3
    assert len(manifest(CLEAN + "img/c.jpg,dog,1\n")) == 4
    write(tmp_path, {"img/c.jpg": encode(photo(9, 5))})
    assert samples(forebay.Dataset(tmp_path / "list.csv"))[0][2].shape == (3, 5, 9)


def test_thousands_beside_decimal_commas(manifest):
    dataset = manifest("path;a;b\nimg/c.jpg;0,5;1.200\nimg/c.jpg;1.234,5;7\n")
    assert samples(dataset, ["a", "b"]) == [[0.5, 1234.5], [1200, 7]]
    assert samples(manifest("path;a\nimg/c.jpg;1.200\n"), ["a"]) == [[1.2]]


def test_one_name_is_one_class_however_it_is_encoded(manifest):
    rows = [{"path": "img/c.jpg", "label": it} for it in ("\u00e9", "e\u0301", " \u00e9 ", "a")]
    text = "\n".join(map(json.dumps, rows))
    assert samples(manifest(text, "a.jsonl"), ["label"]) == [[1, 1, 1, 0]]
    assert samples(manifest(text, "a.jsonl", classes=["e\u0301", "a"]), ["label"]) == [[0, 0, 0, 1]]


@pytest.mark.parametrize(
    ("labels", "doubt"), [("cat dog Cat.", "are two classes"), ("2 10 ?", "is no number")]
)
def test_likely_slips_among_labels_get_a_warning(manifest, labels, doubt):
    with pytest.warns(UserWarning, match=doubt):
        manifest("path,label\n" + "".join(f"img/c.jpg,{it}\n" for it in labels.split()))


def test_a_list_in_a_cell_is_no_decimal_comma(manifest):
    dataset = manifest("path;tags;weight\nimg/c.jpg;3,10;1.250\nimg/c.jpg;3,1;2.5\n")
    assert samples(dataset, ["tags", "weight"]) == [["3,10", "3,1"], [1.25, 2.5]]

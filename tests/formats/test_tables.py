"""CSV, Parquet and data frames."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import detect_eval as de
from detect_eval.formats import csv_table
from tests.command import refused
from tests.formats import table_writers, writers
from tests.formats.scenes import assert_same, joined, listed, save, scene

CLEAN = "filename,class,xmin,ymin,xmax,ymax\na.jpg,cat,10.5,20,30.5,60\nb.jpg,big dog,1,2,4,6\n"
DATA = scene()


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " | "),
        CLEAN.replace(",", ";").replace(".5", ",5"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", ",,\n"),
        f"Labels for the trial\n,,,\n\n{CLEAN},,,,,\n",
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("\nb.jpg", "\n" + CLEAN.partition("\n")[0] + "\nb.jpg"),
        "\ufeff" + CLEAN.replace("\nb.jpg", "\n\ufeff" + CLEAN.partition("\n")[0] + "\nb.jpg"),
        "\ufeffa.jpg,10.5,20,30.5,60,cat\n\ufeffb.jpg,1,2,4,6,big dog",
        f"```csv\n{CLEAN}```\n",
        'File Name, Label, X_Min, Y_Min, X_Max, Y_Max\na.jpg, "cat", "10,5", 20, "30,5", 60\nb.jpg,big dog,1,2,4,6',
        ",image,label,cx,cy,w,h\n0,a.jpg,cat,20.5,40,20,40\n1,b.jpg,big dog,2.5,4,3,4",
        'path,name,bbox\na.jpg,cat,"[10.5, 20, 20, 40]"\nb.jpg,big dog,[1 2 3 4]',
        "a.jpg,10.5,20,30.5,60,cat\nb.jpg,1,2,4,6,big dog",
    ],
)
def test_a_table_as_people_save_it(text, tmp_path):
    data = joined(save(tmp_path / "a.csv", text), [])
    assert listed(data, data.objects) == [(0, "cat", [10.5, 20, 20, 40], 0), (1, "big dog", [1, 2, 3, 4], 0)]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ('c.jpg,cat,1,2,"1,234",6', "thousands"),
        ("c.jpg,cat,1,2,4 px,6", "xmax is '4 px'"),
        ("c.jpg,cat,1,2,,6", "missing"),
        ("c.jpg,cat,1,5,2,5,4,6", "8 cells"),
        ("c.jpg,,1,2,4,6", "no class"),
        (",cat,1,2,4,6", "filename is empty"),
        ("Total,,,,,", "totals"),
        ('c.jpg,"cat,1,2,4,6', "quotes"),
    ],
)
def test_a_faulty_row_is_named(row, cause, tmp_path):
    with pytest.raises(de.InputError, match=f"a.csv, line 5: .*{cause}"):
        de.read_ground_truth(save(tmp_path / "a.csv", f"Title\n{CLEAN}{row}"))


@pytest.mark.parametrize("line", [2, 4, 5002])
@pytest.mark.parametrize("rows_after", [3, 8000])
def test_an_unclosed_quote_is_named_where_it_opens(line, rows_after, tmp_path):
    row = "c.jpg,cat,1,2,4,6\n"
    text = CLEAN.partition("\n")[0] + "\n" + row * (line - 2) + row.replace("cat", '"cat') + row * rows_after
    with refused(f"a.csv, line {line}:", code="unbalanced-quote"):
        de.read_ground_truth(save(tmp_path / "a.csv", text))


@pytest.mark.parametrize(
    ("text", "spare"),
    [
        ("image,xmin,ymin,xmax,ymax\na,10,20,30,60\nb,,,,", ()),
        ("One box per image\nimage;xmin;ymin;xmax;ymax\na;10;20;30;60\nb;;;;", ()),
        ('image_id,width,height,bbox,source\na,99,99,"[10, 20, 20, 40]",usask\nb,99,99,,usask', ("source",)),
        ('image_id,bbox\na,"[10, 20, 20, 40]"\nb,[]', ()),
    ],
)
def test_a_table_without_classes_has_one(text, spare, tmp_path):
    truth = de.read_ground_truth(save(tmp_path / "a.csv", text))
    assert (truth.classes.names, truth.facts, len(truth.images)) == (["object"], {"no_class_column": spare}, 2)
    data = joined(truth, save(tmp_path / "b.csv", "file,class,x,y,w,h,score\na.jpg,wheat,10,20,20,40,0.9"))
    assert listed(data, data.objects) == [(0, "wheat", [10, 20, 20, 40], 0)]


@pytest.mark.parametrize("form", ["csv", "frame", "parquet"])
def test_predictions_without_classes_take_the_only_class_of_the_labels(form, tmp_path):
    data = scene(classes=["cell"])
    path = table_writers.csv_one_class(data, data.predictions, tmp_path)
    pd.read_csv(path).to_parquet(tmp_path / "a.parquet")
    source = {"csv": path, "frame": pd.read_csv(path), "parquet": tmp_path / "a.parquet"}[form]
    assert_same(joined(writers.coco(data, data.objects, tmp_path), source), data)
    with refused("--class-agnostic", code="no-class-column"):
        joined(writers.coco(DATA, DATA.objects, tmp_path), source)


def test_points_need_no_class(tmp_path):
    truth = save(tmp_path / "a.csv", "image,x,y\na,10,20\na,50,50")
    found = save(tmp_path / "b.csv", "image,x,y,score\na,11,20,0.9\na,90,90,0.8")
    result = de.evaluate(truth, found, geometry="centre", max_distance=5, threshold=0.5)
    assert result.confusion_matrix().counts.tolist() == [[1, 1], [1, 0]]


def test_a_comment_that_lists_columns_makes_no_table_of_a_text_format(tmp_path):
    path = save(tmp_path / "det.txt", "# frame id x y w h score\n1,-1,10,20,30,40,0.9\n")
    assert de.read_predictions(path).format == "mot"


def test_points_that_may_mark_thousands_are_refused(tmp_path):
    with pytest.raises(de.InputError, match=r"line 3: in x2 '1.050' the mark may stand for thousands"):
        de.read_ground_truth(save(tmp_path / "a.csv", "file;class;x1;y1;x2;y2\na;cat;0;0;950;9\na;cat;0;0;1.050;9"))
    with pytest.raises(de.InputError, match="line 2: the size is not a whole number"):
        joined([[]], [], image_sizes=save(tmp_path / "a.csv", "file;width;height\n0;1.920;1.080"))


def test_a_row_with_only_an_image_is_a_negative(tmp_path):
    data = joined(save(tmp_path / "a.csv", CLEAN + "c.jpg,,,,,\n"), [])
    assert (len(data.images), len(data.objects), data.classes) == (3, 2, ("big dog", "cat"))


def test_width_and_height_are_the_images_unless_they_are_the_boxes(tmp_path):
    header = "filename,width,height,class,xmin,ymin,xmax,ymax\n"
    assert de.read_ground_truth(save(tmp_path / "a.csv", header + "a,640,480,cat,1,2,4,6")).images.sizes.tolist() == [
        [640, 480]
    ]
    assert de.read_ground_truth(save(tmp_path / "a.csv", header + "a,3,4,cat,1,2,4,6")).images.sizes is None


def test_open_images_groups_are_crowds(tmp_path):
    text = "ImageID,LabelName,XMin,XMax,YMin,YMax,IsGroupOf\n" + "".join(
        f"00a1,/m/01,0,1,0,1,{flag}\n" for flag in (1, 0, -1)
    )
    data = joined(
        save(tmp_path / "a.csv", text),
        [],
        image_sizes=(100, 50),
        class_map=save(tmp_path / "names.csv", '/m/01,"Cat, wild"'),
    )
    assert (data.classes, data.objects.crowd.tolist()) == (("Cat, wild",), [True, False, False])
    assert data.objects.box[0].tolist() == [0, 0, 100, 50]


def test_a_long_table_is_read_across_its_blocks(tmp_path):
    data = scene(images=1500)
    data.images.names[:] = [f"{number:05}.jpg" for number in data.images.ids]
    path = writers.csv(data, data.predictions, tmp_path)
    assert_same(joined(writers.coco(data, data.objects, tmp_path), path), data)
    path.write_text(path.read_text() + "00001.jpg,640,480,ant,9,9,x,1,0.5")
    with pytest.raises(de.InputError, match="line 6002"):
        de.read_predictions(path)


def named_columns():
    columns = writers.columns(DATA, DATA.predictions)
    return {
        "file_name": [DATA.images.names[image] for image in DATA.predictions.image],
        "label": [DATA.classes[label] for label in DATA.predictions.label],
        "bbox": DATA.predictions.box.tolist(),
        "confidence": columns["score"].tolist(),
    }


@pytest.mark.parametrize("columns", [writers.columns(DATA, DATA.predictions), named_columns()], ids=["ids", "names"])
@pytest.mark.parametrize(
    "form", ["dict", "pandas", "indexed", "nullable", "rows", "arrow", "sliced", "json", "json lines", "parquet folder"]
)
def test_tables_in_every_form(form, columns, tmp_path):
    frame, table = pd.DataFrame(columns), pa.table(columns)
    (tmp_path / "parts").mkdir()
    for number, (start, count) in enumerate([(0, 10), (10, 0), (10, 38)]):
        pq.write_table(table.slice(start, count), tmp_path / "parts" / f"{number}.parquet", row_group_size=7)
    source = {
        "dict": columns,
        "pandas": frame,
        "indexed": frame.set_index(frame.columns[0]),
        "nullable": frame.convert_dtypes(),
        "rows": frame.to_dict("records"),
        "arrow": table,
        "sliced": pa.concat_tables([table.slice(0, 5), table.slice(5)]),
        "json": save(tmp_path / "a.json", frame.to_json(orient="records")),
        "json lines": save(tmp_path / "a.jsonl", frame.to_json(orient="records", lines=True)),
        "parquet folder": tmp_path / "parts",
    }[form]
    assert_same(joined(writers.coco(DATA, DATA.objects, tmp_path), source), DATA)


def test_categorical_columns_with_unused_values(tmp_path):
    frame = pd.DataFrame(named_columns())
    frame["label"] = pd.Categorical(frame["label"], [*DATA.classes, "eel"])
    frame.to_parquet(tmp_path / "a.parquet")
    for source in (frame, tmp_path / "a.parquet"):
        assert de.read_predictions(source).classes.names == list(DATA.classes)


@pytest.mark.parametrize(
    ("column", "cause"),
    [
        ("confidence", "score is missing"),
        ("bbox", "coordinate is missing"),
        ("label", "no class"),
        ("file_name", "empty"),
    ],
)
@pytest.mark.parametrize("make", [pa.table, pd.DataFrame])
def test_an_empty_cell_is_named(column, cause, make):
    columns = named_columns()
    columns[column][2] = None
    with pytest.raises(de.InputError, match=f"row 3: .*{cause}"):
        de.read_predictions(make(columns))


def test_normalised_tables_are_scaled(tmp_path):
    columns = {**named_columns(), "bbox": DATA.predictions.box / np.tile([640, 480], 2)}
    assert_same(joined(writers.coco(DATA, DATA.objects, tmp_path), columns), DATA)


def test_a_video_column_is_a_field_of_the_images(tmp_path):
    text = "Video,file,class,x1,y1,x2,y2\nlobby,a.jpg,cat,1,2,3,4\n,b.jpg,cat,1,2,3,4"
    assert de.read_ground_truth(save(tmp_path / "a.csv", text)).images.fields == {"video_id": ["lobby", None]}


@pytest.mark.parametrize("row", ["c.jpg,cat,0,0,0,0", "c.jpg,,0,0,0,0", "c.jpg,tree,,,,", "c.jpg,tree,0.0,0.0,0.0,0.0"])
def test_a_row_without_a_box_stands_for_an_empty_image(row, tmp_path):
    data = joined(save(tmp_path / "a.csv", CLEAN + row), [])
    assert (len(data.images), len(data.objects), data.classes) == (3, 2, ("big dog", "cat"))


def test_a_box_of_zeros_counts_beside_other_boxes_or_with_a_score():
    def count(read, images, **columns):
        return len(read({"file": images, "class": ["cat"] * 2, "bbox": [[1, 1, 5, 5], [0, 0, 0, 0]], **columns}))

    assert count(de.read_ground_truth, ["a", "a"]) == count(de.read_predictions, ["a", "b"], score=[1, 0.5]) == 2
    assert count(de.read_predictions, ["a", "b"], score=[1, 0]) == 1
    assert len(de.read_ground_truth({"file": ["a", "b"], "class": [1, 1], "bbox": [[1, 1, 5, 5], []]})) == 1


def test_points_are_boxes_without_size(tmp_path):
    read = de.read_ground_truth(save(tmp_path / "a.csv", "image,label,x,y\na,cell,10,20\nb,cell,0,0\nc,,,"))
    assert (read.rows.box.tolist(), len(read.images), read.facts) == ([[10, 20, 0, 0], [0] * 4], 3, {"points": True})


@pytest.mark.parametrize("column", ["frame_index", "Frame Number", "frame"])
def test_frames_of_different_videos_stay_apart(column, tmp_path):
    text = f"video,{column},class,x1,y1,x2,y2\na,0,cat,1,2,3,4\nb,0,cat,1,2,3,4\nb,1,cat,1,2,3,4"
    images = de.read_ground_truth(save(tmp_path / "a.csv", text)).images
    assert (images.ids, images.fields) == (["a/0", "b/0", "b/1"], {"video_id": ["a", "b", "b"]})


@pytest.mark.parametrize("form", ["csv", "parquet", "frame", "arrow", "rows"])
def test_fields_overrule_the_names_of_columns(form, tmp_path):
    frame = pd.DataFrame(named_columns()).rename(columns={"file_name": "Shot", "confidence": "p", "bbox": "where"})
    frame = frame.assign(score=1, path="/data")
    frame.to_csv(tmp_path / "a.csv"), frame.to_parquet(tmp_path / "a.parquet")
    source = {"frame": frame, "arrow": pa.table(frame), "rows": frame.to_dict("records")}.get(
        form, tmp_path / f"a.{form}"
    )
    fields = {"image": "shot", "score": "p", "box": "where"}
    assert_same(joined(writers.coco(DATA, DATA.objects, tmp_path), source, fields=fields), DATA)


def test_frames_stay_apart_with_a_parquet_file_for_each_video(tmp_path):
    for video in "ab":
        columns = {"video": [video], "frame": [0], "class": ["cat"], "bbox": [[1, 2, 3, 4]]}
        pq.write_table(pa.table(columns), tmp_path / f"{video}.parquet")
    assert de.read_ground_truth(tmp_path).images.ids == ["a/0", "b/0"]


def test_a_column_of_dicts_is_a_box(tmp_path):
    columns = named_columns()
    boxes = [{"x1": x, "y1": y, "x2": x + w, "y2": y + h} for x, y, w, h in columns.pop("bbox")]
    frame = pd.DataFrame(columns | {"box": boxes})
    frame.to_csv(tmp_path / "a.csv"), frame.to_parquet(tmp_path / "a.parquet")
    for source in (frame, pa.table(frame), tmp_path / "a.csv", tmp_path / "a.parquet", pd.read_csv(tmp_path / "a.csv")):
        assert_same(joined(writers.coco(DATA, DATA.objects, tmp_path), source), DATA)


@pytest.mark.parametrize(
    "cell", ['"a, b"', '"a ""b"""', '"a\nb"', ' "a"', " a ", "#a", "007", "é\u2028a", 'a"b"', "a\\"]
)
def test_the_quick_and_the_careful_parser_agree(cell, tmp_path):
    text = f"file,class,note,x1,y1,x2,y2\n{cell},{cell},{cell},1e1, 2,30.5,+40\nb,cat,,1,2,3,4\n"
    quick = de.read_ground_truth(save(tmp_path / "a.csv", text))
    careful = de.read_ground_truth(save(tmp_path / "b.csv", text + ",,,,,,"))
    assert (quick.images.ids, quick.classes.labels) == (careful.images.ids, careful.classes.labels)
    assert quick.rows.box.tolist() == careful.rows.box.tolist()
    assert quick.origin.numbers.tolist() == careful.origin.numbers.tolist()


def test_a_table_is_read_across_its_pieces(monkeypatch, tmp_path):
    monkeypatch.setattr("detect_eval.formats.source.PIECE_BYTES", 100)
    path = writers.csv(DATA, DATA.predictions, tmp_path)
    assert csv_table._start_quickly(path, None, False)()
    assert_same(joined(writers.coco(DATA, DATA.objects, tmp_path), path), DATA)

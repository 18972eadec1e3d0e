import pytest

from pcprep.errors import ShapeError
from pcprep.formats import parse

POINTS = [[0.5, -1, 0.002], [4, 5648349.895035, 6]]
PLAIN = "0.5,-1,2e-3\n4,5648349.895035,6\n"
GERMAN = PLAIN.replace(",", ";").replace(".", ",")


def cloud(text, name="cloud.csv"):
    return parse(text.encode(), name)


def quoted(text, separator=","):
    return "".join(",".join(f'"{cell}"' for cell in row.split(separator)) + "\n" for row in text.splitlines())


@pytest.mark.parametrize(
    "text",
    [
        "x,y,z\n" + PLAIN,
        "Scan 3 of 12, north wall\nOrigin: 0 0 0\n\nX [m], Y [m], Z [m]\nm,m,m\n" + PLAIN,
        "A title\n" + PLAIN,
        "# Z up, Y forward, X right\n" + PLAIN,
        "# a scan with x y z\n" + PLAIN.replace("\n", ",7\n"),
        "Scan of chair\n" + PLAIN,
        "//X Y Z\n2\n" + PLAIN.replace(",", " "),
        "2,,\n" + PLAIN + ",,\n",
        "1\n" + PLAIN.replace("\n4", "\n1\n4"),
        "z,x,y\n2e-3,0.5,-1\n6,4,5648349.895035\n",
        "# z x y\n2e-3 0.5 -1\n6 4 5648349.895035\n",
        "Point,Northing,Easting,Elevation\nP1,-1,0.5,2e-3\nP2,5648349.895035,4,6\n",
        ',note,x,y,z,colour\n0,"a, ""b"" #1",0.5,-1,2e-3,#ff0000\n1,,4,5648349.895035,6,\n',
        "note\tx (m)\ty (m)\tz (m)\n\t0.5\t-1\t2e-3\nold chair\t4\t5648349.895035\t6\n",
        PLAIN.replace("\n", ",17,wall\n"),
        quoted("x,y,z\n" + PLAIN + ",,\n"),
        quoted(GERMAN, ";"),
        "sep=;\r\nX;Y;Z\r\n" + GERMAN.replace("\n", "\r\n;;\r\n"),
        GERMAN.replace(";", "\t"),
        GERMAN.replace(";", " "),
        PLAIN.replace(",", ";"),
        "\ufeffx,y,z\r" + PLAIN.replace("\n", "\r\r"),
    ],
)
def test_one_cloud_however_it_was_saved(text):
    shape = cloud(text)
    assert (shape.points.tolist(), shape.normals, shape.dropped) == (POINTS, None, 0)


@pytest.mark.parametrize(
    ("header", "normals"),
    [("x,y,z,nz,ny,nx", [[0.8, 0.6, 0]]), ("x,y,z,R,G,B", None)],
)
def test_names_tell_normals_from_colours(header, normals):
    found = cloud(header + "\n1,2,3,0,0.6,0.8").normals
    assert (found if found is None else found.tolist()) == normals


def test_rows_without_coordinates_are_holes():
    shape = cloud("id,x,y,z\n0,,,\n1,1,2,3\n2,NaN,-nan,1\n")
    assert (shape.points.tolist(), shape.dropped) == ([[1, 2, 3]], 2)


def test_a_long_number_with_a_decimal_comma_is_exact():
    assert cloud("1,5e-300;9007199254740993,0;3").points.tolist() == [[1.5e-300, 9007199254740993.0, 3]]


def test_a_pts_file_may_be_one_row_longer_than_its_count():
    assert cloud("2\n" + PLAIN + "7,8,9", "cloud.pts").points.tolist() == POINTS
    with pytest.raises(ShapeError, match="line 3: expected the end after the 1 points"):
        cloud("1\n" + PLAIN + "7,8,9", "cloud.pts")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("\n# nothing\n", "no points"),
        ("x,y,z\n", "no points"),
        ("only\nwords\n", "line 1: expected rows of numbers"),
        ("1 2\n", "line 1: expected 3 to 16 columns"),
        ("0.5,-1,oops\n" + PLAIN, "line 1: expected 3 to 16 columns"),
        ("P1,1,2,3\n", "line 1: .* or --columns"),
        ("1,2,3\n\n1,2\n4,5,6\n", "line 3: expected 3 numbers"),
        ("1,2,3\n1,2,3,4\n", "line 2: expected 3 numbers"),
        ("1.5 2.5 3 4\n1 2 3\n", "line 2: expected 4 columns"),
        ("1,2,3\n1,,3\n", "line 2: expected a number in column 2, which holds ''"),
        ("name,x,y,z\na,1,2,3\nb,n/a,2,3\n", "line 3: expected a number in column 2, which holds 'n/a'"),
        ("z;y;x\n1,5;2;3\n1;2;3 m\n", "line 3: expected a number in column 3, which holds '3 m'"),
        ("1 2 3\n1,2,3\n", "line 2: expected 3 numbers separated by blanks"),
        ("x,y,z\n1,5,2,5,3,5\n", "line 2: expected 3 numbers"),
        ("x,y,depth\n1,2,3\n", "one column each for x, y and z, found 'x', 'y', 'depth'"),
        ("x,y,z,X\n1,2,3,4\n", "one column each"),
        ("id,a,b,c\n7,2,3,4\n", "'id,a,b,c' does not say which columns"),
        ("id a b c\n7 2 3 4\n", "'id a b c' does not say which columns"),
        ("1 .5 .5 .5\n2 .1 .5 .5\n3 .7 .5 .5\n", "an index or a label"),
        ("0,1,2\n" + PLAIN, "line 1: .* column numbers"),
        ("1,234\t5,678\t9,012\n", "line 1: .* decimals or thousands"),
        ("1.234,5;2;3\n", "line 1: .* no thousands separators"),
        ("1,5;2;3\n1.5;2;3\n", "line 2: .* with a decimal comma"),
        ("3\n" + PLAIN, "cut off after 2 of its 3 points"),
        ("1\n" + PLAIN, "line 3: expected the end after the 1 points"),
        (PLAIN + "#N/A,1,2\n", "line 3: .* spreadsheet error #N/A"),
        ("id,x,y,z\na,1,2,3\nTotal,1,2,3\n", "line 3: .* totals"),
        ("\0".join(PLAIN), "UTF-16"),
        ("1,2,3\n\0\0\0\n", "line 2: expected UTF-8"),
    ],
)
def test_text_that_is_damaged_or_ambiguous_names_the_cause(text, cause):
    with pytest.raises(ShapeError, match=cause):
        cloud(text)


@pytest.mark.parametrize(
    "text", ["# frame x y z\n7 1.5 2.5 3.5\n", "N,E,Z\n2.5,1.5,3.5\n", "# id E N H\n7 1.5 2.5 3.5\n"]
)
def test_the_names_of_simulations_and_surveys(text):
    assert parse(text.encode(), "cloud.txt").points.tolist() == [[1.5, 2.5, 3.5]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("# particle x y z\n7 1.5 2.5 3.5\n", "does not say which columns"),
        ("# timestamp tx ty tz\n0.1 1.5 2.5 3.5\n", "does not say which columns"),
        ("101,50.25,20.5,1,TOPO\n102,51.75,23.5,1,TOPO\n105,54.5,21.25,1,TREE\n", "an index or a label"),
        ("500 001,728\t4 000 004,108\t1,652\n", "decimals or thousands"),
        ("500,001.728,4,000,004.108,1.652\n", "first column may be"),
        ("1,5,2,25,3,75\n1,05,2,5,3,5\n", "line 1.*decimals or thousands"),
    ],
)
def test_columns_that_may_not_be_the_axes_are_refused(text, cause):
    with pytest.raises(ShapeError, match=cause):
        parse(text.encode(), "cloud.txt")


@pytest.mark.parametrize(
    ("separator", "names"),
    [
        *((",", names) for names in (["Target #1", "P2"], ["P1", "Lot # 2"], ["#1", "#2"], ["P1", "#ff0000"])),
        *((" ", names) for names in (["P#1", "P2"], ["#1", "P#2"], ['"a #1"', "P2"])),
        ("\t", ["Target #1", "Target #2"]),
    ],
)
@pytest.mark.parametrize("place", [0, 1, 3])
def test_a_hash_in_a_name_is_text(separator, names, place):
    rows = [["x", "y", "z"], *(row.split(",") for row in PLAIN.split())]
    lines = [[*row[:place], name, *row[place:]] for row, name in zip(rows, ["name", *names], strict=True)]
    assert cloud("\n# a comment\n".join(map(separator.join, lines))).points.tolist() == POINTS


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("name,x,y,z\nwall,#DIV/0!,2.5,0.5\ndoor,1,2,3\n", "line 2: .*#DIV/0!"),
        ("name,x,y,z\nwall,#N/A,#N/A,#N/A\ndoor,1,2,3\n", "line 2: .*#N/A"),
        ("name,x,y,z\ndoor,1,2,3\n,#REF!,2,3\n", "line 3: .*#REF!"),
        ("1.5,#N/A,#N/A\n" + PLAIN, "line 1: .*#N/A"),
        ("id,x,y,z\n6,1,2,3\n#7,1,2,3\n", "line 3: expected quotes around a name that opens with #"),
    ],
)
def test_a_row_with_a_hash_is_never_lost_in_silence(text, cause):
    with pytest.raises(ShapeError, match=cause):
        cloud(text)


@pytest.mark.parametrize("comment", [" # seen twice, 1, 2", "#7", " #checked"])
def test_a_comment_may_follow_a_row(comment):
    assert cloud(PLAIN.replace("\n", comment + "\n")).points.tolist() == POINTS

import gzip
import io
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hosts import host
from pandas.testing import assert_frame_equal

import censlik as cl

CLEAN = """\
County,Code,Deaths,Population,Rate
Doña Ana,35013,12,1234567,1.25
Côte Nord,01003,<5,23456,-0.5
Birch,01005,0,456,12.125
Cedar,11005,1250,93456,1234.5
"""
GERMAN = """\
County;Code;Deaths;Population;Rate
Doña Ana;35013;12;1.234.567;1,25
Côte Nord;01003;<5;23.456;-0,5
Birch;01005;0;456;12,125
Cedar;11005;1.250;93.456;1.234,5
"""
EXPECTED = pd.DataFrame(
    {
        "County": ["Doña Ana", "Côte Nord", "Birch", "Cedar"],
        "Code": ["35013", "01003", "01005", "11005"],
        "Deaths": ["12", "<5", "0", "1250"],
        "Population": [1234567, 23456, 456, 93456],
        "Rate": [1.25, -0.5, 12.125, 1234.5],
    }
)
WONDER = """\
"Notes"\t"County"\t"County Code"\tDeaths\tPopulation
\t"Alder County, AA"\t"01001"\t12\t4100
\t"Birch County, AA"\t"01003"\tSuppressed\t900
"Total"\t\t\t17\t5000
\t"Cedar County, BB"\t"02001"\t31\tNot Available
"Total"\t\t\t48\t5000
"---"
"Dataset: Made-up Mortality"
"Show Zero Values: {}"
"Show Suppressed: {}"
"---"
Caveats:
"1. Nothing here is real."
"""


def read(content, **options):
    content = content.encode() if isinstance(content, str) else content
    return cl.read_table(io.BytesIO(content), **options)


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    return book


def saved(book):
    book.save(content := io.BytesIO())
    return content.getvalue()


SAVED_AS = {
    "clean": CLEAN,
    "BOM and CRLF": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "CR": CLEAN.replace("\n", "\r"),
    "Windows": CLEAN.encode("cp1252"),
    "Unicode text": CLEAN.replace(",", "\t").encode("utf-16"),
    "decomposed accents": CLEAN.replace("ñ", "n\u0303"),
    "semicolons": CLEAN.replace(",", ";"),
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "German": GERMAN,
    "French": GERMAN.replace(".", "\u202f"),
    "thousands": CLEAN.replace("1234567", '"1,234,567"').replace("23456,", '"23,456",'),
    "points": CLEAN.replace("456,", "456.0,"),
    "padded": CLEAN.replace(",", " , "),
    "spaces before quotes": CLEAN.replace(",1234567", ', "1,234,567"').replace(",<5", ', "<5"'),
    "spaces after commas": CLEAN.replace(",", ", "),
    "quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "blank rows": CLEAN.replace("Birch", "\n  \n,,,,\nBirch") + ",,,,\n\n",
    "titles": "Table 3: Deaths, by county, 2020\nMade-up Office\n\n" + CLEAN,
    "padded titles": "Table 3,,,,\nExported,2024-01-01,,,\nYear,2020,,,\n" + CLEAN,
    "comments": "# one, two, three, four, five\n" + CLEAN,
    "units that are dashes": CLEAN.replace("Rate\n", "Rate\n,,,-,-\n"),
    "ruled header": CLEAN.replace("Rate\n", "Rate\n------,----,------,----------,----\n"),
    "groups above": "Place,,Outcome,,\n" + CLEAN,
    "footer": CLEAN + "Source: Made-up Office, 2024\n* Small counts are hidden\n",
    "padded footer": CLEAN + ',,,,\n"Counts below\nfive are hidden",,,,\nEnd,,,,\n',
    "ruled footer": CLEAN + "__________\n© Made-up Office, 2024\n",
    "sentence below": CLEAN + "Small counts are hidden,,,,\n",
    "minus sign": CLEAN.replace("-", "\u2212"),
    "numbered notes": CLEAN + "\nNotes:,,,,\n2,Rounded to the nearest five.,,,\n",
    "heading of notes": CLEAN + ",,,,\nNotes,,,,\n1. Figures are provisional.,,,,\n",
    "legend": CLEAN + "\nSymbols:\nx,hidden under the Act,,,\n..,not available,,,\n",
    "flags": CLEAN + "\nSpecial values,,,,\n:,not available,,,\ne,estimated,,,\n",
    "address": CLEAN + "\nContact,,,,\nstats@example.org,,,,\n",
    "date in a cell": CLEAN + "\nLast updated,2024-01-01,,,\n",
    "date below": CLEAN + ",,,,\nGenerated 2024-01-01,,,,\n",
    "title above decimal commas": "Deaths by county, 2020\n\n" + GERMAN,
    "French notes": GERMAN + "Lecture : en 2020, 12 décès.\nSource : bureau, état civil.\n",
    "title with commas": "Causes of death, by county, 2022\n" + CLEAN,
    "NUL padding": CLEAN.replace("Birch", "Birch\0\0"),
    "UTF-32": CLEAN.encode("utf-32"),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_one_table_saved_in_many_ways(form):
    assert_frame_equal(read(SAVED_AS[form]), EXPECTED)


def test_what_was_left_out_reaches_the_summary():
    table = read("Title\n" + CLEAN + "Total,,1266,1351935,\nSource: nowhere\n", totals="drop")
    summary = str(cl.fit("Deaths ~ 1", table, family="poisson").summary())
    for part in ("1 line above the header", "'Source: nowhere'", "Total row: line 7", "1 to 4"):
        assert part in summary
    assert len(read(CLEAN + "Total,,1266,1351935,\n", totals="keep")) == 5


@pytest.mark.parametrize(
    "text",
    [
        "Place,Count\nA,7\nB,\nSt. Mary of the Lake,\n",
        "Place,Count\nA,7\nB,\n\nNew Town,\n",
        "Place,Count\nA,7\nB,\nNew Town\n",
        'Count\n7\n\n""\n',
    ],
)
def test_rows_whose_count_is_blank_are_kept(text):
    assert read(text)["Count"].isna().tolist() == [False, True, True]


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("Report,Deaths\nExported,2024-01-01\n\nPlace,Count\nA,7\nB,8\n", ["Place", "Count"]),
        ("Place,Count\nA,Suppressed\n\nB,Suppressed\nC,12\n", ["Place", "Count"]),
        ("Deaths by county, 2020\nPlace,Count\nA,3\nB,4\n", ["Place", "Count"]),
        ("Name of place,Count\nAsh,Suppressed\nB,4\n", ["Name of place", "Count"]),
        ("Place,2019,2020\nA,7,8\nB,*,9\n", ["Place", "2019", "2020"]),
        ("Place,Deaths,\n,2019,2020\nA,7,8\nB,*,9\n", ["Place", "2019", "2020"]),
        (
            ",Men,,Women,\nPlace,n,N,n,N\nA,1,2,3,4\n",
            ["Place", "Men n", "Men N", "Women n", "Women N"],
        ),
        (",x,x\n0,7,8\n1,8,9\n", ["column_1", "x_1", "x_2"]),
        ("Place,a,b\n1,2,3\nA,7,8\nB,5,9\n", ["Place", "a", "b"]),
        ("Place,2019,2020\nA,2003,1990\nB,2010,2001\nC,1985,2050\n", ["Place", "2019", "2020"]),
        ("Place,M,,F\n,<65,65+,<65\nA,7,8,1\nB,5,9,4\n", ["Place", "M <65", "65+", "F <65"]),
        ("id,censored\n1,0\n2,1\n", ["id", "censored"]),
        ("Age,0,1,2\nA,7,8,1\nB,5,9,4\n", ["Age", "0", "1", "2"]),
        ("Place,0-4,5-9,10+\nA,7,8,1\nB,5,9,4\n", ["Place", "0-4", "5-9", "10+"]),
        ("Site,Lead,Zinc\n,mg/L,mg/L\nA,7,8\nB,<1,9\n", ["Site", "Lead mg/L", "Zinc mg/L"]),
        ("Site,Lead,Zinc\nUnit,mg/L,ug/L\nA,7,8\nB,<1,9\n", ["Site", "Lead mg/L", "Zinc ug/L"]),
        ("Place,Deaths\n,2023\nA,7\nB,8\n", ["Place", "Deaths 2023"]),
        (",Deaths\nArea,2023\nA,7\nB,8\n", ["Area", "2023"]),
        ("Place,Deaths\nYear,2023\nA,7\nB,8\n", ["Place", "Deaths 2023"]),
        ("Place,Oats,Rye\nArea,2023,2023\nA,7,8\nB,5,9\n", ["Area", "Oats 2023", "Rye 2023"]),
        ("Place,Oats,Rye\n,1000,1000\nA,7,8\nB,5,9\n", ["Place", "Oats 1000", "Rye 1000"]),
        (
            ",Men,Women\nPlace,Number,Number\nA,7,8\nB,5,9\n",
            ["Place", "Men Number", "Women Number"],
        ),
        ("Place,Age,,\n,0,1,2\nA,7,8,1\nB,5,9,4\n", ["Place", "0", "1", "2"]),
        ("Place,Men,\n,2018-19,2019-20\n\nA,7,8\nB,5,9\n", ["Place", "2018-19", "2019-20"]),
    ],
)
def test_headers(text, names):
    assert list(read(text)) == names


@pytest.mark.parametrize("label", ["Total", "All counties"])
def test_an_unflagged_total_is_neither_dropped_nor_fitted_unasked(label):
    text = CLEAN + f"{label},,1266,1351935,\n"
    table = read(text)
    assert len(table) == 5
    with pytest.raises(ValueError, match=f"'{label}'.*count twice.*totals="):
        cl.fit("Deaths ~ 1", table, family="poisson")
    assert cl.fit("Deaths ~ 1", table[table["County"] != label], family="poisson").nobs == 4
    assert cl.fit("Deaths ~ 1", read(text, totals="keep"), family="poisson").nobs == 5
    assert_frame_equal(read(text, totals="drop"), EXPECTED)


@pytest.mark.parametrize("label", ["England", ""])
def test_a_row_that_sums_many_others_stops_a_fit(label):
    text = f"Place,n\n{label},210\n" + "".join(f"P{k},{k}\n" for k in range(1, 21))
    with pytest.raises(ValueError, match="count twice"):
        cl.fit("n ~ 1", read(text), family="poisson")
    assert len(read(text, totals="drop")) == 20


def test_a_label_of_total_on_rows_that_sum_nothing_is_data():
    table = read("Fraction,Result\nDissolved,<1\nTotal,12\nDissolved,3\n", totals="drop")
    assert len(table) == 3 and "totals" not in table.attrs


@pytest.mark.parametrize("cell", ["", "*", "<5", "Suppressed"])
@pytest.mark.parametrize("label", ["Cancer: eye", "3. Mumps", "Causes that are not classified"])
def test_a_last_row_that_is_hidden_is_no_footnote(label, cell):
    assert read(f"Cause,n\nFlu,12\nCold,0\n{label},{cell}\n")["Cause"].tolist()[2:] == [label]


@pytest.mark.parametrize("cell", ["<5", "BDL", "[c]", "Confidential"])
@pytest.mark.parametrize("names", ["Name of site,n", ",n", "Site:,n", "# of site,n"])
def test_a_first_row_that_is_hidden_is_no_header(names, cell):
    assert read(f"{names}\nAsh,{cell}\nBirch,4\nCedar,12\n")["n"].tolist() == [cell, "4", "12"]


def test_one_column_with_decimal_commas():
    assert read("x\n1,5\n2,25\n")["x"].tolist() == [1.5, 2.25]


def test_codes_with_a_point_keep_their_zeros():
    assert read("icd,n\n042.0,1\n250.00,2\n")["icd"].tolist() == ["042.0", "250.00"]


def test_an_assumed_encoding_is_stated():
    assert "Windows-1252" in read(CLEAN.encode("cp1252")).attrs["reading_notes"][0]
    assert "reading_notes" not in read(CLEAN).attrs
    with pytest.raises(ValueError, match="utf-16-le"):
        read("a,b\n≤1,2\n".encode("utf-16-le"))


def test_cells_of_a_workbook_that_are_not_what_they_store():
    notes = [["Note", "Text"], [1, "These are made up."], [2, "So are all those."]]
    book = workbook(Notes=notes, Data=[["x", "y"], [1, 0.5], [2, "=1+2"], [3, 7]])
    book["Data"]["B2"].number_format = '"<"0.0'
    assert read(saved(book))["y"].tolist() == ["<0.5", "(formula without a saved value)", "7"]


@pytest.mark.parametrize(
    ("style", "stored", "expected"),
    [
        ('"<"0.00_)', 0.5, "<0.5"),
        (r"\<\=\ 0.0E+00", 0.5, "<=0.5"),
        ('[Red]">"#,##0" mg/L";\\-0', 2420, ">2420"),
        ('0.0;"<"0.0', -0.5, "<0.5"),
        ('0.0;"<"0.0', 0.5, 0.5),
        ('"<"General', -2, "<-2"),
        ("0.0;(0.0)", -0.5, -0.5),
        ('[<5]"<5";0', 3, "<5"),
        ('[<5]"<5";0', 5, 5),
        ('[=0]0;[<5]"*";#,##0', 3, "*"),
        ('[=0]0;[<5]"*";#,##0', 1200, 1200),
        ('0;-0;"<5"', 0, "<5"),
        ('0;-0;"<5"', 8, 8),
        ('"<".00', 0.5, "<0.5"),
        ('0"+"', 10, "10+"),
        ("0+", 10, "10+"),
        ("+0;-0", 10, 10),
        ("<0.0", 0.125, "<0.125"),
        ('0" or fewer"', 3, "3 or fewer"),
        ('"ND<"0.0', 0.5, "ND<0.5"),
        ('0.0" U"', 0.5, "0.5 U"),
        ('"1-4"', 2, "1-4"),
        ('0.0" mg/L"', 0.5, 0.5),
        ('_($* #,##0_);_($* (#,##0);_($* "-"??_);_(@_)', 0, 0),
        ("0%", 0.5, 0.5),
    ],
)
def test_a_number_format_gives_a_limit_its_sign(style, stored, expected):
    book = workbook(Data=[["x", "y"], [1, stored], [2, 7]])
    book["Data"]["B2"].number_format = style
    assert read(saved(book))["y"][0] == expected


def test_merged_labels_repeat_and_merged_counts_do_not():
    rows = [
        ["Area", "Year", "Sex", "Deaths", "Kind"],
        ["North", 2020, "F", 3, "Rural"],
        [None, None, "M", None, None],
        [None, 2021, "F", 5, None],
        ["South", 2020, "F", 6, "Urban"],
        [None] * 5,
        ["West", 2020, "F", 7, "Urban"],
    ]
    book = workbook(Data=rows)
    for cells in ("A2:A4", "B2:B3", "D2:D3", "E2:E4", "A5:A6", "D5:D6", "G2:G3", "A20:A21"):
        book["Data"].merge_cells(cells)
    assert read(saved(book)).fillna(-1).to_numpy().tolist() == [
        rows[1],
        ["North", 2020, "M", -1, "Rural"],
        ["North", 2021, "F", 5, "Rural"],
        rows[4],
        rows[6],
    ]


@pytest.mark.parametrize("below", [[[2019, 2020]], [["F", "M"]], [["All", None], ["F", "M"]]])
def test_a_header_with_merged_names(below):
    head = [["Area", "Deaths", None, "People"], *([None, *row] for row in below)]
    book = workbook(Data=[*head, ["a", 1, 2, 30], ["b", 3, 4, 50], ["c", 5, 6, 70]])
    for cells in (f"A1:A{len(head)}", "B1:C1", f"D1:D{len(head)}"):
        book["Data"].merge_cells(cells)
    table = read(saved(book))
    assert list(table) == ["Area", *map(str, below[-1]), "People"]
    assert table["People"].tolist() == [30, 50, 70]


@pytest.mark.parametrize("decimal", [None, ","])
def test_stored_numbers_beside_text_with_decimal_commas(decimal):
    rows = [["y", "x"], [0.75, 1.5], ["<0,5", 1.234], [1.234, 3], ["2,125", 4]]
    table = read(saved(workbook(Data=rows)), decimal=decimal)
    assert cl.Censored.parse(table["y"], counts=False).upper.tolist() == [0.75, 0.5, 1.234, 2.125]
    assert table["x"].tolist() == [1.5, 1.234, 3, 4]


def test_a_row_with_a_count_is_no_footnote():
    assert len(read("Label,n\nSource: water,3\nSource: food,4\n", header=1)) == 2


def test_a_total_row_leaves_its_column_as_numbers():
    assert read("Year,n\n2019,3\n2020,4\nTotal,7\n", totals="drop")["Year"].tolist() == [2019, 2020]
    rows = "".join(
        f"{a},2019,{n}\n{a},2020,40\n{a},Total,{n + 40}\n" for a, n in [("A", 17), ("B", 93)]
    )
    assert read("Area,Year,n\n" + rows, totals="drop")["Year"].tolist() == [2019, 2020] * 2


def test_markers_that_pandas_takes_for_nulls_stay_text():
    assert read("a,b\nNA,1\nn/a,2\nNULL,3\n5,4\n")["a"].tolist() == ["NA", "n/a", "NULL", "5"]


def test_what_first_appears_late_in_a_long_file():
    rows = "".join(f"{20000 + i},{i % 900},{i % 900}\n" for i in range(300_000))
    table = read(f"zip,y,z\n{rows}01001,<5,1.000\n")
    assert table.iloc[-1].tolist() == ["01001", "<5", "1.000"]
    assert table.iloc[0].tolist() == ["20000", "0", "0"]


@pytest.mark.parametrize(("last", "read_as"), [("n/a", "n/a"), (" n/a ", "n/a"), ("007", "007")])
def test_a_stray_among_numbers_that_never_repeat(last, read_as):
    numbers = [str(k) for k in range(1, 30000)]
    text = "n,x\n" + "".join(f"{cell},1\n" for cell in [*numbers, last])
    assert read(text)["n"].tolist() == [*numbers, read_as]
    assert read(text.replace(f"\n{last},", '\n"30,000",'))["n"].tolist() == list(range(1, 30001))


def test_true_and_false_are_flags():
    assert read("a,n\nTRUE,1\n \nfalse,2\n")["a"].tolist() == [True, False]


def test_a_cell_of_spaces_is_a_blank():
    text = "x,n\n2.500,1\n,2\n657,3\n1e3,4\n"
    assert_frame_equal(read(text.replace("\n,", "\n ,")), read(text))


def test_infinity_among_text_with_decimal_commas():
    assert read("x;y\n<1,5;0,5\ninf;2\n")["x"].tolist() == ["<1.5", "inf"]


def test_cells_with_line_breaks():
    assert read('a,b\n"x\ny",1\n"z\n3,4\nw",2\n')["a"].tolist() == ["x\ny", "z\n3,4\nw"]
    with pytest.raises(ValueError, match="Line 302 has 3 fields"):
        read("a,b\n" + "1,2\n" * 300 + "3,1,200\n")


def test_long_codes_keep_every_digit():
    codes = ["12345678901234567891", "123456789012345678912345"]
    for code in codes:
        assert read(f"id,n\n{code},1\n7,2\n")["id"].tolist() == [code, "7"]


def test_thousands_or_decimals_is_never_guessed():
    text = "y;n\n<5;12.345\n1.200;657\n0;1.020\n"
    with pytest.raises(ValueError, match=r"'1\.200' in row 1 \(line 3\).*ambiguous.*decimal="):
        read(text)
    assert read(text, decimal=",").to_numpy().tolist() == [
        ["<5", 12345],
        ["1200", 657],
        ["0", 1020],
    ]
    assert read(text, decimal=".")["n"].tolist() == [12.345, 657, 1.02]
    with pytest.raises(ValueError, match="ambiguous"):
        cl.fit("y ~ 1", read("y,n\n3,12.345\n5,657\n0,1.020\n"), family="poisson", exposure="n")
    with pytest.raises(ValueError, match="ambiguous"):
        cl.fit("y ~ 1", read("y,n\n1.000,1\n2.000,2\n"), family="poisson")
    assert read("x,y\n1.250,1\n2.000,2\n")["x"].tolist() == [1.25, 2]


def test_one_column_shows_the_decimal_mark_of_another():
    assert read("y;x\n<1,5;0,25\n1,234;2\n")["y"].tolist() == ["<1.5", "1.234"]


def test_three_digits_after_a_comma_beside_decimal_commas():
    assert read("x;y\n1,5;72,861\n2,25;950\n")["y"].tolist() == [72.861, 950]
    with pytest.raises(ValueError, match="ambiguous"):
        read('x,y\n"1,5","72,861"\n"2,25",950\n')


def test_a_code_is_kept_wherever_a_block_of_bytes_ends(monkeypatch):
    monkeypatch.setattr("censlik.tables.delimited._CACHED_BYTES", 1)
    assert read("a,b\n01,100\n2,1002\n").to_dict("list") == {"a": ["01", "2"], "b": [100, 1002]}


def test_a_file_of_a_few_bytes():
    assert read("a\n1")["a"].tolist() == [1]


def test_other_encodings_by_name():
    assert read("a,b\nЯдд,3\n".encode("cp1251"), encoding="cp1251")["a"][0] == "Ядд"


@pytest.mark.parametrize(
    "label", ["é", "\u22120.5 x", "56 ℃ ㎡ №", "†‡§", "✅👨\u200d🔧", "吹悲", "≤½°"]
)
def test_utf8_is_never_taken_for_another_encoding(label):
    assert read(f"a,b\n{label},3\n")["a"][0] == label


@pytest.mark.parametrize("resaved", [False, True])
def test_wonder_loses_its_footer_and_flagged_totals(resaved):
    text = WONDER.format(True, True)
    table = read(text.replace('"', "").replace("---", "---\t\t\t\t") if resaved else text)
    assert table["Deaths"].tolist() == ["12", "Suppressed", "31"]
    assert table["County Code"].tolist() == ["01001", "01003", "02001"]


@pytest.mark.parametrize(
    ("zeros", "suppressed", "advice"),
    [(False, False, r"\(10, np.inf\)"), (False, True, r"\(1, np.inf\)"), (True, False, "zeros")],
)
def test_wonder_with_hidden_rows_must_be_acknowledged(zeros, suppressed, advice):
    text = WONDER.format(zeros, suppressed)
    with pytest.raises(ValueError, match=f'hidden_rows="truncated".*{advice}'):
        read(text)
    assert len(read(text, hidden_rows="truncated")) == 3


@pytest.mark.parametrize("form", ["formula", "index", "parquet"])
def test_wonder_is_known_after_other_programs_saved_it(form):
    text = WONDER.format(False, False)
    frame = pd.read_csv(io.StringIO(text), sep="\t", dtype=str)
    if form == "parquet":
        host("pyarrow")
        content = frame.to_parquet()
    else:
        content = frame.to_csv() if form == "index" else text.replace('"---"', "#NAME?")
    with pytest.raises(ValueError, match="hidden_rows"):
        read(content)
    assert read(content, hidden_rows="truncated")["Deaths"].tolist() == ["12", "Suppressed", "31"]


def test_a_total_in_parquet_stops_a_fit_too():
    host("pyarrow")
    columns = {
        "Place": ["A", "B", "C", "Total"],
        "n": [3, 4, 5, 12],
        "list": [[1], [], [2], [3, 4]],
    }
    with pytest.raises(ValueError, match="count twice"):
        cl.fit("n ~ 1", read(pd.DataFrame(columns).to_parquet()), family="poisson")


def test_a_workbook_reads_like_its_csv():
    rows = [[None, *row] for row in [list(EXPECTED), *EXPECTED.to_numpy().tolist()]]
    book = workbook(About=[["Made-up numbers"]], Data=[["Title"], [], *rows, [], ["Source: none"]])
    book["Data"]["C5"], book["Data"]["D4"] = 1003, 12
    book["Data"]["C5"].number_format = "00000"
    assert_frame_equal(read(saved(book)), EXPECTED)


def test_numbers_in_a_workbook_are_not_ambiguous():
    values = [657, *np.round(1.001 + np.arange(30) * 0.01, 3).tolist()]
    assert read(saved(workbook(Data=[["x"], *([v] for v in values)])))["x"].tolist() == values


def test_several_tables_in_a_workbook_need_a_choice():
    content = saved(workbook(A=[["x", "y"], [1, 2], [3, 4]], B=[["x", "y"], [5, 6], [7, 8]]))
    with pytest.raises(ValueError, match=r"'A', 'B'.*sheet="):
        read(content)
    assert read(content, sheet="B")["x"].tolist() == read(content, sheet=1)["x"].tolist() == [5, 7]


def test_workbooks_past_the_limits_are_refused(monkeypatch):
    book = workbook(Data=[["x", "y"], [1, 2]])
    book["Data"]["XFD100000"] = 1
    with pytest.raises(ValueError, match="limit of 50,000,000 cells"):
        read(saved(book))
    monkeypatch.setattr("censlik.tables.read.MOST_UNPACKED_BYTES", 1000)
    with pytest.raises(ValueError, match="past the limit"):
        read(saved(book))


def zipped(**files):
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in files.items():
            archive.writestr(name.replace("_", "."), text)
    return content.getvalue()


def test_archives(monkeypatch):
    book = saved(workbook(Data=[list(EXPECTED), *EXPECTED.to_numpy().tolist()]))
    packed = (
        zipped(t_csv=CLEAN, readme_txt="About"),
        gzip.compress(CLEAN.encode()),
        zipped(t_xlsx=book),
    )
    for content in packed:
        assert_frame_equal(read(content), EXPECTED)
        with pytest.raises(ValueError, match="damaged"):
            read(content[:-30])
    two = zipped(t_csv=CLEAN, notes_csv="a,b\n1,2\n")
    assert_frame_equal(read(two, sheet="t.csv"), EXPECTED)
    with pytest.raises(ValueError, match=r"'t\.csv', 'notes\.csv'.*sheet="):
        read(two)
    monkeypatch.setattr("censlik.tables.read.MOST_UNPACKED_BYTES", 100)
    for content in packed:
        with pytest.raises(ValueError, match="past the limit"):
            read(content)


def test_parquet(tmp_path):
    host("pyarrow")
    EXPECTED.set_index("County").to_parquet(tmp_path / "table.parquet")
    assert_frame_equal(cl.read_table(tmp_path / "table.parquet"), EXPECTED)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("1,2\n3,4\n", "column names"),
        ("a,b\n1,2\n3,1,200\n", "Line 3 has 3 fields"),
        ("a,b\n" + "1,2\n" * 500 + "3,1,200\n", "Line 502 has 3 fields"),
        ('a,b\n1,2\n"x,3\n4,5\n', "line 3 is not closed"),
        ("<!DOCTYPE html><html>", "web page"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", "Save it as xlsx"),
        (b"a,b\n\x81\x8d,1\n", "encoding"),
    ],
    ids=range(8),
)
def test_what_cannot_be_read_is_named(content, message):
    with pytest.raises(ValueError, match=message):
        read(content)


def test_a_long_column_is_rewritten_like_a_short_one():
    rows = "1 250;0,5\n<5;1,5\n"
    assert read("n;x\n" + rows * 6000)["n"][0] == read("n;x\n" + rows)["n"][0] == "1250"


@pytest.mark.parametrize("first", [2**53, 10**17, 2**63, 10**22])
@pytest.mark.parametrize("gap", ["", ",7"])
def test_long_codes_keep_every_digit_beside_a_blank(first, gap):
    codes = [str(first + k) for k in range(2)]
    table = read(f"Code,Deaths\n{codes[0]},5\n{gap}\n{codes[1]},6\n")
    assert table["Code"].dropna().tolist() == codes
    assert len(table) == 2 + bool(gap)


@pytest.mark.parametrize("place", ["Elm", '"Elm' + "\n" * 20 + 'Park"'], ids=["plain", "broken"])
@pytest.mark.parametrize("end", ['Note: 5" pipes are left out', ",\n" * 20_000], ids=['"', "empty"])
def test_the_footer_of_a_long_file_is_found(place, end):
    table = read("Place,Deaths\n" + f"{place},12\n" * 6000 + f"\nSource: made up\n{end}\n")
    assert table["Deaths"].tolist() == [12] * 6000
    assert "Skipped a footer" in table.attrs["reading_notes"][0]


@pytest.mark.parametrize(
    "row",
    [
        "Ash,2019,2001",
        "Ash,Hidden,Hidden",
        "Ash,S,X",
        "Ash,,",
        ",40,51",
        "Ash,1-4,1-4",
        "Ash,131 e,7 p",
    ],
)
@pytest.mark.parametrize("above", ["", "Made-up counts by place\n\n", ",Cases,\n"])
def test_a_first_row_of_data_is_never_part_of_the_header(above, row):
    table = read(f"{above}Place,a,b\n{row}\nBirch,150,12\nCedar,32,230\nElm,9,8\n")
    assert (list(table), len(table)) == (["Place", "a", "b"], 4)


def test_a_file_without_names_is_refused():
    with pytest.raises(ValueError, match="Line 1 holds numbers"):
        read("Ash,12,5\nBirch,4,8\nCedar,7,9\n")


@pytest.mark.parametrize(
    ("between", "line"),
    [
        ("Place,a,b\n", 5),
        ("\nPlace,c,d\n", 6),
        ("\nTown,2019,2020\n", 6),
        ("Source: none\n\nTable 2\nTown,Cases\n", 8),
        ("Table 2,,\nTown,Men,Women\n", 6),
    ],
)
@pytest.mark.parametrize("rows", [1, 3000])
def test_a_second_table_is_refused(between, line, rows):
    first, second = "Ash,12,5\nBirch,4,8\nCedar,7,9\n" * rows, "Elm,1,2\nFir,6,4\n"
    with pytest.raises(ValueError, match=f"second table begins in line {line + 3 * rows - 3}\\b"):
        read(f"Place,a,b\n{first}{between}{second}")


@pytest.mark.parametrize("name", ["n", "N", "%"])
@pytest.mark.parametrize("title", ["", "Table 2\n"])
def test_a_narrower_second_table_is_refused_whatever_its_names(title, name):
    text = f"Place,a,b\nAsh,12,5\nBirch,4,8\nCedar,7,9\n\n{title}Town,{name}\nElm,1\nFir,6\n"
    for content in (text, saved(workbook(Data=[line.split(",") for line in text.splitlines()]))):
        with pytest.raises(ValueError, match=f"second table begins in line {6 + bool(title)}"):
            read(content)


def test_names_that_repeat_never_take_another_columns():
    assert list(read("x,x,x_1,,column_4\n1,2,3,4,5\n6,7,8,9,1\n")) == [
        *("x_2", "x_3", "x_1", "column_4_1", "column_4_2")
    ]


def test_a_column_that_is_changed_after_reading_is_read_afresh():
    table = read("y,g\n3,a\n<5,b\n0,a\n7,b\n")
    assert cl.Censored.parse(table["y"]).upper.tolist() == [3, 4, 0, 7]
    table.loc[0, "y"] = "<9"
    assert cl.Censored.parse(table["y"]).upper.tolist() == [8, 4, 0, 7]


@pytest.mark.parametrize("content", ["a,b\n01,é\n2,x\n".encode("cp1252"), b"\xef\xbb\xbfa,b\n01,x"])
def test_a_path_reads_like_its_bytes(content, tmp_path):
    for name, data in [("t.csv", content), ("t.gz", gzip.compress(content))]:
        (tmp_path / name).write_bytes(data)
        assert_frame_equal(cl.read_table(tmp_path / name), read(content))
    (tmp_path / "empty.csv").touch()
    with pytest.raises(ValueError, match="is empty"):
        cl.read_table(tmp_path / "empty.csv")


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
def test_an_accent_late_in_a_long_file(encoding):
    text = "a,b\n" + "x,1\n" * 10_000 + "é,2\n"
    assert read(text.encode(encoding))["a"].iloc[-1] == "é"


def test_a_long_file_that_changes_its_encoding_says_so():
    table = read(b"a,b\n" + "Doña Ana,1\n".encode() * 200_000 + "Côte,2\n".encode("cp1252"))
    assert "Windows-1252" in table.attrs["reading_notes"][0]


@pytest.mark.parametrize("row", ["Elm,S,S", "Elm,S,X", "Elm,Hidden,Hidden", "Elm,<5,..", "Elm,3,"])
def test_sections_are_one_table(row):
    table = read(f"Place,a,b\nAsh,12,5\nBirch,4,8\n\nSouth,,\n{row}\nFir,6,4\n")
    assert table["Place"].tolist() == ["Ash", "Birch", "South", "Elm", "Fir"]


def test_long_cells_and_footers_are_ordinary():
    long = "word, " * 40_000 + "\nend"
    footer = "\nNotes:\n" + "These counts are made up, and so is this note.\n" * 3000
    table = read(f'Place,n\n"{long}",3\n' + "Ash,4\n" * 5000 + f'"{long}",5\n' + footer)
    assert table["n"].tolist() == [3, *[4] * 5000, 5]
    assert table["Place"][0] == long


def test_late_words_and_line_breaks_in_a_large_file():
    table = read("a,b\n" + "7,1\n" * 600_000 + "<5,\n" + '"x\ny",2\n' * 30_000)
    assert table["a"].value_counts().to_dict() == {"7": 600_000, "x\ny": 30_000, "<5": 1}
    assert table["b"].sum() == 660_000


def ods(rows):
    spaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for name in ("office", "table", "text")
    )
    empty = '<table:table-cell table:number-columns-repeated="16000"/>'
    body = "".join(f"<table:table-row>{''.join(row)}{empty}</table:table-row>" for row in rows)
    body += f'<table:table-row table:number-rows-repeated="1000000">{empty}</table:table-row>'
    return zipped(
        mimetype="application/vnd.oasis.opendocument.spreadsheet",
        content_xml=f"<office:document-content {spaces}><office:body><office:spreadsheet>"
        f'<table:table table:name="Data">{body}</table:table>'
        "</office:spreadsheet></office:body></office:document-content>",
    )


def ods_cell(shown, value=None, more=""):
    kind = '"string"' if value is None else f'"float" office:value="{value}"'
    text = f"<text:p>{shown.replace('<', '&lt;')}</text:p>"
    return f"<table:table-cell office:value-type={kind} {more}>{text}</table:table-cell>"


def test_formats_and_merges_in_xls_and_ods():
    alder, covered = (
        ods_cell("Alder", more='table:number-rows-spanned="2"'),
        "<table:covered-table-cell/>",
    )
    rows = [
        [ods_cell(name) for name in ("Area", "Code", "Cases", "Result")],
        [alder, ods_cell("01001", 1001), ods_cell("12", 12), ods_cell("<.50", 0.5)],
        [covered, ods_cell("01003", 1003), ods_cell("<5", 0), ods_cell("1.3", 1.25)],
        [ods_cell("Birch"), ods_cell("11005", 11005), ods_cell("10", 10), ods_cell("10+", 10)],
    ]
    xls = cl.read_table(Path(__file__).parent / "files/formats.xls")
    assert xls.pop("Day")[0] == "2024-01-03"
    for table in (xls, read(ods(rows))):
        assert table.drop(columns="Result").to_numpy().tolist() == [
            ["Alder", "01001", "12"],
            ["Alder", "01003", "<5"],
            ["Birch", "11005", "10"],
        ]
        y = cl.Censored.parse(table["Result"], counts=False)
        assert (y.lower.tolist(), y.upper.tolist()) == ([-np.inf, 1.25, 10], [0.5, 1.25, np.inf])


def test_percentages_beside_ranges_keep_their_scale():
    book = workbook(Data=[["x", "y"], ["a", 0.45], ["b", "20-29%"], ["c", 0.07]])
    book["Data"]["B2"].number_format = book["Data"]["B4"].number_format = "0%"
    assert read(saved(book))["y"].tolist() == ["45%", "20-29%", "7%"]


def test_a_limit_shown_by_conditional_formatting_is_refused():
    from openpyxl.formatting import Rule
    from openpyxl.styles.differential import DifferentialStyle
    from openpyxl.styles.numbers import NumberFormat

    book = workbook(Data=[["x", "y"], ["a", 0], ["b", 7]])
    style = DifferentialStyle(numFmt=NumberFormat(200, '"<5"'))
    rule = Rule("cellIs", operator="lessThan", formula=["5"], dxf=style)
    book["Data"].conditional_formatting.add("B2:B3", rule)
    with pytest.raises(ValueError, match="Conditional formatting"):
        read(saved(book))


def wonder_export(least, dataset, *caveats):
    rows = "".join(f'\t"P{k}"\t{least + k % 9}\t{20_000 + 997 * k}\n' for k in range(40))
    footer = ["---", f"Dataset: {dataset}", "Show Zero Values: Disabled", "Show Suppressed: False"]
    lines = "".join(f'"{line}"\n' for line in [*footer, "---", "Caveats:", *caveats])
    return f'"Notes"\t"Place"\tCount\tPopulation\n{rows}{lines}'


@pytest.mark.parametrize(
    ("least", "dataset", "caveats"),
    [
        (10, "Underlying Cause of Death, 1999-2020", ["1. Rates of fewer than 20 are unreliable."]),
        (16, "Cancer Statistics", ["1. Data are suppressed if fewer than", "16 cases occur."]),
        (16, "Cancer Statistics, Mortality", []),
        (10, "Made up", ["1. Counts of zero to nine (0-9) are suppressed."]),
    ],
)
def test_the_threshold_of_a_wonder_export(least, dataset, caveats):
    text, window = wonder_export(least, dataset, *caveats), rf"truncation=\({least}, np.inf\)"
    with pytest.raises(ValueError, match=window) as raised:
        read(text)
    assert "leave out the rows of zeros" not in str(raised.value)
    table = read(text, hidden_rows="truncated")
    for wrong in (None, (1, np.inf), (least - 6, np.inf), (least + 1, np.inf)):
        with pytest.raises(ValueError, match=window):
            cl.fit("Count ~ 1", table, family="poisson", truncation=wrong)
    assert cl.fit("Count ~ 1", table, family="poisson", truncation=(least, np.inf)).nobs == 40
    large = table[table["Count"] >= least + 3]
    assert cl.fit("Count ~ 1", large, family="poisson", truncation=(least + 3, np.inf)).nobs == 25


@pytest.mark.parametrize("marker", ["S", "Hidden", "k.A."])
def test_hidden_rows_at_both_ends_are_data(marker):
    table = read(f"Place,n\n\nAsh,{marker}\nBirch,4\nCedar,12\nCity of Elm,{marker}\n")
    assert table["n"].tolist() == [marker, "4", "12", marker]


def test_years_in_a_repeated_header_are_no_counts():
    with pytest.raises(ValueError, match="second table begins in line 4"):
        read("Place,2019,2020\nAsh,3,4\nBirch,5,6\n" * 2)

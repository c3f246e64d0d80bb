import numpy as np
import pandas as pd
import pytest
import xarray as xr

from fieldfit.data.read import as_runs, read
from fieldfit.data.write import write
from fieldfit.errors import DataError

pytestmark = pytest.mark.filterwarnings("ignore:The default load_merged_cells")

TIME = [0, 0.5, 1, 1.5, 2, 2.5]
A = [20.25, -1.5, 3.0, 7.75, 2.5, 4.0]
B = [1500.5, 1200.0, 980.5, 1010.0, 2300.5, 1750.0]
ROWS = [f"{t},{a},{b}" for t, a, b in zip(TIME, A, B, strict=True)]
BODY = "\n".join(ROWS) + "\n"
CLEAN = "time,a,b\n" + BODY
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def table(tmp_path):
    def write_and_read(text, encoding="utf-8", **options):
        path = tmp_path / "record.csv"
        path.write_bytes(text.encode(encoding))
        return read(path, **options)

    return write_and_read


def series(stamps, head="date"):
    return f"{head},a\n" + "".join(f"{stamp},{i * i % 7}.5\n" for i, stamp in enumerate(stamps))


SAME = {
    "clean": CLEAN,
    "windows": CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "byte order mark": "\ufeff" + CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", "   "),
    "bars": CLEAN.replace(",", " | "),
    "decimal commas": GERMAN,
    "decimal commas between spaces": GERMAN.replace(";", " "),
    "quoted decimal commas": '"' + GERMAN.strip().replace(";", '","').replace("\n", '"\n"') + '"',
    "thousands points": GERMAN.replace("1500", "1.500").replace("1200,0", "1.200"),
    "thousands spaces": GERMAN.replace("1500", "1\u00a0500"),
    "thousands commas": CLEAN.replace("1500.5", '"1,500.5"'),
    "typographic minus": CLEAN.replace("-", "−"),
    "brackets": CLEAN.replace("-1.5", "(1.5)"),
    "fortran": CLEAN.replace("20.25", "2.025D+01"),
    "title": "Rig 4, second try\n\n" + CLEAN,
    "details": "Exported,2024-01-05\nRate,100\nSamples,6,6\n" + CLEAN,
    "comments": "# made by hand\n" + CLEAN.replace("\n1,", "\n# pump on\n1,"),
    "names in a comment": "# time a b\n" + BODY.replace(",", " "),
    "group names": ",Sensors,Sensors\n" + CLEAN,
    "units row": "time,a,b\ns,K,l/min\n" + BODY,
    "units in names": "time (s),a [K],b (l/min)\n" + BODY,
    "units in wide brackets": "time,a \uff08K\uff09,b\n" + BODY,
    "units between spaces": "time (s) a [K] b (l/min)\n" + BODY.replace(",", " "),
    "units after slashes": "timestamp/s,a/K,b/V\n" + BODY,
    "empty rows": CLEAN.replace("\n1,", "\n\n,,\n1,") + ",,\n\n",
    "totals": CLEAN + "Total,36,8741.5\n",
    "totals under empty time": CLEAN + ",36,8741.5\n",
    "footer": CLEAN + "\nSource: our lab, 2024\n",
    "trailing commas": CLEAN.replace("\n", ",\n"),
    "header repeated": CLEAN.replace("\n1.5,", "\ntime,a,b\n1.5,"),
    "text column": "time,a,b,note\n" + BODY.replace("\n", ",ok 1\n"),
    "row numbers": ",time,a,b\n" + "".join(f"{i},{row}\n" for i, row in enumerate(ROWS)),
    "row labels of R": "time,a,b\n" + "".join(f'"{i + 1}",{row}\n' for i, row in enumerate(ROWS)),
    "newest first": "time,a,b\n" + "\n".join(ROWS[::-1]),
    "newest first, unit in the name": "time_s,a,b\n" + "\n".join(ROWS[::-1]),
    "row repeated": CLEAN + ROWS[2],
    "date above the header": "2024-01-05,10:00,1\n" + CLEAN,
    "logger's four header rows": "TOA5,Rig,CR1000\nTIMESTAMP,a,b\nTS,Deg C,%\n,Avg,Smp\n" + BODY,
    "names and units in comments": "#time a b\n#sec m/s degC\n" + BODY.replace(",", " "),
    "names in brackets": '"lift-rfile"\n("flow-time" "a" "b")\n' + BODY.replace(",", " "),
    "unknown name for time": CLEAN.replace("time", "tiempo"),
}


@pytest.mark.parametrize("text", SAME.values(), ids=SAME)
def test_ways_of_writing_one_table(table, text):
    data = table(text)
    assert {name: data[name].values.tolist() for name in data} == {"a": A, "b": B}
    assert data.time.values.tolist() == TIME


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_encodings_and_units(table, encoding):
    data = table("time (s),Température (°C),b\n" + BODY, encoding)
    assert data["Température"].attrs["units"] == "°C"
    assert data.time.attrs["units"] == "s"


def test_no_header(table):
    data = table(BODY)
    assert (data.time.values.tolist(), data.x0.values.tolist()) == (TIME, A)
    assert table("\n".join(ROWS[:3])).x0.values.tolist() == A[:3]
    assert table(BODY, time="none").x0.values.tolist() == TIME


def test_no_time(table):
    text = "a,b\n" + "".join(f"{a},{b}\n" for a, b in zip(A, B, strict=True))
    assert table(text).time.attrs["implied"]
    assert table(text, dt=0.5).time.values.tolist() == TIME
    assert table(text + "36,8741.5\n").a.values.tolist() == A
    assert np.isnan(table(text.replace("3.0,980.5", "NaN,NaN")).a[2])


def test_a_header_of_column_numbers(table):
    frame = pd.DataFrame(np.c_[A, B])
    assert table(frame.to_csv(index=False))["0"].values.tolist() == A
    assert table("0,1,2\n" + "\n".join(ROWS[1:])).x0[0] == 1  # a first sample, at time 0


def test_a_temperature_called_t_is_not_time(table):
    assert table(pd.DataFrame({"p": B, "t": A}).to_csv(index=False)).t.values.tolist() == A


def test_a_temperature_that_only_rises_is_not_time(table):
    frame = pd.DataFrame({"u": np.arange(20) % 3, "T_wall": np.arange(20) ** 0.5})
    for given in (frame, frame.assign(time=range(20))):
        np.testing.assert_allclose(table(given.to_csv(index=False)).T_wall, frame.T_wall)


def test_vectors_in_brackets(table):
    rows = "".join(f"{t} ({a} {b} 0.5)\n" for t, a, b in zip(TIME, A, B, strict=True))
    assert table("# Probe 0 (0 0 0)\n" + rows).x0.values.tolist() == A


def test_a_long_file_with_one_odd_cell(table):
    data = table("time;a\n" + "".join(f"{i};1,5\n" for i in range(300_000)) + "300000;-\n")
    assert (data.a.sum(), data.a.count()) == (450_000, 300_000)


def test_years_and_months_without_names(table):
    text = "".join(f"{1950 + i // 12} {i % 12 + 1} {i}.5\n" for i in range(30))
    assert table(text).x0.sel(time="1951-02").item() == 13.5
    seasons = "SEAS YR ANOM\nOND 1950 0.5\nNDJ 1950 1.5\nDJF 1951 2.5\n"
    assert table(seasons).ANOM.sel(time="1951-01").item() == 2.5


def test_one_column(table):
    np.testing.assert_equal(table("level\n1,5\n2,25\n3\n").level.values, [1.5, 2.25, 3])
    np.testing.assert_equal(table("1.5\n\n3\n4\n").x0.values, [1.5, np.nan, 3, 4])


def test_one_row(table):
    assert table("time,a,b\n" + ROWS[1]).a.values.tolist() == [-1.5]


def test_a_column_that_states_the_step(table):
    data = table('"u","Ts",\n1.5,4,\n' + "2.5,,\n" * 11)
    assert (list(data), int(data.time[-1])) == (["u"], 44)


@pytest.mark.parametrize("row", [0, 3, 5])
@pytest.mark.parametrize(
    "cell", ["", "NaN", "n/a", "-", "#DIV/0!", "inf", "-9999", "-99.99", "1e20"]
)
def test_missing_values(table, cell, row):
    data = table(CLEAN.replace(f",{A[row]},", f",{cell},"))
    np.testing.assert_equal(data.a.values, [np.nan if i == row else a for i, a in enumerate(A)])
    assert data.b.values.tolist() == B


def test_codes_among_real_values_stay(table):
    assert table(CLEAN.replace("980.5", "999.9")).b[2] == 999.9
    assert table("time,p\n0,1001.5\n1,1002\n2,999.9\n").p[2] == 999.9
    assert table(CLEAN.replace("3.0", "-9999"), missing="none").a[2] == -9999
    assert np.isnan(table(CLEAN, missing=[3]).a[2])
    assert np.isnan(table(CLEAN.replace("3.0", "OVER"), missing=["OVER"]).a[2])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("20.25", "about 20"), "'about 20' in column a, row 2"),
        (CLEAN.replace("7.75", "7,75"), "Row 5 has more cells"),
        (CLEAN.replace(",", " ").replace(" 7.75", ""), "Row 5 has 2 values"),
        ('time,a\n0,"1,234"\n1,"2,345"\n', "decimal="),
        ("time,0,1,2\na,1.5,2,3\nb,2.5,3,1\n", "Transpose"),
        (ROWS[1], "--time 0"),
        ("time,a,b\n", "no row of numbers"),
        ("", "empty"),
        (series(["2021-02-27", "2021-02-28", "2021-02-30"]), "'2021-02-30' in column date, row 4"),
        (series([0, 0, 1, 1, 2, 2, 3, 3], "time"), "different samples"),
        (series([f"01/{month:02}/2020" for month in range(1, 13)]), "dayfirst"),
    ],
)
def test_refusals_name_the_cause(table, text, message):
    with pytest.raises(DataError, match=message):
        table(text)


@pytest.mark.parametrize(
    ("freq", "layout"),
    [
        *(("MS", layout) for layout in ("%Y-%m", "%Y%m", "%b %Y", "%b-%y", "%m/%Y", "%YM%m")),
        *(("MS", layout) for layout in ("%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y")),
        *(("D", layout) for layout in ("%d/%m/%Y", "%m/%d/%y", "%Y%m%d", "%Y/%m/%d", "%d-%b-%Y")),
        ("D", '"%A, %B %d, %Y"'),
        ("5h", "%m/%d/%Y %I:%M %p"),
        ("5h", "%d.%m.%Y %H:%M:%S"),
        ("5h", "%Y-%m-%dT%H:%M:%SZ"),
        ("250ms", "%Y-%m-%d %H:%M:%S.%f"),
    ],
)
def test_dates(table, freq, layout):
    stamps = pd.date_range("1967-01-01", periods=40, freq=freq)
    np.testing.assert_array_equal(table(series(stamps.strftime(layout))).time, stamps)


def test_dayfirst_settles_a_tie(table):
    text = series([f"01/{month:02}/2020" for month in range(1, 13)])
    assert table(text, dayfirst=True).time[-1] == np.datetime64("2020-12-01")
    assert table(text, dayfirst=False).time[-1] == np.datetime64("2020-01-12")


@pytest.mark.parametrize(
    ("head", "layout", "freq"),
    [
        ("YR,MON", "%Y,%m", "MS"),
        ("Year,Month", "%Y,%b", "MS"),
        ("year,month,day,hour", "%Y,%m,%d,%H", "6h"),
        ("year,doy", "%Y,%j", "D"),
        ("Date,Time", "%Y-%m-%d,%H:%M", "6h"),
        ("date,hour", "%Y-%m-%d,%H", "6h"),
    ],
)
def test_dates_in_several_columns(table, head, layout, freq):
    stamps = pd.date_range("1999-12-01", periods=40, freq=freq)
    data = table(series(stamps.strftime(layout), head))
    np.testing.assert_array_equal(data.time, stamps)
    assert list(data) == ["a"]


def test_numbers_that_are_dates(table):
    months = table(series(np.round(1950 + (np.arange(30) + 0.5) / 12, 3), "year")).time
    assert months.dt.month.values.tolist() == [m % 12 + 1 for m in range(30)]
    assert table(series(range(44197, 44207))).time[0] == np.datetime64("2021-01-01")
    assert table(series(range(1900, 1910), "Year")).time.values.tolist() == list(range(1900, 1910))


def test_times_of_day_pass_midnight(table):
    time = table(series(["23:58", "23:59", "00:00", "00:01"], "time")).time.values
    assert (np.diff(time) == np.timedelta64(1, "m")).all()


@pytest.mark.parametrize("layout", ["%Y-%m-%d %H:%M", "%Y-%m-%dT%H:%M%z"])
@pytest.mark.parametrize("freq", ["h", "20min", "6h"])
def test_clock_changes(table, freq, layout):
    stamps = pd.date_range("2023-03-24", "2023-11-01", freq=freq, tz="UTC")
    data = table(series(stamps.tz_convert("Europe/Berlin").strftime(layout)))
    assert (np.diff(data.time) == np.diff(stamps.tz_localize(None))).all()
    assert data.a.values.tolist() == [i * i % 7 + 0.5 for i in range(len(stamps))]


def test_noaa_years_by_months(table):
    rows = [
        f" {year} " + " ".join(f"{year - 1900 + m / 100:.2f}" for m in range(12))
        for year in (1950, 1951)
    ]
    text = " 1950 1951\n" + "\n".join(rows).replace("51.11", "-9.90") + "\n -9.9\n Nino 3.4 Index\n"
    data = table(text)
    assert data.record.sel(time="1951-03").item() == 51.02
    assert np.isnan(data.record[-1])
    assert as_runs(data)[0].time[-1] == np.datetime64("1951-11-01")


def long_table(**keys):
    index = pd.MultiIndex.from_product([TIME, *keys.values()], names=["time", *keys])
    return pd.DataFrame({"v": np.arange(len(index)) ** 2 / 4}, index).reset_index()


def test_long_tables(table):
    frame = long_table(depth_m=[5, 10, 20])
    data = table(frame.assign(u=frame.time * 2).sample(frac=1, random_state=0).to_csv(index=False))
    np.testing.assert_equal(data.v.values, frame.v.to_numpy().reshape(6, 3))
    assert (data.v.dims, data.u.dims) == (("time", "depth_m"), ("time",))
    assert table(long_table(lat=[0, 5], lon=[1, 2, 3]).to_csv(index=False)).v.shape == (6, 2, 3)
    assert table(long_table(sensor=["in", "out"]).to_csv(index=False)).out[1] == 9 / 4


def test_runs_in_one_table(table):
    frame = long_table(run=[1, 2]).sort_values(["run", "time"]).iloc[:-1]
    for text in (frame.to_csv(index=False), frame.drop(columns="run").to_csv(index=False)):
        data = table(text)
        assert data.v.dims == ("time", "run")
        assert [run.v.values.tolist() for run in as_runs(data)] == [
            list(v) for _, v in frame.groupby("run").v
        ]


def test_workbooks_and_parquet(tmp_path):
    frame = pd.DataFrame({"date": pd.date_range("2020-01-01", periods=6, freq="MS"), "a": A})
    with pd.ExcelWriter(tmp_path / "one.xlsx") as book:
        pd.DataFrame({"Notes": ["Made in 2020"]}).to_excel(book, sheet_name="About", index=False)
        frame.to_excel(book, sheet_name="Data", index=False, startrow=2, startcol=1)
    with pd.ExcelWriter(tmp_path / "two.xlsx") as book:
        frame.assign(a=B).to_excel(book, sheet_name="First", index=False)
        frame.to_excel(book, sheet_name="Second", index=False)
    frame.set_index("date").to_parquet(tmp_path / "a.parquet")
    for name, options in (("one.xlsx", {}), ("two.xlsx", {"sheet": "Second"}), ("a.parquet", {})):
        data = read(tmp_path / name, **options)
        assert data.a.values.tolist() == A
        np.testing.assert_array_equal(data.time, frame.date)
    with pytest.raises(DataError, match="--sheet First"):
        read(tmp_path / "two.xlsx")


@pytest.mark.parametrize(
    ("head", "layout", "freq"),
    [
        ("date,time", "%Y-%m-%d,%H%M", "90min"),
        ("date,time", "%Y%m%d,%H%M%S", "90min"),
        ("date,time", "%Y%m%d,%H:%M", "90min"),
        ("year,month,day,hour", "%Y,%m,%d,%H%M", "90min"),
        ("year,month,day,time", "%Y,%m,%d,%H:%M", "90min"),
        ("year,doy,hour", "%Y,%j,%H", "6h"),
        ("TIMESTAMP_START,TIMESTAMP_END", "%Y%m%d%H%M,%Y%m%d%H59", "h"),
        ("date", "%Y-%m-%d %H:%M CET", "h"),
        ("date", "%y-%m-%d", "D"),
        ("date", "%Y%j", "D"),
        ("date", "%Y.%m", "MS"),
    ],
)
def test_loggers_stamps(table, head, layout, freq):
    stamps = pd.date_range("2023-12-01", periods=70, freq=freq).delete(range(20, 40))
    data = table(series(stamps.strftime(layout), head))
    np.testing.assert_array_equal(data.time, stamps)
    assert list(data) == ["a"]


@pytest.mark.parametrize(("head", "between"), [("date,time", ","), ("date", " ")])
def test_a_day_may_end_at_24(table, head, between):
    starts = pd.date_range("2024-01-01", periods=50, freq="h")
    data = table(series([f"{s:%Y-%m-%d}{between}{s.hour + 1:02}:00" for s in starts], head))
    np.testing.assert_array_equal(data.time, starts + pd.Timedelta(hours=1))


@pytest.mark.parametrize(("start", "step"), [(1000, 0.08), (20000, 0.125), (40000, 1 / 30)])
def test_a_simulations_time_is_no_date(table, start, step):
    time = start + step * np.arange(60)
    np.testing.assert_allclose(table(series(time, "time")).time, time)


def test_a_change_of_rate_keeps_the_longer_part(table):
    time = np.r_[np.arange(10) / 10, np.arange(1, 90)]
    assert table(series(time, "time")).time.values.tolist() == list(range(90))


def test_a_small_code_needs_many_other_values(table):
    values = np.where(np.arange(30) % 9 == 4, -9.99, np.sin(np.arange(30)))
    text = pd.DataFrame({"a": values}).to_csv(index=False)
    np.testing.assert_equal(table(text).a.isnull().values, values == -9.99)
    assert table("a\n0.5\n0.7\n-9.99\n").a[2] == -9.99


def test_a_fit_keeps_the_codes_that_read_was_told_to_keep(table):
    assert as_runs(table(CLEAN.replace("3.0", "-9999"), missing="none"))[0].a[2] == -9999


def test_different_samples_of_one_time_are_not_averaged(table):
    with pytest.raises(DataError, match="--position"):
        table("time,p,q\n" + "".join(f"0,{a},{b}\n" for a, b in zip(A, B, strict=True)))


@pytest.mark.parametrize("label", ["é b", 'a,"b', "=a"])
def test_written_csv_keeps_every_digit_and_label(tmp_path, label):
    values = np.array([[1 / 3, np.nan], [1e-300, 2.0], [-1e22, 0.1]], ">f8")
    time = pd.date_range("2000", periods=3, freq="500ms")
    data = xr.Dataset({"v": (("time", "site"), values)}, {"time": time, "site": [label, "z"]})
    write(data, tmp_path / "out.csv")
    table = pd.read_csv(tmp_path / "out.csv", parse_dates=["time"], dtype={"v": str})
    np.testing.assert_array_equal([float(text) for text in table["v"]], values.ravel())
    np.testing.assert_array_equal(table["time"], time.repeat(2))
    assert list(table["site"]) == [label.replace("=", "'="), "z"] * 3


@pytest.mark.parametrize("labels", [np.array([b"=a", b"b"]), np.array(["=a", 1], object)])
def test_written_csv_keeps_any_kind_of_label_as_text(tmp_path, labels):
    values = np.ones((1, 2), np.longdouble)
    write(xr.Dataset({"v": (("time", "site"), values)}, {"site": labels}), tmp_path / "out.csv")
    assert pd.read_csv(tmp_path / "out.csv")["site"][0] == "'=a"

use super::*;
use crate::accounting::Slot;
use crate::grid::instant;
use crate::pricing::{Country, Series};

fn load(kind: Kind, options: &str, bytes: &[u8]) -> Result<Series> {
    let folder = tempfile::tempdir()?;
    std::fs::write(folder.path().join("a.csv"), bytes)?;
    let time_zone = &TimeZone::get("Europe/Paris")?;
    let setting = Setting { kind, country: Country::world(), time_zone, currency: Some("EUR") };
    let node = yaml::parse(&format!("{{path: a.csv, {options}}}"), &folder.path().join("c.yml"))?;
    let (source, _) = node.section(|section| read(section, &setting))?;
    Ok(source.fetch(&mut Http::new(None, 0), Slot(0).window(), 0)?.into_iter().collect())
}

/// The values at times in UTC.
fn at<const N: usize>(series: &Series, times: [&str; N]) -> [Option<f64>; N] {
    times.map(|time| {
        let value =
            series.of_slot(Slot::containing(instant(&format!("{time}Z")).unwrap()), false)?;
        Some((value.per_kwh * 1e9).round() / 1e9)
    })
}

fn prices(text: &str) -> Series {
    load(Kind::Price, "", text.as_bytes()).unwrap_or_else(|error| panic!("{text}: {error:#}"))
}

fn refusal(kind: Kind, text: &str) -> String {
    format!("{:#}", load(kind, "", text.as_bytes()).expect_err(text))
}

#[test]
fn the_same_two_hours_read_alike_however_they_are_written() {
    let check = |series: Series, text: &str| {
        let times =
            ["2026-01-31T11:45", "2026-01-31T12:45", "2026-01-31T13:45", "2026-01-31T14:00"];
        assert_eq!(at(&series, times), [None, Some(0.25), Some(-0.0125), None], "{text}");
    };
    for text in [
        "time,price\n2026-01-31 13:00,0.25\n2026-01-31 14:00,-0.0125\n",
        "\u{feff}2026-01-31T12:00:00Z,0.25\r\n\r\n2026-01-31T15:00:00.000+02:00,-1.25E-2",
        "time,price\r2026/1/31 14:00,(0.0125)\r2026/1/31 13:00,\"€0.25\"\r,\rTotal,0.2375",
        "sep=;\nStrompreise, Januar\n\nDatum;von;bis;Preis (ct/kWh)\n31.01.2026;13:00;14:00;25\n31.01.26;14:00;15:00;−1,25",
        "Date\tHour\tEUR/MWh\n1/31/2026\t1:00 PM\t250\n1/31/2026\t2:00 PM\t-12.5",
        "Prices in EUR/MWh\nMTU (CET/CEST),Area,Value\n31/01/2026 13:00 - 31/01/2026 14:00,FR,250.00\n31/01/2026 14:00 - 31/01/2026 15:00,FR,-12.50",
        "day|slot|volume|price\nSat 31st January 2026|13:00-14:00|7|0,25 €\n31-Jan-26|14:00-14:59|8|-0,0125 €",
        "HourUTC;SpotPriceEUR_per_MWh\n2026-01-31 12:00;250\n2026-01-31 13:00;-12,5",
        "ct/kWh;bis;von;Datum\n25;14:00;13:00;31.01.2026\n-1,25;15:00;14:00;31.01.2026",
        "Date,End time,Start time,price\n2026-01-31,14:00,13:00,0.25\n2026-01-31,15:00,14:00,-0.0125",
        "Date,Weekday,Time,price\n2026-01-31,Sat,13:00,0.25\n2026-01-31,Sat,14:00,-0.0125",
        "time,value\n1769860800,0.25\n1769864400,-0.0125",
        "time,value\n46053.5416667,0.25\n46053.5833333,-0.0125",
        "time,value,unit\n202601311300,250,EUR/MWh\n202601311400,-12.5,EUR/MWh\n202601311500,n/a,",
    ] {
        check(prices(text), text);
    }
    let text = "\u{feff}time\tprice\n2026-01-31 13:00\t0.25\n2026-01-31 14:00\t-0.0125";
    let utf_16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    check(load(Kind::Price, "", &utf_16).unwrap(), text);
    let options = "column: B, unit: ct/kWh, time_zone: UTC, date_order: day_first, decimal: comma";
    let text = "t;a;b\n31/01/2026 12:00;1;25,000\n31/01/2026 13:00;2;-1,250";
    check(load(Kind::Price, options, text.as_bytes()).unwrap(), text);
}

#[test]
fn the_repeated_autumn_hour_is_told_apart_by_the_order_of_rows() {
    let rows =
        ["01:00,0.1", "02:00,0.2", "02:00,0.3", "03:00,0.4"].map(|row| format!("2026-10-25 {row}"));
    let times = ["2026-10-24T23:30", "2026-10-25T00:30", "2026-10-25T01:30", "2026-10-25T02:30"];
    let backwards: Vec<_> = rows.iter().rev().cloned().collect();
    for text in [rows.join("\n"), backwards.join("\n")] {
        assert_eq!(at(&prices(&text), times), [0.1, 0.2, 0.3, 0.4].map(Some));
    }
}

#[test]
fn a_missing_row_is_a_hole_where_rows_keep_a_rhythm() {
    let hours = prices(
        &["00:00", "01:00", "02:00", "05:00", "06:00", "06:15", "06:30", "07:00"]
            .map(|time| format!("2026-01-01T{time}Z,1"))
            .join("\n"),
    );
    let times =
        ["02:45", "03:00", "05:45", "06:30", "06:45"].map(|time| format!("2026-01-01T{time}"));
    assert_eq!(
        at(&hours, times.each_ref().map(String::as_str)),
        [Some(1.0), None, Some(1.0), Some(1.0), None]
    );
    let times = ["2026-01-31T22:45", "2026-01-31T23:00", "2026-03-31T21:45", "2026-03-31T22:00"];
    for months in [
        "month,price\n2026-01,0.1\n2026-02,0.2\n2026-03,0.3",
        "price,to,from\n0.1,2026-01-31,2026-01-01\n0.2,2026-02-28,2026-02-01\n0.3,2026-03-31,2026-03-01",
        "from,to,price\n46023,46053,0.1\n46054,46081,0.2\n46082,46112,0.3",
        "Jan-26;0,1\nFebruary 2026;0,2\n03/2026;0,3",
        "from,to,price\n2026-01-01,2026-01-31,0.1\n2026-02-01,2026-03-01,0.2\n2026-03-01,2026-03-31,0.3",
    ] {
        assert_eq!(at(&prices(months), times), [Some(0.1), Some(0.2), Some(0.3), None], "{months}");
    }
    let changes = prices("2025-11-15,0.1\n2026-02-01,0.2");
    assert_eq!(at(&changes, times), [0.1, 0.2, 0.2, 0.2].map(Some));
}

#[test]
fn intensities_are_turned_into_grams_per_kwh() {
    for (heading, value) in [
        ("gCO2eq/kWh", "450"),
        ("kg CO₂e per kWh", "0.45"),
        ("tCO2/MWh", "0.45"),
        ("carbon", "450"),
    ] {
        let series = load(Kind::Carbon, "", format!("year,{heading}\n2026,{value}").as_bytes());
        assert_eq!(at(&series.unwrap(), ["2026-06-01T00:00"]), [Some(450.0)], "{heading}");
    }
    assert!(
        refusal(Kind::Carbon, "year,carbon\n2026,0.45").contains("line 2: the file names no unit")
    );
}

#[test]
fn what_is_ambiguous_or_wrong_is_refused_with_its_line() {
    for (text, cause) in [
        (
            "t,p\r\n\r\n01/01/2026,0.1\r\n01/02/2026,0.2",
            "line 4: 01/02/2026 can be read in two ways",
        ),
        ("t;EUR/MWh\n2026-01-01;1,234", "line 2: its number can have a decimal mark"),
        ("t;p\n2026-01-01;0,25\n2026-01-02;0.25", "line 3: \"0.25\" is not written with"),
        ("t,price\n2026-01-01,0.1\n2026-01-02,0,25", "line 3: it has more cells"),
        ("t,p\n2026-01-01,85.5", "line 2: the file names no unit"),
        ("t,p\n2026-01-01,€0.1\n2026-01-02,£0.1", "line 3: \"£0.1\" is in another unit"),
        ("t,p\n2026-02-30,0.1", "line 2: there is no such date"),
        ("t,p\n2026-01-01 25:00,0.1\n2026-01-02,0.1", "line 2: \"2026-01-01 25:00\" is not a time"),
        ("t,p\n2026-01-01,0.1\n2026-01-02,soon", "line 3: \"soon\" is not a number"),
        ("t,p\n2026-01-01,0.1\n2026-01-01,0.2", "line 3: line 2 has another value"),
        (
            "t,a,b\n2026-01-01,0.1,0.2",
            "line 2: set `column` to the one that holds the values: \"a\", \"b\"",
        ),
        ("hour ending,p\n2026-01-01 01:00,0.1", "line 2: the times under \"hour ending\" are ends"),
        ("2026-03-29 01:00,0.1\n2026-03-29 02:00,0.1", "line 2: the clocks go forward"),
        (
            "2026-10-25 01:00,1\n2026-10-25 02:00,1\n2026-10-25 03:00,1",
            "line 2: the clocks go back",
        ),
        ("", "no row has a date"),
    ] {
        let refusal = refusal(Kind::Price, text);
        assert!(refusal.contains(cause), "{text}: {refusal}");
    }
}

proptest::proptest! {
    #![proptest_config(proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(5),
        ..Default::default()
    })]

    #[test]
    fn any_text_is_refused_or_gives_finite_values(
        text in "((2026-10-25|31/01/26|Jan|46053|9{0,20})( 02:00| 24:00|é:|Z|\\+0| - )?[,;](-?[0-9.,e€]{0,6})\n){1,5}",
    ) {
        let series = load(Kind::Price, "", text.as_bytes()).unwrap_or_default();
        proptest::prop_assert!(series.values().all(|value| value.per_kwh.is_finite()));
    }
}

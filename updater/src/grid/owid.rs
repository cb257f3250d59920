//! Our World in Data's yearly lifecycle intensities, from a copy of their CSV or from its address.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use jiff::tz::TimeZone;
use joulebook_common::yaml::{self, Section};

use super::file::numbers::is_blank;
use super::file::table::Table;
use super::{Endpoint, Http, Limits, Opened, Setting, Source, file};
use crate::accounting::{DAY, Millis, SECOND, Window};
use crate::pricing::{Country, FOREVER, Value};

const URL: &str = "https://ourworldindata.org/grapher/carbon-intensity-electricity.csv\
                   ?v=1&csvType=full&useColumnShortNames=false";

#[derive(Debug)]
struct Owid {
    country: Country,
    time_zone: TimeZone,
    path: Option<PathBuf>,
}

/// `None` if the built-in table is to serve.
pub fn read(section: &mut Section, setting: &Setting) -> yaml::Result<Option<Opened>> {
    let path = file::read_path(section)?;
    let is_remote = section.node("web").is_some() | section.get("refresh")?.unwrap_or(false);
    let endpoint = match (&path, is_remote) {
        (None, false) => return Ok(None),
        (None, true) => Some(Endpoint::read(section, URL, SECOND)?),
        (Some(_), false) => None,
        (Some(_), true) => {
            return Err(section.error("give `path`, or `refresh` or `web`, not both"));
        }
    };
    let source = Owid { country: setting.country, time_zone: setting.time_zone.clone(), path };
    Ok(Some((Box::new(source), endpoint)))
}

impl Source for Owid {
    fn subject(&self) -> String {
        format!("{} {}", self.country.code, self.time_zone.iana_name().unwrap_or("local"))
    }

    fn limits(&self) -> Limits {
        Limits::whole(7 * DAY)
    }

    fn path(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    /// A year without a figure has that of the year before, or else the first.
    fn fetch(&self, http: &mut Http, _: Window, _: Millis) -> Result<Vec<Value>> {
        let bytes = match &self.path {
            Some(path) => file::read_bytes(path)?,
            None => http.get("", |request| request)?.success()?.to_vec(),
        };
        let mut values = Vec::new();
        for (year, grams) in self.years(&bytes)? {
            let new_year = jiff::civil::Date::new(year, 1, 1)?.at(0, 0, 0, 0);
            let start = self.time_zone.to_timestamp(new_year)?.as_millisecond();
            let origin = format!("Our World in Data, {} {year}", self.country.place());
            let start = if values.is_empty() { start.min(0) } else { start };
            values.push(Value::new(start, FOREVER, grams, &origin.into()));
        }
        Ok(values)
    }
}

impl Owid {
    fn years(&self, bytes: &[u8]) -> Result<BTreeMap<i16, f64>> {
        let table = Table::parse(bytes, |cells| cells.len() >= 4);
        let mut rows = table.rows();
        let column = |header: &[String], names: &[&str]| {
            header.iter().position(|cell| names.iter().any(|name| cell.eq_ignore_ascii_case(name)))
        };
        let columns = rows.by_ref().flatten().find_map(|row| {
            let (code, year) =
                (column(&row.cells, &["code", "iso_code"])?, column(&row.cells, &["year"])?);
            // The chart's own column is renamed often, and follows the year as it is published.
            let is_meant = |cell: &String| cell.to_lowercase().starts_with("carbon intensity");
            let value = column(&row.cells, &["carbon_intensity_elec"]);
            Some((code, year, value.or(row.cells.iter().position(is_meant)).unwrap_or(year + 1)))
        });
        let (code, year, value) =
            columns.context("expected the columns Entity, Code, Year and a value")?;
        let own = match self.country.alpha_3 {
            "WRL" => "OWID_WRL",
            "XKX" => "OWID_KOS",
            code => code,
        };
        let mut years = BTreeMap::new();
        for row in rows {
            let row = row?;
            if !row.cell(code).eq_ignore_ascii_case(own) || is_blank(row.cell(value)) {
                continue;
            }
            let figure = row
                .cell(year)
                .trim_end_matches(".0")
                .parse()
                .ok()
                .zip(row.cell(value).replace(',', ".").parse().ok());
            let (year, grams): (i16, f64) = figure
                .with_context(|| format!("line {}: expected a year and a number", row.line))?;
            // A zero there stands for "not known".
            years.extend((grams > 0.0).then_some((year, grams)));
        }
        ensure!(!years.is_empty(), "it has no figure for {}", self.country.name());
        Ok(years)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_that_has_been_through_a_spreadsheet_gives_the_same_years() {
        let owid = Owid { country: "FR".parse().unwrap(), time_zone: TimeZone::UTC, path: None };
        let text =
            "Carbon intensity;Year;Code;Entity\nn/a;2023;FRA;France\n44,18;2024.0;FRA;France";
        assert_eq!(owid.years(text.as_bytes()).unwrap(), [(2024, 44.18)].into());
    }
}

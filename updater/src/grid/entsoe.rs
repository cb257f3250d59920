//! The ENTSO-E Transparency Platform: day-ahead prices for any bidding zone.

use std::io::{Cursor, Read};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use joulebook_common::web_client::Credential;
use joulebook_common::yaml::{self, Section};
use roxmltree::{Document, Node};

use super::http::{MAX_REPLY_BYTES, Reply};
use super::{Endpoint, Http, Limits, Opened, Setting, Source, instant};
use crate::accounting::{HOUR, MINUTE, Millis, SECOND, Window, timestamp};
use crate::pricing::Value;

const URL: &str = "https://web-api.tp.entsoe.eu/api";
const DAY_AHEAD: &str = "A01";
const CONTRACT: &str = "contract_MarketAgreement.type";
/// Where a zone has two auctions, the first is the coupled market's.
const AUCTION: &str = "classificationSequence_AttributeInstanceComponent.position";
const WITH_TWO_AUCTIONS: [&str; 2] = ["10Y1001A1001A82H", "10YAT-APG------L"];
const SERIES_IN_A_PAGE: usize = 100;
const LAST_OFFSET: usize = 4800;

const ZONES: [(&str, &str); 28] = [
    ("AT", "10YAT-APG------L"),
    ("BE", "10YBE----------2"),
    ("BG", "10YCA-BULGARIA-R"),
    ("CH", "10YCH-SWISSGRIDZ"),
    ("CZ", "10YCZ-CEPS-----N"),
    ("DE-LU", "10Y1001A1001A82H"),
    ("DK1", "10YDK-1--------W"),
    ("DK2", "10YDK-2--------M"),
    ("ES", "10YES-REE------0"),
    ("FI", "10YFI-1--------U"),
    ("FR", "10YFR-RTE------C"),
    ("GR", "10YGR-HTSO-----Y"),
    ("HU", "10YHU-MAVIR----U"),
    ("IE-SEM", "10Y1001A1001A59C"),
    ("IT-North", "10Y1001A1001A73I"),
    ("NL", "10YNL----------L"),
    ("NO1", "10YNO-1--------2"),
    ("NO2", "10YNO-2--------T"),
    ("NO3", "10YNO-3--------J"),
    ("NO4", "10YNO-4--------9"),
    ("NO5", "10Y1001A1001A48H"),
    ("PL", "10YPL-AREA-----S"),
    ("PT", "10YPT-REN------W"),
    ("SE1", "10Y1001A1001A44P"),
    ("SE2", "10Y1001A1001A45N"),
    ("SE3", "10Y1001A1001A46L"),
    ("SE4", "10Y1001A1001A47J"),
    ("SI", "10YSI-ELES-----O"),
];

#[derive(Debug)]
struct Entsoe {
    zone: String,
    eic: String,
    token: Credential,
}

pub fn read(section: &mut Section, setting: &Setting) -> yaml::Result<Opened> {
    let zone = read_zone(section, setting)?;
    let eic = match ZONES.iter().find(|(name, _)| *name == zone) {
        Some((_, eic)) => (*eic).to_owned(),
        None if zone.len() == 16
            && zone.get(2..3).is_some_and(|kind| kind.eq_ignore_ascii_case("Y")) =>
        {
            zone.to_uppercase()
        }
        None => {
            let names = ZONES.map(|(name, _)| name).join(", ");
            let message =
                format!("expected a bidding zone's 16-character EIC code, or one of {names}");
            return Err(section.required("zone")?.error(message));
        }
    };
    let source = Entsoe { zone, eic, token: Credential::require(section, "token")? };
    Ok((Box::new(source), Some(Endpoint::read(section, URL, SECOND / 4)?)))
}

/// A bidding zone: by its usual name if we know it, and otherwise as typed. A country that is one
/// zone needs none.
pub(super) fn read_zone(section: &mut Section, setting: &Setting) -> yaml::Result<String> {
    let known = |typed: &str| {
        let plain = |name: &str| name.replace(['-', '_', ' ', '(', ')'], "").to_uppercase();
        let typed = match plain(typed).as_str() {
            "DE" | "LU" => "DELU".to_owned(),
            "IE" => "IESEM".to_owned(),
            other => other.to_owned(),
        };
        let zone = ZONES.iter().find(|(name, eic)| plain(name) == typed || plain(eic) == typed);
        zone.map(|(name, _)| (*name).to_owned())
    };
    if let (None, Some(zone)) = (section.node("zone"), known(setting.country.code)) {
        return Ok(zone);
    }
    let typed = section.required("zone")?.text()?.trim();
    Ok(known(typed).unwrap_or_else(|| typed.to_owned()))
}

impl Source for Entsoe {
    fn subject(&self) -> String {
        self.zone.clone()
    }

    fn limits(&self) -> Limits {
        Limits { days: Some(30), poll: 15 * MINUTE, ahead: 6 * HOUR, settles_after: 0 }
    }

    fn fetch(&self, http: &mut Http, window: Window, _: Millis) -> Result<Vec<Value>> {
        let token = http.secret_header(&self.token)?;
        let time = |time| timestamp(time).strftime("%Y%m%d%H%M").to_string();
        let (start, end) = (time(window.start), time(window.end));
        let mut query = vec![
            ("documentType", "A44"),
            ("in_Domain", &self.eic),
            ("out_Domain", &self.eic),
            ("periodStart", &start),
            ("periodEnd", &end),
            (CONTRACT, DAY_AHEAD),
        ];
        query.extend(WITH_TWO_AUCTIONS.contains(&&*self.eic).then_some((AUCTION, "1")));
        let mut values = Vec::new();
        for offset in (0..=LAST_OFFSET).step_by(SERIES_IN_A_PAGE) {
            let reply = http.get("", |request| {
                request.header("SECURITY_TOKEN", &token).query(&query).query(&[("offset", offset)])
            })?;
            let mut series = 0;
            for text in documents(&reply)? {
                series += self.read_document(&text, &reply, &mut values)?;
            }
            if series < SERIES_IN_A_PAGE {
                break;
            }
        }
        // Where a time has prices at two steps, the finer replaces the coarser.
        values.sort_by_key(|value| std::cmp::Reverse(value.span.length()));
        Ok(values)
    }
}

impl Entsoe {
    /// Returns how many series the document has.
    fn read_document(&self, text: &str, reply: &Reply, values: &mut Vec<Value>) -> Result<usize> {
        let document = Document::parse(text);
        let root = document.as_ref().map(Document::root_element);
        // "No data" and a refusal share a code, and either can come with any status.
        if let Some(root) =
            root.ok().filter(|root| root.has_tag_name("Acknowledgement_MarketDocument"))
        {
            let reason = text_at(root, &["Reason", "text"])?;
            ensure!(
                reason.starts_with("No matching data found"),
                "it answers {}: {reason}",
                reply.status
            );
            return Ok(0);
        }
        reply.success()?;
        let root = root.ok().filter(|root| root.has_tag_name("Publication_MarketDocument"));
        let root = root.context("its answer is not the XML that we expect")?;
        let origin: Arc<str> = format!("ENTSO-E, day-ahead {}", self.zone).into();
        for series in children(root, "TimeSeries") {
            let is = |name, wanted| text_at(series, &[name]).ok().is_none_or(|text| text == wanted);
            ensure!(is("in_Domain.mRID", &*self.eic), "it answers for another zone");
            if !is(CONTRACT, DAY_AHEAD) || !is(AUCTION, "1") {
                continue;
            }
            let unit = text_at(series, &["price_Measure_Unit.name"])?;
            ensure!(unit.eq_ignore_ascii_case("MWH"), "its prices are per {unit}");
            let currency: Arc<str> = text_at(series, &["currency_Unit.name"])?.into();
            let omits_repeats = text_at(series, &["curveType"]).is_ok_and(|curve| curve == "A03");
            for period in children(series, "Period") {
                read_period(period, omits_repeats, |span, per_mwh| {
                    let value = Value::new(span.start, span.end, per_mwh / 1000.0, &origin);
                    values.push(Value { currency: Some(currency.clone()), ..value });
                })?;
                ensure!(values.len() < 1 << 20, "its answer has over a million prices");
            }
        }
        Ok(children(root, "TimeSeries").count())
    }
}

fn read_period(period: Node, omits_repeats: bool, mut take: impl FnMut(Window, f64)) -> Result<()> {
    let start = instant(text_at(period, &["timeInterval", "start"])?)?;
    let end = instant(text_at(period, &["timeInterval", "end"])?)?;
    let step = match text_at(period, &["resolution"])? {
        "PT15M" => 15 * MINUTE,
        "PT30M" => 30 * MINUTE,
        "PT60M" | "PT1H" => HOUR,
        other => bail!("its prices have the unknown resolution {other}"),
    };
    let count = (end - start) / step;
    ensure!((0..=40_000).contains(&count), "a period of its answer is over a year long");
    let mut prices = vec![None; usize::try_from(count)?];
    for point in children(period, "Point") {
        let position = text_at(point, &["position"])?.parse::<usize>().ok();
        let place = position.and_then(|position| prices.get_mut(position.checked_sub(1)?));
        let price = text_at(point, &["price.amount"])?.replace(',', "").parse::<f64>();
        *place.context("a point of its answer lies outside its period")? =
            Some(price.context("a price of its answer is no number")?);
    }
    let mut last = None;
    for (index, price) in (0..).zip(prices) {
        last = price.or(last.filter(|_| omits_repeats));
        if let Some(price) = last {
            take(Window { start: start + index * step, end: start + (index + 1) * step }, price);
        }
    }
    Ok(())
}

/// A large answer can be a zip file of documents.
fn documents(reply: &Reply) -> Result<Vec<String>> {
    if !reply.body.starts_with(b"PK\x03\x04") {
        return Ok(vec![reply.text().into_owned()]);
    }
    let mut archive = zip::ZipArchive::new(Cursor::new(&reply.body))?;
    let (mut texts, mut room) = (Vec::new(), MAX_REPLY_BYTES);
    for index in 0..archive.len() {
        let mut text = String::new();
        room -= archive.by_index(index)?.take(room).read_to_string(&mut text)? as u64;
        ensure!(room > 0, "its answer unpacks to over 64 MiB");
        texts.push(text);
    }
    Ok(texts)
}

/// By local name: the namespace changes with the schema's version.
fn children<'a>(node: Node<'a, 'a>, name: &'a str) -> impl Iterator<Item = Node<'a, 'a>> {
    node.children().filter(move |child| child.has_tag_name(name))
}

fn text_at<'a>(node: Node<'a, 'a>, path: &[&'a str]) -> Result<&'a str> {
    let found = path.iter().try_fold(node, |node, name| children(node, name).next());
    let text = found.and_then(|node| node.text());
    Ok(text.with_context(|| format!("its answer lacks {}", path.join("/")))?.trim())
}

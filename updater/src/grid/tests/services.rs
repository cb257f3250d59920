//! Stand-ins for the price services, with the limits and habits of the real ones.

use std::fmt::Write;

use jiff::tz::TimeZone;
use serde_json::json;

use super::at;
use super::server::{Reply, Request, reply};
use crate::accounting::{DAY, HOUR, Millis, Slot, timestamp};
use crate::grid::minute;

pub const TOKEN: &str = "t0ken-for-tests";

pub fn steps(start: Millis, end: Millis, step: Millis) -> impl Iterator<Item = Millis> {
    (start..end).step_by(step as usize)
}

/// The coupled market went from hours to quarter hours on 1 October 2025.
fn market_step(time: Millis) -> Millis {
    if time < at("2025-09-30T22:00") { HOUR } else { Slot::LENGTH }
}

pub fn acknowledgement(status: u16, text: &str) -> Reply {
    let root = "Acknowledgement_MarketDocument";
    reply(
        status,
        format!(
            "<{root} xmlns='urn:a'><Reason><code>999</code><text>{text}</text></Reason></{root}>"
        ),
    )
}

/// Whole delivery days in curve A03, a hundred series a page. Each day comes with another auction's
/// prices, with intraday prices, and twice.
pub fn entsoe(request: &Request, price: impl Fn(Millis) -> Option<f64>) -> Reply {
    if request.get("security_token") != TOKEN {
        return acknowledgement(401, "Authentication failed.");
    }
    let time = |name| {
        let clock = jiff::civil::DateTime::strptime("%Y%m%d%H%M", request.get(name)).unwrap();
        TimeZone::UTC.to_timestamp(clock).unwrap().as_millisecond()
    };
    let (start, end, zone) = (time("periodStart"), time("periodEnd"), request.get("in_Domain"));
    let asks_rightly = request.path == "/api" && request.get("documentType") == "A44";
    if !asks_rightly || zone != request.get("out_Domain") || end - start > 366 * DAY {
        return acknowledgement(400, "The request is not valid.");
    }
    let mut day = timestamp(start)
        .to_zoned_datetime(TimeZone::get("Europe/Brussels").unwrap())
        .start_of_day()
        .unwrap();
    let mut all = Vec::new();
    while day.timestamp().as_millisecond() < end {
        let next = day.tomorrow().unwrap();
        let (from, to) = (day.timestamp().as_millisecond(), next.timestamp().as_millisecond());
        for (contract, auction, markup) in
            [("A01", 1, 0.0), ("A01", 1, 0.0), ("A01", 2, 300.0), ("A07", 1, 70.0)]
        {
            let (mut points, mut last) = (String::new(), None);
            for (position, time) in (1..).zip(steps(from, to, market_step(from))) {
                let price = price(time).map(|price| price + markup);
                if let Some(price) = price.filter(|_| price != last) {
                    write!(points, "<Point><position>{position}</position><price.amount>{price}</price.amount></Point>").unwrap();
                }
                last = price;
            }
            let auction_tag = "classificationSequence_AttributeInstanceComponent.position";
            all.extend(last.map(|_| {
                format!(
                    "<TimeSeries><in_Domain.mRID codingScheme='A01'>{zone}</in_Domain.mRID>\
                 <contract_MarketAgreement.type>{contract}</contract_MarketAgreement.type>\
                 <currency_Unit.name>EUR</currency_Unit.name>\
                 <price_Measure_Unit.name>MWH</price_Measure_Unit.name>\
                 <{auction_tag}>{auction}</{auction_tag}><curveType>A03</curveType>\
                 <Period><timeInterval><start>{}</start><end>{}</end></timeInterval>\
                 <resolution>PT{}M</resolution>{points}</Period></TimeSeries>",
                    minute(from),
                    minute(to),
                    market_step(from) / 60_000
                )
            }));
        }
        day = next;
    }
    let page: String =
        all.into_iter().skip(request.get("offset").parse().unwrap_or(0)).take(100).collect();
    if page.is_empty() {
        return acknowledgement(200, "No matching data found for Data item ENERGY_PRICES");
    }
    let namespace = "urn:iec62325.351:tc57wg16:451-3:publicationdocument:7:3";
    reply(
        200,
        format!(
            "<Publication_MarketDocument xmlns='{namespace}'>{page}</Publication_MarketDocument>"
        ),
    )
}

/// Both ends are included, and a window of over 40 days fails.
pub fn energy_charts(request: &Request, price: impl Fn(Millis) -> Option<f64>) -> Reply {
    let (start, end) = (at(request.get("start")), at(request.get("end")));
    if request.path != "/price" || !["FR", "IE(SEM)"].contains(&request.get("bzn")) {
        return reply(400, "no such bidding zone");
    }
    if end - start > 40 * DAY {
        return reply(500, "Internal Server Error");
    }
    let times: Vec<_> =
        steps(start, end + 1, Slot::LENGTH).filter(|&time| time % market_step(time) == 0).collect();
    let seconds: Vec<_> = times.iter().map(|time| time / 1000).collect();
    let prices: Vec<_> = times.into_iter().map(price).collect();
    reply(
        200,
        json!({"license_info": "CC BY 4.0", "unix_seconds": seconds, "price": prices, "unit": "EUR / MWh"}),
    )
}

//! Copies an engine's JSON reply without some labels, holding one series at a time.

use std::collections::BTreeMap;
use std::fmt;
use std::io::{self, BufReader, Read, Write};

use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::{RawValue, to_raw_value};

use super::prometheus::Route;

type Object = BTreeMap<String, Box<RawValue>>;

pub struct Filter<'a> {
    pub route: &'a Route,
    pub labels: &'a [String],
    /// `infos` remark on all the samples that were read, also those of hidden steps.
    pub keeps_infos: bool,
}

impl Filter<'_> {
    pub fn copy(&self, reply: impl Read, out: &mut dyn Write) -> io::Result<()> {
        let mut json = serde_json::Deserializer::from_reader(BufReader::new(reply));
        Copier { filter: self, out }.deserialize(&mut json)?;
        Ok(json.end()?)
    }

    /// `None` leaves the item out.
    fn item(&self, item: Box<RawValue>) -> serde_json::Result<Option<Box<RawValue>>> {
        let is_kept = |label: &String| !self.labels.contains(label);
        let without_labels = |labels: &RawValue| {
            let mut labels: Object = serde_json::from_str(labels.get())?;
            labels.retain(|label, _| is_kept(label));
            to_raw_value(&labels)
        };
        Ok(match self.route {
            Route::Labels => is_kept(&serde_json::from_str(item.get())?).then_some(item),
            Route::Values(label) => is_kept(label).then_some(item),
            _ if self.labels.is_empty() || !item.get().starts_with('{') => Some(item),
            Route::Series => Some(without_labels(&item)?),
            _ => {
                let mut series: Object = serde_json::from_str(item.get())?;
                if let Some(labels) = series.get_mut("metric") {
                    *labels = without_labels(labels)?;
                }
                Some(to_raw_value(&series)?)
            }
        })
    }
}

/// Goes down through `data` and `result` to the list of items.
struct Copier<'a> {
    filter: &'a Filter<'a>,
    out: &'a mut dyn Write,
}

impl Copier<'_> {
    fn put<E: Error>(&mut self, texts: &[&str]) -> Result<(), E> {
        texts.iter().try_for_each(|text| self.out.write_all(text.as_bytes())).map_err(E::custom)
    }
}

impl<'de> DeserializeSeed<'de> for &mut Copier<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<(), D::Error> {
        json.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for &mut Copier<'_> {
    type Value = ();

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("a reply of Prometheus's API")
    }

    fn visit_unit<E: Error>(self) -> Result<(), E> {
        self.put(&["null"])
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        self.put(&["{"])?;
        let mut comma = "";
        while let Some(key) = map.next_key::<String>()? {
            if key == "infos" && !self.filter.keeps_infos {
                map.next_value::<IgnoredAny>()?;
                continue;
            }
            self.put(&[comma, &serde_json::to_string(&key).map_err(Error::custom)?, ":"])?;
            comma = ",";
            match key.as_str() {
                "data" | "result" => map.next_value_seed(&mut *self)?,
                _ => self.put(&[map.next_value::<Box<RawValue>>()?.get()])?,
            }
        }
        self.put(&["}"])
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        self.put(&["["])?;
        let mut comma = "";
        while let Some(item) = items.next_element()? {
            if let Some(item) = self.filter.item(item).map_err(Error::custom)? {
                self.put(&[comma, item.get()])?;
                comma = ",";
            }
        }
        self.put(&["]"])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filtered(route: Route, reply: &str) -> io::Result<String> {
        let (mut out, labels) = (Vec::new(), ["host".to_owned()]);
        Filter { route: &route, labels: &labels, keeps_infos: false }
            .copy(reply.as_bytes(), &mut out)?;
        Ok(String::from_utf8(out).unwrap())
    }

    #[test]
    fn the_label_goes_from_every_shape_of_reply() {
        for (route, reply, expected) in [
            (
                Route::Query,
                r#"{"data":{"result":[{"metric":{"a":"host","host":"n1"},"value":[1.10,"2"]}]},"infos":["x"],"warnings":["y"]}"#,
                r#"{"data":{"result":[{"metric":{"a":"host"},"value":[1.10,"2"]}]},"warnings":["y"]}"#,
            ),
            (
                Route::Query,
                r#"{"data":{"result":[1,"host"]}}"#,
                r#"{"data":{"result":[1,"host"]}}"#,
            ),
            (Route::Series, r#"{"data":[{"a":"1","host":"n1"},{}]}"#, r#"{"data":[{"a":"1"},{}]}"#),
            (Route::Labels, r#"{"data":["host","a","b"]}"#, r#"{"data":["a","b"]}"#),
            (Route::Values("host".into()), r#"{"data":["n1"]}"#, r#"{"data":[]}"#),
            (Route::Values("a".into()), r#"{"data":["host"]}"#, r#"{"data":["host"]}"#),
            (Route::Labels, r#"{"data":null}"#, r#"{"data":null}"#),
        ] {
            assert_eq!(filtered(route, reply).unwrap(), expected);
        }
    }

    #[test]
    fn a_reply_that_was_cut_short_is_an_error() {
        assert!(filtered(Route::Labels, r#"{"data":["a""#).is_err());
    }
}

//! Parses a query's reply as a stream, so that memory does not grow with its size.

use std::fmt;
use std::io::{BufReader, Read};

use anyhow::{Result, bail};
use serde::de::{self, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};

use crate::accounting::Millis;

/// One series' labels. The buffer is used again for the next series.
#[derive(Debug, Default)]
pub struct Labels {
    text: String,
    /// Where each name starts, where its value starts, and where that ends.
    bounds: Vec<[usize; 3]>,
}

impl Labels {
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.bounds
            .iter()
            .map(|&[name, value, end]| (&self.text[name..value], &self.text[value..end]))
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.iter().find(|&(other, _)| other == name).map(|(_, value)| value)
    }
}

type Take<'a, T> = &'a mut dyn FnMut(&Labels, T) -> Result<()>;
type TakeSamples<'a> = &'a mut dyn FnMut(&Labels, &[(Millis, f64)]) -> Result<()>;

/// Takes each series of an instant vector, or of a range vector.
pub(super) enum Each<'a> {
    Value(Take<'a, f64>),
    Samples(TakeSamples<'a>),
}

/// Calls `each` for every sample. Fails, perhaps after the last call, unless the reply is whole.
pub(super) fn parse(body: impl Read, each: Each) -> Result<()> {
    let mut reply =
        Reply { each, labels: Labels::default(), word: String::new(), fields: <_>::default() };
    let mut json = serde_json::Deserializer::from_reader(BufReader::with_capacity(1 << 16, body));
    let parsed = json.deserialize_map(Object(&mut reply));
    let mut fields = reply.fields;
    // These remark on an operator's query, such as a rate of what may not be a counter.
    fields.warnings.retain(|warning| !warning.starts_with("PromQL "));
    if let Some(refusal) = fields.refusal {
        return Err(refusal);
    }
    if let Err(error) = parsed {
        bail!("the reply is cut short or is not that of a PromQL vector: {error}");
    }
    if fields.status != "success" {
        bail!("the query failed: {}", fields.error);
    }
    if fields.partial || !fields.warnings.is_empty() {
        bail!("the reply holds only a part of the data: {}", fields.warnings.join("; "));
    }
    Ok(())
}

#[derive(Default)]
struct Fields {
    status: String,
    error: String,
    warnings: Vec<String>,
    partial: bool,
    /// An error of the caller's.
    refusal: Option<anyhow::Error>,
}

struct Reply<'a> {
    each: Each<'a>,
    labels: Labels,
    word: String,
    fields: Fields,
}

/// The envelope, its `data`, or one sample: their keys differ, so one visitor reads all three.
struct Object<'r, 'a>(&'r mut Reply<'a>);
struct Samples<'r, 'a>(&'r mut Reply<'a>);
struct LabelSet<'r>(&'r mut Labels);
/// A string, appended to a buffer.
struct Text<'r>(&'r mut String);

macro_rules! seed {
    ($type:ty, $method:ident) => {
        impl<'de> DeserializeSeed<'de> for $type {
            type Value = ();

            fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<(), D::Error> {
                json.$method(self)
            }
        }
    };
}

seed!(Object<'_, '_>, deserialize_map);
seed!(Samples<'_, '_>, deserialize_seq);
seed!(LabelSet<'_>, deserialize_map);
seed!(Text<'_>, deserialize_str);

impl<'de> Visitor<'de> for Object<'_, '_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let reply = self.0;
        let (mut value, mut samples) = (None, Vec::new());
        loop {
            reply.word.clear();
            if map.next_key_seed(Text(&mut reply.word))?.is_none() {
                break;
            }
            match reply.word.as_str() {
                "metric" => map.next_value_seed(LabelSet(&mut reply.labels))?,
                "value" => {
                    let (_, text): (IgnoredAny, String) = map.next_value()?;
                    value = Some(text.parse().map_err(de::Error::custom)?);
                }
                "data" => map.next_value_seed(Object(reply))?,
                "result" => map.next_value_seed(Samples(reply))?,
                "status" => reply.fields.status = map.next_value()?,
                "error" => reply.fields.error = map.next_value()?,
                "warnings" => {
                    reply.fields.warnings = map.next_value::<Option<_>>()?.unwrap_or_default()
                }
                "isPartial" => reply.fields.partial = map.next_value()?,
                "values" if matches!(reply.each, Each::Samples(_)) => {
                    for (seconds, text) in map.next_value::<Vec<(f64, String)>>()? {
                        let value = text.parse().map_err(de::Error::custom)?;
                        samples.push(((seconds * 1e3).round() as Millis, value));
                    }
                }
                "values" => return Err(de::Error::custom("it is a range vector")),
                _ => _ = map.next_value::<IgnoredAny>()?,
            }
        }
        let taken = match (&mut reply.each, value) {
            (Each::Value(each), Some(value)) => each(&reply.labels, value),
            (Each::Samples(each), _) if !samples.is_empty() => each(&reply.labels, &samples),
            _ => Ok(()),
        };
        taken.map_err(|refusal| {
            reply.fields.refusal = Some(refusal);
            de::Error::custom("refused")
        })
    }
}

impl<'de> Visitor<'de> for Samples<'_, '_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a list of samples")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
        while list.next_element_seed(Object(self.0))?.is_some() {}
        Ok(())
    }
}

impl<'de> Visitor<'de> for LabelSet<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("labels")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let Labels { text, bounds } = self.0;
        text.clear();
        bounds.clear();
        loop {
            let name = text.len();
            if map.next_key_seed(Text(text))?.is_none() {
                return Ok(());
            }
            let value = text.len();
            map.next_value_seed(Text(text))?;
            bounds.push([name, value, text.len()]);
        }
    }
}

impl Visitor<'_> for Text<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a string")
    }

    fn visit_str<E>(self, text: &str) -> Result<(), E> {
        self.0.push_str(text);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DATA: &str = r#""data":{"resultType":"vector","result":[
        {"metric":{"a":"x\"y","b":"z"},"value":[1.5,"2.5"]},{"value":[1,"+Inf"],"metric":{}}]}"#;

    fn samples(body: &str) -> Result<Vec<(Option<String>, f64)>> {
        let mut samples = Vec::new();
        parse(
            body.as_bytes(),
            Each::Value(&mut |labels, value| {
                samples.push((labels.get("a").map(str::to_owned), value));
                Ok(())
            }),
        )?;
        Ok(samples)
    }

    #[test]
    fn a_whole_reply_gives_its_samples() {
        let body = format!(r#"{{"status":"success","isPartial":false,{DATA},"stats":{{"x":1}}}}"#);
        assert_eq!(samples(&body).unwrap(), [(Some("x\"y".into()), 2.5), (None, f64::INFINITY)]);
    }

    #[test]
    fn anything_less_is_an_error_that_names_the_cause() {
        for (body, cause) in [
            (format!(r#"{{"status":"success",{DATA},"warnings":["store down"]}}"#), "store down"),
            (format!(r#"{{"status":"success","isPartial":true,{DATA}}}"#), "only a part"),
            (format!(r#"{{"status":"success",{DATA}"#), "cut short"),
            (r#"{"status":"error","error":"too many samples"}"#.into(), "too many samples"),
            ("<html>Log in</html>".into(), "not that of a PromQL vector"),
        ] {
            let error = samples(&body).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}

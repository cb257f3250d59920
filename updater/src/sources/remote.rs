//! Reads a manager's JSON replies, within limits of size.

use std::fmt;
use std::io::{BufReader, Read};

use anyhow::{Result, ensure};
use serde::de::{self, DeserializeOwned, DeserializeSeed, Deserializer};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

const LIST_LIMIT: u64 = 256 << 20;
const OBJECT_LIMIT: u64 = 4 << 20;
const EXCERPT_LETTERS: usize = 300;

pub fn read_object<T: DeserializeOwned>(reply: impl Read) -> Result<T> {
    within(OBJECT_LIMIT, reply, |reader| serde_json::from_reader(reader))
}

/// Gives the text of each item of the list under `key`, holding one at a time, and returns the
/// reply's other fields. A reply without that list is an error: it must not pass for an empty one.
pub fn read_list(
    reply: impl Read,
    key: &str,
    mut each: impl FnMut(&str),
) -> Result<Map<String, Value>> {
    let mut others = Map::new();
    let take = |item: &str| {
        each(item);
        true
    };
    let has_list = within(LIST_LIMIT, reply, |json| stream_list(json, key, &mut others, take))?;
    ensure!(has_list, "the reply has no list `{key}`");
    Ok(others)
}

/// Like [`read_list`], with no limit, and for as long as `each` wants more. It fills `others` as far
/// as it gets, and returns whether there was such a list.
pub fn stream_list(
    reply: impl Read,
    key: &str,
    others: &mut Map<String, Value>,
    each: impl FnMut(&str) -> bool,
) -> serde_json::Result<bool> {
    let mut json = serde_json::Deserializer::from_reader(reply);
    let has_list = json.deserialize_map(List { key, others, each })?;
    json.end().map(|()| has_list)
}

/// What a refusal says, fit for a log. Each service has its own place for the `message`.
pub fn excerpt(reply: impl Read) -> String {
    let body: Value = read_object(reply).unwrap_or_default();
    let parts = [&body].into_iter().chain(body.as_object().into_iter().flat_map(Map::values));
    let message = parts.filter_map(|part| part["message"].as_str()).next().unwrap_or_default();
    message.chars().filter(|letter| !letter.is_control()).take(EXCERPT_LETTERS).collect()
}

fn within<R: Read, T>(
    limit: u64,
    reply: R,
    read: impl FnOnce(BufReader<&mut std::io::Take<R>>) -> serde_json::Result<T>,
) -> Result<T> {
    let mut limited = reply.take(limit + 1);
    let outcome = read(BufReader::with_capacity(64 << 10, &mut limited));
    ensure!(limited.limit() > 0, "the reply is over {} MiB", limit >> 20);
    Ok(outcome?)
}

struct List<'a, F> {
    key: &'a str,
    others: &'a mut Map<String, Value>,
    each: F,
}

impl<'de, F: FnMut(&str) -> bool> de::Visitor<'de> for List<'_, F> {
    type Value = bool;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "an object with the list `{}`", self.key)
    }

    fn visit_map<A: de::MapAccess<'de>>(mut self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut has_list = false;
        while let Some(key) = map.next_key::<String>()? {
            if key == self.key {
                map.next_value_seed(Items(&mut self.each))?;
                has_list = true;
            } else {
                self.others.insert(key, map.next_value()?);
            }
        }
        Ok(has_list)
    }
}

struct Items<F>(F);

impl<'de, F: FnMut(&str) -> bool> DeserializeSeed<'de> for Items<F> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<(), D::Error> {
        json.deserialize_seq(self)
    }
}

impl<'de, F: FnMut(&str) -> bool> de::Visitor<'de> for Items<F> {
    type Value = ();

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("a list")
    }

    fn visit_seq<A: de::SeqAccess<'de>>(mut self, mut items: A) -> Result<(), A::Error> {
        while let Some(item) = items.next_element::<Box<RawValue>>()? {
            if !self.0(item.get()) {
                return Err(de::Error::custom("no more is wanted"));
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_list_is_one() {
        let read = |text: &str| {
            let mut items = Vec::new();
            let others = read_list(text.as_bytes(), "items", |item| items.push(item.to_owned()));
            others.map(|others| (items, others.len())).ok()
        };
        let expected = (vec!["1".to_owned(), r#"{"a": []}"#.to_owned()], 1);
        assert_eq!(read(r#"{"items": [1, {"a": []}], "next": 2}"#), Some(expected));
        for text in ["{}", "[]", "<html>", r#"{"items": {}}"#, r#"{"items": [1, 2"#] {
            assert_eq!(read(text), None, "{text}");
        }
    }

    #[test]
    fn an_endless_reply_is_refused() {
        let error = read_object::<Value>(std::io::repeat(b' ')).unwrap_err();
        assert_eq!(error.to_string(), "the reply is over 4 MiB");
    }
}

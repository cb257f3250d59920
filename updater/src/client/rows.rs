//! Reads a reply's envelope as a stream, so that memory does not grow with its rows.

use std::io::Read;

use anyhow::{Result, ensure};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::{Answer, broken};

const READ_AT_ONCE: usize = 1 << 16;

/// What the envelope has beside its rows.
pub type Notes = Map<String, Value>;

pub(super) fn all<T: DeserializeOwned>(answer: Answer) -> Result<Vec<T>> {
    let mut rows = Vec::new();
    each(answer, |row| {
        rows.push(row);
        Ok(())
    })?;
    Ok(rows)
}

pub(super) fn each<T: DeserializeOwned>(
    answer: Answer,
    mut take: impl FnMut(T) -> Result<()>,
) -> Result<Notes> {
    let body = answer.accepted()?.body;
    let (mut json, mut notes) =
        (Json { body, held: Vec::new(), at: 0, is_whole: false }, Notes::new());
    let mut mark = json.mark(b"{")?;
    while mark != b'}' {
        let name: String = json.value()?;
        json.mark(b":")?;
        if name == "data" && json.peek()? == b'[' {
            json.mark(b"[")?;
            let mut mark = if json.peek()? == b']' { json.mark(b"]")? } else { b',' };
            while mark == b',' {
                take(json.value()?)?;
                mark = json.mark(b",]")?;
            }
        } else {
            notes.insert(name, json.value()?);
        }
        mark = json.mark(b",}")?;
    }
    match (notes.remove("status"), notes.remove("data")) {
        (Some(_), None | Some(Value::Null)) => Ok(notes),
        _ => Err(broken("it lacks a status or a list of rows")),
    }
}

/// Reads one value at a time from memory, which is several times as quick as from a stream.
struct Json<'a> {
    body: Box<dyn Read + 'a>,
    held: Vec<u8>,
    /// How much of it has been read.
    at: usize,
    /// Whether the body has no more.
    is_whole: bool,
}

impl Json<'_> {
    fn value<T: DeserializeOwned>(&mut self) -> Result<T> {
        loop {
            // A number at the end may be a part of one.
            let rest = &self.held[self.at..];
            let end = rest.iter().rposition(|byte| !b"0123456789+-.eE".contains(byte));
            let whole = &rest[..end.map_or(0, |last| last + 1)];
            let mut values = serde_json::Deserializer::from_slice(whole).into_iter();
            match values.next() {
                Some(Ok(value)) => {
                    self.at += values.byte_offset();
                    return Ok(value);
                }
                Some(Err(cause)) if !cause.is_eof() => return Err(broken(cause)),
                _ => self.read_more()?,
            }
        }
    }

    /// Takes the next letter, which must be one of `marks`.
    fn mark(&mut self, marks: &[u8]) -> Result<u8> {
        let mark = self.peek()?;
        self.at += 1;
        ensure!(marks.contains(&mark), broken(format!("{:?} is out of place", char::from(mark))));
        Ok(mark)
    }

    fn peek(&mut self) -> Result<u8> {
        loop {
            match self.held.get(self.at) {
                Some(byte) if byte.is_ascii_whitespace() => self.at += 1,
                Some(&byte) => return Ok(byte),
                None => self.read_more()?,
            }
        }
    }

    /// At least doubles what is unread, so that a long value is tried only a few times.
    fn read_more(&mut self) -> Result<()> {
        ensure!(!self.is_whole, broken("it ends too soon"));
        self.held.drain(..std::mem::take(&mut self.at));
        let wanted = self.held.len().max(READ_AT_ONCE);
        let read = self.body.by_ref().take(wanted as u64).read_to_end(&mut self.held);
        self.is_whole = read.map_err(broken)? < wanted;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(status: u16, body: &str) -> Result<Vec<u8>, String> {
        all(Answer { status, headers: <_>::default(), body: Box::new(body.as_bytes()) })
            .map_err(|error| error.to_string())
    }

    #[test]
    fn only_a_whole_envelope_is_a_success() {
        assert_eq!(read(200, r#"{"status":"success","to":1,"data":[1,2]}"#), Ok(vec![1, 2]));
        assert_eq!(read(200, r#"{"status":"success","data":null}"#), Ok(vec![]));
        for (status, body, words) in [
            (200, r#"{"status":"success","data":[1,2"#, "broke off"),
            (200, "{}", "is not joulebook's"),
            (400, r#"{"status":"error","error":"too long"}"#, "too long"),
            (401, "Log in\n", "answers 401: Log in"),
        ] {
            assert!(read(status, body).unwrap_err().contains(words), "{body}");
        }
    }

    #[test]
    fn a_row_is_the_same_wherever_a_read_ends() {
        let rows = r#"[-12.5e-3, {"é\"": [true, "\ud83d\ude00"]}, null, 1e5 ,"x"]"#;
        for cut in 0..rows.len() + 2 {
            let start = r#"{"status":"success","data":"#;
            let body = format!("{start}{}{rows}}}", " ".repeat(READ_AT_ONCE - start.len() - cut));
            let answer =
                || Answer { status: 200, headers: <_>::default(), body: Box::new(body.as_bytes()) };
            assert_eq!(
                all::<Value>(answer()).unwrap(),
                serde_json::from_str::<Vec<Value>>(rows).unwrap()
            );
            assert_eq!(all::<serde::de::IgnoredAny>(answer()).unwrap().len(), 5);
        }
    }
}

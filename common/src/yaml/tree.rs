//! From the parser's events to [`Node`]s, with aliases and merge keys resolved.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use granit_parser::{Event, Parser, ScalarStyle, StrInput};

use super::{Node, Place, Result, Value};

const MAX_DEPTH: usize = 32;
/// Of the tree, in which each alias is a copy.
const MAX_BYTES: usize = 32 << 20;

pub(super) fn build(text: &str, file: Arc<Path>) -> Result<Node> {
    let place = Place { file, line: 1, key: String::new() };
    let parser = Parser::new_from_str(text);
    let mut builder = Builder { parser, anchors: HashMap::new(), bytes: 0 };
    let mut root = Node { place: place.clone(), value: Value::Null };
    while let Some((event, line)) = builder.next(&place)? {
        let document = builder.node(event, Place { line, ..place.clone() }, 0)?;
        match (&root.value, &document.value) {
            (_, Value::Null) => {}
            (Value::Null, _) => root = document,
            _ => return Err(document.error("a second document starts here: remove the `---`")),
        }
    }
    Ok(root)
}

struct Builder<'a> {
    parser: Parser<'a, StrInput<'a>>,
    anchors: HashMap<usize, Node>,
    bytes: usize,
}

impl<'a> Builder<'a> {
    /// The start of the next node and its line, or `None` at the end of the enclosing one.
    fn next(&mut self, within: &Place) -> Result<Option<(Event<'a>, usize)>> {
        for item in &mut self.parser {
            let (event, span) = item.map_err(|error| {
                let place = Place { line: error.marker().line(), ..within.clone() };
                place.error(format!("not valid YAML: {}", error.info()))
            })?;
            match event {
                Event::SequenceEnd { .. } | Event::MappingEnd { .. } => break,
                _ if event.is_node() => return Ok(Some((event, span.start.line()))),
                _ => {}
            }
        }
        Ok(None)
    }

    fn node(&mut self, event: Event<'a>, place: Place, depth: usize) -> Result<Node> {
        if depth > MAX_DEPTH {
            return Err(place.error(format!("nested more than {MAX_DEPTH} deep")));
        }
        if event.tag().is_some_and(|tag| tag.is_custom()) {
            return Err(place.error("a value that starts with `!` needs quotes"));
        }
        let anchor = event.anchor_id();
        let value = match event {
            Event::Scalar { value, style: ScalarStyle::Plain { .. }, .. }
                if matches!(&*value, "" | "~" | "null" | "Null" | "NULL") =>
            {
                Value::Null
            }
            Event::Scalar { value, .. } => Value::Scalar(value.into_owned()),
            Event::SequenceStart { .. } => self.list(&place, depth)?,
            Event::MappingStart { .. } => self.map(&place, depth)?,
            alias => {
                let target = alias.alias_id().and_then(|id| self.anchors.get(&id));
                let target = target.ok_or_else(|| place.error("an alias holds itself"))?.clone();
                self.count_copy(&target, depth)?;
                target.value
            }
        };
        let node = Node { place, value };
        self.count(&node)?;
        if let Some(anchor) = anchor {
            self.count_copy(&node, depth)?;
            self.anchors.insert(anchor, node.clone());
        }
        Ok(node)
    }

    fn list(&mut self, place: &Place, depth: usize) -> Result<Value> {
        let mut items = Vec::new();
        while let Some((event, line)) = self.next(place)? {
            let key = format!("{}[{}]", place.key, items.len());
            items.push(self.node(
                event,
                Place { line, key, file: place.file.clone() },
                depth + 1,
            )?);
        }
        Ok(Value::List(items))
    }

    fn map(&mut self, place: &Place, depth: usize) -> Result<Value> {
        let (mut entries, mut merged, mut names) = (Vec::new(), Vec::new(), HashSet::new());
        while let Some((event, line)) = self.next(place)? {
            let mut entry = Place { line, ..place.clone() };
            let Some((name, _)) = event.scalar() else {
                return Err(
                    entry.error("expected a key; a value that starts with `{` needs quotes")
                );
            };
            let dot = if entry.key.is_empty() { "" } else { "." };
            entry.key = format!("{}{dot}{}", entry.key, printable(name));
            let (event, _) = self.next(&entry)?.ok_or_else(|| entry.error("expected a value"))?;
            let node = self.node(event, entry, depth + 1)?;
            if name == "<<" {
                for map in node.items() {
                    merged.extend_from_slice(map.entries()?);
                }
            } else if names.insert(name.to_owned()) {
                entries.push((name.to_owned(), node));
            } else {
                return Err(node.error("this key is given twice"));
            }
        }
        entries.extend(merged.into_iter().filter(|(name, _)| names.insert(name.clone())));
        Ok(Value::Map(entries))
    }

    fn count(&mut self, node: &Node) -> Result<()> {
        self.bytes += size_of::<Node>() + node.place.key.len();
        self.bytes += match &node.value {
            Value::Scalar(text) => text.len(),
            Value::Map(entries) => entries.iter().map(|(name, _)| name.len()).sum(),
            _ => 0,
        };
        if self.bytes > MAX_BYTES {
            let megabytes = MAX_BYTES >> 20;
            return Err(
                node.error(format!("with its aliases, the file takes over {megabytes} MiB"))
            );
        }
        Ok(())
    }

    fn count_copy(&mut self, node: &Node, depth: usize) -> Result<()> {
        if depth > MAX_DEPTH {
            return Err(node.error(format!("with its aliases, nested more than {MAX_DEPTH} deep")));
        }
        self.count(node)?;
        match &node.value {
            Value::List(items) => {
                items.iter().try_for_each(|item| self.count_copy(item, depth + 1))
            }
            Value::Map(entries) => {
                entries.iter().try_for_each(|(_, item)| self.count_copy(item, depth + 1))
            }
            _ => Ok(()),
        }
    }
}

/// The start of a key. In `{password:hunter2}`, which lacks a space, the secret is in the key.
fn printable(name: &str) -> String {
    let start: String =
        name.chars().take_while(|c| c.is_alphanumeric() || "_-.".contains(*c)).take(64).collect();
    if start.len() < name.len() { start + "…" } else { start }
}

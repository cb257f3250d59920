//! Keeps anyone's text mere text. Every shape can end up at a terminal, so none holds its codes.

use std::borrow::Cow;

use super::csv::{spreadsheet_text, write_quoted};
use super::format::{harmless, steers};

pub fn csv(text: &str, out: &mut Vec<u8>) {
    if text.contains(steers) { write_quoted(&harmless(text), out) } else { write_quoted(text, out) }
}

/// The delimiter's letters become escapes, and so does a quote that a spreadsheet would take off.
pub fn parsable(text: &str, delimiter: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for letter in spreadsheet_text(&harmless(text)).chars() {
        if delimiter.contains(letter) || (letter == '"' && shown.trim_start().is_empty()) {
            shown.extend(letter.escape_unicode());
        } else {
            shown.push(letter);
        }
    }
    shown
}

/// The cells of a row that [`csv`] wrote the texts of, as [`parsable`] gives them.
pub fn parsable_cells<'a>(row: &'a str, delimiter: &str) -> impl Iterator<Item = Cow<'a, str>> {
    let mut is_quoted = false;
    let cells = row.split(move |letter| {
        is_quoted ^= letter == '"';
        letter == ',' && !is_quoted
    });
    cells.map(|cell| match cell.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        None => cell.into(),
        Some(text) if !text.contains(|it| it == '"' || delimiter.contains(it)) => text.into(),
        Some(text) => parsable(&text.replace("\"\"", "\""), delimiter).into(),
    })
}

pub fn html(text: &str) -> String {
    maud::html! { (harmless(text)) }.into_string()
}

/// A dot or a colon before a digit starts no link, so figures and times stay as they are.
pub fn markdown(text: &str) -> String {
    let text = harmless(text);
    let (mut shown, mut letters) = (String::new(), text.chars().peekable());
    while let Some(letter) = letters.next() {
        let in_a_number = shown.ends_with(|it: char| it.is_ascii_digit())
            && letters.peek().is_some_and(char::is_ascii_digit);
        match letter {
            '<' | '>' | '&' => shown += &html(&letter.to_string()),
            '-' | '+' | ',' | '/' | '%' => shown.push(letter),
            '.' | ':' if in_a_number => shown.push(letter),
            _ if letter.is_ascii_punctuation() => shown.extend(['\\', letter]),
            _ => shown.push(letter),
        }
    }
    shown
}

/// JSON escapes the first 32 control codes itself, and may hold the others only within strings.
pub fn json(json: &str) -> Cow<'_, str> {
    let is_left = |letter: char| letter >= '\u{7f}' && steers(letter);
    if (json.is_ascii() && !json.contains('\u{7f}')) || !json.contains(is_left) {
        return json.into();
    }
    let escaped =
        |it: char| if is_left(it) { format!("\\u{:04x}", u32::from(it)) } else { it.into() };
    json.chars().map(escaped).collect::<String>().into()
}

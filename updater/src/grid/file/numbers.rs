//! Numbers and units as people and spreadsheets write them.

const CURRENCIES: [&str; 20] = [
    "eur", "gbp", "usd", "chf", "sek", "nok", "dkk", "pln", "czk", "huf", "ron", "bgn", "isk",
    "cad", "aud", "nzd", "jpy", "cny", "inr", "brl",
];
const CENTS: [&str; 12] =
    ["c", "ct", "cts", "cent", "cents", "centimes", "¢", "p", "pence", "øre", "öre", "rp"];
const BLANKS: [&str; 9] = ["", "-", "–", "n/a", "#n/a", "na", "n/e", "null", "nan"];

/// A number whose decimal mark is not yet known.
pub struct Figure<'a> {
    is_negative: bool,
    /// Digits, marks and any exponent.
    body: String,
    /// What stands before and after it, such as a currency.
    affixes: [&'a str; 2],
}

pub fn is_blank(cell: &str) -> bool {
    BLANKS.iter().any(|blank| blank.eq_ignore_ascii_case(cell))
}

impl<'a> Figure<'a> {
    pub fn parse(cell: &'a str) -> Option<Self> {
        let start = cell.find(|letter: char| letter.is_ascii_digit() || ".,".contains(letter))?;
        let rest = &cell[start..];
        let mut end = 0;
        for (index, letter) in rest.char_indices() {
            if letter.is_ascii_digit() {
                end = index + 1;
            } else if !".,'’eE+-".contains(letter) && !letter.is_whitespace() {
                break;
            }
        }
        let affixes = [&cell[..start], &rest[end..]];
        let is_unit = |affix: &str| {
            !affix.contains(['%', ':', '<', '>']) && words(affix).all(|word| is_unit_word(&word))
        };
        let is_negative = affixes[0].contains(['-', '−', '–', '(']) || affixes[1] == "-";
        let body: String = rest[..end]
            .chars()
            .filter(|letter| !letter.is_whitespace() && !"'’".contains(*letter))
            .collect();
        let is_number = body.replace([',', '.'], "").parse::<f64>().is_ok();
        (is_number && affixes.into_iter().all(is_unit)).then_some(Self {
            is_negative,
            body,
            affixes,
        })
    }

    pub fn unit(&self) -> Unit {
        match self.affixes {
            ["", ""] => Unit::default(),
            [before, after] => Unit::read(&format!("({before} {after})")),
        }
    }

    pub fn has_mark(&self) -> bool {
        self.body.contains(['.', ','])
    }

    /// The decimal mark, if this figure alone proves it. `1,234` proves nothing.
    pub fn decimal_mark(&self) -> Option<char> {
        let last = self.body.rfind(['.', ','])?;
        let (whole, fraction) = self.body.split_at(last);
        let (mark, other) = if fraction.starts_with('.') { ('.', ',') } else { (',', '.') };
        if whole.contains(mark) {
            return Some(other);
        }
        let may_be_thousands =
            fraction.len() == 4 && (1..=3).contains(&whole.len()) && !whole.starts_with('0');
        (!may_be_thousands).then_some(mark)
    }

    /// `None` if it is not written with this decimal mark.
    pub fn value(&self, mark: char) -> Option<f64> {
        let (whole, fraction) = self.body.split_once(mark).unwrap_or((&self.body, ""));
        let groups: Vec<&str> = whole.split(['.', ',']).collect();
        let is_grouped =
            groups[1..].iter().all(|group| group.len() == 3 && !whole.starts_with('0'));
        let point = if fraction.is_empty() { "" } else { "." };
        let value: f64 = format!("{}{point}{fraction}", groups.concat()).parse().ok()?;
        is_grouped.then_some(if self.is_negative { -value } else { value })
    }
}

/// What a text such as `Price (ct/kWh)` says of a unit.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Unit {
    /// In kWh.
    pub energy: Option<f64>,
    /// In grams.
    pub mass: Option<f64>,
    pub is_cents: bool,
    pub currency: Option<String>,
}

impl Unit {
    pub fn read(text: &str) -> Self {
        let words: Vec<String> = words(text).collect();
        let per = words.iter().position(|word| energy(word).is_some());
        // A single letter is a name, unless it is in brackets or just before the energy.
        let near = words[per.map_or(0, |per| per.saturating_sub(4))..].iter();
        let takes_letters = per.is_some() || text.contains(['(', '[']);
        let mut near = near.filter(|word| takes_letters || word.len() > 1);
        Self {
            energy: per.and_then(|per| energy(&words[per])),
            mass: near.clone().rev().find_map(|word| mass(word)),
            is_cents: near.any(|word| CENTS.contains(&word.as_str())),
            currency: words.iter().find_map(|word| currency(word)),
        }
    }

    /// Takes from `other` what this does not say.
    pub fn or(self, other: Self) -> Self {
        if self.energy.is_some() {
            return Self { currency: self.currency.or(other.currency), ..self };
        }
        Self {
            energy: other.energy,
            mass: self.mass.or(other.mass),
            is_cents: self.is_cents || other.is_cents,
            currency: self.currency.or(other.currency),
        }
    }
}

/// Runs of letters, also within `SpotPriceEUR`, and currency signs, in lower case.
pub fn words(text: &str) -> impl Iterator<Item = String> {
    let mut spaced = String::new();
    let text = text.replace("Wh", "wh").replace("WH", "wh");
    for (previous, letter) in [' '].into_iter().chain(text.chars()).zip(text.chars()) {
        match letter {
            '€' | '£' | '¢' => spaced.extend([' ', letter, ' ']),
            _ if previous.is_lowercase() && letter.is_uppercase() => spaced.extend([' ', letter]),
            _ if letter.is_alphabetic() => spaced.push(letter),
            _ => spaced.push(' '),
        }
    }
    spaced.split_whitespace().map(str::to_lowercase).collect::<Vec<_>>().into_iter()
}

fn is_unit_word(word: &str) -> bool {
    energy(word).or(mass(word)).is_some()
        || currency(word).is_some()
        || CENTS.contains(&word)
        || ["per", "co", "coe", "e", "eq", "kr"].contains(&word)
}

fn energy(word: &str) -> Option<f64> {
    [("kwh", 1.0), ("mwh", 1000.0)]
        .into_iter()
        .find(|(name, _)| word.ends_with(name))
        .map(|unit| unit.1)
}

fn mass(word: &str) -> Option<f64> {
    match word.trim_end_matches("co") {
        "g" | "gram" | "grams" => Some(1.0),
        "kg" => Some(1e3),
        "t" | "tonne" | "tonnes" => Some(1e6),
        "lb" | "lbs" => Some(453.592_37),
        _ => None,
    }
}

fn currency(word: &str) -> Option<String> {
    match word {
        "€" | "euro" | "euros" => Some("EUR".to_owned()),
        "£" | "pence" => Some("GBP".to_owned()),
        _ => CURRENCIES.contains(&word).then(|| word.to_uppercase()),
    }
}

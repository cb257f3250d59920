//! What only the operator knows: the country, the PUE and the price.

use std::io::{BufRead, Write};

use anyhow::{Result, anyhow};

use crate::config::{PRICE, PUE, currency_code};
use crate::pricing::Country;

/// Answers that were given beforehand.
#[derive(clap::Args, Default)]
pub struct Given {
    /// The site's country, as an ISO code or an English name
    #[arg(long)]
    country: Option<String>,
    /// The facility's energy over the IT energy
    #[arg(long)]
    pue: Option<String>,
    /// What a kilowatt-hour costs, such as "0.18 EUR", or "none"
    #[arg(long)]
    price: Option<String>,
    /// The price's currency, if it names none
    #[arg(long, value_name = "CODE")]
    currency: Option<String>,
}

#[derive(Debug, PartialEq)]
pub struct Answers {
    pub country: Country,
    pub pue: f64,
    /// For a kilowatt-hour, with its currency.
    pub price: Option<(f64, String)>,
}

pub struct Prompt<I, O> {
    pub input: I,
    pub output: O,
    /// Whether someone is there to correct a wrong answer.
    pub asks_again: bool,
}

impl<I: BufRead, O: Write> Prompt<I, O> {
    pub fn answers(&mut self, given: &Given, likely_country: Option<Country>) -> Result<Answers> {
        let country = likely_country.map_or("world", |country| country.name());
        let country = self.ask("Country", country, ("country", &given.country), str::parse)?;
        let pue = self.ask(
            "PUE: the facility's energy over the IT energy",
            "1",
            ("pue", &given.pue),
            pue,
        )?;
        let price =
            self.ask("Price of a kWh, such as 0.18 EUR", "none", ("price", &given.price), price)?;
        let price = match price {
            None => None,
            Some((amount, Some(currency))) => Some((amount, currency)),
            Some((amount, None)) => {
                Some((amount, self.ask("Currency", "", ("currency", &given.currency), currency)?))
            }
        };
        Ok(Answers { country, pue, price })
    }

    /// An empty line, or the end of the input, is the `default`.
    fn ask<T>(
        &mut self,
        question: &str,
        default: &str,
        (flag, given): (&str, &Option<String>),
        read: impl Fn(&str) -> Result<T, String>,
    ) -> Result<T> {
        let refusal = |cause| anyhow!("--{flag}: {cause}");
        if let Some(answer) = given {
            return read(answer.trim()).map_err(refusal);
        }
        let hint = if default.is_empty() { String::new() } else { format!(" [{default}]") };
        loop {
            write!(self.output, "{question}{hint}: ")?;
            self.output.flush()?;
            let mut line = String::new();
            let is_over = self.input.read_line(&mut line)? == 0;
            let answer = Some(line.trim()).filter(|line| !line.is_empty()).unwrap_or(default);
            if !self.asks_again {
                writeln!(self.output, "{answer}")?;
            }
            match read(answer) {
                Err(cause) if self.asks_again && !is_over => writeln!(self.output, "  {cause}")?,
                outcome => return outcome.map_err(refusal),
            }
        }
    }
}

fn number(text: &str, (least, most, expected): (f64, f64, &str)) -> Result<f64, String> {
    let number = text.replace(',', ".").parse().ok();
    let number = number.filter(|number| (least..=most).contains(number));
    number.ok_or_else(|| format!("expected {expected}, not {text:?}"))
}

fn pue(text: &str) -> Result<f64, String> {
    number(text, PUE)
}

fn currency(text: &str) -> Result<String, String> {
    currency_code(text).ok_or_else(|| "expected the currency's code, such as EUR or USD".to_owned())
}

/// The currency may stand on either side.
fn price(text: &str) -> Result<Option<(f64, Option<String>)>, String> {
    let text = text.to_lowercase();
    if text == "none" {
        return Ok(None);
    }
    let text = text.trim_end_matches("kwh").trim_end_matches(['/', ' ']).trim_end_matches(" per");
    let is_numeric = |letter: char| letter.is_ascii_digit() || ".,-".contains(letter);
    let amount = text.trim_matches(|letter| !is_numeric(letter));
    if amount.split_once(',').is_some_and(|(whole, rest)| whole != "0" && rest.len() == 3) {
        return Err(format!("the comma in {amount} may mark decimals or thousands: use a point"));
    }
    let per_kwh = number(if amount.is_empty() { text } else { amount }, PRICE)?;
    // Many currencies are dollars.
    let unit = text.replacen(amount, "", 1).replace('$', "");
    let named = Some(unit.trim()).filter(|unit| !unit.is_empty());
    Ok(Some((per_kwh, named.map(currency).transpose()?)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn answer(typed: &str, asks_again: bool) -> Result<Answers> {
        let mut prompt = Prompt { input: typed.as_bytes(), output: Vec::new(), asks_again };
        prompt.answers(&Given::default(), "FI".parse().ok())
    }

    #[test]
    fn a_price_is_read_as_people_type_it() {
        for typed in ["0.18 EUR", "0,18 €", "€0.18", "eur 0.180/kWh", "0,180 EUR per kWh"] {
            assert_eq!(price(typed), Ok(Some((0.18, Some("EUR".into())))), "{typed}");
        }
        assert_eq!(price("$0.12"), Ok(Some((0.12, None))));
        for unclear in ["1,450 IDR", "18 cents", "180 EUR/MWh", "cheap"] {
            assert!(price(unclear).is_err(), "{unclear}");
        }
    }

    #[test]
    fn silence_takes_the_defaults_and_invents_no_price() {
        let expected = Answers { country: "FI".parse().unwrap(), pue: 1.0, price: None };
        assert_eq!(answer("", false).unwrap(), expected);
        assert!(
            Prompt { input: &b""[..], output: Vec::new(), asks_again: false }
                .answers(&Given::default(), None)
                .unwrap()
                .country
                .is_world()
        );
    }

    #[test]
    fn only_a_person_is_asked_again() {
        let typed = "Frnace\r\nfrance\r\n0.8\r\n1,3\r\n0.2\r\nchf\r\n";
        let price = Some((0.2, "CHF".into()));
        let expected = Answers { country: "FR".parse().unwrap(), pue: 1.3, price };
        assert_eq!(answer(typed, true).unwrap(), expected);
        assert!(answer(typed, false).unwrap_err().to_string().contains("the nearest is France"));
        assert!(answer("\n\n0.2\n", true).unwrap_err().to_string().starts_with("--currency: "));
    }
}

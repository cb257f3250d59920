//! Exact money. A quantity times a rate needs no rounding, so sums do not depend on their order.

use std::fmt;

use serde::{Deserialize, Serialize};

/// In parts of which 3.6e9 make the unit: microseconds of an hour, or millijoules of a kWh.
pub type Quantity = i128;
pub const UNIT: Quantity = 3_600_000_000;

const BILLION: i128 = 1_000_000_000;

/// Billionths of a currency, or of a gram, for each unit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rate(i64);

impl Rate {
    pub fn new(per_unit: f64) -> Self {
        Self((per_unit * 1e9).round() as i64)
    }

    pub fn value(self) -> f64 {
        self.0 as f64 / 1e9
    }

    pub fn times(self, quantity: Quantity) -> Amount {
        // Checked multiplication of 128 bits is slow, and most quantities fit 64.
        Amount(match i64::try_from(quantity) {
            Ok(small) => i128::from(small) * i128::from(self.0),
            Err(_) => quantity.saturating_mul(self.0.into()),
        })
    }
}

/// Money that has not been rounded, or grams.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Amount(i128);

impl Amount {
    pub fn value(self) -> f64 {
        (self.0 / UNIT) as f64 / 1e9 + (self.0 % UNIT) as f64 / (UNIT * BILLION) as f64
    }

    /// In the currency's minor unit. A half goes away from zero.
    pub fn round(self, currency: Currency) -> i128 {
        let minor = UNIT * BILLION / 10_i128.pow(currency.decimals());
        self.0.saturating_add(self.0.signum() * minor / 2) / minor
    }
}

/// A quantity and what it comes to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sum {
    pub quantity: Quantity,
    pub amount: Amount,
}

impl Sum {
    pub fn at(rate: Rate, quantity: Quantity) -> Self {
        Self { quantity, amount: rate.times(quantity) }
    }

    /// A share of a price that can be too high for a [`Rate`].
    pub fn of_whole(price: f64, share: Quantity) -> Self {
        Self {
            quantity: share,
            amount: Amount(((price * 1e9).round() as i128).saturating_mul(share)),
        }
    }

    pub fn of(quantity: Quantity) -> Self {
        Self { quantity, amount: Amount(0) }
    }

    pub fn add(&mut self, other: Self) {
        self.quantity = self.quantity.saturating_add(other.quantity);
        self.amount.0 = self.amount.0.saturating_add(other.amount.0);
    }
}

pub fn units(quantity: Quantity) -> f64 {
    quantity as f64 / UNIT as f64
}

/// An ISO 4217 code. The default is none.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(from = "String", into = "String")]
pub struct Currency([u8; 3]);

impl Currency {
    pub fn new(code: &str) -> Self {
        Self(code.as_bytes().try_into().unwrap_or_default())
    }

    pub fn code(&self) -> &str {
        str::from_utf8(&self.0).unwrap_or_default().trim_end_matches('\0')
    }

    pub fn decimals(self) -> u32 {
        match self.code() {
            "BIF" | "CLP" | "DJF" | "GNF" | "ISK" | "JPY" | "KMF" | "KRW" | "PYG" | "RWF"
            | "UGX" | "UYI" | "VND" | "VUV" | "XAF" | "XOF" | "XPF" => 0,
            "BHD" | "IQD" | "JOD" | "KWD" | "LYD" | "OMR" | "TND" => 3,
            "CLF" | "UYW" => 4,
            _ => 2,
        }
    }

    /// Such as `-12.30`.
    pub fn decimal(self, minor: i64) -> String {
        let (width, scale) = (self.decimals() as usize, 10_u64.pow(self.decimals()));
        let (sign, size) = (if minor < 0 { "-" } else { "" }, minor.unsigned_abs());
        let fraction =
            if width == 0 { String::new() } else { format!(".{:0width$}", size % scale) };
        format!("{sign}{}{fraction}", size / scale)
    }
}

impl From<String> for Currency {
    fn from(code: String) -> Self {
        Self::new(&code)
    }
}

impl From<Currency> for String {
    fn from(currency: Currency) -> Self {
        currency.code().to_owned()
    }
}

impl fmt::Display for Currency {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(self.code())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn printed(rate: f64, quantity: Quantity, code: &str) -> String {
        let currency = Currency::new(code);
        currency.decimal(Rate::new(rate).times(quantity).round(currency).try_into().unwrap())
    }

    #[test]
    fn an_amount_is_rounded_to_its_currencys_minor_unit() {
        assert_eq!(printed(1.005, UNIT, "EUR"), "1.01");
        assert_eq!(printed(1.005, UNIT - 1, "EUR"), "1.00");
        assert_eq!(printed(-0.005, UNIT, "EUR"), "-0.01");
        assert_eq!(printed(-0.004, UNIT, "EUR"), "0.00");
        assert_eq!(printed(2.5, UNIT, "JPY"), "3");
        assert_eq!(printed(0.0125, UNIT, "KWD"), "0.013");
        assert_eq!(printed(25_000.0, 1_000_000_000_000 * UNIT, "VND"), "25000000000000000");
    }

    #[test]
    fn many_short_runs_cost_exactly_what_one_long_one_does() {
        let mut sum = Sum::default();
        (0..3600).for_each(|_| sum.add(Sum::at(Rate::new(0.02), UNIT / 3600)));
        assert_eq!((sum, sum.amount.value()), (Sum::at(Rate::new(0.02), UNIT), 0.02));
    }
}

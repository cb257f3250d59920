//! Countries, and Our World in Data's carbon intensity for each.

use std::str::FromStr;

use joulebook_common::yaml::nearest;

const TABLE: &str = include_str!("owid.tsv");

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Country {
    /// ISO 3166-1 alpha-2; `ZZ` for the world.
    pub code: &'static str,
    pub alpha_3: &'static str,
    names: &'static str,
    /// gCO2e per kWh, and the year that it is of.
    pub(super) intensity: Option<(f64, &'static str)>,
}

impl Country {
    /// The mean of all countries, weighted by what they generate.
    pub fn world() -> Self {
        countries().next().expect("the table starts with the world")
    }

    pub fn is_world(&self) -> bool {
        self.code == "ZZ"
    }

    /// What a figure is of.
    pub fn place(&self) -> &'static str {
        if self.is_world() { "world average" } else { self.name() }
    }

    pub fn name(&self) -> &'static str {
        self.names.split('|').next().unwrap_or(self.code)
    }
}

/// Takes a two- or three-letter code or an English name, in any letter case.
impl FromStr for Country {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let typed = simplified(text);
        let is_meant = |country: &Country| {
            let codes = [country.code, country.alpha_3].into_iter();
            codes.chain(country.names.split('|')).any(|name| simplified(name) == typed)
        };
        countries().find(is_meant).ok_or_else(|| {
            let nearest = nearest(text, countries().map(|country| country.name()));
            format!(
                "unknown country {text:?}: give its ISO code, such as FR, or its English name \
                 (the nearest is {})",
                nearest.unwrap_or_default()
            )
        })
    }
}

fn simplified(name: &str) -> String {
    let name = name.trim().to_lowercase();
    name.trim_start_matches("the ").chars().filter(|c| c.is_alphanumeric()).collect()
}

fn rows() -> impl Iterator<Item = &'static str> {
    TABLE.lines().filter(|line| !line.starts_with('#'))
}

/// The release of the data that the table was made from.
pub(super) fn edition() -> &'static str {
    rows().next().unwrap_or_default()
}

fn countries() -> impl Iterator<Item = Country> {
    rows().filter_map(|row| {
        let mut cells = row.split('\t');
        let (code, alpha_3, grams) = (cells.next()?, cells.next()?, cells.next()?);
        let intensity = grams.parse().ok().zip(cells.next());
        Some(Country { code, alpha_3, names: cells.next()?, intensity })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn countries_are_found_as_people_type_them() {
        for (code, spellings) in [
            ("FR", &["FR", "fr", "FRA", "France", " france "][..]),
            ("GB", &["GB", "UK", "U.K.", "United Kingdom"]),
            ("US", &["USA", "United States", "United States of America"]),
            ("NL", &["The Netherlands"]),
            ("NO", &["NO", "no"]),
            ("TR", &["Turkey", "Türkiye"]),
        ] {
            for spelling in spellings {
                assert_eq!(spelling.parse::<Country>().unwrap().code, code);
            }
        }
        assert!("Frnace".parse::<Country>().unwrap_err().contains("the nearest is France"));
    }

    #[test]
    fn every_spelling_means_one_country_and_every_figure_is_plausible() {
        let mut meanings = std::collections::HashMap::new();
        for country in countries() {
            for name in [country.code, country.alpha_3].into_iter().chain(country.names.split('|'))
            {
                let meaning = meanings.entry(simplified(name)).or_insert(country.code);
                assert_eq!(*meaning, country.code, "{name}");
            }
            assert!(country.intensity.is_none_or(|(grams, _)| (5.0..1500.0).contains(&grams)));
        }
        assert!(countries().filter(|country| country.intensity.is_some()).count() > 200);
    }
}

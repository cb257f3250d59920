//! What CEEMS's recording rules know of a site: its PUE, and its country or fixed carbon factor.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use joulebook_common::yaml::{self, Node, Variables};
use promql_parser::parser::Expr;
use promql_parser::parser::token::{T_DIV, T_MUL};
use regex::Regex;

use crate::config::Site;
use crate::promql;

/// A rule that CEEMS makes for every site, and that we have too.
const COMMON_RULE: &str = "uuid:ceems_host_power_watts:pue";

/// A recording rule's name and expression.
pub type Rule = (String, String);

/// Whose recording rules these are.
#[derive(Debug, Default, PartialEq)]
pub struct Findings {
    pub has_ours: bool,
    pub has_theirs: bool,
    /// As written. There are several where CEEMS's scrape jobs stand at different sites.
    pub pues: BTreeSet<String>,
    pub countries: BTreeSet<String>,
    pub grams_per_kwh: BTreeSet<String>,
}

impl Findings {
    pub fn of(groups: &[Vec<Rule>]) -> Result<Self> {
        let country = Regex::new(r#"country_code\s*=~?\s*"([A-Za-z]{2})""#)?;
        let constant = Regex::new(r"vector\(\s*([0-9.]+)\s*\)")?;
        let mut findings = Self::default();
        for group in groups {
            let has_common = group.iter().any(|(name, _)| name == COMMON_RULE);
            if group.iter().any(|(_, expression)| expression.contains("joulebook")) {
                findings.has_ours |= has_common;
                continue;
            }
            findings.has_theirs |= has_common;
            for (name, expression) in group.iter().filter(|(name, _)| name.ends_with(":pue")) {
                let found = |pattern: &Regex| Some(pattern.captures(expression)?[1].to_uppercase());
                if name.contains("emissions") {
                    findings.countries.extend(found(&country).filter(|code| code != "ZZ"));
                    findings.grams_per_kwh.extend(found(&constant));
                } else if name.starts_with("instance:") || name.starts_with("dev:") {
                    let pue = promql::parse(expression).ok().and_then(|tree| multiplier(&tree));
                    findings.pues.extend(pue.map(|pue| pue.to_string()));
                }
            }
        }
        Ok(findings)
    }

    /// Reads rule files, and those in folders.
    pub fn read(paths: &[PathBuf]) -> Result<Self> {
        let mut groups = Vec::new();
        for path in paths {
            for file in files(path).with_context(|| format!("cannot read {}", path.display()))? {
                groups.extend(rule_groups(&yaml::read(&file, Variables::Literal)?)?);
            }
        }
        let findings = Self::of(&groups)?;
        ensure!(
            !findings.pues.is_empty(),
            "there is no rule of CEEMS's with a PUE, such as instance:…:pue"
        );
        Ok(findings)
    }

    /// What the rules say and `sites` leave at the default. A site that says otherwise has chosen to.
    pub fn missing_from<'a>(&self, sites: impl Iterator<Item = &'a Site> + Clone) -> Vec<String> {
        let has_no_pue = sites.clone().all(|site| site.pue == 1.0.into());
        let has_no_carbon = sites.into_iter().all(|site| {
            site.country.is_world() && site.carbon.iter().all(|provider| provider.name() == "owid")
        });
        let pues = self
            .pues
            .iter()
            .filter(|pue| has_no_pue && *pue != "1")
            .map(|pue| format!("the PUE {pue}"));
        let countries = self.countries.iter().map(|code| format!("the country {code}"));
        let factors = self.grams_per_kwh.iter().map(|grams| format!("{grams} g a kWh"));
        pues.chain(countries.chain(factors).filter(|_| has_no_carbon)).collect()
    }

    /// The section of the configuration that says the same.
    pub fn sites(&self) -> String {
        let key = |name: &str, values: &BTreeSet<String>, write: fn(&str) -> String| {
            let mut values = values.iter().map(|value| write(value));
            let Some(first) = values.next() else { return String::new() };
            let others: String =
                values.map(|other| format!(" # or {other}: make a site for each")).collect();
            format!("    {name}: {first}{others}\n")
        };
        let has_carbon = !self.countries.is_empty() || !self.grams_per_kwh.is_empty();
        let reminder =
            "    # country: the rules name none, and without one the world's mean applies\n";
        [
            "sites:\n  - id: main\n".to_owned(),
            key("pue", &self.pues, str::to_owned),
            key("country", &self.countries, str::to_owned),
            if has_carbon { String::new() } else { reminder.to_owned() },
            key("carbon", &self.grams_per_kwh, |grams| {
                format!("[{{provider: fixed, per_kwh: {grams}}}]")
            }),
        ]
        .concat()
    }
}

fn files(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let mut files = path.read_dir()?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    files.retain(|file| {
        file.extension()
            .is_some_and(|end| ["rules", "yml", "yaml"].iter().any(|known| end == *known))
    });
    Ok(files)
}

fn rule_groups(file: &Node) -> yaml::Result<Vec<Vec<Rule>>> {
    fn entry<'a>(node: &'a Node, key: &str) -> Option<&'a Node> {
        node.entries().ok()?.iter().find(|(name, _)| name == key).map(|(_, value)| value)
    }
    let items = |node, key| entry(node, key).map(Node::items).unwrap_or_default().iter();
    let rule = |node| Some((entry(node, "record")?, entry(node, "expr")?));
    let text = |(name, expression): (&Node, &Node)| {
        Ok((name.text()?.to_owned(), expression.text()?.to_owned()))
    };
    items(file, "groups")
        .map(|group| items(group, "rules").filter_map(rule).map(text).collect())
        .collect()
}

/// The number, of a PUE's size, that a source is multiplied by.
fn multiplier(expression: &Expr) -> Option<f64> {
    match expression {
        Expr::Paren(inner) => multiplier(&inner.expr),
        Expr::Aggregate(inner) => multiplier(&inner.expr),
        Expr::NumberLiteral(number) => Some(number.val).filter(|pue| (1.0..=10.0).contains(pue)),
        Expr::Binary(product) if product.op.id() == T_MUL => {
            multiplier(&product.lhs).or_else(|| multiplier(&product.rhs))
        }
        Expr::Binary(quotient) if quotient.op.id() == T_DIV => multiplier(&quotient.lhs),
        Expr::Binary(other) if !matches!(*other.lhs, Expr::NumberLiteral(_)) => {
            multiplier(&other.lhs)
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn findings(rules: &[(&str, &str)]) -> Findings {
        Findings::of(&[rules.iter().map(|&(name, text)| (name.into(), text.into())).collect()])
            .unwrap()
    }

    #[test]
    fn the_pue_is_found_wherever_it_stands_in_the_product() {
        for expression in [
            r#"1.35 * ceems_ipmi_dcmi_power_current_watts{job="cpu"}"#,
            "sum without (chassis) (ceems_redfish_power_current_watts) * 1.35",
            "(1.35 * amd_gpu_power) / 1e6",
            "sum(1.35 * irate(ceems_rapl_package_joules_total[1m])) > 2",
        ] {
            assert_eq!(
                Vec::from_iter(findings(&[("instance:power:pue", expression)]).pues),
                ["1.35"]
            );
        }
    }

    #[test]
    fn only_ceems_own_rules_describe_the_site() {
        let emissions =
            r#"x * on () group_left ceems_emissions_gCo2_kWh{country_code="no"} / 3.6e6"#;
        let theirs = [
            ("instance:power:pue", "1.1 * x"),
            (COMMON_RULE, "0.9 * y"),
            ("uuid:ceems_host_emissions_g_s:pue", emissions),
        ];
        let found = findings(&theirs);
        assert_eq!(found.sites(), "sites:\n  - id: main\n    pue: 1.1\n    country: NO\n");
        assert!(found.has_theirs && !found.has_ours);
        assert!(findings(&theirs[..2]).sites().contains("# country: the rules name none"));
        let ours = findings(&[(COMMON_RULE, "2 * joulebook_unit_energy_joules_total")]);
        assert_eq!(ours, Findings { has_ours: true, ..Findings::default() });
    }
}

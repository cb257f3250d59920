//! PromQL with variables in the spelling of Go's templates, such as `{{.Range}}`.

use std::str::FromStr;
use std::time::Duration;

use joulebook_common::yaml::nearest;
use promql_parser::parser::value::ValueType;
use strum::{EnumString, VariantNames};

use crate::promql::{self, any_of, hosts_matcher, quote_after};

#[derive(Clone, Debug)]
pub struct Template(Vec<Piece>);

#[derive(Clone, Debug)]
enum Piece {
    Text(String),
    /// In a string with these quotes, if any.
    Variable(Variable, Option<char>),
    /// Just after `uuid=~"{{.UUIDs}}"`, where another matcher can go.
    AfterIds,
}

#[derive(Clone, Copy, Debug, PartialEq, EnumString, VariantNames)]
enum Variable {
    #[strum(serialize = "UUIDs")]
    Ids,
    Range,
    ScrapeInterval,
    ScrapeIntervalMilli,
    EvaluationInterval,
    EvaluationIntervalMilli,
    RateInterval,
}

/// The engine's settings.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Intervals {
    pub scrape: Duration,
    pub evaluation: Duration,
}

impl Intervals {
    /// Prometheus's own.
    pub const DEFAULT: Self =
        Self { scrape: Duration::from_mins(1), evaluation: Duration::from_mins(1) };

    pub fn rate(self) -> Duration {
        self.scrape * 4
    }
}

pub struct Values<'a> {
    pub ids: &'a [&'a str],
    /// Confines the ids to these nodes, unless it is empty.
    pub hosts: &'a [String],
    pub range: Duration,
    pub intervals: Intervals,
}

impl Template {
    pub fn render(&self, values: &Values) -> String {
        let Intervals { scrape, evaluation } = values.intervals;
        let piece = |piece: &Piece| match piece {
            Piece::Text(text) => text.clone(),
            Piece::AfterIds if values.hosts.is_empty() => String::new(),
            Piece::AfterIds => format!(",{}", hosts_matcher(values.hosts)),
            Piece::Variable(variable, quote) => match variable {
                Variable::Ids if *quote == Some('`') => any_of(values.ids),
                Variable::Ids => any_of(values.ids).replace('\\', r"\\"),
                Variable::Range => duration_text(values.range),
                Variable::ScrapeInterval => duration_text(scrape),
                Variable::ScrapeIntervalMilli => scrape.as_millis().to_string(),
                Variable::EvaluationInterval => duration_text(evaluation),
                Variable::EvaluationIntervalMilli => evaluation.as_millis().to_string(),
                Variable::RateInterval => duration_text(values.intervals.rate()),
            },
        };
        self.0.iter().map(piece).collect()
    }
}

impl FromStr for Template {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let template = split(text)?;
        let range = Duration::from_mins(15);
        let example =
            Values { ids: &["1", "2[3]"], hosts: &[], range, intervals: Intervals::DEFAULT };
        match promql::parse(&template.render(&example))?.value_type() {
            ValueType::Vector => Ok(template),
            other => Err(format!("expected a query that gives a vector by `uuid`, not a {other}")),
        }
    }
}

/// Follows PromQL's strings and comments, for the ids are escaped to suit their quotes.
fn split(mut rest: &str) -> Result<Template, String> {
    let (mut pieces, mut text) = (Vec::new(), String::new());
    let (mut quote, mut in_ids_matcher) = (None, false);
    while let Some(next) = rest.chars().next() {
        if let Some(action) = rest.strip_prefix("{{") {
            let (action, tail) = action.split_once("}}").ok_or("a `{{` has no `}}`")?;
            rest = if action.ends_with(" -") { tail.trim_start() } else { tail };
            if action.starts_with("- ") {
                text.truncate(text.trim_end().len());
            }
            let variable = variable(action.trim_matches('-').trim())?;
            if variable == Variable::Ids {
                let (before, _) = quote
                    .and_then(|quote| text.rsplit_once(quote))
                    .ok_or(r#"the ids go in quotes: uuid=~"{{.UUIDs}}""#)?;
                in_ids_matcher = before.trim_end().ends_with("=~");
            }
            pieces
                .extend([Piece::Text(std::mem::take(&mut text)), Piece::Variable(variable, quote)]);
            continue;
        }
        let length = match (quote, next) {
            (None, '#') => {
                rest = &rest[rest.find('\n').unwrap_or(rest.len())..];
                continue;
            }
            (Some('"' | '\''), '\\') => rest.chars().take(2).map(char::len_utf8).sum(),
            _ => next.len_utf8(),
        };
        text.push_str(&rest[..length]);
        rest = &rest[length..];
        quote = quote_after(quote, next);
        if quote.is_none() && std::mem::take(&mut in_ids_matcher) {
            pieces.extend([Piece::Text(std::mem::take(&mut text)), Piece::AfterIds]);
        }
    }
    pieces.push(Piece::Text(text));
    Ok(Template(pieces))
}

fn variable(action: &str) -> Result<Variable, String> {
    action.strip_prefix('.').and_then(|name| name.parse().ok()).ok_or_else(|| {
        let nearest = nearest(action.trim_start_matches('.'), Variable::VARIANTS.iter().copied());
        format!(
            "{action:?} is no variable; the nearest is {{{{.{}}}}}",
            nearest.unwrap_or_default()
        )
    })
}

/// As Go prints it, such as `15m0s`, but with no fraction, which PromQL would refuse.
fn duration_text(duration: Duration) -> String {
    let seconds = duration.as_secs();
    match (seconds / 3600, seconds / 60 % 60, seconds % 60) {
        _ if duration.subsec_millis() > 0 => format!("{}ms", duration.as_millis()),
        (0, 0, seconds) => format!("{seconds}s"),
        (0, minutes, seconds) => format!("{minutes}m{seconds}s"),
        (hours, minutes, seconds) => format!("{hours}h{minutes}m{seconds}s"),
    }
}

#[cfg(test)]
mod tests {
    use promql_parser::parser::Expr;
    use proptest::prelude::*;

    use super::*;

    fn render(template: &str, ids: &[&str], hosts: &[String]) -> String {
        let intervals =
            Intervals { scrape: Duration::from_millis(1500), evaluation: Duration::from_hours(1) };
        let values = Values { ids, hosts, range: Duration::from_secs(899), intervals };
        template.parse::<Template>().unwrap().render(&values)
    }

    #[test]
    fn every_variable_is_filled_in() {
        let template = "sum_over_time(rate(a[{{.RateInterval}}])[{{ .Range }}: {{- .ScrapeInterval -}} ]) \
             * {{.ScrapeIntervalMilli}} # it's {{.Nothing}}\n\
             / {{.EvaluationIntervalMilli}} + b offset {{.EvaluationInterval}}";
        let expected =
            "sum_over_time(rate(a[6s])[14m59s:1500ms]) * 1500 \n/ 3600000 + b offset 1h0m0s";
        assert_eq!(render(template, &[], &[]), expected);
    }

    #[test]
    fn ids_are_escaped_to_suit_their_quotes() {
        let ids = ["7", "300[1]"];
        assert_eq!(render("a{uuid=~`{{.UUIDs}}`}", &ids, &[]), r"a{uuid=~`7|300\[1\]`}");
        assert_eq!(
            render(r#"a{b="\"",uuid=~"{{.UUIDs}}",c="d"}"#, &ids, &["n1".to_owned()]),
            r#"a{b="\"",uuid=~"7|300\\[1\\]",hostname=~`(n1)(\..*)?`,c="d"}"#
        );
    }

    #[test]
    fn faults_are_named() {
        for (template, cause) in [
            ("a[{{.range}}]", "the nearest is {{.Range}}"),
            ("a[{{.Range}]", "has no `}}`"),
            ("a{uuid=~{{.UUIDs}}}", "go in quotes"),
            ("sum(a", "not valid PromQL"),
            ("rate(a)", "not valid PromQL"),
            ("a[{{.Range}}]", "not a matrix"),
            (&format!("{}a", "-".repeat(5000)), "500 brackets and operators"),
        ] {
            let error = template.parse::<Template>().unwrap_err();
            assert!(error.contains(cause), "{error}");
        }
        assert!(format!("{}a", "a+".repeat(promql::MAX_OPERATORS)).parse::<Template>().is_ok());
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            cases: 64,
            ..ProptestConfig::default()
        })]

        #[test]
        fn an_id_matches_itself_and_stays_in_its_string(id in "[ -~\né]{1,12}", quote in "[\"'`]") {
            let query = render(&format!("a{{uuid=~{quote}{{{{.UUIDs}}}}{quote}}}"), &[&id], &[]);
            let Ok(Expr::VectorSelector(selector)) = promql::parse(&query) else { panic!("{query}") };
            let [matcher] = &selector.matchers.matchers[..] else { panic!("{query}") };
            prop_assert!(matcher.is_match(&id), "{query}");
            prop_assert!(!matcher.is_match(&(id + "x")), "{query}");
        }
    }
}

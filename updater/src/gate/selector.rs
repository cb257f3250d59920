//! What a selector asks for.

use std::collections::BTreeSet;

use joulebook_common::series::{
    UNIT_ACCOUNTED, UNIT_CPU, UNIT_END, UNIT_ENERGY, UNIT_GPU_BUSY, UNIT_MEMORY, UNIT_MEMORY_PEAK,
};
use promql_parser::label::{Labels, METRIC_NAME, MatchOp, Matcher};
use promql_parser::parser::{Expr, VectorSelector};
use promql_parser::util::escape_string;

use super::claim::Family;
use super::refusal::{Refusal, Result};
use crate::promql::{self, any_of, quote_after};

pub const JOB_LABEL: &str = "uuid";
const CLUSTER_LABEL: &str = "ceems_id";
/// In a tree from [`parse`], it begins the value of what was `=~` or `!~`.
const PATTERN: char = '\u{1}';
const COUNTERS: [&str; 7] =
    [UNIT_ENERGY, UNIT_ACCOUNTED, UNIT_CPU, UNIT_MEMORY, UNIT_MEMORY_PEAK, UNIT_GPU_BUSY, UNIT_END];

pub struct Selector {
    pub metric: Option<String>,
    /// Empty if it does not list jobs.
    pub ids: BTreeSet<String>,
    /// All but the one that lists the jobs, as PromQL.
    pub matchers: Vec<String>,
}

impl Selector {
    pub fn new(selector: &VectorSelector, job_label: &str) -> Result<Self> {
        if !selector.matchers.or_matchers.is_empty() {
            return Err(Refusal::bad("`or` within a selector is not PromQL"));
        }
        let name = selector.name.iter().map(|name| Matcher::new(MatchOp::Equal, METRIC_NAME, name));
        let mut this = Self { metric: None, ids: BTreeSet::new(), matchers: Vec::new() };
        for matcher in name.chain(selector.matchers.matchers.iter().cloned()) {
            let is_exact = matcher.op == MatchOp::Equal && !matcher.value.starts_with(PATTERN);
            if matcher.name == METRIC_NAME && is_exact {
                this.metric.get_or_insert_with(|| matcher.value.clone());
            }
            match listed(&matcher).filter(|_| matcher.name == job_label && this.ids.is_empty()) {
                Some(ids) => this.ids = ids,
                None => this.matchers.push(printed(&matcher)),
            }
        }
        Ok(this)
    }

    pub fn family(&self) -> Family {
        match self.metric.as_deref() {
            Some(name) if COUNTERS.contains(&name) => Family::Counter,
            Some(name) if name.starts_with("ceems_") && !name.contains(':') => Family::Live,
            _ => Family::Derived,
        }
    }

    /// As PromQL, with `more` matchers.
    pub fn text(&self, more: impl IntoIterator<Item = String>) -> String {
        format!("{{{}}}", Vec::from_iter(self.matchers.iter().cloned().chain(more)).join(","))
    }
}

pub fn equal(label: &str, value: &str) -> String {
    Matcher::new(MatchOp::Equal, label, value).to_string()
}

pub fn one_of(label: &str, values: &BTreeSet<String>) -> String {
    match Vec::from_iter(values).as_slice() {
        [value] => equal(label, value),
        values => like(label, &any_of(values)),
    }
}

pub fn like(label: &str, pattern: &str) -> String {
    printed(&Matcher::new(MatchOp::Equal, label, &format!("{PATTERN}{pattern}")))
}

fn printed(matcher: &Matcher) -> String {
    let Some(pattern) = matcher.value.strip_prefix(PATTERN) else { return matcher.to_string() };
    let operator = if matcher.op == MatchOp::Equal { "=~" } else { "!~" };
    format!("{}{operator}\"{}\"", Labels::new(vec![&matcher.name]), escape_string(pattern))
}

/// The values of `="a"`, `=~"a|b"` or, as Grafana writes it, `=~"(a|b\[1\])"`.
fn listed(matcher: &Matcher) -> Option<BTreeSet<String>> {
    let values: BTreeSet<String> = match matcher.value.strip_prefix(PATTERN) {
        _ if matcher.op != MatchOp::Equal => return None,
        None => [matcher.value.clone()].into(),
        Some(text) => {
            let list = text.strip_prefix('(').and_then(|rest| rest.strip_suffix(')'));
            list.unwrap_or(text).split('|').map(literal).collect::<Option<_>>()?
        }
    };
    (!values.contains("")).then_some(values)
}

fn literal(pattern: &str) -> Option<String> {
    let (mut text, mut rest) = (String::new(), pattern.chars());
    while let Some(next) = rest.next() {
        text.push(match next {
            '\\' => rest.next().filter(char::is_ascii_punctuation)?,
            _ if ".+*?()[]{}^$".contains(next) => return None,
            _ => next,
        });
    }
    Some(text)
}

pub fn parse(text: &str) -> Result<Expr> {
    // The parser panics on a duration such as `1e30`.
    let parsed = std::panic::catch_unwind(|| promql::parse(&with_marked_patterns(text)));
    parsed.unwrap_or_else(|_| Err("not valid PromQL".into())).map_err(Refusal::bad)
}

/// The parser would compile each regular expression, and a dozen bytes of one can take megabytes.
/// So they become marked strings, which only the engine reads as patterns.
fn with_marked_patterns(text: &str) -> String {
    let (mut marked, mut rest) = (String::new(), text.chars());
    let (mut quote, mut is_pattern) = (None, false);
    while let Some(next) = rest.next() {
        match (quote, next) {
            (None, '#') => marked.extend(rest.find(|&letter| letter == '\n')),
            (None, '~') if marked.ends_with(['=', '!']) => {
                marked.extend(marked.ends_with('!').then_some('='));
                is_pattern = true;
            }
            (Some('"' | '\''), '\\') => marked.extend([next].into_iter().chain(rest.next())),
            _ => marked.push(next),
        }
        quote = quote_after(quote, next);
        if quote.is_some() && std::mem::take(&mut is_pattern) {
            marked.push(PATTERN);
        }
    }
    marked
}

/// A selector with nothing around it.
pub fn parse_bare(text: &str) -> Result<VectorSelector> {
    match parse(text)? {
        Expr::VectorSelector(it) if it.offset.is_none() && it.at.is_none() => Ok(it),
        _ => Err(Refusal::bad("expected a selector, with no range, `offset` or `@`")),
    }
}

pub fn selectors_in(expr: &Expr) -> Vec<&VectorSelector> {
    let (mut found, mut rest) = (Vec::new(), vec![expr]);
    while let Some(expr) = rest.pop() {
        match expr {
            Expr::VectorSelector(selector) => found.push(selector),
            Expr::MatrixSelector(matrix) => found.push(&matrix.vs),
            Expr::Aggregate(it) => rest.extend(it.param.as_deref().into_iter().chain([&*it.expr])),
            Expr::Unary(it) => rest.push(&it.expr),
            Expr::Binary(it) => rest.extend([&*it.lhs, &*it.rhs]),
            Expr::Paren(it) => rest.push(&it.expr),
            Expr::Subquery(it) => rest.push(&it.expr),
            Expr::Call(it) => rest.extend(it.args.args.iter().map(|argument| &**argument)),
            Expr::NumberLiteral(_) | Expr::StringLiteral(_) | Expr::Extension(_) => {}
        }
    }
    found
}

/// The cluster that `ceems_id` matchers in these queries name. What does not parse names none.
pub fn cluster_in<'a>(queries: impl Iterator<Item = &'a str>) -> Result<Option<String>> {
    let mut clusters = BTreeSet::new();
    for expr in queries.filter(|text| text.contains(CLUSTER_LABEL)).flat_map(parse) {
        let matchers = selectors_in(&expr).into_iter().flat_map(|it| &it.matchers.matchers);
        clusters
            .extend(matchers.filter(|it| it.name == CLUSTER_LABEL).filter_map(listed).flatten());
    }
    if clusters.len() > 1 {
        return Err(Refusal::bad("a request goes to one cluster, but `ceems_id` names several"));
    }
    Ok(clusters.pop_first())
}

//! Writes what stands for one selector: a term for each job and span, joined by `or`.
//!
//! A term is safe whenever the engine evaluates it. Either its labels name the run, or `@` fixes
//! what it reads, or a condition on `time()` hides it while it could read another run's samples.

use std::collections::BTreeSet;

use promql_parser::label::METRIC_NAME;

use super::claim::{Claims, Family, Span, overlap};
use super::refusal::{Refusal, Result};
use super::selector::{JOB_LABEL, Selector, equal, like, one_of};
use super::window::{LATEST, Times, readings};
use crate::accounting::{DAY, Millis, Window, seconds};

const MAX_TERMS: usize = 1000;
const MAX_BYTES: usize = 4 << 20;

/// When a selector reads.
#[derive(Clone, Copy)]
pub enum Moment {
    /// So long before each of these times.
    Offset(Millis, Times),
    At(Millis),
}

impl Moment {
    pub fn ends(self) -> Times {
        match self {
            Self::Offset(offset, times) => times.earlier(offset),
            Self::At(time) => Times::at(time),
        }
    }

    pub fn modifier(self) -> String {
        match self {
            Self::Offset(0, _) => String::new(),
            Self::Offset(offset, _) => format!(" offset {offset}ms"),
            Self::At(time) => format!(" @ {:.3}", seconds(time)),
        }
    }

    /// Hides a term unless its reading ends `during` this time.
    fn condition(self, during: Window) -> String {
        let Self::Offset(offset, _) = self else { return String::new() };
        let (start, end) = (seconds(during.start + offset), seconds(during.end + offset));
        format!(" and on () (vector(time()) >= {start:.3} <= {end:.3})")
    }
}

/// A function over a range, with its other arguments and their commas as PromQL.
#[derive(Default)]
pub struct Over<'a> {
    pub function: &'a str,
    pub before: String,
    pub after: String,
}

impl Over<'_> {
    fn call(&self, selector: &str, length: Millis, moment: Moment) -> String {
        let Self { function, before, after } = self;
        format!("{function}({before}{selector}[{length}ms]{}{after})", moment.modifier())
    }
}

/// A selector for one job, and the spans that it is good for if its labels do not suffice.
struct Target {
    selector: String,
    /// Without the caller's matchers, by which a refusal could be made to spell out labels.
    whole_metric: String,
    spans: Option<Vec<Span>>,
}

pub struct Confiner<'a> {
    claims: &'a Claims,
    shared_metrics: &'a [String],
    terms: usize,
    bytes: usize,
    /// Terms of [`strays`].
    strays: BTreeSet<String>,
}

impl<'a> Confiner<'a> {
    pub fn new(claims: &'a Claims, shared_metrics: &'a [String]) -> Self {
        Self { claims, shared_metrics, terms: 0, bytes: 0, strays: BTreeSet::new() }
    }

    /// A query for all the [`strays`] of the ranges that it has confined.
    pub fn strays(self) -> Option<String> {
        any(&Vec::from_iter(self.strays))
    }

    /// `function` is `timestamp`, which must see the selector itself, or empty.
    pub fn instant(
        &mut self,
        function: &str,
        selector: &Selector,
        moment: Moment,
    ) -> Result<String> {
        let mut terms = Vec::new();
        for Target { selector, spans, .. } in self.targets(selector)? {
            let sample = format!("{selector}{}", moment.modifier());
            let Some(spans) = spans else {
                terms.push(self.count(format!("{function}({sample})"))?);
                continue;
            };
            let is_asked = |span: &Span| overlap(span.allowed, moment.ends().window()).is_some();
            for Span { allowed, .. } in spans.into_iter().filter(is_asked) {
                // The sample's own time decides, so the engine's look-back does not matter.
                let (start, condition) = (seconds(allowed.start), moment.condition(allowed));
                terms.push(self.count(format!(
                    "({function}({sample}) and timestamp({sample}) >= {start:.3}{condition})"
                ))?);
            }
        }
        Ok(any(&terms).unwrap_or_else(|| nothing(selector)))
    }

    pub fn over(
        &mut self,
        over: &Over,
        selector: &Selector,
        length: Millis,
        moment: Moment,
    ) -> Result<String> {
        let mut terms = Vec::new();
        for Target { selector, whole_metric, spans } in self.targets(selector)? {
            let Some(spans) = spans else {
                terms.push(self.count(over.call(&selector, length, moment))?);
                continue;
            };
            for span in spans {
                let terms_before = terms.len();
                for reading in readings(span, length, moment.ends())? {
                    let mut call = match reading.cut_to {
                        None => over.call(&selector, length, moment),
                        Some(part) => over.call(&selector, part.length(), Moment::At(part.end)),
                    };
                    // A rate is per second of the range that was asked for.
                    if let Some(part) = reading.cut_to.filter(|_| over.function == "rate") {
                        call += &format!(" * {} / {length}", part.length());
                    }
                    terms
                        .push(self.count(format!("({call}{})", moment.condition(reading.during)))?);
                }
                if terms.len() > terms_before {
                    self.strays.extend(strays(over.function, &whole_metric, span.allowed));
                }
            }
        }
        Ok(any(&terms).unwrap_or_else(|| nothing(selector)))
    }

    /// A range of the samples themselves, which PromQL cannot join with `or`, and the time at which
    /// to ask for it. VictoriaMetrics heeds neither `@` nor `offset` here.
    pub fn samples(&mut self, selector: &Selector, asked: Window) -> Result<(String, Millis)> {
        let mut terms = Vec::new();
        for Target { selector, spans, .. } in self.targets(selector)? {
            let cut = |span: &Span| overlap(span.allowed, asked).filter(|part| part.length() > 0);
            for part in spans.map_or(vec![asked], |spans| spans.iter().filter_map(cut).collect()) {
                terms.push((self.count(format!("{selector}[{}ms]", part.length()))?, part.end));
            }
        }
        if terms.len() > 1 {
            return Err(Refusal::bad("raw samples can be read for one run at a time"));
        }
        Ok(terms.pop().unwrap_or_else(|| (format!("{}[1s]", nothing(selector)), asked.end)))
    }

    fn targets(&self, selector: &Selector) -> Result<Vec<Target>> {
        let is_shared = selector.metric.as_ref().is_some_and(|it| self.shared_metrics.contains(it));
        if selector.ids.is_empty() && !is_shared {
            return Err(Refusal::forbidden(format!(
                r#"{} does not list your jobs: add uuid="1" or uuid=~"1|2""#,
                selector.text([])
            )));
        }
        let shared = selector.ids.is_empty().then(|| selector.text([equal(JOB_LABEL, "")]));
        let claim = |id: &String| self.claims.get(id).ok_or_else(|| unseen(id));
        let claims = selector.ids.iter().map(claim).collect::<Result<Vec<_>>>()?;
        let family = selector.family();
        let jobs = claims.into_iter().map(move |claim| {
            let patterns = claim.patterns(family);
            let matchers = patterns.iter().map(|(label, pattern)| like(label, pattern));
            let job = Vec::from_iter([one_of(JOB_LABEL, &claim.ids)].into_iter().chain(matchers));
            let metric = equal(METRIC_NAME, selector.metric.as_deref().unwrap_or_default());
            Target {
                whole_metric: format!("{{{metric},{}}}", job.join(",")),
                selector: selector.text(job),
                spans: (family != Family::Counter).then(|| claim.spans(family)),
            }
        });
        let shared =
            shared.map(|selector| Target { selector, whole_metric: String::new(), spans: None });
        Ok(shared.into_iter().chain(jobs).collect())
    }

    fn count(&mut self, term: String) -> Result<String> {
        (self.terms, self.bytes) = (self.terms + 1, self.bytes + term.len());
        if self.terms > MAX_TERMS || self.bytes > MAX_BYTES {
            return Err(Refusal::bad(format!(
                "confined to its jobs, this query has over {MAX_TERMS} parts or {} MiB: \
                 ask for fewer jobs, a shorter range or a longer step",
                MAX_BYTES >> 20
            )));
        }
        Ok(term)
    }
}

/// In MetricsQL, a query that gives something if `function` could read a sample of `series` from
/// outside the `allowed` time, whatever range it is given inside it.
fn strays(function: &str, series: &str, allowed: Window) -> Option<String> {
    if function.ends_with("_over_time") {
        return None;
    }
    let over = |function, after: &str, part: Window| {
        let over = Over { function, after: after.to_owned(), ..Over::default() };
        over.call("series", part.length(), Moment::At(part.end))
    };
    let count = |start, end| over("count_over_time", "", Window { start, end });
    // They start from the sample before the range.
    let mut found = count(DAY, allowed.start - 1);
    if ["increase", "delta"].contains(&function) {
        // Whether a sample with none in the five minutes before it is a rise is told from the next.
        let (own, later) = (count(allowed.start, allowed.end), count(allowed.end, LATEST));
        let (unbroken, whole) =
            (over("duration_over_time", ", 300", allowed), over("lifetime", "", allowed));
        found += &format!(" or (({later} and {own}) unless ({unbroken} == {whole} > 0))");
    }
    Some(format!("count(WITH (series = {series}) {found})"))
}

/// The same words whether or not the job exists.
pub fn unseen(id: &str) -> Refusal {
    Refusal::forbidden(format!("the books have no job {id:?} of yours in this cluster"))
}

/// A selector that matches no series.
fn nothing(selector: &Selector) -> String {
    selector.text([equal(JOB_LABEL, "none"), equal(JOB_LABEL, "")])
}

/// A balanced tree, for each `or` copies all that its sides hold.
fn any(terms: &[String]) -> Option<String> {
    match terms {
        [] => None,
        [term] => Some(term.clone()),
        _ => {
            let (left, right) = terms.split_at(terms.len() / 2);
            Some(format!("({} or {})", any(left)?, any(right)?))
        }
    }
}
